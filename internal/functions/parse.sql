-- Checks a message that is sent from SQL. The twin of wire.ParseMessage and core.Message.Check.

-- Which characters are letters depends on the database's locale, so beyond ASCII this
-- refuses only the large blocks of punctuation and symbols.
CREATE FUNCTION fn.check_destination(p_what text, p_path text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF p_path IS NULL OR p_path COLLATE "C" !~ '^(?:queues|topics)/(?![._-])[A-Za-z0-9._\u00aa-\u1fff\u2070-\u218f\u2c00-\U0001efff\U00020000-\U000effff-]+$'
        OR length(p_path) > length('queues/') + 200 THEN
        PERFORM fn.refuse(422, '%s is %L; write queues/NAME or topics/NAME, where a name is 1 to 200 letters, digits, ".", "_" and "-", '
            'and starts with a letter or digit', p_what, left(p_path, 250));
    END IF;
END $$;

CREATE FUNCTION fn.parse_integer(p_what text, p_text text, p_low bigint, p_high bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    IF p_text COLLATE "C" ~ '^-?(?:0|[1-9][0-9]{0,18})(?:\.[0-9]{1,40})?(?:[eE][+-]?[0-9]{1,3})?$' THEN
        IF p_text::numeric BETWEEN p_low AND p_high AND p_text::numeric % 1 = 0 THEN
            RETURN p_text::numeric;
        END IF;
    END IF;
    PERFORM fn.refuse(422, '%s is %s; it must be a whole number from %s to %s', p_what, left(p_text, 40), p_low::text, p_high::text);
END $$;

-- A number of a JMS type, spelled as wire.AppendProperties does.
CREATE FUNCTION fn.parse_number(p_what text, p_type text, p_text text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_high bigint := CASE p_type WHEN 'byte' THEN 127 WHEN 'short' THEN 32767 WHEN 'int' THEN 2147483647
        WHEN 'long' THEN 9223372036854775807 END;
    v_double float8;
BEGIN
    IF v_high IS NOT NULL THEN
        RETURN fn.parse_integer(p_what, p_text, -v_high - 1, v_high);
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
        PERFORM fn.refuse(422, '%s: %s does not fit the type %s', p_what, left(p_text, 40), p_type);
    END IF;
    p_text := CASE WHEN abs(v_double) >= 1e-6 AND abs(v_double) < 1e21 THEN v_double::text::numeric::text ELSE v_double::text END;
    RETURN p_text || CASE WHEN translate(p_text, '.e', '') = p_text THEN '.0' ELSE '' END;
END $$;

-- Returns the stored forms, and the group, of which JMSXGroupID is another spelling.
CREATE FUNCTION fn.parse_properties(p_properties json, INOUT group_id text, OUT properties json, OUT property_types json)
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
        PERFORM fn.refuse(422, 'properties must be an object');
    END IF;
    FOR v_name, v_value IN SELECT * FROM json_each(p_properties) LOOP
        v_what := 'property ' || to_json(left(v_name, 100));
        IF v_name = ANY (v_names) THEN
            PERFORM fn.refuse(422, '%s is given twice', v_what);
        ELSIF cardinality(v_names) = 128 THEN
            PERFORM fn.refuse(422, 'there are more than 128 properties; move some to the body');
        END IF;
        v_names := v_names || v_name;
        v_kind := json_typeof(v_value);
        CONTINUE WHEN v_kind = 'null';

        v_text := v_value::text;
        IF v_kind = 'string' THEN
            v_text := v_value #>> '{}';
        ELSIF v_kind = 'number' THEN
            v_text := fn.parse_number(v_what, CASE WHEN translate(v_text, '.eE', '') = v_text THEN 'long' ELSE 'double' END, v_text);
        ELSIF v_kind <> 'boolean' THEN
            SELECT min(key), min(value::text) INTO v_type, v_text
            FROM json_each(CASE WHEN v_kind = 'object' THEN v_value END) HAVING count(*) = 1;
            IF v_type IS NULL OR v_type NOT IN ('byte', 'short', 'int', 'long', 'float', 'double') THEN
                PERFORM fn.refuse(422, '%s must be a string, a boolean, a number, or a number with its type, such as {"int": 1}; '
                    'nested values belong in the body', v_what);
            END IF;
            v_text := fn.parse_number(v_what, v_type, btrim(v_text, '"'));
            IF v_type NOT IN ('long', 'double') THEN
                v_types := v_types || format('%s:"%s"', to_json(v_name), v_type);
            END IF;
        END IF;

        v_bytes := v_bytes + octet_length(v_name) + CASE v_kind WHEN 'string' THEN octet_length(v_text) ELSE 8 END;
        IF v_bytes > 64 << 10 THEN
            PERFORM fn.refuse(413, 'the properties take more than 65536 bytes; move some to the body');
        ELSIF v_name = 'JMSXUserID' THEN
            PERFORM fn.refuse(422, '%s is set from the database user''s name', v_what);
        ELSIF v_name = 'JMSXGroupID' THEN
            IF v_kind <> 'string' OR v_text <> group_id THEN
                PERFORM fn.refuse(422, '%s is another spelling of group_id, so it must be a string, and the two must not differ', v_what);
            END IF;
            group_id := nullif(v_text, '');
            CONTINUE;
        ELSIF starts_with(v_name, 'JMS') AND NOT starts_with(v_name, 'JMSX') THEN
            PERFORM fn.refuse(422, '%s: names that start with JMS are reserved; use the message''s own field, or another name', v_what);
        END IF;
        v_members := v_members || format('%s:%s', to_json(v_name), CASE v_kind WHEN 'string' THEN to_json(v_text)::text ELSE v_text END);
    END LOOP;
    properties := '{' || array_to_string(v_members, ',') || '}';
    property_types := '{' || array_to_string(v_types, ',') || '}';
END $$;

-- The bytes in standard base64, or NULL if it is not that.
CREATE FUNCTION fn.parse_base64(p_text text) RETURNS bytea
LANGUAGE sql AS $$
    SELECT CASE WHEN digits !~ '[^A-Za-z0-9+/]' AND length(digits) % 4 <> 1 THEN decode(digits || repeat('=', -length(digits) & 3), 'base64') END
    FROM (SELECT rtrim(replace(replace(p_text, E'\r', ''), E'\n', ''), '=') COLLATE "C" AS digits) d
$$;

-- One item of a map or stream body, as plain JSON and its letter. The twin of wire.appendPlainItem.
CREATE FUNCTION fn.parse_item(p_item json, OUT plain text, OUT letter text)
LANGUAGE plpgsql AS $$
DECLARE
    v_type text;
    v_value json;
BEGIN
    IF json_typeof(p_item) NOT IN ('object', 'array') THEN
        SELECT p_item::text, '-' INTO plain, letter;
        RETURN;
    END IF;
    SELECT min(key), min(value::text) INTO v_type, v_value FROM json_each(CASE WHEN json_typeof(p_item) = 'object' THEN p_item END) HAVING count(*) = 1;
    letter := '{"byte": "b", "short": "s", "int": "i", "long": "l", "float": "f", "double": "d", "char": "c", "bytes": "x"}'::jsonb ->> v_type;
    plain := v_value::text;
    IF v_type IN ('char', 'bytes') THEN
        IF json_typeof(v_value) <> 'string' OR (CASE v_type WHEN 'bytes' THEN fn.parse_base64(v_value #>> '{}') IS NULL
            ELSE length(v_value #>> '{}') <> 1 OR ascii(v_value #>> '{}') > 65535 END)
        THEN
            PERFORM fn.refuse(422, 'the body: %s does not fit the type %s', left(plain, 40), v_type);
        ELSIF v_type = 'bytes' THEN
            plain := '"' || replace(encode(fn.parse_base64(v_value #>> '{}'), 'base64'), E'\n', '') || '"';
        END IF;
    ELSIF letter IS NOT NULL AND NOT (v_type IN ('float', 'double') AND plain IN ('"NaN"', '"Infinity"', '"-Infinity"')) THEN
        plain := fn.parse_number('the body', v_type, btrim(plain, '"'));
    END IF;
END $$;

CREATE FUNCTION fn.parse_body(p_body json, INOUT body_type text, OUT body bytea, OUT item_types text)
LANGUAGE plpgsql AS $$
DECLARE
    c_string CONSTANT text := '"(?:[^"\\]|\\.)*"';
    c_max_depth CONSTANT integer := 9997; -- parsers stop at 10,000, and a response adds three
    v_kind text := coalesce(json_typeof(p_body), 'null');
    v_text text COLLATE "C";
    v_brackets text;
    v_flat boolean := v_kind = CASE body_type WHEN 'map' THEN 'object' ELSE 'array' END;
BEGIN
    body_type := coalesce(body_type, CASE v_kind WHEN 'null' THEN 'none' WHEN 'string' THEN 'text' ELSE 'object' END);
    IF body_type = 'none' THEN
        IF v_kind <> 'null' THEN
            PERFORM fn.refuse(422, 'body_type is none, and there is a body; leave one of them out');
        END IF;
        body := '';
    ELSIF body_type IN ('text', 'bytes') AND v_kind <> 'string' THEN
        PERFORM fn.refuse(422, 'body must be a string when body_type is %s', body_type);
    ELSIF body_type = 'text' THEN
        body := convert_to(p_body #>> '{}', 'UTF8');
    ELSIF body_type = 'bytes' THEN
        body := fn.parse_base64(p_body #>> '{}');
        IF body IS NULL THEN
            PERFORM fn.refuse(422, 'body must be standard base64 when body_type is bytes, as encode(value, ''base64'') writes it');
        END IF;
    ELSIF body_type IN ('object', 'map', 'stream') THEN
        v_text := regexp_replace(coalesce(p_body::text, 'null') COLLATE "C", '(' || c_string || ')|[ \t\r\n]+', '\1', 'g');
        body := convert_to(v_text, 'UTF8');
        IF body_type <> 'object' OR length(body) > 2 * c_max_depth THEN
            v_brackets := regexp_replace(v_text, '(?:' || c_string || '|[^][{}"])+', '', 'g');
        END IF;
        IF v_brackets <> (CASE body_type WHEN 'map' THEN '{}' WHEN 'stream' THEN '[]' END) THEN
            IF v_flat THEN
                SELECT convert_to(left(v_text, 1) || string_agg(e.name || i.plain, ',') || right(v_text, 1), 'UTF8'),
                    string_agg(i.letter, ''), bool_and(i.letter IS NOT NULL)
                INTO body, item_types, v_flat
                FROM (
                    SELECT to_json(key) || ':' AS name, value FROM json_each(CASE v_kind WHEN 'object' THEN p_body END)
                    UNION ALL
                    SELECT '', value FROM json_array_elements(CASE v_kind WHEN 'array' THEN p_body END)
                ) e, fn.parse_item(e.value) i;
            END IF;
            IF NOT v_flat THEN
                PERFORM fn.refuse(422, 'a %s body must be a flat %s of strings, numbers, booleans, nulls and typed values such as {"int": 1}; '
                    'use body_type object for anything else', body_type, CASE body_type WHEN 'map' THEN 'object' ELSE 'array' END);
            END IF;
        ELSIF length(v_brackets) > 2 * c_max_depth THEN
            PERFORM fn.refuse(400, 'the body is nested more than %s deep', c_max_depth::text) FROM (
                SELECT sum(CASE WHEN bracket IN ('[', '{') THEN 1 ELSE -1 END) OVER (ROWS UNBOUNDED PRECEDING) AS depth
                FROM string_to_table(v_brackets, NULL) bracket) d
            WHERE depth > c_max_depth;
        END IF;
    ELSE
        PERFORM fn.refuse(422, 'body_type is %L; it must be none, text, bytes, map, stream or object', left(body_type, 40));
    END IF;
    IF length(body) > 8 << 20 THEN
        PERFORM fn.refuse(413, 'the body is %s bytes long and the limit is 8388608; store it elsewhere and send a reference', length(body)::text);
    END IF;
END $$;

-- A cast would also take "tomorrow", and times with no zone.
CREATE FUNCTION fn.parse_time(p_what text, p_text text) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    v_parts text[] := regexp_match(p_text COLLATE "C",
        '^(\d{4}-\d\d-\d\d)[Tt ]((?:[01]?\d|2[0-3]):[0-5]\d)(?:(:[0-5]\d)(?:[.,](\d+))?)? ?(?:[Zz]|UTC|([+-](?:[01]\d|2[0-4]))(?::?([0-5]\d))?)$');
    v_utc timestamp;
BEGIN
    BEGIN
        v_utc := (v_parts[1] || 'T' || v_parts[2] || coalesce(v_parts[3], ':00') || coalesce('.' || left(v_parts[4], 6), ''))::timestamp
            - coalesce(v_parts[5] || ':' || coalesce(v_parts[6], '00'), '0')::interval;
    EXCEPTION WHEN data_exception THEN
        NULL; -- no such day
    END;
    IF v_utc IS NULL OR v_utc < '0001-01-01' OR v_utc >= '10000-01-01' THEN
        PERFORM fn.refuse(422, '%s is %L; write an RFC 3339 time with its zone, such as 2030-01-31T09:00:00Z', p_what, left(p_text, 60));
    END IF;
    RETURN v_utc AT TIME ZONE 'UTC';
END $$;

-- A time that JMS counts in milliseconds since 1970.
CREATE FUNCTION fn.parse_epoch_time(p_what text, p_text text) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    v_time timestamptz := fn.parse_time(p_what, p_text);
BEGIN
    IF v_time < 'epoch' THEN
        PERFORM fn.refuse(422, '%s must lie in the years 1970 to 9999', p_what);
    END IF;
    RETURN v_time;
END $$;

CREATE FUNCTION fn.parse_text(p_what text, p_value json) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF json_typeof(p_value) <> 'string' THEN
        PERFORM fn.refuse(422, '%s must be a string', p_what);
    ELSIF octet_length(p_value #>> '{}') > 1024 THEN
        PERFORM fn.refuse(422, '%s is %s bytes long; the limit is 1024', p_what, octet_length(p_value #>> '{}')::text);
    END IF;
    RETURN p_value #>> '{}';
END $$;

CREATE FUNCTION fn.parse_origin(p_origin json, OUT origin_id text, OUT origin_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    v_name text;
    v_value json;
BEGIN
    IF json_typeof(p_origin) <> 'object' THEN
        PERFORM fn.refuse(422, 'origin must be an object');
    ELSIF (SELECT count(*) > count(DISTINCT name) FROM json_object_keys(p_origin) name) THEN
        PERFORM fn.refuse(422, 'origin has a field twice');
    END IF;
    FOR v_name, v_value IN SELECT * FROM json_each(p_origin) LOOP
        IF v_name NOT IN ('id', 'timestamp') THEN
            PERFORM fn.refuse(422, 'origin: unknown field %s; the fields are id, timestamp', to_json(left(v_name, 100))::text);
        END IF;
        CONTINUE WHEN json_typeof(v_value) = 'null';
        IF v_name = 'id' THEN
            origin_id := nullif(fn.parse_text('origin.id', v_value), '');
        ELSE
            origin_at := fn.parse_epoch_time('origin.timestamp', fn.parse_text('origin.timestamp', v_value));
        END IF;
    END LOOP;
END $$;

-- Checks a message as a sender writes it, and fills in the columns that it decides.
CREATE FUNCTION fn.parse_message(p_message json, OUT m messages, OUT ttl_ms bigint, OUT delay_ms bigint)
LANGUAGE plpgsql AS $$
DECLARE
    c_max_millis CONSTANT bigint := 100::bigint * 365 * 24 * 60 * 60 * 1000;
    c_fields CONSTANT text[] := '{body, body_type, content_type, properties, priority, delivery_mode, ttl_ms, delay_ms,
        deliver_at, expires_at, correlation_id, reply_to, type, group_id, dedup_id, origin}';
    v_name text;
    v_value json;
    v_text text;
    v_names text[] := '{}';
    v_body json;
    v_properties json;
    v_parsed record;
BEGIN
    IF json_typeof(p_message) IS DISTINCT FROM 'object' THEN
        PERFORM fn.refuse(422, 'a message must be an object, such as {"body": "text"}');
    ELSIF octet_length(p_message::text) > 32 << 20 THEN
        PERFORM fn.refuse(413, 'the message takes more than 33554432 bytes; store its body elsewhere and send a reference');
    END IF;
    m.priority := 4;
    m.persistent := true;
    FOR v_name, v_value IN SELECT * FROM json_each(p_message) LOOP
        IF v_name <> ALL (c_fields) THEN
            PERFORM fn.refuse(422, 'unknown field %s; the fields are %s', to_json(left(v_name, 100))::text, array_to_string(c_fields, ', '));
        ELSIF v_name = ANY (v_names) THEN
            PERFORM fn.refuse(422, 'a message has "%s" twice', v_name);
        END IF;
        v_names := v_names || v_name;
        CONTINUE WHEN json_typeof(v_value) = 'null';
        CASE v_name
            WHEN 'body' THEN v_body := v_value;
            WHEN 'properties' THEN v_properties := v_value;
            WHEN 'priority' THEN m.priority := fn.parse_integer(v_name, v_value::text, 0, 9);
            WHEN 'ttl_ms' THEN ttl_ms := fn.parse_integer(v_name, v_value::text, 0, c_max_millis);
            WHEN 'delay_ms' THEN delay_ms := fn.parse_integer(v_name, v_value::text, 0, c_max_millis);
            WHEN 'origin' THEN SELECT * INTO m.origin_id, m.origin_at FROM fn.parse_origin(v_value);
            ELSE
                v_text := fn.parse_text(v_name, v_value);
                CASE v_name
                    WHEN 'body_type' THEN m.body_type := nullif(v_text, '');
                    WHEN 'content_type' THEN m.content_type := nullif(v_text, '');
                    WHEN 'correlation_id' THEN m.correlation_id := nullif(v_text, '');
                    WHEN 'reply_to' THEN m.reply_to := nullif(v_text, '');
                    WHEN 'type' THEN m.type := nullif(v_text, '');
                    WHEN 'group_id' THEN m.group_id := nullif(v_text, '');
                    WHEN 'dedup_id' THEN m.dedup_id := nullif(v_text, '');
                    WHEN 'deliver_at' THEN m.deliver_at := fn.parse_time(v_name, v_text);
                    WHEN 'expires_at' THEN m.expires_at := fn.parse_epoch_time(v_name, v_text);
                    WHEN 'delivery_mode' THEN
                        IF v_text NOT IN ('persistent', 'non_persistent') THEN
                            PERFORM fn.refuse(422, 'delivery_mode is %L; it must be "persistent" or "non_persistent"', left(v_text, 40));
                        END IF;
                        m.persistent := v_text = 'persistent';
                END CASE;
        END CASE;
    END LOOP;

    v_parsed := fn.parse_body(v_body, m.body_type);
    m.body_type := v_parsed.body_type;
    m.body := v_parsed.body;
    m.item_types := v_parsed.item_types;
    IF v_properties IS NOT NULL THEN
        SELECT * INTO m.group_id, m.properties, m.property_types FROM fn.parse_properties(v_properties, m.group_id);
        IF octet_length(m.group_id) > 1024 THEN
            PERFORM fn.refuse(422, 'group_id is %s bytes long; the limit is 1024', octet_length(m.group_id)::text);
        END IF;
    END IF;
    IF m.reply_to IS NOT NULL THEN
        PERFORM fn.check_destination('reply_to', m.reply_to);
    END IF;
    IF delay_ms <> 0 AND m.deliver_at IS NOT NULL THEN
        PERFORM fn.refuse(422, 'delay_ms and deliver_at are both set; give one of them');
    ELSIF ttl_ms IS NOT NULL AND m.expires_at IS NOT NULL THEN
        PERFORM fn.refuse(422, 'ttl_ms and expires_at are both set; give one of them');
    END IF;
    m.keys := fn.message_keys(m.properties, m.correlation_id, m.type, m.group_id);
EXCEPTION
    -- json lets both of these in, and its functions then refuse them.
    WHEN untranslatable_character THEN
        PERFORM fn.refuse(422, 'the message holds \u0000, which PostgreSQL cannot read; send the body as bytes, or over HTTP');
    WHEN invalid_text_representation THEN
        PERFORM fn.refuse(400, 'the message holds half of a \u surrogate pair; write both halves, or the character itself');
END $$;
