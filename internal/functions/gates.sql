-- The settings that hold claims back: max_in_flight, max_rate and exclusive. A source
-- that has one is gated, and its claims run one at a time, over all gateways.

-- Makes other claims on the source wait for this transaction.
CREATE FUNCTION fn.enter_gate(p_source bigint) RETURNS void
LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(fn.lock_key('in flight', p_source))
$$;

-- How many more leases max_in_flight allows. At a limit of 1, a message that waits for its retry still counts.
CREATE FUNCTION fn.room_in_flight(p_source bigint, p_limit integer) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    RETURN p_limit - count(*) FROM (
        (SELECT FROM deliveries WHERE source_id = p_source AND leased_until IS NOT NULL ORDER BY leased_until DESC LIMIT p_limit)
        UNION ALL
        (SELECT FROM run_members WHERE source_id = p_source LIMIT p_limit)
        UNION ALL
        -- The list names the partial index. With = for BETWEEN, the order would no longer ask for that index.
        (SELECT FROM deliveries WHERE p_limit = 1 AND source_id = p_source
            AND state IN ('scheduled', 'retrying', 'dead', 'parked') AND state BETWEEN 'retrying' AND 'retrying'
         ORDER BY state, message_id LIMIT 1)
    ) taken;
END $$;

-- How many deliveries max_rate allows now, with a fraction for the one that is being earned.
-- They build up for a second, or until there is one.
CREATE FUNCTION fn.rate_credit(p_source bigint, p_rate float8, p_now timestamptz) RETURNS float8
LANGUAGE plpgsql AS $$
BEGIN
    RETURN greatest(0, least(greatest(p_rate, 1), (SELECT date_part('epoch', p_now - spent_until) * p_rate FROM rates WHERE source_id = p_source)));
END $$;

-- Records the credit that a claim has left.
CREATE FUNCTION fn.keep_credit(p_source bigint, p_rate float8, p_now timestamptz, p_credit float8) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO rates VALUES (p_source, p_now - fn.millis(1000 * p_credit / p_rate))
    ON CONFLICT (source_id) DO UPDATE SET spent_until = excluded.spent_until;
END $$;

-- Whether anyone but a connection, which may be NULL, holds a lease on a source.
CREATE FUNCTION fn.leased_by_others(p_source bigint, p_connection bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        (SELECT FROM deliveries WHERE source_id = p_source AND leased_until IS NOT NULL AND (connection_id + 0 = p_connection) IS NOT TRUE
         ORDER BY leased_until DESC LIMIT 1)
        UNION ALL
        (SELECT FROM runs WHERE source_id = p_source AND leased_until IS NOT NULL AND (connection_id + 0 = p_connection) IS NOT TRUE
            AND fn.run_length(runs) > 0
         ORDER BY leased_until DESC LIMIT 1));
END $$;

-- Decides whether a connection may take from an exclusive source, and returns the claim's status.
-- The first to ask becomes the active one, once the leases of all others have ended.
CREATE FUNCTION fn.take_turn(p_source bigint, p_connection bigint, p_consumer text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_active bigint := (SELECT connection_id FROM attachments WHERE source_id = p_source AND active);
BEGIN
    IF v_active IS NOT NULL THEN
        RETURN CASE v_active WHEN p_connection THEN 'ok' ELSE 'standby' END;
    ELSIF fn.leased_by_others(p_source, p_connection) THEN
        RETURN 'full';
    -- Grouped messages that have just come back may still be parked, and must be ready before any later one goes out.
    ELSIF (fn.promote(p_source, NULL, NULL, NULL)).more THEN
        RETURN 'more';
    END IF;
    INSERT INTO attachments VALUES (p_source, p_connection, true, p_consumer)
    ON CONFLICT (source_id, connection_id) DO UPDATE SET active = true;
    -- This claim may have chosen its rows before the last consumer's came back. The next sees them all.
    RETURN 'more';
END $$;
