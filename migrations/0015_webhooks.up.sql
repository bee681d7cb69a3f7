-- Intakes; the formats, secrets and back-pressure of push; and JSON bodies that are stored as they were sent.
SET LOCAL search_path = postern_store, pg_temp;

DO $$ BEGIN
    -- A migration whose gateway was killed must not go on waiting for its locks.
    PERFORM set_config('client_connection_check_interval', '100ms', true);
EXCEPTION WHEN invalid_parameter_value THEN
    NULL; -- the server's platform cannot check
END $$;

-- Other statements queue behind a lock that is being waited for, so this gives up early and tries again.
DO $$ BEGIN
    LOOP
        BEGIN
            PERFORM set_config('lock_timeout', '100ms', true);
            -- The view is locked without the tables behind it, as only a change to it does.
            ALTER VIEW postern.messages RESET (check_option);
            LOCK postern_store.pushes;
            LOCK postern_store.destinations IN SHARE ROW EXCLUSIVE MODE;
            PERFORM set_config('lock_timeout', '0', true);
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
END $$;

CREATE TABLE postern_store.intakes (
    destination_id    bigint NOT NULL REFERENCES postern_store.destinations ON DELETE CASCADE,
    name              text COLLATE "C" NOT NULL,
    token             text NOT NULL, -- the random part of its URL
    verify            text NOT NULL,
    secret            bytea,
    old_secret        bytea,
    old_secret_until  timestamptz,
    headers           text[], -- NULL for those of its scheme
    owner             text NOT NULL, -- who made the last PUT
    PRIMARY KEY (destination_id, name)
);
REVOKE ALL ON postern_store.intakes FROM PUBLIC;

-- Gateways keep the intakes with the keys, so that a call is checked without the database.
CREATE FUNCTION postern_store.revise_intakes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE postern_store.keyring SET revision = gen_random_uuid();
    PERFORM pg_notify('postern', '');
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION postern_store.revise_intakes() FROM PUBLIC;

CREATE TRIGGER revise_intakes AFTER INSERT OR UPDATE OR DELETE ON postern_store.intakes
    FOR EACH ROW EXECUTE FUNCTION postern_store.revise_intakes();

ALTER TABLE postern_store.pushes
    ADD format text NOT NULL DEFAULT 'message',
    ADD old_secret bytea,
    ADD old_secret_until timestamptz,
    -- Set while the service has the push slowed down. retry_at and misses then tell of its pauses.
    ADD slowed_to integer;

-- jsonb refuses the byte-order mark that a raw send may have brought.
CREATE OR REPLACE VIEW postern.messages AS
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
        FROM (SELECT convert_from(CASE WHEN substr(m.body, 1, 3) = '\xefbbbf' THEN substr(m.body, 4) ELSE m.body END, 'UTF8') AS text OFFSET 0) body
    ) END AS body_json
FROM postern_store.messages m JOIN postern_store.destinations d ON d.id = m.destination_id;

UPDATE postern_store.schema_migrations SET dirty = false;
