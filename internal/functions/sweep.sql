-- Deleting destinations and subscriptions, and removing the rows that they leave. None of
-- it waits for a row, since an application's open transaction may have acked that.

-- Removes deliveries that the caller has locked, and returns how many.
CREATE FUNCTION fn.remove_deliveries(p_rows tid[]) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_changes fn.change[];
BEGIN
    WITH removed AS (DELETE FROM deliveries d WHERE ctid = ANY (p_rows) RETURNING fn.ended(d) AS change)
    SELECT array_agg(change) INTO v_changes FROM removed;
    PERFORM fn.announce('removed', v_changes);
    RETURN coalesce(cardinality(v_changes), 0);
END $$;

-- Deletes the rows of run_history that overlap a range of ids and have no message left.
CREATE FUNCTION fn.trim_run_history(p_queues bigint[], p_ranges int8range[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM run_history WHERE ctid = ANY (ARRAY(
        SELECT h.row_id FROM unnest(p_queues, p_ranges) r (queue, ids), LATERAL (
            SELECT ctid AS row_id FROM run_history h
            WHERE source_id = r.queue AND fn.run_overlaps(first_id, last_id, lower(r.ids), upper(r.ids) - 1) AND (
                r.ids @> int8range(first_id, last_id + 1) OR (
                    SELECT id FROM messages
                    WHERE destination_id = r.queue AND id BETWEEN h.first_id AND h.last_id AND id + 0 = ANY (h.message_ids)
                    ORDER BY id LIMIT 1) IS NULL)
            OFFSET 0) h));
END $$;

-- Deletes messages that have no unfinished delivery, with their history.
CREATE FUNCTION fn.remove_messages(p_destination bigint, p_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM history WHERE message_id = ANY (p_ids);
    DELETE FROM failures WHERE message_id = ANY (p_ids);
    DELETE FROM messages WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM messages WHERE destination_id = p_destination AND id = m.id) FROM unnest(p_ids) m (id)));
    PERFORM fn.trim_run_history(array_agg(p_destination), array_agg(ids))
    FROM unnest((SELECT range_agg(int8range(id, id + 1)) FROM unnest(p_ids) id)) ids;
END $$;

-- Removes some of what a deleted queue or topic has left, and returns whether to go on.
CREATE FUNCTION fn.sweep_destination(p_id bigint, p_limit integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[] := ARRAY(SELECT ctid FROM runs WHERE source_id = p_id LIMIT p_limit FOR UPDATE SKIP LOCKED);
    v_ids bigint[] := ARRAY(SELECT id FROM messages WHERE destination_id = p_id ORDER BY id LIMIT p_limit FOR UPDATE SKIP LOCKED);
BEGIN
    PERFORM fn.delete_runs(v_rows);
    IF cardinality(v_rows) = p_limit OR p_limit = fn.remove_deliveries(ARRAY(
        SELECT ctid FROM deliveries WHERE message_id = ANY (v_ids) LIMIT p_limit FOR UPDATE SKIP LOCKED))
    THEN
        RETURN true;
    END IF;
    -- A topic's message can have a row of history for each of thousands of subscriptions.
    v_rows := ARRAY(SELECT ctid FROM history WHERE message_id = ANY (v_ids) LIMIT 5 * p_limit);
    DELETE FROM history WHERE ctid = ANY (v_rows);
    IF cardinality(v_rows) = 5 * p_limit THEN
        RETURN true;
    END IF;
    v_ids := ARRAY(SELECT id FROM unnest(v_ids) id WHERE (SELECT true FROM deliveries WHERE message_id = id LIMIT 1) IS NULL);
    PERFORM fn.remove_messages(p_id, v_ids);
    RETURN v_ids <> '{}';
END $$;

-- Removes some of the deliveries that a deleted subscription has left, and returns whether to go on.
CREATE FUNCTION fn.sweep_subscription(p_id bigint, p_limit integer) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN p_limit <= fn.remove_deliveries(
        ARRAY(SELECT ctid FROM deliveries WHERE source_id = p_id AND place IS NOT NULL
              ORDER BY place LIMIT p_limit FOR UPDATE SKIP LOCKED)
        || ARRAY(SELECT ctid FROM deliveries WHERE source_id = p_id AND leased_until IS NOT NULL
                 ORDER BY leased_until LIMIT p_limit FOR UPDATE SKIP LOCKED)
        || ARRAY(SELECT ctid FROM deliveries WHERE source_id = p_id AND state IN ('scheduled', 'retrying', 'dead', 'parked')
                 ORDER BY state, message_id LIMIT p_limit FOR UPDATE SKIP LOCKED));
END $$;

-- Does one step for each of the tombstones that have waited longest, until one has more
-- to do, and returns whether to go on. A send that began before the deletion may commit
-- long after it, so a tombstone is swept until every transaction that old has ended.
CREATE FUNCTION fn.sweep_tombstones() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    c_step CONSTANT integer := 1000;
    c_tombstones CONSTANT integer := 100;
    v_seen pg_snapshot := fn.snapshot();
    v_tombstone tombstones;
    v_swept integer := 0;
BEGIN
    FOR v_tombstone IN SELECT * FROM tombstones WHERE sweep_at <= now() ORDER BY sweep_at LIMIT c_tombstones FOR UPDATE SKIP LOCKED LOOP
        IF (CASE WHEN v_tombstone.destination THEN fn.sweep_destination(v_tombstone.id, c_step)
            ELSE fn.sweep_subscription(v_tombstone.id, c_step) END)
        THEN
            UPDATE tombstones SET sweep_at = clock_timestamp() WHERE id = v_tombstone.id;
            RETURN true;
        ELSIF v_tombstone.horizon NOT BETWEEN pg_snapshot_xmin(v_seen) AND pg_snapshot_xmax(v_seen)
            -- A transaction that began later may still have locked a row.
            AND (SELECT id FROM messages WHERE destination_id = v_tombstone.id ORDER BY id LIMIT 1) IS NULL
            AND (SELECT ready + scheduled + leased + dead = 0 FROM fn.count_deliveries(v_tombstone.id, 1))
        THEN
            DELETE FROM tombstones WHERE id = v_tombstone.id;
        ELSE
            UPDATE tombstones SET sweep_at = now() + interval '10 seconds', horizon = coalesce(horizon, pg_current_xact_id())
            WHERE id = v_tombstone.id;
        END IF;
        v_swept := v_swept + 1;
    END LOOP;
    RETURN v_swept = c_tombstones;
END $$;

-- Deletes a queue, topic or subscription, and returns whether there was one. Its
-- rows go later, through sweep_tombstones.
CREATE FUNCTION fn.delete_path(p_id bigint) RETURNS boolean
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
    DELETE FROM attachments WHERE source_id = ANY (v_sources);
    DELETE FROM rates WHERE source_id = ANY (v_sources);
    PERFORM fn.wake(v_sources);
    RETURN true;
END $$;

-- Notes that sources are in use, which keeps their topics too. used_at runs a
-- tenth of the timeout ahead, so that a busy source is seldom written.
CREATE FUNCTION fn.touch(p_sources bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE sources SET used_at = now() + fn.millis(idle_timeout_ms / 10)
    WHERE ctid = ANY (ARRAY(
        SELECT t.row_id FROM unnest(p_sources) u (id),
        LATERAL (SELECT ARRAY[id, destination_id] AS ids FROM sources WHERE id = u.id OFFSET 0) s,
        LATERAL (SELECT ctid AS row_id FROM sources WHERE id = ANY (s.ids) AND idle_timeout_ms > 0 AND used_at < now()
                 FOR NO KEY UPDATE SKIP LOCKED) t));
END $$;

-- Deletes sources that have been idle past their timeout, and past the two seconds
-- that a gateway may take to call touch. A lease counts as use, and so do a push and an attachment.
CREATE FUNCTION fn.delete_idle() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_idle bigint[] := ARRAY(
        SELECT id FROM sources WHERE idle_timeout_ms > 0 AND used_at + fn.millis(idle_timeout_ms + 2000) < now()
        LIMIT 100 FOR UPDATE SKIP LOCKED);
    v_id bigint;
BEGIN
    FOREACH v_id IN ARRAY v_idle LOOP
        IF EXISTS (
            SELECT FROM sources s, LATERAL (
                SELECT FROM deliveries WHERE source_id = s.id AND leased_until IS NOT NULL ORDER BY leased_until DESC LIMIT 1) d
            WHERE v_id IN (s.id, s.destination_id)
        ) OR (SELECT true FROM run_members WHERE source_id = v_id LIMIT 1) OR EXISTS (
            SELECT FROM sources s, LATERAL (
                SELECT FROM pushes WHERE source_id = s.id AND state <> 'paused' UNION ALL SELECT FROM attachments WHERE source_id = s.id OFFSET 0) p
            WHERE v_id IN (s.id, s.destination_id)
        ) THEN
            PERFORM fn.touch(ARRAY[v_id]);
        ELSE
            INSERT INTO audit (caller, action, path, detail)
            SELECT '', 'delete', path, jsonb_build_object('idle_timeout_ms', idle_timeout_ms) FROM sources s
            WHERE id = v_id AND NOT auto_delete AND (SELECT owner IS NULL FROM destinations WHERE id = s.destination_id);
            PERFORM fn.delete_path(v_id);
        END IF;
    END LOOP;
    RETURN cardinality(v_idle) = 100;
END $$;

-- Deletes some audit entries that are older than p_ms, and returns whether more may be left.
CREATE FUNCTION fn.trim_audit(p_ms bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[] := ARRAY(SELECT ctid FROM audit WHERE at < now() - fn.millis(p_ms) ORDER BY at LIMIT 5000 FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM audit WHERE ctid = ANY (v_rows);
    RETURN cardinality(v_rows) = 5000;
END $$;
