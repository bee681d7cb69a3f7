-- A key's secret is never stored. Revoked keys stay, for the record.
CREATE TABLE postern_store.keys (
    id         text PRIMARY KEY,
    name       text NOT NULL,
    sha256     bytea NOT NULL,
    scopes     text[] NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz,
    revoked_at timestamptz
);

CREATE UNIQUE INDEX keys_name ON postern_store.keys (name) WHERE revoked_at IS NULL;

-- One row. Gateways read revision with every poll, and the keys only when it has
-- changed. It is random, so that a restored database cannot repeat one.
CREATE TABLE postern_store.keyring (
    single        boolean PRIMARY KEY DEFAULT true CHECK (single),
    revision      uuid NOT NULL DEFAULT gen_random_uuid(),
    required      boolean NOT NULL DEFAULT false, -- there has been a key
    ticket_secret bytea NOT NULL DEFAULT sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()))
);

INSERT INTO postern_store.keyring DEFAULT VALUES;

CREATE FUNCTION postern_store.revise_keyring() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE postern_store.keyring SET revision = gen_random_uuid(), required = true;
    PERFORM pg_notify('postern', '');
    RETURN NULL;
END $$;

REVOKE ALL ON FUNCTION postern_store.revise_keyring() FROM PUBLIC;

CREATE TRIGGER revise_keyring AFTER INSERT OR UPDATE OR DELETE ON postern_store.keys
    FOR EACH ROW EXECUTE FUNCTION postern_store.revise_keyring();

UPDATE postern_store.schema_migrations SET dirty = false;
