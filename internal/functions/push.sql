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

-- The pause after so many tries in a row that came to nothing.
CREATE FUNCTION fn.push_pause_ms(p_misses integer) RETURNS float8
LANGUAGE sql AS $$
    SELECT fn.backoff_ms('{"min_ms": 250, "max_ms": 10000}', p_misses)
$$;

-- Slows a push down or speeds it up, by how a gateway's latest calls went. A 429 halves the calls
-- at once and pauses them all. Calls that find the service overloaded halve them if they outnumber
-- the successes, and pause them only when there is just one left. Each success then allows one
-- more call, up to twice as many for each report.
CREATE FUNCTION fn.pace_push(p_source bigint, p_revision uuid, p_succeeded integer, p_overloaded integer, p_throttled boolean, p_pause_ms bigint)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_push pushes;
    v_pause_ms float8 := nullif(p_pause_ms, 0);
BEGIN
    SELECT * INTO v_push FROM pushes WHERE source_id = p_source AND revision = p_revision AND state = 'active';
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF v_push.retry_at > v_now THEN
        -- These calls began before the pause, so they are old news, unless one asks for longer.
        UPDATE pushes SET retry_at = v_now + fn.millis(v_pause_ms) WHERE source_id = p_source AND retry_at < v_now + fn.millis(v_pause_ms);
    ELSIF p_throttled OR p_overloaded > p_succeeded THEN
        v_push.misses := CASE WHEN p_succeeded > 0 THEN 0 ELSE v_push.misses END;
        IF p_throttled OR coalesce(v_push.slowed_to, v_push.concurrency) = 1 THEN
            v_push.misses := v_push.misses + 1;
            v_pause_ms := coalesce(v_pause_ms, fn.push_pause_ms(v_push.misses));
        END IF;
        UPDATE pushes SET slowed_to = greatest(1, coalesce(slowed_to, concurrency) / 2), misses = v_push.misses, retry_at = v_now + fn.millis(v_pause_ms)
        WHERE source_id = p_source;
        -- A gateway that claims under a new version asks for its slots again, and so learns of the pause.
        UPDATE sources SET version = gen_random_uuid() WHERE id = p_source AND v_pause_ms IS NOT NULL;
    ELSIF v_push.slowed_to IS NOT NULL AND p_succeeded > 0 THEN
        UPDATE pushes SET slowed_to = nullif(least(slowed_to + least(slowed_to, p_succeeded), concurrency), concurrency), misses = 0, retry_at = NULL
        WHERE source_id = p_source;
    END IF;
END $$;

-- Records what a gateway has learned of the service, and returns whether that has changed the
-- push's state. p_state and p_error may each be empty.
CREATE FUNCTION fn.report_push(p_source bigint, p_revision uuid, p_state text, p_error text, p_succeeded integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_push pushes;
BEGIN
    SELECT * INTO v_push FROM pushes WHERE source_id = p_source AND revision = p_revision AND state <> 'paused';
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF p_error <> '' THEN
        UPDATE pushes SET last_error = p_error, last_error_at = v_now, failing_since = coalesce(failing_since, v_now) WHERE source_id = p_source;
    END IF;
    IF p_succeeded > 0 THEN
        UPDATE pushes SET failing_since = NULL WHERE source_id = p_source AND failing_since IS NOT NULL;
    END IF;
    IF p_state = 'paused' OR (p_state = 'active' AND v_push.state <> 'active') THEN
        UPDATE pushes SET state = p_state, misses = 0, retry_at = NULL WHERE source_id = p_source;
    -- Calls that fail together are one miss.
    ELSIF p_state = 'unreachable' AND coalesce(v_push.retry_at <= v_now, true) THEN
        UPDATE pushes SET state = p_state, misses = misses + 1, retry_at = v_now + fn.millis(fn.push_pause_ms(misses + 1))
        WHERE source_id = p_source;
    END IF;
    IF p_state = 'paused' THEN
        PERFORM fn.announce_push(p_source);
    END IF;
    RETURN (SELECT state <> v_push.state FROM pushes WHERE source_id = p_source);
END $$;

-- Gives a gateway that has p_busy calls running up to p_wanted slots, those
-- included, in which to start calls for the next p_start_ms. There is no call until
-- retry_at, and a service that could not be reached then gets one at a time.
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
        CASE WHEN v_push.retry_at > v_now THEN 0 WHEN v_push.state = 'active' THEN coalesce(v_push.slowed_to, v_push.concurrency)
            WHEN v_push.state = 'unreachable' THEN 1 ELSE 0 END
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
