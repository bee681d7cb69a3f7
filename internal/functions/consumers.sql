-- Who consumes from a source.

-- The consumers that gateways have lately reported. The twin of the times in broker/presence.go.
CREATE FUNCTION fn.present(p_source bigint) RETURNS TABLE (consumer text, caller text, connection_id bigint, kind text, seen_at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT p.consumer, p.caller, p.connection_id, p.kind, g.seen_at
    FROM presence p, LATERAL (SELECT seen_at FROM gateways WHERE name = p.gateway OFFSET 0) g
    WHERE p.source_id = p_source AND g.seen_at > now() - interval '4 seconds'
        AND (p.connection_id IS NULL OR (SELECT true FROM connections WHERE id = p.connection_id))
$$;

-- Everyone who waits, streams, pushes, holds a lease or is attached. Those who share a label, a
-- caller, a connection and a kind cannot be told apart, and are one row.
CREATE FUNCTION fn.consumers(p_source bigint)
RETURNS TABLE (consumer text, caller text, connection_id bigint, kind text, leased bigint, seen_at timestamptz)
LANGUAGE sql STABLE AS $$
    WITH busy AS (
        SELECT consumer, caller, connection_id, kind, sum(leased)::bigint AS leased, max(seen_at) AS seen_at FROM (
            SELECT consumer, caller, connection_id, kind, 0 AS leased, seen_at FROM fn.present(p_source)
            UNION ALL
            SELECT 'push', owner, NULL, 'push', 0, now() FROM pushes WHERE source_id = p_source AND state <> 'paused'
            UNION ALL
            (SELECT coalesce(consumer, ''), coalesce(caller, ''), connection_id, coalesce(consumer_kind, 'receive'), 1, last_delivered_at
             FROM deliveries WHERE source_id = p_source AND leased_until IS NOT NULL ORDER BY leased_until)
            UNION ALL
            SELECT coalesce(consumer, ''), coalesce(caller, ''), connection_id, 'receive', fn.run_length(runs), leased_at
            FROM runs WHERE source_id = p_source AND leased_until IS NOT NULL AND fn.run_length(runs) > 0
        ) signs GROUP BY consumer, caller, connection_id, kind
    )
    SELECT * FROM busy
    UNION ALL
    SELECT a.consumer, c.caller, c.id, 'receive', 0, c.created_at
    FROM attachments a, LATERAL (SELECT * FROM connections WHERE id = a.connection_id OFFSET 0) c
    WHERE a.source_id = p_source AND a.connection_id NOT IN (SELECT connection_id FROM busy WHERE connection_id IS NOT NULL)
$$;

-- Says how a source, or any source of a destination, is in use by anyone but p_connection, or returns
-- NULL. Consumers that have a connection count by their attachments and leases alone, since what
-- gateways report is some seconds old, and such a consumer may have detached meanwhile.
CREATE FUNCTION fn.use_of(p_id bigint, p_connection bigint) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT s.path || u.use FROM (
            SELECT id, path FROM sources WHERE id = p_id UNION ALL SELECT id, path FROM sources WHERE destination_id = p_id AND id + 0 <> p_id
        ) s, LATERAL (
            SELECT CASE
                WHEN EXISTS (SELECT FROM attachments WHERE source_id = s.id AND connection_id + 0 IS DISTINCT FROM p_connection)
                    THEN ' has an attached consumer'
                WHEN fn.leased_by_others(s.id, p_connection) THEN ' has leased messages'
                WHEN EXISTS (SELECT FROM pushes WHERE source_id = s.id) THEN ' has a push'
                WHEN EXISTS (SELECT FROM fn.present(s.id) WHERE connection_id IS NULL) THEN ' has had a consumer in the last few seconds'
            END AS use OFFSET 0) u
        WHERE u.use IS NOT NULL LIMIT 1);
END $$;

-- Takes a gateway's news of its consumers: p_added have come, and the numbers in p_removed have gone. With
-- p_whole, p_added are all that it has. Otherwise it returns false if the earlier news has been lost.
CREATE FUNCTION fn.report_presence(p_gateway text, p_whole boolean, p_added jsonb, p_removed bigint[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF p_whole THEN
        DELETE FROM gateways WHERE name = p_gateway;
        INSERT INTO gateways VALUES (p_gateway, now());
    ELSE
        UPDATE gateways SET seen_at = now() WHERE name = p_gateway;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    END IF;
    DELETE FROM presence WHERE gateway = p_gateway AND number = ANY (p_removed);
    INSERT INTO presence SELECT p_gateway, number, source_id, connection_id, consumer, caller, kind
    FROM jsonb_populate_recordset(NULL::presence, p_added);
    DELETE FROM gateways WHERE name IN (SELECT name FROM gateways WHERE seen_at < now() - interval '1 minute' FOR UPDATE SKIP LOCKED);
    RETURN true;
END $$;
