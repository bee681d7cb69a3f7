-- Redrive, purge, replay and the removal of one message. The gateway chooses the messages,
-- and passes them here a batch at a time.

-- A source's next p_limit unfinished deliveries that are stored in one of p_states, in send order. No index has
-- that order, so it merges those that have a part of it. Being one statement, it misses no row that changes state.
CREATE FUNCTION fn.in_send_order(p_source bigint, p_after bigint, p_states text[], p_limit integer) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT d.message_id FROM generate_series(0, 9) p, LATERAL (
            SELECT message_id FROM deliveries
            WHERE source_id = p_source AND place > fn.place_of(p, p_after) AND place <= fn.priority_end(fn.place_of(p, 0))
            ORDER BY place LIMIT p_limit) d
        WHERE 'ready' = ANY (p_states)
        UNION ALL
        SELECT d.message_id FROM unnest(p_states::delivery_state[]) s (state), LATERAL (
            SELECT message_id FROM deliveries
            WHERE source_id = p_source AND state IN ('scheduled', 'retrying', 'dead', 'parked')
                AND (state, message_id) > (s.state, p_after) AND state <= s.state
            ORDER BY state, message_id LIMIT p_limit) d
        WHERE s.state NOT IN ('ready', 'leased')
        UNION ALL
        SELECT message_id FROM (
            SELECT message_id FROM deliveries WHERE source_id = p_source AND leased_until IS NOT NULL ORDER BY leased_until) d
        WHERE 'leased' = ANY (p_states) AND message_id + 0 > p_after
        UNION ALL
        SELECT message_id FROM (SELECT unnest(message_ids) AS message_id FROM runs WHERE source_id = p_source AND last_id > p_after) r
        WHERE 'leased' = ANY (p_states) AND message_id > p_after
        ORDER BY 1 LIMIT p_limit);
END $$;

-- Locks a source's deliveries of some messages, if they are still in one of
-- p_states. It passes over those that another transaction has locked.
CREATE FUNCTION fn.lock_deliveries(p_source bigint, p_ids bigint[], p_states delivery_state[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
    IF 'leased' = ANY (p_states) THEN
        PERFORM fn.split_runs(array_fill(p_source, ARRAY[cardinality(p_ids)]), p_ids);
    END IF;
    RETURN ARRAY(
        SELECT d.row_id FROM unnest(p_ids) m (id), LATERAL (
            SELECT ctid AS row_id FROM deliveries
            WHERE message_id = m.id AND source_id = p_source AND array_position(p_states, state) IS NOT NULL
            FOR UPDATE SKIP LOCKED) d);
END $$;

CREATE FUNCTION fn.purge(p_source bigint, p_ids bigint[], p_states text[]) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[] := fn.lock_deliveries(p_source, p_ids, p_states::delivery_state[]);
BEGIN
    PERFORM fn.finish(v_rows, 'purged');
    RETURN cardinality(v_rows);
END $$;

-- Gives dead deliveries a fresh start where they are, and returns how many.
CREATE FUNCTION fn.redrive(p_source bigint, p_ids bigint[]) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[] := fn.lock_deliveries(p_source, p_ids, '{dead}');
    v_now timestamptz := clock_timestamp();
    v_changes fn.change[];
BEGIN
    WITH revived AS (
        UPDATE deliveries d SET state = CASE WHEN group_key IS NULL THEN 'ready' ELSE 'parked' END::delivery_state,
            delivery_count = 0, recalls = 0, available_at = v_now, expires_at = NULL, due_at = NULL
        WHERE ctid = ANY (v_rows) RETURNING fn.changed(d) AS change
    )
    SELECT array_agg(change) INTO v_changes FROM revived;
    PERFORM fn.announce('moved', v_changes);
    RETURN cardinality(v_rows);
END $$;

-- Forwards as many of these dead deliveries to p_to as one step may. Returns how many, which
-- is 0 once none is left, or NULL if there is no p_to.
CREATE FUNCTION fn.redrive_to(p_source bigint, p_ids bigint[], p_to text) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_target bigint := (SELECT id FROM destinations WHERE path = p_to COLLATE "C");
    v_rows tid[];
BEGIN
    IF v_target IS NULL THEN
        RETURN NULL;
    END IF;
    v_rows := fn.forwardable(fn.lock_deliveries(p_source, p_ids, '{dead}'), v_target);
    IF v_rows <> '{}' THEN
        PERFORM fn.forward(v_rows, v_target, 'redrive');
    END IF;
    RETURN cardinality(v_rows);
END $$;

-- Delivers stored messages to a source again, except those that it has yet to
-- finish. Returns how many, or NULL if the source has gone.
CREATE FUNCTION fn.replay(p_source bigint, p_destination bigint, p_ids bigint[]) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_messages fn.envelope[];
BEGIN
    PERFORM pg_advisory_xact_lock(fn.lock_key('replay', p_source));
    -- Whatever deletes messages takes this lock, so no delivery is left without its message.
    PERFORM pg_advisory_xact_lock_shared(fn.lock_key('trim', p_destination));
    IF NOT EXISTS (SELECT FROM sources WHERE id = p_source) THEN
        RETURN NULL;
    END IF;
    v_messages := ARRAY(
        SELECT m.envelope FROM unnest(p_ids) u (id), LATERAL (
            SELECT fn.envelope_of(m) AS envelope FROM messages m WHERE destination_id = p_destination AND id = u.id OFFSET 0) m
        WHERE (SELECT true FROM fn.unfinished(p_source, u.id) LIMIT 1) IS NULL);
    PERFORM fn.deliver(v_messages, array_fill(p_source, ARRAY[cardinality(v_messages)]), clock_timestamp());
    RETURN cardinality(v_messages);
END $$;

-- Removes one message everywhere. Returns ok, missing, or busy if a transaction
-- that has acked it stays open.
CREATE FUNCTION fn.delete_message(p_id bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_destination bigint;
BEGIN
    SELECT (SELECT id FROM destinations WHERE id = m.destination_id) INTO v_destination
    FROM messages m WHERE fn.message_id(m.id) COLLATE "C" = fn.message_id(p_id);
    IF v_destination IS NULL THEN
        RETURN 'missing';
    END IF;
    -- The rows come first, so that a wait for one holds up no replay or trim. A claim
    -- that it has waited for may have moved the delivery into a run.
    BEGIN
        PERFORM FROM deliveries WHERE message_id = p_id ORDER BY source_id FOR UPDATE;
        PERFORM fn.take_from_run(v_destination, p_id, nonce) FROM fn.run_nonce(v_destination, p_id);
        PERFORM FROM deliveries WHERE message_id = p_id ORDER BY source_id FOR UPDATE;
    EXCEPTION WHEN lock_not_available THEN
        RETURN 'busy';
    END;
    PERFORM pg_advisory_xact_lock(fn.lock_key('trim', v_destination));
    PERFORM fn.remove_deliveries(ARRAY(SELECT ctid FROM deliveries WHERE message_id = p_id FOR UPDATE));
    PERFORM fn.remove_messages(v_destination, ARRAY[p_id]);
    RETURN 'ok';
END $$;
