package pgstore

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/cron"
	"github.com/postern/postern/internal/wire"
	"github.com/postern/postern/pgstore/internal/db"
)

// schedulesChanged is the id, no source's, that Changes.Readied holds when a schedule has been set.
const schedulesChanged = -2

const (
	// catchUpFor is how late a tick may be and still have a message of its own.
	catchUpFor = time.Minute
	// tickerStartsAfter lets a gateway that was running take the ticks that a new one would take for missed.
	tickerStartsAfter = time.Second
	ticksPerStep      = 50
)

// ticker sends the schedules' messages. Every gateway has one. A tick's message commits
// with the move to the next tick, under the lock of the schedule's row, so it is sent once.
type ticker struct {
	database
	started time.Time
}

func (t *ticker) run() {
	changed := db.NewSignal()
	t.db.Watch(func(c Changes) {
		if c.Reset || slices.Contains(c.Readied, schedulesChanged) {
			changed.Raise()
		}
	})
	t.db.Pause(tickerStartsAfter, nil)
	for wait := time.Duration(0); t.db.Pause(wait, changed); {
		var err error
		if wait, err = t.step(t.db.Closing); err != nil {
			t.db.Report("send the schedules' messages", err)
			wait = time.Second
		}
	}
}

// step sends one tick of each of some schedules that are due, and returns how long to wait for the next.
func (t *ticker) step(ctx context.Context) (wait time.Duration, err error) {
	var due []*core.Schedule
	var now time.Time
	var next zeronull.Timestamptz
	// Nobody waits here for the heads of groups.
	_, err = t.db.Transact(ctx, db.Mode{Flush: true, Repeatable: true}, func(tx *db.Tx) error {
		queueSchedules(tx.Batch, &due, ` WHERE i.next_at <= now() ORDER BY i.next_at LIMIT $1 FOR UPDATE SKIP LOCKED`, ticksPerStep)
		db.ScanRow(tx.Queue(`SELECT clock_timestamp(), min(next_at) FROM postern_store.schedules`), &now, &next)
		if err := tx.Send(); err != nil || len(due) == 0 {
			return err
		}
		t.queueTicks(tx.Batch, due, now.Add(-min(time.Since(t.started), catchUpFor)))
		return nil
	})
	switch {
	case len(due) > 0:
		return 0, err
	case time.Time(next).IsZero():
		return time.Minute, err
	}
	// One that is due already is in another gateway's hands.
	return min(max(time.Time(next).Sub(now), 20*time.Millisecond), time.Minute), err
}

// queueTicks lets one message stand for all the ticks up to missedUntil.
func (t *ticker) queueTicks(b *pgx.Batch, due []*core.Schedule, missedUntil time.Time) {
	var columns messageColumns
	columns.grow(len(due), 0)
	var paths, names []string
	var nextAts []time.Time
	for _, s := range due {
		ticks, err := cron.Parse(s.Cron, s.TimeZone)
		var m *core.Message
		if err == nil {
			m, err = wire.ParseScheduled(s.Message)
		}
		if err != nil { // a gateway of another release, or with other time zones, has accepted it
			b.Queue(`UPDATE postern_store.schedules i SET next_at = now() + interval '1 minute', last_error = $3 WHERE`+ofDestination+` AND i.name = $2`,
				s.Destination, s.Name, core.CleanText(err.Error()))
			continue
		}
		m.Sender, m.Origin.Timestamp = s.SetBy, s.NextAt
		columns.add(m)
		after := slices.MaxFunc([]time.Time{s.NextAt, missedUntil}, time.Time.Compare)
		paths, names, nextAts = append(paths, string(s.Destination)), append(names, s.Name), append(nextAts, ticks.Next(s.NextAt, after))
	}
	if paths != nil {
		b.Queue(`SELECT fn.tick(`+messageColumnsFirst+`, $26, $27, $28)`, append(columns.arguments(), paths, names, nextAts)...)
	}
}
