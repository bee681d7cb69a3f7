-- Ending deliveries by sending copies of their messages elsewhere.

-- Sends a copy of each of one source's deliveries, with a new id, to a destination or to one subscription,
-- and finishes the deliveries. p_why says what the copy is like:
--
--   dead     It says where it died, and has no delay and no expiry.
--   redrive  It has no delay and no expiry.
--   move     It keeps its due time, and its expiry unless it was dead. A dead letter stays one until
--            it is back where it died, where it must be able to die and be forwarded again.
CREATE FUNCTION fn.forward(p_rows tid[], p_to bigint, p_why text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_ids bigint[] := fn.next_message_ids(cardinality(p_rows));
    v_originals bigint[] := ARRAY(SELECT message_id FROM deliveries WHERE ctid = ANY (p_rows) ORDER BY message_id + 0);
    v_to sources := (SELECT s FROM sources s WHERE id = p_to);
    v_destination destinations := (SELECT d FROM destinations d WHERE id = v_to.destination_id);
    v_messages fn.envelope[];
BEGIN
    -- The originals are about to be finished, so a copy that is not made would be a loss.
    IF v_destination.id IS NULL THEN
        RAISE serialization_failure USING MESSAGE = 'a destination was deleted while messages were forwarded to it';
    END IF;
    WITH stored AS (
        INSERT INTO messages AS stored (id, destination_id, sent_at, deliver_at, expires_at, live_tx, live_cluster, only_source, copy_of,
            size, priority, persistent, body_type, content_type, correlation_id, reply_to, type, group_id, dedup_id, sender, traceparent,
            dead_letter, origin_id, origin_at, item_types, properties, property_types, keys, body)
        SELECT v_ids[width_bucket(m.id, v_originals)], v_destination.id, v_now, d.deliver_at,
            CASE WHEN p_why = 'move' AND d.state <> 'dead' THEN d.expires_at END,
            CASE WHEN v_destination.topic AND p_to = v_destination.id AND d.deliver_at IS NULL THEN pg_current_xact_id() END,
            CASE WHEN v_destination.topic THEN fn.cluster_id() END, nullif(p_to, v_destination.id), m.id,
            m.size, m.priority, m.persistent, m.body_type, m.content_type, m.correlation_id, m.reply_to, m.type,
            m.group_id, m.dedup_id, m.sender, m.traceparent,
            CASE WHEN p_why = 'dead' THEN json_build_object('id', fn.message_id(m.id),
                    'source', (SELECT path FROM sources WHERE id = d.source_id), 'reason', d.last_error)
                WHEN p_why = 'move' AND NOT ((m.dead_letter ->> 'source') || '/') ^@ (v_destination.path || '/') THEN m.dead_letter END,
            m.origin_id, m.origin_at, m.item_types, m.properties, m.property_types, m.keys, m.body
        FROM (
            SELECT *, CASE WHEN p_why = 'move' AND state <> 'dead' AND available_at > v_now THEN available_at END AS deliver_at
            FROM deliveries WHERE ctid = ANY (p_rows) ORDER BY message_id + 0
        ) d, LATERAL (SELECT * FROM messages WHERE destination_id = d.destination_id AND id = d.message_id OFFSET 0) m
        RETURNING fn.envelope_of(stored) AS envelope
    )
    SELECT array_agg(envelope) INTO v_messages FROM stored;
    IF cardinality(v_messages) IS DISTINCT FROM cardinality(p_rows) THEN
        RAISE serialization_failure USING MESSAGE = 'messages were removed while they were forwarded';
    END IF;
    PERFORM fn.route_to(v_messages, v_to, v_now);
    PERFORM fn.finish(p_rows, 'forwarded', v_originals, v_ids, v_destination.path);
END $$;

-- The first of some deliveries: as many as one short transaction can forward to a destination.
CREATE FUNCTION fn.forwardable(p_rows tid[], p_destination bigint) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
    c_cost CONSTANT integer := 3000;
    c_bytes CONSTANT bigint := 32 << 20;
BEGIN
    RETURN ARRAY(
        SELECT row_id FROM (
            SELECT ctid AS row_id, row_number() OVER so_far AS n, sum(size) OVER so_far AS bytes FROM deliveries WHERE ctid = ANY (p_rows)
            WINDOW so_far AS (ORDER BY message_id + 0 ROWS UNBOUNDED PRECEDING)
        ) d
        WHERE n = 1 OR (bytes <= c_bytes AND n * (SELECT cost FROM fn.fan_out_cost(p_destination, NULL)) <= c_cost));
END $$;

-- Moves the first of some messages, which are in order, to the path p_to: as many as one step may, and none
-- beyond one that another transaction has locked. rest is the first id that it has not dealt with, if any.
-- moved is NULL if there is no p_to.
CREATE FUNCTION fn.move(p_source bigint, p_ids bigint[], p_dead boolean, p_to text, OUT moved integer, OUT rest bigint)
LANGUAGE plpgsql AS $$
DECLARE
    v_states delivery_state[] := CASE WHEN p_dead THEN '{dead}' ELSE '{ready, scheduled, retrying, parked}' END;
    v_to bigint := (SELECT id FROM sources WHERE path = p_to COLLATE "C");
    v_locked tid[];
    v_rows tid[];
BEGIN
    IF v_to IS NULL THEN
        RETURN;
    END IF;
    -- Each step leaves groups without a head, and promote would lock the very rows that the next one wants.
    PERFORM pg_advisory_xact_lock(fn.lock_key('promote', p_source));
    v_locked := fn.lock_deliveries(p_source, p_ids, v_states);
    IF cardinality(v_locked) < cardinality(p_ids) THEN
        SELECT min(m.id) INTO rest FROM unnest(p_ids) m (id)
        WHERE (SELECT ctid <> ALL (v_locked) FROM deliveries
               WHERE message_id = m.id AND source_id = p_source AND array_position(v_states, state) IS NOT NULL);
        v_locked := ARRAY(SELECT ctid FROM deliveries WHERE ctid = ANY (v_locked) AND (rest IS NULL OR message_id + 0 < rest));
    END IF;
    v_rows := fn.forwardable(v_locked, v_to);
    moved := cardinality(v_rows);
    IF moved < cardinality(v_locked) THEN
        rest := (SELECT max(message_id + 0) + 1 FROM deliveries WHERE ctid = ANY (v_rows));
    END IF;
    IF moved > 0 THEN
        PERFORM fn.forward(v_rows, v_to, 'move');
    END IF;
END $$;
