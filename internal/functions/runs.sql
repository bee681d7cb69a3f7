-- Runs. A consumer that takes a batch of first deliveries from a queue usually acks the
-- whole batch, and then one row serves for all its leases, and one for their history.
-- Anything else that happens to a member first splits the run into rows of deliveries,
-- so the rest of the engine changes only those.
--
-- Whoever deletes a run locks it FOR UPDATE. postern.ack cannot, since its transaction
-- may stay open and would hold up the other members. It locks the run FOR KEY SHARE and
-- takes one member out, by locking the message's row and adding to run_exits. A gateway
-- that finds the run locked takes the free members out in the same way.

-- Whether a run's ids overlap the range from p_low to p_high. It is written so that
-- the indexes on first_id can serve it.
CREATE FUNCTION fn.run_overlaps(first_id bigint, last_id bigint, p_low bigint, p_high bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN first_id BETWEEN fn.block_start(fn.block_of(p_low)) AND p_high AND last_id >= p_low;

-- How many members a run still has.
CREATE FUNCTION fn.run_length(r runs) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN cardinality(r.message_ids) - count(*) FROM run_exits
    WHERE source_id = r.source_id AND message_id BETWEEN r.first_id AND r.last_id AND nonce + 0 = ANY (r.nonces);
END $$;

-- The run that a message was leased in, though it may have left since.
CREATE FUNCTION fn.runs_with(p_source bigint, p_message bigint) RETURNS TABLE (run tid, nonce bigint)
LANGUAGE sql STABLE AS $$
    SELECT ctid, nonces[array_position(message_ids, p_message)] FROM runs
    WHERE source_id = p_source AND fn.run_overlaps(first_id, last_id, p_message, p_message) AND p_message = ANY (message_ids)
    ORDER BY first_id
$$;

-- The nonce of a message's lease, if that is in a run.
CREATE FUNCTION fn.run_nonce(p_source bigint, p_message bigint) RETURNS TABLE (nonce bigint)
LANGUAGE sql STABLE AS $$
    SELECT r.nonce FROM fn.runs_with(p_source, p_message) r
    WHERE (SELECT true FROM run_exits x WHERE x.source_id = p_source AND x.message_id = p_message AND x.nonce = r.nonce) IS NULL
$$;

-- A row for each time that a message was acked in a run. A row of run_history goes on naming a
-- message after it has been trimmed, so this checks that the message is still there.
CREATE FUNCTION fn.run_acks(p_source bigint, p_message bigint) RETURNS TABLE (nonce bigint, finished_at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT nonces[array_position(message_ids, p_message)], finished_at FROM run_history
    WHERE source_id = p_source AND fn.run_overlaps(first_id, last_id, p_message, p_message) AND p_message = ANY (message_ids)
        AND (SELECT true FROM messages WHERE destination_id = p_source AND id = p_message)
$$;

-- Whether a source has yet to finish a message, in either form.
CREATE FUNCTION fn.unfinished(p_source bigint, p_message bigint) RETURNS TABLE (unfinished boolean)
LANGUAGE sql STABLE AS $$
    SELECT true FROM deliveries WHERE message_id = p_message AND source_id = p_source
    UNION ALL
    SELECT true FROM fn.run_nonce(p_source, p_message)
$$;

-- Gives members of a run their rows in deliveries, and returns those.
CREATE FUNCTION fn.insert_members(p_members run_members[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[];
BEGIN
    WITH added AS (
        INSERT INTO deliveries (message_id, source_id, destination_id, available_at, expires_at, size, priority, keys,
            state, delivery_count, nonce, leased_until, first_delivered_at, last_delivered_at, consumer, connection_id, caller)
        SELECT message_id, source_id, destination_id, available_at, expires_at, size, priority, keys,
            'leased', delivery_count, nonce, leased_until, leased_at, leased_at, consumer, r.connection_id, r.caller
        FROM (SELECT connection_id, caller FROM runs WHERE ctid = (p_members[1]).run) r, unnest(p_members)
        RETURNING ctid AS row_id
    )
    SELECT coalesce(array_agg(row_id), '{}') INTO v_rows FROM added;
    -- A timer that fires meanwhile passes over the locked run, and must hear of these rows.
    IF (p_members[1]).leased_until <= clock_timestamp() + fn.timer_horizon() THEN
        PERFORM fn.record('moved', ARRAY[fn.counted((p_members[1]).source_id, NULL, 0, (p_members[1]).leased_until)]);
    END IF;
    RETURN v_rows;
END $$;

-- Takes messages, whose rows the caller has locked, out of a run that it has locked FOR
-- KEY SHARE. Returns the new rows of those that had not left already.
CREATE FUNCTION fn.leave_run(p_run tid, p_messages bigint[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
    v_members run_members[];
BEGIN
    -- This reads no exit, so two serializable transactions can each take their own member.
    WITH members AS (
        SELECT r.*, u.id, array_position(r.message_ids, u.id) AS n FROM runs r, unnest(p_messages) u (id) WHERE r.ctid = p_run
    ), exits AS (
        INSERT INTO run_exits (source_id, message_id, nonce) SELECT source_id, id, nonces[n] FROM members
        ON CONFLICT DO NOTHING RETURNING message_id
    )
    SELECT array_agg(ROW(p_run, r.first_id, r.last_id, r.id, r.source_id, r.source_id, coalesce(r.available_ats[r.n], r.leased_at),
        r.leased_at, r.leased_until, m.expires_at, r.nonces[r.n], m.size, 1, m.priority, r.consumer, NULL,
        CASE WHEN m.keys IS NOT NULL THEN ARRAY(SELECT key FROM fn.source_keys(m.keys, r.source_id)) END)::run_members)
    INTO v_members
    FROM members r, LATERAL (SELECT * FROM messages WHERE destination_id = r.source_id AND id = r.id OFFSET 0) m
    WHERE r.id = ANY (ARRAY(SELECT message_id FROM exits));
    RETURN fn.insert_members(v_members);
END $$;

-- Takes the member that has a nonce out of its run, waiting for whoever else has it. Returns
-- its new row in deliveries, or NULL if it is in no run.
CREATE FUNCTION fn.take_from_run(p_source bigint, p_message bigint, p_nonce bigint) RETURNS tid
LANGUAGE plpgsql AS $$
DECLARE
    v_run tid;
BEGIN
    SELECT ctid INTO v_run FROM runs
    WHERE ctid = (SELECT run FROM fn.runs_with(p_source, p_message) WHERE nonce = p_nonce) FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    PERFORM FROM messages WHERE destination_id = p_source AND id = p_message FOR NO KEY UPDATE;
    RETURN (fn.leave_run(v_run, ARRAY[p_message]))[1];
END $$;

-- Deletes runs that the caller has locked, with their exits.
CREATE FUNCTION fn.delete_runs(p_runs tid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH deleted AS (DELETE FROM runs WHERE ctid = ANY (p_runs) RETURNING *)
    DELETE FROM run_exits WHERE ctid = ANY (ARRAY(
        SELECT x.row_id FROM deleted r, LATERAL (
            SELECT ctid AS row_id FROM run_exits
            WHERE source_id = r.source_id AND message_id BETWEEN r.first_id AND r.last_id AND nonce + 0 = ANY (r.nonces) OFFSET 0) x));
END $$;

-- Turns the members of a run into rows of deliveries, except those that another
-- transaction has, and returns how many. It never waits.
CREATE FUNCTION fn.split_run(p_run tid) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[];
BEGIN
    PERFORM FROM runs WHERE ctid = p_run FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        v_rows := fn.insert_members(ARRAY(SELECT m FROM run_members m WHERE run = p_run));
        PERFORM fn.delete_runs(ARRAY[p_run]);
        RETURN cardinality(v_rows);
    END IF;
    PERFORM FROM runs WHERE ctid = p_run FOR KEY SHARE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;
    RETURN cardinality(fn.leave_run(p_run, ARRAY(
        SELECT m.id FROM run_members r, LATERAL (
            SELECT id FROM messages WHERE destination_id = r.source_id AND id = r.message_id FOR NO KEY UPDATE SKIP LOCKED) m
        WHERE r.run = p_run)));
END $$;

-- Splits the runs that have any of these messages, and returns whether there were any.
CREATE FUNCTION fn.split_runs(p_sources bigint[], p_messages bigint[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM fn.split_run(run) FROM (
        SELECT DISTINCT r.run FROM unnest(p_sources, p_messages) u (source_id, message_id), fn.runs_with(u.source_id, u.message_id) r
    ) wanted;
    RETURN FOUND;
END $$;

-- Acks each run whose receipts are all there, side by side and in order, and returns the
-- indexes of the other receipts. p_stretches has the index at which each stretch of
-- receipts begins, and one more at the end. A stretch has one source, and ids close together.
CREATE FUNCTION fn.ack_runs(p_sources bigint[], p_messages bigint[], p_nonces bigint[], p_stretches integer[]) RETURNS int4multirange
LANGUAGE plpgsql AS $$
DECLARE
    v_rest int4multirange := int4multirange(int4range(1, cardinality(p_nonces) + 1));
    v_now timestamptz;
    v_entries fn.entry[];
    v_runs tid[];
    v_starts integer[]; -- the index of each run's first receipt
BEGIN
    SELECT array_agg(r.run), array_agg(r.n) INTO v_runs, v_starts
    FROM (SELECT unnest(p_stretches[:cardinality(p_stretches) - 1]) AS first, unnest(p_stretches[2:]) - 1 AS last) s, LATERAL (
        SELECT ctid AS run, n FROM runs, LATERAL (SELECT s.first - 1 + width_bucket(first_id, p_messages[s.first : s.last]) AS n) at
        WHERE source_id = p_sources[s.first] AND first_id BETWEEN p_messages[s.first] AND p_messages[s.last]
            AND p_nonces[n : least(n + cardinality(nonces) - 1, s.last)] = nonces
            AND p_messages[n : n + cardinality(nonces) - 1] = message_ids
        ORDER BY first_id FOR UPDATE OF runs SKIP LOCKED
    ) r;
    IF v_runs IS NULL THEN
        RETURN v_rest;
    END IF;
    v_now := clock_timestamp();
    -- Exits are looked for only now, when nobody can add one.
    WITH acked AS (
        DELETE FROM runs r WHERE ctid = ANY (v_runs) AND (
            SELECT true FROM run_exits WHERE source_id = r.source_id AND message_id BETWEEN r.first_id AND r.last_id LIMIT 1) IS NULL
        RETURNING *, v_starts[array_position(v_runs, ctid)] AS n
    ), kept AS (
        INSERT INTO run_history (source_id, first_id, last_id, leased_at, finished_at, consumer, message_ids, nonces, available_ats)
        SELECT source_id, first_id, last_id, leased_at, v_now, consumer, message_ids, nonces, available_ats FROM acked
    ), ended AS (
        INSERT INTO endings SELECT source_id, message_ids, sizes FROM acked
    )
    SELECT array_agg(fn.counted(source_id, first_id, cardinality(nonces), NULL)),
        v_rest - coalesce(range_agg(int4range(n, n + cardinality(nonces))), '{}')
    INTO v_entries, v_rest FROM acked;
    PERFORM fn.record('acked', v_entries);
    RETURN v_rest;
END $$;
