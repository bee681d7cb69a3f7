-- Mending: redrive, purge, replay and the removal of one message. The gateway
-- chooses the messages, and passes them here a batch at a time.
SET LOCAL search_path = postern_store, pg_temp;

-- Locks a source's deliveries of some messages, if they are still in one of
-- p_states. It passes over those that another transaction holds.
CREATE FUNCTION hold_deliveries(p_source bigint, p_ids bigint[], p_states delivery_state[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT d.row_id FROM unnest(p_ids) m (id), LATERAL (
            SELECT ctid AS row_id FROM deliveries
            WHERE message_id = m.id AND source_id = p_source AND array_position(p_states, state) IS NOT NULL
            FOR UPDATE SKIP LOCKED) d);
END $$;

CREATE FUNCTION purge(p_source bigint, p_ids bigint[], p_states text[]) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[] := hold_deliveries(p_source, p_ids, p_states::delivery_state[]);
BEGIN
    PERFORM finish(v_rows, 'purged');
    RETURN cardinality(v_rows);
END $$;

-- Gives dead deliveries a fresh start where they are, or sends copies to p_to.
-- Returns how many, or NULL if there is no p_to.
CREATE FUNCTION redrive(p_source bigint, p_ids bigint[], p_to text) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[] := hold_deliveries(p_source, p_ids, '{dead}');
    v_now timestamptz := clock_timestamp();
    v_target bigint;
    v_revived deliveries[];
BEGIN
    IF v_rows = '{}' THEN
        RETURN 0;
    ELSIF p_to = '' THEN
        WITH revived AS (
            UPDATE deliveries d SET state = CASE WHEN group_key IS NULL THEN 'ready' ELSE 'parked' END::delivery_state,
                delivery_count = 0, available_at = v_now, expires_at = NULL
            WHERE ctid = ANY (v_rows) RETURNING d
        )
        SELECT array_agg(d) INTO v_revived FROM revived;
        PERFORM announce('moved', v_revived);
    ELSE
        SELECT id INTO v_target FROM destinations WHERE path = p_to COLLATE "C";
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
        PERFORM forward(v_rows, array_fill(v_target, ARRAY[cardinality(v_rows)]), false);
        PERFORM finish(v_rows, 'forwarded');
    END IF;
    RETURN cardinality(v_rows);
END $$;

-- Delivers stored messages to a source again, except those that it has yet to
-- finish. Returns how many, or NULL if the source has gone.
CREATE FUNCTION replay(p_source bigint, p_destination bigint, p_ids bigint[]) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_messages envelope[];
BEGIN
    PERFORM pg_advisory_xact_lock(lock_key('replay', p_source));
    -- Whatever deletes messages takes this lock, so no delivery is left without its message.
    PERFORM pg_advisory_xact_lock_shared(lock_key('trim', p_destination));
    IF NOT EXISTS (SELECT FROM sources WHERE id = p_source) THEN
        RETURN NULL;
    END IF;
    v_messages := ARRAY(
        SELECT ROW(m.id, m.destination_id, m.deliver_at, m.expires_at, m.size, m.priority, p_source <> p_destination,
            m.group_id, m.keys)::envelope
        FROM unnest(p_ids) u (id),
            LATERAL (SELECT * FROM messages WHERE destination_id = p_destination AND id = u.id OFFSET 0) m
        WHERE (SELECT true FROM deliveries WHERE message_id = m.id AND source_id = p_source) IS NULL);
    IF cardinality(v_messages) > 0 THEN
        PERFORM deliver(v_messages, array_fill(p_source, ARRAY[cardinality(v_messages)]), clock_timestamp());
    END IF;
    RETURN cardinality(v_messages);
END $$;

-- Removes one message everywhere. Returns ok, missing, or busy if a transaction
-- that has acked it stays open.
CREATE FUNCTION delete_message(p_id bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_destination bigint;
BEGIN
    SELECT (SELECT id FROM destinations WHERE id = m.destination_id) INTO v_destination
    FROM messages m WHERE message_id(m.id) COLLATE "C" = message_id(p_id);
    IF v_destination IS NULL THEN
        RETURN 'missing';
    END IF;
    -- The rows come first, so that a wait for one holds up no replay or trim.
    BEGIN
        PERFORM FROM deliveries WHERE message_id = p_id ORDER BY source_id FOR UPDATE;
    EXCEPTION WHEN lock_not_available THEN
        RETURN 'busy';
    END;
    PERFORM pg_advisory_xact_lock(lock_key('trim', v_destination));
    PERFORM remove_messages(v_destination, ARRAY[p_id]);
    RETURN 'ok';
END $$;

UPDATE postern_store.schema_migrations SET dirty = false;
