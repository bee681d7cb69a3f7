package broker

import (
	"sync"
	"sync/atomic"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// With fewer groups than this waiting on keys, each might as well look for itself.
const worthKeyWatch = 4

// sourceState is all that one gateway has going on one source.
type sourceState struct {
	broker   *Broker
	id       int64
	path     core.Path
	settings atomic.Pointer[pgstore.Source]
	used     atomic.Bool // since the last tick
	scanning sync.Mutex  // lets one long scan run at a time

	// mu guards the rest, and the source's groups and windows.
	mu        sync.Mutex
	gone      bool // dropped from the broker, so it is told of no more changes
	resets    uint64
	groups    map[groupKey]*group
	waiting   map[*group]struct{} // the groups that have waiters
	windows   windows
	keyWatch  keyWatch
	idleTicks int
	regrouped chan struct{} // closed when a message group changes; nil if nobody waits for that
}

// keyWatch wakes only the groups whose keys have come in, so that hundreds of consumers
// waiting for their own replies cost one query and not hundreds.
type keyWatch struct {
	running, again bool
	position       *pgstore.KeyWatch
}

func newSourceState(b *Broker, source *pgstore.Source) *sourceState {
	return &sourceState{
		broker: b, id: source.ID, path: source.Path,
		groups: map[groupKey]*group{}, waiting: map[*group]struct{}{}, windows: windows{open: map[*window]struct{}{}},
	}
}

func (g *group) keyed() bool { return g.selection != nil && g.selection.keys != nil }

func (s *sourceState) readied() {
	s.mu.Lock()
	defer s.mu.Unlock()
	keyed := 0
	for g := range s.waiting {
		if g.keyed() {
			keyed++
		}
	}
	watch := keyed >= worthKeyWatch
	for _, g := range s.groups {
		if g.hasNewer = true; g.list.waiters.Len() == 0 {
			g.list.wake()
		} else if !watch || !g.keyed() {
			g.wake()
		}
	}
	if !watch {
		s.keyWatch.position = nil // it would fall behind the journal
	} else if s.keyWatch.again = true; !s.keyWatch.running {
		s.keyWatch.running = true
		s.broker.running.Go(s.watchKeys)
	}
}

func (s *sourceState) watchKeys() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := &s.keyWatch; w.again; {
		if w.again = false; w.position == nil {
			w.position = &pgstore.KeyWatch{}
		}
		position := w.position
		s.mu.Unlock()
		// After an error every group looks for itself, and tells its waiters.
		present, _ := s.broker.config.Engine.ReadiedKeys(s.broker.closing, s.id, position)
		s.mu.Lock()
		for _, g := range s.groups {
			if g.keyed() && (present == nil || g.selection.keys.Within(present)) {
				g.wake()
			}
		}
	}
	s.keyWatch.running = false
}

func (s *sourceState) settled() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.settings.Load().Gated {
		for _, g := range s.groups {
			g.list.settled()
			g.update()
		}
	}
	s.recheckWindows()
}

// setSettings has the waiters ask again if their terms have changed, so no look is begun for one whom the settings refuse.
func (s *sourceState) setSettings(source *pgstore.Source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.settings.Swap(source); old != nil && old.Terms != source.Terms {
		for g := range s.waiting {
			g.list.fail(errNewTerms)
			g.update()
		}
	}
}

// reset forgets all that rests on the database's transaction ids.
func (s *sourceState) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resets++
	s.keyWatch.position = nil
	for _, g := range s.groups {
		g.invalidate()
	}
	s.recheckWindows()
}
