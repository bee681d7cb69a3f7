-- The audit trail, schedules and the last use of keys; and what explains where a message went.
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
            -- The views are locked without the tables behind them, as only a change to them does.
            ALTER VIEW postern.messages RESET (check_option);
            ALTER VIEW postern.deliveries RESET (check_option);
            LOCK postern_store.messages, postern_store.history, postern_store.sources, postern_store.minutes;
            LOCK postern_store.destinations IN SHARE ROW EXCLUSIVE MODE;
            PERFORM set_config('lock_timeout', '0', true);
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
END $$;

CREATE TABLE postern_store.audit (
    id      uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    at      timestamptz NOT NULL DEFAULT clock_timestamp(),
    caller  text NOT NULL,
    action  text NOT NULL,
    path    text COLLATE "C" NOT NULL,
    detail  jsonb NOT NULL
);
CREATE INDEX audit_by_time ON postern_store.audit (at, id);

CREATE TABLE postern_store.schedules (
    destination_id  bigint NOT NULL REFERENCES postern_store.destinations ON DELETE CASCADE,
    name            text COLLATE "C" NOT NULL,
    cron            text NOT NULL,
    time_zone       text NOT NULL,
    message         bytea NOT NULL, -- JSON, as a send takes it
    next_at         timestamptz, -- NULL while it is paused
    last_at         timestamptz, -- the last tick that was sent
    last_error      text, -- why the last tick was not
    owner           text NOT NULL, -- who made the last PUT
    PRIMARY KEY (destination_id, name)
);
CREATE INDEX schedules_due ON postern_store.schedules (next_at) WHERE next_at IS NOT NULL;

-- It stands apart from keys, where any change has every gateway read them all again.
CREATE TABLE postern_store.key_uses (
    key_id   text PRIMARY KEY,
    used_at  timestamptz NOT NULL
);
REVOKE ALL ON postern_store.audit, postern_store.schedules, postern_store.key_uses FROM PUBLIC;

-- Set on a topic's message that was moved or imported to one subscription, and is for no other.
ALTER TABLE postern_store.messages ADD only_source bigint;

-- The copy that a forwarded delivery went on as.
ALTER TABLE postern_store.history ADD copy_id bigint, ADD copy_to text;

-- A source from before this migration has no created_at, and its selector counts as set now.
ALTER TABLE postern_store.sources ADD created_at timestamptz, ADD selector_set_at timestamptz NOT NULL DEFAULT now();
ALTER TABLE postern_store.sources ALTER created_at SET DEFAULT clock_timestamp();

-- unmatched is a topic's message that no subscription took.
ALTER TYPE postern_store.journal_event ADD VALUE 'expired';
ALTER TYPE postern_store.journal_event ADD VALUE 'unmatched';
ALTER TABLE postern_store.minutes ADD expired bigint NOT NULL DEFAULT 0, ADD unmatched bigint NOT NULL DEFAULT 0;

CREATE VIEW postern.audit AS SELECT at, caller, action, path, detail FROM postern_store.audit OFFSET 0; -- which makes it read-only

COMMENT ON VIEW postern.audit IS 'One row per change of settings, keys, plugins, push, intakes and schedules, and per delete, purge, redrive, replay and move.';
COMMENT ON COLUMN postern.audit.at IS 'When it was done, or begun.';
COMMENT ON COLUMN postern.audit.caller IS 'A key''s name, oidc: and a token''s subject, or database: and a role. Empty on a gateway with no keys, and for an idle timeout.';
COMMENT ON COLUMN postern.audit.action IS 'create, update, delete, revoke, purge, redrive, replay or move.';
COMMENT ON COLUMN postern.audit.path IS 'What it was done to, such as queues/orders, queues/orders/push or keys/billing.';
COMMENT ON COLUMN postern.audit.detail IS 'The settings that changed, or which messages were chosen and how many. It has no secret and no body.';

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
    ) END AS body_json,
    m.deliver_at, m.dead_letter ->> 'id' AS dead_letter_id, m.dead_letter ->> 'source' AS dead_letter_source, m.dead_letter ->> 'reason' AS dead_letter_reason
FROM postern_store.messages m JOIN postern_store.destinations d ON d.id = m.destination_id;

COMMENT ON COLUMN postern.messages.deliver_at IS 'When a delayed message is or was due; NULL for one with no delay.';
COMMENT ON COLUMN postern.messages.dead_letter_id IS 'For the forwarded copy of a dead message, the id of the one that died.';
COMMENT ON COLUMN postern.messages.dead_letter_source IS 'For such a copy, the queue or subscription where it died.';
COMMENT ON COLUMN postern.messages.dead_letter_reason IS 'For such a copy, its last error there.';

CREATE OR REPLACE VIEW postern.deliveries AS
SELECT ('ID:' || lpad(to_hex(m.id), 16, '0')) COLLATE "C" AS message_id, t.path AS destination, s.path AS source,
    d.state, d.delivery_count, d.consumer, m.sent_at, coalesce(u.available_at, d.available_at) AS available_at,
    d.first_delivered_at, d.last_delivered_at, d.finished_at, d.last_error,
    'ID:' || lpad(to_hex(d.copy_id), 16, '0') AS copy_id, d.copy_to AS copy_destination
FROM (
    SELECT source_id, message_id AS first_id, message_id AS last_id, ARRAY[message_id] AS message_ids,
        NULL::bigint[] AS nonces, NULL::timestamptz[] AS available_ats,
        CASE WHEN state IN ('leased', 'dead') THEN state::text
            WHEN expires_at <= statement_timestamp() THEN 'expired'
            WHEN state = 'ready' OR available_at <= statement_timestamp() THEN 'ready'
            ELSE 'scheduled' END AS state,
        delivery_count, consumer, available_at, first_delivered_at, last_delivered_at,
        NULL::timestamptz AS finished_at, last_error, NULL::bigint AS copy_id, NULL::text AS copy_to
    FROM postern_store.deliveries
    UNION ALL
    SELECT source_id, message_id, message_id, ARRAY[message_id], NULL::bigint[], NULL::timestamptz[], outcome::text,
        delivery_count, consumer, available_at, first_delivered_at, last_delivered_at, finished_at, last_error, copy_id, copy_to
    FROM postern_store.history
    UNION ALL
    SELECT source_id, first_id, last_id, message_ids, nonces, available_ats, 'leased'::text,
        1, consumer, leased_at, leased_at, leased_at, NULL::timestamptz, NULL::text, NULL::bigint, NULL::text
    FROM postern_store.runs
    UNION ALL
    SELECT source_id, first_id, last_id, message_ids, NULL::bigint[], available_ats, 'acked'::text,
        1, consumer, leased_at, leased_at, leased_at, finished_at, NULL::text, NULL::bigint, NULL::text
    FROM postern_store.run_history
) d
CROSS JOIN LATERAL unnest(d.message_ids, d.nonces, d.available_ats) u (message_id, nonce, available_at)
JOIN postern_store.messages m ON m.id = u.message_id AND d.first_id BETWEEN m.id - 1023 AND m.id AND d.last_id >= m.id
JOIN postern_store.sources s ON s.id = d.source_id AND s.destination_id = m.destination_id
JOIN postern_store.destinations t ON t.id = s.destination_id
WHERE NOT (t.topic AND s.id = t.id) AND NOT EXISTS (
    SELECT FROM postern_store.run_exits x WHERE x.source_id = d.source_id AND x.message_id = u.message_id AND x.nonce = u.nonce);

COMMENT ON COLUMN postern.deliveries.copy_id IS 'For a forwarded delivery, the id of the copy.';
COMMENT ON COLUMN postern.deliveries.copy_destination IS 'For a forwarded delivery, the queue or topic that has the copy.';

UPDATE postern_store.schema_migrations SET dirty = false;
