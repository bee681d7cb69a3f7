-- Storing exported messages.

-- Stores those of p_messages whose identities have not been imported to this path in the last p_window_ms,
-- and returns how many, or NULL if there is no such path. p_messages has their due times as deliver_ats.
CREATE FUNCTION fn.import(
    p_messages fn.message_columns, p_path text, p_identities text[], p_window_ms bigint, p_max_fan_out integer,
    p_deliver_ats timestamptz[], p_dead_letters text[], p_dead boolean[], p_delivery_counts integer[], p_last_errors text[]
) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_ids bigint[] := fn.next_message_ids(cardinality(p_identities));
    v_target sources := (SELECT s FROM sources s WHERE path = p_path COLLATE "C");
    v_found fn.destination_columns := fn.find_destinations(ARRAY[(SELECT path FROM destinations WHERE id = v_target.destination_id)], NULL);
    v_only bigint := nullif(v_target.id, v_target.destination_id);
    v_new int8multirange;
    v_to integer[];
    v_messages fn.envelope[];
    v_changes fn.change[];
BEGIN
    IF v_found.ids[1] IS DISTINCT FROM v_target.destination_id OR v_target.id IS NULL THEN
        RETURN NULL;
    END IF;
    WITH remembered AS (
        INSERT INTO dedup AS old (key, destination_id, expires_at, message_id, sent_at)
        SELECT DISTINCT ON (1) fn.dedup_key('import ' || v_target.id, m.identity), v_target.destination_id, v_now + fn.millis(p_window_ms), m.id, v_now
        FROM unnest(p_identities, v_ids) m (identity, id) ORDER BY 1, m.id
        ON CONFLICT (key) DO UPDATE SET expires_at = excluded.expires_at, message_id = excluded.message_id, sent_at = excluded.sent_at
        WHERE old.expires_at <= v_now
        RETURNING message_id
    )
    SELECT range_agg(int8range(message_id, message_id + 1)) INTO v_new FROM remembered;
    IF v_new IS NULL THEN
        RETURN 0;
    ELSIF v_found.refusals[1] IS NOT NULL THEN
        PERFORM fn.refuse(429, '%s', v_found.refusals[1]);
    END IF;
    v_to := ARRAY(SELECT (id <@ v_new)::integer FROM unnest(v_ids) id);
    IF v_found.topics[1] AND v_only IS NULL THEN
        PERFORM fn.check_fan_out(p_messages, v_to, v_found, p_max_fan_out);
    END IF;
    v_messages := fn.store(p_messages, v_ids, v_to, v_found, v_now, '{}');
    PERFORM fn.route_to(v_messages, v_target, v_now);

    -- The rest is what no send can set.
    UPDATE messages m SET deliver_at = u.deliver_at, dead_letter = u.dead_letter::json,
        only_source = v_only, live_tx = CASE WHEN v_only IS NULL THEN live_tx END
    FROM (
        SELECT u.*, (SELECT ctid FROM messages WHERE destination_id = v_target.destination_id AND id = u.id) AS row_id
        FROM unnest(v_ids, p_messages.deliver_ats, p_deliver_ats, p_dead_letters) u (id, due_at, deliver_at, dead_letter)
        WHERE num_nonnulls(v_only, u.dead_letter) > 0 OR u.deliver_at IS DISTINCT FROM u.due_at OR u.due_at <= v_now OFFSET 0
    ) u WHERE m.ctid = u.row_id;
    WITH restored AS (
        UPDATE deliveries d SET state = CASE WHEN u.dead THEN 'dead' ELSE state END, due_at = CASE WHEN NOT u.dead THEN due_at END,
            delivery_count = u.delivery_count, last_error = nullif(u.last_error, '')
        FROM (
            SELECT u.*, d.row_id FROM unnest(v_ids, p_dead, p_delivery_counts, p_last_errors) u (id, dead, delivery_count, last_error), LATERAL (
                SELECT ctid AS row_id FROM deliveries
                WHERE message_id = u.id AND NOT (v_found.topics[1] AND source_id = destination_id) OFFSET 0) d
            WHERE u.dead OR u.delivery_count > 0 OR u.last_error <> '' OFFSET 0
        ) u WHERE d.ctid = u.row_id
        RETURNING fn.changed(d) AS change
    )
    SELECT array_agg(change) INTO v_changes FROM restored;
    PERFORM fn.announce('moved', v_changes);
    RETURN cardinality(v_messages);
END $$;
