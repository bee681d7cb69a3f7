-- The ways in which a lease, and a delivery, can end.
SET LOCAL search_path = postern_store, pg_temp;

-- Locks the delivery of each receipt without waiting. A receipt that it cannot hold
-- has a NULL row and a code: busy (another transaction has the row, and may yet
-- roll back), gone or lease_lost. codes is NULL when all are held.
CREATE FUNCTION hold_receipts(p_messages bigint[], p_sources bigint[], p_nonces bigint[], p_lapsed_too boolean,
    OUT row_ids tid[], OUT codes text[])
LANGUAGE plpgsql AS $$
BEGIN
    row_ids := ARRAY(
        SELECT (SELECT ctid FROM deliveries
                WHERE message_id = r.message_id AND source_id = r.source_id AND nonce = r.nonce
                    AND (p_lapsed_too OR state = 'leased')
                FOR UPDATE SKIP LOCKED)
        FROM (SELECT unnest(p_messages) AS message_id, unnest(p_sources) AS source_id, unnest(p_nonces) AS nonce) r);
    IF array_position(row_ids, NULL) IS NOT NULL THEN
        codes := ARRAY(
            SELECT CASE WHEN r.row_id IS NOT NULL THEN '' ELSE coalesce(
                (SELECT 'busy' FROM deliveries
                 WHERE message_id = r.message_id AND source_id = r.source_id AND nonce = r.nonce
                    AND (p_lapsed_too OR state = 'leased')),
                (SELECT 'gone' FROM history
                 WHERE message_id = r.message_id AND source_id = r.source_id AND nonce = r.nonce LIMIT 1),
                'lease_lost') END
            FROM unnest(row_ids, p_messages, p_sources, p_nonces) r (row_id, message_id, source_id, nonce));
    END IF;
END $$;

-- Moves deliveries to history.
CREATE FUNCTION finish(p_rows tid[], p_outcome outcome) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_event journal_event := CASE p_outcome WHEN 'acked' THEN 'acked' ELSE 'removed' END;
    v_sources bigint[];
    v_groups bigint[];
BEGIN
    WITH finished AS (
        DELETE FROM deliveries WHERE ctid = ANY (p_rows)
        RETURNING message_id, source_id, destination_id, available_at, first_delivered_at, last_delivered_at,
            nonce, group_key, size, delivery_count, consumer, last_error
    ), kept AS (
        INSERT INTO history (message_id, source_id, available_at, finished_at, first_delivered_at,
            last_delivered_at, nonce, outcome, delivery_count, consumer, last_error)
        SELECT message_id, source_id, available_at, v_now, first_delivered_at, last_delivered_at,
            CASE WHEN p_outcome = 'acked' THEN nonce END, p_outcome, delivery_count, consumer, last_error
        FROM finished
    ), blocks AS (
        SELECT source_id, destination_id, message_id >> 10 AS block, array_agg(message_id) AS ids, array_agg(size) AS sizes,
            sum(size) AS bytes, bool_or(group_key IS NOT NULL) AS grouped
        FROM finished GROUP BY 1, 2, 3
    ), announced AS (
        INSERT INTO journal (source_id, destination_id, block, event, bytes, count, grouped)
        SELECT source_id, destination_id, block, v_event, bytes, cardinality(ids), grouped FROM blocks
    ), ended AS (
        INSERT INTO endings SELECT destination_id, ids, sizes FROM blocks
    )
    SELECT array_agg(source_id), array_agg(group_key) INTO v_sources, v_groups FROM finished WHERE group_key IS NOT NULL;
    IF v_groups IS NOT NULL THEN
        INSERT INTO promotions
        SELECT source_id, array_agg(group_key) FROM unnest(v_sources, v_groups) g (source_id, group_key) GROUP BY source_id;
    END IF;
END $$;

-- Makes deliveries dead, and forwards those whose source says where to. A message
-- that is itself a dead letter stays, so a ring of settings cannot keep it moving.
CREATE FUNCTION bury(p_rows tid[], p_reason text, p_event journal_event) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_rows deliveries[];
    v_forwarded tid[];
    v_targets bigint[];
BEGIN
    WITH buried AS (
        UPDATE deliveries d SET state = 'dead', last_error = p_reason,
            nonce = NULL, leased_until = NULL, due_at = NULL, stream_id = NULL
        WHERE ctid = ANY (p_rows)
        RETURNING d, d.ctid AS row_id, (
            SELECT (SELECT id FROM destinations WHERE path = s.dead_letter_to) FROM sources s
            WHERE s.id = d.source_id AND s.dead_letter_to <> '' AND (
                SELECT dead_letter IS NULL FROM messages WHERE destination_id = d.destination_id AND id = d.message_id)
        ) AS target
    )
    SELECT array_agg(d), array_agg(row_id) FILTER (WHERE target IS NOT NULL), array_agg(target) FILTER (WHERE target IS NOT NULL)
    INTO v_rows, v_forwarded, v_targets FROM buried;
    PERFORM announce(p_event, v_rows);
    IF v_forwarded IS NOT NULL THEN
        PERFORM forward(v_forwarded, v_targets, true);
        PERFORM finish(v_forwarded, 'forwarded');
    END IF;
END $$;

-- The wait before the next try, after a number of failed deliveries.
CREATE FUNCTION backoff_ms(p_backoff jsonb, p_failed integer) RETURNS float8
LANGUAGE sql AS $$
    SELECT least(high, greatest(low, least(low * 2 ^ least(p_failed - 1, 60), high * 0.8)) * (1 + random() / 4))
    FROM (SELECT (p_backoff -> 'min_ms')::float8 AS low, (p_backoff -> 'max_ms')::float8 AS high) b
$$;

-- Records failed deliveries. Each is dead if p_dead or if it was the last allowed,
-- and otherwise ready again after p_delay_ms, or after its source's backoff if that
-- is NULL. After a lapse, the receipt can still settle it.
CREATE FUNCTION fail(p_rows tid[], p_reason text, p_delay_ms bigint, p_dead boolean, p_lapsed boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_dead tid[];
    v_retried tid[];
    v_waits float8[];
    v_rows deliveries[];
BEGIN
    -- A row that is no longer leased had this failure recorded when its lease lapsed.
    INSERT INTO failures (message_id, source_id, failed_at, delivery_count, consumer, reason)
    SELECT message_id, source_id, v_now, delivery_count, consumer, p_reason
    FROM deliveries WHERE ctid = ANY (p_rows) AND state = 'leased';

    SELECT array_agg(row_id) FILTER (WHERE dead), array_agg(row_id) FILTER (WHERE NOT dead), array_agg(wait) FILTER (WHERE NOT dead)
    INTO v_dead, v_retried, v_waits
    FROM (
        SELECT d.ctid AS row_id, p_dead OR coalesce(d.delivery_count >= nullif(s.max_deliveries, 0), false) AS dead,
            coalesce(p_delay_ms, backoff_ms(s.backoff, d.delivery_count), 0) AS wait
        FROM deliveries d LEFT JOIN LATERAL (SELECT * FROM sources WHERE id = d.source_id OFFSET 0) s ON true
        WHERE d.ctid = ANY (p_rows)
    ) judged;

    IF v_retried IS NOT NULL THEN
        WITH retried AS (
            UPDATE deliveries d SET state = CASE WHEN r.wait > 0 THEN 'retrying' ELSE 'ready' END::delivery_state,
                available_at = v_now + millis(r.wait), due_at = CASE WHEN r.wait > 0 THEN v_now + millis(r.wait) END,
                leased_until = NULL, last_error = p_reason,
                nonce = CASE WHEN p_lapsed THEN nonce END, stream_id = CASE WHEN p_lapsed THEN stream_id END
            FROM unnest(v_retried, v_waits) r (row_id, wait) WHERE d.ctid = r.row_id
            RETURNING d
        )
        SELECT array_agg(d) INTO v_rows FROM retried;
        PERFORM announce('failed', v_rows);
    END IF;
    IF v_dead IS NOT NULL THEN
        PERFORM bury(v_dead, p_reason, 'failed');
    END IF;
END $$;

-- Hands deliveries back as if they had not been handed out. One whose lease has
-- lapsed keeps that failure in its count.
CREATE FUNCTION release(p_rows tid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_rows deliveries[];
BEGIN
    WITH released AS (
        UPDATE deliveries d SET state = 'ready', nonce = NULL, leased_until = NULL, stream_id = NULL,
            delivery_count = delivery_count - (state = 'leased')::integer,
            first_delivered_at = CASE WHEN delivery_count > 1 OR state <> 'leased' THEN first_delivered_at END,
            last_delivered_at = CASE WHEN delivery_count > 1 OR state <> 'leased' THEN last_delivered_at END
        WHERE ctid = ANY (p_rows) RETURNING d
    )
    SELECT array_agg(d) INTO v_rows FROM released;
    PERFORM announce('moved', v_rows);
END $$;

-- Applies one action to the receipts that it can hold, and returns hold_receipts'
-- codes. p_ms is a nack's delay or an extension's lease; NULL takes the source's.
CREATE FUNCTION settle(p_action text, p_ms bigint, p_reason text, p_messages bigint[], p_sources bigint[], p_nonces bigint[])
RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    -- Leasing a lapsed row again could pass max_in_flight, so only a claim may.
    v_held record := hold_receipts(p_messages, p_sources, p_nonces, p_action <> 'extend');
    v_rows tid[] := array_remove(v_held.row_ids, NULL);
BEGIN
    CASE p_action
        WHEN 'ack' THEN PERFORM finish(v_rows, 'acked');
        WHEN 'filter' THEN PERFORM finish(v_rows, 'filtered');
        WHEN 'nack' THEN PERFORM fail(v_rows, p_reason, p_ms, false, false);
        WHEN 'dead_letter' THEN PERFORM fail(v_rows, p_reason, 0, true, false);
        WHEN 'release' THEN PERFORM release(v_rows);
        WHEN 'extend' THEN
            WITH extended AS (
                UPDATE deliveries d SET leased_until = clock_timestamp()
                    + millis(coalesce(p_ms, (SELECT lease_ms FROM sources WHERE id = d.source_id), 0))
                WHERE ctid = ANY (v_rows) RETURNING source_id, leased_until
            )
            -- A lease that now ends before gateways next poll needs their timers set.
            INSERT INTO journal (source_id, event, due_at)
            SELECT source_id, 'moved', min(leased_until) FROM extended
            WHERE leased_until < clock_timestamp() + interval '1 second' GROUP BY source_id;
    END CASE;
    RETURN v_held.codes;
END $$;

-- Acks what a dups_ok stream handed out up to p_seq, and releases the rest.
CREATE FUNCTION settle_stream(p_source bigint, p_stream bigint, p_seq bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_read tid[];
    v_unread tid[];
BEGIN
    SELECT array_agg(row_id) FILTER (WHERE stream_seq <= p_seq), array_agg(row_id) FILTER (WHERE stream_seq > p_seq)
    INTO v_read, v_unread
    FROM (SELECT ctid AS row_id, stream_seq FROM deliveries
          WHERE stream_id = p_stream AND source_id + 0 = p_source FOR UPDATE SKIP LOCKED) held;
    PERFORM finish(v_read, 'acked');
    IF v_unread IS NOT NULL THEN
        PERFORM release(v_unread);
    END IF;
END $$;

UPDATE postern_store.schema_migrations SET dirty = false;
