-- Remembering dedup_ids and Idempotency-Keys.

-- The twin of dedupKey in pgstore.
CREATE FUNCTION fn.dedup_key(p_path text, p_dedup_id text) RETURNS uuid
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN encode(substr(sha256(convert_to('dedup ' || p_path || ' ' || p_dedup_id, 'UTF8')), 1, 16), 'hex')::uuid;

CREATE FUNCTION fn.dedup_lock(p_key uuid) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN uuid_hash_extended(p_key, 0);

-- Locks keys without waiting, and says for each whether it could. Look them up in a
-- later statement, whose snapshot includes whoever held the lock before.
CREATE FUNCTION fn.try_keys(p_keys uuid[]) RETURNS boolean[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT pg_try_advisory_xact_lock(fn.dedup_lock(key)) FROM (SELECT unnest(p_keys) AS key) k);
END $$;

-- Locks keys without waiting, and returns those that are busy or remembered, by
-- their index. The caller may insert any other.
CREATE FUNCTION fn.lock_keys(p_keys uuid[])
RETURNS TABLE (n bigint, busy boolean, message_ids bigint[], sent_at timestamptz, fingerprint bigint, answer bytea)
LANGUAGE plpgsql AS $$
DECLARE
    v_locked boolean[] := fn.try_keys(p_keys);
BEGIN
    RETURN QUERY
    WITH found AS MATERIALIZED (
        SELECT k.n, k.locked, d.* FROM unnest(p_keys, v_locked) WITH ORDINALITY k (key, locked, n)
        LEFT JOIN LATERAL (
            SELECT ctid AS row_id, *, expires_at > clock_timestamp()
                AND (destination_id IS NULL OR EXISTS (SELECT FROM destinations WHERE id = destination_id OFFSET 0)) AS valid
            FROM dedup WHERE key = k.key OFFSET 0) d ON true
        WHERE d.row_id IS NOT NULL OR NOT k.locked
    ), cleared AS (
        DELETE FROM dedup WHERE ctid = ANY (ARRAY(SELECT row_id FROM found WHERE locked AND NOT valid))
    )
    SELECT f.n, f.valid IS NOT TRUE, CASE WHEN f.message_id IS NULL THEN f.message_ids ELSE ARRAY[f.message_id] END,
        f.sent_at, f.fingerprint, f.answer
    FROM found f WHERE f.valid OR NOT f.locked;
END $$;

-- Returns the id that a dedup_id was first used for: p_message, if it is new.
CREATE FUNCTION fn.first_use(p_key uuid, p_destination bigint, p_window_ms bigint, p_message bigint, p_now timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    c_max_locks CONSTANT integer := 256;
    v_locks integer := coalesce(nullif(current_setting('postern.dedup_locks', true), ''), '0');
    v_first bigint;
BEGIN
    LOOP
        SELECT message_id INTO v_first FROM dedup WHERE key = p_key AND expires_at > p_now
            AND (SELECT true FROM destinations WHERE id = destination_id);
        EXIT WHEN FOUND;
        -- The lock lets a gateway's batch pass over this key instead of waiting for it.
        -- A bulk load goes on without, since locks come from a table of fixed size.
        IF v_locks < c_max_locks THEN
            PERFORM pg_advisory_xact_lock(fn.dedup_lock(p_key)), set_config('postern.dedup_locks', (v_locks + 1)::text, true);
        END IF;
        -- Above READ COMMITTED, a row that the snapshot hides is a serialization failure.
        INSERT INTO dedup AS old (key, destination_id, expires_at, message_id, sent_at)
        VALUES (p_key, p_destination, p_now + fn.millis(p_window_ms), p_message, p_now)
        ON CONFLICT (key) DO UPDATE SET destination_id = excluded.destination_id, expires_at = excluded.expires_at,
            message_id = excluded.message_id, sent_at = excluded.sent_at
        WHERE old.expires_at <= p_now OR (SELECT true FROM destinations WHERE id = old.destination_id) IS NULL
        RETURNING message_id INTO v_first;
        EXIT WHEN FOUND;
    END LOOP;
    PERFORM fn.wait_for_standby();
    RETURN v_first;
END $$;

CREATE FUNCTION fn.trim_dedup() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[] := ARRAY(SELECT ctid FROM dedup WHERE expires_at < now() ORDER BY expires_at LIMIT 5000 FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM dedup WHERE ctid = ANY (v_rows);
    RETURN cardinality(v_rows) = 5000;
END $$;
