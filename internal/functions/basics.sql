-- Settings, units and names that the other files use.

-- The settings that every function here expects. A gateway makes them once for each
-- connection, or behind a pooler for each transaction.
CREATE FUNCTION fn.configure(p_local boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('search_path', 'postern_store, pg_temp', p_local),
        set_config('plan_cache_mode', 'force_generic_plan', p_local),
        set_config('enable_seqscan', 'off', p_local),
        set_config('enable_bitmapscan', 'off', p_local),
        set_config('enable_hashjoin', 'off', p_local),
        set_config('enable_mergejoin', 'off', p_local),
        -- Where statistics say that a table has no rows, all its indexes cost the same but for their
        -- heights. This makes a level too cheap to outweigh the ORDER BY that names the right one.
        set_config('cpu_operator_cost', '0.0001', p_local),
        set_config('max_parallel_workers_per_gather', '0', p_local),
        set_config('jit', 'off', p_local),
        set_config('lock_timeout', '2s', p_local),
        -- A warning is all that tells of a commit which has stopped waiting for its standby.
        set_config('client_min_messages', 'warning', p_local),
        -- Frees the locks of a gateway that has stopped between two round trips.
        set_config('idle_in_transaction_session_timeout', '5s', p_local);
END $$;

CREATE FUNCTION fn.millis(ms float8) RETURNS interval
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ms * interval '1 millisecond';

-- The twin of core.MessageID.String, and the expression of the index messages_by_id.
CREATE FUNCTION fn.message_id(id bigint) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'ID:' || lpad(to_hex(id), 16, '0');

-- Stored beside transaction ids, which mean nothing where this number is another: see the view
-- home. Format 1 stored the system identifier, so that stands until the tables are next copied.
-- IMMUTABLE so that each plan works it out once.
CREATE FUNCTION fn.cluster_id() RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN id = (SELECT home FROM postern_store.format_1) THEN system_identifier ELSE id END FROM postern_store.home
$$;

-- Changes when the database is restored or fails over.
CREATE FUNCTION fn.lineage() RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN hashtextextended(left(pg_walfile_name(pg_current_wal_lsn()), 8), fn.cluster_id());
EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR object_not_in_prerequisite_state OR undefined_function THEN
    -- Aurora does not tell its timeline, so there any restart must be taken for a failover.
    RETURN hashtextextended(extract(epoch FROM pg_postmaster_start_time())::text, fn.cluster_id());
END $$;

-- The key of an advisory lock, unlikely to meet one of the application's.
CREATE FUNCTION fn.lock_key(purpose text, id bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended('postern ' || purpose, id);

-- A block is 1,024 consecutive message ids. No journal entry or run spans two.
CREATE FUNCTION fn.block_of(id bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN id >> 10;

CREATE FUNCTION fn.block_start(block bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN block << 10;

-- A place is a ready delivery's sort key: its priority in the high bits, the highest
-- first, and its message's id in the low 59. The column deliveries.place is the same.
CREATE FUNCTION fn.place_of(priority integer, id bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ((9 - priority)::bigint << 59) | id;

-- The last place that has the same priority as this one.
CREATE FUNCTION fn.priority_end(place bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN place | ((1::bigint << 59) - 1);

-- The keys of a message as a source's deliveries carry them, so that a look-up in the
-- key index stays within the source.
CREATE FUNCTION fn.source_keys(keys bigint[], source_id bigint) RETURNS TABLE (key bigint)
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT unnest(keys) # source_id
$$;

-- How far ahead gateways know what falls due. The twin of upkeep.horizon.
CREATE FUNCTION fn.timer_horizon() RETURNS interval
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN interval '10 seconds';

-- The most bytes of messages that one claim takes. A response may hold 32 MiB, and base64 makes 4 bytes of 3.
CREATE FUNCTION fn.max_response_bytes() RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 24 << 20;

-- Refuses a call, with the HTTP status that the same fault would get.
CREATE FUNCTION fn.refuse(p_status integer, p_format text, VARIADIC p_values text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE USING ERRCODE = 'PT' || p_status, MESSAGE = format(p_format, VARIADIC p_values);
END $$;

-- Ends gateways' transactions that hold locks while the rest of a round trip fails to
-- arrive. PostgreSQL counts those as active, so its idle timeout does not apply.
CREATE FUNCTION fn.end_stalled() RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT count(pg_terminate_backend(a.pid)) FROM pg_stat_get_activity(NULL) a
        WHERE a.state = 'active' AND a.wait_event_type = 'Client' AND a.query_start < now() - interval '4 seconds'
            AND a.datid = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND a.usesysid = (SELECT oid FROM pg_roles WHERE rolname = session_user)
            AND a.application_name = current_setting('application_name') AND strpos(a.query, 'postern_store.') > 0
            AND (a.backend_xid IS NOT NULL OR a.pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')));
END $$;
