package pgstore

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
)

const (
	// tallyRest is the least time between one gateway's tallies.
	tallyRest = 100 * time.Millisecond
	// tallyEvery keeps the last tally within the journal's reach while nothing happens.
	tallyEvery = CursorLife / 4
)

// backlogs is what the last tally told this gateway. The database decides who is
// refused or slowed; this only spares all other destinations the asking.
type backlogs struct {
	changed signal
	paces   batcher[*pace]

	tallying sync.Mutex
	known    atomic.Pointer[limits]
}

type limits struct {
	limited   map[int64]bool // destinations with a quota or flow control
	throttles map[core.Path]throttle
}

// throttle is one spell of flow control.
type throttle struct {
	destination int64
	since       time.Time
	lifted      chan struct{}
}

func (b *backlogs) init(s *Store) {
	b.changed, b.paces.run = newSignal(), s.runPaces
	b.known.Store(&limits{})
}

// hear has a tally follow a change sooner than the poll would.
func (b *backlogs) hear(h Hints) {
	limited := b.known.Load().limited
	if len(limited) == 0 {
		return
	}
	isLimited := func(id int64) bool { return limited[id] }
	if slices.ContainsFunc(h.Readied, isLimited) || slices.ContainsFunc(h.Settled, isLimited) {
		b.changed.raise()
	}
}

func (s *Store) runTallies() {
	for wait := time.Duration(0); s.pause(wait, s.backlogs.changed); {
		start := time.Now()
		err := s.tally(s.closing)
		s.report("count backlogs", err)
		switch {
		case err != nil:
			wait = time.Second
		case len(s.backlogs.known.Load().limited) > 0:
			wait = tallyEvery
		default:
			wait = time.Hour
		}
		s.pause(min(max(tallyRest, 2*time.Since(start)), 4*tallyRest), nil)
	}
}

// tally brings quotas and flow control up to date with all that has been committed.
func (s *Store) tally(ctx context.Context) error {
	s.backlogs.tallying.Lock()
	defer s.backlogs.tallying.Unlock()
	var limited []int64
	now := limits{limited: map[int64]bool{}, throttles: map[core.Path]throttle{}}
	err := s.read(ctx, func(b *pgx.Batch) {
		clear(now.throttles)
		scanRow(b.Queue(`SELECT postern_store.tally($1)`, CursorLife.Milliseconds()), &limited)
		var path core.Path
		var t throttle
		scanRows(b.Queue(`
			SELECT d.path, t.destination_id, t.since FROM postern_store.throttles t,
				LATERAL (SELECT path FROM postern_store.destinations WHERE id = t.destination_id OFFSET 0) d`),
			[]any{&path, &t.destination, &t.since}, func() error {
				t.lifted = make(chan struct{})
				now.throttles[path] = t
				return nil
			})
	})
	if err != nil {
		return err
	}
	for _, id := range limited {
		now.limited[id] = true
	}
	for path, before := range s.backlogs.known.Load().throttles {
		if now.throttles[path].since.Equal(before.since) {
			now.throttles[path] = before
		} else {
			close(before.lifted)
		}
	}
	s.backlogs.known.Store(&now)
	return nil
}

type pace struct {
	destination int64
	messages    int
	wait        time.Duration
}

// Pace says how long flow control holds the answer to messages that have just been
// sent, and returns a channel that is closed if it is lifted sooner. Unless the
// destination is being slowed, it answers 0 without asking the database.
func (s *Store) Pace(destination core.Path, messages int) (wait time.Duration, lifted <-chan struct{}) {
	t, throttled := s.backlogs.known.Load().throttles[destination]
	if !throttled {
		return 0, nil
	}
	call := &pace{destination: t.destination, messages: messages}
	if err := s.backlogs.paces.do(call, 1, 0); err != nil {
		s.report("pace a sender", err)
		return 0, nil
	}
	return call.wait, t.lifted
}

func (s *Store) runPaces(calls []*pace) error {
	byDestination := map[int64][]*pace{}
	for _, call := range calls {
		byDestination[call.destination] = append(byDestination[call.destination], call)
	}
	ctx, cancel := s.batchContext(0)
	defer cancel()
	return s.read(ctx, func(b *pgx.Batch) {
		// In order, so that gateways do not deadlock.
		for _, destination := range slices.Sorted(maps.Keys(byDestination)) {
			messages := 0
			for _, call := range byDestination[destination] {
				messages += call.messages
			}
			var millis, interval float64
			longest := core.MaxWait.Milliseconds()
			scanRows(b.Queue(`SELECT * FROM postern_store.pace($1, $2, $3)`, destination, messages, longest),
				[]any{&millis, &interval}, func() error {
					for _, call := range byDestination[destination] {
						millis += interval * float64(call.messages)
						call.wait = time.Duration(min(millis, float64(longest)) * float64(time.Millisecond))
					}
					return nil
				})
		}
	})
}
