-- The ways in which a lease, and a delivery, can end. Functions that take tid[] expect
-- rows of deliveries that the caller has locked.

CREATE FUNCTION fn.lock_leases(p_sources bigint[], p_messages bigint[], p_nonces bigint[], p_lapsed_too boolean) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT (SELECT ctid FROM deliveries
                WHERE message_id = r.message_id AND source_id = r.source_id AND nonce = r.nonce AND (p_lapsed_too OR state = 'leased')
                FOR UPDATE SKIP LOCKED)
        FROM (SELECT unnest(p_messages) AS message_id, unnest(p_sources) AS source_id, unnest(p_nonces) AS nonce) r);
END $$;

-- Whether a receipt has acked its message.
CREATE FUNCTION fn.acked_by(p_source bigint, p_message bigint, p_nonce bigint) RETURNS TABLE (acked boolean)
LANGUAGE sql STABLE AS $$
    SELECT true FROM history WHERE message_id = p_message AND source_id = p_source AND nonce = p_nonce
    UNION ALL
    SELECT true FROM fn.run_acks(p_source, p_message) WHERE nonce = p_nonce
$$;

-- Locks the delivery of each receipt without waiting. A receipt that it cannot lock
-- has a NULL row and a code: busy (another transaction has the row, and may yet
-- roll back), gone or lease_lost. codes is NULL when all are locked.
CREATE FUNCTION fn.lock_receipts(p_sources bigint[], p_messages bigint[], p_nonces bigint[], p_lapsed_too boolean,
    OUT row_ids tid[], OUT codes text[])
LANGUAGE plpgsql AS $$
BEGIN
    row_ids := fn.lock_leases(p_sources, p_messages, p_nonces, p_lapsed_too);
    IF array_position(row_ids, NULL) IS NULL THEN
        RETURN;
    END IF;
    IF fn.split_runs(p_sources, p_messages) THEN
        row_ids := fn.lock_leases(p_sources, p_messages, p_nonces, p_lapsed_too);
    END IF;
    codes := ARRAY(
        SELECT CASE WHEN r.row_id IS NOT NULL THEN '' ELSE coalesce(
            (SELECT 'busy' FROM deliveries
             WHERE message_id = r.message_id AND source_id = r.source_id AND nonce = r.nonce AND (p_lapsed_too OR state = 'leased')),
            (SELECT 'busy' FROM fn.run_nonce(r.source_id, r.message_id) WHERE nonce = r.nonce),
            (SELECT 'gone' FROM fn.acked_by(r.source_id, r.message_id, r.nonce) LIMIT 1),
            'lease_lost') END
        FROM unnest(row_ids, p_messages, p_sources, p_nonces) r (row_id, message_id, source_id, nonce));
END $$;

-- Moves deliveries to history. For forwarded ones it takes their messages' ids in order, their copies' ids, and where those are.
CREATE FUNCTION fn.finish(p_rows tid[], p_outcome outcome, p_originals bigint[] = NULL, p_copies bigint[] = NULL, p_copy_to text = NULL) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_changes fn.change[];
BEGIN
    WITH finished AS (
        DELETE FROM deliveries d WHERE ctid = ANY (p_rows)
        RETURNING message_id, source_id, available_at, first_delivered_at, last_delivered_at,
            nonce, delivery_count, consumer, last_error, fn.ended(d) AS change
    ), kept AS (
        INSERT INTO history (message_id, source_id, available_at, finished_at, first_delivered_at,
            last_delivered_at, nonce, outcome, delivery_count, consumer, last_error, copy_id, copy_to)
        SELECT message_id, source_id, available_at, v_now, first_delivered_at, last_delivered_at,
            CASE WHEN p_outcome = 'acked' THEN nonce END, p_outcome, delivery_count, consumer, last_error,
            p_copies[width_bucket(message_id, p_originals)], p_copy_to
        FROM finished
    )
    SELECT array_agg(change) INTO v_changes FROM finished;
    PERFORM fn.announce(CASE p_outcome WHEN 'acked' THEN 'acked'::journal_event WHEN 'expired' THEN 'expired' ELSE 'removed' END, v_changes);
END $$;

-- Forwards some of the dead deliveries that are due for it. The timer of their source
-- does the rest, so that a wide topic as dead_letter_to holds up nothing else.
CREATE FUNCTION fn.forward_dead(p_rows tid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[];
    v_target bigint;
BEGIN
    FOR v_rows, v_target IN
        SELECT d.row_ids, (SELECT (SELECT id FROM destinations WHERE path = s.dead_letter_to) FROM sources s WHERE s.id = d.source_id)
        FROM (SELECT source_id, array_agg(ctid) AS row_ids FROM deliveries WHERE ctid = ANY (p_rows) GROUP BY source_id) d
    LOOP
        IF v_target IS NULL THEN
            UPDATE deliveries SET due_at = NULL WHERE ctid = ANY (v_rows);
        ELSE
            PERFORM fn.forward(fn.forwardable(v_rows, v_target), v_target, 'dead');
        END IF;
    END LOOP;
END $$;

-- Makes deliveries dead, and has them forwarded if their source says where to. A message
-- that is itself a dead letter stays, so a ring of settings cannot keep it moving.
CREATE FUNCTION fn.dead_letter(p_rows tid[], p_reason text, p_event journal_event) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_changes fn.change[];
    v_forwarded tid[];
BEGIN
    WITH dead AS (
        UPDATE deliveries d SET state = 'dead', last_error = p_reason, nonce = NULL, leased_until = NULL, stream_id = NULL,
            due_at = (
                SELECT v_now FROM sources s WHERE s.id = d.source_id AND s.dead_letter_to <> '' AND (
                    SELECT dead_letter IS NULL FROM messages WHERE destination_id = d.destination_id AND id = d.message_id))
        WHERE ctid = ANY (p_rows)
        RETURNING fn.changed(d) AS change, d.ctid AS row_id, d.due_at
    )
    SELECT array_agg(change), array_agg(row_id) FILTER (WHERE due_at IS NOT NULL) INTO v_changes, v_forwarded FROM dead;
    PERFORM fn.announce(p_event, v_changes);
    IF v_forwarded IS NOT NULL THEN
        PERFORM fn.forward_dead(v_forwarded);
    END IF;
END $$;

-- The wait before the next try, after a number of failed deliveries.
CREATE FUNCTION fn.backoff_ms(p_backoff jsonb, p_failed integer) RETURNS float8
LANGUAGE sql AS $$
    SELECT least(high, greatest(low, least(low * 2 ^ least(p_failed - 1, 60), high * 0.8)) * (1 + random() / 4))
    FROM (SELECT (p_backoff -> 'min_ms')::float8 AS low, (p_backoff -> 'max_ms')::float8 AS high) b
$$;

-- Records failed deliveries. Each is dead if p_dead or if it was the last allowed,
-- and otherwise ready again after p_delay_ms, or after its source's backoff if that
-- is NULL, or with p_no_sooner is longer. After a lapse, the receipt can still settle it.
CREATE FUNCTION fn.fail(p_rows tid[], p_reason text, p_delay_ms bigint, p_dead boolean, p_lapsed boolean, p_no_sooner boolean = false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_dead tid[];
    v_retried tid[];
    v_waits float8[];
    v_parked tid[];
    v_changes fn.change[];
BEGIN
    IF p_lapsed THEN
        p_rows := fn.first_of_groups(p_rows);
    END IF;
    v_parked := fn.recall_followers(p_rows, false);
    -- A row that is no longer leased had this failure recorded when its lease lapsed.
    INSERT INTO failures (message_id, source_id, failed_at, delivery_count, consumer, reason)
    SELECT message_id, source_id, v_now, delivery_count, consumer, p_reason
    FROM deliveries WHERE ctid = ANY (p_rows) AND state = 'leased';

    SELECT array_agg(row_id) FILTER (WHERE dead), array_agg(row_id) FILTER (WHERE NOT dead), array_agg(wait) FILTER (WHERE NOT dead)
    INTO v_dead, v_retried, v_waits
    FROM (
        SELECT d.ctid AS row_id, p_dead OR coalesce(d.delivery_count - d.recalls >= nullif(s.max_deliveries, 0), false) AS dead,
            greatest(0, p_delay_ms, CASE WHEN p_delay_ms IS NULL OR p_no_sooner THEN fn.backoff_ms(s.backoff, d.delivery_count - d.recalls) END) AS wait
        FROM deliveries d LEFT JOIN LATERAL (SELECT * FROM sources WHERE id = d.source_id OFFSET 0) s ON true
        WHERE d.ctid = ANY (p_rows)
    ) decided;

    IF v_retried IS NOT NULL THEN
        WITH retried AS (
            UPDATE deliveries d SET state = r.state,
                available_at = v_now + fn.millis(r.wait), due_at = CASE WHEN r.state = 'retrying' THEN v_now + fn.millis(r.wait) END,
                leased_until = NULL, last_error = p_reason,
                nonce = CASE WHEN p_lapsed AND r.state <> 'parked' THEN nonce END, stream_id = CASE WHEN p_lapsed THEN stream_id END
            FROM (
                SELECT *, CASE WHEN row_id = ANY (v_parked) THEN 'parked' WHEN wait > 0 THEN 'retrying' ELSE 'ready' END::delivery_state AS state
                FROM unnest(v_retried, v_waits) u (row_id, wait)
            ) r WHERE d.ctid = r.row_id
            RETURNING fn.changed(d) AS change
        )
        SELECT array_agg(change) INTO v_changes FROM retried;
        PERFORM fn.announce('failed', v_changes);
    END IF;
    IF v_dead IS NOT NULL THEN
        PERFORM fn.dead_letter(v_dead, p_reason, 'failed');
    END IF;
END $$;

-- Hands deliveries back as if they had not been handed out. One whose lease has
-- lapsed keeps that failure in its count. They are ready after p_delay_ms, if it is given.
CREATE FUNCTION fn.release(p_rows tid[], p_delay_ms bigint = NULL) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_parked tid[] := fn.recall_followers(p_rows, true);
    v_due timestamptz := clock_timestamp() + fn.millis(p_delay_ms);
    v_changes fn.change[];
BEGIN
    WITH released AS (
        UPDATE deliveries d SET state = CASE WHEN ctid = ANY (v_parked) THEN 'parked' WHEN v_due IS NULL THEN 'ready' ELSE 'retrying' END::delivery_state,
            available_at = coalesce(v_due, available_at), due_at = CASE WHEN ctid <> ALL (coalesce(v_parked, '{}')) THEN v_due END,
            nonce = NULL, leased_until = NULL, stream_id = NULL,
            delivery_count = delivery_count - (state = 'leased')::integer,
            first_delivered_at = CASE WHEN delivery_count > 1 OR state <> 'leased' THEN first_delivered_at END,
            last_delivered_at = CASE WHEN delivery_count > 1 OR state <> 'leased' THEN last_delivered_at END
        WHERE ctid = ANY (p_rows) RETURNING fn.changed(d) AS change
    )
    SELECT array_agg(change) INTO v_changes FROM released;
    PERFORM fn.announce('moved', v_changes);
END $$;

-- Makes leases end p_ms from now, or after their source's lease if that is NULL.
CREATE FUNCTION fn.extend(p_rows tid[], p_ms bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_short fn.entry[];
BEGIN
    WITH extended AS (
        UPDATE deliveries d SET leased_until = v_now + fn.millis(coalesce(p_ms, (SELECT lease_ms FROM sources WHERE id = d.source_id), 0))
        WHERE ctid = ANY (p_rows) RETURNING source_id, leased_until
    )
    SELECT array_agg(fn.counted(source_id, NULL, 0, leased_until)) INTO v_short
    FROM (SELECT source_id, min(leased_until) AS leased_until FROM extended GROUP BY source_id) first
    WHERE leased_until <= v_now + fn.timer_horizon();
    PERFORM fn.record('moved', v_short);
END $$;

-- Applies one action to the receipts that it can lock, which are sorted by source and
-- message. It returns the codes of lock_receipts. p_ms is a nack's delay or an
-- extension's lease; NULL takes the source's. p_stretches is for ack_runs.
CREATE FUNCTION fn.settle(
    p_action text, p_ms bigint, p_reason text, p_sources bigint[], p_messages bigint[], p_nonces bigint[], p_stretches integer[]
) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    v_rest int4multirange;
    v_indexes integer[];
    v_codes text[];
    v_locked record;
    v_rows tid[];
BEGIN
    IF p_action = 'ack' THEN
        v_rest := fn.ack_runs(p_sources, p_messages, p_nonces, p_stretches);
        IF isempty(v_rest) THEN
            RETURN NULL;
        ELSIF NOT v_rest @> int4range(1, cardinality(p_nonces) + 1) THEN
            v_codes := array_fill(''::text, ARRAY[cardinality(p_nonces)]);
            SELECT array_agg(n), array_agg(p_sources[n]), array_agg(p_messages[n]), array_agg(p_nonces[n])
            INTO v_indexes, p_sources, p_messages, p_nonces
            FROM unnest(v_rest) r, generate_series(lower(r), upper(r) - 1) n;
        END IF;
    END IF;

    -- Leasing a lapsed row again could pass max_in_flight, so only a claim may.
    v_locked := fn.lock_receipts(p_sources, p_messages, p_nonces, p_action <> 'extend');
    v_rows := array_remove(v_locked.row_ids, NULL);
    CASE p_action
        WHEN 'ack' THEN PERFORM fn.finish(v_rows, 'acked');
        WHEN 'filter' THEN PERFORM fn.finish(v_rows, 'filtered');
        WHEN 'nack' THEN PERFORM fn.fail(v_rows, p_reason, p_ms, false, false);
        WHEN 'back_off' THEN PERFORM fn.fail(v_rows, p_reason, p_ms, false, false, true);
        WHEN 'dead_letter' THEN PERFORM fn.fail(v_rows, p_reason, 0, true, false);
        WHEN 'release' THEN PERFORM fn.release(v_rows, p_ms);
        WHEN 'extend' THEN PERFORM fn.extend(v_rows, p_ms);
    END CASE;

    IF v_indexes IS NULL OR v_locked.codes IS NULL THEN
        RETURN v_locked.codes;
    END IF;
    FOR n IN 1 .. cardinality(v_indexes) LOOP
        v_codes[v_indexes[n]] := v_locked.codes[n];
    END LOOP;
    RETURN v_codes;
END $$;

-- Acks what a dups_ok stream handed out up to p_seq, and releases the rest.
CREATE FUNCTION fn.settle_stream(p_source bigint, p_stream bigint, p_seq bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_read tid[];
    v_unread tid[];
BEGIN
    SELECT array_agg(row_id) FILTER (WHERE stream_seq <= p_seq), array_agg(row_id) FILTER (WHERE stream_seq > p_seq)
    INTO v_read, v_unread
    FROM (SELECT ctid AS row_id, stream_seq FROM deliveries
          WHERE stream_id = p_stream AND source_id + 0 = p_source FOR UPDATE SKIP LOCKED) locked;
    PERFORM fn.finish(v_read, 'acked');
    IF v_unread IS NOT NULL THEN
        PERFORM fn.release(v_unread);
    END IF;
END $$;
