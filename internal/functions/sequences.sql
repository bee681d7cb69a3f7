-- Logical replication copies rows and leaves sequences at their start.

-- Moves a sequence that is behind p_highest, and returns whether it did. It leaps far ahead,
-- since higher ids may have been used by rows that have gone, and clients remember those.
CREATE FUNCTION fn.advance_sequence(p_sequence regclass, p_highest bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF p_highest > coalesce(pg_sequence_last_value(p_sequence), 0) THEN
        PERFORM setval(p_sequence, p_highest + (1::bigint << 32));
        RETURN true;
    END IF;
    RETURN false;
END $$;

-- Returns whether a sequence was behind the ids in the tables.
CREATE FUNCTION fn.advance_sequences() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_paths boolean;
BEGIN
    PERFORM pg_advisory_xact_lock(fn.lock_key('sequences', 0));
    v_paths := fn.advance_sequence('path_ids', greatest((SELECT max(id) FROM sources), (SELECT max(id) FROM tombstones)));
    RETURN fn.advance_sequence('message_ids', greatest(
        (SELECT id FROM messages ORDER BY fn.message_id(id) COLLATE "C" DESC LIMIT 1),
        (SELECT last_message_id FROM format_1),
        -- Every message may have been trimmed.
        CASE WHEN v_paths THEN 1 END)) OR v_paths;
END $$;
