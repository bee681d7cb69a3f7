package db

import (
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// Changes say which sources are worth another look. They come from this gateway's own
// commits, from the others' notifications and from the poll. They may be repeated, and
// one that is lost costs time, never a message: the poll repeats them all.
type Changes struct {
	Readied []int64 // sources that may have more to hand out, or have changed
	Settled []int64 // sources where a lease may have ended

	// Reset says that the database may have restarted, failed over or gone down.
	// Transaction ids can then go backwards, so every cursor must be forgotten.
	Reset bool

	Grouped []Grouped
	Due     []Due
	Now     time.Time // the database's clock, to set Due against

	Own       bool  // this gateway made them
	Unawaited bool  // no other gateway need hear of Settled before it polls
	Poll      *Poll // set if they come from the poll
}

// Grouped is a source where a group may need a head. The poll leaves Destination 0.
type Grouped struct{ Source, Destination int64 }

// Due is a source, and when a timer must next act on it, by the database's clock.
type Due struct {
	Source int64
	At     time.Time
}

// Poll is what only the poll knows.
type Poll struct {
	Began   time.Time // it has seen whatever committed before this, by this machine's clock
	Keyring string    // the keyring's revision
	Limited bool      // a destination with a quota or flow control has changed
}

type watchers struct {
	mu  sync.RWMutex
	all []func(Changes)
}

// Watch has all Changes passed to f, which must not block.
func (d *DB) Watch(f func(Changes)) {
	d.watchers.mu.Lock()
	defer d.watchers.mu.Unlock()
	d.watchers.all = append(d.watchers.all, f)
}

// Publish passes c to the watchers.
func (d *DB) Publish(c Changes) {
	d.watchers.mu.RLock()
	defer d.watchers.mu.RUnlock()
	for _, f := range d.watchers.all {
		f(c)
	}
}

// queueEnd adds a transaction's last statement, which reads what it has done into c.
func (c *Changes) queueEnd(b *pgx.Batch, m Mode) {
	var entry Grouped
	var readied, settled, grouped bool
	var dueAt pgtype.Timestamptz
	ScanRows(b.Queue(`
		SELECT source_id, coalesce(destination_id, 0), first_place IS NOT NULL, event NOT IN ('arrived', 'unmatched'), grouped, due_at, clock_timestamp()
		FROM fn.end_work($1, $2)`, m.Flush, m.Confirms && m.Flush),
		[]any{&entry.Source, &entry.Destination, &readied, &settled, &grouped, &dueAt, &c.Now}, func() error {
			if readied {
				c.Readied = append(c.Readied, entry.Source)
			}
			if settled {
				c.Settled = append(c.Settled, entry.Source)
			}
			if grouped {
				c.Grouped = append(c.Grouped, entry)
			}
			if dueAt.Valid {
				c.Due = append(c.Due, Due{entry.Source, dueAt.Time})
			}
			return nil
		})
}
