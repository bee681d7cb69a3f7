package upkeep

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/pgstore/internal/db"
)

const (
	// horizon is how far ahead timers are set. The twin of fn.timer_horizon.
	horizon     = 10 * time.Second
	searchEvery = horizon * 2 / 5
	// leastWait lets closely spaced times on one source go together.
	leastWait = 5 * time.Millisecond
)

// timers act on a source when one of its leases, delays or times to live runs out. The
// journal tells of times within the horizon, and a search finds the others as they near.
type timers struct {
	db        *db.DB
	rota      *rota
	searchNow db.Signal
	overdue   pacer

	mu     sync.Mutex
	alarms map[int64]*alarm // by source, until a step takes it
}

type alarm struct {
	at    time.Time // by the database's clock
	timer *time.Timer
}

func newTimers(d *db.DB) *timers {
	t := &timers{db: d, searchNow: db.NewSignal(), alarms: map[int64]*alarm{}}
	t.rota = newRota(d, "act on what is due", t.step)
	d.Watch(func(c db.Changes) {
		for _, due := range c.Due {
			t.set(due, c.Now)
		}
		if c.Reset {
			t.overdue.hurry() // a failover undoes the steps that the standby had not got, and their alarms are gone
			t.searchNow.Raise()
		}
	})
	return t
}

// set takes two readings of the database's clock, so the clocks need not agree. Only a
// source's earliest time is kept, since each step returns the next.
func (t *timers) set(due db.Due, now time.Time) {
	wait := due.At.Sub(now)
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.alarms[due.Source]; wait > horizon || (old != nil && !due.At.Before(old.at)) {
		return
	} else if old != nil {
		old.timer.Stop()
	}
	t.alarms[due.Source] = &alarm{due.At, time.AfterFunc(max(wait, leastWait), func() {
		if t.db.Closing.Err() == nil {
			t.rota.add(due.Source)
		}
	})}
}

func (t *timers) step(source int64) (more bool, err error) {
	t.mu.Lock()
	due := t.alarms[source]
	delete(t.alarms, source)
	t.mu.Unlock()
	if due == nil {
		return false, nil
	}
	due.timer.Stop()
	var next pgtype.Timestamptz
	var now time.Time
	_, err = t.db.Write(t.db.Closing, db.Background, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT fn.run_timers($1, $2), clock_timestamp()`, source, due.at), &next, &now)
	})
	if err != nil {
		t.set(db.Due{Source: source, At: due.at}, due.at.Add(-time.Second))
	} else if next.Valid {
		t.set(db.Due{Source: source, At: next.Time}, now)
	}
	return false, err
}

// search sets a timer for each source that needs one within the horizon. As often as it
// can afford, it also looks for what is overdue: what came due while no gateway ran, or
// while a transaction that then rolled back had it locked.
func (t *timers) search(ctx context.Context) error {
	overdue := t.overdue.due()
	var due db.Due
	var now time.Time
	var took time.Duration
	err := t.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRows(b.Queue(`
			SELECT *, clock_timestamp()
			FROM fn.all_due(CASE WHEN $1 THEN '-infinity' ELSE now() - fn.timer_horizon() END, now() + fn.timer_horizon())`, overdue),
			[]any{&due.Source, &due.At, &now}, func() error {
				t.set(due, now)
				return nil
			})
		queueTook(b, &took)
	})
	if overdue && err == nil {
		t.overdue.ran(took)
	}
	return err
}
