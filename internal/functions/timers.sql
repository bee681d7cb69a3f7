-- What time does to deliveries. Any gateway may call these at any moment.

-- The first moment from p_from to p_until at which one of a source's leases ends, a delay
-- runs out or a message expires. Both bounds spare it a walk over dead index entries.
CREATE FUNCTION fn.next_due(p_source bigint, p_from timestamptz, p_until timestamptz) RETURNS TABLE (due_at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT least(
        (SELECT leased_until FROM runs WHERE source_id = p_source AND leased_until BETWEEN p_from AND p_until ORDER BY leased_until LIMIT 1),
        (SELECT leased_until FROM deliveries WHERE source_id = p_source AND leased_until BETWEEN p_from AND p_until ORDER BY leased_until LIMIT 1),
        (SELECT due_at FROM deliveries WHERE source_id = p_source AND due_at BETWEEN p_from AND p_until ORDER BY due_at LIMIT 1),
        (SELECT expires_at FROM deliveries WHERE source_id = p_source AND expires_at BETWEEN p_from AND p_until
            AND state NOT IN ('leased', 'dead') ORDER BY expires_at LIMIT 1))
$$;

-- next_due for every source that has one. Asking one source takes about as long as reading one
-- page of the indexes, so where there are more sources than pages it reads those through.
CREATE FUNCTION fn.all_due(p_from timestamptz, p_until timestamptz) RETURNS TABLE (source bigint, first_due_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    v_pages bigint := (pg_relation_size('runs_leased') + pg_relation_size('deliveries_leased')
        + pg_relation_size('deliveries_due') + pg_relation_size('deliveries_expiring')) / 8192;
BEGIN
    IF NOT EXISTS (SELECT FROM sources OFFSET v_pages) THEN
        RETURN QUERY SELECT s.id, d.due_at FROM sources s, LATERAL (SELECT * FROM fn.next_due(s.id, p_from, p_until) OFFSET 0) d
            WHERE d.due_at IS NOT NULL;
        RETURN;
    END IF;
    RETURN QUERY SELECT source_id, min(at) FROM (
        (SELECT source_id, leased_until FROM runs WHERE leased_until BETWEEN p_from AND p_until ORDER BY source_id, leased_until)
        UNION ALL
        (SELECT source_id, leased_until FROM deliveries WHERE leased_until BETWEEN p_from AND p_until ORDER BY source_id, leased_until)
        UNION ALL
        (SELECT source_id, due_at FROM deliveries WHERE due_at BETWEEN p_from AND p_until ORDER BY source_id, due_at)
        UNION ALL
        (SELECT source_id, expires_at FROM deliveries WHERE expires_at BETWEEN p_from AND p_until AND state NOT IN ('leased', 'dead')
         ORDER BY source_id, expires_at)
    ) due (source_id, at)
    GROUP BY source_id HAVING (SELECT true FROM sources WHERE id = source_id);
END $$;

-- Fails up to p_limit leases that have ended, and returns whether more may be left.
CREATE FUNCTION fn.lapse(p_source bigint, p_from timestamptz, p_now timestamptz, p_limit integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_run tid;
    v_split integer := 0;
    v_rows tid[];
BEGIN
    FOR v_run IN SELECT ctid FROM runs WHERE source_id = p_source AND leased_until BETWEEN p_from AND p_now ORDER BY leased_until LOOP
        v_split := v_split + fn.split_run(v_run);
        EXIT WHEN v_split >= p_limit;
    END LOOP;
    v_rows := ARRAY(
        SELECT ctid FROM deliveries WHERE source_id = p_source AND leased_until BETWEEN p_from AND p_now
        ORDER BY leased_until LIMIT p_limit FOR UPDATE SKIP LOCKED);
    IF v_rows <> '{}' THEN
        PERFORM fn.fail(v_rows, 'the lease ran out', 0, false, true);
    END IF;
    RETURN cardinality(v_rows) = p_limit;
END $$;

-- Ends up to p_limit deliveries whose time to live is over, and returns whether more may be left.
CREATE FUNCTION fn.expire(p_source bigint, p_from timestamptz, p_now timestamptz, p_limit integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[] := ARRAY(
        SELECT ctid FROM deliveries WHERE source_id = p_source AND expires_at BETWEEN p_from AND p_now AND state NOT IN ('leased', 'dead')
        ORDER BY expires_at LIMIT p_limit FOR UPDATE SKIP LOCKED);
BEGIN
    IF v_rows = '{}' THEN
        RETURN false;
    ELSIF (SELECT dead_letter_expired FROM sources WHERE id = p_source) THEN
        PERFORM fn.dead_letter(v_rows, 'expired', 'expired');
    ELSE
        PERFORM fn.finish(v_rows, 'expired');
    END IF;
    RETURN cardinality(v_rows) = p_limit;
END $$;

-- Shows a topic's delayed messages to its live streams. p_rows are on its own source.
CREATE FUNCTION fn.show_live(p_topic bigint, p_rows tid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_changes fn.change[];
BEGIN
    WITH due AS (
        DELETE FROM deliveries d WHERE ctid = ANY (p_rows) RETURNING message_id, fn.ended(d) AS change
    ), shown AS (
        UPDATE messages SET live_tx = pg_current_xact_id(), live_cluster = fn.cluster_id()
        WHERE ctid = ANY (ARRAY(SELECT (SELECT ctid FROM messages WHERE destination_id = p_topic AND id = due.message_id) FROM due))
    )
    SELECT array_agg(change) INTO v_changes FROM due;
    PERFORM fn.announce('removed', v_changes || fn.woken(p_topic, 0));
END $$;

-- Acts on up to p_limit deliveries whose wait is over, and returns whether more may be left.
CREATE FUNCTION fn.end_waits(p_source bigint, p_from timestamptz, p_now timestamptz, p_limit integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_dead tid[];
    v_rows tid[];
    v_more boolean;
    v_changes fn.change[];
BEGIN
    SELECT array_agg(row_id) FILTER (WHERE state = 'dead'), array_agg(row_id) FILTER (WHERE state <> 'dead'), count(*) = p_limit
    INTO v_dead, v_rows, v_more
    FROM (
        SELECT ctid AS row_id, state FROM deliveries WHERE source_id = p_source AND due_at BETWEEN p_from AND p_now
        ORDER BY due_at LIMIT p_limit FOR UPDATE SKIP LOCKED
    ) due;
    IF v_dead IS NOT NULL THEN
        PERFORM fn.forward_dead(v_dead);
    END IF;
    IF v_rows IS NOT NULL AND (SELECT topic FROM destinations WHERE id = p_source) THEN
        PERFORM fn.show_live(p_source, v_rows);
    ELSIF v_rows IS NOT NULL THEN
        WITH due AS (UPDATE deliveries d SET state = 'ready', due_at = NULL WHERE ctid = ANY (v_rows) RETURNING fn.changed(d) AS change)
        SELECT array_agg(change) INTO v_changes FROM due;
        PERFORM fn.announce('moved', v_changes);
    END IF;
    RETURN v_more OR v_dead IS NOT NULL;
END $$;

-- Does one step of what has come due on a source since p_from, and returns when to call it next.
CREATE FUNCTION fn.run_timers(p_source bigint, p_from timestamptz) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    c_step CONSTANT integer := 1000;
    v_now timestamptz := clock_timestamp();
    v_more boolean;
BEGIN
    v_more := fn.lapse(p_source, p_from, v_now, c_step);
    v_more := fn.expire(p_source, p_from, v_now, c_step) OR v_more;
    v_more := fn.end_waits(p_source, p_from, v_now, c_step) OR v_more;
    -- Rows that others have locked would be due for ever, so they are left to the next search.
    RETURN due_at FROM fn.next_due(p_source, CASE WHEN v_more THEN p_from ELSE v_now + interval '1 microsecond' END, v_now + fn.timer_horizon());
END $$;
