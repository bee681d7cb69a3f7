package postern

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// A pool whose handlers are quicker than a round trip would mostly wait for
// receives, so it fetches ahead what they can finish in about that time.
const (
	roundTrip = 2 * time.Millisecond
	maxAhead  = 256
	// batchPatience is how long a receive waits for the last handlers of a batch.
	// A gateway acks a whole batch far more cheaply than parts of one.
	batchPatience = 5 * time.Millisecond
	// slotPatience is how long a message may wait for a handler before it is released to other consumers.
	slotPatience = 100 * time.Millisecond
)

// pool runs the handlers of one Listen. Its methods are for that call's loop, except work and finish.
type pool struct {
	conn        *Connection
	handler     Handler
	concurrency int
	listening   context.Context // ends when no further handler may start
	settling    context.Context // never ends
	workers     sync.WaitGroup
	changed     chan struct{} // wakes the loop

	mu        sync.Mutex
	waiting   []*lease      // fetched, and without a worker yet
	running   int           // workers
	batch     int           // counts the receives
	left      int           // of the latest batch, those that are not finished
	done      []*lease      // for the next receive to ack
	receiving bool          // there may be no next receive for a long while
	pace      time.Duration // a moving average of the time that a message takes
}

func newPool(ctx context.Context, conn *Connection, concurrency int, handler Handler) *pool {
	return &pool{
		conn: conn, handler: handler, concurrency: cmp.Or(concurrency, 16),
		listening: ctx, settling: context.WithoutCancel(ctx), changed: make(chan struct{}, 1),
		pace: slotPatience, // so that it takes a hundred quick messages in a row to start fetching ahead
	}
}

// ahead is how many messages to fetch beyond the free workers. A lone worker
// fetches none, so that a message that fails is not overtaken. The caller holds mu.
func (p *pool) ahead() int {
	if p.concurrency == 1 {
		return 0
	}
	return max(min(p.concurrency*int(roundTrip/p.pace), maxAhead-p.concurrency), 0)
}

// start hands out the messages of a receive.
func (p *pool) start(leases []*lease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.batch, p.left, p.receiving = p.batch+1, len(leases), false
	for batch := p.batch; len(leases) > 0 && p.running < p.concurrency; leases = leases[1:] {
		held := leases[0]
		p.running++
		p.workers.Go(func() { p.work(held, batch) })
	}
	p.waiting = leases
}

// room waits until a receive is due, and returns what it should ask for.
func (p *pool) room() (limit int, acks []string) {
	if !p.await(slotPatience, func() bool { return len(p.waiting) == 0 }) {
		p.releaseWaiting()
	}
	p.await(batchPatience, func() bool { return p.left == 0 || p.ahead() == 0 })
	p.mu.Lock()
	if p.running == p.concurrency && len(p.done) > 0 { // no receive is in sight to carry these
		p.ack(drop(p.done...))
		p.done = nil
	}
	p.mu.Unlock()
	p.await(forever, func() bool { return p.running < p.concurrency })
	p.mu.Lock()
	defer p.mu.Unlock()
	acks = drop(p.done...)
	p.done, p.receiving = nil, true
	if len(acks) > maxBatch {
		p.ack(acks[maxBatch:])
		acks = acks[:maxBatch]
	}
	return p.concurrency - p.running + p.ahead(), acks
}

// await reports whether ready, which runs under mu, came true in time and before the listener was stopped.
func (p *pool) await(patience time.Duration, ready func() bool) bool {
	for timeUp := time.After(patience); ; {
		p.mu.Lock()
		ok := ready()
		p.mu.Unlock()
		if ok {
			return true
		}
		select {
		case <-p.changed:
		case <-timeUp:
			return false
		case <-p.listening.Done():
			return false
		}
	}
}

func (p *pool) releaseWaiting() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if waiting := p.waiting; len(waiting) > 0 {
		p.waiting, p.pace = nil, slotPatience
		p.workers.Go(func() { p.conn.release(p.settling, waiting...) })
	}
}

// ack is for receipts that no receive is known to have acked.
func (p *pool) ack(receipts []string) {
	if len(receipts) > 0 {
		p.workers.Go(func() { p.conn.warn(p.conn.ack(p.settling, receipts)) })
	}
}

// work handles one message, and then those that wait.
func (p *pool) work(held *lease, batch int) {
	for held != nil {
		start := time.Now()
		err := p.conn.handle(held, p.handler)
		if err != nil {
			nack, _ := nackFor(err)
			p.conn.warn(p.conn.nack(p.settling, drop(held), nack))
		}
		took := max(time.Since(start), 1)
		if err == nil && !p.leaveForReceive(held) {
			p.conn.warn(p.conn.ack(p.settling, drop(held)))
		}
		held, batch = p.finish(batch, took)
	}
}

func (p *pool) leaveForReceive(held *lease) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.receiving {
		p.done = append(p.done, held)
	}
	return !p.receiving
}

// finish counts a message of batch, and returns the worker's next one, if any.
func (p *pool) finish(batch int, took time.Duration) (*lease, int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pace += (took - p.pace) / 32
	if batch == p.batch {
		p.left--
	}
	var next *lease
	for next == nil && len(p.waiting) > 0 && p.listening.Err() == nil {
		if next, p.waiting = p.waiting[0], p.waiting[1:]; next.dropped.Load() {
			next = nil // its lease is lost
			p.left--
		}
	}
	if next == nil {
		p.running--
	}
	if len(p.waiting) == 0 {
		select {
		case p.changed <- struct{}{}:
		default:
		}
	}
	return next, p.batch
}
