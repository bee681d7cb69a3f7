-- The end of a connection. Deleting its row ends it at once, and sweeping then takes back what it had.

-- Fails up to about a thousand of a connection's leases, on one source or with NULL on all, and
-- returns whether more may be left. As after a lapse, their receipts can still settle them.
CREATE FUNCTION fn.return_leases(p_connection bigint, p_source bigint, p_reason text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    c_step CONSTANT integer := 1000;
    v_run tid;
    v_split integer := 0;
    v_rows tid[];
BEGIN
    FOR v_run IN SELECT ctid FROM runs WHERE connection_id = p_connection AND source_id + 0 = coalesce(p_source, source_id) LOOP
        v_split := v_split + fn.split_run(v_run);
        EXIT WHEN v_split >= c_step;
    END LOOP;
    v_rows := ARRAY(
        SELECT ctid FROM deliveries WHERE connection_id = p_connection AND state = 'leased' AND source_id + 0 = coalesce(p_source, source_id)
        LIMIT c_step FOR UPDATE SKIP LOCKED);
    IF v_rows <> '{}' THEN
        PERFORM fn.fail(v_rows, p_reason, 0, false, true);
    END IF;
    RETURN cardinality(v_rows) = c_step;
END $$;

-- Ends an attachment, if there is one, and what rests on it.
CREATE FUNCTION fn.detach(p_source bigint, p_connection bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_source sources;
BEGIN
    PERFORM fn.enter_gate(id) FROM sources WHERE id = p_source AND exclusive;
    -- Attaching takes this lock too, so a subscription is not deleted under a new consumer.
    SELECT * INTO v_source FROM sources WHERE id = p_source FOR NO KEY UPDATE;
    DELETE FROM attachments WHERE source_id = p_source AND connection_id + 0 = p_connection;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF v_source.auto_delete AND NOT EXISTS (SELECT FROM attachments WHERE source_id = p_source) THEN
        PERFORM fn.delete_path(p_source);
        RETURN;
    END IF;
    WHILE v_source.exclusive AND fn.return_leases(p_connection, p_source, 'the consumer detached') LOOP
    END LOOP;
    UPDATE sources SET sole_connection = NULL, version = gen_random_uuid() WHERE id = p_source AND sole_connection = p_connection;
    IF FOUND OR v_source.exclusive THEN
        PERFORM fn.wake(ARRAY[p_source]);
    END IF;
END $$;

-- Ends connections. No source has a negative id: such a wake-up tells gateways which connection has ended.
CREATE FUNCTION fn.end_connections(p_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH ended AS (DELETE FROM connections WHERE id = ANY (p_ids) RETURNING id)
    INSERT INTO ended_connections SELECT id FROM ended;
    PERFORM fn.wake(ARRAY(SELECT -unnest(p_ids)));
END $$;

-- Does one step for an ended connection, and returns whether to go on. Claims take no lock on their
-- connection, so one that was under way may yet commit a lease. An application's transaction may have
-- locked one, too, and roll back. So the connection is swept a few more times, at growing intervals.
CREATE FUNCTION fn.sweep_connection(p_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    c_step CONSTANT integer := 100;
    c_longest_claim CONSTANT interval := '10 seconds';
    v_age interval;
    v_more boolean := fn.return_leases(p_id, NULL, 'the connection ended');
    v_ids bigint[];
BEGIN
    IF NOT v_more THEN
        v_ids := ARRAY(SELECT source_id FROM attachments WHERE connection_id BETWEEN p_id AND p_id ORDER BY connection_id LIMIT c_step);
        PERFORM fn.detach(id, p_id) FROM (SELECT unnest(v_ids) AS id ORDER BY 1) in_lock_order;
        v_more := cardinality(v_ids) = c_step;
        v_ids := ARRAY(SELECT id FROM destinations WHERE connection_id = p_id LIMIT c_step);
        PERFORM fn.delete_path(id) FROM unnest(v_ids) id;
        v_more := v_more OR cardinality(v_ids) = c_step;
    END IF;
    SELECT now() - ended_at INTO v_age FROM ended_connections WHERE id = p_id;
    IF v_more OR v_age < c_longest_claim OR EXISTS (SELECT FROM runs WHERE connection_id = p_id)
        OR EXISTS (SELECT FROM deliveries WHERE connection_id = p_id AND state = 'leased')
    THEN
        UPDATE ended_connections
        SET sweep_at = clock_timestamp() + CASE WHEN v_more THEN '0' ELSE least(interval '0.5 seconds' + 4 * v_age, c_longest_claim) END
        WHERE id = p_id;
    ELSE
        DELETE FROM ended_connections WHERE id = p_id;
    END IF;
    RETURN v_more;
END $$;

-- Ends some of the connections that have expired since p_from, and sweeps some that have ended.
-- more says to go on, and any_live that there is a connection which may expire later.
--
-- The other two parameters are the gaps in which the caller could not write to the database. The last
-- has no end, and lasts until now. Heartbeats may have failed in a gap, so a connection gets a whole
-- timeout after each one that was long enough to matter to it.
CREATE FUNCTION fn.expire_connections(p_from timestamptz, p_gap_starts timestamptz[], p_gap_ends timestamptz[], OUT more boolean, OUT any_live boolean)
LANGUAGE plpgsql AS $$
DECLARE
    c_step CONSTANT integer := 200;
    v_ids bigint[] := ARRAY(
        SELECT id FROM connections c WHERE expires_at BETWEEN p_from AND now() AND NOT EXISTS (
            SELECT FROM unnest(p_gap_starts, p_gap_ends || now()) gap (began, ended)
            WHERE gap.began + fn.millis(c.timeout_ms / 4) < gap.ended AND gap.ended + fn.millis(c.timeout_ms) > now())
        ORDER BY expires_at LIMIT c_step FOR UPDATE SKIP LOCKED);
    v_id bigint;
BEGIN
    more := v_ids <> '{}';
    IF more THEN
        PERFORM fn.end_connections(v_ids);
    END IF;
    FOR v_id IN SELECT id FROM ended_connections WHERE sweep_at BETWEEN p_from AND now() ORDER BY sweep_at LIMIT c_step FOR UPDATE SKIP LOCKED LOOP
        more := true;
        EXIT WHEN fn.sweep_connection(v_id) OR clock_timestamp() > now() + interval '100 milliseconds';
    END LOOP;
    any_live := (SELECT true FROM connections WHERE expires_at > p_from ORDER BY expires_at DESC LIMIT 1) IS NOT NULL;
END $$;
