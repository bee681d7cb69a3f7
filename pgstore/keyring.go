package pgstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/singleflight"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// keyringPause is the least time between two reads, however many wrong keys ask for one.
const keyringPause = 20 * time.Millisecond

// Keyring is what the database says about access at one revision.
type Keyring struct {
	Required     bool                               // there has been a key
	Keys         map[string]core.Key                // those that are not revoked, by id
	Intakes      map[[sha256.Size]byte]*core.Intake // by the hash of their URLs, so that the time of a look-up tells nothing
	TicketSecret []byte
	Replaced     context.Context // ends when LastKeyring has a newer one

	revision  string
	replace   context.CancelFunc
	confirmed atomic.Pointer[time.Time] // it was still true at this time
}

// Access keeps the keyring. Every poll confirms it, so it costs no statement of its own.
type Access struct {
	database
	last    atomic.Pointer[Keyring]
	reading singleflight.Group
	readAt  time.Time
	uses    keyUses
}

// LastKeyring returns the latest keyring that was read, however old.
func (s *Access) LastKeyring() *Keyring { return s.last.Load() }

// Keyring returns a keyring that holds every change made before since.
func (s *Access) Keyring(ctx context.Context, since time.Time) (*Keyring, error) {
	for {
		if ring := s.LastKeyring(); !ring.confirmed.Load().Before(since) {
			return ring, nil
		}
		up := s.db.Up()
		if up.Err() != nil {
			return nil, db.Unavailable(context.Cause(up))
		}
		select {
		case read := <-s.rereadKeyring():
			if read.Err != nil {
				return nil, db.Unavailable(read.Err)
			}
		case <-up.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func newAccess(d database) *Access {
	a := &Access{database: d, uses: keyUses{fresh: db.NewSignal()}}
	d.db.Watch(func(c Changes) {
		switch ring := a.LastKeyring(); {
		case c.Poll == nil:
		case ring.revision == c.Poll.Keyring:
			ring.confirmed.Store(&c.Poll.Began)
		default:
			a.rereadKeyring() // if this fails, the next poll tries again
		}
	})
	return a
}

func (s *Access) rereadKeyring() <-chan singleflight.Result {
	return s.reading.DoChan("", func() (any, error) {
		s.db.Pause(keyringPause-time.Since(s.readAt), nil)
		err := s.readKeyring()
		s.readAt = time.Now()
		return nil, err
	})
}

func (s *Access) readKeyring() error {
	ctx, cancel := db.WithPatience(s.db.Closing, db.ProbeTimeout)
	defer cancel()
	old, ring, began := s.LastKeyring(), &Keyring{Keys: map[string]core.Key{}, Intakes: map[[sha256.Size]byte]*core.Intake{}}, time.Now()
	var intakes []*core.Intake
	var known string
	if old != nil {
		known = old.revision
	}
	// The revision is read first, so the keys are no older than it says.
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT revision::text, required, ticket_secret FROM postern_store.keyring`), &ring.revision, &ring.Required, &ring.TicketSecret)
		b.Queue(`
			SELECT `+keyColumns+`, NULL FROM postern_store.keys
			WHERE revoked_at IS NULL AND (SELECT revision::text FROM postern_store.keyring) <> $1`, known,
		).Query(func(rows pgx.Rows) error {
			keys, err := pgx.CollectRows(rows, scanKey)
			for _, key := range keys {
				ring.Keys[key.ID] = key
			}
			return err
		})
		queueIntakes(b, &intakes, ` WHERE (SELECT revision::text FROM postern_store.keyring) <> $1`, known)
	})
	switch {
	case err != nil:
		return err
	case ring.revision == "":
		return errors.New("postern_store.keyring has lost its row")
	case ring.revision == known:
		old.confirmed.Store(&began)
		return nil
	}
	for _, i := range intakes {
		ring.Intakes[sha256.Sum256([]byte(i.URL))] = i
	}
	ring.confirmed.Store(&began)
	ring.Replaced, ring.replace = context.WithCancel(context.Background())
	s.last.Store(ring)
	if old != nil {
		old.replace()
	}
	return nil
}
