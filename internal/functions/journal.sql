-- The journal: what each transaction did to each source, for the last two minutes.
-- Gateways learn from it where rows have become ready, what falls due and whom to wake.

-- What a transaction did to one delivery, or to several in one block.
CREATE TYPE fn.change AS (
    source_id       bigint,
    destination_id  bigint,
    message_id      bigint,
    count           integer,
    place           bigint, -- set if it is now ready
    due_at          timestamptz, -- set if a timer must act on it
    group_key       bigint, -- set if its group may now need a head
    size            integer -- set if it has ended, so that its message may be finished
);

-- The change that left a row as it is now.
CREATE FUNCTION fn.changed(d deliveries) RETURNS fn.change
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(d.source_id, d.destination_id, d.message_id, 1, d.place,
        least(d.due_at, CASE WHEN d.state <> 'dead' THEN d.expires_at END),
        CASE WHEN d.state IN ('dead', 'parked') THEN d.group_key END, NULL)::fn.change
$$;

-- The change that deleted a row.
CREATE FUNCTION fn.ended(d deliveries) RETURNS fn.change
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(d.source_id, d.destination_id, d.message_id, 1, NULL, NULL, d.group_key, d.size)::fn.change
$$;

-- One row of the journal.
CREATE TYPE fn.entry AS (
    source_id bigint, destination_id bigint, block bigint, count integer,
    first_place bigint, last_place bigint, due_at timestamptz, first_grouped bigint
);

-- The entry for a change that leaves no work behind, except perhaps for a timer.
CREATE FUNCTION fn.counted(source_id bigint, message_id bigint, count integer, due_at timestamptz) RETURNS fn.entry
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(source_id, NULL, fn.block_of(message_id), count, NULL, NULL, due_at, NULL)::fn.entry
$$;

-- A change that wakes a source's consumers. No delivery stands at place 0.
CREATE FUNCTION fn.woken(source_id bigint, count integer) RETURNS fn.change
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(source_id, NULL, NULL, count, 0, NULL, NULL, NULL)::fn.change
$$;

-- The only writer of journal entries.
CREATE FUNCTION fn.record(p_event journal_event, p_entries fn.entry[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO journal (event, source_id, destination_id, block, count, first_place, last_place, due_at, first_grouped, grouped)
    SELECT p_event, e.*, e.first_grouped IS NOT NULL FROM unnest(p_entries) e;
END $$;

-- Records changes to rows of deliveries, and the work that they leave behind. Whatever makes
-- a row ready, sets a time on it or ends it must call this in the same transaction.
CREATE FUNCTION fn.announce(p_event journal_event, p_changes fn.change[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_entries fn.entry[];
    v_grouped boolean;
    v_ended boolean;
BEGIN
    -- An entry covers one block of one priority, so that a consumer that has passed over
    -- many messages looks again only near those that came back.
    SELECT array_agg(entry), bool_or((entry).first_grouped IS NOT NULL), bool_or(ended) INTO v_entries, v_grouped, v_ended FROM (
        SELECT ROW(source_id, min(destination_id), fn.block_of(message_id), sum(count), min(place), max(place), min(due_at),
            min(message_id) FILTER (WHERE group_key IS NOT NULL))::fn.entry AS entry, count(size) > 0 AS ended
        FROM (SELECT (c).* FROM (SELECT unnest(p_changes) AS c) u) c
        GROUP BY source_id, fn.block_of(message_id), fn.priority_end(place)
    ) sums;
    PERFORM fn.record(p_event, v_entries);
    IF v_ended THEN
        INSERT INTO endings
        SELECT destination_id, array_agg(message_id), array_agg(size) FROM unnest(p_changes) WHERE size IS NOT NULL GROUP BY destination_id;
    END IF;
    IF v_grouped THEN
        INSERT INTO promotions (source_id, group_keys)
        SELECT source_id, array_agg(DISTINCT group_key) FROM unnest(p_changes) WHERE group_key IS NOT NULL GROUP BY source_id;
    END IF;
END $$;

-- Wakes the consumers of sources that have changed or gone.
CREATE FUNCTION fn.wake(p_sources bigint[]) RETURNS void
LANGUAGE sql AS $$
    SELECT fn.announce('moved', ARRAY(SELECT fn.woken(unnest, 0) FROM unnest(p_sources)))
$$;

-- For a transaction that may confirm what an earlier one did, as a retry does. The
-- earlier commit can be visible without having reached a synchronous standby, and
-- only a transaction that has written something waits for one.
CREATE FUNCTION fn.wait_for_standby() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF pg_current_xact_id_if_assigned() IS NULL THEN
        PERFORM fn.record('arrived', ARRAY[fn.counted(0, NULL, 0, NULL)]);
    END IF;
END $$;

-- The snapshot to remember as "seen". pg_current_snapshot() never lists the caller's own
-- transaction as running, so whatever that went on to write would pass for seen.
CREATE FUNCTION fn.snapshot() RETURNS pg_snapshot
LANGUAGE plpgsql STABLE AS $$
DECLARE
    v_seen pg_snapshot := pg_current_snapshot();
BEGIN
    IF pg_visible_in_snapshot(pg_current_xact_id_if_assigned(), v_seen) THEN
        RETURN concat_ws(':', pg_snapshot_xmin(v_seen), pg_snapshot_xmax(v_seen), array_to_string(ARRAY(
            SELECT pg_snapshot_xip(v_seen) UNION ALL SELECT pg_current_xact_id_if_assigned() ORDER BY 1), ','));
    END IF;
    RETURN v_seen;
END $$;

-- The transactions that p_seen could not see, as ranges: each one that was in
-- progress, and all that began later. Ids beyond the present come from a dump.
CREATE FUNCTION fn.unseen(p_seen pg_snapshot) RETURNS TABLE (first_tx xid8, last_tx xid8)
LANGUAGE sql STABLE AS $$
    SELECT tx, tx FROM pg_snapshot_xip(p_seen) tx
    UNION ALL
    SELECT pg_snapshot_xmax(p_seen), pg_snapshot_xmax(pg_current_snapshot())
$$;

-- The entries that p_seen could not see. None if it is NULL.
CREATE FUNCTION fn.entries_since(p_seen pg_snapshot) RETURNS SETOF journal
LANGUAGE sql STABLE AS $$
    SELECT j.* FROM fn.unseen(p_seen) u, LATERAL (
        SELECT * FROM journal WHERE at IS NOT NULL AND tx BETWEEN u.first_tx AND u.last_tx OFFSET 0) j
$$;

CREATE FUNCTION fn.source_entries_since(p_source bigint, p_seen pg_snapshot) RETURNS SETOF journal
LANGUAGE sql STABLE AS $$
    SELECT j.* FROM fn.unseen(p_seen) u, LATERAL (
        SELECT * FROM journal WHERE source_id = p_source AND tx BETWEEN u.first_tx AND u.last_tx OFFSET 0) j
$$;

-- Where rows of a source have become ready since p_seen.
CREATE FUNCTION fn.readied(p_source bigint, p_seen pg_snapshot) RETURNS SETOF journal
LANGUAGE sql STABLE AS $$
    SELECT * FROM fn.source_entries_since(p_source, p_seen) WHERE first_place IS NOT NULL
$$;

-- The last statement of each of a gateway's transactions that writes. It decides what the
-- commit waits for, and returns the transaction's journal entries.
CREATE FUNCTION fn.end_work(p_flush boolean, p_confirms boolean) RETURNS SETOF journal
LANGUAGE plpgsql AS $$
DECLARE
    -- Only "on" and the stronger remote_apply wait until a synchronous standby has flushed.
    v_setting text := set_config('synchronous_commit', CASE WHEN NOT p_flush THEN 'off'
        WHEN current_setting('synchronous_commit') = 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true);
BEGIN
    IF pg_current_xact_id_if_assigned() IS NOT NULL THEN
        RETURN QUERY SELECT * FROM journal WHERE at IS NOT NULL AND tx = pg_current_xact_id_if_assigned();
    ELSIF p_confirms THEN
        PERFORM fn.wait_for_standby();
    END IF;
END $$;

-- All that an idle gateway asks, in one statement: what has happened since p_seen.
CREATE FUNCTION fn.poll(p_seen pg_snapshot,
    OUT readied bigint[], OUT settled bigint[], OUT grouped bigint[], OUT due bigint[], OUT due_ats timestamptz[],
    OUT limited boolean, OUT polled_at timestamptz, OUT seen pg_snapshot, OUT incarnation text, OUT keyring text)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM fn.configure(true);
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'the database is read-only';
    END IF;
    incarnation := fn.lineage() || ' ' || extract(epoch FROM pg_postmaster_start_time());
    polled_at := clock_timestamp();
    SELECT fn.snapshot(), (SELECT revision FROM postern_store.keyring),
        array_agg(s.source_id) FILTER (WHERE s.readied), array_agg(s.source_id) FILTER (WHERE s.settled),
        array_agg(s.source_id) FILTER (WHERE s.grouped),
        array_agg(s.source_id) FILTER (WHERE s.due_at IS NOT NULL), array_agg(s.due_at) FILTER (WHERE s.due_at IS NOT NULL),
        coalesce(bool_or((SELECT fn.has_limits(d) FROM destinations d WHERE id = s.destination_id)), false)
    INTO seen, keyring, readied, settled, grouped, due, due_ats, limited
    FROM (
        SELECT j.source_id, coalesce(min(j.destination_id), j.source_id) AS destination_id, count(j.first_place) > 0 AS readied,
            bool_or(j.event NOT IN ('arrived', 'unmatched')) AS settled, bool_or(j.grouped) AS grouped, min(j.due_at) AS due_at
        FROM fn.entries_since(p_seen) j GROUP BY j.source_id
    ) s;
END $$;

-- Sums up and deletes some of the entries that were visible at p_seen, and any that
-- came with a dump. Returns whether more may be left.
CREATE FUNCTION fn.trim_journal(p_seen pg_snapshot) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(fn.lock_key('journal', 0)) THEN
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
        coalesce(sum(count) FILTER (WHERE event = 'failed'), 0),
        coalesce(sum(count) FILTER (WHERE event = 'expired'), 0),
        coalesce(sum(count) FILTER (WHERE event = 'unmatched'), 0)
    FROM old WHERE (SELECT true FROM sources s WHERE s.id = old.source_id) GROUP BY 1, 2
    ON CONFLICT (source_id, start) DO UPDATE
    SET arrived = m.arrived + excluded.arrived, acked = m.acked + excluded.acked, failed = m.failed + excluded.failed,
        expired = m.expired + excluded.expired, unmatched = m.unmatched + excluded.unmatched;
    -- Summing reads all of old, so the earlier totals have gone before the new go in.
    WITH old AS (DELETE FROM minutes WHERE start < now() - interval '61 minutes' RETURNING *)
    INSERT INTO minutes
    SELECT source_id, '-infinity', sum(arrived), sum(acked), sum(failed), sum(expired), sum(unmatched)
    FROM old WHERE (SELECT true FROM sources s WHERE s.id = old.source_id) GROUP BY source_id;
    RETURN cardinality(v_rows) >= 10000;
END $$;
