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
    seqs         bigint[],
    -- These three may end early, or be NULL.
    connections  bigint[],
    callers      text[],
    kinds        text[] -- NULL for a receive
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
    INSERT INTO runs (source_id, first_id, last_id, leased_at, leased_until, consumer, connection_id, caller,
        message_ids, nonces, sizes, available_ats)
    SELECT source_id, message_ids[1], message_ids[cardinality(message_ids)], leased_at, leased_at + fn.millis(p_shares.lease_ms[share]),
        nullif(p_shares.consumers[share], ''), p_shares.connections[share], p_shares.callers[share], message_ids, nonces, sizes, available_ats
    FROM unnest(p_parts) WHERE as_run;
END $$;

-- The leases that are not runs, each with what its row in deliveries must say.
CREATE FUNCTION fn.single_leases(p_parts fn.leases[], p_shares fn.share_columns)
RETURNS TABLE (source_id bigint, message_id bigint, row_id tid, nonce bigint, leased_at timestamptz, leased_until timestamptz,
    consumer text, connection_id bigint, caller text, kind text, stream_id bigint, stream_seq bigint)
LANGUAGE sql STABLE AS $$
    SELECT p.source_id, u.message_id, u.row_id, u.nonce, p.leased_at, p.leased_at + fn.millis(p_shares.lease_ms[p.share]),
        nullif(p_shares.consumers[p.share], ''), p_shares.connections[p.share], p_shares.callers[p.share], p_shares.kinds[p.share],
        nullif(p_shares.streams[p.share], 0),
        CASE WHEN p_shares.streams[p.share] <> 0
            THEN p_shares.seqs[p.share] + p.first_slot - p_shares.first_slots[p.share] + u.n - 1 END
    FROM unnest(p_parts) p, unnest(p.message_ids, p.row_ids, p.nonces) WITH ORDINALITY u (message_id, row_id, nonce, n)
    WHERE NOT p.as_run
$$;

-- Leases rows that lock_claim has locked.
CREATE FUNCTION fn.lease_ready(p_parts fn.leases[], p_shares fn.share_columns) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_part fn.leases;
    v_run_rows tid[];
    v_singles boolean;
BEGIN
    FOREACH v_part IN ARRAY p_parts LOOP
        IF v_part.as_run THEN
            v_run_rows := v_run_rows || v_part.row_ids;
        ELSE
            v_singles := true;
        END IF;
    END LOOP;
    IF v_run_rows IS NOT NULL THEN
        DELETE FROM deliveries WHERE ctid = ANY (v_run_rows);
        PERFORM fn.insert_runs(p_parts, p_shares);
    END IF;
    IF v_singles THEN
        UPDATE deliveries d SET state = 'leased', nonce = l.nonce, delivery_count = d.delivery_count + 1, leased_until = l.leased_until,
            first_delivered_at = coalesce(d.first_delivered_at, l.leased_at), last_delivered_at = l.leased_at,
            consumer = l.consumer, connection_id = l.connection_id, caller = l.caller, consumer_kind = l.kind,
            follower = d.state = 'parked', stream_id = l.stream_id, stream_seq = l.stream_seq
        FROM fn.single_leases(p_parts, p_shares) l WHERE d.ctid = l.row_id;
    END IF;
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
            state, delivery_count, nonce, leased_until, first_delivered_at, last_delivered_at,
            consumer, connection_id, caller, consumer_kind, stream_id, stream_seq)
        SELECT m.id, l.source_id, l.source_id, l.leased_at, m.expires_at, m.size, m.priority,
            CASE WHEN m.keys IS NOT NULL THEN ARRAY(SELECT key FROM fn.source_keys(m.keys, l.source_id)) END,
            'leased', 1, l.nonce, l.leased_until, l.leased_at, l.leased_at, l.consumer, l.connection_id, l.caller, l.kind, l.stream_id, l.stream_seq
        FROM fn.single_leases(p_parts, p_shares) l, LATERAL (
            SELECT * FROM messages WHERE destination_id = l.source_id AND id = l.message_id OFFSET 0) m;
    END IF;
    PERFORM fn.record('arrived', v_entries);
END $$;
