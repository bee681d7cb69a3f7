-- How gateways share a push's concurrency, and what they learn of its service.
-- Whatever writes pushes or push_slots locks the source's row first.

-- The new version keeps any later claim from being pushed under the old settings.
-- No source has the id -1: its wake-up has gateways list the pushes again.
CREATE FUNCTION fn.announce_push(p_source bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE sources SET version = gen_random_uuid(), used_at = greatest(used_at, now()) WHERE id = p_source;
    PERFORM fn.wake(ARRAY[p_source, -1]);
END $$;

-- Records what a gateway has learned of the service: p_state and p_error may each be empty.
CREATE FUNCTION fn.report_push(p_source bigint, p_revision uuid, p_state text, p_error text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_push pushes;
BEGIN
    SELECT * INTO v_push FROM pushes WHERE source_id = p_source AND revision = p_revision AND state <> 'paused';
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF p_error <> '' THEN
        UPDATE pushes SET last_error = p_error, last_error_at = v_now WHERE source_id = p_source;
    END IF;
    IF p_state IN ('active', 'paused') THEN
        UPDATE pushes SET state = p_state, misses = 0, retry_at = NULL WHERE source_id = p_source;
    -- Calls that fail together are one miss.
    ELSIF p_state = 'unreachable' AND coalesce(v_push.retry_at <= v_now, true) THEN
        UPDATE pushes SET state = p_state, misses = misses + 1,
            retry_at = v_now + fn.millis(fn.backoff_ms('{"min_ms": 250, "max_ms": 10000}', misses + 1))
        WHERE source_id = p_source;
    END IF;
    IF p_state = 'paused' THEN
        PERFORM fn.announce_push(p_source);
    END IF;
END $$;

-- Gives a gateway that has p_busy calls running up to p_wanted slots, those
-- included, in which to start calls for the next p_start_ms. A service that could
-- not be reached gets no call until retry_at, and then one at a time.
CREATE FUNCTION fn.hold_push_slots(p_source bigint, p_gateway text, p_busy integer, p_wanted integer, p_start_ms bigint)
RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_push pushes;
    v_slots integer;
BEGIN
    SELECT * INTO v_push FROM pushes WHERE source_id = p_source;
    DELETE FROM push_slots WHERE source_id = p_source AND (held_until < v_now OR (gateway = p_gateway AND p_busy = 0));
    SELECT greatest(0, least(p_wanted,
        CASE WHEN v_push.state = 'active' THEN v_push.concurrency WHEN v_push.retry_at <= v_now THEN 1 ELSE 0 END
            - coalesce(sum(slots), 0)))
    INTO v_slots FROM push_slots WHERE source_id = p_source AND gateway <> p_gateway;

    IF v_slots > 0 THEN
        INSERT INTO push_slots AS s
        VALUES (p_source, p_gateway, greatest(v_slots, p_busy), v_now + fn.millis(p_start_ms + v_push.timeout_ms))
        ON CONFLICT (source_id, gateway) DO UPDATE
        SET slots = excluded.slots, held_until = greatest(s.held_until, excluded.held_until);
    ELSE
        UPDATE push_slots SET slots = p_busy WHERE source_id = p_source AND gateway = p_gateway;
    END IF;
    RETURN v_slots;
END $$;
