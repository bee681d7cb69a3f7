-- Handing messages out.
SET LOCAL search_path = postern_store, pg_temp;

-- The last place of the priority band that p_place is in.
CREATE FUNCTION band_end(p_place bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN p_place | ((1::bigint << 59) - 1);

-- Whether a row that was first in line under p_seen would now go out of turn: an
-- earlier one has become ready since, or will as soon as promote has run.
CREATE FUNCTION overtakes(p_source bigint, p_seen pg_snapshot, p_place bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM readied(p_source, p_seen) WHERE first_place < p_place) OR EXISTS (
        SELECT FROM (SELECT unnest(group_keys) AS group_key FROM promotions WHERE source_id = p_source) g, LATERAL (
            SELECT state, priority, message_id FROM deliveries
            WHERE source_id = p_source AND group_key = g.group_key
                AND (state <> 'dead' OR (SELECT group_on_dead = 'block' FROM sources WHERE id = p_source))
            ORDER BY state, message_id LIMIT 1) head
        WHERE head.state = 'parked' AND ((9 - head.priority)::bigint << 59) | head.message_id < p_place);
END $$;

-- Leases ready deliveries, in order, to takers that one gateway has waiting.
--
-- With p_places it takes those rows alone, chosen under the snapshot p_seen.
-- Otherwise it scans from p_floors: places below which, in their bands, no row was
-- ready under p_seen (a band without a floor had none at all). It returns the next
-- such pair. Starting there skips the dead index entries that an old snapshot
-- keeps from vacuum.
--
-- There is a nonce for each message wanted. Taker i gets those from p_starts[i] on.
-- status is ok, stale (the source has changed or gone), paused or full. left_over
-- says that ready rows may remain. If another transaction holds them and then rolls
-- back, nobody is woken, so the caller must look again by itself. used is how many
-- nonces it took, if it took every row that it could and newer messages may have the rest.
CREATE FUNCTION claim(
    p_source bigint, p_version uuid, p_seen pg_snapshot, p_floors bigint[], p_places bigint[],
    p_nonces bigint[], p_starts integer[], p_leases bigint[], p_consumers text[], p_streams bigint[], p_seqs bigint[],
    OUT status text, OUT seen pg_snapshot, OUT floors bigint[], OUT left_over boolean,
    OUT claimed_at timestamptz, OUT ids bigint[], OUT counts integer[], OUT used integer
)
LANGUAGE plpgsql AS $$
DECLARE
    -- An answer may hold 32 MiB, and base64 makes 4 bytes of 3.
    c_max_bytes CONSTANT bigint := 24 << 20;
    v_source record;
    v_wanted integer := cardinality(p_nonces);
    v_rows tid[];
BEGIN
    SELECT paused, max_in_flight INTO v_source FROM sources WHERE id = p_source AND version = p_version;
    status := CASE WHEN NOT FOUND THEN 'stale' WHEN v_source.paused THEN 'paused' ELSE 'ok' END;
    left_over := false;
    IF status <> 'ok' THEN
        RETURN;
    END IF;

    -- This comes before the look at the journal, so that a message that has just
    -- given up the only slot is found again at the head of the line.
    IF v_source.max_in_flight > 0 THEN
        PERFORM pg_advisory_xact_lock(lock_key('in flight', p_source));
        SELECT least(v_wanted, v_source.max_in_flight - count(*)) INTO v_wanted FROM (
            (SELECT FROM deliveries WHERE source_id = p_source AND leased_until IS NOT NULL
             ORDER BY leased_until DESC LIMIT v_source.max_in_flight)
            UNION ALL
            (SELECT FROM deliveries WHERE v_source.max_in_flight = 1 AND source_id = p_source
                AND state IN ('retrying', 'dead') AND state < 'dead' ORDER BY state, message_id LIMIT 1)
        ) taken;
        IF v_wanted <= 0 THEN
            status := 'full';
            RETURN;
        END IF;
    END IF;
    claimed_at := clock_timestamp();

    IF p_places IS NULL THEN
        SELECT pg_current_snapshot(), array_agg(head.place ORDER BY head.place) INTO seen, floors
        FROM (
            SELECT min(place) AS place FROM (
                SELECT unnest(p_floors) AS place
                UNION ALL
                SELECT first_place FROM readied(p_source, p_seen)
            ) known GROUP BY place >> 59
        ) band, LATERAL (
            SELECT place FROM deliveries
            WHERE source_id = p_source AND place BETWEEN band.place AND band_end(band.place)
                AND (expires_at IS NULL OR expires_at > claimed_at)
            ORDER BY place LIMIT 1
        ) head;
        IF floors IS NULL THEN
            used := CASE WHEN v_source.max_in_flight = 0 THEN 0 END;
            RETURN;
        END IF;
    END IF;
    IF v_source.max_in_flight = 1 AND overtakes(p_source, coalesce(seen, p_seen), (coalesce(p_places, floors))[1]) THEN
        left_over := true;
        RETURN;
    END IF;

    SELECT array_agg(row_id) FILTER (WHERE n = 1 OR bytes <= c_max_bytes),
        CASE WHEN p_places IS NULL AND v_source.max_in_flight = 0 AND count(*) < v_wanted
            AND coalesce(max(bytes), 0) <= c_max_bytes THEN count(*) END
    INTO v_rows, used FROM (
        SELECT row_id, row_number() OVER so_far AS n, sum(size) OVER so_far AS bytes FROM (
            SELECT d.* FROM unnest(coalesce(p_places, floors)) start, LATERAL (
                SELECT ctid AS row_id, size FROM deliveries
                WHERE source_id = p_source
                    AND place BETWEEN start AND CASE WHEN p_places IS NULL THEN band_end(start) ELSE start END
                    AND (expires_at IS NULL OR expires_at > claimed_at)
                ORDER BY place FOR UPDATE SKIP LOCKED
            ) d LIMIT v_wanted
        ) locked WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
    ) sized;
    left_over := true;
    IF v_rows IS NULL THEN
        RETURN;
    END IF;

    -- A lease must not seem to begin before whatever made its row ready.
    claimed_at := clock_timestamp();
    WITH leased AS (
        UPDATE deliveries d SET state = 'leased', nonce = p_nonces[r.n], delivery_count = d.delivery_count + 1,
            leased_until = claimed_at + millis(p_leases[r.taker]),
            first_delivered_at = coalesce(d.first_delivered_at, claimed_at), last_delivered_at = claimed_at,
            consumer = nullif(p_consumers[r.taker], ''), stream_id = nullif(p_streams[r.taker], 0),
            stream_seq = CASE WHEN p_streams[r.taker] <> 0 THEN p_seqs[r.taker] + r.n - p_starts[r.taker] END
        FROM (SELECT row_id, n::integer, width_bucket(n::integer, p_starts) AS taker
              FROM unnest(v_rows) WITH ORDINALITY u (row_id, n)) r
        WHERE d.ctid = r.row_id
        RETURNING r.n, d.message_id, d.delivery_count
    )
    SELECT array_agg(message_id), array_agg(delivery_count) INTO ids, counts FROM (SELECT * FROM leased ORDER BY n) l;

    IF cardinality(ids) < v_wanted AND p_places IS NULL THEN
        left_over := EXISTS (
            SELECT FROM unnest(floors) start, LATERAL (
                SELECT FROM deliveries WHERE source_id = p_source AND place BETWEEN start AND band_end(start)
                    AND (expires_at IS NULL OR expires_at > claimed_at)
                ORDER BY place LIMIT 1) d);
    END IF;
END $$;

-- A source's unfinished deliveries as users see them, each kind counted up to p_limit.
CREATE FUNCTION count_deliveries(p_source bigint, p_limit bigint,
    OUT ready bigint, OUT scheduled bigint, OUT leased bigint, OUT dead bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT count(*) FILTER (WHERE kind = 'ready'), count(*) FILTER (WHERE kind = 'scheduled'),
        count(*) FILTER (WHERE kind = 'leased'), count(*) FILTER (WHERE kind = 'dead')
    INTO ready, scheduled, leased, dead
    FROM (
        (SELECT 'ready'::delivery_state AS kind FROM deliveries
         WHERE source_id = p_source AND place IS NOT NULL AND (expires_at IS NULL OR expires_at > now())
         ORDER BY place LIMIT p_limit)
        UNION ALL
        (SELECT 'leased' FROM deliveries WHERE source_id = p_source AND leased_until IS NOT NULL
         ORDER BY leased_until LIMIT p_limit)
        UNION ALL
        SELECT d.kind FROM (VALUES ('scheduled'::delivery_state), ('retrying'), ('dead'), ('parked')) s (state), LATERAL (
            SELECT CASE WHEN state = 'dead' THEN 'dead' WHEN state = 'parked' AND available_at <= now() THEN 'ready'
                ELSE 'scheduled' END::delivery_state AS kind
            FROM deliveries
            WHERE source_id = p_source AND state = s.state AND state IN ('scheduled', 'retrying', 'dead', 'parked')
                AND (state = 'dead' OR expires_at IS NULL OR expires_at > now())
            ORDER BY state, message_id LIMIT p_limit) d
    ) counted;
END $$;

-- Gives a head to each group in promotions that has none. Whatever parks a row or
-- ends a head adds to promotions in the same transaction, so the later of any two
-- such changes is looked at when both are visible. Returns whether more may be left.
CREATE FUNCTION promote() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz;
    v_taken tid[];
    v_heads tid[];
    v_rows deliveries[];
BEGIN
    PERFORM pg_advisory_xact_lock(lock_key('promote', 0));
    v_taken := ARRAY(SELECT ctid FROM promotions LIMIT 200);
    WITH taken AS (DELETE FROM promotions WHERE ctid = ANY (v_taken) RETURNING *)
    SELECT array_agg(head.row_id) INTO v_heads
    FROM (
        SELECT DISTINCT t.source_id, unnest(t.group_keys) AS group_key,
            CASE s.group_on_dead WHEN 'block' THEN 'dead' ELSE 'leased' END::delivery_state AS holding
        FROM taken t, LATERAL (SELECT group_on_dead FROM sources WHERE id = t.source_id OFFSET 0) s
    ) g, LATERAL (
        SELECT ctid AS row_id FROM deliveries
        WHERE source_id = g.source_id AND group_key = g.group_key AND state > 'dead' AND (
            SELECT false FROM deliveries
            WHERE source_id = g.source_id AND group_key = g.group_key AND state <= g.holding
            ORDER BY state LIMIT 1) IS NULL
        ORDER BY state, message_id LIMIT 1 FOR UPDATE
    ) head;

    IF v_heads IS NOT NULL THEN
        v_now := clock_timestamp();
        WITH promoted AS (
            UPDATE deliveries d
            SET state = CASE WHEN available_at > v_now THEN 'scheduled' ELSE 'ready' END::delivery_state,
                due_at = CASE WHEN available_at > v_now THEN available_at END
            WHERE ctid = ANY (v_heads) RETURNING d
        )
        SELECT array_agg(d) INTO v_rows FROM promoted;
        PERFORM announce('moved', v_rows);
    END IF;
    RETURN cardinality(v_taken) = 200;
END $$;

UPDATE postern_store.schema_migrations SET dirty = false;
