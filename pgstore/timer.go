package pgstore

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// timerHorizon is how far ahead the poll looks. Anything later is left to it.
const timerHorizon = time.Second

// timer calls elapse when a lease, a delay or a time to live runs out.
type timer struct {
	changed signal

	mu    sync.Mutex
	dueAt time.Time // by the database's clock; zero when nothing is due
	ring  time.Time // the same moment by this machine's
}

// set takes two readings of the database's clock, so the clocks need not agree.
func (t *timer) set(dueAt, now time.Time) {
	wait := dueAt.Sub(now)
	t.mu.Lock()
	defer t.mu.Unlock()
	if wait <= timerHorizon && (t.dueAt.IsZero() || dueAt.Before(t.dueAt)) {
		t.dueAt, t.ring = dueAt, time.Now().Add(wait)
		t.changed.raise()
	}
}

// take returns what is due, or else how long to wait.
func (t *timer) take() (dueAt time.Time, wait time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dueAt.IsZero() {
		return time.Time{}, time.Hour
	}
	if wait = time.Until(t.ring); wait <= 0 {
		dueAt, t.dueAt = t.dueAt, time.Time{}
	}
	return dueAt, wait
}

func (s *Store) runTimer() {
	for s.closing.Err() == nil {
		from, wait := s.timer.take()
		if from.IsZero() {
			s.pause(wait, s.timer.changed)
			continue
		}
		if err := s.setTimer(s.closing, unflushed, `postern_store.elapse($1)`, from); err != nil {
			s.report("act on what is due", err)
			s.timer.set(from, from)
			s.pause(time.Second, nil)
		}
		s.pause(5*time.Millisecond, nil) // lets closely spaced times go together
	}
}

// findOverdue looks for what the poll's short memory has missed: what came due
// while no gateway ran, or inside a long transaction.
func (s *Store) findOverdue(ctx context.Context) error {
	return s.setTimer(ctx, reading, `postern_store.next_due('-infinity', now())`)
}

func (s *Store) setTimer(ctx context.Context, m mode, expression string, args ...any) error {
	var next pgtype.Timestamptz
	var now time.Time
	err := s.write(ctx, m, func(b *pgx.Batch) {
		scanRow(b.Queue(`SELECT `+expression+`, clock_timestamp()`, args...), &next, &now)
	})
	if err == nil && next.Valid {
		s.timer.set(next.Time, now)
	}
	return err
}
