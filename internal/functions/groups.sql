-- Message groups. A grouped message starts parked, and only its group's head is ever
-- ready. Whatever parks a row or ends a head adds to promotions in the same transaction,
-- so the later of any two such changes is looked at when both are visible.

-- Gives a head to some of the groups of one source that promotions names and that have
-- none. more says that others may be left.
--
-- The other three parameters are a cursor, which the caller hands back next time, or
-- all NULL. They skip the dead index entries that an old snapshot keeps from vacuum:
-- under floor_seen the source had no live grouped row with an id below floor, and all
-- the promotions that done_seen could see have been dealt with.
CREATE FUNCTION fn.promote(p_source bigint, INOUT floor bigint, INOUT floor_seen text, INOUT done_seen text, OUT more boolean)
LANGUAGE plpgsql AS $$
DECLARE
    c_batch CONSTANT integer := 1000; -- groups
    c_no_row CONSTANT bigint := fn.priority_end(0);
    v_now timestamptz;
    v_heads tid[];
    v_changes fn.change[];
BEGIN
    PERFORM pg_advisory_xact_lock(fn.lock_key('promote', p_source));
    -- This is one statement because the floor is true only under its own snapshot.
    WITH lowest AS MATERIALIZED (
        SELECT coalesce((
            SELECT message_id FROM deliveries
            WHERE source_id = p_source AND group_key + 0 IS NOT NULL AND state <> 'dead' AND message_id + 0 >= least(coalesce(floor, 0), (
                SELECT min(coalesce(first_grouped, 0)) FROM fn.source_entries_since(p_source, floor_seen::pg_snapshot) WHERE grouped))
            ORDER BY message_id + 0 LIMIT 1), c_no_row) AS id
    ), pending AS (
        SELECT row_id, sum(groups) OVER (ROWS UNBOUNDED PRECEDING) - groups AS before FROM (
            SELECT p.* FROM (
                SELECT * FROM fn.unseen(done_seen::pg_snapshot)
                UNION ALL
                SELECT '0', '18446744073709551615' WHERE done_seen IS NULL
            ) u, LATERAL (
                SELECT ctid AS row_id, cardinality(group_keys) AS groups FROM promotions
                WHERE source_id = p_source AND tx BETWEEN u.first_tx AND u.last_tx OFFSET 0) p
            LIMIT c_batch + 1) p
    ), taken AS (
        DELETE FROM promotions WHERE ctid = ANY (ARRAY(SELECT row_id FROM pending WHERE before < c_batch)) RETURNING group_keys
    )
    SELECT (SELECT id FROM lowest), fn.snapshot(), EXISTS (SELECT FROM pending WHERE before >= c_batch), ARRAY(
        SELECT head.row_id FROM (SELECT DISTINCT unnest(group_keys) AS group_key FROM taken) g, LATERAL (
            SELECT ctid AS row_id FROM deliveries
            WHERE source_id = p_source AND group_key = g.group_key
                AND (state, message_id) >= ('parked', (SELECT id FROM lowest)) AND (
                    SELECT true FROM unnest((
                        SELECT CASE group_on_dead WHEN 'block' THEN enum_range(NULL, 'dead'::delivery_state)
                            ELSE enum_range(NULL, 'leased'::delivery_state) END
                        FROM sources WHERE id = p_source)) s (state), LATERAL (
                        SELECT FROM deliveries
                        WHERE source_id = p_source AND group_key = g.group_key AND state <= s.state
                            AND (state, message_id) >= (s.state, CASE s.state WHEN 'dead' THEN 0 ELSE (SELECT id FROM lowest) END)
                        ORDER BY state, message_id LIMIT 1) d
                    LIMIT 1) IS NULL
            ORDER BY state, message_id LIMIT 1 FOR UPDATE
        ) head)
    INTO floor, floor_seen, more, v_heads;
    IF NOT more THEN
        done_seen := floor_seen;
    END IF;

    IF v_heads <> '{}' THEN
        v_now := clock_timestamp();
        WITH promoted AS (
            UPDATE deliveries d
            SET state = CASE WHEN available_at > v_now THEN 'scheduled' ELSE 'ready' END::delivery_state,
                due_at = CASE WHEN available_at > v_now THEN available_at END
            WHERE ctid = ANY (v_heads) RETURNING fn.changed(d) AS change
        )
        SELECT array_agg(change) INTO v_changes FROM promoted;
        PERFORM fn.announce('moved', v_changes);
    END IF;
END $$;

-- Has promote look at the groups that dead messages have been blocking.
CREATE FUNCTION fn.unblock_groups(p_source bigint) RETURNS void
LANGUAGE sql AS $$
    SELECT fn.announce('moved', ARRAY(
        SELECT fn.changed(d) FROM deliveries d WHERE source_id = p_source AND state = 'dead' AND group_key - 0 IS NOT NULL))
$$;
