-- Connections, and what rests on them: attachments, exclusive sources and the list of consumers.
-- Also rate limits, and the parts of a message that a JMS sender sets.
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
            LOCK postern_store.deliveries, postern_store.runs, postern_store.messages, postern_store.sources, postern_store.destinations;
            PERFORM set_config('lock_timeout', '0', true);
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
END $$;

-- A connection lives for as long as it has a row here, even past expires_at.
CREATE TABLE postern_store.connections (
    id          bigint PRIMARY KEY, -- random; see core.NewConnectionID
    created_at  timestamptz NOT NULL,
    expires_at  timestamptz NOT NULL,
    timeout_ms  integer NOT NULL,
    caller      text NOT NULL,
    client_id   text COLLATE "C",
    label       text NOT NULL
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
CREATE INDEX connections_by_expiry ON postern_store.connections (expires_at);
CREATE UNIQUE INDEX connections_by_client_id ON postern_store.connections (client_id) WHERE client_id IS NOT NULL;

-- Ended connections that may still have leases, attachments or temporary destinations.
CREATE TABLE postern_store.ended_connections (
    id        bigint PRIMARY KEY,
    ended_at  timestamptz NOT NULL DEFAULT now(),
    sweep_at  timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ended_connections_by_sweep ON postern_store.ended_connections (sweep_at);

-- A claim may add a row here, and must neither wait for a deletion nor fail on one. So there are no foreign keys.
CREATE TABLE postern_store.attachments (
    source_id      bigint NOT NULL,
    connection_id  bigint NOT NULL,
    active         boolean NOT NULL DEFAULT false, -- it is the one that an exclusive source serves
    consumer       text NOT NULL,
    PRIMARY KEY (source_id, connection_id)
);
CREATE INDEX attachments_by_connection ON postern_store.attachments (connection_id);
CREATE UNIQUE INDEX attachments_active ON postern_store.attachments (source_id) WHERE active;

-- The gateways that have consumers, and who those are. A row of presence changes only when
-- a consumer comes or goes, and counts while its gateway's seen_at is fresh.
CREATE TABLE postern_store.gateways (
    name     text COLLATE "C" PRIMARY KEY,
    seen_at  timestamptz NOT NULL
);
CREATE TABLE postern_store.presence (
    gateway        text COLLATE "C" NOT NULL REFERENCES postern_store.gateways ON DELETE CASCADE,
    number         bigint NOT NULL,
    source_id      bigint NOT NULL,
    connection_id  bigint,
    consumer       text NOT NULL,
    caller         text NOT NULL,
    kind           text NOT NULL,
    PRIMARY KEY (gateway, number)
);
CREATE INDEX presence_by_source ON postern_store.presence (source_id);

-- The time up to which a source has used what its max_rate allows.
CREATE TABLE postern_store.rates (
    source_id    bigint PRIMARY KEY,
    spent_until  timestamptz NOT NULL
);

ALTER TABLE postern_store.destinations ADD connection_id bigint; -- that a temporary one ends with
CREATE INDEX destinations_by_connection ON postern_store.destinations (connection_id) WHERE connection_id IS NOT NULL;

ALTER TABLE postern_store.sources
    ADD exclusive boolean NOT NULL DEFAULT false,
    ADD max_rate float8 NOT NULL DEFAULT 0,
    ADD auto_delete boolean NOT NULL DEFAULT false,
    ADD alias text COLLATE "C" NOT NULL DEFAULT '',
    ADD owner text, -- who made a subscription with auto_delete
    ADD sole_connection bigint; -- whose attachment keeps all others out
CREATE UNIQUE INDEX sources_by_alias ON postern_store.sources (alias, auto_delete) WHERE alias <> '';

-- All but the last describe the latest lease.
ALTER TABLE postern_store.deliveries
    ADD connection_id bigint,
    ADD caller text,
    ADD consumer_kind text, -- NULL for a receive
    ADD follower boolean NOT NULL DEFAULT false, -- it was leased behind another of its group
    ADD recalls integer NOT NULL DEFAULT 0; -- how many of its deliveries ended because an earlier message failed
CREATE INDEX deliveries_by_connection ON postern_store.deliveries (connection_id) WHERE connection_id IS NOT NULL AND state = 'leased';

ALTER TABLE postern_store.runs ADD connection_id bigint, ADD caller text;
CREATE INDEX runs_by_connection ON postern_store.runs (connection_id) WHERE connection_id IS NOT NULL;

ALTER TABLE postern_store.messages
    ADD origin_id text,
    ADD origin_at timestamptz,
    ADD item_types text; -- see core.Message.ItemTypes

REVOKE ALL ON postern_store.connections, postern_store.ended_connections, postern_store.attachments,
    postern_store.gateways, postern_store.presence, postern_store.rates FROM PUBLIC;

UPDATE postern_store.schema_migrations SET dirty = false;
