-- Selectors in the database. The twin of package selectors, and of indexKey in
-- pgstore/selector.go: both sides must always give the same results.
--
-- Only selector_matches, message_matches and message_keys are for callers. They fix the settings
-- that the other functions depend on.
--
-- A VALUE is text with a tag, or SQL's NULL for both NULL and UNKNOWN:
--
--   s:abc   a string       l:-7    a long        b:true, b:false
--   s#6100  a string that holds NUL, in hex      d:0.5   a double
--
-- A PROGRAM is {"version": 1, "code": [instruction, ...]}. Programs are stored, so
-- an instruction never changes its meaning; new ones need a new version. They run
-- on a stack, without recursion, and match if they leave b:true on it.
--
--   ["push", value]
--   ["get", name]              pushes a header or property
--   ["+"] ["-"] ["*"] ["/"]    replace two values with their result
--   ["="] ["<>"] ["<"] ["<="] [">"] [">="]
--   ["between"] ["outside"]    replace value, low, high with [NOT] BETWEEN
--   ["and", n] ["or", n]       replace two values, and go to instruction n (counted
--                              from 0) if no further operand can change the result
--   ["not"] ["null"]           replace one value, as do the next two
--   ["in", [value, ...]]
--   ["like", [piece, ...]]     see selector_like
--
-- kind = 'a' OR n > 1 is
--   ["push","b:false"], ["get","kind"], ["push","s:a"], ["="], ["or",9],
--   ["get","n"], ["push","l:1"], [">"], ["or",9]

-- The value of a JSON scalar's text. Whatever no send would store is NULL.
CREATE FUNCTION fn.selector_value(raw text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF starts_with(raw, '"') THEN
        RETURN 's:' || (raw::json #>> '{}');
    ELSIF raw IN ('true', 'false') THEN
        RETURN 'b:' || raw;
    ELSIF strpos('-0123456789', left(raw, 1)) = 0 THEN
        RETURN NULL;
    ELSIF translate(raw, '.eE', '') = raw AND length(raw) <= 20 THEN
        IF raw::numeric BETWEEN -9223372036854775808 AND 9223372036854775807 THEN
            RETURN 'l:' || raw::bigint::text;
        END IF;
    ELSIF length(raw) <= 100 AND raw COLLATE "C" !~ '[eE][+-]?[0-9]{3}' THEN
        RETURN 'd:' || raw;
    END IF;
    BEGIN
        RETURN 'd:' || raw::float8::text;
    EXCEPTION WHEN numeric_value_out_of_range THEN
        RETURN NULL;
    END;
END $$;

CREATE FUNCTION fn.selector_compare(op text, a text, b text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    kinds text := left(a, 1) || left(b, 1);
    ordering integer;
BEGIN
    IF kinds IN ('ss', 'bb') THEN
        RETURN CASE op WHEN '=' THEN a = b WHEN '<>' THEN a <> b ELSE false END;
    ELSIF kinds = 'll' THEN
        ordering := btint8cmp(substr(a, 3)::bigint, substr(b, 3)::bigint);
    ELSIF kinds NOT IN ('ld', 'dl', 'dd') THEN
        RETURN false;
    ELSIF 'd:NaN' IN (a, b) THEN
        RETURN op = '<>';
    ELSE
        ordering := btfloat8cmp(substr(a, 3)::float8, substr(b, 3)::float8);
    END IF;
    RETURN CASE op
        WHEN '=' THEN ordering = 0 WHEN '<>' THEN ordering <> 0
        WHEN '<' THEN ordering < 0 WHEN '<=' THEN ordering <= 0
        WHEN '>' THEN ordering > 0 WHEN '>=' THEN ordering >= 0
    END;
END $$;

-- IEEE 754 arithmetic, where PostgreSQL's own raises errors.
CREATE FUNCTION fn.selector_double(op text, a float8, b float8) RETURNS float8
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    infinity CONSTANT float8 := 'Infinity';
BEGIN
    IF op = '/' AND b = 0 THEN
        RETURN a * CASE WHEN b::text = '-0' THEN -infinity ELSE infinity END;
    ELSIF (a = 0 OR abs(a) BETWEEN 1e-150 AND 1e150) AND (b = 0 OR abs(b) BETWEEN 1e-150 AND 1e150) THEN
        RETURN CASE op WHEN '+' THEN a + b WHEN '-' THEN a - b WHEN '*' THEN a * b ELSE a / b END;
    END IF;
    -- Only such extremes pay for a subtransaction.
    BEGIN
        RETURN CASE op WHEN '+' THEN a + b WHEN '-' THEN a - b WHEN '*' THEN a * b ELSE a / b END;
    EXCEPTION WHEN numeric_value_out_of_range THEN
        IF op IN ('+', '-') THEN
            RETURN a * infinity;
        END IF;
        -- It was an overflow if b made a larger, and an underflow if smaller.
        RETURN sign(a) * sign(b) * CASE WHEN (op = '*') = (abs(b) > 1) THEN infinity ELSE 0 END;
    END;
END $$;

CREATE FUNCTION fn.selector_calculate(op text, a text, b text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    kinds text := left(a, 1) || left(b, 1);
    x numeric;
    y numeric;
BEGIN
    IF kinds IN ('ld', 'dl', 'dd') THEN
        RETURN 'd:' || fn.selector_double(op, substr(a, 3)::float8, substr(b, 3)::float8)::text;
    ELSIF kinds <> 'll' THEN
        RETURN NULL;
    END IF;
    x := substr(a, 3)::numeric;
    y := substr(b, 3)::numeric;
    x := CASE op WHEN '+' THEN x + y WHEN '-' THEN x - y WHEN '*' THEN x * y ELSE div(x, nullif(y, 0)) END;
    -- Wrap to 64 bits. The first step leaves x within 2^64 of zero, the second makes it positive.
    x := mod(x, 18446744073709551616) + 18446744073709551616;
    RETURN 'l:' || (mod(x + 9223372036854775808, 18446744073709551616) - 9223372036854775808)::text;
END $$;

-- The pieces are LIKE patterns, escaped by backslash, that make up one pattern cut
-- at a % which both sides keep. Nearly always there is one; none matches nothing.
CREATE FUNCTION fn.selector_like(subject text, pieces jsonb) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    piece text;
    low integer;
    high integer;
    middle integer;
BEGIN
    FOR i IN 0 .. jsonb_array_length(pieces) - 2 LOOP
        piece := pieces ->> i;
        IF subject COLLATE "C" NOT LIKE piece THEN
            RETURN false;
        END IF;
        -- The piece takes the shortest prefix that it matches.
        low := 0;
        high := length(subject);
        WHILE low < high LOOP
            middle := (low + high) / 2;
            IF left(subject, middle) COLLATE "C" LIKE piece THEN
                high := middle;
            ELSE
                low := middle + 1;
            END IF;
        END LOOP;
        subject := substr(subject, high + 1);
    END LOOP;
    RETURN coalesce(subject COLLATE "C" LIKE pieces ->> -1, false);
END $$;

-- Whether a message meets a program. properties and headers are NULL or flat
-- objects, in which a number is a double exactly if its text holds . or e or E
-- (hence json: jsonb would respell it). A header wins over a property.
CREATE FUNCTION fn.selector_matches(program jsonb, properties json, headers json) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE
SET search_path = pg_catalog, pg_temp
SET extra_float_digits = 3 -- doubles pass through text, and must come back the same
AS $$
DECLARE
    code jsonb := program -> 'code';
    size integer := jsonb_array_length(code);
    pc integer := 0;
    instruction jsonb;
    op text;
    top text; -- the top of the stack; the rest is below[1 .. depth]
    below text[];
    depth integer := 0;
    result boolean;
    gets integer := 0;
    fields jsonb;
BEGIN
    IF program ->> 'version' <> '1' THEN
        RAISE 'selector program version % is newer than this schema', program ->> 'version';
    END IF;
    WHILE pc < size LOOP
        instruction := code -> pc;
        op := instruction ->> 0;
        pc := pc + 1;

        IF op IN ('get', 'push') THEN
            depth := depth + 1;
            below[depth] := top;
            top := instruction ->> 1;
            CONTINUE WHEN op = 'push';
            -- Each -> parses the whole of a json, so a long program indexes it once.
            gets := gets + 1;
            IF gets <= 8 THEN
                top := fn.selector_value(coalesce(nullif((headers -> top)::text, 'null'), (properties -> top)::text));
                CONTINUE;
            ELSIF gets = 9 THEN
                fields := (SELECT coalesce(jsonb_object_agg(key, fn.selector_value(value::text)), '{}') FROM json_each(properties))
                    || (SELECT coalesce(jsonb_object_agg(key, fn.selector_value(value::text)), '{}') FROM json_each(headers) WHERE value::text <> 'null');
            END IF;
            top := fields ->> top;
            CONTINUE;
        ELSIF op IN ('=', '<>', '<', '<=', '>', '>=') THEN
            result := fn.selector_compare(op, below[depth], top);
            depth := depth - 1;
        ELSIF op IN ('and', 'or') THEN
            result := CASE op WHEN 'and' THEN below[depth] = 'b:true' AND top = 'b:true' ELSE below[depth] = 'b:true' OR top = 'b:true' END;
            depth := depth - 1;
            IF result = (op = 'or') THEN
                pc := (instruction -> 1)::integer;
            END IF;
        ELSIF op = 'in' THEN
            result := CASE WHEN starts_with(top, 's') THEN (instruction -> 1) ? top END;
        ELSIF op = 'like' THEN
            result := starts_with(top, 's') AND fn.selector_like(substr(top, 3), instruction -> 1);
        ELSIF op = 'not' THEN
            result := top <> 'b:true';
        ELSIF op = 'null' THEN
            result := top IS NULL;
        ELSIF op = 'between' THEN
            result := fn.selector_compare('>=', below[depth - 1], below[depth])
                AND fn.selector_compare('<=', below[depth - 1], top);
            depth := depth - 2;
        ELSIF op = 'outside' THEN
            result := fn.selector_compare('<', below[depth - 1], below[depth])
                OR fn.selector_compare('>', below[depth - 1], top);
            depth := depth - 2;
        ELSE
            top := fn.selector_calculate(op, below[depth], top);
            depth := depth - 1;
            CONTINUE;
        END IF;
        top := 'b:' || result::text;
    END LOOP;
    RETURN coalesce(top = 'b:true', false);
END $$;

-- The index keys of a message, or NULL if it has none. A key is the first 8 bytes
-- of the SHA-256 of a name, a zero byte, and one of: s and the string; b and true
-- or false; n and the number as a big-endian double, so that equal numbers share it.
CREATE FUNCTION fn.message_keys(properties json, correlation_id text, type text, group_id text) RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE
SET search_path = pg_catalog, pg_temp
SET extra_float_digits = 3
AS $$
BEGIN
    IF num_nonnulls(properties, correlation_id, type, group_id) = 0 THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT array_agg(('x' || encode(substr(sha256(
            convert_to(field.name, 'UTF8') || decode('00', 'hex') || CASE
                WHEN left(field.value, 1) IN ('s', 'b') THEN convert_to(left(field.value, 1) || substr(field.value, 3), 'UTF8')
                ELSE 'n'::bytea || float8send(substr(field.value, 3)::float8 + 0) -- -0 + 0 is 0
            END), 1, 8), 'hex'))::bit(64)::bigint)
        FROM (
            SELECT key, fn.selector_value(value::text) FROM json_each(properties)
            UNION ALL
            VALUES ('JMSCorrelationID', 's:' || correlation_id), ('JMSType', 's:' || type), ('JMSXGroupID', 's:' || group_id)
            OFFSET 0 -- or selector_value would run once for each mention of its result
        ) AS field (name, value)
        WHERE field.value IS NOT NULL
    );
END $$;

-- Whether a stored message meets a compiled selector. The twin of core.Message.Lookup.
CREATE FUNCTION fn.message_matches(p_program jsonb, m messages) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT fn.selector_matches(p_program, m.properties, json_strip_nulls(json_build_object(
        'JMSDeliveryMode', CASE WHEN m.persistent THEN 'PERSISTENT' ELSE 'NON_PERSISTENT' END,
        'JMSPriority', m.priority, 'JMSTimestamp', floor(extract(epoch FROM coalesce(m.origin_at, m.sent_at)) * 1000)::bigint,
        'JMSMessageID', coalesce(m.origin_id, fn.message_id(m.id)), 'JMSCorrelationID', m.correlation_id, 'JMSType', m.type,
        'JMSXGroupID', m.group_id, 'JMSXUserID', m.sender)))
$$;
