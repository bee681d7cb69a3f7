-- What postern.send and postern.ack do. docs/sql.md describes them.

-- Raises a serialization failure if a destination has been created, changed, given a
-- subscription or deleted since the snapshot. ON CONFLICT sees past the snapshot,
-- and unlike FOR SHARE it takes no lock and finds rows that are new.
CREATE FUNCTION fn.check_snapshot(p_path text, p_visible boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO destinations (id, path, topic) VALUES (-pg_backend_pid(), p_path, false) ON CONFLICT (path) DO NOTHING;
    IF FOUND AND p_visible THEN
        RAISE serialization_failure USING MESSAGE = p_path || ' has been deleted since this transaction began';
    ELSIF FOUND THEN
        RAISE no_data_found;
    END IF;
EXCEPTION WHEN no_data_found THEN
    NULL; -- the insert has been undone
END $$;

CREATE FUNCTION fn.send(p_path text, p_message json) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    v_parsed record := fn.parse_message(p_message);
    m messages := v_parsed.m;
    v_to fn.destination_columns := fn.find_destinations(ARRAY[p_path], NULL);
    v_now timestamptz := clock_timestamp();
    v_first bigint;
BEGIN
    IF v_to.ids[1] IS NULL THEN
        PERFORM fn.check_destination('destination', p_path);
    END IF;
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM fn.check_snapshot(p_path, v_to.ids[1] IS NOT NULL);
    END IF;
    m.id := (fn.next_message_ids(1))[1];
    IF v_to.ids[1] IS NULL THEN
        -- A late reply to a temporary destination is dropped.
        IF p_path COLLATE "C" !~ '/tmp\.[0-9a-f]{32}$' THEN
            PERFORM fn.refuse(404, 'there is no %s %s; check the name, or create it with PUT /v1/%2$s', left(p_path, 5), p_path);
        END IF;
        RETURN m.id;
    END IF;

    IF m.dedup_id IS NOT NULL AND v_to.dedup_windows[1] > 0 THEN
        v_first := fn.first_use(fn.dedup_key(p_path, m.dedup_id), v_to.ids[1], v_to.dedup_windows[1], m.id, v_now);
        IF v_first <> m.id THEN
            RETURN v_first;
        END IF;
    END IF;
    IF v_to.refusals[1] IS NOT NULL THEN
        PERFORM fn.refuse(429, '%s', v_to.refusals[1]);
    END IF;

    IF coalesce(m.expires_at - v_now, fn.millis(nullif(coalesce(v_parsed.ttl_ms, v_to.ttls[1]), 0)))
        <= greatest(fn.millis(v_parsed.delay_ms), m.deliver_at - v_now)
    THEN
        RAISE WARNING 'message % will expire before it is due, and so never be delivered', fn.message_id(m.id)
            USING HINT = 'ttl_ms, or the destination''s default_ttl_ms, counts from the send and must be longer than the delay.';
    END IF;

    -- current_user would be the owner of postern.send.
    m.sender := coalesce(nullif(current_setting('role'), 'none'), session_user);
    PERFORM fn.route(fn.store(ROW(
        m.body, ARRAY[1], ARRAY[length(m.body) + coalesce(octet_length(m.properties::text), 0)], ARRAY[m.body_type], ARRAY[m.sender],
        ARRAY[m.priority], ARRAY[m.persistent], ARRAY[v_parsed.ttl_ms], ARRAY[v_parsed.delay_ms], ARRAY[m.deliver_at],
        ARRAY[m.properties::text], ARRAY[m.property_types::text], m.keys, ARRAY[1, cardinality(m.keys) + 1], ARRAY[m.content_type],
        ARRAY[m.correlation_id], ARRAY[m.reply_to], ARRAY[m.type], ARRAY[m.group_id], ARRAY[m.dedup_id], NULL,
        ARRAY[m.origin_id], ARRAY[m.item_types], ARRAY[m.origin_at], ARRAY[m.expires_at]
    ), ARRAY[m.id], ARRAY[1], v_to, v_now, '{}'), v_now);
    RETURN m.id;
END $$;

-- Raises a serialization failure if a message may have been leased since the snapshot,
-- which ON CONFLICT sees past. The caller must then fail, to undo the inserts.
CREATE FUNCTION fn.check_lease_snapshot(p_source bigint, p_message bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM deliveries WHERE message_id = p_message AND source_id = p_source FOR UPDATE;
    PERFORM FROM runs WHERE ctid = ANY (ARRAY(SELECT run FROM fn.runs_with(p_source, p_message))) FOR KEY SHARE;
    INSERT INTO deliveries (message_id, source_id, destination_id, available_at, state, size, priority)
    VALUES (p_message, p_source, 0, now(), 'dead', 0, 0) ON CONFLICT DO NOTHING;
    INSERT INTO messages (id, destination_id, sent_at, size, priority, persistent, body_type, body)
    VALUES (p_message, p_source, now(), 0, 0, false, 'none', '') ON CONFLICT DO NOTHING;
END $$;

CREATE FUNCTION fn.ack(p_receipt text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- The twin of core.ParseReceipt.
    v_hex text := CASE WHEN p_receipt COLLATE "C" ~ '^[A-Za-z0-9_-]{32}$'
        THEN encode(decode(translate(p_receipt, '-_', '+/'), 'base64'), 'hex') END;
    v_source bigint := ('x' || substr(v_hex, 1, 16))::bit(64)::bigint;
    v_message bigint := ('x' || substr(v_hex, 17, 16))::bit(64)::bigint;
    v_nonce bigint := ('x' || substr(v_hex, 33, 16))::bit(64)::bigint;
    v_row tid := fn.take_from_run(v_source, v_message, v_nonce);
BEGIN
    IF v_row IS NULL THEN
        SELECT ctid INTO v_row FROM deliveries WHERE message_id = v_message AND source_id = v_source AND nonce = v_nonce FOR UPDATE;
    END IF;
    IF v_row IS NOT NULL THEN
        PERFORM fn.finish(ARRAY[v_row], 'acked');
        RETURN;
    END IF;

    IF EXISTS (SELECT FROM fn.acked_by(v_source, v_message, v_nonce)) THEN
        PERFORM fn.refuse(409, 'gone: this receipt has already finished its message; roll back, so that the work is not done twice');
    END IF;
    IF v_hex IS NOT NULL AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM fn.check_lease_snapshot(v_source, v_message);
    END IF;
    PERFORM fn.refuse(409, 'lease_lost: this is not a current receipt: its message has been handed out again, released, removed or made dead; roll back');
END $$;
