package broker

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/core"
)

// windows is the open streams of one source.
type windows struct {
	open     map[*window]struct{}
	settles  uint64 // how often a lease may have ended
	checking bool
}

// window is a stream's unsettled messages. Acks may go to any gateway, so only the
// database can say which are left; it is asked when the window is full.
type window struct {
	source *sourceState
	size   int
	freed  chan error // nil when there is room again, or why that cannot be known

	// Guarded by source.mu.
	unsettled []core.Receipt
	checked   uint64 // windows.settles when they were last checked
}

func (s *sourceState) openWindow(size int) *window {
	w := &window{source: s, size: size, freed: make(chan error, 1)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.windows.open[w] = struct{}{}
	w.checked = s.windows.settles
	return w
}

func (w *window) close() {
	w.source.mu.Lock()
	defer w.source.mu.Unlock()
	delete(w.source.windows.open, w)
}

func (w *window) credit() int {
	w.source.mu.Lock()
	defer w.source.mu.Unlock()
	return w.size - len(w.unsettled)
}

func (w *window) add(receipts []core.Receipt) {
	w.source.mu.Lock()
	defer w.source.mu.Unlock()
	if w.unsettled = append(w.unsettled, receipts...); w.due() {
		w.source.checkWindows()
	}
}

func (w *window) due() bool {
	return len(w.unsettled) >= w.size && w.checked != w.source.windows.settles
}

// recheckWindows and checkWindows need s.mu.
func (s *sourceState) recheckWindows() {
	s.windows.settles++
	s.checkWindows()
}

func (s *sourceState) checkWindows() {
	if !s.windows.checking && len(s.windows.open) > 0 {
		s.windows.checking = true
		s.broker.running.Go(s.runChecks)
	}
}

func (s *sourceState) runChecks() {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { s.windows.checking = false }()
	for s.broker.closing.Err() == nil {
		var due []*window
		var receipts []core.Receipt
		for w := range s.windows.open {
			if w.due() {
				due, receipts = append(due, w), append(receipts, w.unsettled...)
			}
		}
		if len(due) == 0 {
			return
		}
		settles := s.windows.settles
		s.mu.Unlock()
		leased, err := s.broker.config.Engine.Leased(receipts)
		s.mu.Lock()

		// A full window takes no more, so each still holds what was checked.
		for _, w := range due {
			if w.checked = settles; err == nil {
				still := leased[:len(w.unsettled)]
				leased = leased[len(still):]
				n := -1
				w.unsettled = slices.DeleteFunc(w.unsettled, func(core.Receipt) bool { n++; return !still[n] })
			}
			if err != nil || len(w.unsettled) < w.size {
				w.signal(err)
			}
		}
		// Resting in step with the work keeps stalled streams from taxing the others.
		if rest := min(time.Duration(len(receipts))*20*time.Microsecond, time.Second); rest > time.Millisecond {
			s.mu.Unlock()
			time.Sleep(rest)
			s.mu.Lock()
		}
	}
}

// signal replaces any earlier one that the stream has yet to read.
func (w *window) signal(err error) {
	select {
	case <-w.freed:
	default:
	}
	w.freed <- err
}
