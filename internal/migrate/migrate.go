// Package migrate brings a database's schema up to date.
package migrate

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"time"

	gomigrate "github.com/golang-migrate/migrate/v4"
	"github.com/golang-migrate/migrate/v4/database"
	pgxdriver "github.com/golang-migrate/migrate/v4/database/pgx/v5"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/migrations"
)

const (
	schema  = "postern_store"
	lockKey = 0x706f737465726e // "postern"

	insufficientPrivilege = "42501"
)

// Up applies the migrations that the database at url lacks. Any number of
// gateways may call it at once. If the schema is current, or newer than this
// binary, it only reads. Its errors never hold the password.
func Up(ctx context.Context, url string) error {
	return up(ctx, url, migrations.FS)
}

func up(ctx context.Context, url string, files fs.FS) error {
	names, err := fs.Glob(files, "*.up.sql")
	if err != nil {
		return err
	}
	db, err := connect(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()

	err = upTo(ctx, db, files, len(names))
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	// golang-migrate's error quotes the whole file.
	if failed, ok := errors.AsType[database.Error](err); ok {
		err = fmt.Errorf("line %d: %w", failed.Line, failed.OrigErr)
	}
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == insufficientPrivilege {
		err = fmt.Errorf("%w; migrate as a role that has CREATE on the database and owns schema %s if it exists", err, schema)
	}
	return fmt.Errorf("migrate the database: %w", err)
}

func upTo(ctx context.Context, db *sql.DB, files fs.FS, latest int) error {
	if version, err := committedVersion(ctx, db); err != nil || version >= latest {
		return err
	}
	if err := checkDirect(ctx, db); err != nil {
		return err
	}
	if err := lock(ctx, db); err != nil {
		return err
	}
	if version, err := committedVersion(ctx, db); err != nil || version >= latest {
		return err
	}
	if err := prepare(ctx, db); err != nil {
		return err
	}
	return apply(db, files)
}

// committedVersion returns the number of the last file that committed, or 0.
func committedVersion(ctx context.Context, db *sql.DB) (int, error) {
	var exists bool
	err := db.QueryRowContext(ctx, `SELECT to_regclass('postern_store.schema_migrations') IS NOT NULL`).Scan(&exists)
	if err != nil || !exists {
		return 0, err
	}
	var version int
	err = db.QueryRowContext(ctx,
		`SELECT coalesce(max(version - dirty::int), 0) FROM postern_store.schema_migrations`).Scan(&version)
	return version, err
}

// lock takes a lock that lasts until the session ends. The migrations run in
// the same session, so one that outlives a killed gateway still holds it.
// Polling, unlike a blocked statement, holds no snapshot and meets no timeout.
func lock(ctx context.Context, db *sql.DB) error {
	for {
		var locked bool
		err := db.QueryRowContext(ctx, `SELECT pg_try_advisory_lock($1)`, int64(lockKey)).Scan(&locked)
		if err != nil || locked {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// prepare overrides the application's session defaults and creates the schema.
func prepare(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, `
		SET default_transaction_isolation = 'read committed';
		SET statement_timeout = 0;
		DO $$ BEGIN
			-- IF NOT EXISTS would need CREATE on the database even when the schema is there.
			IF to_regnamespace('postern_store') IS NULL THEN CREATE SCHEMA postern_store; END IF;
		END $$`)
	return err
}

func apply(db *sql.DB, files fs.FS) error {
	source, err := iofs.New(files, ".")
	if err != nil {
		return err
	}
	driver, err := pgxdriver.WithInstance(db, &pgxdriver.Config{SchemaName: schema})
	if err != nil {
		return err
	}
	defer func() { _ = driver.Close() }()

	version, dirty, err := driver.Version()
	if err != nil {
		return err
	}
	if dirty {
		previous := version - 1
		if previous == 0 {
			previous = database.NilVersion
		}
		if err := driver.SetVersion(previous, false); err != nil {
			return err
		}
	}
	m, err := gomigrate.NewWithInstance("embedded", source, "postgres", driver)
	if err != nil {
		return err
	}
	if err := m.Up(); !errors.Is(err, gomigrate.ErrNoChange) {
		return err
	}
	return nil
}
