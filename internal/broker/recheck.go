package broker

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// Cursors, searches and wake-ups are how a group avoids reading its whole source. A
// recheck is the slow, full look that stands behind them, so that a fault in one would delay
// a message and not strand it. It should never find anything. What it does find, it
// repairs, logs and counts, and the tests fail on that log line.

// rechecked is a group as it stood before the recheck looked at its source.
type rechecked struct {
	*group
	cursor            pgstore.Cursor
	trusted           bool // it had a cursor or search
	idle              bool // it believed that there was nothing to take
	begunThen, resets uint64
}

func (b *Broker) runRechecks() {
	for rest := b.config.RecheckEvery; b.pause(rest); {
		began := time.Now()
		suspects := b.recheck()
		rest = max(b.config.RecheckEvery, core.RestAfter(time.Since(began)))

		// An idle group is at fault only if it stays idle once every change has been told.
		for readAt := time.Now(); len(suspects) > 0 && b.polledAt.Load().Before(readAt); {
			if !b.pause(100 * time.Millisecond) {
				return
			}
		}
		for _, a := range suspects {
			a.repair(func() bool {
				return a.list.state == drained && a.begun == a.begunThen && !a.source.keyWatch.running
			})
		}
	}
}

// recheck repairs the groups that have passed over a message, and returns those that were
// idle beside one.
func (b *Broker) recheck() (suspects []rechecked) {
	note := func(a rechecked, found pgstore.Rechecked) {
		if found.PassedOver {
			a.repair(func() bool { return true })
		} else if found.Ready && a.idle {
			suspects = append(suspects, a)
		}
	}
	var plain []rechecked
	var sources []int64
	var cursors []pgstore.Cursor
	for _, a := range b.groupsToRecheck() {
		if a.selection == nil {
			plain, sources, cursors = append(plain, a), append(sources, a.source.id), append(cursors, a.cursor)
		} else if found, err := a.selection.recheck(a.source, a.trusted); err == nil {
			note(a, found)
		}
	}
	if plain == nil {
		return suspects
	}
	results, err := b.config.Engine.Recheck(b.closing, sources, cursors)
	for i := 0; err == nil && i < len(results); i++ {
		note(plain[i], results[i])
	}
	return suspects
}

// groupsToRecheck leaves out those with filter plugins, which may decide differently each time.
func (b *Broker) groupsToRecheck() (groups []rechecked) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, s := range b.sources {
		s.mu.Lock()
		for _, g := range s.groups {
			// Its cursor must stay within the journal's reach while the recheck runs.
			trusted := time.Since(g.validAt) < pgstore.CursorLife/2
			groups = append(groups, rechecked{g, g.cursor, trusted, g.list.state == drained, g.begun, s.resets})
		}
		s.mu.Unlock()
	}
	groups = slices.DeleteFunc(groups, func(a rechecked) bool {
		if a.selection == nil {
			return !a.trusted
		}
		return a.selection.plugins != nil || (!a.trusted && !a.idle)
	})
	return groups
}

func (a rechecked) repair(atFault func() bool) {
	s := a.source
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resets == a.resets && atFault() {
		s.broker.config.Log.Error("a cursor had passed over a ready message, and has been reset; please report this", "source", s.path)
		s.broker.config.Telemetry.CursorRepaired()
		s.resets++ // a look that is under way must not put its cursor back
		a.invalidate()
	}
}

// recheck looks for the first message that the selector matches, and checks that the search would find it.
func (c *selection) recheck(s *sourceState, trusted bool) (found pgstore.Rechecked, err error) {
	b, source := s.broker, s.settings.Load()
	var unread *pgstore.Search
	c.mu.Lock()
	if trusted && c.search != nil && !c.search.Cursor().Fresh() {
		unread = c.search.Unread()
	}
	c.mu.Unlock()
	copiedAt := time.Now()

	search := pgstore.NewSearch(c.keys)
	if status, err := b.config.Engine.CatchUp(b.closing, source, search); err != nil || status != pgstore.Drained {
		return found, err
	}
	var matching []pgstore.Candidate
	for ; matching == nil && !search.Exhausted(); search.Pass(nil) {
		if matching, err = c.peek(s, source, search, maxStride, false); err != nil {
			return found, err
		}
	}
	if found.Ready = matching != nil; !found.Ready || unread == nil {
		return found, nil
	}
	status, err := b.config.Engine.CatchUp(b.closing, source, unread)
	found.PassedOver = status == pgstore.Drained && time.Since(copiedAt) < pgstore.CursorLife &&
		slices.ContainsFunc(matching, func(m pgstore.Candidate) bool { return !unread.Covers(m.Place) })
	return found, err
}
