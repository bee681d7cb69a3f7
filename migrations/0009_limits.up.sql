-- What keeps a destination from filling the disk: the trimming of history, and the
-- tally of backlogs for quotas and flow control. Both follow what has changed, so
-- their cost does not grow with a backlog that stands still.
SET LOCAL search_path = postern_store, pg_temp;

-- Messages that may have become finished in the last few seconds: a delivery of
-- theirs has ended, or they were sent to a topic and may have got none.
CREATE TABLE endings (
    destination_id  bigint NOT NULL,
    ids             bigint[] NOT NULL,
    sizes           integer[] NOT NULL
);

-- Finished messages, in small lots that are trimmed whole.
CREATE TABLE lots (
    destination_id  bigint NOT NULL,
    -- When upkeep saw them finished. They had all been committed and shown to live
    -- streams by then, however long those transactions took.
    booked_at       timestamptz NOT NULL,
    bytes           bigint NOT NULL, -- an estimate of the room that they take
    ids             int8multirange NOT NULL
);
CREATE INDEX lots_by_destination ON lots (destination_id, booked_at);
-- The predicate always holds. It keeps this index from queries about one destination.
CREATE INDEX lots_by_age ON lots (booked_at) WHERE bytes > 0;

-- One row: the sum of lots.bytes.
CREATE TABLE history_size (bytes bigint NOT NULL);
INSERT INTO history_size VALUES (0);

-- Destinations with a quota or flow control, and their unfinished messages, dead
-- ones aside, as of the last tally.
CREATE TABLE backlogs (
    destination_id  bigint PRIMARY KEY,
    messages        bigint NOT NULL,
    bytes           bigint NOT NULL
);
CREATE INDEX destinations_with_limits ON destinations (id)
    WHERE max_messages > 0 OR max_bytes > 0 OR flow_control <> '{}';

-- The same by block of 1,024 message ids, so that a tally counts only what changed.
CREATE TABLE backlog_blocks (
    destination_id  bigint NOT NULL,
    block           bigint NOT NULL,
    messages        bigint NOT NULL,
    bytes           bigint NOT NULL,
    PRIMARY KEY (destination_id, block)
);

-- One row: how far the last tally read the journal.
CREATE TABLE last_tally (seen pg_snapshot, lineage bigint, at timestamptz, once boolean PRIMARY KEY DEFAULT true);
INSERT INTO last_tally DEFAULT VALUES;

-- Destinations whose senders are being slowed.
CREATE TABLE throttles (
    destination_id  bigint PRIMARY KEY,
    flow_control    jsonb NOT NULL,
    since           timestamptz NOT NULL,
    paid_until      timestamptz NOT NULL -- when the last sender is answered
);

ALTER TABLE endings REPLICA IDENTITY FULL;
ALTER TABLE lots REPLICA IDENTITY FULL;
ALTER TABLE history_size REPLICA IDENTITY FULL;
-- Its rows are gone in seconds, and not worth compressing.
ALTER TABLE endings SET (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off, toast_tuple_target = 8160);
-- A throttled vacuum frees room more slowly than trimming at full speed leaves it.
ALTER TABLE messages SET (autovacuum_vacuum_cost_delay = 0);
ALTER TABLE history SET (autovacuum_vacuum_cost_delay = 0);

-- Turns endings into lots, and returns whether more may be left. A topic's message
-- that a subscription still holds is dropped: its last delivery will note it again.
CREATE FUNCTION book_endings() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    c_batch CONSTANT integer := 50000;
    -- What rows and index entries take beside the body and the properties.
    c_message_bytes CONSTANT integer := 220;
    c_delivery_bytes CONSTANT integer := 140;
    c_lot_bytes CONSTANT integer := 64 << 10;
    v_ending record;
    v_rows tid[];
    v_count integer := 0;
BEGIN
    IF NOT pg_try_advisory_xact_lock(lock_key('history', 0)) THEN
        RETURN false;
    END IF;
    FOR v_ending IN SELECT ctid AS row_id, cardinality(ids) AS count FROM endings LOOP
        v_rows := v_rows || v_ending.row_id;
        v_count := v_count + v_ending.count;
        EXIT WHEN v_count >= c_batch;
    END LOOP;
    IF v_rows IS NULL THEN
        RETURN false;
    END IF;

    WITH taken AS (
        DELETE FROM endings e WHERE ctid = ANY (v_rows)
        RETURNING e.*, (SELECT topic FROM destinations WHERE id = e.destination_id) AS topic
    ), finished AS (
        SELECT destination_id, unnest(ids) AS id, unnest(sizes) + (c_message_bytes + c_delivery_bytes) AS bytes
        FROM taken WHERE NOT topic
        UNION ALL
        SELECT destination_id, id, size + c_message_bytes + c_delivery_bytes * (SELECT count(*)::integer FROM history WHERE message_id = m.id)
        FROM (SELECT DISTINCT destination_id, unnest(ids) AS id, unnest(sizes) AS size FROM taken WHERE topic OFFSET 0) m
        WHERE (SELECT true FROM deliveries WHERE message_id = m.id LIMIT 1) IS NULL
    ), booked AS (
        INSERT INTO lots
        SELECT destination_id, clock_timestamp(), sum(bytes), range_agg(int8range(first_id, last_id + 1))
        FROM (
            SELECT destination_id, lot, min(id) AS first_id, max(id) AS last_id, sum(bytes) AS bytes
            FROM (
                SELECT *, sum(bytes) OVER so_far / c_lot_bytes AS lot, id - dense_rank() OVER so_far AS run FROM finished
                WINDOW so_far AS (PARTITION BY destination_id ORDER BY id ROWS UNBOUNDED PRECEDING)
            ) f GROUP BY destination_id, lot, run
        ) runs GROUP BY destination_id, lot ORDER BY min(first_id)
        RETURNING bytes
    )
    UPDATE history_size SET bytes = bytes + (SELECT coalesce(sum(bytes), 0) FROM booked);
    RETURN v_count >= c_batch;
END $$;

-- Removes lots that have outlived their destination's history_ms, or else the oldest
-- while history is over p_max_bytes, but none younger than p_grace_ms. Returns
-- whether more may be left.
CREATE FUNCTION trim_history(p_grace_ms bigint, p_max_bytes bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    c_batch CONSTANT integer := 100;
    c_remembered CONSTANT integer := 256;
    v_latest timestamptz := clock_timestamp() - millis(p_grace_ms);
    v_excess bigint;
    v_lots tid[];
    v_destinations bigint[];
    v_ranges int8range[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(lock_key('history', 0)) THEN
        RETURN false;
    END IF;
    -- A replay holds its destination's trim lock while it brings messages back.
    v_lots := ARRAY(
        WITH RECURSIVE owners (id) AS (
            SELECT 0::bigint
            UNION ALL
            SELECT (SELECT destination_id FROM lots WHERE destination_id > o.id ORDER BY destination_id LIMIT 1)
            FROM owners o WHERE o.id IS NOT NULL
        )
        SELECT l.row_id FROM owners o, LATERAL (
            SELECT ctid AS row_id FROM lots
            WHERE destination_id = o.id
                AND booked_at <= v_latest - millis(coalesce((SELECT history_ms FROM destinations WHERE id = o.id), 0))
                AND pg_try_advisory_xact_lock(lock_key('trim', destination_id))
            ORDER BY booked_at OFFSET 0) l
        LIMIT c_batch);
    IF v_lots = '{}' THEN
        SELECT bytes - p_max_bytes INTO v_excess FROM history_size WHERE p_max_bytes > 0;
        v_lots := ARRAY(
            SELECT row_id FROM (
                SELECT row_id, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS freed FROM (
                    SELECT ctid AS row_id, bytes FROM lots
                    WHERE v_excess > 0 AND bytes > 0 AND booked_at <= v_latest
                        AND pg_try_advisory_xact_lock(lock_key('trim', destination_id))
                    ORDER BY booked_at LIMIT c_batch) oldest
            ) l WHERE freed < v_excess);
        IF v_lots = '{}' THEN
            RETURN false;
        END IF;
    END IF;

    -- A message that a replay has brought back stays, for a later lot.
    WITH taken AS (
        DELETE FROM lots WHERE ctid = ANY (v_lots) RETURNING *
    ), counted AS (
        UPDATE history_size SET bytes = bytes - (SELECT sum(bytes) FROM taken)
    )
    SELECT array_agg(destination_id), array_agg(ids) INTO v_destinations, v_ranges FROM (
        SELECT l.destination_id, unnest(l.ids - (
            SELECT coalesce(range_agg(int8range(kept.id, kept.id + 1)), '{}') FROM unnest(l.ids) r, LATERAL (
                SELECT message_id AS id FROM deliveries WHERE message_id >= lower(r) AND message_id < upper(r)
                UNION ALL
                SELECT message_id FROM history
                WHERE message_id >= lower(r) AND message_id < upper(r) AND finished_at > l.booked_at
                OFFSET 0) kept)) AS ids
        FROM taken l) free;

    DELETE FROM history WHERE ctid = ANY (ARRAY(
        SELECT h.row_id FROM unnest(v_ranges) r, LATERAL (
            SELECT ctid AS row_id FROM history WHERE message_id >= lower(r) AND message_id < upper(r) OFFSET 0) h));
    DELETE FROM failures WHERE ctid = ANY (ARRAY(
        SELECT f.row_id FROM unnest(v_ranges) r, LATERAL (
            SELECT ctid AS row_id FROM failures WHERE message_id >= lower(r) AND message_id < upper(r) OFFSET 0) f));
    WITH removed AS (
        DELETE FROM messages WHERE ctid = ANY (ARRAY(
            SELECT m.row_id FROM unnest(v_destinations, v_ranges) r (destination_id, ids), LATERAL (
                SELECT ctid AS row_id FROM messages
                WHERE destination_id = r.destination_id AND id >= lower(r.ids) AND id < upper(r.ids) ORDER BY id OFFSET 0) m))
        RETURNING destination_id, live_cluster, live_tx
    )
    INSERT INTO trimmed
    SELECT d.id, cluster_id(), merged.txs[:c_remembered], old.complete IS NOT FALSE AND cardinality(merged.txs) <= c_remembered
    FROM (
        SELECT destination_id, array_agg(DISTINCT live_tx) AS txs FROM removed
        WHERE live_cluster = cluster_id() AND live_tx IS NOT NULL GROUP BY destination_id
    ) r
    CROSS JOIN LATERAL (SELECT id FROM destinations WHERE id = r.destination_id FOR KEY SHARE) d
    LEFT JOIN LATERAL (SELECT * FROM trimmed WHERE destination_id = d.id AND cluster = cluster_id() OFFSET 0) old ON true
    CROSS JOIN LATERAL (SELECT ARRAY(SELECT DISTINCT unnest(r.txs || old.txs) ORDER BY 1 DESC) AS txs OFFSET 0) merged
    ON CONFLICT (destination_id) DO UPDATE SET cluster = excluded.cluster, txs = excluded.txs, complete = excluded.complete;
    RETURN cardinality(v_lots) = c_batch OR (v_excess IS NULL AND p_max_bytes > 0);
END $$;

-- Counts a destination's backlog from nothing.
CREATE FUNCTION count_backlog(p_destination bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM backlog_blocks WHERE destination_id = p_destination;
    WITH counted AS (
        INSERT INTO backlog_blocks
        SELECT p_destination, message_id >> 10, count(*), sum(size) FROM (
            SELECT DISTINCT d.* FROM sources s, LATERAL (
                SELECT message_id, size FROM deliveries WHERE source_id = s.id AND place IS NOT NULL
                UNION ALL
                SELECT message_id, size FROM deliveries WHERE source_id = s.id AND leased_until IS NOT NULL
                UNION ALL
                SELECT message_id, size FROM deliveries WHERE source_id = s.id AND state IN ('scheduled', 'retrying', 'parked')
                OFFSET 0) d
            WHERE s.destination_id = p_destination
        ) m GROUP BY 2
        RETURNING messages, bytes
    )
    INSERT INTO backlogs SELECT p_destination, coalesce(sum(messages), 0), coalesce(sum(bytes), 0) FROM counted
    ON CONFLICT (destination_id) DO UPDATE SET messages = excluded.messages, bytes = excluded.bytes;
END $$;

-- Counts some blocks of a destination's backlog again.
CREATE FUNCTION recount_blocks(p_destination bigint, p_blocks bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_messages bigint;
    v_bytes bigint;
BEGIN
    WITH old AS (
        DELETE FROM backlog_blocks WHERE destination_id = p_destination AND block = ANY (p_blocks) RETURNING messages, bytes
    )
    SELECT coalesce(sum(messages), 0), coalesce(sum(bytes), 0) INTO v_messages, v_bytes FROM old;
    WITH counted AS (
        INSERT INTO backlog_blocks
        SELECT p_destination, b.block, c.* FROM unnest(p_blocks) b (block), LATERAL (
            SELECT count(*) AS messages, sum(m.size) FROM (
                SELECT id, size FROM messages
                WHERE destination_id = p_destination AND id BETWEEN b.block << 10 AND (b.block << 10) + 1023 ORDER BY id OFFSET 0) m
            WHERE (SELECT true FROM deliveries WHERE message_id = m.id AND state <> 'dead' LIMIT 1)) c
        WHERE c.messages > 0
        RETURNING messages, bytes
    )
    UPDATE backlogs SET messages = messages - v_messages + (SELECT coalesce(sum(messages), 0) FROM counted),
        bytes = bytes - v_bytes + (SELECT coalesce(sum(bytes), 0) FROM counted)
    WHERE destination_id = p_destination;
END $$;

-- Makes over_quota and throttles agree with a destination's backlog and settings.
CREATE FUNCTION enforce_limits(d destinations) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    b backlogs := (SELECT b FROM backlogs b WHERE destination_id = d.id);
    v_reason text := d.path || ' has reached its quota of ' || CASE
        WHEN b.messages >= nullif(d.max_messages, 0) THEN d.max_messages || ' unfinished messages (max_messages)'
        WHEN b.bytes >= nullif(d.max_bytes, 0) THEN d.max_bytes || ' bytes of unfinished messages (max_bytes)'
    END || '; send again once consumers have caught up, or raise the quota';
    v_messages jsonb := d.flow_control -> 'messages';
    v_bytes jsonb := d.flow_control -> 'bytes';
BEGIN
    DELETE FROM over_quota WHERE destination_id = d.id AND reason IS DISTINCT FROM v_reason;
    IF v_reason IS NOT NULL THEN
        INSERT INTO over_quota SELECT id, v_reason FROM destinations WHERE id = d.id FOR KEY SHARE ON CONFLICT DO NOTHING;
    END IF;

    -- Nothing is under a low mark of 0, so an empty backlog passes for it.
    IF (b.messages >= greatest((v_messages -> 'low')::bigint, 1) AND v_messages IS NOT NULL)
        OR (b.bytes >= greatest((v_bytes -> 'low')::bigint, 1) AND v_bytes IS NOT NULL) THEN
        UPDATE throttles SET flow_control = d.flow_control, since = clock_timestamp(), paid_until = clock_timestamp()
        WHERE destination_id = d.id AND flow_control <> d.flow_control;
    ELSE
        DELETE FROM throttles WHERE destination_id = d.id;
    END IF;
    IF b.messages > (v_messages -> 'high')::bigint OR b.bytes > (v_bytes -> 'high')::bigint THEN
        INSERT INTO throttles SELECT d.id, d.flow_control, clock_timestamp(), clock_timestamp()
        WHERE NOT EXISTS (SELECT FROM throttles WHERE destination_id = d.id);
    END IF;
END $$;

-- Brings backlogs up to date from the journal, which is trusted to reach back
-- p_memory_ms, and acts on them. Returns the destinations that have limits.
CREATE FUNCTION tally(p_memory_ms bigint) RETURNS bigint[]
LANGUAGE plpgsql
SET lock_timeout = 0 -- another gateway may be counting a deep backlog from nothing
AS $$
DECLARE
    v_limited bigint[];
    v_changed bigint[] := '{}';
    v_counted bigint[];
    v_last last_tally;
    v_id bigint;
    v_blocks bigint[];
BEGIN
    PERFORM pg_advisory_xact_lock(lock_key('tally', 0));
    SELECT * INTO v_last FROM last_tally;
    -- The snapshot comes before any counting. What both miss, the next tally finds.
    UPDATE last_tally SET seen = pg_current_snapshot(), lineage = lineage(), at = clock_timestamp();
    v_limited := ARRAY(SELECT id FROM destinations WHERE max_messages > 0 OR max_bytes > 0 OR flow_control <> '{}');

    FOR v_id IN SELECT destination_id FROM backlogs EXCEPT SELECT unnest(v_limited) LOOP
        DELETE FROM backlogs WHERE destination_id = v_id;
        DELETE FROM backlog_blocks WHERE destination_id = v_id;
        DELETE FROM over_quota WHERE destination_id = v_id;
        DELETE FROM throttles WHERE destination_id = v_id;
    END LOOP;

    IF v_last.lineage = lineage() AND v_last.at > clock_timestamp() - millis(p_memory_ms) THEN
        v_counted := ARRAY(SELECT destination_id FROM backlogs);
        -- An entry with no block may stand for a change of settings.
        FOR v_id, v_blocks IN
            SELECT coalesce(j.destination_id, j.source_id), array_agg(DISTINCT j.block) FILTER (WHERE j.block IS NOT NULL)
            FROM unseen(v_last.seen) u, LATERAL (
                SELECT * FROM journal WHERE at IS NOT NULL AND tx BETWEEN u.first_tx AND u.last_tx OFFSET 0) j
            GROUP BY 1 HAVING coalesce(j.destination_id, j.source_id) = ANY (v_counted)
        LOOP
            PERFORM recount_blocks(v_id, v_blocks);
            v_changed := v_changed || v_id;
        END LOOP;
    END IF;
    FOR v_id IN SELECT unnest(v_limited) EXCEPT SELECT unnest(v_counted) LOOP
        PERFORM count_backlog(v_id);
        v_changed := v_changed || v_id;
    END LOOP;

    -- Last, so that rows of throttles, which senders update, are not held for long.
    PERFORM enforce_limits(d) FROM destinations d WHERE id = ANY (v_changed);
    RETURN v_limited;
END $$;

-- Books the time that messages take at a throttled destination's present rate, and
-- returns how long their senders wait: from start, and then interval a message. The
-- rate covers half of the way from max_rate to min_rate every five seconds.
CREATE FUNCTION pace(p_destination bigint, p_messages integer, p_longest_ms bigint, OUT start_ms float8, OUT interval_ms float8)
LANGUAGE plpgsql AS $$
DECLARE
    v_throttle throttles;
    v_now timestamptz;
    v_min float8;
BEGIN
    SELECT * INTO v_throttle FROM throttles WHERE destination_id = p_destination FOR UPDATE;
    IF NOT FOUND THEN
        SELECT 0, 0 INTO start_ms, interval_ms;
        RETURN;
    END IF;
    v_now := clock_timestamp();
    v_min := greatest((v_throttle.flow_control -> 'min_rate')::float8, 1e-9);
    interval_ms := 1000 / (v_min + ((v_throttle.flow_control -> 'max_rate')::float8 - v_min)
        * 0.5 ^ least(greatest(extract(epoch FROM v_now - v_throttle.since)::float8, 0) / 5, 100));
    -- A sender's time between an answer and its next send counts as waiting, up to a
    -- point, or a lone sender would fall short of the rate.
    start_ms := greatest(extract(epoch FROM v_throttle.paid_until - v_now) * 1000, -100);
    UPDATE throttles SET paid_until = v_now + millis(least(start_ms + interval_ms * p_messages, p_longest_ms))
    WHERE destination_id = p_destination;
END $$;

UPDATE postern_store.schema_migrations SET dirty = false;
