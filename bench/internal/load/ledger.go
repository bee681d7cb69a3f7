package load

import (
	"sync"
	"sync/atomic"
	"time"
)

// ledger records which messages have reached which subscription.
type ledger struct {
	copies    int64
	issued    atomic.Int64 // sequence numbers handed to senders
	delivered atomic.Int64 // first arrivals
	repeats   atomic.Int64

	mu     sync.Mutex
	seen   []uint64 // a bit for each message and subscription
	latest time.Time
	watch  func(sequence int64, at time.Time)
}

// arrived ignores bodies that it did not issue.
func (l *ledger) arrived(subscription int, body []byte) {
	sequence, ok := Sequence(body)
	if !ok || sequence < 0 || sequence >= l.issued.Load() {
		return
	}
	now := time.Now()
	index := sequence*l.copies + int64(subscription)
	word, bit := index/64, uint64(1)<<(index%64)

	l.mu.Lock()
	defer l.mu.Unlock()
	for int64(len(l.seen)) <= word {
		l.seen = append(l.seen, 0)
	}
	if l.seen[word]&bit != 0 {
		l.repeats.Add(1)
		return
	}
	l.seen[word] |= bit
	l.latest = now
	if l.watch != nil {
		l.watch(sequence, now)
	}
	l.delivered.Add(1)
}

func (l *ledger) expected() int64 { return l.issued.Load() * l.copies }

func (l *ledger) lastArrival() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest
}

func (l *ledger) setWatch(watch func(int64, time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watch = watch
}
