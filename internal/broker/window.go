package broker

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/core"
)

// window is a stream's unsettled messages. Acks may go to any gateway, so only the
// database can say which are left; it is asked when the window is full.
type window struct {
	line  *line
	size  int
	freed chan struct{}

	// Guarded by line.mu.
	unsettled []core.Receipt
	checked   uint64 // line.settles when they were last checked
}

func (l *line) openWindow(size int) *window {
	w := &window{line: l, size: size, freed: make(chan struct{}, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.windows[w] = struct{}{}
	w.checked = l.settles
	return w
}

func (w *window) close() {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	delete(w.line.windows, w)
}

func (w *window) credit() int {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	return w.size - len(w.unsettled)
}

func (w *window) add(receipts []core.Receipt) {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	if w.unsettled = append(w.unsettled, receipts...); w.due() {
		w.line.checkWindows()
	}
}

func (w *window) due() bool { return len(w.unsettled) >= w.size && w.checked != w.line.settles }

// checkWindows needs l.mu.
func (l *line) checkWindows() {
	if !l.checking && len(l.windows) > 0 {
		l.checking = true
		l.broker.running.Go(l.runChecks)
	}
}

func (l *line) runChecks() {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer func() { l.checking = false }()
	for l.broker.closing.Err() == nil {
		var due []*window
		var receipts []core.Receipt
		for w := range l.windows {
			if w.due() {
				due, receipts = append(due, w), append(receipts, w.unsettled...)
			}
		}
		if len(due) == 0 {
			return
		}
		settles := l.settles
		l.mu.Unlock()
		leased, err := l.broker.store.Leased(receipts)
		l.mu.Lock()

		// Resting in step with the work keeps stalled streams from taxing the others.
		rest := min(time.Duration(len(receipts))*20*time.Microsecond, time.Second)
		if err != nil {
			due, rest = nil, 500*time.Millisecond
		}
		// A full window takes no more, so each still holds what was checked.
		for _, w := range due {
			still := leased[:len(w.unsettled)]
			leased = leased[len(still):]
			n := -1
			w.unsettled = slices.DeleteFunc(w.unsettled, func(core.Receipt) bool { n++; return !still[n] })
			if w.checked = settles; len(w.unsettled) < w.size {
				select {
				case w.freed <- struct{}{}:
				default:
				}
			}
		}
		if rest > time.Millisecond {
			l.mu.Unlock()
			time.Sleep(rest)
			l.mu.Lock()
		}
	}
}
