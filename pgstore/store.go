// Package pgstore keeps Postern's state in PostgreSQL. The state changes
// themselves are functions in the migrations, which the SQL face shares; this
// package groups calls to them, passes on wake-ups and runs upkeep.
//
// It is a part of the gateway and not a library: its API takes internal types
// and may change in any release.
package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/internal/core"
)

// Store is one gateway's hold on the database.
type Store struct {
	config core.StoreConfig
	log    *slog.Logger
	pool   *pgxpool.Pool
	health health

	flushedSends, unflushedSends batcher[*commit]
	guardedSends                 batcher[*commit]
	settlements                  batcher[*settlement]
	claims                       batcher[*claim]
	promotions                   batcher[struct{}]
	leaseChecks                  batcher[*leaseCheck]

	watchersMu sync.RWMutex
	watchers   []func(Hints)

	notifier notifier
	timer    timer
	pollNow  signal
	sweepNow signal
	counts   countCache
	recent   recentMessages
	offers   atomic.Pointer[Offers]
	keyring  keyringCache
	backlogs backlogs
	census   census

	listening atomic.Bool

	closing context.Context // ends with Close
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Open connects to a migrated database and starts the background work.
func Open(ctx context.Context, config core.StoreConfig) (*Store, error) {
	pooled, err := parseURL(config.URL)
	if err != nil {
		return nil, err
	}
	direct, err := parseURL(cmp.Or(config.DirectURL, config.URL))
	if err != nil {
		return nil, err
	}
	pooler, err := isPooler(ctx, pooled.ConnConfig)
	if err != nil {
		return nil, fmt.Errorf("connect to the database: %w", err)
	}
	if pooler {
		// A named statement would stay behind on one of the pooler's connections.
		pooled.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}

	s, err := newStore(config, pooled)
	if err != nil {
		return nil, err
	}

	// The first poll comes before any claim, so that no change falls between them.
	poller := &poller{store: s, config: pooled.ConnConfig, every: pollEvery}
	if err := poller.poll(ctx); err != nil {
		poller.disconnect()
		s.Close()
		return nil, fmt.Errorf("read the database: %w", err)
	}
	if pooler && config.DirectURL == "" {
		poller.every = pollEveryWithoutListener
		s.log.Warn("the database URL leads to a pooler, where LISTEN cannot work, so this gateway falls back to polling; "+
			"set --direct-database-url for prompt wake-ups", "every", poller.every)
	} else {
		s.running.Go(func() { s.listen(direct.ConnConfig) })
	}
	s.running.Go(poller.run)
	s.running.Go(s.runNotifier)
	s.running.Go(s.runTimer)
	s.startUpkeep()
	return s, nil
}

// newStore starts no background work.
func newStore(config core.StoreConfig, pooled *pgxpool.Config) (s *Store, err error) {
	s = &Store{config: config, log: cmp.Or(config.Log, slog.Default()), pollNow: newSignal(), sweepNow: newSignal()}
	s.closing, s.stop = context.WithCancel(context.Background())
	if s.pool, err = pgxpool.NewWithConfig(s.closing, pooled); err != nil {
		return nil, fmt.Errorf("connect to the database: %w", err)
	}
	s.health.recover(s.closing)
	s.flushedSends.run = func(calls []*commit) error { return s.runSends(calls, flushed) }
	s.unflushedSends.run = func(calls []*commit) error { return s.runSends(calls, unflushed) }
	s.guardedSends.run = s.runGuarded
	s.settlements.run = s.runSettlements
	s.claims.run = s.runClaims
	s.promotions.run = s.runPromotions
	s.leaseChecks.run = s.runLeaseChecks
	s.notifier.init()
	s.backlogs.init(s)
	s.Watch(s.backlogs.hear)
	s.timer.changed = newSignal()
	return s, nil
}

// Close stops the background work and disconnects.
func (s *Store) Close() {
	s.stop()
	s.running.Wait()
	s.pool.Close()
}

// Ping reports whether the database answers and can be written to.
func (s *Store) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, pollTimeout, errSlow)
	defer cancel()
	var readOnly bool
	err := s.read(ctx, func(b *pgx.Batch) {
		scanRow(b.Queue(`SELECT current_setting('transaction_read_only')::boolean`), &readOnly)
	})
	if err == nil && readOnly {
		s.pool.Reset()
		return unavailable(errors.New("the database is read-only"))
	}
	return err
}

func parseURL(url string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The parser's message may quote the password.
		return nil, errors.New("the database URL is not valid")
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = int32(min(max(10, 2*runtime.GOMAXPROCS(0)), 24))
	}
	// A connection that has fallen silent must not keep its place in the pool.
	config.PingTimeout = pollTimeout
	config.BeforeClose = func(conn *pgx.Conn) {
		if conn.IsClosed() {
			_ = conn.PgConn().Conn().Close() // or pgx waits 15 s for the server's farewell
		}
	}
	conn := config.ConnConfig
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 3*time.Second)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "postern")
	conn.RuntimeParams["client_encoding"] = "UTF8"
	if conn.ValidateConnect == nil {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	return config, nil
}

// isPooler tells a pooler by the process id that it makes up for its clients.
func isPooler(ctx context.Context, config *pgx.ConnConfig) (bool, error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return false, err
	}
	defer hangUp(conn)
	var pid uint32
	err = conn.QueryRow(ctx, `SELECT pg_backend_pid()`, pgx.QueryExecModeSimpleProtocol).Scan(&pid)
	return pid != conn.PgConn().PID(), err
}

func hangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed whatever this returns
}

// signal wakes one goroutine. Raising it again before it has woken does nothing.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// pause waits for d or for sooner, which may be nil, and reports whether the store is still open.
func (s *Store) pause(d time.Duration, sooner signal) bool {
	select {
	case <-time.After(d):
	case <-sooner:
	case <-s.closing.Done():
	}
	return s.closing.Err() == nil
}
