-- Trimming history. It follows what has ended, so its cost does not grow with a backlog that stands still.

-- Turns endings into lots, and returns whether more may be left. A topic's message
-- that a subscription still holds is dropped: its last delivery will note it again.
CREATE FUNCTION fn.gather_lots() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    c_batch CONSTANT integer := 50000;
    -- What rows and index entries take beside the body and the properties.
    c_message_bytes CONSTANT integer := 220;
    c_delivery_bytes CONSTANT integer := 140;
    c_lot_bytes CONSTANT integer := 64 << 10;
    v_ending record;
    v_rows tid[];
    v_count integer := 0;
BEGIN
    IF NOT pg_try_advisory_xact_lock(fn.lock_key('history', 0)) THEN
        RETURN false;
    END IF;
    FOR v_ending IN SELECT ctid AS row_id, cardinality(ids) AS count FROM endings LOOP
        v_rows := v_rows || v_ending.row_id;
        v_count := v_count + v_ending.count;
        EXIT WHEN v_count >= c_batch;
    END LOOP;
    IF v_rows IS NULL THEN
        RETURN false;
    END IF;

    WITH taken AS (
        DELETE FROM endings e WHERE ctid = ANY (v_rows)
        RETURNING e.*, (SELECT topic FROM destinations WHERE id = e.destination_id) AS topic
    ), queued AS MATERIALIZED (
        -- A queue's batch usually ends together, and then needs no work for each message.
        SELECT t.*, sums.*, last_id - first_id + 1 = cardinality(ids) AND bytes <= 4 * c_lot_bytes AS whole
        FROM taken t, LATERAL (
            SELECT min(id) AS first_id, max(id) AS last_id, sum(size + c_message_bytes + c_delivery_bytes) AS bytes
            FROM (SELECT unnest(ids) AS id, unnest(sizes) AS size) m) sums
        WHERE NOT topic
    ), finished AS (
        SELECT destination_id, first_id, last_id, bytes FROM queued WHERE whole
        UNION ALL
        SELECT destination_id, unnest(ids), unnest(ids), unnest(sizes) + (c_message_bytes + c_delivery_bytes) FROM queued WHERE NOT whole
        UNION ALL
        SELECT destination_id, id, id, size + c_message_bytes + c_delivery_bytes * (SELECT count(*) FROM history WHERE message_id = m.id)
        FROM (SELECT DISTINCT destination_id, unnest(ids) AS id, unnest(sizes) AS size FROM taken WHERE topic OFFSET 0) m
        WHERE (SELECT true FROM deliveries WHERE message_id = m.id LIMIT 1) IS NULL
    ), booked AS (
        INSERT INTO lots
        SELECT destination_id, clock_timestamp(), sum(bytes), range_agg(int8range(first_id, last_id + 1))
        FROM (
            SELECT *, div(sum(bytes) OVER (PARTITION BY destination_id ORDER BY first_id ROWS UNBOUNDED PRECEDING), c_lot_bytes) AS lot
            FROM finished
        ) f GROUP BY destination_id, lot ORDER BY min(first_id)
        RETURNING bytes
    )
    UPDATE history_size SET bytes = bytes + (SELECT coalesce(sum(bytes), 0) FROM booked);
    RETURN v_count >= c_batch;
END $$;

-- Removes lots that have outlived their destination's history_ms, or else the oldest
-- while history is over p_max_bytes, but none younger than p_grace_ms. Returns
-- whether more may be left.
CREATE FUNCTION fn.trim_history(p_grace_ms bigint, p_max_bytes bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    c_batch CONSTANT integer := 100;
    c_remembered CONSTANT integer := 256;
    v_latest timestamptz := clock_timestamp() - fn.millis(p_grace_ms);
    v_excess bigint;
    v_lots tid[];
    v_destinations bigint[];
    v_ranges int8range[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(fn.lock_key('history', 0)) THEN
        RETURN false;
    END IF;
    -- A replay holds its destination's trim lock while it brings messages back.
    v_lots := ARRAY(
        WITH RECURSIVE owners (id) AS (
            SELECT 0::bigint
            UNION ALL
            SELECT (SELECT destination_id FROM lots WHERE destination_id > o.id ORDER BY destination_id LIMIT 1)
            FROM owners o WHERE o.id IS NOT NULL
        )
        SELECT l.row_id FROM owners o, LATERAL (
            SELECT ctid AS row_id FROM lots
            WHERE destination_id = o.id
                AND booked_at <= v_latest - fn.millis(coalesce((SELECT history_ms FROM destinations WHERE id = o.id), 0))
                AND pg_try_advisory_xact_lock(fn.lock_key('trim', destination_id))
            ORDER BY booked_at OFFSET 0) l
        LIMIT c_batch);
    IF v_lots = '{}' THEN
        SELECT bytes - p_max_bytes INTO v_excess FROM history_size WHERE p_max_bytes > 0;
        v_lots := ARRAY(
            SELECT row_id FROM (
                SELECT row_id, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS freed FROM (
                    SELECT ctid AS row_id, bytes FROM lots
                    WHERE v_excess > 0 AND bytes > 0 AND booked_at <= v_latest
                        AND pg_try_advisory_xact_lock(fn.lock_key('trim', destination_id))
                    ORDER BY booked_at LIMIT c_batch) oldest
            ) l WHERE freed < v_excess);
        IF v_lots = '{}' THEN
            RETURN false;
        END IF;
    END IF;

    -- A message that a replay has brought back stays, for a later lot.
    WITH taken AS (
        DELETE FROM lots WHERE ctid = ANY (v_lots) RETURNING *
    ), counted AS (
        UPDATE history_size SET bytes = bytes - (SELECT sum(bytes) FROM taken)
    )
    SELECT array_agg(destination_id), array_agg(ids) INTO v_destinations, v_ranges FROM (
        SELECT l.destination_id, unnest(l.ids - (
            SELECT coalesce(range_agg(int8range(kept.id, kept.id + 1)), '{}') FROM unnest(l.ids) r, LATERAL (
                SELECT message_id AS id FROM deliveries WHERE message_id >= lower(r) AND message_id < upper(r)
                UNION ALL
                SELECT message_id FROM history
                WHERE message_id >= lower(r) AND message_id < upper(r) AND finished_at > l.booked_at
                UNION ALL
                SELECT message_id FROM run_members
                WHERE source_id = l.destination_id AND fn.run_overlaps(first_id, last_id, lower(r), upper(r) - 1)
                UNION ALL
                SELECT unnest(message_ids) FROM run_history
                WHERE source_id = l.destination_id AND fn.run_overlaps(first_id, last_id, lower(r), upper(r) - 1)
                    AND finished_at > l.booked_at
                OFFSET 0) kept)) AS ids
        FROM taken l) free;

    DELETE FROM history WHERE ctid = ANY (ARRAY(
        SELECT h.row_id FROM unnest(v_ranges) r, LATERAL (
            SELECT ctid AS row_id FROM history WHERE message_id >= lower(r) AND message_id < upper(r) OFFSET 0) h));
    DELETE FROM failures WHERE ctid = ANY (ARRAY(
        SELECT f.row_id FROM unnest(v_ranges) r, LATERAL (
            SELECT ctid AS row_id FROM failures WHERE message_id >= lower(r) AND message_id < upper(r) OFFSET 0) f));
    WITH removed AS (
        DELETE FROM messages WHERE ctid = ANY (ARRAY(
            SELECT m.row_id FROM unnest(v_destinations, v_ranges) r (destination_id, ids), LATERAL (
                SELECT ctid AS row_id FROM messages
                WHERE destination_id = r.destination_id AND id >= lower(r.ids) AND id < upper(r.ids) ORDER BY id OFFSET 0) m))
        RETURNING destination_id, live_cluster, live_tx
    )
    INSERT INTO trimmed
    SELECT d.id, fn.cluster_id(), merged.txs[:c_remembered], old.complete IS NOT FALSE AND cardinality(merged.txs) <= c_remembered
    FROM (
        SELECT destination_id, array_agg(DISTINCT live_tx) AS txs FROM removed
        WHERE live_cluster = fn.cluster_id() AND live_tx IS NOT NULL GROUP BY destination_id
    ) r
    CROSS JOIN LATERAL (SELECT id FROM destinations WHERE id = r.destination_id FOR KEY SHARE) d
    LEFT JOIN LATERAL (SELECT * FROM trimmed WHERE destination_id = d.id AND cluster = fn.cluster_id() OFFSET 0) old ON true
    CROSS JOIN LATERAL (SELECT ARRAY(SELECT DISTINCT unnest(r.txs || old.txs) ORDER BY 1 DESC) AS txs OFFSET 0) merged
    ON CONFLICT (destination_id) DO UPDATE SET cluster = excluded.cluster, txs = excluded.txs, complete = excluded.complete;
    PERFORM fn.trim_run_history(v_destinations, v_ranges);
    RETURN cardinality(v_lots) = c_batch OR (v_excess IS NULL AND p_max_bytes > 0);
END $$;
