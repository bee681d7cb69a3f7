-- Handing messages out.
--
-- A claim is one gateway's request to one source, divided into shares, one for each
-- consumer. The shares of a batch are laid end to end, with a slot for each message that
-- they want, so a lease's slot tells whose it is.

-- The twin of shareColumns in pgstore.
CREATE TYPE fn.share_columns AS (
    first_slots  integer[], -- with one more at the end, just beyond the last share
    lease_ms     bigint[],
    consumers    text[],
    awaited      boolean[], -- see core.Receipt.Awaited
    streams      bigint[], -- these two number the deliveries of a dups_ok stream
    seqs         bigint[]
);

-- Leases on some messages of one source, in the order of handing out.
CREATE TYPE fn.leases AS (
    source_id        bigint,
    first_slot       integer,
    share            integer, -- set by divide
    as_run           boolean,
    leased_at        timestamptz,
    message_ids      bigint[],
    sizes            integer[],
    nonces           bigint[],
    -- The rest is NULL for messages that are being stored.
    row_ids          tid[],
    delivery_counts  integer[],
    available_ats    timestamptz[]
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
-- this transaction. At a limit of 1, a message that waits for its retry keeps its slot.
CREATE FUNCTION fn.free_slots(p_source bigint, p_limit integer) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(fn.lock_key('in flight', p_source));
    RETURN p_limit - count(*) FROM (
        (SELECT FROM deliveries WHERE source_id = p_source AND leased_until IS NOT NULL ORDER BY leased_until DESC LIMIT p_limit)
        UNION ALL
        (SELECT FROM run_members WHERE source_id = p_source LIMIT p_limit)
        UNION ALL
        (SELECT FROM deliveries WHERE p_limit = 1 AND source_id = p_source
            AND state IN ('retrying', 'dead') AND state < 'dead' ORDER BY state, message_id LIMIT 1)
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
        bool_and(fresh) AND min(priority) = max(priority), coalesce(sum(size), 0), count(*) < p_wanted
    INTO v_locked.row_ids, v_locked.message_ids, v_locked.sizes, v_locked.delivery_counts, v_locked.available_ats,
        v_locked.as_run, v_bytes, exhausted
    FROM (
        SELECT d.* FROM unnest(p_places) start, LATERAL (
            SELECT ctid AS row_id, message_id, size, delivery_count, available_at, priority,
                delivery_count = 0 AND last_error IS NULL AND group_key IS NULL AS fresh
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

CREATE FUNCTION fn.slice(p fn.leases, p_from integer, p_to integer, p_share integer = NULL) RETURNS fn.leases
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(p.source_id, p.first_slot + p_from - 1, p_share, p.as_run, p.leased_at,
        p.message_ids[p_from:p_to], p.sizes[p_from:p_to], p.nonces[p_from:p_to],
        p.row_ids[p_from:p_to], p.delivery_counts[p_from:p_to], p.available_ats[p_from:p_to])::fn.leases
$$;

-- Divides a claim's leases among its shares. Those that will be runs, or are for new
-- messages, have ascending ids, and are also divided at the end of each block.
CREATE FUNCTION fn.divide(p_leases fn.leases, p_shares fn.share_columns) RETURNS fn.leases[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    c_longest_run CONSTANT integer := 256; -- its row fits a page
    v_from integer := 1;
    v_to integer;
    v_share integer;
    v_part fn.leases;
    v_parts fn.leases[];
BEGIN
    WHILE v_from <= cardinality(p_leases.message_ids) LOOP
        v_share := width_bucket(p_leases.first_slot + v_from - 1, p_shares.first_slots);
        v_to := least(p_shares.first_slots[v_share + 1] - p_leases.first_slot, CASE WHEN p_leases.as_run OR p_leases.row_ids IS NULL THEN
            least(v_from + c_longest_run - 1,
                width_bucket(fn.block_start(fn.block_of(p_leases.message_ids[v_from]) + 1) - 1, p_leases.message_ids)) END);
        v_part := fn.slice(p_leases, v_from, v_to, v_share);
        IF p_shares.awaited[v_share] THEN
            v_part.nonces := ARRAY(SELECT unnest(v_part.nonces) | 1);
        END IF;
        v_parts := array_append(v_parts, v_part);
        v_from := v_to + 1;
    END LOOP;
    RETURN v_parts;
END $$;

CREATE FUNCTION fn.insert_runs(p_parts fn.leases[], p_shares fn.share_columns) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO runs (source_id, first_id, last_id, leased_at, leased_until, consumer, message_ids, nonces, sizes, available_ats)
    SELECT source_id, message_ids[1], message_ids[cardinality(message_ids)], leased_at, leased_at + fn.millis(p_shares.lease_ms[share]),
        nullif(p_shares.consumers[share], ''), message_ids, nonces, sizes, available_ats
    FROM unnest(p_parts) WHERE as_run;
END $$;

-- The leases that are not runs, each with what its row in deliveries must say.
CREATE FUNCTION fn.single_leases(p_parts fn.leases[], p_shares fn.share_columns)
RETURNS TABLE (source_id bigint, message_id bigint, row_id tid, nonce bigint, leased_at timestamptz, leased_until timestamptz,
    consumer text, stream_id bigint, stream_seq bigint)
LANGUAGE sql STABLE AS $$
    SELECT p.source_id, u.message_id, u.row_id, u.nonce, p.leased_at, p.leased_at + fn.millis(p_shares.lease_ms[p.share]),
        nullif(p_shares.consumers[p.share], ''), nullif(p_shares.streams[p.share], 0),
        CASE WHEN p_shares.streams[p.share] <> 0
            THEN p_shares.seqs[p.share] + p.first_slot - p_shares.first_slots[p.share] + u.n - 1 END
    FROM unnest(p_parts) p, unnest(p.message_ids, p.row_ids, p.nonces) WITH ORDINALITY u (message_id, row_id, nonce, n)
    WHERE NOT p.as_run
$$;

-- Leases rows that lock_ready returned, and returns the leases by share.
CREATE FUNCTION fn.lease_ready(p_leases fn.leases, p_shares fn.share_columns) RETURNS fn.leases[]
LANGUAGE plpgsql AS $$
DECLARE
    v_parts fn.leases[] := fn.divide(p_leases, p_shares);
BEGIN
    IF p_leases.as_run THEN
        DELETE FROM deliveries WHERE ctid = ANY (p_leases.row_ids);
        PERFORM fn.insert_runs(v_parts, p_shares);
    ELSE
        UPDATE deliveries d SET state = 'leased', nonce = l.nonce, delivery_count = d.delivery_count + 1, leased_until = l.leased_until,
            first_delivered_at = coalesce(d.first_delivered_at, l.leased_at), last_delivered_at = l.leased_at,
            consumer = l.consumer, stream_id = l.stream_id, stream_seq = l.stream_seq
        FROM fn.single_leases(v_parts, p_shares) l WHERE d.ctid = l.row_id;
    END IF;
    RETURN v_parts;
END $$;

-- Gives messages that have just been stored their first deliveries, already leased.
CREATE FUNCTION fn.lease_new(p_parts fn.leases[], p_shares fn.share_columns) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_part fn.leases;
    v_entries fn.entry[];
    v_runs boolean;
    v_singles boolean;
BEGIN
    FOREACH v_part IN ARRAY p_parts LOOP
        v_entries := v_entries || fn.counted(v_part.source_id, v_part.message_ids[1], cardinality(v_part.message_ids), NULL);
        v_runs := v_runs OR v_part.as_run;
        v_singles := v_singles OR NOT v_part.as_run;
    END LOOP;
    IF v_runs THEN
        PERFORM fn.insert_runs(p_parts, p_shares);
    END IF;
    IF v_singles THEN
        INSERT INTO deliveries (message_id, source_id, destination_id, available_at, expires_at, size, priority, keys,
            state, delivery_count, nonce, leased_until, first_delivered_at, last_delivered_at, consumer, stream_id, stream_seq)
        SELECT m.id, l.source_id, l.source_id, l.leased_at, m.expires_at, m.size, m.priority,
            CASE WHEN m.keys IS NOT NULL THEN ARRAY(SELECT key FROM fn.source_keys(m.keys, l.source_id)) END,
            'leased', 1, l.nonce, l.leased_until, l.leased_at, l.leased_at, l.consumer, l.stream_id, l.stream_seq
        FROM fn.single_leases(p_parts, p_shares) l, LATERAL (
            SELECT * FROM messages WHERE destination_id = l.source_id AND id = l.message_id OFFSET 0) m;
    END IF;
    PERFORM fn.record('arrived', v_entries);
END $$;
