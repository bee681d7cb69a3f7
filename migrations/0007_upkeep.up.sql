-- What time does to deliveries, and the removal of what has been deleted. Any
-- gateway may call these at any moment; each does a bounded batch.
SET LOCAL search_path = postern_store, pg_temp;

-- The first moment from p_from to p_until at which a lease ends, a delay runs out
-- or a message expires. Both bounds spare it a walk over dead index entries.
CREATE FUNCTION next_due(p_from timestamptz, p_until timestamptz) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    RETURN least(
        (SELECT min((SELECT leased_until FROM deliveries
                     WHERE source_id = s.id AND leased_until BETWEEN p_from AND p_until ORDER BY leased_until LIMIT 1))
         FROM sources s),
        (SELECT due_at FROM deliveries WHERE due_at BETWEEN p_from AND p_until ORDER BY due_at LIMIT 1),
        (SELECT expires_at FROM deliveries WHERE expires_at BETWEEN p_from AND p_until
            AND state NOT IN ('leased', 'dead') ORDER BY expires_at LIMIT 1));
END $$;

-- Acts on what has come due since p_from, and returns when to call it next.
CREATE FUNCTION elapse(p_from timestamptz) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    c_batch CONSTANT integer := 1000;
    v_now timestamptz := clock_timestamp();
    v_more boolean;
    v_rows tid[];
    v_others tid[];
    v_topics bigint[];
    v_changed deliveries[];
BEGIN
    v_rows := ARRAY(
        SELECT d.row_id FROM sources s, LATERAL (
            SELECT ctid AS row_id FROM deliveries WHERE source_id = s.id AND leased_until BETWEEN p_from AND v_now
            ORDER BY leased_until FOR UPDATE SKIP LOCKED
        ) d LIMIT c_batch);
    v_more := cardinality(v_rows) = c_batch;
    IF v_rows <> '{}' THEN
        PERFORM fail(v_rows, 'the lease ran out', 0, false, true);
    END IF;

    SELECT array_agg(row_id) FILTER (WHERE dies), array_agg(row_id) FILTER (WHERE dies IS NOT TRUE), v_more OR count(*) = c_batch
    INTO v_rows, v_others, v_more
    FROM (
        SELECT ctid AS row_id, (SELECT dead_letter_expired FROM sources WHERE id = source_id) AS dies FROM deliveries
        WHERE expires_at BETWEEN p_from AND v_now AND state NOT IN ('leased', 'dead')
        ORDER BY expires_at LIMIT c_batch FOR UPDATE SKIP LOCKED
    ) expired;
    IF v_rows IS NOT NULL THEN
        PERFORM bury(v_rows, 'expired', 'moved');
    END IF;
    IF v_others IS NOT NULL THEN
        PERFORM finish(v_others, 'expired');
    END IF;

    SELECT array_agg(row_id) FILTER (WHERE live), array_agg(row_id) FILTER (WHERE live IS NOT TRUE), v_more OR count(*) = c_batch
    INTO v_rows, v_others, v_more
    FROM (
        SELECT ctid AS row_id, (SELECT topic FROM destinations WHERE id = source_id) AS live FROM deliveries
        WHERE due_at BETWEEN p_from AND v_now ORDER BY due_at LIMIT c_batch FOR UPDATE SKIP LOCKED
    ) due;
    IF v_rows IS NOT NULL THEN
        WITH due AS (
            DELETE FROM deliveries WHERE ctid = ANY (v_rows) RETURNING destination_id, message_id, size
        ), ended AS (
            INSERT INTO endings SELECT destination_id, array_agg(message_id), array_agg(size) FROM due GROUP BY destination_id
        ), noted AS (
            INSERT INTO journal (source_id, destination_id, block, event)
            SELECT DISTINCT destination_id, destination_id, message_id >> 10, 'removed'::journal_event FROM due
        ), shown AS (
            UPDATE messages SET live_tx = pg_current_xact_id(), live_cluster = cluster_id()
            WHERE ctid = ANY (ARRAY(
                SELECT (SELECT ctid FROM messages WHERE destination_id = due.destination_id AND id = due.message_id) FROM due))
        )
        SELECT array_agg(DISTINCT destination_id) INTO v_topics FROM due;
        PERFORM wake(v_topics);
    END IF;
    IF v_others IS NOT NULL THEN
        WITH due AS (UPDATE deliveries d SET state = 'ready', due_at = NULL WHERE ctid = ANY (v_others) RETURNING d)
        SELECT array_agg(d) INTO v_changed FROM due;
        PERFORM announce('moved', v_changed);
    END IF;

    RETURN CASE WHEN v_more THEN p_from ELSE next_due(v_now + interval '1 microsecond', v_now + interval '1 second') END;
END $$;

-- All that an idle gateway asks, in one statement: what has happened since p_seen,
-- and what is due from p_from until shortly after now. It stands behind NOTIFY.
CREATE FUNCTION poll(p_seen pg_snapshot, p_from timestamptz,
    OUT readied bigint[], OUT settled bigint[], OUT grouped boolean, OUT due_at timestamptz, OUT polled_at timestamptz,
    OUT seen pg_snapshot, OUT incarnation text, OUT tally boolean)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM postern_store.begin_work(false);
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'the database is read-only';
    END IF;
    incarnation := lineage() || ' ' || extract(epoch FROM pg_postmaster_start_time());
    polled_at := clock_timestamp();
    SELECT pg_current_snapshot(), min(j.due_at) FILTER (WHERE j.due_at < polled_at + interval '1 second'),
        array_agg(DISTINCT j.source_id) FILTER (WHERE j.first_place IS NOT NULL),
        array_agg(DISTINCT j.source_id) FILTER (WHERE j.event <> 'arrived'),
        EXISTS (SELECT FROM promotions),
        coalesce(array_agg(DISTINCT coalesce(j.destination_id, j.source_id)) && ARRAY(
            SELECT id FROM destinations WHERE max_messages > 0 OR max_bytes > 0 OR flow_control <> '{}'), false)
    INTO seen, due_at, readied, settled, grouped, tally
    FROM unseen(p_seen) u, LATERAL (
        SELECT * FROM journal WHERE at IS NOT NULL AND tx BETWEEN u.first_tx AND u.last_tx OFFSET 0) j;
    due_at := least(due_at, next_due(p_from, polled_at + interval '1 second'));
END $$;

-- Ends gateways' transactions that hold locks while the rest of a round trip fails to
-- arrive. PostgreSQL counts those as active, so its idle timeout does not apply.
CREATE FUNCTION end_stalled() RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT count(pg_terminate_backend(a.pid)) FROM pg_stat_get_activity(NULL) a
        WHERE a.state = 'active' AND a.wait_event_type = 'Client' AND a.query_start < now() - interval '4 seconds'
            AND a.datid = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND a.usesysid = (SELECT oid FROM pg_roles WHERE rolname = session_user)
            AND a.application_name = current_setting('application_name') AND strpos(a.query, 'postern_store.') > 0
            AND (a.backend_xid IS NOT NULL OR a.pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')));
END $$;

-- Deletes messages of a destination with every trace of them.
CREATE FUNCTION remove_messages(p_destination bigint, p_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_rows deliveries[];
BEGIN
    WITH removed AS (DELETE FROM deliveries d WHERE message_id = ANY (p_ids) RETURNING d)
    SELECT array_agg(d) INTO v_rows FROM removed;
    IF v_rows IS NOT NULL THEN
        PERFORM announce('removed', v_rows);
    END IF;
    DELETE FROM history WHERE message_id = ANY (p_ids);
    DELETE FROM failures WHERE message_id = ANY (p_ids);
    DELETE FROM messages WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM messages WHERE destination_id = p_destination AND id = m.id) FROM unnest(p_ids) m (id)));
END $$;

-- Removes rows that a deleted destination or subscription has left, and returns
-- whether there may be more.
CREATE FUNCTION sweep(p_id bigint, p_destination boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    c_batch CONSTANT integer := 1000;
    v_ids bigint[];
    v_rows tid[];
    v_removed deliveries[];
BEGIN
    IF p_destination THEN
        v_ids := ARRAY(SELECT id FROM messages WHERE destination_id = p_id ORDER BY id LIMIT c_batch);
        IF v_ids <> '{}' THEN
            PERFORM remove_messages(p_id, v_ids);
        END IF;
        RETURN cardinality(v_ids) = c_batch;
    END IF;
    v_rows := ARRAY(
        (SELECT ctid FROM deliveries WHERE source_id = p_id AND place IS NOT NULL ORDER BY place LIMIT c_batch)
        UNION ALL
        (SELECT ctid FROM deliveries WHERE source_id = p_id AND leased_until IS NOT NULL ORDER BY leased_until LIMIT c_batch)
        UNION ALL
        (SELECT ctid FROM deliveries WHERE source_id = p_id AND state IN ('scheduled', 'retrying', 'dead', 'parked')
         ORDER BY state, message_id LIMIT c_batch));
    WITH removed AS (DELETE FROM deliveries d WHERE ctid = ANY (v_rows) RETURNING d)
    SELECT array_agg(d) INTO v_removed FROM removed;
    PERFORM announce('removed', v_removed);
    RETURN cardinality(v_rows) >= c_batch;
END $$;

-- Deletes a queue, topic or subscription, and returns whether there was one. Its
-- rows go later, through sweep_tombstones.
CREATE FUNCTION delete_path(p_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_sources bigint[] := ARRAY(SELECT id FROM sources WHERE destination_id = p_id);
BEGIN
    DELETE FROM destinations WHERE id = p_id;
    IF FOUND THEN
        INSERT INTO tombstones (id, destination) VALUES (p_id, true);
    ELSE
        DELETE FROM sources WHERE id = p_id;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
        INSERT INTO tombstones (id, destination) VALUES (p_id, false);
        v_sources := ARRAY[p_id];
    END IF;
    PERFORM wake(v_sources);
    RETURN true;
END $$;

-- A send that began before the deletion may commit long after it, so a tombstone
-- is swept until every transaction that old has ended. Returns whether to go on.
CREATE FUNCTION sweep_tombstones() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_seen pg_snapshot := pg_current_snapshot();
    v_tombstone tombstones;
    v_swept integer := 0;
BEGIN
    FOR v_tombstone IN SELECT * FROM tombstones WHERE sweep_at <= now() LIMIT 100 FOR UPDATE SKIP LOCKED LOOP
        IF sweep(v_tombstone.id, v_tombstone.destination) THEN
            RETURN true;
        ELSIF v_tombstone.horizon NOT BETWEEN pg_snapshot_xmin(v_seen) AND pg_snapshot_xmax(v_seen) THEN
            DELETE FROM tombstones WHERE id = v_tombstone.id;
        ELSE
            UPDATE tombstones SET sweep_at = now() + interval '10 seconds', horizon = coalesce(horizon, pg_current_xact_id())
            WHERE id = v_tombstone.id;
        END IF;
        v_swept := v_swept + 1;
    END LOOP;
    RETURN v_swept = 100;
END $$;

-- Notes that sources are in use, which keeps their topics too. used_at runs a
-- tenth of the timeout ahead, so that a busy source is seldom written.
CREATE FUNCTION touch(p_sources bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE sources SET used_at = now() + millis(idle_timeout_ms / 10)
    WHERE ctid = ANY (ARRAY(
        SELECT t.row_id FROM unnest(p_sources) u (id),
        LATERAL (SELECT ARRAY[id, destination_id] AS ids FROM sources WHERE id = u.id OFFSET 0) s,
        LATERAL (SELECT ctid AS row_id FROM sources WHERE id = ANY (s.ids) AND idle_timeout_ms > 0 AND used_at < now()
                 FOR NO KEY UPDATE SKIP LOCKED) t));
END $$;

-- Deletes sources that have been idle past their timeout, and past the two seconds
-- that a gateway may take to call touch. A lease counts as use, and so does a push.
CREATE FUNCTION delete_idle() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_idle bigint[] := ARRAY(
        SELECT id FROM sources WHERE idle_timeout_ms > 0 AND used_at + millis(idle_timeout_ms + 2000) < now()
        LIMIT 100 FOR UPDATE SKIP LOCKED);
    v_id bigint;
BEGIN
    FOREACH v_id IN ARRAY v_idle LOOP
        IF EXISTS (
            SELECT FROM sources s, LATERAL (
                SELECT FROM deliveries WHERE source_id = s.id AND leased_until IS NOT NULL ORDER BY leased_until DESC LIMIT 1) d
            WHERE v_id IN (s.id, s.destination_id)
        ) OR EXISTS (
            SELECT FROM sources s, LATERAL (SELECT FROM pushes WHERE source_id = s.id AND state <> 'paused' OFFSET 0) p
            WHERE v_id IN (s.id, s.destination_id)
        ) THEN
            PERFORM touch(ARRAY[v_id]);
        ELSE
            PERFORM delete_path(v_id);
        END IF;
    END LOOP;
    RETURN cardinality(v_idle) = 100;
END $$;

CREATE FUNCTION trim_dedup() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[] := ARRAY(SELECT ctid FROM dedup WHERE expires_at < now() ORDER BY expires_at LIMIT 5000 FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM dedup WHERE ctid = ANY (v_rows);
    RETURN cardinality(v_rows) = 5000;
END $$;

UPDATE postern_store.schema_migrations SET dirty = false;
