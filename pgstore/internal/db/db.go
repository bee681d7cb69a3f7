// Package db is a gateway's connections to PostgreSQL: the pool, transactions, what
// their errors mean, and whether the database is up.
package db

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/functions"
	"github.com/postern/postern/internal/pooler"
)

// ProbeTimeout is how long a statement that does next to nothing may take.
const ProbeTimeout = 3 * time.Second

// DB is a pool of connections, and the lifetime of the background work that uses it.
type DB struct {
	Log     *slog.Logger
	Hosts   *Hosts          // for connections outside the pool, which follows them to the primary
	Pooler  bool            // the URL leads to a pooler, so sessions are not trusted to keep anything
	Closing context.Context // ends with Close

	pool     *pgxpool.Pool
	released Signal
	fullAt   atomic.Int64 // when a new connection was last refused, in Unix nanoseconds
	health   health
	watchers watchers

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Open makes the pool. It connects once, to find out whether there is a pooler.
func Open(ctx context.Context, url string, log *slog.Logger) (*DB, error) {
	config, err := ParseURL(url)
	if err != nil {
		return nil, err
	}
	d := &DB{Log: cmp.Or(log, slog.Default()), Hosts: NewHosts(config.ConnConfig), released: NewSignal()}
	if d.Pooler, err = pooler.InBetween(ctx, config.ConnConfig); err != nil {
		return nil, fmt.Errorf("connect to the database: %w", err)
	}
	if d.Pooler {
		// A named statement would stay behind on one of the pooler's connections.
		config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	} else {
		config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			ctx, cancel := WithPatience(ctx, ProbeTimeout)
			defer cancel()
			_, err := conn.Exec(ctx, functions.Qualify(`SELECT fn.configure(false)`))
			return err
		}
	}
	config.BeforeConnect = d.Hosts.latestFirst
	d.Closing, d.stop = context.WithCancel(context.Background())
	if d.pool, err = pgxpool.NewWithConfig(d.Closing, config); err != nil {
		return nil, fmt.Errorf("connect to the database: %w", err)
	}
	d.health.begin(d.Closing)
	return d, nil
}

// Close stops the background work and disconnects.
func (d *DB) Close() {
	d.stop()
	d.running.Wait()
	d.pool.Close()
}

// Go runs background work, which Close waits for.
func (d *DB) Go(work func()) { d.running.Go(work) }

// Pause waits for a time or for sooner, which may be nil, and reports whether d is still open.
func (d *DB) Pause(wait time.Duration, sooner <-chan struct{}) bool {
	select {
	case <-time.After(wait):
	case <-sooner:
	case <-d.Closing.Done():
	}
	return d.Closing.Err() == nil
}

// Report logs a failure of background work, unless the database is known to be down.
func (d *DB) Report(task string, err error) {
	switch {
	case err == nil || d.Up().Err() != nil:
	case core.CodeOf(err) == core.Internal:
		d.Log.Error("could not "+task, "error", err)
	default:
		d.Log.Warn("could not "+task, "error", err)
	}
}

// Stat describes the pool.
func (d *DB) Stat() *pgxpool.Stat { return d.pool.Stat() }

// Exec runs one statement that needs none of the engine's settings.
func (d *DB) Exec(ctx context.Context, sql string, args ...any) error {
	conn, err := d.acquire(ctx)
	if err != nil {
		return err
	}
	defer d.release(conn)
	_, err = conn.Exec(ctx, sql, args...)
	return err
}

// fullFor is how long the pool asks for no new connection after one was refused.
const fullFor = time.Second

// acquire returns a connection. If the server will give no new one, it waits for
// one of those that the pool has.
func (d *DB) acquire(ctx context.Context) (*pgxpool.Conn, error) {
	for {
		for d.full() {
			select {
			case <-d.released:
			case <-time.After(fullFor / 10):
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		conn, err := d.pool.Acquire(ctx)
		if err == nil || ctx.Err() != nil {
			return conn, err
		}
		if stat := d.pool.Stat(); stat.AcquiredConns()+stat.IdleConns() == 0 {
			return nil, err
		}
		d.fullAt.Store(time.Now().UnixNano())
	}
}

func (d *DB) full() bool {
	if time.Since(time.Unix(0, d.fullAt.Load())) > fullFor {
		return false
	}
	stat := d.pool.Stat()
	return stat.IdleConns() == 0 && stat.AcquiredConns() > 0
}

func (d *DB) release(conn *pgxpool.Conn) {
	conn.Release()
	d.released.Raise()
}

// ParseURL returns the settings for a pool, or for its ConnConfig alone.
func ParseURL(url string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The parser's message may quote the password.
		return nil, errors.New("the database URL is not valid")
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = int32(min(max(10, 2*runtime.GOMAXPROCS(0)), 24))
	}
	// A connection that has fallen silent must not keep its place in the pool.
	config.PingTimeout = ProbeTimeout
	config.BeforeClose = func(conn *pgx.Conn) {
		if conn.IsClosed() {
			_ = conn.PgConn().Conn().Close() // or pgx waits 15 s for the server's farewell
		}
	}
	conn := config.ConnConfig
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, ProbeTimeout)
	// pgx dials again to cancel a statement. If the host has died, that would keep a place in the pool for 15 s.
	dial, timeout := conn.DialFunc, conn.ConnectTimeout
	conn.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return dial(ctx, network, address)
	}
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "postern")
	conn.OnNotice = noteCancelledWait
	conn.RuntimeParams["client_encoding"] = "UTF8"
	if conn.ValidateConnect == nil {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	return config, nil
}

// HangUp closes a connection, waiting only briefly for the server.
func HangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed whatever this returns
}

// Signal wakes one goroutine. Raising it again before it has woken does nothing.
type Signal chan struct{}

// NewSignal returns a Signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
