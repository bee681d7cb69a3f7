package pgstore

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/batch"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Connections is the rows that clients keep alive. upkeep ends those that expire.
type Connections struct {
	database
	limit      int
	heartbeats *batch.Batcher[*heartbeat]

	// Counting takes as long as there are connections. So each count lets this gateway
	// open a small share of those that are left, for a second, without another.
	counting  sync.Mutex
	allowance int
	countedAt time.Time
}

func newConnections(d database, limit int) *Connections {
	s := &Connections{database: d, limit: cmp.Or(limit, core.DefaultMaxConnections)}
	s.heartbeats = batch.New(batch.Limits{Rows: 2000, Running: 2, Spacing: heartbeatSpacing}, s.beat)
	return s
}

// EndedConnection returns the connection that an entry of Changes.Readied says has ended, if it is such an entry.
func EndedConnection(readied int64) (core.ConnectionID, bool) {
	id := core.ConnectionID(-readied)
	return id, id.Valid()
}

const connectionColumns = `to_hex(id), expires_at, timeout_ms, coalesce(client_id, ''), label, caller, created_at`

func connectionTargets(c *core.Connection) []any {
	return []any{&c.ID, &c.ExpiresAt, &c.TimeoutMillis, &c.ClientID, &c.Label, &c.Caller, &c.CreatedAt}
}

// Open makes a connection with the caller, timeout, client ID and label of wanted.
func (s *Connections) Open(ctx context.Context, wanted core.Connection) (c core.Connection, err error) {
	if err := cmp.Or(core.CheckField("client_id", wanted.ClientID), core.CheckField("label", wanted.Label)); err != nil {
		return c, err
	}
	s.counting.Lock()
	allowed := s.allowance > 0 && time.Since(s.countedAt) < time.Second
	if s.allowance--; allowed {
		s.counting.Unlock()
	} else {
		defer s.counting.Unlock()
	}
	err = s.transact(ctx, db.Flushed, func(tx *db.Tx) error {
		if !allowed {
			if err := s.checkLimit(tx); err != nil {
				return err
			}
		}
		c = core.Connection{}
		queueClientIDLock(tx.Batch, wanted.ClientID)
		db.ScanRow(tx.Queue(`
			INSERT INTO postern_store.connections VALUES ($1, now(), clock_timestamp() + fn.millis($2::integer), $2, $3, nullif($4, ''), $5)
			ON CONFLICT DO NOTHING RETURNING `+connectionColumns,
			core.NewConnectionID(), wanted.TimeoutMillis, wanted.Caller, wanted.ClientID, wanted.Label), connectionTargets(&c)...)
		return nil
	})
	if err == nil && c.ID == "" {
		err = errClientIDTaken(wanted.ClientID)
	}
	return c, err
}

// checkLimit needs s.counting.
func (s *Connections) checkLimit(tx *db.Tx) error {
	const gateways = 16 // that can use their allowances at once and stay within the limit
	var count int
	tx.Queue(`SELECT pg_advisory_xact_lock(fn.lock_key('connections', 0))`)
	db.ScanRow(tx.Queue(`SELECT count(*) FROM postern_store.connections`), &count)
	if err := tx.Send(); err != nil {
		return err
	}
	if s.allowance, s.countedAt = (s.limit-count)/gateways, time.Now(); count >= s.limit {
		return transientError(core.QuotaExceeded, "there are as many connections as the gateway's --max-connections allows; close some, or share one between consumers")
	}
	return nil
}

// queueClientIDLock makes two takers of one client ID go in turn, so that the second sees the first.
func queueClientIDLock(b *pgx.Batch, clientID string) {
	if clientID != "" {
		b.Queue(`SELECT pg_advisory_xact_lock(fn.lock_key('client ID', hashtextextended($1, 0)))`, clientID)
	}
}

func errClientIDTaken(clientID string) error {
	return core.Errorf(core.InUse, "another connection has the client_id %.200q; close that one, or wait for its timeout", clientID)
}

// Maker returns the caller who opened a connection, or nil if it has ended.
func (s *Connections) Maker(ctx context.Context, id core.ConnectionID) (maker *string, err error) {
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT caller FROM postern_store.connections WHERE id = $1`, id), &maker)
	})
	return maker, err
}

// holdConnection checks that a connection is the caller's, and keeps it from ending before the commit.
// It comes before any lock on a source.
func holdConnection(tx *db.Tx, id core.ConnectionID, caller string) error {
	if id == 0 {
		return nil
	}
	var maker *string
	db.ScanRow(tx.Queue(`SELECT caller FROM postern_store.connections WHERE id = $1 FOR KEY SHARE`, id), &maker)
	if err := tx.Send(); err != nil {
		return err
	}
	return id.CheckCaller(maker, caller)
}

// End ends a connection, and returns once its leases are over. With anyones, it need not be the caller's.
func (s *Connections) End(ctx context.Context, id core.ConnectionID, caller string, anyones bool) error {
	var maker *string
	var more bool
	sweep := func(b *pgx.Batch) {
		more = false
		db.ScanRow(b.Queue(`SELECT fn.sweep_connection(id) FROM (SELECT id FROM postern_store.ended_connections WHERE id = $1 FOR UPDATE) c`, id), &more)
	}
	err := s.transact(ctx, db.Flushed, func(tx *db.Tx) error {
		maker = nil
		db.ScanRow(tx.Queue(`SELECT caller FROM postern_store.connections WHERE id = $1 FOR UPDATE`, id), &maker)
		if err := tx.Send(); err != nil {
			return err
		}
		if err := id.CheckCaller(maker, caller); err != nil && (maker == nil || !anyones) {
			return err
		}
		tx.Queue(`SELECT fn.end_connections(ARRAY[$1::bigint])`, id)
		sweep(tx.Batch)
		return nil
	})
	for failure := err; failure == nil && more; {
		failure = s.write(ctx, db.Background, sweep) // upkeep finishes what this cannot
	}
	return err
}

// List returns a page of one caller's connections, or with nil of everyone's, and a cursor if more follow.
func (s *Connections) List(ctx context.Context, caller *string, cursor string, limit int) (items []core.Connection, next string, err error) {
	after, err := core.ParseConnectionID(cursor)
	if err != nil {
		return nil, "", errNoCursor
	}
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		items = nil
		var c core.Connection
		db.ScanRows(b.Queue(`
			SELECT `+connectionColumns+` FROM postern_store.connections WHERE id > $1 AND caller = coalesce($2, caller) ORDER BY id LIMIT $3`,
			after, caller, limit+1), connectionTargets(&c), func() error {
			items = append(items, c)
			return nil
		})
	})
	if len(items) > limit {
		items, next = items[:limit], items[limit-1].ID
	}
	return items, next, err
}
