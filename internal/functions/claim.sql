-- Claims. ready.sql and followers.sql lock their rows, gates.sql may hold them back, and leases.sql hands them out.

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
    -- priority, and have no group or delay, and the source is not gated. Otherwise the
    -- range is empty: last_new is below first_new.
    first_new    integer[],
    last_new     integer[],
    -- These three may end early, or be NULL.
    per_groups   integer[], -- set if it takes followers, and then it has one share
    programs     text[], -- the selector that followers must match, compiled
    held_nonces  text[] -- set if it takes followers alone; places is then the ids of messages that it holds
);

-- How one claim stands. status is ok, stale (the source has changed or gone), paused,
-- full (it must wait for leases to end), throttled (by max_rate), standby (another connection
-- has the exclusive source), more (another claim at once may get more) or blocked
-- (other transactions have locked what is left, and wake nobody if they roll back).
CREATE TYPE fn.claimed AS (
    status   text,
    seen     pg_snapshot, -- with floors, the next cursor; NULL to keep the last
    floors   bigint[],
    locked   fn.leases,
    wait_ms  float8 -- until a throttled one may take the next message
);

-- Locks up to p_wanted rows for claim number p_n, in the way that it asks for.
CREATE FUNCTION fn.lock_claim(p_claims fn.claim_columns, p_n integer, p_claimed fn.claimed, p_wanted integer) RETURNS fn.claimed
LANGUAGE plpgsql AS $$
DECLARE
    v_source bigint := p_claims.sources[p_n];
    v_exact boolean := p_claims.exact[p_n];
    v_places bigint[] := CASE WHEN v_exact THEN p_claims.places[p_n]::bigint[] ELSE p_claimed.floors END;
    v_found fn.locked;
    v_locked fn.leases;
BEGIN
    IF p_claims.held_nonces[p_n] IS NOT NULL THEN
        v_found := fn.lock_followers(v_source, v_places, p_claims.held_nonces[p_n]::bigint[], p_wanted,
            p_claims.per_groups[p_n], p_claims.programs[p_n]::jsonb, clock_timestamp());
    ELSIF p_claims.per_groups[p_n] IS NOT NULL THEN
        v_found := fn.lock_with_followers(v_source, v_places, v_exact, p_wanted,
            p_claims.per_groups[p_n], p_claims.programs[p_n]::jsonb, clock_timestamp());
    ELSE
        v_found := fn.lock_ready(v_source, v_places, v_exact, p_wanted, clock_timestamp());
    END IF;
    v_locked := v_found.leases;
    v_locked.source_id := v_source;
    p_claimed.locked := v_locked;
    p_claimed.status := v_found.status;
    RETURN p_claimed;
END $$;

-- lock_claim for a gated source. p_connection and p_consumer are those of its first share.
CREATE FUNCTION fn.lock_gated_claim(p_claims fn.claim_columns, p_n integer, p_claimed fn.claimed, p_wanted integer,
    p_max_in_flight integer, p_max_rate float8, p_exclusive boolean, p_connection bigint, p_consumer text) RETURNS fn.claimed
LANGUAGE plpgsql AS $$
DECLARE
    v_source bigint := p_claims.sources[p_n];
    v_now timestamptz;
    v_credit float8;
BEGIN
    PERFORM fn.enter_gate(v_source);
    v_now := clock_timestamp();
    IF p_exclusive THEN
        p_claimed.status := fn.take_turn(v_source, p_connection, p_consumer);
    END IF;
    IF p_max_in_flight > 0 AND p_claimed.status = 'ok' THEN
        p_wanted := least(p_wanted, fn.room_in_flight(v_source, p_max_in_flight));
        p_claimed.status := CASE WHEN p_wanted > 0 THEN 'ok' ELSE 'full' END;
    END IF;
    IF p_claimed.status <> 'ok' THEN
        RETURN p_claimed;
    END IF;

    -- While this waited for the lock, a message before the floors may have become ready again.
    IF NOT p_claims.exact[p_n] THEN
        SELECT fn.snapshot(), places INTO p_claimed.seen, p_claimed.floors FROM fn.first_places(v_source, p_claimed.seen, p_claimed.floors, v_now);
        IF p_claimed.floors IS NULL THEN
            RETURN p_claimed;
        END IF;
    END IF;
    IF p_max_in_flight = 1 AND fn.overtakes(v_source, coalesce(p_claimed.seen, p_claims.seens[p_n]::pg_snapshot),
        coalesce(p_claimed.floors[1], (p_claims.places[p_n]::bigint[])[1]))
    THEN
        p_claimed.status := 'blocked';
        RETURN p_claimed;
    END IF;
    -- A late ack or release by the last consumer locks rows that are ready again, and may leave them so.
    IF p_exclusive AND p_claims.held_nonces[p_n] IS NULL AND NOT fn.lock_in_order(v_source,
        CASE WHEN p_claims.exact[p_n] THEN p_claims.places[p_n]::bigint[] ELSE p_claimed.floors END, p_claims.exact[p_n], p_wanted, v_now)
    THEN
        p_claimed.status := 'blocked';
        RETURN p_claimed;
    END IF;
    IF p_max_rate = 0 THEN
        RETURN fn.lock_claim(p_claims, p_n, p_claimed, p_wanted);
    END IF;

    v_credit := fn.rate_credit(v_source, p_max_rate, v_now);
    IF v_credit >= 1 THEN
        p_claimed := fn.lock_claim(p_claims, p_n, p_claimed, least(p_wanted, floor(v_credit))::integer);
        IF (p_claimed.locked).row_ids IS NOT NULL THEN
            v_credit := v_credit - cardinality((p_claimed.locked).row_ids);
            PERFORM fn.keep_credit(v_source, p_max_rate, v_now, v_credit);
        END IF;
    END IF;
    IF v_credit < 1 THEN
        p_claimed.status := 'throttled';
        p_claimed.wait_ms := 1000 * (1 - v_credit) / p_max_rate;
    END IF;
    RETURN p_claimed;
END $$;

-- Serves a batch's claims from ready rows. Each lease uses the next of p_nonces, and spent says
-- how many were used. statuses, seens, floors, waits and takens have an entry for each claim.
-- A claim takes nothing, and is told to try again, if it wants more nonces than are left, or if
-- one of its shares is for a connection that has ended. lost has those connections.
--
-- Starting a statement costs more than a few rows do, so only the locking is done claim by claim.
CREATE FUNCTION fn.claim(p_claims fn.claim_columns, p_shares fn.share_columns, p_nonces bigint[],
    OUT statuses text[], OUT seens text[], OUT floors text[], OUT waits float8[], OUT takens integer[], OUT lost bigint[],
    OUT spent integer, OUT leases fn.leases[])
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
    v_wanted integer;
    v_share integer; -- a claim's first
BEGIN
    spent := 0;
    IF p_shares.connections IS NOT NULL THEN
        SELECT array_agg(u.id) INTO lost FROM unnest(p_shares.connections) u (id)
        WHERE u.id IS NOT NULL AND (SELECT true FROM connections WHERE id = u.id) IS NULL;
    END IF;
    FOR v_claim IN
        SELECT c.n::integer, c.source_id, c.exact, s.max_in_flight, s.max_rate, s.exclusive,
            CASE WHEN s.paused IS NULL THEN 'stale' WHEN s.paused THEN 'paused' ELSE 'ok' END AS status,
            CASE WHEN NOT s.paused AND NOT c.exact THEN (SELECT fn.snapshot()) END AS seen,
            CASE WHEN NOT s.paused AND NOT c.exact THEN (
                SELECT places FROM fn.first_places(c.source_id, c.seen::pg_snapshot, c.places::bigint[], v_now)) END AS floors
        FROM unnest(p_claims.sources, p_claims.versions, p_claims.seens, p_claims.places, p_claims.exact)
            WITH ORDINALITY c (source_id, version, seen, places, exact, n)
        LEFT JOIN LATERAL (
            SELECT paused, max_in_flight, max_rate, exclusive FROM sources WHERE id = c.source_id AND version = c.version OFFSET 0) s ON true
    LOOP
        v_n := v_claim.n;
        v_claimed := ROW(v_claim.status, v_claim.seen, v_claim.floors, NULL, NULL);
        v_wanted := p_claims.first_slots[v_n + 1] - p_claims.first_slots[v_n];
        v_share := width_bucket(p_claims.first_slots[v_n], p_shares.first_slots);
        takens[v_n] := 0;
        IF lost && p_shares.connections[v_share : width_bucket(p_claims.first_slots[v_n + 1] - 1, p_shares.first_slots)] THEN
            v_claimed.status := 'more';
        ELSIF v_claim.status <> 'ok' OR (v_claim.floors IS NULL AND NOT v_claim.exact AND NOT v_claim.exclusive) THEN
            NULL;
        ELSIF v_wanted > cardinality(p_nonces) - spent THEN
            v_claimed.status := 'more';
        ELSE
            -- A transaction does not skip its own locks, so a second claim would take the same rows.
            IF v_claim.source_id = ANY (v_unwritten) THEN
                PERFORM fn.lease_ready(leases[v_written + 1:], p_shares);
                v_written := cardinality(leases);
                v_unwritten := NULL;
            END IF;
            IF v_claim.max_in_flight > 0 OR v_claim.max_rate > 0 OR v_claim.exclusive THEN
                v_claimed := fn.lock_gated_claim(p_claims, v_n, v_claimed, v_wanted,
                    v_claim.max_in_flight, v_claim.max_rate, v_claim.exclusive, p_shares.connections[v_share], p_shares.consumers[v_share]);
            ELSE
                v_claimed := fn.lock_claim(p_claims, v_n, v_claimed, v_wanted);
            END IF;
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
        waits[v_n] := coalesce(v_claimed.wait_ms, 0);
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
