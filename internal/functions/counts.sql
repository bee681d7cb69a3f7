-- Counting a source's unfinished deliveries, as users see them.

-- Up to p_limit deliveries in each state, in four index look-ups if there are few. kind is the state that users see.
CREATE FUNCTION fn.some_deliveries(p_source bigint, p_limit bigint)
RETURNS TABLE (state delivery_state, kind delivery_state, message_id bigint, available_at timestamptz, failed_since timestamptz)
LANGUAGE sql STABLE AS $$
    (SELECT state, state, message_id, available_at, CASE WHEN delivery_count > 0 THEN first_delivered_at END FROM deliveries
     WHERE source_id = p_source AND place IS NOT NULL AND (expires_at IS NULL OR expires_at > now())
     ORDER BY place LIMIT p_limit)
    UNION ALL
    (SELECT 'leased', 'leased', message_id, available_at, CASE WHEN delivery_count > 1 THEN first_delivered_at END FROM deliveries
     WHERE source_id = p_source AND leased_until IS NOT NULL ORDER BY leased_until LIMIT p_limit)
    UNION ALL
    (SELECT 'leased', 'leased', message_id, available_at, NULL FROM run_members WHERE source_id = p_source LIMIT p_limit)
    UNION ALL
    SELECT d.* FROM (VALUES ('scheduled'::delivery_state), ('retrying'), ('dead'), ('parked')) s (state), LATERAL (
        SELECT state, CASE WHEN state = 'dead' THEN 'dead' WHEN state = 'parked' AND available_at <= now() THEN 'ready'
            ELSE 'scheduled' END::delivery_state, message_id, available_at, CASE WHEN delivery_count > 0 THEN first_delivered_at END
        FROM deliveries
        WHERE source_id = p_source AND state = s.state AND state IN ('scheduled', 'retrying', 'dead', 'parked')
            AND (state = 'dead' OR expires_at IS NULL OR expires_at > now())
        ORDER BY state, message_id LIMIT p_limit) d
    WHERE (SELECT true FROM deliveries WHERE source_id = p_source AND state IN ('scheduled', 'retrying', 'dead', 'parked')
           ORDER BY state, message_id LIMIT 1)
$$;

-- The counts, and since when the oldest messages have waited. A failure moves a delivery's
-- available_at, so those that have failed count from their first delivery, and the earliest from its send.
CREATE FUNCTION fn.survey(p_source bigint, p_limit bigint)
RETURNS TABLE (ready bigint, scheduled bigint, leased bigint, dead bigint, ready_since timestamptz, unfinished_since timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT ready, scheduled, leased, dead, least(ready_since, heads_since), least(alive_since, heads_since, CASE WHEN first_failed IS NOT NULL THEN (
        SELECT greatest(sent_at, deliver_at) FROM messages
        WHERE destination_id = (SELECT destination_id FROM sources WHERE id = p_source) AND id = first_failed) END)
    FROM (
        SELECT count(*) FILTER (WHERE kind = 'ready') AS ready, count(*) FILTER (WHERE kind = 'scheduled') AS scheduled,
            count(*) FILTER (WHERE kind = 'leased') AS leased, count(*) FILTER (WHERE kind = 'dead') AS dead,
            min(available_at) FILTER (WHERE state = 'ready') AS ready_since,
            min(least(available_at, failed_since)) FILTER (WHERE state <> 'dead') AS alive_since,
            min(message_id) FILTER (WHERE failed_since IS NOT NULL AND state <> 'dead') AS first_failed,
            -- The limit has hidden the lower priorities, whose oldest are near their heads.
            CASE WHEN count(*) FILTER (WHERE state = 'ready') = p_limit THEN (
                SELECT min(head.available_at) FROM generate_series(0, 9) p, LATERAL (
                    SELECT available_at FROM deliveries
                    WHERE source_id = p_source AND place BETWEEN fn.place_of(p, 0) AND fn.priority_end(fn.place_of(p, 0))
                        AND (expires_at IS NULL OR expires_at > now())
                    ORDER BY place LIMIT 100) head) END AS heads_since
        FROM fn.some_deliveries(p_source, p_limit)
    ) sums
$$;

-- The counts alone, with a plan that is kept.
CREATE FUNCTION fn.count_deliveries(p_source bigint, p_limit bigint,
    OUT ready bigint, OUT scheduled bigint, OUT leased bigint, OUT dead bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT s.ready, s.scheduled, s.leased, s.dead INTO ready, scheduled, leased, dead FROM fn.survey(p_source, p_limit) s;
END $$;

-- Whether a list may show a source to a caller. The twin of core.Visibility; a NULL owner may see all.
CREATE FUNCTION fn.visible(s sources, p_owner text, p_paths text[], p_prefixes text[]) RETURNS TABLE (visible boolean)
LANGUAGE sql STABLE AS $$
    SELECT p_owner IS NULL OR coalesce(
        (SELECT owner = p_owner FROM destinations WHERE id = s.destination_id), s.path = ANY (p_paths) OR s.path ^@ ANY (p_prefixes))
$$;
