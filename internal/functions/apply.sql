-- The hot path: the sends and claims of one batch. pgstore/apply.go is the caller.

-- The twin of sendColumns in pgstore. A send is one call's messages for one destination.
CREATE TYPE fn.send_columns AS (
    paths         text[], -- the batch's distinct destinations
    destinations  integer[], -- for each send, an index of paths
    firsts        integer[], -- the index of each send's first message, and one more at the end
    keys          uuid[], -- see dedup_key
    fingerprints  bigint[],
    validated     integer, -- so many of the first sends have been checked already, in this transaction
    max_cost      integer, -- sends to topics whose fan_out_cost is higher are left out
    max_fan_out   integer -- see check_fan_out; NULL if it cannot be reached
);

-- The twin of claimColumns in pgstore.
CREATE TYPE fn.claim_columns AS (
    sources      bigint[],
    versions     uuid[], -- of the settings that the gateway knows
    seens        text[], -- with places, a cursor (see first_places)
    places       text[], -- array literals
    exact        boolean[], -- places are the very rows to take, chosen under the snapshot
    as_runs      boolean[],
    first_slots  integer[], -- with one more at the end
    -- These two index the new messages that it may take, which are all of its queue's, have one
    -- priority, and have no group and no delay. If there are none, last_new is below first_new.
    first_new    integer[],
    last_new     integer[]
);

-- What came of one claim. status is ok, stale (the source has changed or gone), paused,
-- full (at its max_in_flight), more (another claim at once may get more) or blocked
-- (other transactions have locked what is left, and wake nobody if they roll back).
CREATE TYPE fn.claimed AS (
    status  text,
    seen    pg_snapshot, -- with floors, the next cursor; NULL to keep the last
    floors  bigint[],
    taken   integer,
    leases  fn.leases[]
);

-- Serves claim number p_n from ready rows. p_claimed has the source's first places.
CREATE FUNCTION fn.claim(
    p_claims fn.claim_columns, p_n integer, p_claimed fn.claimed, p_max_in_flight integer,
    p_shares fn.share_columns, p_nonces bigint[]
) RETURNS fn.claimed
LANGUAGE plpgsql AS $$
DECLARE
    v_source bigint := p_claims.sources[p_n];
    v_exact boolean := p_claims.exact[p_n];
    v_wanted integer := p_claims.first_slots[p_n + 1] - p_claims.first_slots[p_n];
    v_places bigint[] := CASE WHEN v_exact THEN p_claims.places[p_n]::bigint[] ELSE p_claimed.floors END;
    v_now timestamptz := clock_timestamp();
    v_found record;
    v_leases fn.leases;
BEGIN
    IF p_max_in_flight > 0 THEN
        v_wanted := least(v_wanted, fn.free_slots(v_source, p_max_in_flight));
        IF v_wanted <= 0 THEN
            p_claimed.status := 'full';
            RETURN p_claimed;
        END IF;
        -- A message that has just given up the only slot must be found first again.
        IF NOT v_exact THEN
            SELECT fn.snapshot(), places, places INTO p_claimed.seen, p_claimed.floors, v_places
            FROM fn.first_places(v_source, p_claimed.seen, p_claimed.floors, v_now);
        END IF;
        IF p_max_in_flight = 1 AND fn.overtakes(v_source, coalesce(p_claimed.seen, p_claims.seens[p_n]::pg_snapshot), v_places[1]) THEN
            p_claimed.status := 'blocked';
            RETURN p_claimed;
        END IF;
    END IF;
    -- The batch has as many nonces as it may take leases.
    IF cardinality(p_nonces) < v_wanted THEN
        p_claimed.status := 'more';
        RETURN p_claimed;
    END IF;

    v_found := fn.lock_ready(v_source, v_places, v_exact, v_wanted, v_now);
    v_leases := v_found.locked;
    IF v_leases.row_ids IS NOT NULL THEN
        p_claimed.taken := cardinality(v_leases.row_ids);
        v_leases.first_slot := p_claims.first_slots[p_n];
        v_leases.nonces := p_nonces[:p_claimed.taken];
        v_leases.as_run := v_leases.as_run AND p_claims.as_runs[p_n];
        -- A lease must not seem to begin before whatever made its row ready.
        v_leases.leased_at := clock_timestamp();
        p_claimed.leases := fn.lease_ready(v_leases, p_shares);
    END IF;
    IF NOT v_found.exhausted THEN
        p_claimed.status := 'more';
    ELSIF NOT v_exact AND (SELECT places FROM fn.first_places(v_source, NULL, v_places, v_now)) IS NOT NULL THEN
        p_claimed.status := 'blocked';
    END IF;
    RETURN p_claimed;
END $$;

-- Decides each send: stored, missing, refused (over its quota), costly (see max_cost), or
-- used (its key is busy or has been seen, so the gateway must look more closely).
CREATE FUNCTION fn.admit(p_sends fn.send_columns, p_found fn.destination_columns, OUT statuses text[], OUT message_to integer[])
LANGUAGE plpgsql AS $$
DECLARE
    v_locked boolean[];
    v_used boolean[];
    v_to integer;
    v_status text;
BEGIN
    IF p_sends.keys IS NOT NULL THEN
        v_locked := fn.try_keys(p_sends.keys);
        v_used := ARRAY(
            SELECT NOT k.locked OR (SELECT true FROM dedup WHERE key = k.key) IS NOT NULL
            FROM (SELECT unnest(p_sends.keys) AS key, unnest(v_locked) AS locked) k);
    END IF;
    FOR n IN 1 .. cardinality(p_sends.destinations) LOOP
        v_to := p_sends.destinations[n];
        v_status := CASE
            WHEN v_used[n] THEN 'used'
            WHEN p_found.ids[v_to] IS NULL THEN 'missing'
            WHEN n <= p_sends.validated THEN 'stored'
            WHEN p_found.refusals[v_to] IS NOT NULL THEN 'refused'
            WHEN p_found.costs[v_to] > p_sends.max_cost THEN 'costly'
            ELSE 'stored' END;
        statuses[n] := v_status;
        message_to := message_to || array_fill(CASE WHEN v_status = 'stored' THEN v_to ELSE 0 END,
            ARRAY[p_sends.firsts[n + 1] - p_sends.firsts[n]]);
    END LOOP;
END $$;

-- Serves claims from ready rows, stores sends, and leases the new messages to the claims
-- that have slots left. ids and stored_at are NULL unless a send has been validated.
--
-- The lease arrays are laid end to end: lease_lengths says how many belong to each of
-- lease_shares, and began at each of lease_times.
CREATE FUNCTION fn.apply(
    p_sends fn.send_columns, p_messages fn.message_columns, p_claims fn.claim_columns, p_shares fn.share_columns,
    p_nonces bigint[], INOUT ids bigint[], INOUT stored_at timestamptz,
    OUT send_statuses text[], OUT destination_ids bigint[], OUT refusals text[], OUT ttls bigint[],
    OUT claim_statuses text[], OUT seens text[], OUT floors text[],
    OUT lease_shares integer[], OUT lease_lengths integer[], OUT lease_times timestamptz[],
    OUT lease_ids bigint[], OUT lease_nonces bigint[], OUT lease_sizes integer[], OUT lease_counts integer[]
)
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_found fn.destination_columns;
    v_admitted record;
    v_to integer[];
    v_claim record;
    v_claimed fn.claimed;
    v_spent integer := 0; -- nonces
    v_queue integer; -- an index of p_sends.paths
    v_next integer[]; -- by v_queue, the first new message that no claim has taken
    v_first integer;
    v_last integer;
    v_ready fn.leases[];
    v_new fn.leases[];
    v_part fn.leases;
    v_leased int8multirange := '{}';
    v_unrouted fn.envelope[];
    v_short fn.entry[];
BEGIN
    IF p_sends.paths IS NOT NULL THEN
        v_found := fn.find_destinations(p_sends.paths, p_sends.max_cost);
        v_admitted := fn.admit(p_sends, v_found);
        v_to := v_admitted.message_to;
        IF p_sends.max_fan_out IS NOT NULL THEN
            PERFORM fn.check_fan_out(p_messages, v_to, v_found, p_sends.max_fan_out);
        END IF;
        ids := coalesce(ids, fn.next_message_ids(cardinality(v_to)));
        stored_at := coalesce(stored_at, v_now);
    END IF;

    IF p_claims.sources IS NOT NULL THEN
        FOR v_claim IN
            SELECT c.n::integer, c.source_id, s.max_in_flight,
                CASE WHEN s.paused IS NULL THEN 'stale' WHEN s.paused THEN 'paused' ELSE 'ok' END AS status,
                CASE WHEN NOT s.paused AND NOT c.exact THEN (SELECT fn.snapshot()) END AS seen,
                CASE WHEN NOT s.paused AND NOT c.exact THEN (
                    SELECT places FROM fn.first_places(c.source_id, c.seen::pg_snapshot, c.places::bigint[], v_now)) END AS floors,
                c.exact
            FROM unnest(p_claims.sources, p_claims.versions, p_claims.seens, p_claims.places, p_claims.exact)
                WITH ORDINALITY c (source_id, version, seen, places, exact, n)
            LEFT JOIN LATERAL (SELECT paused, max_in_flight FROM sources WHERE id = c.source_id AND version = c.version OFFSET 0) s ON true
        LOOP
            v_claimed := ROW(v_claim.status, v_claim.seen, v_claim.floors, 0, NULL);
            IF v_claim.status = 'ok' AND (v_claim.floors IS NOT NULL OR v_claim.exact) THEN
                v_claimed := fn.claim(p_claims, v_claim.n, v_claimed, v_claim.max_in_flight, p_shares, p_nonces[v_spent + 1:]);
                v_ready := v_ready || v_claimed.leases;
                v_spent := v_spent + v_claimed.taken;
            END IF;

            -- Only a claim that has taken all the older messages it could may have new ones.
            v_queue := v_to[p_claims.first_new[v_claim.n]];
            v_first := coalesce(v_next[v_queue], p_claims.first_new[v_claim.n]);
            IF v_claimed.status IN ('ok', 'blocked') AND v_claim.max_in_flight = 0 AND v_found.ids[v_queue] = v_claim.source_id
                AND 0 <> ALL (v_to[v_first : p_claims.last_new[v_claim.n]])
            THEN
                v_last := least(p_claims.last_new[v_claim.n], v_first - 1 + least(cardinality(p_nonces) - v_spent,
                    p_claims.first_slots[v_claim.n + 1] - p_claims.first_slots[v_claim.n] - v_claimed.taken));
                IF v_last >= v_first THEN
                    v_new := v_new || fn.divide(ROW(v_claim.source_id, p_claims.first_slots[v_claim.n] + v_claimed.taken, NULL,
                        p_claims.as_runs[v_claim.n], stored_at, ids[v_first:v_last], p_messages.sizes[v_first:v_last],
                        p_nonces[v_spent + 1 : v_spent + 1 + v_last - v_first], NULL, NULL, NULL), p_shares);
                    v_leased := v_leased + int8multirange(int8range(ids[v_first], ids[v_last] + 1));
                    v_spent := v_spent + 1 + v_last - v_first;
                    v_next[v_queue] := v_last + 1;
                END IF;
            END IF;
            claim_statuses[v_claim.n] := v_claimed.status;
            seens[v_claim.n] := v_claimed.seen;
            floors[v_claim.n] := coalesce(v_claimed.floors, '{}');
        END LOOP;
    END IF;

    IF p_sends.paths IS NOT NULL THEN
        v_unrouted := fn.store(p_messages, ids, v_to, v_found, stored_at, v_leased);
        IF v_new IS NOT NULL THEN
            PERFORM fn.lease_new(v_new, p_shares);
        END IF;
        IF v_unrouted IS NOT NULL THEN
            PERFORM fn.route(v_unrouted, stored_at);
        END IF;
        send_statuses := v_admitted.statuses;
        destination_ids := v_found.ids;
        refusals := v_found.refusals;
        ttls := v_found.ttls;
        IF p_sends.keys IS NOT NULL THEN
            INSERT INTO dedup (key, destination_id, expires_at, sent_at, fingerprint, message_ids)
            SELECT s.key, v_found.ids[s.destination], stored_at + fn.millis(v_found.dedup_windows[s.destination]), stored_at, s.fingerprint,
                ids[p_sends.firsts[s.n] : p_sends.firsts[s.n + 1] - 1]
            FROM unnest(p_sends.keys, p_sends.fingerprints, p_sends.destinations, send_statuses)
                WITH ORDINALITY s (key, fingerprint, destination, status, n)
            WHERE s.key IS NOT NULL AND s.status = 'stored' AND v_found.dedup_windows[s.destination] > 0;
        END IF;
    END IF;

    FOREACH v_part IN ARRAY coalesce(v_ready || v_new, '{}') LOOP
        lease_shares := lease_shares || v_part.share;
        lease_lengths := lease_lengths || cardinality(v_part.nonces);
        lease_times := lease_times || v_part.leased_at;
        lease_ids := lease_ids || v_part.message_ids;
        lease_nonces := lease_nonces || v_part.nonces;
        lease_sizes := lease_sizes || v_part.sizes;
        lease_counts := lease_counts || coalesce(v_part.delivery_counts, array_fill(1, ARRAY[cardinality(v_part.nonces)]));
        -- Gateways find longer leases by looking ahead.
        IF fn.millis(p_shares.lease_ms[v_part.share]) <= fn.timer_horizon() THEN
            v_short := v_short || fn.counted(v_part.source_id, NULL, 0, v_part.leased_at + fn.millis(p_shares.lease_ms[v_part.share]));
        END IF;
    END LOOP;
    IF v_short IS NOT NULL THEN
        PERFORM fn.record('arrived', v_short);
    END IF;
END $$;
