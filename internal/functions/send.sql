-- Storing messages and giving them to sources.

-- Checked messages, as one array for each column. An array may end early, or be NULL,
-- where the rest of it would be NULL. The twin of messageColumns in pgstore.
CREATE TYPE fn.message_columns AS (
    bodies           bytea, -- all of them, end to end
    body_starts      integer[],
    sizes            integer[], -- of body and properties together
    -- In these four, NULL stands for the first message's value.
    body_types       text[],
    senders          text[], -- empty for none
    priorities       smallint[],
    persistent       boolean[],
    ttls             bigint[], -- NULL takes the destination's default
    delays           bigint[],
    deliver_ats      timestamptz[],
    properties       text[],
    property_types   text[],
    keys             bigint[], -- all of them, end to end
    key_starts       integer[], -- with one more at the end
    content_types    text[],
    correlation_ids  text[], -- an empty one stands for the message's own id
    reply_tos        text[],
    types            text[],
    group_ids        text[],
    dedup_ids        text[],
    traceparents     text[],
    origin_ids       text[],
    item_types       text[],
    origin_ats       timestamptz[],
    expires_ats      timestamptz[] -- in place of a ttl
);

-- What a send needs to know of some destinations, as one array for each column.
CREATE TYPE fn.destination_columns AS (
    ids            bigint[], -- NULL for one that does not exist
    topics         boolean[],
    refusals       text[], -- set for one that is over its quota
    dedup_windows  bigint[],
    ttls           bigint[],
    costs          integer[] -- see fan_out_cost
);

-- As much of a stored message as fan_out needs.
CREATE TYPE fn.envelope AS (
    id bigint, destination_id bigint, deliver_at timestamptz, expires_at timestamptz,
    size integer, priority smallint, topic boolean, group_key bigint, keys bigint[]
);

CREATE FUNCTION fn.envelope_of(m messages) RETURNS fn.envelope
LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(m.id, m.destination_id, m.deliver_at, m.expires_at, m.size, m.priority, m.live_cluster IS NOT NULL,
        hashtextextended(m.group_id, 0), m.keys)::fn.envelope
$$;

-- The most work that one message to a destination can make, counted in deliveries. A
-- selector counts as several. It stops at p_sources subscriptions, if that is not NULL.
CREATE FUNCTION fn.fan_out_cost(p_destination bigint, p_sources integer) RETURNS TABLE (cost integer)
LANGUAGE sql STABLE AS $$
    SELECT greatest(sum(CASE WHEN program IS NULL THEN 1 ELSE 4 + octet_length(selector) / 64 END), 1)::integer
    FROM (SELECT program, selector FROM sources WHERE destination_id = p_destination AND id + 0 <> p_destination LIMIT p_sources) s
$$;

-- Looks up destinations by path, in order. Costs are exact up to p_max_cost.
CREATE FUNCTION fn.find_destinations(p_paths text[], p_max_cost integer) RETURNS fn.destination_columns
LANGUAGE plpgsql AS $$
DECLARE
    v_found fn.destination_columns;
BEGIN
    SELECT array_agg(d.id), array_agg(d.topic), array_agg((SELECT reason FROM over_quota q WHERE q.destination_id = d.id)),
        array_agg(d.dedup_window_ms), array_agg(d.default_ttl_ms),
        array_agg(CASE WHEN d.topic AND p_max_cost IS NOT NULL THEN (SELECT cost FROM fn.fan_out_cost(d.id, p_max_cost + 1)) ELSE 1 END)
    INTO v_found
    FROM (SELECT unnest(p_paths) AS path) p LEFT JOIN LATERAL (
        SELECT id, topic, dedup_window_ms, default_ttl_ms FROM destinations WHERE path = p.path COLLATE "C" OFFSET 0) d ON true;
    RETURN v_found;
END $$;

-- The only source of message ids. They rise in send order, over all connections.
CREATE FUNCTION fn.next_message_ids(p_count integer) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT nextval('message_ids') FROM (SELECT generate_series(1, p_count)) n);
END $$;

-- Adds a delivery of each message to the source at the same index of p_sources.
CREATE FUNCTION fn.deliver(p_messages fn.envelope[], p_sources bigint[], p_now timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_changes fn.change[];
BEGIN
    WITH added AS (
        INSERT INTO deliveries AS d (message_id, source_id, destination_id, available_at, expires_at,
            size, priority, group_key, state, due_at, keys)
        SELECT m.id, m.source_id, m.destination_id, greatest(m.deliver_at, p_now), m.expires_at, m.size, m.priority,
            CASE WHEN m.parked THEN m.group_key END,
            CASE WHEN m.parked THEN 'parked'::delivery_state WHEN m.deliver_at > p_now THEN 'scheduled' ELSE 'ready' END,
            CASE WHEN NOT m.parked AND m.deliver_at > p_now THEN m.deliver_at END,
            CASE WHEN m.keys IS NOT NULL THEN ARRAY(SELECT key FROM fn.source_keys(m.keys, m.source_id)) END
        FROM (
            -- Groups do not order a topic's own source, which times its live streams.
            SELECT (u.m).*, u.source_id, (u.m).group_key IS NOT NULL AND NOT ((u.m).topic AND u.source_id = (u.m).destination_id) AS parked
            FROM (SELECT unnest(p_messages) AS m, unnest(p_sources) AS source_id) u
        ) m
        RETURNING fn.changed(d) AS change
    )
    SELECT array_agg(change) INTO v_changes FROM added;
    PERFORM fn.announce('arrived', v_changes);
END $$;

-- The subscriptions whose selectors may want a message with these keys.
CREATE FUNCTION fn.routes_of(p_topic bigint, p_keys bigint[]) RETURNS TABLE (source_id bigint, selective boolean)
LANGUAGE sql STABLE AS $$
    SELECT DISTINCT r.source_id, r.selective
    FROM (SELECT unnest(array_append(p_keys, 0::bigint)) AS key) k, LATERAL (
        SELECT * FROM routes WHERE destination_id = p_topic AND key = k.key OFFSET 0) r
$$;

-- Gives newly stored messages to their topics' subscriptions and live streams. It reads
-- the subscriptions as they are now, from no cache.
CREATE FUNCTION fn.fan_out(p_messages fn.envelope[], p_now timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    c_slice CONSTANT integer := 200; -- bounds the arrays that hold each pair of message and source
    v_messages fn.envelope[];
    v_sources bigint[];
    v_matched int8multirange := '{}';
    v_unmatched fn.entry[];
BEGIN
    PERFORM fn.announce('arrived', ARRAY(
        SELECT fn.woken(destination_id, count(*)::integer) FROM unnest(p_messages) WHERE deliver_at IS NULL GROUP BY destination_id));
    -- A message that no subscription takes is finished already.
    INSERT INTO endings SELECT destination_id, array_agg(id), array_agg(size) FROM unnest(p_messages) GROUP BY destination_id;

    FOR v_first IN 1 .. cardinality(p_messages) BY c_slice LOOP
        SELECT array_agg(u.m), array_agg(s.id),
            v_matched + coalesce(range_agg(int8range((u.m).id, (u.m).id + 1)) FILTER (WHERE s.id <> (u.m).destination_id), '{}')
        INTO v_messages, v_sources, v_matched
        FROM (SELECT unnest(p_messages[v_first : v_first + c_slice - 1]) AS m) u, LATERAL (
            SELECT (u.m).destination_id AS id WHERE (u.m).deliver_at IS NOT NULL
            UNION ALL
            SELECT r.source_id FROM (SELECT * FROM fn.routes_of((u.m).destination_id, (u.m).keys) OFFSET 0) r
            WHERE CASE WHEN NOT r.selective THEN true ELSE (
                SELECT fn.message_matches((SELECT program FROM sources WHERE id = r.source_id), stored)
                FROM messages stored WHERE stored.destination_id = (u.m).destination_id AND stored.id = (u.m).id) END
        ) s;
        IF v_sources IS NOT NULL THEN
            PERFORM fn.deliver(v_messages, v_sources, p_now);
        END IF;
    END LOOP;

    v_unmatched := ARRAY(
        SELECT fn.counted(destination_id, NULL, count(*)::integer, NULL) FROM unnest(p_messages) WHERE NOT id <@ v_matched GROUP BY destination_id);
    IF v_unmatched <> '{}' THEN
        PERFORM fn.record('unmatched', v_unmatched);
    END IF;
END $$;

-- Gives newly stored messages to whatever sources their destinations have.
CREATE FUNCTION fn.route(p_messages fn.envelope[], p_now timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_queued fn.envelope[];
    v_queues bigint[];
    v_published fn.envelope[];
BEGIN
    SELECT array_agg(m) FILTER (WHERE NOT (m).topic), array_agg((m).destination_id) FILTER (WHERE NOT (m).topic),
        array_agg(m) FILTER (WHERE (m).topic)
    INTO v_queued, v_queues, v_published FROM (SELECT unnest(p_messages) AS m) u;
    IF v_queued IS NOT NULL THEN
        PERFORM fn.deliver(v_queued, v_queues, p_now);
    END IF;
    IF v_published IS NOT NULL THEN
        PERFORM fn.fan_out(v_published, p_now);
    END IF;
END $$;

-- Is route, unless p_to is a subscription, which then gets the messages alone, whatever its selector.
CREATE FUNCTION fn.route_to(p_messages fn.envelope[], p_to sources, p_now timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF p_to.id = p_to.destination_id THEN
        PERFORM fn.route(p_messages, p_now);
    ELSE
        PERFORM fn.deliver(p_messages, array_fill(p_to.id, ARRAY[cardinality(p_messages)]), p_now);
    END IF;
END $$;

-- Refuses messages that could make more than p_limit deliveries. The first three parameters are as for store.
CREATE FUNCTION fn.check_fan_out(p_messages fn.message_columns, p_to integer[], p_destinations fn.destination_columns, p_limit integer)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM unnest(p_to, p_messages.key_starts, p_messages.key_starts[2:]) m (n, key_start, key_end),
        fn.routes_of(p_destinations.ids[m.n], p_messages.keys[m.key_start : m.key_end - 1]) OFFSET p_limit LIMIT 1;
    IF FOUND THEN
        PERFORM fn.refuse(413, 'these messages could make more than %s deliveries, which is the limit for one call; send fewer at a time', p_limit::text);
    END IF;
END $$;

-- Stores messages. p_to has an index of p_destinations for each, or 0 to leave it
-- out. It returns those that need routing, which are all whose ids are not in p_leased.
CREATE FUNCTION fn.store(
    p_messages fn.message_columns, p_ids bigint[], p_to integer[], p_destinations fn.destination_columns,
    p_now timestamptz, p_leased int8multirange
) RETURNS fn.envelope[]
LANGUAGE plpgsql AS $$
DECLARE
    v_destinations bigint[] := p_destinations.ids;
    v_topics boolean[] := p_destinations.topics;
    v_ttls bigint[] := p_destinations.ttls;
    v_bodies bytea := p_messages.bodies;
    v_keys bigint[] := p_messages.keys;
    v_unrouted fn.envelope[];
BEGIN
    WITH stored AS (
        INSERT INTO messages AS stored (id, destination_id, sent_at, deliver_at, expires_at, live_tx, live_cluster,
            size, priority, persistent, body_type, content_type, correlation_id, reply_to, type, group_id,
            dedup_id, sender, traceparent, origin_id, origin_at, item_types, properties, property_types, keys, body)
        SELECT m.id, v_destinations[m.n], p_now, t.deliver_at, coalesce(m.expires_at, p_now + fn.millis(nullif(coalesce(m.ttl, v_ttls[m.n]), 0))),
            CASE WHEN v_topics[m.n] AND t.deliver_at IS NULL THEN pg_current_xact_id() END,
            CASE WHEN v_topics[m.n] THEN fn.cluster_id() END,
            m.size, coalesce(m.priority, p_messages.priorities[1]), coalesce(m.persistent, p_messages.persistent[1]),
            coalesce(m.body_type, p_messages.body_types[1]), m.content_type,
            CASE m.correlation_id WHEN '' THEN fn.message_id(m.id) ELSE m.correlation_id END,
            m.reply_to, m.type, m.group_id, m.dedup_id, nullif(coalesce(m.sender, p_messages.senders[1]), ''), m.traceparent,
            m.origin_id, m.origin_at, m.item_types, m.properties::json, m.property_types::json,
            CASE WHEN m.correlation_id = '' THEN v_keys[m.key_start : m.key_end - 1] || fn.message_keys(NULL, fn.message_id(m.id), NULL, NULL)
                WHEN m.key_start < m.key_end THEN v_keys[m.key_start : m.key_end - 1] END,
            substr(v_bodies, m.body_start, m.size - coalesce(octet_length(m.properties), 0))
        FROM (
            SELECT unnest(p_ids) AS id, unnest(p_to) AS n, unnest(p_messages.body_starts) AS body_start,
                unnest(p_messages.body_types) AS body_type, unnest(p_messages.sizes) AS size,
                unnest(p_messages.priorities) AS priority, unnest(p_messages.persistent) AS persistent,
                unnest(p_messages.ttls) AS ttl, unnest(p_messages.delays) AS delay, unnest(p_messages.deliver_ats) AS deliver_at,
                unnest(p_messages.properties) AS properties, unnest(p_messages.property_types) AS property_types,
                unnest(p_messages.key_starts) AS key_start, unnest(p_messages.key_starts[2:]) AS key_end,
                unnest(p_messages.content_types) AS content_type,
                unnest(p_messages.correlation_ids) AS correlation_id, unnest(p_messages.reply_tos) AS reply_to,
                unnest(p_messages.types) AS type, unnest(p_messages.group_ids) AS group_id,
                unnest(p_messages.dedup_ids) AS dedup_id, unnest(p_messages.senders) AS sender,
                unnest(p_messages.traceparents) AS traceparent, unnest(p_messages.origin_ids) AS origin_id,
                unnest(p_messages.item_types) AS item_types, unnest(p_messages.origin_ats) AS origin_at,
                unnest(p_messages.expires_ats) AS expires_at
        ) m, LATERAL (
            SELECT nullif(greatest(m.deliver_at, p_now + fn.millis(m.delay), p_now), p_now) AS deliver_at
        ) t
        WHERE v_destinations[m.n] IS NOT NULL
        RETURNING CASE WHEN NOT id <@ p_leased THEN fn.envelope_of(stored) END AS envelope
    )
    SELECT array_agg(envelope) INTO v_unrouted FROM stored WHERE num_nonnulls(envelope) = 1;
    RETURN v_unrouted;
END $$;
