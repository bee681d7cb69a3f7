package pgstore

import (
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// Hints say which sources are worth another look. They may be repeated, and one
// that is lost costs time, never a message: the poll repeats them all.
type Hints struct {
	Readied []int64 // sources that may have more to hand out, or have changed
	Settled []int64 // sources where a lease may have ended

	// Reset says that the database may have restarted, failed over or gone away.
	// Transaction ids can then go backwards, so every cursor must be forgotten.
	Reset bool
}

// Watch has hints passed to f, which must not block.
func (s *Store) Watch(f func(Hints)) {
	s.watchersMu.Lock()
	defer s.watchersMu.Unlock()
	s.watchers = append(s.watchers, f)
}

func (s *Store) tell(h Hints) {
	if !h.Reset && len(h.Readied)+len(h.Settled) == 0 {
		return
	}
	if h.Reset {
		s.recent.clear()
	}
	s.watchersMu.RLock()
	defer s.watchersMu.RUnlock()
	for _, f := range s.watchers {
		f(h)
	}
}

// changes is what the journal says that some transactions did.
type changes struct {
	Hints
	unawaited bool // no other gateway need hear of Settled before it polls
	grouped   bool
	dueAt     pgtype.Timestamptz
	now       time.Time
}

func (c *changes) targets() []any { return []any{&c.Readied, &c.Settled, &c.grouped, &c.dueAt, &c.now} }

// queueOwn reads what the current transaction has done.
func (c *changes) queueOwn(b *pgx.Batch) {
	var source int64
	var readied, settled, grouped bool
	var dueAt pgtype.Timestamptz
	scanRows(b.Queue(`
		SELECT source_id, first_place IS NOT NULL, event <> 'arrived', grouped, due_at, clock_timestamp()
		FROM postern_store.journal WHERE at IS NOT NULL AND tx = pg_current_xact_id_if_assigned()`),
		[]any{&source, &readied, &settled, &grouped, &dueAt, &c.now}, func() error {
			if readied {
				c.Readied = append(c.Readied, source)
			}
			if settled {
				c.Settled = append(c.Settled, source)
			}
			if dueAt.Valid && (!c.dueAt.Valid || dueAt.Time.Before(c.dueAt.Time)) {
				c.dueAt = dueAt
			}
			c.grouped = c.grouped || grouped
			return nil
		})
}

// act follows up one of this gateway's own commits. Groups get their heads
// before the caller answers, so that a confirmed send can be received at once.
func (s *Store) act(c changes) {
	s.tell(c.Hints)
	if c.unawaited {
		c.Settled = nil
	}
	s.notifier.add(c.Hints)
	if c.dueAt.Valid {
		s.timer.set(c.dueAt.Time, c.now)
	}
	if c.grouped {
		s.promote()
	}
}

func (s *Store) promote() {
	// If this fails, the work stays in the table for the next poll to find.
	s.report("promote groups", s.promotions.do(struct{}{}, 0, 0))
}

func (s *Store) runPromotions([]struct{}) error {
	for more := true; more; {
		ctx, cancel := s.batchContext(0)
		err := s.write(ctx, unflushed, func(b *pgx.Batch) { scanRow(b.Queue(`SELECT postern_store.promote()`), &more) })
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}
