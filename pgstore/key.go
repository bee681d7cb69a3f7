package pgstore

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// KeyTable manages a database's keys over one connection, without a Store's background work.
type KeyTable struct{ conn *pgx.Conn }

// OpenKeyTable connects to a migrated database.
func OpenKeyTable(ctx context.Context, url string) (*KeyTable, error) {
	config, err := db.ParseURL(url)
	if err != nil {
		return nil, err
	}
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // works through a pooler too
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return nil, fmt.Errorf("connect to the database: %w", err)
	}
	return &KeyTable{conn}, nil
}

// Close disconnects.
func (k *KeyTable) Close() { db.HangUp(k.conn) }

const auditKey = `
	INSERT INTO postern_store.audit (caller, action, path, detail)
	SELECT 'database:' || session_user, action, 'keys/' || name, jsonb_strip_nulls(jsonb_build_object('scopes', scopes, 'expires_at', expires_at)) FROM changed`

// Create stores a key that lasts for life, or for ever if that is 0.
func (k *KeyTable) Create(ctx context.Context, key core.Key, life time.Duration) error {
	tag, err := k.exec(ctx, `
		WITH changed AS (
			INSERT INTO postern_store.keys (id, name, sha256, scopes, expires_at)
			VALUES ($1, $2, $3, $4, now() + nullif($5::float8, 0) * interval '1 second')
			ON CONFLICT (name) WHERE revoked_at IS NULL DO NOTHING RETURNING *, 'create' AS action)`+auditKey, key.ID, key.Name, key.SHA256, key.Scopes, life.Seconds())
	if err == nil && tag.RowsAffected() == 0 {
		return core.Errorf(core.Conflict, "there is a key named %s already; choose another name, or first run: postern key revoke %[1]s", key.Name)
	}
	return err
}

// Revoke ends the key that has a name.
func (k *KeyTable) Revoke(ctx context.Context, name string) error {
	tag, err := k.exec(ctx, `
		WITH changed AS (UPDATE postern_store.keys SET revoked_at = now() WHERE name = $1 AND revoked_at IS NULL RETURNING *, 'revoke' AS action)`+auditKey, name)
	if err == nil && tag.RowsAffected() == 0 {
		return core.Errorf(core.NotFound, "there is no key named %s that is not revoked; postern key ls lists them", name)
	}
	return err
}

// SetBy returns the paths of the pushes, intakes and schedules whose last PUT was a caller's.
func (k *KeyTable) SetBy(ctx context.Context, name string) ([]string, error) {
	rows, _ := k.conn.Query(ctx, `
		SELECT s.path || '/push' FROM postern_store.pushes p JOIN postern_store.sources s ON s.id = p.source_id WHERE p.owner = $1
		UNION ALL
		SELECT d.path || '/intakes/' || i.name`+fromIntakes+` WHERE i.owner = $1
		UNION ALL
		SELECT d.path || '/schedules/' || s.name FROM postern_store.schedules s JOIN postern_store.destinations d ON d.id = s.destination_id WHERE s.owner = $1
		ORDER BY 1`, name) // rows carries the error
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// exec overrides the database's defaults. Under its isolation two commands could fail each
// other, and under its synchronous_commit a crash could bring a revoked key back.
func (k *KeyTable) exec(ctx context.Context, sql string, args ...any) (tag pgconn.CommandTag, err error) {
	err = pgx.BeginTxFunc(ctx, k.conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) (err error) {
		if _, err = tx.Exec(ctx, `
			SET LOCAL client_min_messages = warning;
			SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') <> 'remote_apply'`); err == nil {
			tag, err = tx.Exec(ctx, sql, args...)
		}
		return err
	})
	return tag, cmp.Or(err, db.CheckReplicated(k.conn.PgConn()))
}

// List returns every key, revoked ones too, in the order of names.
func (k *KeyTable) List(ctx context.Context) ([]core.Key, error) {
	rows, _ := k.conn.Query(ctx, `
		SELECT `+keyColumns+`, used_at FROM postern_store.keys LEFT JOIN postern_store.key_uses ON key_id = id ORDER BY name, created_at`) // rows carries the error
	return pgx.CollectRows(rows, scanKey)
}

const keyColumns = `id, name, sha256, scopes, created_at, expires_at, revoked_at`

// scanKey takes keyColumns and the last use.
func scanKey(row pgx.CollectableRow) (k core.Key, err error) {
	err = row.Scan(&k.ID, &k.Name, &k.SHA256, &k.Scopes, &k.CreatedAt, (*zeronull.Timestamptz)(&k.ExpiresAt), (*zeronull.Timestamptz)(&k.RevokedAt),
		(*zeronull.Timestamptz)(&k.LastUsedAt))
	return k, err
}
