// Package pgstore keeps Postern's state in PostgreSQL. The state changes themselves are
// the SQL functions in internal/functions, which postern.send and postern.ack share.
//
// It is a part of the gateway and not a library: its API takes internal types
// and may change in any release.
package pgstore

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/pgstore/internal/upkeep"
	"github.com/postern/postern/pgstore/internal/wake"
)

// CursorLife is how long a Cursor or a Search stays good while its source changes.
const CursorLife = wake.CursorLife

// Changes say which sources are worth another look.
type Changes = db.Changes

// Store is one gateway's access to the database, with a part for each job.
type Store struct {
	Engine   *Engine
	Catalog  *Catalog
	Messages *Messages
	Repairs  *Repairs
	Topics   *Topics
	Pushes   *Pushes
	Plugins  *Plugins
	Access   *Access
	Monitor  *Monitor

	Connections *Connections
	Consumers   *Consumers
	Intakes     *Intakes
	Schedules   *Schedules

	database
}

// database is what every part of a Store works with.
type database struct {
	db     *db.DB
	upkeep *upkeep.Upkeep
}

// Open connects to a migrated database and starts the background work.
func Open(ctx context.Context, config core.StoreConfig) (*Store, error) {
	s, err := newStore(ctx, config)
	if err != nil {
		return nil, err
	}
	var wakeups *wake.Wakeups
	for range startAttempts {
		if err = s.Access.readKeyring(); err == nil {
			err = s.upkeep.CheckSequences(ctx)
		}
		if err == nil {
			wakeups, err = wake.Start(ctx, s.db, config.URL, config.DirectURL)
		}
		if !errors.Is(err, db.ErrSlow) || ctx.Err() != nil {
			break
		}
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.Pushes.gateway, s.Monitor.listening = wakeups.Gateway, &wakeups.Listening
	s.upkeep.Start()
	s.db.Go((&ticker{s.database, time.Now()}).run)
	s.db.Go(s.Access.keepUses)
	return s, nil
}

// startAttempts lets a gateway start on a database that is too busy to respond to the first.
const startAttempts = 10

// newStore starts no background work.
func newStore(ctx context.Context, config core.StoreConfig) (*Store, error) {
	pool, err := db.Open(ctx, config.URL, config.Log)
	if err != nil {
		return nil, err
	}
	d := database{pool, upkeep.New(pool, config)}
	messages, counts, access := newMessages(d), &counter{database: d}, newAccess(d)
	return &Store{
		Engine:   newEngine(d, messages),
		Catalog:  &Catalog{database: d, counts: counts},
		Messages: messages,
		Repairs:  &Repairs{d, messages},
		Topics:   &Topics{d, messages},
		Pushes:   &Pushes{database: d},
		Plugins:  &Plugins{d},
		Access:   access,
		Monitor:  &Monitor{database: d, counts: counts},
		database: d,

		Connections: newConnections(d, config.MaxConnections),
		Consumers:   &Consumers{d},
		Intakes:     &Intakes{d, access},
		Schedules:   &Schedules{d},
	}, nil
}

// Close stops the background work and disconnects.
func (s *Store) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	s.Access.writeUses(ctx)
	s.db.Close()
}

// Watch has all Changes passed to f, which must not block.
func (s *Store) Watch(f func(Changes)) { s.db.Watch(f) }

// write runs the statements that queue adds, in one round trip.
func (d database) write(ctx context.Context, m db.Mode, queue func(*pgx.Batch)) error {
	return d.transact(ctx, m, func(tx *db.Tx) error {
		queue(tx.Batch)
		return nil
	})
}

// transact returns once the groups that it has changed have their heads.
func (d database) transact(ctx context.Context, m db.Mode, body func(*db.Tx) error) error {
	changes, err := d.db.Transact(ctx, m, body)
	d.upkeep.Groups.Pending(changes.Grouped).Wait(ctx)
	return err
}
