-- Claims: finding ready rows, and locking them. leases.sql hands them out.

-- The twin of claimColumns in pgstore.
CREATE TYPE fn.claim_columns AS (
    sources      bigint[],
    versions     uuid[], -- of the settings that the gateway knows
    seens        text[], -- with places, a cursor (see first_places)
    places       text[], -- array literals
    exact        boolean[], -- places are the very rows to take, chosen under the snapshot
    as_runs      boolean[],
    first_slots  integer[], -- with one more at the end
    -- The batch's new messages that this claim may lease as they are stored, as a range of indexes.
    -- The gateway offers them only if they are all that the batch sends to the queue, share one
    -- priority, and have no group or delay, and the source has no max_in_flight. Otherwise the
    -- range is empty: last_new is below first_new.
    first_new    integer[],
    last_new     integer[]
);

-- How one claim stands. status is ok, stale (the source has changed or gone), paused,
-- full (at its max_in_flight), more (another claim at once may get more) or blocked
-- (other transactions have locked what is left, and wake nobody if they roll back).
CREATE TYPE fn.claimed AS (
    status  text,
    seen    pg_snapshot, -- with floors, the next cursor; NULL to keep the last
    floors  bigint[],
    locked  fn.leases
);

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

-- How many more leases max_in_flight allows. Other claims on the source then wait for
-- this transaction. At a limit of 1, a message that waits for its retry still counts.
CREATE FUNCTION fn.room_in_flight(p_source bigint, p_limit integer) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(fn.lock_key('in flight', p_source));
    RETURN p_limit - count(*) FROM (
        (SELECT FROM deliveries WHERE source_id = p_source AND leased_until IS NOT NULL ORDER BY leased_until DESC LIMIT p_limit)
        UNION ALL
        (SELECT FROM run_members WHERE source_id = p_source LIMIT p_limit)
        UNION ALL
        -- The list names the partial index. With = for BETWEEN, the order would no longer ask for that index.
        (SELECT FROM deliveries WHERE p_limit = 1 AND source_id = p_source
            AND state IN ('scheduled', 'retrying', 'dead', 'parked') AND state BETWEEN 'retrying' AND 'retrying'
         ORDER BY state, message_id LIMIT 1)
    ) taken;
END $$;

-- Locks up to p_wanted ready rows, in order: from each of p_places to the end of its
-- priority, or with p_exact at those places alone. The result has no slots or nonces yet.
-- exhausted says that it found no more, and did not just stop at a limit.
CREATE FUNCTION fn.lock_ready(p_source bigint, p_places bigint[], p_exact boolean, p_wanted integer, p_now timestamptz,
    OUT locked fn.leases, OUT exhausted boolean)
LANGUAGE plpgsql AS $$
DECLARE
    -- A response may hold 32 MiB, and base64 makes 4 bytes of 3.
    c_max_bytes CONSTANT bigint := 24 << 20;
    v_bytes bigint;
    v_count integer := 1;
    v_locked fn.leases;
BEGIN
    SELECT array_agg(row_id), array_agg(message_id), array_agg(size), array_agg(delivery_count + 1), array_agg(available_at),
        bool_and(fits_run) AND min(priority) = max(priority), coalesce(sum(size), 0), count(*) < p_wanted
    INTO v_locked.row_ids, v_locked.message_ids, v_locked.sizes, v_locked.delivery_counts, v_locked.available_ats,
        v_locked.as_run, v_bytes, exhausted
    FROM (
        SELECT d.* FROM unnest(p_places) start, LATERAL (
            SELECT ctid AS row_id, message_id, size, delivery_count, available_at, priority,
                delivery_count = 0 AND last_error IS NULL AND group_key IS NULL AS fits_run
            FROM deliveries
            WHERE source_id = p_source AND place BETWEEN start AND CASE WHEN p_exact THEN start ELSE fn.priority_end(start) END
                AND (expires_at IS NULL OR expires_at > p_now)
            ORDER BY place FOR UPDATE SKIP LOCKED
        ) d LIMIT p_wanted
    ) d;
    IF v_bytes > c_max_bytes THEN
        v_bytes := v_locked.sizes[1];
        WHILE v_bytes + v_locked.sizes[v_count + 1] <= c_max_bytes LOOP
            v_count := v_count + 1;
            v_bytes := v_bytes + v_locked.sizes[v_count];
        END LOOP;
        v_locked := fn.slice(v_locked, 1, v_count);
        exhausted := false;
    END IF;
    v_locked.source_id := p_source;
    locked := v_locked;
END $$;

-- Locks ready rows for claim number p_n, starting at p_claimed.floors. p_spare is how many
-- nonces the batch has left; a claim that wants more takes nothing, and is told to try again.
CREATE FUNCTION fn.lock_claim(p_claims fn.claim_columns, p_n integer, p_claimed fn.claimed, p_max_in_flight integer, p_spare integer)
RETURNS fn.claimed
LANGUAGE plpgsql AS $$
DECLARE
    v_source bigint := p_claims.sources[p_n];
    v_exact boolean := p_claims.exact[p_n];
    v_wanted integer := p_claims.first_slots[p_n + 1] - p_claims.first_slots[p_n];
    v_places bigint[] := CASE WHEN v_exact THEN p_claims.places[p_n]::bigint[] ELSE p_claimed.floors END;
    v_now timestamptz := clock_timestamp();
    v_found record;
BEGIN
    IF p_max_in_flight > 0 THEN
        v_wanted := least(v_wanted, fn.room_in_flight(v_source, p_max_in_flight));
        IF v_wanted <= 0 THEN
            p_claimed.status := 'full';
            RETURN p_claimed;
        END IF;
        -- While this waited for the lock, a message before the floors may have become ready again.
        IF NOT v_exact THEN
            SELECT fn.snapshot(), places, places INTO p_claimed.seen, p_claimed.floors, v_places
            FROM fn.first_places(v_source, p_claimed.seen, p_claimed.floors, v_now);
        END IF;
        IF p_max_in_flight = 1 AND fn.overtakes(v_source, coalesce(p_claimed.seen, p_claims.seens[p_n]::pg_snapshot), v_places[1]) THEN
            p_claimed.status := 'blocked';
            RETURN p_claimed;
        END IF;
    END IF;
    IF v_wanted > p_spare THEN
        p_claimed.status := 'more';
        RETURN p_claimed;
    END IF;
    v_found := fn.lock_ready(v_source, v_places, v_exact, v_wanted, v_now);
    p_claimed.locked := v_found.locked;
    p_claimed.status := CASE WHEN v_found.exhausted THEN 'ok' ELSE 'more' END;
    RETURN p_claimed;
END $$;

-- Serves a batch's claims from ready rows. Each lease uses the next of p_nonces, and spent says
-- how many were used. statuses, seens, floors and takens have an entry for each claim.
--
-- Starting a statement costs more than a few rows do, so only the locking is done claim by claim.
CREATE FUNCTION fn.claim(p_claims fn.claim_columns, p_shares fn.share_columns, p_nonces bigint[],
    OUT statuses text[], OUT seens text[], OUT floors text[], OUT takens integer[], OUT spent integer, OUT leases fn.leases[])
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_claim record;
    v_claimed fn.claimed;
    v_locked fn.leases;
    v_written integer := 0; -- how many entries of leases have been written to the tables
    v_unwritten bigint[]; -- the sources of the entries after those
    v_exhausted integer[]; -- claims that have locked all that they could
    v_n integer;
BEGIN
    spent := 0;
    FOR v_claim IN
        SELECT c.n::integer, c.source_id, c.exact, s.max_in_flight,
            CASE WHEN s.paused IS NULL THEN 'stale' WHEN s.paused THEN 'paused' ELSE 'ok' END AS status,
            CASE WHEN NOT s.paused AND NOT c.exact THEN (SELECT fn.snapshot()) END AS seen,
            CASE WHEN NOT s.paused AND NOT c.exact THEN (
                SELECT places FROM fn.first_places(c.source_id, c.seen::pg_snapshot, c.places::bigint[], v_now)) END AS floors
        FROM unnest(p_claims.sources, p_claims.versions, p_claims.seens, p_claims.places, p_claims.exact)
            WITH ORDINALITY c (source_id, version, seen, places, exact, n)
        LEFT JOIN LATERAL (SELECT paused, max_in_flight FROM sources WHERE id = c.source_id AND version = c.version OFFSET 0) s ON true
    LOOP
        v_n := v_claim.n;
        v_claimed := ROW(v_claim.status, v_claim.seen, v_claim.floors, NULL);
        takens[v_n] := 0;
        IF v_claim.status = 'ok' AND (v_claim.floors IS NOT NULL OR v_claim.exact) THEN
            -- A transaction does not skip its own locks, so a second claim would take the same rows.
            IF v_claim.source_id = ANY (v_unwritten) THEN
                PERFORM fn.lease_ready(leases[v_written + 1:], p_shares);
                v_written := cardinality(leases);
                v_unwritten := NULL;
            END IF;
            v_claimed := fn.lock_claim(p_claims, v_n, v_claimed, v_claim.max_in_flight, cardinality(p_nonces) - spent);
            v_locked := v_claimed.locked;
            IF v_locked.row_ids IS NOT NULL THEN
                takens[v_n] := cardinality(v_locked.row_ids);
                v_locked.first_slot := p_claims.first_slots[v_n];
                v_locked.nonces := p_nonces[spent + 1 : spent + takens[v_n]];
                v_locked.as_run := v_locked.as_run AND p_claims.as_runs[v_n];
                -- A lease must not seem to begin before whatever made its row ready.
                v_locked.leased_at := clock_timestamp();
                leases := leases || fn.divide(v_locked, p_shares);
                spent := spent + takens[v_n];
                v_unwritten := v_unwritten || v_claim.source_id;
            END IF;
            IF v_claimed.status = 'ok' AND NOT v_claim.exact THEN
                v_exhausted := v_exhausted || v_n;
            END IF;
        END IF;
        statuses[v_n] := v_claimed.status;
        seens[v_n] := v_claimed.seen;
        floors[v_n] := coalesce(v_claimed.floors, '{}');
    END LOOP;

    IF v_unwritten IS NOT NULL THEN
        PERFORM fn.lease_ready(leases[v_written + 1:], p_shares);
    END IF;
    IF v_exhausted IS NOT NULL THEN
        v_now := clock_timestamp();
        FOR v_n IN
            SELECT n FROM unnest(v_exhausted) n, fn.first_places(p_claims.sources[n], NULL, floors[n]::bigint[], v_now) rest
            WHERE rest.places IS NOT NULL
        LOOP
            statuses[v_n] := 'blocked';
        END LOOP;
    END IF;
END $$;
