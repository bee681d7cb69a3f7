package pgstore

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/singleflight"

	"github.com/postern/postern/internal/core"
)

// keyringPause is the least time between two reads, however many wrong keys ask for one.
const keyringPause = 20 * time.Millisecond

// Keyring is what the database says about access at one revision.
type Keyring struct {
	Required     bool                // there has been a key
	Keys         map[string]core.Key // those that are not revoked, by id
	TicketSecret []byte
	Replaced     context.Context // ends when LastKeyring has a newer one

	revision  string
	replace   context.CancelFunc
	confirmed atomic.Pointer[time.Time] // it was still true at this time
}

// keyringCache is confirmed by every poll, so it costs no statement of its own.
type keyringCache struct {
	last    atomic.Pointer[Keyring]
	reading singleflight.Group
	readAt  time.Time
}

// LastKeyring returns the latest keyring that was read, however old.
func (s *Store) LastKeyring() *Keyring { return s.keyring.last.Load() }

// Keyring returns a keyring that holds every change made before since.
func (s *Store) Keyring(ctx context.Context, since time.Time) (*Keyring, error) {
	for {
		if ring := s.LastKeyring(); !ring.confirmed.Load().Before(since) {
			return ring, nil
		}
		up := s.health.current()
		if up.Err() != nil {
			return nil, unavailable(context.Cause(up))
		}
		select {
		case read := <-s.rereadKeyring():
			if read.Err != nil {
				return nil, unavailable(read.Err)
			}
		case <-up.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// sawKeyring takes the revision that a poll found, and the time when that poll began.
func (s *Store) sawKeyring(revision string, at time.Time) error {
	switch ring := s.LastKeyring(); {
	case ring == nil:
		return s.readKeyring()
	case ring.revision == revision:
		ring.confirmed.Store(&at)
	default:
		s.rereadKeyring() // if this fails, the next poll tries again
	}
	return nil
}

func (s *Store) rereadKeyring() <-chan singleflight.Result {
	return s.keyring.reading.DoChan("", func() (any, error) {
		s.pause(keyringPause-time.Since(s.keyring.readAt), nil)
		err := s.readKeyring()
		s.keyring.readAt = time.Now()
		return nil, err
	})
}

func (s *Store) readKeyring() error {
	ctx, cancel := context.WithTimeoutCause(s.closing, pollTimeout, errSlow)
	defer cancel()
	old, ring, began := s.LastKeyring(), &Keyring{Keys: map[string]core.Key{}}, time.Now()
	var known string
	if old != nil {
		known = old.revision
	}
	// The revision is read first, so the keys are no older than it says.
	err := s.read(ctx, func(b *pgx.Batch) {
		scanRow(b.Queue(`SELECT revision::text, required, ticket_secret FROM postern_store.keyring`), &ring.revision, &ring.Required, &ring.TicketSecret)
		b.Queue(`
			SELECT `+keyColumns+` FROM postern_store.keys
			WHERE revoked_at IS NULL AND (SELECT revision::text FROM postern_store.keyring) <> $1`, known,
		).Query(func(rows pgx.Rows) error {
			keys, err := pgx.CollectRows(rows, scanKey)
			for _, key := range keys {
				ring.Keys[key.ID] = key
			}
			return err
		})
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
	ring.confirmed.Store(&began)
	ring.Replaced, ring.replace = context.WithCancel(context.Background())
	s.keyring.last.Store(ring)
	if old != nil {
		old.replace()
	}
	return nil
}
