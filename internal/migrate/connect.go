package migrate

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/postern/postern/internal/pooler"
)

const oldestServer = 15

// errBadURL stands in for the parser's errors, which quote the text they could
// not read and so may quote a password.
var errBadURL = errors.New("the database URL is not valid: write postgres://USER:PASSWORD@HOST:PORT/DATABASE " +
	"with any @ / ? # % or space in the password percent-encoded, and check its parameters")

// connect opens a single session on a server that Postern can use.
func connect(ctx context.Context, url string) (*sql.DB, error) {
	// The pool's parser, because it removes the pool_* parameters.
	pool, err := pgxpool.ParseConfig(url)
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("the database URL names a file that cannot be read: %w", file)
	}
	if err != nil {
		return nil, errBadURL
	}
	config := pool.ConnConfig
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 10 * time.Second
	}
	if config.ValidateConnect == nil {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}

	db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(_ context.Context, conn *pgx.Conn) error {
		// golang-migrate takes no context, so cancelling means hanging up.
		socket := conn.PgConn().Conn()
		context.AfterFunc(ctx, func() { _ = socket.Close() })
		return nil
	}))
	db.SetMaxOpenConns(1)

	var major int
	var encoding string
	err = db.QueryRowContext(ctx,
		`SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding')`,
	).Scan(&major, &encoding)
	switch {
	case err == nil:
		err = checkServer(major, encoding)
	case strings.Contains(config.Host+config.Database, "@"):
		// An unescaped password has spilled into the names that the error would quote.
		err = errBadURL
	default:
		err = fmt.Errorf("connect to the database: %w", err)
	}
	if err != nil {
		_ = db.Close()
		return nil, err
	}
	return db, nil
}

// checkSession refuses a pooler that would hand the migration's lock and settings to other clients.
func checkSession(ctx context.Context, db *sql.DB) error {
	session, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = session.Close() }()
	return session.Raw(func(driver any) error {
		if kept, err := pooler.KeepsSessions(ctx, driver.(*stdlib.Conn).Conn().Config()); err != nil || kept {
			return err
		}
		return errors.New("the schema is not up to date, and cannot be changed safely through a pooler in transaction mode; " +
			"have --direct-database-url lead past the pooler, or to one in session mode, at least for this start")
	})
}

func checkServer(major int, encoding string) error {
	if major < oldestServer {
		return fmt.Errorf("the server runs PostgreSQL %d, and Postern needs %d or later", major, oldestServer)
	}
	if encoding != "UTF8" {
		return fmt.Errorf("the database's encoding is %s, and Postern needs UTF8: "+
			"use a database made with CREATE DATABASE postern ENCODING 'UTF8' TEMPLATE template0", encoding)
	}
	return nil
}
