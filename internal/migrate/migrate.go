// Package migrate brings a database's tables up to date, and installs this binary's SQL functions.
package migrate

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"time"

	gomigrate "github.com/golang-migrate/migrate/v4"
	"github.com/golang-migrate/migrate/v4/database"
	pgxdriver "github.com/golang-migrate/migrate/v4/database/pgx/v5"
	"github.com/golang-migrate/migrate/v4/source"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/functions"
	"github.com/postern/postern/migrations"
)

const (
	schema  = "postern_store"
	lockKey = 0x706f737465726e // "postern"

	insufficientPrivilege = "42501"
)

// release is what a binary wants of the database.
type release struct {
	migrations fs.FS
	installed  string                          // a query that tells whether the functions are there
	functions  func(replacePublic bool) string // the script that installs them
}

// Up applies the migrations that the database at url lacks, and installs the
// functions. Any number of gateways may call it at once. If nothing is missing it
// only reads. Its errors never hold the password.
func Up(ctx context.Context, url string) error {
	return up(ctx, url, release{migrations.FS, functions.Installed(), functions.Script})
}

func up(ctx context.Context, url string, r release) error {
	names, err := fs.Glob(r.migrations, "*.up.sql")
	if err != nil {
		return err
	}
	db, err := connect(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()

	if err = closeToPublic(ctx, db); err == nil {
		err = upTo(ctx, db, r, len(names))
	}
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

func upTo(ctx context.Context, db *sql.DB, r release, latest int) error {
	var version int
	current := func() (installed bool, err error) {
		if version, err = committedVersion(ctx, db); err == nil && version >= latest {
			err = db.QueryRowContext(ctx, r.installed).Scan(&installed)
		}
		return installed, err
	}
	if done, err := current(); err != nil || done {
		return err
	}
	if err := checkSession(ctx, db); err != nil {
		return err
	}
	if err := lock(ctx, db); err != nil {
		return err
	}
	if done, err := current(); err != nil || done {
		return err
	}
	if err := prepare(ctx, db, version); err != nil {
		return err
	}
	if version >= latest {
		// postern.send and postern.ack stay with the release that knows the newest tables.
		_, err := db.ExecContext(ctx, r.functions(version == latest))
		return err
	}
	files, err := iofs.New(r.migrations, ".")
	if err != nil {
		return err
	}
	return apply(db, withFunctions{files, uint(latest), r.functions(true)})
}

// closeToPublic is for a dump that was restored without its privileges. PostgreSQL then lets
// everyone call the functions, so a role that was meant only to read reports could send.
// It goes by a function that no grant of the operator's touches.
func closeToPublic(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, `
		DO $$ BEGIN
			IF EXISTS (SELECT FROM pg_catalog.pg_proc WHERE pronamespace = to_regnamespace('postern_store') AND proname = 'revise_keyring' AND proacl IS NULL)
				AND to_regprocedure('postern.ack(text)') IS NOT NULL
			THEN
				PERFORM pg_advisory_xact_lock(`+strconv.FormatInt(lockKey, 10)+`);
				REVOKE ALL ON ALL FUNCTIONS IN SCHEMA postern_store FROM PUBLIC;
				REVOKE ALL ON FUNCTION postern.send(text, json, boolean), postern.ack(text) FROM PUBLIC;
			END IF;
		END $$`)
	return err
}

// withFunctions adds the functions to the last migration, so that both commit together.
type withFunctions struct {
	source.Driver
	last   uint
	script string
}

func (w withFunctions) ReadUp(version uint) (io.ReadCloser, string, error) {
	file, name, err := w.Driver.ReadUp(version)
	if err != nil || version != w.last {
		return file, name, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(file, strings.NewReader(w.script)), file}, name, nil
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

// prepare overrides the application's session defaults, tells the migrations which
// version they start from, and creates the schema.
func prepare(ctx context.Context, db *sql.DB, version int) error {
	_, err := db.ExecContext(ctx, `
		SET postern.migrating_from = `+strconv.Itoa(version)+`;
		SET default_transaction_isolation = 'read committed';
		SET statement_timeout = 0;
		DO $$ BEGIN
			-- IF NOT EXISTS would need CREATE on the database even when the schema is there.
			IF to_regnamespace('postern_store') IS NULL THEN CREATE SCHEMA postern_store; END IF;
		END $$`)
	return err
}

func apply(db *sql.DB, files source.Driver) error {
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
	m, err := gomigrate.NewWithInstance("embedded", files, "postgres", driver)
	if err != nil {
		return err
	}
	if err := m.Up(); !errors.Is(err, gomigrate.ErrNoChange) {
		return err
	}
	return nil
}
