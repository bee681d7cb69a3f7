-- How a transaction begins, and how it tells gateways what it did.
--
-- The functions of postern_store expect the settings that begin_work makes. Those
-- that take tid[] expect rows of deliveries that the caller has locked.
SET LOCAL search_path = postern_store, pg_temp;

-- The first statement of each of a gateway's transactions. Nothing outlasts the
-- transaction, so the connection may come from a pooler.
CREATE FUNCTION begin_work(p_flush boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('search_path', 'postern_store, pg_temp', true),
        set_config('plan_cache_mode', 'force_generic_plan', true),
        set_config('enable_seqscan', 'off', true),
        set_config('enable_bitmapscan', 'off', true),
        set_config('enable_hashjoin', 'off', true),
        set_config('enable_mergejoin', 'off', true),
        set_config('max_parallel_workers_per_gather', '0', true),
        set_config('jit', 'off', true),
        set_config('lock_timeout', '2s', true),
        -- Frees the locks of a gateway that has stopped between two round trips.
        set_config('idle_in_transaction_session_timeout', '5s', true),
        -- A stronger setting, such as remote_apply, is the operator's to keep.
        set_config('synchronous_commit',
            CASE WHEN p_flush THEN coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on') ELSE 'off' END, true);
END $$;

CREATE FUNCTION millis(ms float8) RETURNS interval
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ms * interval '1 millisecond';

-- IMMUTABLE so that each plan reads the control file once.
CREATE FUNCTION cluster_id() RETURNS bigint
LANGUAGE sql IMMUTABLE
AS 'SELECT system_identifier FROM pg_catalog.pg_control_system()';

-- Changes when the database is restored or fails over. It fails on a standby.
CREATE FUNCTION lineage() RETURNS bigint
LANGUAGE sql
RETURN hashtextextended(left(pg_walfile_name(pg_current_wal_lsn()), 8), cluster_id());

-- The key of an advisory lock, unlikely to meet one of the application's.
CREATE FUNCTION lock_key(purpose text, id bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended('postern ' || purpose, id);

-- Records a change to deliveries: the rows as they are now, or as they were if
-- p_event ended them. Whatever changes a delivery, except a claim, must call it or,
-- as enqueue and finish do for speed, write the same rows itself.
CREATE FUNCTION announce(p_event journal_event, p_rows deliveries[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_ended boolean := p_event IN ('acked', 'removed');
    v_grouped boolean;
BEGIN
    -- Entries cover at most 1,024 places, so that a consumer that has passed over
    -- many messages looks again only near those that came back.
    WITH entries AS (
        INSERT INTO journal (source_id, destination_id, block, event, first_place, last_place, due_at, bytes, count, grouped)
        SELECT d.source_id, min(d.destination_id), d.message_id >> 10, p_event,
            min(d.place) FILTER (WHERE NOT v_ended), max(d.place) FILTER (WHERE NOT v_ended),
            min(least(d.due_at, d.expires_at)) FILTER (WHERE NOT v_ended AND d.state <> 'dead'),
            sum(d.size), count(*), bool_or(d.group_key IS NOT NULL AND (v_ended OR d.state >= 'dead'))
        FROM (SELECT (u.d).* FROM (SELECT unnest(p_rows) AS d) u) d
        GROUP BY d.source_id, d.message_id >> 10, d.place >> 10
        RETURNING grouped
    )
    SELECT bool_or(grouped) INTO v_grouped FROM entries;

    IF v_ended THEN
        INSERT INTO endings
        SELECT d.destination_id, array_agg(d.message_id), array_agg(d.size) FROM unnest(p_rows) d GROUP BY d.destination_id;
    END IF;
    IF v_grouped THEN
        INSERT INTO promotions
        SELECT d.source_id, array_agg(DISTINCT d.group_key) FROM unnest(p_rows) d
        WHERE d.group_key IS NOT NULL AND (v_ended OR d.state >= 'dead')
        GROUP BY d.source_id;
    END IF;
END $$;

-- Wakes the consumers of sources that have changed or gone, with an entry at place
-- 0, where no delivery stands.
CREATE FUNCTION wake(p_sources bigint[]) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO journal (source_id, event, first_place, last_place) SELECT unnest(p_sources), 'moved', 0, 0
$$;

-- For a transaction that may confirm what an earlier one did, as a retry does. The
-- earlier commit can be visible without having reached a synchronous standby, and
-- only a transaction that has written something waits for one.
CREATE FUNCTION vouch() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF pg_current_xact_id_if_assigned() IS NULL THEN
        INSERT INTO journal (source_id, event) VALUES (0, 'arrived');
    END IF;
END $$;

-- The transactions that p_seen could not see, as ranges: each one that was in
-- progress, and all that began later. Ids beyond the present come from a dump.
CREATE FUNCTION unseen(p_seen pg_snapshot) RETURNS TABLE (first_tx xid8, last_tx xid8)
LANGUAGE sql STABLE AS $$
    SELECT tx, tx FROM pg_snapshot_xip(p_seen) tx
    UNION ALL
    SELECT pg_snapshot_xmax(p_seen), pg_snapshot_xmax(pg_current_snapshot())
$$;

-- Where rows of a source have become ready since p_seen.
CREATE FUNCTION readied(p_source bigint, p_seen pg_snapshot) RETURNS SETOF journal
LANGUAGE sql STABLE AS $$
    SELECT j.* FROM unseen(p_seen) u, LATERAL (
        SELECT * FROM journal
        WHERE source_id = p_source AND tx BETWEEN u.first_tx AND u.last_tx AND first_place IS NOT NULL
        OFFSET 0) j
$$;

-- Sums up and deletes some of the entries that were visible at p_seen, and any that
-- came with a dump. Returns whether more may be left.
CREATE FUNCTION trim_journal(p_seen pg_snapshot) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(lock_key('journal', 0)) THEN
        RETURN false;
    END IF;
    v_rows := ARRAY(
        (SELECT ctid FROM journal
         WHERE at IS NOT NULL AND tx < pg_snapshot_xmax(p_seen) AND pg_visible_in_snapshot(tx, p_seen) LIMIT 10000)
        UNION ALL
        (SELECT ctid FROM journal WHERE at IS NOT NULL AND tx >= pg_snapshot_xmax(pg_current_snapshot()) LIMIT 10000));
    IF v_rows = '{}' THEN
        RETURN false;
    END IF;
    WITH old AS (DELETE FROM journal WHERE ctid = ANY (v_rows) RETURNING *)
    INSERT INTO minutes AS m
    SELECT source_id, date_bin('1 minute', at, 'epoch'),
        coalesce(sum(count) FILTER (WHERE event = 'arrived'), 0),
        coalesce(sum(count) FILTER (WHERE event = 'acked'), 0),
        coalesce(sum(count) FILTER (WHERE event = 'failed'), 0)
    FROM old WHERE (SELECT true FROM sources s WHERE s.id = old.source_id) GROUP BY 1, 2
    ON CONFLICT (source_id, start) DO UPDATE
    SET arrived = m.arrived + excluded.arrived, acked = m.acked + excluded.acked, failed = m.failed + excluded.failed;
    -- Summing reads all of old, so the earlier totals have gone before the new go in.
    WITH old AS (DELETE FROM minutes WHERE start < now() - interval '61 minutes' RETURNING *)
    INSERT INTO minutes
    SELECT source_id, '-infinity', sum(arrived), sum(acked), sum(failed)
    FROM old WHERE (SELECT true FROM sources s WHERE s.id = old.source_id) GROUP BY source_id;
    RETURN cardinality(v_rows) >= 10000;
END $$;

UPDATE postern_store.schema_migrations SET dirty = false;
