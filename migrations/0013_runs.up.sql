-- Format 2: runs, and indexes that let timers, groups and quotas work source by source.
--
-- It only adds to format 1, so a transaction that began under that format may still
-- commit. From here on, functions are installed from internal/functions.
SET LOCAL search_path = postern_store, pg_temp;

DO $$ BEGIN
    -- A migration whose gateway was killed must not go on waiting for its locks.
    PERFORM set_config('client_connection_check_interval', '100ms', true);
EXCEPTION WHEN invalid_parameter_value THEN
    NULL; -- the server's platform cannot check
END $$;

-- Other statements queue behind a lock that is being waited for. So this gives up before
-- they or the deadlock detector would, and tries again until it has every lock.
DO $$ BEGIN
    LOOP
        BEGIN
            PERFORM set_config('lock_timeout', '100ms', true);
            -- The views are locked without the tables behind them, as only a change to them does.
            ALTER VIEW postern.deliveries RESET (check_option);
            ALTER VIEW postern.backlog RESET (check_option);
            LOCK postern_store.backlogs, postern_store.dedup, postern_store.deliveries, postern_store.journal, postern_store.promotions;
            LOCK postern_store.endings IN SHARE UPDATE EXCLUSIVE MODE;
            LOCK postern_store.sources IN SHARE MODE;
            PERFORM set_config('lock_timeout', '0', true);
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
END $$;

-- The first deliveries of a queue's messages that one consumer took together, while they
-- are leased. These have no row in deliveries. A run is never updated: it is acked whole,
-- or split into rows of deliveries.
CREATE TABLE postern_store.runs (
    source_id      bigint NOT NULL, -- a queue's, so its destination's too
    first_id       bigint NOT NULL, -- these two are in one block of 1,024 ids
    last_id        bigint NOT NULL,
    leased_at      timestamptz NOT NULL,
    leased_until   timestamptz, -- never NULL; but told so, the planner would drop the condition that runs_leased needs
    consumer       text,
    message_ids    bigint[] NOT NULL, -- ascending; the other arrays are in step with it
    nonces         bigint[] NOT NULL,
    sizes          integer[] NOT NULL,
    available_ats  timestamptz[] -- NULL if the messages were leased as they were stored
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
CREATE INDEX runs_by_message ON postern_store.runs (source_id, first_id, last_id);
-- The predicate keeps this index to the queries that are meant for it.
CREATE INDEX runs_leased ON postern_store.runs (source_id, leased_until) WHERE leased_until IS NOT NULL;

-- Messages that have left a run which could not be split, because an application's open
-- transaction had acked a part of it.
CREATE TABLE postern_store.run_exits (
    message_id  bigint NOT NULL,
    nonce       bigint NOT NULL,
    source_id   bigint NOT NULL,
    PRIMARY KEY (source_id, message_id, nonce)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);

-- Runs that were acked whole. A row stays until its last message has been removed.
CREATE TABLE postern_store.run_history (
    source_id      bigint NOT NULL,
    first_id       bigint NOT NULL,
    last_id        bigint NOT NULL,
    leased_at      timestamptz NOT NULL,
    finished_at    timestamptz NOT NULL,
    consumer       text,
    message_ids    bigint[] NOT NULL,
    nonces         bigint[] NOT NULL,
    available_ats  timestamptz[]
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX run_history_by_message ON postern_store.run_history (source_id, first_id, last_id);

ALTER TABLE postern_store.runs REPLICA IDENTITY FULL;
ALTER TABLE postern_store.run_history REPLICA IDENTITY FULL;

-- ANALYZE takes seconds to count the elements of these arrays, and no plan uses the result.
ALTER TABLE postern_store.runs ALTER message_ids SET STATISTICS 0, ALTER nonces SET STATISTICS 0,
    ALTER sizes SET STATISTICS 0, ALTER available_ats SET STATISTICS 0;
ALTER TABLE postern_store.run_history ALTER message_ids SET STATISTICS 0, ALTER nonces SET STATISTICS 0, ALTER available_ats SET STATISTICS 0;
ALTER TABLE postern_store.endings ALTER ids SET STATISTICS 0, ALTER sizes SET STATISTICS 0;
ALTER TABLE postern_store.promotions ALTER group_keys SET STATISTICS 0;

-- The messages in runs, each as its row in deliveries would be.
CREATE VIEW postern_store.run_members AS
SELECT r.ctid AS run, r.first_id, r.last_id, u.message_id, r.source_id, r.source_id AS destination_id,
    coalesce(u.available_at, r.leased_at) AS available_at, r.leased_at, r.leased_until, m.expires_at, u.nonce, u.size,
    1 AS delivery_count, m.priority, r.consumer, NULL::text AS last_error,
    CASE WHEN m.keys IS NOT NULL THEN ARRAY(SELECT unnest(m.keys) # r.source_id) END AS keys
FROM postern_store.runs r,
    unnest(r.message_ids, r.nonces, r.sizes, r.available_ats) u (message_id, nonce, size, available_at),
    LATERAL (SELECT * FROM postern_store.messages WHERE destination_id = r.source_id AND id = u.message_id OFFSET 0) m
WHERE (SELECT true FROM postern_store.run_exits x
       WHERE x.source_id = r.source_id AND x.message_id = u.message_id AND x.nonce = u.nonce) IS NULL;

-- A dead row has a due_at while it waits to be forwarded.
DROP INDEX postern_store.deliveries_due, postern_store.deliveries_expiring;
CREATE INDEX deliveries_due ON postern_store.deliveries (source_id, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_expiring ON postern_store.deliveries (source_id, expires_at)
    WHERE expires_at IS NOT NULL AND state NOT IN ('leased', 'dead');
-- The two "+ 0" keep this index to the one query that spells them.
CREATE INDEX deliveries_grouped ON postern_store.deliveries (source_id, (message_id + 0))
    WHERE group_key + 0 IS NOT NULL AND state <> 'dead';
-- Most ready rows now leave for a run instead of being updated, so pages may be fuller.
ALTER TABLE postern_store.deliveries SET (fillfactor = 80);
ALTER INDEX postern_store.deliveries_pkey SET (fillfactor = 70);

-- The lowest id among the rows that made an entry grouped.
ALTER TABLE postern_store.journal ADD first_grouped bigint;
ALTER TABLE postern_store.promotions ADD tx xid8 NOT NULL DEFAULT pg_current_xact_id();
CREATE INDEX promotions_by_source ON postern_store.promotions (source_id, tx);

-- The blocks of message ids that must be counted again.
ALTER TABLE postern_store.backlogs ADD stale_blocks int8multirange NOT NULL DEFAULT '{}';

-- With sent_at, this stands in for answer where a keyed send stored all its messages.
ALTER TABLE postern_store.dedup ADD message_ids bigint[], SET (toast_tuple_target = 8160);
ALTER TABLE postern_store.dedup ALTER message_ids SET STATISTICS 0;

CREATE INDEX sources_by_dead_letter_to ON postern_store.sources (dead_letter_to) WHERE dead_letter_to <> '';

-- One row. Its id is new wherever the tables were made anew, as by a restore of a dump or for logical
-- replication, and the same in a physical copy, which has the same past transactions. The system
-- identifier is not enough, since a dump can be restored into a clone of its own cluster.
CREATE VIEW postern_store.home AS
SELECT c.system_identifier, hashtextextended(concat_ws(' ', d.oid, never_updated.oid, never_updated.xmin), c.system_identifier) AS id
FROM pg_catalog.pg_control_system() c, pg_catalog.pg_database d, pg_catalog.pg_enum never_updated
WHERE d.datname = current_database() AND never_updated.enumtypid = 'postern_store.outcome'::regtype AND never_updated.enumlabel = 'acked';

-- What keeps the event ids and webhook ids of format 1 good. It is a view of constants because a
-- transaction that began before this one would not see a table's row.
DO $$
DECLARE
    v_last_message_id bigint := greatest(
        (SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM postern_store.message_ids),
        (SELECT id FROM postern_store.messages ORDER BY ('ID:' || lpad(to_hex(id), 16, '0')) COLLATE "C" DESC LIMIT 1));
    -- NULL for a new database, and for one whose transaction ids are plainly from elsewhere.
    v_home bigint := (
        SELECT h.id FROM postern_store.home h WHERE current_setting('postern.migrating_from', true) IS DISTINCT FROM '0' AND NOT EXISTS (
            SELECT FROM postern_store.destinations d WHERE topic AND pg_snapshot_xmax(pg_current_snapshot()) <= greatest(
                (SELECT live_tx FROM postern_store.messages
                 WHERE destination_id = d.id AND live_cluster = h.system_identifier AND live_tx IS NOT NULL ORDER BY live_tx DESC LIMIT 1),
                (SELECT txs[1] FROM postern_store.trimmed WHERE destination_id = d.id AND cluster = h.system_identifier))));
BEGIN
    EXECUTE format('CREATE VIEW postern_store.format_1 AS SELECT %L::bigint AS last_message_id, %L::bigint AS home', v_last_message_id, v_home);
END $$;

-- Every branch is a plain scan and the ids are unnested outside, so that the planner can
-- start from a message and reach each table by its index.
CREATE OR REPLACE VIEW postern.deliveries AS
SELECT ('ID:' || lpad(to_hex(m.id), 16, '0')) COLLATE "C" AS message_id, t.path AS destination, s.path AS source,
    d.state, d.delivery_count, d.consumer, m.sent_at, coalesce(u.available_at, d.available_at) AS available_at,
    d.first_delivered_at, d.last_delivered_at, d.finished_at, d.last_error
FROM (
    SELECT source_id, message_id AS first_id, message_id AS last_id, ARRAY[message_id] AS message_ids,
        NULL::bigint[] AS nonces, NULL::timestamptz[] AS available_ats,
        CASE WHEN state IN ('leased', 'dead') THEN state::text
            WHEN expires_at <= statement_timestamp() THEN 'expired'
            WHEN state = 'ready' OR available_at <= statement_timestamp() THEN 'ready'
            ELSE 'scheduled' END AS state,
        delivery_count, consumer, available_at, first_delivered_at, last_delivered_at,
        NULL::timestamptz AS finished_at, last_error
    FROM postern_store.deliveries
    UNION ALL
    SELECT source_id, message_id, message_id, ARRAY[message_id], NULL::bigint[], NULL::timestamptz[], outcome::text,
        delivery_count, consumer, available_at, first_delivered_at, last_delivered_at, finished_at, last_error
    FROM postern_store.history
    UNION ALL
    SELECT source_id, first_id, last_id, message_ids, nonces, available_ats, 'leased'::text,
        1, consumer, leased_at, leased_at, leased_at, NULL::timestamptz, NULL::text
    FROM postern_store.runs
    UNION ALL
    SELECT source_id, first_id, last_id, message_ids, NULL::bigint[], available_ats, 'acked'::text,
        1, consumer, leased_at, leased_at, leased_at, finished_at, NULL::text
    FROM postern_store.run_history
) d
CROSS JOIN LATERAL unnest(d.message_ids, d.nonces, d.available_ats) u (message_id, nonce, available_at)
JOIN postern_store.messages m ON m.id = u.message_id AND d.first_id BETWEEN m.id - 1023 AND m.id AND d.last_id >= m.id
JOIN postern_store.sources s ON s.id = d.source_id AND s.destination_id = m.destination_id
JOIN postern_store.destinations t ON t.id = s.destination_id
WHERE NOT (t.topic AND s.id = t.id) AND NOT EXISTS (
    SELECT FROM postern_store.run_exits x WHERE x.source_id = d.source_id AND x.message_id = u.message_id AND x.nonce = u.nonce);

CREATE OR REPLACE VIEW postern.backlog AS
SELECT s.path AS source,
    count(*) FILTER (WHERE d.state = 'ready') AS ready, count(*) FILTER (WHERE d.state = 'scheduled') AS scheduled,
    count(*) FILTER (WHERE d.state = 'leased')
        + (SELECT count(*) FROM postern_store.run_members WHERE source_id = s.id) AS leased,
    count(*) FILTER (WHERE d.state = 'dead') AS dead,
    min(d.available_at) FILTER (WHERE d.state = 'ready') AS oldest_ready_at
FROM postern_store.sources s
JOIN postern_store.destinations t ON t.id = s.destination_id
LEFT JOIN (
    SELECT source_id, available_at,
        CASE WHEN state IN ('leased', 'dead') THEN state
            WHEN expires_at <= statement_timestamp() THEN NULL
            WHEN state = 'ready' OR available_at <= statement_timestamp() THEN 'ready'
            ELSE 'scheduled' END AS state
    FROM postern_store.deliveries
    -- Always true. It lets a query about one source use the three partial indexes.
    WHERE place IS NOT NULL OR leased_until IS NOT NULL OR state IN ('scheduled', 'retrying', 'dead', 'parked')
) d ON d.source_id = s.id
WHERE NOT (t.topic AND s.id = t.id)
GROUP BY s.path, s.id;

COMMENT ON SCHEMA postern IS 'Postern''s stable SQL API: views for reports, and functions that send and ack inside your own transaction.';

-- A gateway of format 1 cannot see runs, so it must stop. Each of its transactions begins
-- with this call, and it answers this SQLSTATE with 503. The other functions of format 1
-- stay, because it would answer 500 if it could not even prepare a statement.
CREATE OR REPLACE FUNCTION postern_store.begin_work(p_flush boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE read_only_sql_transaction USING MESSAGE = 'the database has been upgraded to format 2; replace this gateway with a newer one';
END $$;
NOTIFY postern;

-- A new database has never had such a gateway.
DO $$ BEGIN
    IF current_setting('postern.migrating_from', true) = '0' THEN
        EXECUTE (
            SELECT 'DROP FUNCTION ' || string_agg(oid::regprocedure::text, ', ') FROM pg_proc
            WHERE pronamespace = 'postern_store'::regnamespace AND proname NOT IN ('revise_keyring', 'begin_work'));
        DROP TYPE postern_store.envelope;
    END IF;
END $$;

REVOKE ALL ON postern_store.runs, postern_store.run_exits, postern_store.run_history, postern_store.run_members,
    postern_store.home, postern_store.format_1 FROM PUBLIC;

UPDATE postern_store.schema_migrations SET dirty = false;
