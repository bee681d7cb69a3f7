-- Counting backlogs for quotas and flow control. The count is kept by block, and only
-- blocks that have changed are counted again.

CREATE FUNCTION fn.has_limits(d destinations) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT d.max_messages > 0 OR d.max_bytes > 0 OR d.flow_control <> '{}'
$$;

-- Notes in backlogs which blocks the journal says have changed. The journal is trusted to
-- reach back p_memory_ms. Returns the destinations that have limits, and those of them
-- that need count_backlog.
CREATE FUNCTION fn.mark_backlogs(p_memory_ms bigint, OUT limited bigint[], OUT stale bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    c_all CONSTANT int8multirange := '{[0,)}';
    v_last last_tally;
    v_id bigint;
    v_blocks int8multirange;
BEGIN
    PERFORM pg_advisory_xact_lock(fn.lock_key('tally', 0));
    SELECT * INTO v_last FROM last_tally;
    -- The snapshot comes before the reading. What both miss, the next call finds.
    UPDATE last_tally SET seen = fn.snapshot(), lineage = fn.lineage(), at = clock_timestamp();
    limited := ARRAY(SELECT id FROM destinations d WHERE fn.has_limits(d));

    FOR v_id IN SELECT destination_id FROM backlogs EXCEPT SELECT unnest(limited) LOOP
        DELETE FROM backlogs WHERE destination_id = v_id;
        DELETE FROM backlog_blocks WHERE destination_id = v_id;
        DELETE FROM over_quota WHERE destination_id = v_id;
        DELETE FROM throttles WHERE destination_id = v_id;
    END LOOP;
    INSERT INTO backlogs (destination_id, messages, bytes, stale_blocks)
    SELECT id, 0, 0, c_all FROM (SELECT unnest(limited) EXCEPT SELECT destination_id FROM backlogs) added (id);

    IF (v_last.lineage = fn.lineage() AND v_last.at > clock_timestamp() - fn.millis(p_memory_ms)) IS NOT TRUE THEN
        UPDATE backlogs SET stale_blocks = c_all;
    ELSIF limited <> '{}' THEN
        -- An entry with no block may stand for a change of settings, so it marks block -1.
        FOR v_id, v_blocks IN
            SELECT id, range_agg(int8range(block, block + 1))
            FROM (SELECT DISTINCT coalesce(destination_id, source_id) AS id, coalesce(block, -1) AS block FROM fn.entries_since(v_last.seen)) j
            GROUP BY id HAVING id = ANY (limited)
        LOOP
            UPDATE backlogs SET stale_blocks = stale_blocks + v_blocks WHERE destination_id = v_id;
        END LOOP;
    END IF;
    stale := ARRAY(SELECT destination_id FROM backlogs WHERE NOT isempty(stale_blocks));
END $$;

-- The lowest id, from p_from on, of a destination's unfinished messages, dead ones aside.
CREATE FUNCTION fn.next_unfinished(p_destination bigint, p_from bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN min(d.message_id) FROM sources s, LATERAL (
        SELECT (SELECT message_id FROM deliveries
                WHERE source_id = s.id AND place BETWEEN fn.place_of(priority_n, p_from) AND fn.priority_end(fn.place_of(priority_n, 0))
                ORDER BY place LIMIT 1)
        FROM generate_series(0, 9) priority_n
        UNION ALL
        SELECT (SELECT message_id FROM deliveries
                WHERE source_id = s.id AND state IN ('scheduled', 'retrying', 'dead', 'parked')
                    AND (state, message_id) >= (aside, p_from) AND state <= aside
                ORDER BY state, message_id LIMIT 1)
        FROM unnest('{scheduled, retrying, parked}'::delivery_state[]) aside
        UNION ALL
        SELECT message_id FROM deliveries WHERE source_id = s.id AND leased_until IS NOT NULL AND message_id + 0 >= p_from
        UNION ALL
        (SELECT first_id FROM runs WHERE source_id = s.id AND first_id >= p_from ORDER BY first_id LIMIT 1)
    ) d (message_id)
    WHERE s.destination_id = p_destination;
END $$;

-- Counts a range of blocks again, knowing that no message below p_from is unfinished.
-- Returns how many messages it looked at.
CREATE FUNCTION fn.count_blocks(p_destination bigint, p_blocks int8range, p_from bigint) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_end bigint := coalesce(fn.block_start(upper(p_blocks)), fn.priority_end(0));
    v_messages bigint;
    v_bytes bigint;
    v_read integer;
BEGIN
    WITH old AS (
        DELETE FROM backlog_blocks WHERE destination_id = p_destination AND block >= lower(p_blocks) AND block < fn.block_of(v_end)
        RETURNING messages, bytes
    )
    SELECT coalesce(sum(messages), 0), coalesce(sum(bytes), 0) INTO v_messages, v_bytes FROM old;
    WITH stored AS (
        SELECT id, size FROM messages WHERE destination_id = p_destination AND id >= p_from AND id < v_end ORDER BY id
    ), counted AS (
        INSERT INTO backlog_blocks
        SELECT p_destination, fn.block_of(id), count(*), sum(size) FROM (
            SELECT id, size FROM stored m WHERE (SELECT true FROM deliveries WHERE message_id = m.id AND state <> 'dead' LIMIT 1)
            UNION ALL
            SELECT message_id, size FROM run_members WHERE source_id = p_destination AND first_id >= p_from AND first_id < v_end
        ) unfinished GROUP BY 2
        RETURNING messages, bytes
    )
    UPDATE backlogs SET messages = messages - v_messages + (SELECT coalesce(sum(messages), 0) FROM counted),
        bytes = bytes - v_bytes + (SELECT coalesce(sum(bytes), 0) FROM counted), stale_blocks = stale_blocks - int8multirange(p_blocks)
    WHERE destination_id = p_destination
    RETURNING (SELECT count(*) FROM stored) INTO v_read;
    RETURN v_read;
END $$;

-- Does one step of counting a destination's stale blocks, and acts on the result.
-- Returns whether more are left.
CREATE FUNCTION fn.count_backlog(p_destination bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    c_step CONSTANT integer := 4000; -- messages
    c_range_cost CONSTANT integer := 100; -- as much work as this many messages
    v_budget integer := c_step;
    v_blocks int8range;
    v_from bigint;
BEGIN
    FOR v_blocks IN SELECT unnest(stale_blocks) FROM (SELECT stale_blocks FROM backlogs WHERE destination_id = p_destination FOR UPDATE) b LOOP
        v_from := fn.block_start(lower(v_blocks));
        -- A count from nothing skips the history, which may be far larger than the backlog.
        IF upper_inf(v_blocks) THEN
            v_from := fn.next_unfinished(p_destination, greatest(v_from, 0));
        END IF;
        v_blocks := v_blocks * int8range(NULL, (
            SELECT fn.block_of(id) + 1 FROM messages
            WHERE destination_id = p_destination AND id >= v_from AND id < coalesce(fn.block_start(upper(v_blocks)), fn.priority_end(0))
            ORDER BY id OFFSET c_step LIMIT 1));
        v_budget := v_budget - c_range_cost - fn.count_blocks(p_destination, v_blocks, v_from);
        EXIT WHEN v_budget <= 0;
    END LOOP;
    -- Last, so that rows of throttles, which senders update, are not locked for long.
    PERFORM fn.enforce_limits(d) FROM destinations d WHERE id = p_destination;
    RETURN EXISTS (SELECT FROM backlogs WHERE destination_id = p_destination AND NOT isempty(stale_blocks));
END $$;

-- Makes over_quota and throttles agree with a destination's backlog and settings.
CREATE FUNCTION fn.enforce_limits(d destinations) RETURNS void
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

-- Reserves the time that messages take at a throttled destination's present rate, and
-- returns how long their senders wait: from start, and then interval a message. The
-- rate covers half of the way from max_rate to min_rate every five seconds.
CREATE FUNCTION fn.throttle(p_destination bigint, p_messages integer, p_longest_ms bigint, OUT start_ms float8, OUT interval_ms float8)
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
    -- A sender's time between a response and its next send counts as waiting, up to a
    -- point, or a lone sender would fall short of the rate.
    start_ms := greatest(extract(epoch FROM v_throttle.paid_until - v_now) * 1000, -100);
    UPDATE throttles SET paid_until = v_now + fn.millis(least(start_ms + interval_ms * p_messages, p_longest_ms))
    WHERE destination_id = p_destination;
END $$;
