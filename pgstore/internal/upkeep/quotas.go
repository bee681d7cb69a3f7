package upkeep

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/pgstore/internal/wake"
)

const (
	// markRest is the least time between one gateway's readings of the journal.
	markRest = 100 * time.Millisecond
	// markEvery keeps the last reading within the journal's reach while nothing happens.
	markEvery = wake.CursorLife / 4
)

// Quotas counts the backlogs of destinations that have a quota or flow control. The
// database decides who is refused or slowed; what is kept here only spares all other
// destinations the asking.
type Quotas struct {
	db      *db.DB
	rota    *rota
	changed db.Signal
	limited atomic.Pointer[map[int64]bool]

	reading   sync.Mutex // keeps readings of throttles in order
	throttles atomic.Pointer[map[core.Path]Throttle]
}

// Throttle is one period of flow control on a destination.
type Throttle struct {
	Destination int64
	Lifted      chan struct{}

	since time.Time
}

func newQuotas(d *db.DB) *Quotas {
	q := &Quotas{db: d, changed: db.NewSignal()}
	q.rota = newRota(d, "count a backlog", q.step)
	q.limited.Store(new(map[int64]bool))
	q.throttles.Store(new(map[core.Path]Throttle))
	d.Watch(func(c db.Changes) {
		limited := *q.limited.Load()
		isLimited := func(id int64) bool { return limited[id] }
		if c.Reset || (c.Poll != nil && c.Poll.Limited) || slices.ContainsFunc(c.Readied, isLimited) || slices.ContainsFunc(c.Settled, isLimited) {
			q.changed.Raise()
		}
	})
	return q
}

// Throttle reports whether a destination's senders are being slowed.
func (q *Quotas) Throttle(destination core.Path) (Throttle, bool) {
	t, ok := (*q.throttles.Load())[destination]
	return t, ok
}

// Enforce returns once a destination's limits agree with all that has been committed. If
// it fails, they take effect in the background.
func (q *Quotas) Enforce(ctx context.Context, destination int64) {
	if q.db.Report("count backlogs", q.mark()); (*q.limited.Load())[destination] {
		select {
		case <-q.rota.add(destination):
		case <-ctx.Done():
		}
	}
}

func (q *Quotas) run() {
	for wait := time.Duration(0); q.db.Pause(wait, q.changed); {
		start := time.Now()
		err := q.mark()
		q.db.Report("count backlogs", err)
		switch {
		case err != nil:
			wait = time.Second
		case len(*q.limited.Load()) > 0:
			wait = markEvery
		default:
			wait = time.Hour
		}
		q.db.Pause(min(max(markRest, 2*time.Since(start)), 4*markRest), nil)
	}
}

// mark finds out which backlogs have changed, and gives those their turns.
func (q *Quotas) mark() error {
	q.reading.Lock()
	defer q.reading.Unlock()
	var ids, stale []int64
	var throttles map[core.Path]Throttle
	_, err := q.db.Write(q.db.Closing, db.Background, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT * FROM fn.mark_backlogs($1)`, wake.CursorLife.Milliseconds()), &ids, &stale)
		throttles = queueThrottles(b)
	})
	if err != nil {
		return err
	}
	limited := make(map[int64]bool, len(ids))
	for _, id := range ids {
		limited[id] = true
	}
	q.limited.Store(&limited)
	q.replace(throttles)
	for _, id := range stale {
		q.rota.add(id)
	}
	return nil
}

func (q *Quotas) step(destination int64) (more bool, err error) {
	_, err = q.db.Write(q.db.Closing, db.Background, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT fn.count_backlog($1)`, destination), &more)
	})
	if err != nil {
		return false, err
	}
	q.reading.Lock()
	defer q.reading.Unlock()
	var throttles map[core.Path]Throttle
	if err = q.db.Read(q.db.Closing, func(b *pgx.Batch) { throttles = queueThrottles(b) }); err == nil {
		q.replace(throttles)
	}
	return more, err
}

func queueThrottles(b *pgx.Batch) map[core.Path]Throttle {
	throttles := map[core.Path]Throttle{}
	var path core.Path
	var t Throttle
	db.ScanRows(b.Queue(`
		SELECT d.path, t.destination_id, t.since FROM postern_store.throttles t,
			LATERAL (SELECT path FROM postern_store.destinations WHERE id = t.destination_id OFFSET 0) d`),
		[]any{&path, &t.Destination, &t.since}, func() error {
			t.Lifted = make(chan struct{})
			throttles[path] = t
			return nil
		})
	return throttles
}

// replace lifts the throttles that are not among the new ones. It needs q.reading.
func (q *Quotas) replace(throttles map[core.Path]Throttle) {
	for path, before := range *q.throttles.Load() {
		if throttles[path].since.Equal(before.since) {
			throttles[path] = before
		} else {
			close(before.Lifted)
		}
	}
	q.throttles.Store(&throttles)
}
