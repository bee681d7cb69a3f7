package broker

import (
	"sync"
	"sync/atomic"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// With fewer lanes than this waiting on keys, each might as well look for itself.
const worthKeyWatch = 4

// line is all that one gateway has going on one source.
type line struct {
	broker *Broker
	id     int64
	path   core.Path
	source atomic.Pointer[pgstore.Source]
	used   atomic.Bool // since the last tick
	gone   atomic.Bool // dropped from the broker, so it hears nothing more

	// mu guards the rest, and the shared state of the line's lanes and windows.
	mu        sync.Mutex
	readies   uint64 // hints heard, by kind
	settles   uint64
	resets    uint64
	lanes     map[string]*lane
	waiting   map[*lane]struct{} // the lanes that have waiters
	windows   map[*window]struct{}
	idleTicks int

	checking bool // a goroutine is checking windows
	watching bool // a goroutine is following keys
	rewatch  bool
	keyWatch *pgstore.KeyWatch
}

func newLine(b *Broker, source *pgstore.Source) *line {
	return &line{
		broker: b, id: source.ID, path: source.Path,
		lanes: map[string]*lane{}, waiting: map[*lane]struct{}{}, windows: map[*window]struct{}{},
	}
}

func (l *line) readied() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.readies++
	keyed := 0
	for lane := range l.waiting {
		if lane.keys != nil {
			keyed++
		}
	}
	for lane := range l.waiting {
		if lane.keys == nil || keyed < worthKeyWatch {
			lane.wake()
		}
	}
	if keyed < worthKeyWatch {
		l.keyWatch = nil // it would fall behind the journal
		return
	}
	if l.rewatch = true; !l.watching {
		l.watching = true
		l.broker.running.Go(l.watchKeys)
	}
}

// watchKeys wakes only the lanes whose keys have come in, so that hundreds of
// consumers waiting for their own replies cost one query and not hundreds.
func (l *line) watchKeys() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.rewatch {
		if l.rewatch = false; l.keyWatch == nil {
			l.keyWatch = &pgstore.KeyWatch{}
		}
		watch := l.keyWatch
		l.mu.Unlock()
		// After an error every lane looks for itself, and tells its waiters.
		present, _ := l.broker.store.ReadiedKeys(l.broker.closing, l.id, watch)
		l.mu.Lock()
		for lane := range l.waiting {
			if lane.keys != nil && (present == nil || lane.keys.Within(present)) {
				lane.wake()
			}
		}
	}
	l.watching = false
}

func (l *line) settled() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.settles++
	for lane := range l.waiting {
		if lane.full {
			lane.wake()
		}
	}
	l.checkWindows()
}

func (l *line) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.readies++
	l.settles++
	l.resets++
	l.keyWatch = nil
	for lane := range l.waiting {
		lane.wake()
	}
	l.checkWindows()
}
