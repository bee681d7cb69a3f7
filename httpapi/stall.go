package httpapi

import (
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/core"
)

// stallAfter is how long one write may block before its answer must fit the stall budget.
const stallAfter = time.Second

// load is the memory that an answer keeps in use until it has been written.
type load struct {
	own      int             // bytes that are its alone
	messages []*core.Message // which other answers may share
	bytes    int             // at least the sum of both
	charged  *load           // the part that the stall budget has
}

func (l *load) hold(m *core.Message) {
	l.messages, l.bytes = append(l.messages, m), l.bytes+m.Footprint()
}

func (l *load) dropLast() {
	last := len(l.messages) - 1
	l.bytes -= l.messages[last].Footprint()
	l.messages = slices.Delete(l.messages, last, last+1)
}

// stallBudget bounds the memory that waits for slow clients. The backlog does
// not: a message whose lease lapses is read again for the next such client.
type stallBudget struct {
	limit int64

	mu      sync.Mutex
	used    int64
	holders map[*core.Message]int // a message counts once, however many listeners wait for it
}

// charge reports whether l fits. One load alone always does.
func (b *stallBudget) charge(l *load) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.used
	b.add(l, 1)
	if before > 0 && b.used > max(before, b.limit) {
		b.add(l, -1)
		return false
	}
	l.charged = &load{own: l.own, messages: slices.Clone(l.messages)}
	return true
}

// release empties l.
func (b *stallBudget) release(l *load) {
	if l.charged != nil {
		b.mu.Lock()
		b.add(l.charged, -1)
		b.mu.Unlock()
	}
	clear(l.messages)
	*l = load{messages: l.messages[:0]}
}

func (b *stallBudget) add(l *load, sign int) {
	bytes := l.own
	for _, m := range l.messages {
		before := b.holders[m]
		if b.holders[m] += sign; b.holders[m] == 0 {
			delete(b.holders, m)
		}
		if before == 0 || before+sign == 0 {
			bytes += m.Footprint()
		}
	}
	b.used += int64(sign * bytes)
}

// watchForStall cuts the client off if the write that follows stalls and the budget is full.
func (c *call) watchForStall() (stop func()) {
	if c.load.bytes <= freeBytes || c.load.charged != nil {
		return func() {}
	}
	judged := make(chan struct{})
	timer := time.AfterFunc(stallAfter, func() {
		defer close(judged)
		if !c.api.stalls.charge(&c.load) {
			c.setWriteDeadline(time.Now())
		}
	})
	return func() {
		if !timer.Stop() {
			<-judged
		}
	}
}
