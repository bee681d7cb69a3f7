-- The history of backlogs, since when a push has been failing, and which message a copy was made from.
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
            LOCK postern_store.messages, postern_store.pushes;
            PERFORM set_config('lock_timeout', '0', true);
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
END $$;

ALTER TABLE postern_store.messages ADD copy_of bigint;
ALTER TABLE postern_store.pushes ADD failing_since timestamptz;

-- What a source held from one count until a later one differed. While it is empty it has no row.
CREATE TABLE postern_store.samples (
    source_id  bigint NOT NULL,
    since      timestamptz NOT NULL,
    until      timestamptz, -- NULL for the latest
    backlog    bigint NOT NULL,
    dead       bigint NOT NULL,
    PRIMARY KEY (source_id, since)
);
CREATE INDEX samples_ended ON postern_store.samples (until) WHERE until IS NOT NULL;

-- One row, by which gateways take turns at sampling.
CREATE TABLE postern_store.sampling (
    single    boolean PRIMARY KEY DEFAULT true CHECK (single),
    first_at  timestamptz, -- when the first whole round began; nothing is known of the time before
    last_at   timestamptz, -- when the latest whole round began
    next_at   timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO postern_store.sampling DEFAULT VALUES;
REVOKE ALL ON postern_store.samples, postern_store.sampling FROM PUBLIC;

UPDATE postern_store.schema_migrations SET dirty = false;
