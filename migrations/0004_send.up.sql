-- Storing messages and giving them to sources.
SET LOCAL search_path = postern_store, pg_temp;

-- As much of a stored message as fan_out needs.
CREATE TYPE envelope AS (
    id bigint, destination_id bigint, deliver_at timestamptz, expires_at timestamptz,
    size integer, priority smallint, topic boolean, group_id text, keys bigint[]
);

-- Whether a stored message meets a compiled selector. The twin of core.Message.Lookup.
CREATE FUNCTION message_matches(p_program jsonb, m messages) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT selector_matches(p_program, m.properties, json_strip_nulls(json_build_object(
        'JMSDeliveryMode', CASE WHEN m.persistent THEN 'PERSISTENT' ELSE 'NON_PERSISTENT' END,
        'JMSPriority', m.priority, 'JMSTimestamp', floor(extract(epoch FROM m.sent_at) * 1000)::bigint,
        'JMSMessageID', message_id(m.id), 'JMSCorrelationID', m.correlation_id, 'JMSType', m.type,
        'JMSXGroupID', m.group_id, 'JMSXUserID', m.sender)))
$$;

-- Adds a delivery of each message to the source at the same index of p_sources.
CREATE FUNCTION deliver(p_messages envelope[], p_sources bigint[], p_now timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_rows deliveries[];
BEGIN
    WITH added AS (
        INSERT INTO deliveries AS d (message_id, source_id, destination_id, available_at, expires_at,
            size, priority, group_key, state, due_at, keys)
        SELECT m.id, m.source_id, m.destination_id, greatest(m.deliver_at, p_now), m.expires_at,
            m.size, m.priority, m.group_key,
            CASE WHEN m.group_key IS NOT NULL THEN 'parked' WHEN m.deliver_at > p_now THEN 'scheduled'
                ELSE 'ready' END::delivery_state,
            CASE WHEN m.group_key IS NULL AND m.deliver_at > p_now THEN m.deliver_at END,
            CASE WHEN m.keys IS NOT NULL THEN ARRAY(SELECT unnest(m.keys) # m.source_id) END
        FROM (
            SELECT (u.m).*, u.source_id,
                -- Groups do not order live streams.
                CASE WHEN NOT ((u.m).topic AND u.source_id = (u.m).destination_id)
                    THEN hashtextextended((u.m).group_id, 0) END AS group_key
            FROM (SELECT unnest(p_messages) AS m, unnest(p_sources) AS source_id) u
        ) m
        RETURNING d
    )
    SELECT array_agg(d) INTO v_rows FROM added;
    PERFORM announce('arrived', v_rows);
END $$;

-- Gives newly stored messages to their queues, or to their topics' subscriptions
-- and live streams. It reads the subscriptions as they are now, from no cache.
CREATE FUNCTION fan_out(p_messages envelope[], p_now timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_sources bigint[];
    v_topics boolean;
BEGIN
    SELECT array_agg((m).destination_id), bool_or((m).topic) INTO v_sources, v_topics
    FROM (SELECT unnest(p_messages) AS m) u;

    IF v_topics THEN
        INSERT INTO journal (source_id, event, first_place, last_place, bytes, count)
        SELECT m.destination_id, 'arrived', 0, 0, sum(m.size), count(*) FROM unnest(p_messages) m
        WHERE m.topic AND m.deliver_at IS NULL GROUP BY m.destination_id;
        INSERT INTO endings
        SELECT m.destination_id, array_agg(m.id), array_agg(m.size) FROM unnest(p_messages) m
        WHERE m.topic GROUP BY m.destination_id;

        SELECT array_agg(u.m), array_agg(s.id) INTO p_messages, v_sources
        FROM (SELECT unnest(p_messages) AS m) u, LATERAL (
            SELECT (u.m).destination_id AS id WHERE NOT (u.m).topic OR (u.m).deliver_at IS NOT NULL
            UNION ALL
            SELECT r.source_id FROM (
                SELECT DISTINCT r.source_id, r.selective
                FROM (SELECT unnest(array_append((u.m).keys, 0::bigint)) AS key) k, LATERAL (
                    SELECT * FROM routes WHERE destination_id = (u.m).destination_id AND key = k.key OFFSET 0) r
                WHERE (u.m).topic
                OFFSET 0) r
            WHERE CASE WHEN NOT r.selective THEN true ELSE (
                SELECT message_matches((SELECT program FROM sources WHERE id = r.source_id), stored)
                FROM messages stored WHERE stored.destination_id = (u.m).destination_id AND stored.id = (u.m).id) END
        ) s;
    END IF;
    IF v_sources IS NOT NULL THEN
        PERFORM deliver(p_messages, v_sources, p_now);
    END IF;
END $$;

CREATE FUNCTION next_message_ids(p_count integer) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT nextval('message_ids') FROM generate_series(1, p_count));
END $$;

-- Looks up destinations by path, in order. id is NULL for one that does not exist,
-- and refusal is set for one that is over its quota.
CREATE FUNCTION admit(p_paths text[], OUT ids bigint[], OUT refusals text[], OUT dedup_windows bigint[], OUT ttls bigint[])
LANGUAGE plpgsql AS $$
BEGIN
    SELECT array_agg(d.id), array_agg((SELECT reason FROM over_quota q WHERE q.destination_id = d.id)),
        array_agg(d.dedup_window_ms), array_agg(d.default_ttl_ms)
    INTO ids, refusals, dedup_windows, ttls
    FROM (SELECT unnest(p_paths) AS path) p LEFT JOIN LATERAL (
        SELECT id, dedup_window_ms, default_ttl_ms FROM destinations WHERE path = p.path COLLATE "C" OFFSET 0) d ON true;
END $$;

-- Stores checked messages, given as one array a column; an array that would be all
-- NULL may be NULL. p_to indexes p_destinations, and a message is left out where
-- that is NULL or has a refusal. p_keys are array literals. An empty correlation id
-- stands for the message's own id.
--
-- With p_used, which a claim on the one queue that they are for has returned, the
-- messages are leased as they are stored, until that claim's nonces run out. They
-- must then have one priority, no group and no delay.
CREATE FUNCTION enqueue(
    p_destinations bigint[], p_refusals text[], p_now timestamptz, p_ids bigint[], p_to integer[],
    p_bodies bytea[], p_body_types text[], p_priorities smallint[], p_persistent boolean[],
    p_ttls bigint[], p_delays bigint[], p_deliver_ats timestamptz[],
    p_properties text[], p_property_types text[], p_keys text[], p_content_types text[],
    p_correlation_ids text[], p_reply_tos text[], p_types text[], p_group_ids text[],
    p_dedup_ids text[], p_senders text[], p_traceparents text[],
    p_used integer = NULL, p_nonces bigint[] = NULL, p_starts integer[] = NULL, p_leases bigint[] = NULL,
    p_consumers text[] = NULL, p_streams bigint[] = NULL, p_seqs bigint[] = NULL
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_topics boolean[];
    v_ttls bigint[];
    v_messages envelope[];
BEGIN
    SELECT array_agg(d.topic), array_agg(d.default_ttl_ms) INTO v_topics, v_ttls
    FROM (SELECT unnest(p_destinations) AS id, unnest(p_refusals) AS refusal) p LEFT JOIN LATERAL (
        SELECT topic, default_ttl_ms FROM destinations WHERE id = p.id AND p.refusal IS NULL OFFSET 0) d ON true;

    -- Plain messages for queues are the bulk of all work, so this one statement does
    -- for them what fan_out, deliver and announce do for the rest.
    WITH stored AS (
        INSERT INTO messages (id, destination_id, sent_at, deliver_at, expires_at, live_tx, live_cluster,
            size, priority, persistent, body_type, content_type, correlation_id, reply_to, type, group_id,
            dedup_id, sender, traceparent, properties, property_types, keys, body)
        SELECT m.id, p_destinations[m.n], p_now, t.deliver_at,
            p_now + millis(nullif(coalesce(m.ttl, v_ttls[m.n]), 0)),
            CASE WHEN v_topics[m.n] AND t.deliver_at IS NULL THEN pg_current_xact_id() END,
            CASE WHEN v_topics[m.n] THEN cluster_id() END,
            length(m.body) + coalesce(octet_length(m.properties), 0), m.priority, m.persistent, m.body_type,
            m.content_type, CASE m.correlation_id WHEN '' THEN message_id(m.id) ELSE m.correlation_id END,
            m.reply_to, m.type, m.group_id, m.dedup_id, m.sender, m.traceparent,
            m.properties::json, m.property_types::json,
            CASE m.correlation_id WHEN '' THEN m.keys::bigint[] || message_keys(NULL, message_id(m.id), NULL, NULL)
                ELSE m.keys::bigint[] END,
            m.body
        FROM (
            SELECT unnest(p_ids) AS id, unnest(p_to) AS n, unnest(p_bodies) AS body, unnest(p_body_types) AS body_type,
                unnest(p_priorities) AS priority, unnest(p_persistent) AS persistent, unnest(p_ttls) AS ttl,
                unnest(p_delays) AS delay, unnest(p_deliver_ats) AS deliver_at, unnest(p_properties) AS properties,
                unnest(p_property_types) AS property_types, unnest(p_keys) AS keys,
                unnest(p_content_types) AS content_type, unnest(p_correlation_ids) AS correlation_id,
                unnest(p_reply_tos) AS reply_to, unnest(p_types) AS type, unnest(p_group_ids) AS group_id,
                unnest(p_dedup_ids) AS dedup_id, unnest(p_senders) AS sender, unnest(p_traceparents) AS traceparent
        ) m, LATERAL (
            SELECT nullif(greatest(m.deliver_at, p_now + millis(m.delay), p_now), p_now) AS deliver_at
        ) t
        WHERE v_topics[m.n] IS NOT NULL
        RETURNING id, destination_id, deliver_at, expires_at, size, priority, live_cluster IS NOT NULL AS topic, group_id, keys,
            live_cluster IS NULL AND deliver_at IS NULL AND group_id IS NULL AS plain
    ), added AS (
        INSERT INTO deliveries (message_id, source_id, destination_id, available_at, expires_at, size, priority, keys,
            state, delivery_count, nonce, leased_until, first_delivered_at, last_delivered_at, consumer, stream_id, stream_seq)
        SELECT id, destination_id, destination_id, p_now, expires_at, size, priority,
            CASE WHEN keys IS NOT NULL THEN ARRAY(SELECT unnest(keys) # destination_id) END,
            CASE WHEN taker IS NULL THEN 'ready'::delivery_state ELSE 'leased' END, (taker IS NOT NULL)::integer,
            p_nonces[n], p_now + millis(p_leases[taker]),
            CASE WHEN taker IS NOT NULL THEN p_now END, CASE WHEN taker IS NOT NULL THEN p_now END,
            nullif(p_consumers[taker], ''), nullif(p_streams[taker], 0),
            CASE WHEN p_streams[taker] <> 0 THEN p_seqs[taker] + n - p_starts[taker] END
        FROM (
            SELECT *, CASE WHEN n <= cardinality(p_nonces) THEN width_bucket(n, p_starts) END AS taker
            FROM (SELECT *, p_used + (row_number() OVER ())::integer AS n FROM stored WHERE plain) numbered OFFSET 0
        ) m
        RETURNING source_id, message_id >> 10 AS block, place, expires_at, size
    ), announced AS (
        INSERT INTO journal (source_id, destination_id, block, event, first_place, last_place, due_at, bytes, count)
        SELECT source_id, source_id, block, 'arrived', min(place), max(place), min(expires_at), sum(size), count(*)
        FROM added GROUP BY source_id, block, place >> 10
    )
    SELECT array_agg(ROW(id, destination_id, deliver_at, expires_at, size, priority, topic, group_id, keys)::envelope)
    INTO v_messages FROM stored WHERE NOT plain;
    IF v_messages IS NOT NULL THEN
        PERFORM fan_out(v_messages, p_now);
    END IF;
END $$;

-- Sends a copy of each delivery's message, with a new id, no delay and no expiry, to
-- the destination at the same index. With p_dead, the copy says where it died.
CREATE FUNCTION forward(p_rows tid[], p_destinations bigint[], p_dead boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_messages envelope[];
BEGIN
    WITH stored AS (
        INSERT INTO messages (id, destination_id, sent_at, live_tx, live_cluster, size, priority, persistent,
            body_type, content_type, correlation_id, reply_to, type, group_id, dedup_id, sender, traceparent,
            dead_letter, properties, property_types, keys, body)
        SELECT nextval('message_ids'), t.id, v_now,
            CASE WHEN t.topic THEN pg_current_xact_id() END, CASE WHEN t.topic THEN cluster_id() END,
            m.size, m.priority, m.persistent, m.body_type, m.content_type, m.correlation_id, m.reply_to, m.type,
            m.group_id, m.dedup_id, m.sender, m.traceparent,
            CASE WHEN p_dead THEN json_build_object('id', message_id(m.id),
                'source', (SELECT path FROM sources WHERE id = d.source_id), 'reason', d.last_error) END,
            m.properties, m.property_types, m.keys, m.body
        FROM (
            SELECT d.*, r.target FROM unnest(p_rows, p_destinations) r (row_id, target),
                LATERAL (SELECT * FROM deliveries WHERE ctid = r.row_id OFFSET 0) d
            ORDER BY d.message_id
        ) d,
        LATERAL (SELECT * FROM messages WHERE destination_id = d.destination_id AND id = d.message_id OFFSET 0) m,
        LATERAL (SELECT * FROM destinations WHERE id = d.target OFFSET 0) t
        RETURNING ROW(id, destination_id, deliver_at, expires_at, size, priority, live_cluster IS NOT NULL,
            group_id, keys)::envelope AS envelope
    )
    SELECT array_agg(envelope) INTO v_messages FROM stored;
    -- The originals are about to be finished, so a copy that was not made is a loss.
    IF cardinality(v_messages) IS DISTINCT FROM cardinality(p_rows) THEN
        RAISE serialization_failure USING MESSAGE = 'a destination was deleted while messages were forwarded to it';
    END IF;
    PERFORM fan_out(v_messages, v_now);
END $$;

-- The twin of dedupKey in pgstore.
CREATE FUNCTION dedup_key(p_path text, p_dedup_id text) RETURNS uuid
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN encode(substr(sha256(convert_to('dedup ' || p_path || ' ' || p_dedup_id, 'UTF8')), 1, 16), 'hex')::uuid;

CREATE FUNCTION dedup_lock(p_key uuid) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN uuid_hash_extended(p_key, 0);

-- Locks keys without waiting, and returns those that are busy or remembered, by
-- their index. The caller may insert any other.
CREATE FUNCTION hold_keys(p_keys uuid[])
RETURNS TABLE (n bigint, busy boolean, message_id bigint, sent_at timestamptz, fingerprint bigint, answer bytea)
LANGUAGE plpgsql AS $$
DECLARE
    v_held boolean[] := ARRAY(SELECT pg_try_advisory_xact_lock(dedup_lock(key)) FROM unnest(p_keys) key);
BEGIN
    RETURN QUERY
    WITH found AS MATERIALIZED (
        SELECT k.n, k.held, d.* FROM unnest(p_keys, v_held) WITH ORDINALITY k (key, held, n)
        LEFT JOIN LATERAL (
            SELECT ctid AS row_id, *, expires_at > clock_timestamp()
                AND (destination_id IS NULL OR EXISTS (SELECT FROM destinations WHERE id = destination_id OFFSET 0)) AS valid
            FROM dedup WHERE key = k.key OFFSET 0) d ON true
        WHERE d.row_id IS NOT NULL OR NOT k.held
    ), cleared AS (
        DELETE FROM dedup WHERE ctid = ANY (ARRAY(SELECT row_id FROM found WHERE held AND NOT valid))
    )
    SELECT f.n, f.valid IS NOT TRUE, f.message_id, f.sent_at, f.fingerprint, f.answer
    FROM found f WHERE f.valid OR NOT f.held;
END $$;

UPDATE postern_store.schema_migrations SET dirty = false;
