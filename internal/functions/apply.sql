-- The hot path: the sends and claims of one batch. pgstore/apply.go is the caller.

-- The twin of sendColumns in pgstore. A send is one call's messages for one destination.
CREATE TYPE fn.send_columns AS (
    paths         text[], -- the batch's distinct destinations
    destinations  integer[], -- for each send, an index of paths
    firsts        integer[], -- the index of each send's first message, and one more at the end
    keys          uuid[], -- see dedup_key
    fingerprints  bigint[],
    least_windows bigint[], -- a key is remembered this long, if its destination's window is shorter
    validated     integer, -- so many of the first sends have been checked already, in this transaction
    max_cost      integer, -- sends to topics whose fan_out_cost is higher are left out
    max_fan_out   integer -- see check_fan_out; NULL if it cannot be reached
);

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
    OUT claim_statuses text[], OUT seens text[], OUT floors text[], OUT waits float8[], OUT lost_connections bigint[],
    OUT lease_shares integer[], OUT lease_lengths integer[], OUT lease_times timestamptz[],
    OUT lease_ids bigint[], OUT lease_nonces bigint[], OUT lease_sizes integer[], OUT lease_counts integer[]
)
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_found fn.destination_columns;
    v_admitted record;
    v_to integer[];
    v_claimed record;
    v_spent integer; -- nonces
    v_slot integer; -- a claim's first free one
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
        v_claimed := fn.claim(p_claims, p_shares, p_nonces);
        claim_statuses := v_claimed.statuses;
        seens := v_claimed.seens;
        floors := v_claimed.floors;
        waits := v_claimed.waits;
        lost_connections := v_claimed.lost;
        v_ready := v_claimed.leases;
        v_spent := v_claimed.spent;
        FOR n IN 1 .. cardinality(claim_statuses) LOOP
            -- Only a claim that has taken all the older messages it could may have new ones.
            CONTINUE WHEN p_claims.last_new[n] < p_claims.first_new[n] OR claim_statuses[n] NOT IN ('ok', 'blocked');
            v_queue := v_to[p_claims.first_new[n]];
            v_first := coalesce(v_next[v_queue], p_claims.first_new[n]);
            v_slot := p_claims.first_slots[n] + v_claimed.takens[n];
            v_last := least(p_claims.last_new[n], v_first - 1 + least(cardinality(p_nonces) - v_spent, p_claims.first_slots[n + 1] - v_slot));
            IF v_last >= v_first AND v_found.ids[v_queue] = p_claims.sources[n] AND 0 <> ALL (v_to[v_first : p_claims.last_new[n]]) THEN
                v_new := v_new || fn.divide(ROW(p_claims.sources[n], v_slot, NULL, p_claims.as_runs[n], stored_at,
                    ids[v_first:v_last], p_messages.sizes[v_first:v_last], p_nonces[v_spent + 1 : v_spent + 1 + v_last - v_first],
                    NULL, NULL, NULL), p_shares);
                v_leased := v_leased + int8multirange(int8range(ids[v_first], ids[v_last] + 1));
                v_spent := v_spent + 1 + v_last - v_first;
                v_next[v_queue] := v_last + 1;
            END IF;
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
            SELECT s.key, v_found.ids[s.destination], stored_at + fn.millis(w.ms), stored_at, s.fingerprint,
                ids[p_sends.firsts[s.n] : p_sends.firsts[s.n + 1] - 1]
            FROM unnest(p_sends.keys, p_sends.fingerprints, p_sends.least_windows, p_sends.destinations, send_statuses)
                WITH ORDINALITY s (key, fingerprint, least_window, destination, status, n),
                LATERAL (SELECT greatest(v_found.dedup_windows[s.destination], s.least_window) AS ms) w
            WHERE s.key IS NOT NULL AND s.status = 'stored' AND w.ms > 0;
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
