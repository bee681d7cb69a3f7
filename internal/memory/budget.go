// Package memory bounds the memory that a gateway's responses hold.
//
// A response reserves room before its messages are loaded, and waits if there is
// none. A client that has stopped reading keeps its room only until another
// response needs it, and is then cut off.
package memory

import (
	"container/list"
	"sync"
	"time"

	"github.com/postern/postern/internal/core"
)

const (
	// FreeBytes is the size up to which a response is outside the budget, so it never waits.
	FreeBytes = 128 << 10
	// Responses up to modestBytes have a quarter of the budget to themselves, so
	// that ordinary batches never wait behind large bodies.
	modestBytes = 1 << 20

	// StallAfter is how long one write may block before its client counts as stalled.
	StallAfter = time.Second
	// maxWait is how long a response waits for room.
	maxWait = 10 * time.Second
)

// ErrFull says that a response has waited for room in vain.
var ErrFull = core.Errorf(core.Unavailable, "the gateway holds too many large responses; try again shortly, or raise --request-memory")

// Budget is the memory for all of a gateway's responses.
type Budget struct {
	modest, large pool

	draining chan struct{}
	drain    sync.Once
}

// NewBudget returns a budget of so many bytes.
func NewBudget(bytes int64) *Budget {
	return &Budget{
		modest:   pool{limit: bytes / 4, sharers: map[*core.Message]int{}},
		large:    pool{limit: bytes - bytes/4, sharers: map[*core.Message]int{}},
		draining: make(chan struct{}),
	}
}

// Drain fails every wait for room with core.ErrDraining, from now on.
func (b *Budget) Drain() { b.drain.Do(func() { close(b.draining) }) }

func (b *Budget) poolFor(bytes int) *pool {
	if bytes <= modestBytes {
		return &b.modest
	}
	return &b.large
}

// pool is one part of a budget. Its methods need mu.
//
// It is not a semaphore.Weighted, which serves strictly in order: each stalled
// client takes StallAfter to be found out, so a crowd of them would keep a healthy
// one waiting for minutes. A pool serves its oldest and its newest waiter in turn.
type pool struct {
	limit int64

	mu          sync.Mutex
	used        int64
	sharers     map[*core.Message]int // a message counts once, however many responses share it
	waiting     list.List             // of *charge, oldest first
	stalled     list.List             // of *charge, oldest first
	newestsTurn bool
}

// charge is what one response counts for in a pool, whose mu guards it.
type charge struct {
	pool   *pool
	bytes  int64
	shared []*core.Message

	granted chan struct{} // closed when a charge that had to wait is counted
	cutOff  chan struct{} // closed to take a stalled client's room
}

// fits lets in one response of any size while the pool is empty.
func (p *pool) fits(bytes int64) bool { return p.used == 0 || p.used+bytes <= p.limit }

// serve gives room to waiters, and takes it from stalled clients where it must.
func (p *pool) serve() {
	for p.waiting.Len() > 0 {
		next := p.waiting.Front()
		if p.newestsTurn {
			next = p.waiting.Back()
		}
		switch c := next.Value.(*charge); {
		case p.fits(c.bytes):
			p.waiting.Remove(next)
			p.used, p.newestsTurn = p.used+c.bytes, !p.newestsTurn
			close(c.granted)
		case p.stalled.Len() > 0:
			p.evict(p.stalled.Front())
		default:
			return
		}
	}
}

// evict counts a stalled client's memory as free at once, since its write is about to fail.
func (p *pool) evict(stalled *list.Element) {
	c := p.stalled.Remove(stalled).(*charge)
	p.refund(c)
	close(c.cutOff)
}

func (p *pool) share(c *charge, m *core.Message) {
	if p.sharers[m]++; p.sharers[m] == 1 {
		p.used += int64(m.Footprint())
	}
	c.shared = append(c.shared, m)
}

func (p *pool) refund(c *charge) {
	p.used -= c.bytes
	for _, m := range c.shared {
		if p.sharers[m]--; p.sharers[m] == 0 {
			delete(p.sharers, m)
			p.used -= int64(m.Footprint())
		}
	}
	c.bytes, c.shared = 0, nil
}
