-- The tables. docs/architecture.md gives the reasons for their shape.
--
-- Queue tables swing between empty and huge, so no plan may rest on statistics.
-- Each partial index therefore hangs on a column that only its own queries name,
-- and scans are ordered by the index that they mean to use.
SET LOCAL search_path = postern_store, pg_temp;

-- One sequence for destinations and sources, whose ids are never reused.
CREATE SEQUENCE path_ids;
-- With a cache, ids would not rise in send order across connections.
CREATE SEQUENCE message_ids CACHE 1 MAXVALUE 576460752303423487;

CREATE TABLE destinations (
    id               bigint PRIMARY KEY,
    path             text COLLATE "C" NOT NULL UNIQUE,
    topic            boolean NOT NULL,
    owner            text, -- who made a temporary destination
    default_ttl_ms   bigint NOT NULL DEFAULT 0,
    history_ms       bigint NOT NULL DEFAULT 86400000,
    dedup_window_ms  bigint NOT NULL DEFAULT 600000,
    max_messages     bigint NOT NULL DEFAULT 0,
    max_bytes        bigint NOT NULL DEFAULT 0,
    flow_control     jsonb NOT NULL DEFAULT '{}'
);

-- Every destination has a source with its own id and path. A queue's is the one
-- that consumers use. A topic's holds its delayed messages until they are due on
-- live streams, and its idle timeout.
CREATE TABLE sources (
    id                   bigint PRIMARY KEY,
    destination_id       bigint NOT NULL REFERENCES destinations ON DELETE CASCADE,
    path                 text COLLATE "C" NOT NULL UNIQUE,
    -- Changes with the settings, so that a claim can tell a gateway's copy is stale.
    version              uuid NOT NULL DEFAULT gen_random_uuid(),
    lease_ms             bigint NOT NULL DEFAULT 30000,
    max_deliveries       integer NOT NULL DEFAULT 10,
    backoff              jsonb NOT NULL DEFAULT '{"min_ms": 1000, "max_ms": 60000}',
    dead_letter_to       text COLLATE "C" NOT NULL DEFAULT '',
    dead_letter_expired  boolean NOT NULL DEFAULT false,
    max_in_flight        integer NOT NULL DEFAULT 0,
    group_on_dead        text NOT NULL DEFAULT 'continue',
    paused               boolean NOT NULL DEFAULT false,
    idle_timeout_ms      bigint NOT NULL DEFAULT 0,
    plugins              json NOT NULL DEFAULT '[]',
    plugin_names         text[] NOT NULL DEFAULT '{}', -- a config may hold what json's operators refuse
    selector             text NOT NULL DEFAULT '',
    program              jsonb, -- the selector, compiled for selector_matches
    used_at              timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX sources_by_destination ON sources (destination_id);
CREATE INDEX sources_that_idle ON sources (id) WHERE idle_timeout_ms > 0;

-- Which subscriptions may want a message: those under one of its keys, and those
-- under 0, whose selectors no key can narrow.
CREATE TABLE routes (
    destination_id  bigint NOT NULL,
    key             bigint NOT NULL,
    source_id       bigint NOT NULL REFERENCES sources ON DELETE CASCADE,
    selective       boolean NOT NULL,
    PRIMARY KEY (destination_id, key, source_id)
);
CREATE INDEX routes_by_source ON routes (source_id);

-- The twin of core.MessageID.String.
CREATE FUNCTION message_id(id bigint) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'ID:' || lpad(to_hex(id), 16, '0');

-- Written once, except that a delayed topic message gets its live_tx when due.
CREATE TABLE messages (
    id              bigint NOT NULL,
    destination_id  bigint NOT NULL,
    sent_at         timestamptz NOT NULL,
    deliver_at      timestamptz,
    expires_at      timestamptz,
    -- The transaction that showed it to live streams, and the cluster that ran it:
    -- a dump carries transaction ids into a cluster where they mean nothing.
    live_tx         xid8,
    live_cluster    bigint,
    size            integer NOT NULL, -- bytes of body and properties
    priority        smallint NOT NULL,
    persistent      boolean NOT NULL,
    body_type       text NOT NULL,
    content_type    text,
    correlation_id  text,
    reply_to        text,
    type            text,
    group_id        text,
    dedup_id        text,
    sender          text,
    traceparent     text,
    dead_letter     json,
    -- A number's text has a fraction or an exponent exactly when it is a double,
    -- which jsonb would not keep.
    properties      json,
    property_types  json, -- by name, for byte, short, int and float alone
    keys            bigint[], -- see message_keys
    body            bytea NOT NULL, -- text and jsonb refuse NUL
    PRIMARY KEY (destination_id, id)
);
-- This is message_id(id), spelled out for the views, whose readers may not call it.
-- UNIQUE tells the planner, without statistics, that a look-up finds one row.
CREATE UNIQUE INDEX messages_by_id ON messages ((('ID:' || lpad(to_hex(id), 16, '0')) COLLATE "C"));
CREATE INDEX messages_by_correlation_id ON messages (correlation_id) WHERE correlation_id IS NOT NULL;
CREATE INDEX messages_live ON messages (destination_id, live_cluster, live_tx) WHERE live_tx IS NOT NULL;

DO $$ BEGIN
    ALTER TABLE messages ALTER body SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL; -- built without lz4; the default is only slower
END $$;

-- Users see retrying as scheduled, and parked, which waits behind its group's
-- head, as ready or scheduled. promote depends on the order.
CREATE TYPE delivery_state AS ENUM ('ready', 'scheduled', 'retrying', 'leased', 'dead', 'parked');

-- A row for each message and source, until it is finished.
CREATE TABLE deliveries (
    message_id          bigint NOT NULL,
    source_id           bigint NOT NULL,
    destination_id      bigint NOT NULL,
    available_at        timestamptz NOT NULL,
    -- Where a ready row stands in line: ten bands of 2^59, highest priority first.
    place               bigint GENERATED ALWAYS AS
                            (CASE WHEN state = 'ready' THEN ((9 - priority)::bigint << 59) | message_id END) STORED,
    due_at              timestamptz, -- set exactly while scheduled or retrying
    leased_until        timestamptz, -- set exactly while leased
    expires_at          timestamptz,
    nonce               bigint, -- of the current receipt; it outlives a lapsed lease
    first_delivered_at  timestamptz,
    last_delivered_at   timestamptz,
    group_key           bigint, -- a hash of group_id
    stream_id           bigint, -- set while a dups_ok stream has it
    stream_seq          bigint,
    state               delivery_state NOT NULL,
    size                integer NOT NULL,
    delivery_count      integer NOT NULL DEFAULT 0,
    priority            smallint NOT NULL,
    keys                bigint[], -- the message's, each XOR source_id, so a look-up stays in its source
    consumer            text,
    last_error          text,
    -- Here and below, half of each page is left for the rows' leased versions.
    PRIMARY KEY (message_id, source_id) WITH (fillfactor = 45)
) WITH (fillfactor = 45);
CREATE INDEX deliveries_ready ON deliveries (source_id, place) WHERE place IS NOT NULL;
CREATE INDEX deliveries_leased ON deliveries (source_id, leased_until) WHERE leased_until IS NOT NULL;
CREATE INDEX deliveries_aside ON deliveries (source_id, state, message_id)
    WHERE state IN ('scheduled', 'retrying', 'dead', 'parked');
CREATE INDEX deliveries_due ON deliveries (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_expiring ON deliveries (expires_at)
    WHERE expires_at IS NOT NULL AND state NOT IN ('leased', 'dead');
CREATE INDEX deliveries_by_group ON deliveries (source_id, group_key, state, message_id) WHERE group_key IS NOT NULL;
CREATE INDEX deliveries_by_stream ON deliveries (stream_id) WHERE stream_id IS NOT NULL;
-- Every look-up reads the whole pending list, so it is kept short.
CREATE INDEX deliveries_by_key ON deliveries USING gin (keys) WITH (gin_pending_list_limit = 64)
    WHERE keys IS NOT NULL AND state = 'ready';

CREATE TYPE outcome AS ENUM ('acked', 'expired', 'filtered', 'forwarded', 'purged');

-- Finished deliveries. A replay can finish one message on one source again.
CREATE TABLE history (
    message_id          bigint NOT NULL,
    source_id           bigint NOT NULL,
    available_at        timestamptz NOT NULL,
    finished_at         timestamptz NOT NULL,
    first_delivered_at  timestamptz,
    last_delivered_at   timestamptz,
    nonce               bigint, -- of the receipt that acked it: tells gone from lease_lost
    outcome             outcome NOT NULL,
    delivery_count      integer NOT NULL,
    consumer            text,
    last_error          text
);
CREATE INDEX history_by_message ON history (message_id, source_id);

CREATE TABLE failures (
    message_id      bigint NOT NULL,
    source_id       bigint NOT NULL,
    failed_at       timestamptz NOT NULL,
    delivery_count  integer NOT NULL,
    consumer        text,
    reason          text NOT NULL
);
CREATE INDEX failures_by_message ON failures (message_id);

-- moved is any other change of state, and removed any other end.
CREATE TYPE journal_event AS ENUM ('arrived', 'acked', 'failed', 'moved', 'removed');

-- What each transaction did to each source, claims aside, for the last few
-- minutes. Gateways learn from it where rows have become ready and whom to wake.
CREATE TABLE journal (
    source_id    bigint,
    tx           xid8 NOT NULL DEFAULT pg_current_xact_id(),
    at           timestamptz DEFAULT clock_timestamp(),
    first_place  bigint, -- the rows made ready lie between these two
    last_place   bigint,
    due_at       timestamptz, -- the first time at which one of the rows needs elapse
    destination_id  bigint, -- these two say where a backlog must be counted again
    block           bigint, -- message_id >> 10
    bytes        bigint NOT NULL DEFAULT 0,
    count        integer NOT NULL DEFAULT 0,
    event        journal_event NOT NULL,
    grouped      boolean NOT NULL DEFAULT false -- it left work for promote
);
-- Both predicates always hold. They keep each index to the queries meant for it.
CREATE INDEX journal_by_source ON journal (source_id, tx) WHERE source_id IS NOT NULL;
CREATE INDEX journal_by_tx ON journal (tx) WHERE at IS NOT NULL;

-- The journal's sums, from when its entries are trimmed until they are an hour old.
-- Older ones are added up in a row that starts at -infinity.
CREATE TABLE minutes (
    source_id  bigint NOT NULL,
    start      timestamptz NOT NULL,
    arrived    bigint NOT NULL,
    acked      bigint NOT NULL,
    failed     bigint NOT NULL,
    PRIMARY KEY (source_id, start)
);

-- Groups that may have parked rows and no head.
CREATE TABLE promotions (
    source_id   bigint NOT NULL,
    group_keys  bigint[] NOT NULL
);

-- Remembered dedup_ids (message_id, sent_at) and Idempotency-Keys (fingerprint, answer).
CREATE TABLE dedup (
    key             uuid PRIMARY KEY, -- see dedup_key
    destination_id  bigint, -- the row is void once this has been deleted
    expires_at      timestamptz NOT NULL,
    message_id      bigint,
    sent_at         timestamptz,
    fingerprint     bigint,
    answer          bytea
);
CREATE INDEX dedup_by_expiry ON dedup (expires_at);

-- Destinations that refuse sends. This and trimmed stand apart from destinations
-- because a change to that row makes serializable senders retry.
CREATE TABLE over_quota (
    destination_id  bigint PRIMARY KEY REFERENCES destinations ON DELETE CASCADE,
    reason          text NOT NULL
);

-- The newest live_tx values, highest first, among a topic's trimmed messages.
CREATE TABLE trimmed (
    destination_id  bigint PRIMARY KEY REFERENCES destinations ON DELETE CASCADE,
    cluster         bigint NOT NULL,
    txs             xid8[] NOT NULL,
    complete        boolean NOT NULL -- false once older values have been dropped
);

-- Deleted destinations and subscriptions whose rows upkeep has yet to remove.
CREATE TABLE tombstones (
    id           bigint PRIMARY KEY,
    destination  boolean NOT NULL,
    sweep_at     timestamptz NOT NULL DEFAULT now(),
    horizon      xid8 -- transactions below this may still add rows
);

CREATE TABLE plugins (
    name        text COLLATE "C" PRIMARY KEY,
    sha256      text NOT NULL,
    filter      boolean NOT NULL,
    transform   boolean NOT NULL,
    updated_at  timestamptz NOT NULL DEFAULT now(),
    module      bytea NOT NULL
);

-- A publication FOR ALL TABLES refuses deletes from a table with no identity.
ALTER TABLE history REPLICA IDENTITY FULL;
ALTER TABLE failures REPLICA IDENTITY FULL;
ALTER TABLE journal REPLICA IDENTITY FULL;
ALTER TABLE promotions REPLICA IDENTITY FULL;

-- These are all churn: vacuum them by the number of dead rows, not their share,
-- and never stop traffic for the lock that giving pages back would need.
ALTER TABLE deliveries SET (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 20000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
ALTER TABLE journal SET (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
ALTER TABLE promotions SET (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);

UPDATE postern_store.schema_migrations SET dirty = false;
