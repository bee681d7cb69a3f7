-- Finding a source's ready rows, and locking them.

-- For each priority that has one, the first place that can be handed out. A cursor is
-- p_floors, below which no row was ready under p_seen; a priority without a floor had
-- no ready row at all. Starting there skips the dead index entries that an old
-- snapshot keeps from vacuum.
CREATE FUNCTION fn.first_places(p_source bigint, p_seen pg_snapshot, p_floors bigint[], p_now timestamptz) RETURNS TABLE (places bigint[])
LANGUAGE sql STABLE AS $$
    SELECT array_agg(head.place) FROM (
        SELECT min(place) AS place FROM (
            SELECT unnest(p_floors) AS place
            UNION ALL
            SELECT first_place FROM fn.readied(p_source, p_seen)
        ) known GROUP BY fn.priority_end(place) ORDER BY fn.priority_end(place)
    ) floor, LATERAL (
        SELECT place FROM deliveries
        WHERE source_id = p_source AND place BETWEEN floor.place AND fn.priority_end(floor.place)
            AND (expires_at IS NULL OR expires_at > p_now)
        ORDER BY place LIMIT 1
    ) head
$$;

-- A cursor that is found from the very beginning, which may take long.
CREATE FUNCTION fn.seek(p_source bigint) RETURNS TABLE (seen pg_snapshot, floors bigint[])
LANGUAGE sql STABLE AS $$
    SELECT fn.snapshot(), places
    FROM fn.first_places(p_source, NULL, ARRAY(SELECT fn.place_of(priority, 0) FROM generate_series(0, 9) priority), now())
$$;

-- Whether a row that was first in order under p_seen would now go out of turn: an
-- earlier one has become ready since, or will as soon as promote has run.
CREATE FUNCTION fn.overtakes(p_source bigint, p_seen pg_snapshot, p_place bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM fn.readied(p_source, p_seen) WHERE first_place < p_place) OR EXISTS (
        SELECT FROM (SELECT unnest(group_keys) AS group_key FROM promotions WHERE source_id = p_source) g, LATERAL (
            SELECT state, priority, message_id FROM deliveries
            WHERE source_id = p_source AND group_key = g.group_key
                AND (state <> 'dead' OR (SELECT group_on_dead = 'block' FROM sources WHERE id = p_source))
            ORDER BY state, message_id LIMIT 1) head
        WHERE head.state = 'parked' AND fn.place_of(head.priority, head.message_id) < p_place);
END $$;

-- Ready rows in order, each locked as it is read: from each of p_places to the end of its
-- priority, or with p_exact at those places alone.
CREATE FUNCTION fn.ready_rows(p_source bigint, p_places bigint[], p_exact boolean, p_now timestamptz)
RETURNS TABLE (row_id tid, message_id bigint, size integer, delivery_count integer, available_at timestamptz, priority smallint,
    group_key bigint, fits_run boolean)
LANGUAGE sql STABLE AS $$
    SELECT d.* FROM unnest(p_places) start, LATERAL (
        SELECT ctid, message_id, size, delivery_count, available_at, priority, group_key,
            delivery_count = 0 AND last_error IS NULL AND group_key IS NULL
        FROM deliveries
        WHERE source_id = p_source AND place BETWEEN start AND CASE WHEN p_exact THEN start ELSE fn.priority_end(start) END
            AND (expires_at IS NULL OR expires_at > p_now)
        ORDER BY place FOR UPDATE SKIP LOCKED) d
$$;

-- Locks the first p_wanted of ready_rows, and returns whether it has passed over none that another transaction had locked.
CREATE FUNCTION fn.lock_in_order(p_source bigint, p_places bigint[], p_exact boolean, p_wanted integer, p_now timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT message_id FROM fn.ready_rows(p_source, p_places, p_exact, p_now) LIMIT p_wanted) = ARRAY(
        SELECT d.message_id FROM unnest(p_places) start, LATERAL (
            SELECT message_id FROM deliveries
            WHERE source_id = p_source AND place BETWEEN start AND CASE WHEN p_exact THEN start ELSE fn.priority_end(start) END
                AND (expires_at IS NULL OR expires_at > p_now)
            ORDER BY place) d
        LIMIT p_wanted);
END $$;

-- Rows that have been locked for a claim, with no slots or nonces yet. status is as in fn.claimed.
CREATE TYPE fn.locked AS (leases fn.leases, status text);

-- The first p_count of some locked rows, or as many as one response can hold. p_exhausted says that there were no more.
CREATE FUNCTION fn.within_response(p_leases fn.leases, p_count integer, p_exhausted boolean) RETURNS fn.locked
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    v_bytes bigint := 0;
BEGIN
    FOR n IN 1 .. p_count LOOP
        v_bytes := v_bytes + p_leases.sizes[n];
        IF n > 1 AND v_bytes > fn.max_response_bytes() THEN
            RETURN ROW(fn.slice(p_leases, 1, n - 1), 'more'::text);
        END IF;
    END LOOP;
    RETURN ROW(CASE WHEN p_count > 0 THEN fn.slice(p_leases, 1, p_count) END, CASE WHEN p_exhausted THEN 'ok' ELSE 'more' END);
END $$;

-- Locks up to p_wanted of ready_rows.
CREATE FUNCTION fn.lock_ready(p_source bigint, p_places bigint[], p_exact boolean, p_wanted integer, p_now timestamptz) RETURNS fn.locked
LANGUAGE plpgsql AS $$
DECLARE
    v_bytes bigint;
    v_count integer;
    v_found fn.leases;
BEGIN
    SELECT array_agg(row_id), array_agg(message_id), array_agg(size), array_agg(delivery_count + 1), array_agg(available_at),
        bool_and(fits_run) AND min(priority) = max(priority), sum(size), count(*)
    INTO v_found.row_ids, v_found.message_ids, v_found.sizes, v_found.delivery_counts, v_found.available_ats, v_found.as_run, v_bytes, v_count
    FROM (SELECT * FROM fn.ready_rows(p_source, p_places, p_exact, p_now) LIMIT p_wanted) d;
    IF v_bytes > fn.max_response_bytes() THEN
        RETURN fn.within_response(v_found, v_count, false);
    END IF;
    RETURN ROW(v_found, CASE WHEN v_count < p_wanted THEN 'ok' ELSE 'more' END);
END $$;
