-- Schema postern: the views and functions that applications use. docs/sql.md
-- describes them. Unlike postern_store, they keep their shape between releases.
SET LOCAL search_path = postern_store, pg_temp;
SET LOCAL standard_conforming_strings = on;

DO $$ BEGIN
    -- IF NOT EXISTS would need CREATE on the database even when the schema is there.
    IF to_regnamespace('postern') IS NULL THEN CREATE SCHEMA postern; END IF;
END $$;
COMMENT ON SCHEMA postern IS 'Postern''s stable SQL face: views for reports, and functions that send and ack inside your own transaction.';

-- A view's functions run with its reader's rights, so these views call only
-- PostgreSQL's own. That is why they spell out message_id, as messages_by_id does.

CREATE VIEW postern.messages AS
SELECT ('ID:' || lpad(to_hex(m.id), 16, '0')) COLLATE "C" AS id, d.path AS destination, m.sent_at, m.expires_at,
    m.priority::integer, CASE WHEN m.persistent THEN 'persistent' ELSE 'non_persistent' END AS delivery_mode,
    m.type, m.correlation_id, m.reply_to, m.group_id, m.sender, coalesce(m.properties::jsonb, '{}') AS properties,
    m.body_type, m.content_type, m.size, m.body,
    CASE WHEN m.body_type NOT IN ('none', 'bytes') AND position('\x00'::bytea IN m.body) = 0
        THEN convert_from(m.body, 'UTF8') END AS body_text,
    -- jsonb refuses \u0000, and numbers with more digits than numeric has on either side of the point.
    CASE WHEN m.body_type IN ('object', 'map', 'stream') THEN (
        SELECT CASE
            WHEN text COLLATE "C" !~ '\\u0000|[0-9][eE][+-]?[0-9]{5}|[0-9]{100}' THEN text::jsonb
            WHEN strpos(replace(text, '\\', ''), '\u0000') = 0 AND NOT EXISTS (
                SELECT FROM regexp_matches(regexp_replace(text COLLATE "C", '"(?:[^"\\]|\\.)*"', '', 'g'),
                    '([0-9]+)\.?([0-9]*)(?:[eE]([+-]?)0*([0-9]+))?', 'g') AS number (part),
                    LATERAL (SELECT coalesce((part[3] || left(part[4], 9))::integer, 0) AS exponent) e
                WHERE length(part[1]) + exponent > 131072 OR length(part[2]) - exponent > 16383
            ) THEN text::jsonb END
        FROM (SELECT convert_from(m.body, 'UTF8') AS text OFFSET 0) body
    ) END AS body_json
FROM messages m JOIN destinations d ON d.id = m.destination_id;

COMMENT ON VIEW postern.messages IS 'One row per stored message, unfinished or in history.';
COMMENT ON COLUMN postern.messages.id IS 'The id that the send returned. Indexed.';
COMMENT ON COLUMN postern.messages.destination IS 'The queue or topic that it was sent to, such as queues/orders.';
COMMENT ON COLUMN postern.messages.sent_at IS 'When it was sent, which may be well before its transaction committed.';
COMMENT ON COLUMN postern.messages.expires_at IS 'When its time to live ends; NULL for never.';
COMMENT ON COLUMN postern.messages.priority IS '0 to 9; higher goes first.';
COMMENT ON COLUMN postern.messages.delivery_mode IS 'persistent or non_persistent.';
COMMENT ON COLUMN postern.messages.type IS 'The sender''s name for this kind of message.';
COMMENT ON COLUMN postern.messages.correlation_id IS 'Ties related messages together. Indexed.';
COMMENT ON COLUMN postern.messages.reply_to IS 'The destination for replies.';
COMMENT ON COLUMN postern.messages.group_id IS 'Messages of one group are handed out one at a time, in order.';
COMMENT ON COLUMN postern.messages.sender IS 'The caller''s name, or the database user that called postern.send.';
COMMENT ON COLUMN postern.messages.properties IS 'Its properties, as a flat object that may be empty.';
COMMENT ON COLUMN postern.messages.body_type IS 'none, text, bytes, map, stream or object.';
COMMENT ON COLUMN postern.messages.content_type IS 'The media type that the sender named.';
COMMENT ON COLUMN postern.messages.size IS 'The bytes of its body and properties, as max_bytes counts them.';
COMMENT ON COLUMN postern.messages.body IS 'The exact body: UTF-8 for text, the bytes for bytes, JSON for the rest.';
COMMENT ON COLUMN postern.messages.body_text IS 'A text or JSON body as text; NULL for other types, and for text that holds NUL.';
COMMENT ON COLUMN postern.messages.body_json IS 'An object, map or stream body; NULL for other types, and for JSON that jsonb cannot hold.';

CREATE VIEW postern.deliveries AS
SELECT ('ID:' || lpad(to_hex(m.id), 16, '0')) COLLATE "C" AS message_id, t.path AS destination, s.path AS source,
    d.state, d.delivery_count, d.consumer, m.sent_at, d.available_at, d.first_delivered_at, d.last_delivered_at,
    d.finished_at, d.last_error
FROM (
    SELECT message_id, source_id,
        CASE WHEN state IN ('leased', 'dead') THEN state::text
            WHEN expires_at <= statement_timestamp() THEN 'expired'
            WHEN state = 'ready' OR available_at <= statement_timestamp() THEN 'ready'
            ELSE 'scheduled' END AS state,
        delivery_count, consumer, available_at, first_delivered_at, last_delivered_at,
        NULL::timestamptz AS finished_at, last_error
    FROM deliveries
    UNION ALL
    SELECT message_id, source_id, outcome::text, delivery_count, consumer, available_at, first_delivered_at,
        last_delivered_at, finished_at, last_error
    FROM history
) d
JOIN messages m ON m.id = d.message_id
JOIN sources s ON s.id = d.source_id AND s.destination_id = m.destination_id
JOIN destinations t ON t.id = s.destination_id
WHERE NOT (t.topic AND s.id = t.id);

COMMENT ON VIEW postern.deliveries IS 'One row per message and source, and one more for each replay.';
COMMENT ON COLUMN postern.deliveries.message_id IS 'The message''s id in postern.messages. Indexed.';
COMMENT ON COLUMN postern.deliveries.destination IS 'The queue or topic that the message was sent to.';
COMMENT ON COLUMN postern.deliveries.source IS 'The queue or subscription that delivers it.';
COMMENT ON COLUMN postern.deliveries.state IS 'Unfinished: ready, scheduled, leased, dead. Finished: acked, expired, filtered, forwarded, purged.';
COMMENT ON COLUMN postern.deliveries.delivery_count IS 'How often it has been handed out.';
COMMENT ON COLUMN postern.deliveries.consumer IS 'The label of the consumer that had it last.';
COMMENT ON COLUMN postern.deliveries.sent_at IS 'When the message was sent.';
COMMENT ON COLUMN postern.deliveries.available_at IS 'When it was last due: the send, or the end of a delay or of the wait for a retry.';
COMMENT ON COLUMN postern.deliveries.first_delivered_at IS 'When it was first handed out.';
COMMENT ON COLUMN postern.deliveries.last_delivered_at IS 'When it was last handed out.';
COMMENT ON COLUMN postern.deliveries.finished_at IS 'When it was finished; NULL until then.';
COMMENT ON COLUMN postern.deliveries.last_error IS 'The reason for its last failure.';

CREATE VIEW postern.failures AS
SELECT ('ID:' || lpad(to_hex(m.id), 16, '0')) COLLATE "C" AS message_id, s.path AS source, f.delivery_count,
    f.failed_at, f.consumer, f.reason
FROM failures f
JOIN messages m ON m.id = f.message_id
JOIN sources s ON s.id = f.source_id AND s.destination_id = m.destination_id;

COMMENT ON VIEW postern.failures IS 'One row per failed delivery: a nack, a lease that ran out, or a plugin''s failure.';
COMMENT ON COLUMN postern.failures.message_id IS 'The message''s id in postern.messages. Indexed.';
COMMENT ON COLUMN postern.failures.source IS 'The queue or subscription where it failed.';
COMMENT ON COLUMN postern.failures.delivery_count IS 'Which delivery failed; 1 is the first.';
COMMENT ON COLUMN postern.failures.failed_at IS 'When the failure was recorded.';
COMMENT ON COLUMN postern.failures.consumer IS 'The label of the consumer that had it.';
COMMENT ON COLUMN postern.failures.reason IS 'The nack''s reason, or what else went wrong.';

CREATE VIEW postern.backlog AS
SELECT s.path AS source,
    count(*) FILTER (WHERE d.state = 'ready') AS ready, count(*) FILTER (WHERE d.state = 'scheduled') AS scheduled,
    count(*) FILTER (WHERE d.state = 'leased') AS leased, count(*) FILTER (WHERE d.state = 'dead') AS dead,
    min(d.available_at) FILTER (WHERE d.state = 'ready') AS oldest_ready_at
FROM sources s
JOIN destinations t ON t.id = s.destination_id
LEFT JOIN (
    SELECT source_id, available_at,
        CASE WHEN state IN ('leased', 'dead') THEN state
            WHEN expires_at <= statement_timestamp() THEN NULL
            WHEN state = 'ready' OR available_at <= statement_timestamp() THEN 'ready'
            ELSE 'scheduled' END AS state
    FROM deliveries
    -- Always true. It lets a query about one source use the three partial indexes.
    WHERE place IS NOT NULL OR leased_until IS NOT NULL OR state IN ('scheduled', 'retrying', 'dead', 'parked')
) d ON d.source_id = s.id
WHERE NOT (t.topic AND s.id = t.id)
GROUP BY s.path;

COMMENT ON VIEW postern.backlog IS 'One row per queue and subscription, with exact counts of its unfinished messages.';
COMMENT ON COLUMN postern.backlog.source IS 'The queue or subscription.';
COMMENT ON COLUMN postern.backlog.ready IS 'Messages that wait for a consumer, or for their turn in a group.';
COMMENT ON COLUMN postern.backlog.scheduled IS 'Messages that wait out a delay, or for a retry.';
COMMENT ON COLUMN postern.backlog.leased IS 'Messages that a consumer has.';
COMMENT ON COLUMN postern.backlog.dead IS 'Messages that are no longer tried.';
COMMENT ON COLUMN postern.backlog.oldest_ready_at IS 'Since when the longest-waiting ready message has been due; NULL if none is ready.';

-- The parse functions are the twins of wire.ParseMessage and core.Message.Check.

CREATE FUNCTION refuse(p_status integer, p_format text, VARIADIC p_values text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE USING ERRCODE = 'PT' || p_status, MESSAGE = format(p_format, VARIADIC p_values);
END $$;

-- Which characters are letters depends on the database's locale, so beyond ASCII this
-- refuses only the large blocks of punctuation and symbols.
CREATE FUNCTION check_destination(p_what text, p_path text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF p_path IS NULL OR p_path COLLATE "C" !~ '^(?:queues|topics)/(?![._-])[A-Za-z0-9._\u00aa-\u1fff\u2070-\u218f\u2c00-\U0001efff\U00020000-\U000effff-]+$'
        OR length(p_path) > length('queues/') + 200 THEN
        PERFORM refuse(422, '%s is %L; write queues/NAME or topics/NAME, where a name is 1 to 200 letters, digits, ".", "_" and "-", '
            'and starts with a letter or digit', p_what, left(p_path, 250));
    END IF;
END $$;

CREATE FUNCTION parse_integer(p_what text, p_text text, p_low bigint, p_high bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    IF p_text COLLATE "C" ~ '^-?(?:0|[1-9][0-9]{0,18})$' THEN
        IF p_text::numeric BETWEEN p_low AND p_high THEN
            RETURN p_text::bigint;
        END IF;
    END IF;
    PERFORM refuse(422, '%s is %s; it must be a whole number from %s to %s', p_what, left(p_text, 40), p_low::text, p_high::text);
END $$;

-- A number of a JMS type, spelled as wire.AppendProperties does.
CREATE FUNCTION parse_number(p_what text, p_type text, p_text text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_high bigint := CASE p_type WHEN 'byte' THEN 127 WHEN 'short' THEN 32767 WHEN 'int' THEN 2147483647
        WHEN 'long' THEN 9223372036854775807 END;
    v_double float8;
BEGIN
    IF v_high IS NOT NULL THEN
        RETURN parse_integer(p_what, p_text, -v_high - 1, v_high);
    END IF;
    IF p_text COLLATE "C" ~ '^-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?$' THEN
        BEGIN
            v_double := p_text::float8;
        EXCEPTION WHEN numeric_value_out_of_range THEN
            -- What is too small for a double rounds to zero.
            IF length(substring(p_text FROM '^-?0*([0-9]*)')) + coalesce(left(substring(p_text FROM '[eE]([+-]?[0-9]+)'), 99)::numeric, 0) <= 0 THEN
                v_double := CASE WHEN starts_with(p_text, '-') THEN '-0' ELSE '0' END::float8;
            END IF;
        END;
    END IF;
    IF v_double IS NULL OR (p_type = 'float' AND abs(v_double) >= 3.4028235677973366e38::float8) THEN
        PERFORM refuse(422, '%s: %s does not fit the type %s', p_what, left(p_text, 40), p_type);
    END IF;
    p_text := CASE WHEN abs(v_double) >= 1e-6 AND abs(v_double) < 1e21 THEN v_double::text::numeric::text ELSE v_double::text END;
    RETURN p_text || CASE WHEN translate(p_text, '.e', '') = p_text THEN '.0' ELSE '' END;
END $$;

-- Returns the stored forms, and the group, of which JMSXGroupID is another spelling.
CREATE FUNCTION parse_properties(p_properties json, INOUT group_id text, OUT properties json, OUT property_types json)
LANGUAGE plpgsql AS $$
DECLARE
    v_name text;
    v_value json;
    v_what text;
    v_kind text;
    v_type text;
    v_text text;
    v_names text[] := '{}';
    v_members text[];
    v_types text[];
    v_bytes integer := 0;
BEGIN
    IF json_typeof(p_properties) <> 'object' THEN
        PERFORM refuse(422, 'properties must be an object');
    END IF;
    FOR v_name, v_value IN SELECT * FROM json_each(p_properties) LOOP
        v_what := 'property ' || to_json(left(v_name, 100));
        IF v_name = ANY (v_names) THEN
            PERFORM refuse(422, '%s is given twice', v_what);
        ELSIF cardinality(v_names) = 128 THEN
            PERFORM refuse(422, 'there are more than 128 properties; move some to the body');
        END IF;
        v_names := v_names || v_name;
        v_kind := json_typeof(v_value);
        CONTINUE WHEN v_kind = 'null';

        v_text := v_value::text;
        IF v_kind = 'string' THEN
            v_text := v_value #>> '{}';
        ELSIF v_kind = 'number' THEN
            v_text := parse_number(v_what, CASE WHEN translate(v_text, '.eE', '') = v_text THEN 'long' ELSE 'double' END, v_text);
        ELSIF v_kind <> 'boolean' THEN
            SELECT min(key), min(value::text) INTO v_type, v_text
            FROM json_each(CASE WHEN v_kind = 'object' THEN v_value END) HAVING count(*) = 1;
            IF v_type IS NULL OR v_type NOT IN ('byte', 'short', 'int', 'long', 'float', 'double') THEN
                PERFORM refuse(422, '%s must be a string, a boolean, a number, or a number with its type, such as {"int": 1}; '
                    'nested values belong in the body', v_what);
            END IF;
            v_text := parse_number(v_what, v_type, btrim(v_text, '"'));
            IF v_type NOT IN ('long', 'double') THEN
                v_types := v_types || format('%s:"%s"', to_json(v_name), v_type);
            END IF;
        END IF;

        v_bytes := v_bytes + octet_length(v_name) + CASE v_kind WHEN 'string' THEN octet_length(v_text) ELSE 8 END;
        IF v_bytes > 64 << 10 THEN
            PERFORM refuse(413, 'the properties take more than 65536 bytes; move some to the body');
        ELSIF v_name = 'JMSXUserID' THEN
            PERFORM refuse(422, '%s is set from the database user''s name', v_what);
        ELSIF v_name = 'JMSXGroupID' THEN
            IF v_kind <> 'string' OR v_text <> group_id THEN
                PERFORM refuse(422, '%s is another spelling of group_id, so it must be a string, and the two must not differ', v_what);
            END IF;
            group_id := nullif(v_text, '');
            CONTINUE;
        ELSIF starts_with(v_name, 'JMS') AND NOT starts_with(v_name, 'JMSX') THEN
            PERFORM refuse(422, '%s: names that start with JMS are reserved; use the message''s own field, or another name', v_what);
        END IF;
        v_members := v_members || format('%s:%s', to_json(v_name), CASE v_kind WHEN 'string' THEN to_json(v_text)::text ELSE v_text END);
    END LOOP;
    properties := '{' || array_to_string(v_members, ',') || '}';
    property_types := '{' || array_to_string(v_types, ',') || '}';
END $$;

CREATE FUNCTION parse_body(p_body json, INOUT body_type text, OUT body bytea)
LANGUAGE plpgsql AS $$
DECLARE
    c_string CONSTANT text := '"(?:[^"\\]|\\.)*"';
    c_max_depth CONSTANT integer := 9997; -- parsers stop at 10,000, and an answer adds three
    v_kind text := coalesce(json_typeof(p_body), 'null');
    v_text text COLLATE "C";
    v_brackets text;
BEGIN
    body_type := coalesce(body_type, CASE v_kind WHEN 'null' THEN 'none' WHEN 'string' THEN 'text' ELSE 'object' END);
    IF body_type = 'none' THEN
        IF v_kind <> 'null' THEN
            PERFORM refuse(422, 'body_type is none, and there is a body; leave one of them out');
        END IF;
        body := '';
    ELSIF body_type IN ('text', 'bytes') AND v_kind <> 'string' THEN
        PERFORM refuse(422, 'body must be a string when body_type is %s', body_type);
    ELSIF body_type = 'text' THEN
        body := convert_to(p_body #>> '{}', 'UTF8');
    ELSIF body_type = 'bytes' THEN
        v_text := rtrim(replace(replace(p_body #>> '{}', E'\r', ''), E'\n', ''), '=');
        IF v_text ~ '[^A-Za-z0-9+/]' OR length(v_text) % 4 = 1 THEN
            PERFORM refuse(422, 'body must be standard base64 when body_type is bytes, as encode(value, ''base64'') writes it');
        END IF;
        body := decode(v_text || repeat('=', -length(v_text) & 3), 'base64');
    ELSIF body_type IN ('object', 'map', 'stream') THEN
        v_text := regexp_replace(coalesce(p_body::text, 'null') COLLATE "C", '(' || c_string || ')|[ \t\r\n]+', '\1', 'g');
        body := convert_to(v_text, 'UTF8');
        IF body_type <> 'object' OR length(body) > 2 * c_max_depth THEN
            v_brackets := regexp_replace(v_text, '(?:' || c_string || '|[^][{}"])+', '', 'g');
        END IF;
        IF v_brackets <> (CASE body_type WHEN 'map' THEN '{}' WHEN 'stream' THEN '[]' END) THEN
            PERFORM refuse(422, 'a %s body must be a flat %s of strings, numbers, booleans and nulls; use body_type object for anything else',
                body_type, CASE body_type WHEN 'map' THEN 'object' ELSE 'array' END);
        ELSIF length(v_brackets) > 2 * c_max_depth THEN
            PERFORM refuse(400, 'the body is nested more than %s deep', c_max_depth::text) FROM (
                SELECT sum(CASE WHEN bracket IN ('[', '{') THEN 1 ELSE -1 END) OVER (ROWS UNBOUNDED PRECEDING) AS depth
                FROM string_to_table(v_brackets, NULL) bracket) d
            WHERE depth > c_max_depth;
        END IF;
    ELSE
        PERFORM refuse(422, 'body_type is %L; it must be none, text, bytes, map, stream or object', left(body_type, 40));
    END IF;
    IF length(body) > 8 << 20 THEN
        PERFORM refuse(413, 'the body is %s bytes long and the limit is 8388608; store it elsewhere and send a reference', length(body)::text);
    END IF;
END $$;

-- A cast would also take "tomorrow", and times with no zone.
CREATE FUNCTION parse_deliver_at(p_text text) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    v_parts text[] := regexp_match(p_text COLLATE "C",
        '^(\d{4}-\d\d-\d\dT(?:[01]?\d|2[0-3]):[0-5]\d:[0-5]\d)(?:[.,](\d+))?(?:Z|([+-](?:[01]\d|2[0-4]):[0-5]\d))$');
    v_utc timestamp;
BEGIN
    BEGIN
        v_utc := (v_parts[1] || coalesce('.' || left(v_parts[2], 6), ''))::timestamp - coalesce(v_parts[3], '0')::interval;
    EXCEPTION WHEN data_exception THEN
        NULL; -- no such day
    END;
    IF v_utc IS NULL OR v_utc < '0001-01-01' OR v_utc >= '10000-01-01' THEN
        PERFORM refuse(422, 'deliver_at is %L; write an RFC 3339 time with its zone, such as 2030-01-31T09:00:00Z', left(p_text, 60));
    END IF;
    RETURN v_utc AT TIME ZONE 'UTC';
END $$;

-- Checks a message as a sender writes it, and fills in the columns that it decides.
CREATE FUNCTION parse_message(p_message json, OUT m messages, OUT ttl_ms bigint, OUT delay_ms bigint)
LANGUAGE plpgsql AS $$
DECLARE
    c_max_millis CONSTANT bigint := 100::bigint * 365 * 24 * 60 * 60 * 1000;
    c_fields CONSTANT text[] := '{body, body_type, content_type, properties, priority, delivery_mode, ttl_ms, delay_ms,
        deliver_at, correlation_id, reply_to, type, group_id, dedup_id}';
    v_name text;
    v_value json;
    v_text text;
    v_names text[] := '{}';
    v_body json;
    v_properties json;
    v_parsed record;
BEGIN
    IF json_typeof(p_message) IS DISTINCT FROM 'object' THEN
        PERFORM refuse(422, 'a message must be an object, such as {"body": "text"}');
    ELSIF octet_length(p_message::text) > 32 << 20 THEN
        PERFORM refuse(413, 'the message takes more than 33554432 bytes; store its body elsewhere and send a reference');
    END IF;
    m.priority := 4;
    m.persistent := true;
    FOR v_name, v_value IN SELECT * FROM json_each(p_message) LOOP
        IF v_name <> ALL (c_fields) THEN
            PERFORM refuse(422, 'unknown field %s; the fields are %s', to_json(left(v_name, 100))::text, array_to_string(c_fields, ', '));
        ELSIF v_name = ANY (v_names) THEN
            PERFORM refuse(422, 'a message has "%s" twice', v_name);
        END IF;
        v_names := v_names || v_name;
        CONTINUE WHEN json_typeof(v_value) = 'null';
        CASE v_name
            WHEN 'body' THEN v_body := v_value;
            WHEN 'properties' THEN v_properties := v_value;
            WHEN 'priority' THEN m.priority := parse_integer(v_name, v_value::text, 0, 9);
            WHEN 'ttl_ms' THEN ttl_ms := parse_integer(v_name, v_value::text, 0, c_max_millis);
            WHEN 'delay_ms' THEN delay_ms := parse_integer(v_name, v_value::text, 0, c_max_millis);
            ELSE
                IF json_typeof(v_value) <> 'string' THEN
                    PERFORM refuse(422, '%s must be a string', v_name);
                END IF;
                v_text := v_value #>> '{}';
                IF octet_length(v_text) > 1024 THEN
                    PERFORM refuse(422, '%s is %s bytes long; the limit is 1024', v_name, octet_length(v_text)::text);
                END IF;
                CASE v_name
                    WHEN 'body_type' THEN m.body_type := nullif(v_text, '');
                    WHEN 'content_type' THEN m.content_type := nullif(v_text, '');
                    WHEN 'correlation_id' THEN m.correlation_id := nullif(v_text, '');
                    WHEN 'reply_to' THEN m.reply_to := nullif(v_text, '');
                    WHEN 'type' THEN m.type := nullif(v_text, '');
                    WHEN 'group_id' THEN m.group_id := nullif(v_text, '');
                    WHEN 'dedup_id' THEN m.dedup_id := nullif(v_text, '');
                    WHEN 'deliver_at' THEN m.deliver_at := parse_deliver_at(v_text);
                    WHEN 'delivery_mode' THEN
                        IF v_text NOT IN ('persistent', 'non_persistent') THEN
                            PERFORM refuse(422, 'delivery_mode is %L; it must be "persistent" or "non_persistent"', left(v_text, 40));
                        END IF;
                        m.persistent := v_text = 'persistent';
                END CASE;
        END CASE;
    END LOOP;

    v_parsed := parse_body(v_body, m.body_type);
    m.body_type := v_parsed.body_type;
    m.body := v_parsed.body;
    IF v_properties IS NOT NULL THEN
        SELECT * INTO m.group_id, m.properties, m.property_types FROM parse_properties(v_properties, m.group_id);
        IF octet_length(m.group_id) > 1024 THEN
            PERFORM refuse(422, 'group_id is %s bytes long; the limit is 1024', octet_length(m.group_id)::text);
        END IF;
    END IF;
    IF m.reply_to IS NOT NULL THEN
        PERFORM check_destination('reply_to', m.reply_to);
    END IF;
    IF delay_ms <> 0 AND m.deliver_at IS NOT NULL THEN
        PERFORM refuse(422, 'delay_ms and deliver_at are both set; give one of them');
    END IF;
    m.keys := message_keys(m.properties, m.correlation_id, m.type, m.group_id);
EXCEPTION
    -- json lets both of these in, and its functions then refuse them.
    WHEN untranslatable_character THEN
        PERFORM refuse(422, 'the message holds \u0000, which PostgreSQL cannot read; send the body as bytes, or over HTTP');
    WHEN invalid_text_representation THEN
        PERFORM refuse(400, 'the message holds half of a \u surrogate pair; write both halves, or the character itself');
END $$;

-- Raises a serialization failure if a destination has been created, changed, given a
-- subscription or deleted since the snapshot. ON CONFLICT sees past the snapshot,
-- and unlike FOR SHARE it takes no lock and finds rows that are new.
CREATE FUNCTION check_snapshot(p_path text, p_visible boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO destinations (id, path, topic) VALUES (-pg_backend_pid(), p_path, false) ON CONFLICT (path) DO NOTHING;
    IF FOUND AND p_visible THEN
        RAISE serialization_failure USING MESSAGE = p_path || ' has been deleted since this transaction began';
    ELSIF FOUND THEN
        RAISE no_data_found;
    END IF;
EXCEPTION WHEN no_data_found THEN
    NULL; -- the insert has been undone
END $$;

-- Returns the id that a dedup_id was first used for: p_message, if it is new.
CREATE FUNCTION first_use(p_key uuid, p_destination bigint, p_window_ms bigint, p_message bigint, p_now timestamptz) RETURNS bigint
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
            PERFORM pg_advisory_xact_lock(dedup_lock(p_key)), set_config('postern.dedup_locks', (v_locks + 1)::text, true);
        END IF;
        -- Above READ COMMITTED, a row that the snapshot hides is a serialization failure.
        INSERT INTO dedup AS old (key, destination_id, expires_at, message_id, sent_at)
        VALUES (p_key, p_destination, p_now + millis(p_window_ms), p_message, p_now)
        ON CONFLICT (key) DO UPDATE SET destination_id = excluded.destination_id, expires_at = excluded.expires_at,
            message_id = excluded.message_id, sent_at = excluded.sent_at
        WHERE old.expires_at <= p_now OR (SELECT true FROM destinations WHERE id = old.destination_id) IS NULL
        RETURNING message_id INTO v_first;
        EXIT WHEN FOUND;
    END LOOP;
    PERFORM vouch();
    RETURN v_first;
END $$;

-- Both functions carry the planner settings of begin_work as SET clauses, which end
-- with the call. Timeouts and synchronous_commit stay the caller's.

CREATE FUNCTION postern.send(destination text, message json, notify boolean DEFAULT true) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = postern_store, pg_temp
SET plan_cache_mode = force_generic_plan SET jit = off SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET standard_conforming_strings = on SET extra_float_digits = 3
AS $$
DECLARE
    v_parsed record := parse_message(message);
    m messages := v_parsed.m;
    v_to record := admit(ARRAY[destination]);
    v_now timestamptz := clock_timestamp();
    v_first bigint;
BEGIN
    IF v_to.ids[1] IS NULL THEN
        PERFORM check_destination('destination', destination);
    END IF;
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM check_snapshot(destination, v_to.ids[1] IS NOT NULL);
    END IF;
    m.id := (next_message_ids(1))[1];
    IF v_to.ids[1] IS NULL THEN
        -- A late reply to a temporary destination is dropped.
        IF destination COLLATE "C" !~ '/tmp\.[0-9a-f]{32}$' THEN
            PERFORM refuse(404, 'there is no %s %s; check the name, or create it with PUT /v1/%2$s', left(destination, 5), destination);
        END IF;
        RETURN message_id(m.id);
    END IF;

    IF m.dedup_id IS NOT NULL AND v_to.dedup_windows[1] > 0 THEN
        v_first := first_use(dedup_key(destination, m.dedup_id), v_to.ids[1], v_to.dedup_windows[1], m.id, v_now);
        IF v_first <> m.id THEN
            RETURN message_id(v_first);
        END IF;
    END IF;
    IF v_to.refusals[1] IS NOT NULL THEN
        PERFORM refuse(429, '%s', v_to.refusals[1]);
    END IF;

    -- current_user would be this function's owner.
    m.sender := coalesce(nullif(current_setting('role'), 'none'), session_user);
    PERFORM enqueue(v_to.ids, NULL, v_now, ARRAY[m.id], ARRAY[1], ARRAY[m.body], ARRAY[m.body_type], ARRAY[m.priority],
        ARRAY[m.persistent], ARRAY[v_parsed.ttl_ms], ARRAY[v_parsed.delay_ms], ARRAY[m.deliver_at],
        ARRAY[m.properties::text], ARRAY[m.property_types::text], ARRAY[m.keys::text], ARRAY[m.content_type],
        ARRAY[m.correlation_id], ARRAY[m.reply_to], ARRAY[m.type], ARRAY[m.group_id], ARRAY[m.dedup_id], ARRAY[m.sender], NULL);
    IF notify IS NOT FALSE THEN
        PERFORM pg_notify('postern', '');
    END IF;
    RETURN message_id(m.id);
END $$;

COMMENT ON FUNCTION postern.send IS 'Sends a message, written as over HTTP, inside the caller''s transaction, and returns its id. '
    'With notify => false the transaction can be prepared. Errors have the SQLSTATE PT plus the HTTP status.';

CREATE FUNCTION postern.ack(receipt text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = postern_store, pg_temp
SET plan_cache_mode = force_generic_plan SET jit = off SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    -- The twin of core.ParseReceipt.
    v_hex text := CASE WHEN receipt COLLATE "C" ~ '^[A-Za-z0-9_-]{32}$'
        THEN encode(decode(translate(receipt, '-_', '+/'), 'base64'), 'hex') END;
    v_source bigint := ('x' || substr(v_hex, 1, 16))::bit(64)::bigint;
    v_message bigint := ('x' || substr(v_hex, 17, 16))::bit(64)::bigint;
    v_nonce bigint := ('x' || substr(v_hex, 33, 16))::bit(64)::bigint;
    v_row tid;
BEGIN
    SELECT ctid INTO v_row FROM deliveries WHERE message_id = v_message AND source_id = v_source AND nonce = v_nonce FOR UPDATE;
    IF FOUND THEN
        PERFORM finish(ARRAY[v_row], 'acked');
        RETURN;
    END IF;

    IF EXISTS (SELECT FROM history WHERE message_id = v_message AND source_id = v_source AND nonce = v_nonce) THEN
        RAISE SQLSTATE 'PT409' USING MESSAGE = 'gone: this receipt has already finished its message; roll back, so that the work is not done twice';
    END IF;
    -- The lease may be newer than the snapshot, which ON CONFLICT reports as a
    -- serialization failure. Otherwise the error below undoes the insert.
    IF v_hex IS NOT NULL AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        INSERT INTO deliveries (message_id, source_id, destination_id, available_at, state, size, priority)
        VALUES (v_message, v_source, 0, now(), 'dead', 0, 0) ON CONFLICT DO NOTHING;
    END IF;
    RAISE SQLSTATE 'PT409' USING MESSAGE =
        'lease_lost: this is not a current receipt: its message has been handed out again, released, removed or made dead; roll back';
END $$;

COMMENT ON FUNCTION postern.ack IS 'Acks a receipt inside the caller''s transaction, so that the work and the ack commit together. '
    'Raises PT409 if the receipt is not current.';

REVOKE ALL ON SCHEMA postern, postern_store FROM PUBLIC;
REVOKE ALL ON ALL TABLES IN SCHEMA postern, postern_store FROM PUBLIC;
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA postern, postern_store FROM PUBLIC;

UPDATE postern_store.schema_migrations SET dirty = false;
