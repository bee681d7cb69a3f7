-- Followers: parked messages that are leased to the consumer who has an earlier one of
-- their group. promote gives a group no head while any of it is leased.

-- Up to p_count of a group's parked rows, in order, unlocked. It stops before one that
-- is not due or that the selector p_program does not match, since nothing may pass that.
CREATE FUNCTION fn.next_in_group(p_source bigint, p_group bigint, p_count integer, p_program jsonb, p_now timestamptz)
RETURNS TABLE (row_id tid, message_id bigint, size integer, delivery_count integer, priority smallint)
LANGUAGE sql STABLE AS $$
    SELECT row_id, message_id, size, delivery_count, priority FROM (
        SELECT *, bool_and(wanted) OVER (ROWS UNBOUNDED PRECEDING) AS unbroken FROM (
            SELECT ctid AS row_id, message_id, size, delivery_count, priority, available_at <= p_now AND (p_program IS NULL OR (
                SELECT fn.message_matches(p_program, m) FROM messages m WHERE destination_id = d.destination_id AND id = d.message_id)) IS TRUE AS wanted
            FROM deliveries d
            WHERE source_id = p_source AND group_key = p_group AND state >= 'parked' AND (expires_at IS NULL OR expires_at > p_now)
                AND CASE WHEN (SELECT group_on_dead = 'block' FROM sources WHERE id = p_source) THEN (
                    SELECT false FROM deliveries WHERE source_id = p_source AND group_key = p_group AND state BETWEEN 'dead' AND 'dead'
                    ORDER BY state, message_id LIMIT 1) END IS NULL
            ORDER BY state, message_id LIMIT p_count) parked
    ) checked WHERE unbroken
$$;

-- Locks rows without waiting, and returns how many of the first are locked and unchanged.
CREATE FUNCTION fn.lock_leading(p_rows tid[]) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce((
        SELECT n - 1 FROM unnest(p_rows) WITH ORDINALITY r (row_id, n)
        WHERE (SELECT ctid FROM deliveries WHERE ctid = r.row_id FOR UPDATE SKIP LOCKED) IS DISTINCT FROM r.row_id LIMIT 1
    ), cardinality(p_rows), 0);
END $$;

-- Like lock_ready, and after each head it takes followers, up to p_per_group of one group.
CREATE FUNCTION fn.lock_with_followers(
    p_source bigint, p_places bigint[], p_exact boolean, p_wanted integer, p_per_group integer, p_program jsonb, p_now timestamptz
) RETURNS fn.locked
LANGUAGE plpgsql AS $$
DECLARE
    v_found fn.leases;
    v_count integer;
BEGIN
    SELECT array_agg(row_id), array_agg(message_id), array_agg(size), array_agg(delivery_count + 1)
    INTO v_found.row_ids, v_found.message_ids, v_found.sizes, v_found.delivery_counts
    FROM (
        SELECT taken.* FROM fn.ready_rows(p_source, p_places, p_exact, p_now) head, LATERAL (
            SELECT head.row_id, head.message_id, head.size, head.delivery_count
            UNION ALL
            SELECT row_id, message_id, size, delivery_count FROM fn.next_in_group(p_source, head.group_key, p_per_group - 1, p_program, p_now)
        ) taken LIMIT p_wanted
    ) d;
    v_found.as_run := false;
    v_count := fn.lock_leading(v_found.row_ids);
    RETURN fn.within_response(v_found, v_count, v_count < p_wanted AND v_count = coalesce(cardinality(v_found.row_ids), 0));
END $$;

-- Locks up to p_wanted followers of the groups in which the given receipts are leased, in send
-- order. It stops at a ready message that comes before, which the consumer should take first.
-- So with nothing locked and the status blocked, there are followers for later.
CREATE FUNCTION fn.lock_followers(
    p_source bigint, p_messages bigint[], p_nonces bigint[], p_wanted integer, p_per_group integer, p_program jsonb, p_now timestamptz
) RETURNS fn.locked
LANGUAGE plpgsql AS $$
DECLARE
    c_passed_over CONSTANT integer := 200; -- ready messages that the selector does not match
    v_found fn.leases;
    v_held tid[];
    v_from bigint;
    v_priority integer;
    v_between bigint;
    v_count integer;
BEGIN
    WITH held AS (
        SELECT DISTINCT ON (d.group_key) d.* FROM unnest(p_messages, p_nonces) r (message_id, nonce), LATERAL (
            SELECT ctid AS row_id, message_id, group_key FROM deliveries
            WHERE message_id = r.message_id AND source_id = p_source AND nonce = r.nonce AND state = 'leased' OFFSET 0) d
        ORDER BY d.group_key, d.message_id DESC
    )
    SELECT array_agg(row_id), array_agg(message_id), array_agg(size), array_agg(delivery_count + 1),
        array_agg(held_row), min(held_id), (array_agg(priority))[1]
    INTO v_found.row_ids, v_found.message_ids, v_found.sizes, v_found.delivery_counts, v_held, v_from, v_priority
    FROM (
        SELECT n.*, held.row_id AS held_row, held.message_id AS held_id
        FROM held, fn.next_in_group(p_source, held.group_key, least(p_per_group, p_wanted), p_program, p_now) n
        -- A later lease is one whose response was lost, and nothing may pass that.
        WHERE (SELECT true FROM deliveries
               WHERE source_id = p_source AND group_key = held.group_key AND state <= 'leased' AND (state, message_id) > ('leased', held.message_id)
               ORDER BY state, message_id LIMIT 1) IS NULL
        ORDER BY n.message_id LIMIT p_wanted
    ) next;
    IF v_held IS NULL THEN
        RETURN ROW(NULL, 'ok')::fn.locked;
    END IF;

    -- There are two ranges, so that old messages which the selector does not match do not hide a newer one that it does.
    SELECT CASE WHEN r.first = 0 THEN 0 ELSE d.message_id END INTO v_between
    FROM (VALUES (0, fn.place_of(v_priority, v_from)), (fn.place_of(v_priority, v_from), fn.place_of(v_priority, v_found.message_ids[cardinality(v_held)])))
        r (first, last), LATERAL (
        SELECT message_id, destination_id FROM deliveries
        WHERE source_id = p_source AND place BETWEEN r.first AND r.last AND (expires_at IS NULL OR expires_at > p_now)
        ORDER BY place LIMIT c_passed_over) d
    WHERE p_program IS NULL OR (SELECT fn.message_matches(p_program, m) FROM messages m WHERE destination_id = d.destination_id AND id = d.message_id)
    LIMIT 1;
    -- The held rows are locked too, so that none of them fails without seeing its new followers.
    v_count := fn.lock_leading(v_held[:coalesce(width_bucket(v_between, v_found.message_ids), cardinality(v_held))]);
    v_count := fn.lock_leading(v_found.row_ids[:v_count]);
    IF v_count = 0 THEN
        RETURN ROW(NULL, 'blocked')::fn.locked;
    END IF;
    v_found.as_run := false;
    RETURN fn.within_response(v_found, v_count, false);
END $$;

-- Leaves out the followers that stand behind another of p_rows. When leases lapse together,
-- only the first of each group has had its turn.
CREATE FUNCTION fn.first_of_groups(p_rows tid[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT row_id FROM (
            SELECT ctid AS row_id, follower, row_number() OVER (PARTITION BY source_id, group_key ORDER BY follower, message_id) AS n
            FROM deliveries WHERE ctid = ANY (p_rows)) d
        WHERE n = 1 OR NOT follower);
END $$;

-- Comes before leased rows are handed back. It parks the followers that were leased after them,
-- and returns those of p_rows that must be parked too, for promote to put the group in order.
-- p_unread counts no delivery. A parked row keeps no nonce, or postern.ack could lock it and hold up promote.
CREATE FUNCTION fn.recall_followers(p_rows tid[], p_unread boolean) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
    v_parked tid[];
    v_later tid[];
    v_changes fn.change[];
BEGIN
    v_parked := ARRAY(
        SELECT ctid FROM deliveries d WHERE ctid = ANY (p_rows) AND group_key - 0 IS NOT NULL AND (follower OR (
            SELECT true FROM deliveries
            WHERE source_id = d.source_id AND group_key = d.group_key AND state BETWEEN 'leased' AND 'leased' AND follower
            ORDER BY state, message_id LIMIT 1)));
    IF v_parked = '{}' THEN
        RETURN v_parked;
    END IF;
    -- A follower that another transaction has locked stays leased, and its group has no head until that lease ends.
    v_later := ARRAY(
        SELECT later.row_id FROM (
            SELECT source_id, group_key, min(CASE WHEN follower THEN message_id ELSE 0 END) AS after
            FROM deliveries WHERE ctid = ANY (v_parked) GROUP BY source_id, group_key
        ) g, LATERAL (
            SELECT ctid AS row_id FROM deliveries
            WHERE source_id = g.source_id AND group_key = g.group_key AND state <= 'leased' AND (state, message_id) > ('leased', g.after)
                AND follower AND ctid <> ALL (p_rows)
            ORDER BY state, message_id FOR UPDATE SKIP LOCKED) later);
    WITH recalled AS (
        UPDATE deliveries d SET state = 'parked', leased_until = NULL, nonce = NULL,
            delivery_count = delivery_count - p_unread::integer, recalls = recalls + (NOT p_unread)::integer,
            first_delivered_at = CASE WHEN delivery_count > 1 OR NOT p_unread THEN first_delivered_at END,
            last_delivered_at = CASE WHEN delivery_count > 1 OR NOT p_unread THEN last_delivered_at END
        WHERE ctid = ANY (v_later) RETURNING fn.changed(d) AS change
    )
    SELECT array_agg(change) INTO v_changes FROM recalled;
    PERFORM fn.announce('moved', v_changes);
    RETURN v_parked;
END $$;
