package memory

import (
	"context"
	"time"

	"github.com/postern/postern/internal/core"
)

// messageOverhead is about what a loaded message takes besides its body and properties.
const messageOverhead = 512

// Estimate returns the memory that so many messages will take once they are
// loaded, given the stored size of their bodies and properties.
func Estimate(messages, storedBytes int) int { return storedBytes + messages*messageOverhead }

// Reservation is the memory of one response, or of what a stream is writing just
// now. It is for one goroutine at a time, and can be used again after Release.
type Reservation struct {
	budget *Budget

	own         int // bytes that are this response's alone
	shared      []*core.Message
	sharedBytes int
	charge      *charge // nil while the budget counts nothing for it
}

// NewReservation returns a reservation that holds nothing yet.
func (b *Budget) NewReservation() Reservation { return Reservation{budget: b} }

// TryReserve is Reserve that reports false instead of waiting.
func (r *Reservation) TryReserve(bytes int) bool {
	r.Release()
	if bytes > FreeBytes {
		p := r.budget.poolFor(bytes)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.waiting.Len() > 0 || !p.fits(int64(bytes)) {
			return false
		}
		p.used += int64(bytes)
		r.charge = &charge{pool: p, bytes: int64(bytes)}
	}
	r.own = bytes
	return true
}

// Reserve waits until there is room for bytes, and fails with ErrFull if that takes
// too long. It first releases what r holds, so that waiters cannot block each other.
func (r *Reservation) Reserve(ctx context.Context, bytes int) (err error) {
	if r.TryReserve(bytes) {
		return nil
	}
	p := r.budget.poolFor(bytes)
	c := &charge{pool: p, bytes: int64(bytes), granted: make(chan struct{})}
	p.mu.Lock()
	waiting := p.waiting.PushBack(c)
	p.serve()
	p.mu.Unlock()

	select {
	case <-c.granted:
	case <-time.After(maxWait):
		err = ErrFull
	case <-r.budget.draining:
		err = core.ErrDraining
	case <-ctx.Done():
		err = ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if isClosed(c.granted) {
		r.own, r.charge = bytes, c
		return nil
	}
	p.waiting.Remove(waiting)
	p.serve()
	return err
}

// Add notes memory whose size could not be known in advance, such as what a
// transform has added. The budget counts it only if the client stalls.
func (r *Reservation) Add(bytes int) { r.own += max(bytes, 0) }

// Share is Add for a message that other responses may hold too.
func (r *Reservation) Share(m *core.Message) {
	r.shared, r.sharedBytes = append(r.shared, m), r.sharedBytes+m.Footprint()
}

// Split moves up to bytes of what r has reserved to a new reservation.
func (r *Reservation) Split(bytes int) Reservation {
	part := Reservation{budget: r.budget, own: bytes}
	r.own = max(r.own-bytes, 0)
	if c := r.charge; c != nil {
		c.pool.mu.Lock()
		defer c.pool.mu.Unlock()
		part.charge = &charge{pool: c.pool, bytes: min(int64(bytes), c.bytes)}
		c.bytes -= part.charge.bytes
	}
	return part
}

// Release gives back all that r holds.
func (r *Reservation) Release() {
	if c := r.charge; c != nil {
		c.pool.mu.Lock()
		c.pool.refund(c)
		c.pool.serve()
		c.pool.mu.Unlock()
	}
	clear(r.shared)
	*r = Reservation{budget: r.budget, shared: r.shared[:0]}
}

// Small reports whether r is outside the budget, so that its writes need no Watch.
func (r *Reservation) Small() bool { return r.own+r.sharedBytes <= FreeBytes }

// Watch goes around one write to the client. If that blocks for StallAfter, and
// the budget has no room to spare then or later, it calls cutOff, which must make
// the write fail. Call stop when the write has returned, and before any other use
// of r. If stop reports true, r has lost its room and the response must end.
func (r *Reservation) Watch(cutOff func()) (stop func() (wasCutOff bool)) {
	written, result := make(chan struct{}), make(chan bool, 1)
	timer := time.AfterFunc(StallAfter, func() {
		evicted := r.stall(written)
		if evicted {
			cutOff()
		}
		result <- evicted
	})
	return func() bool {
		if timer.Stop() {
			return false
		}
		close(written)
		return <-result
	}
}

// stall offers r's room to others until written is closed, and reports whether it was taken.
func (r *Reservation) stall(written <-chan struct{}) (evicted bool) {
	if r.charge == nil {
		r.charge = &charge{pool: r.budget.poolFor(r.own + r.sharedBytes)}
	}
	c, p := r.charge, r.charge.pool
	p.mu.Lock()
	c.cutOff = make(chan struct{})
	stalled := p.stalled.PushBack(c)

	// From now on, what Add and Share have noted counts too.
	before, alone := p.used, p.used == c.bytes
	p.used, c.bytes = p.used+int64(r.own)-c.bytes, int64(r.own)
	for _, m := range r.shared[len(c.shared):] {
		p.share(c, m)
	}
	if !alone && p.used > max(before, p.limit) {
		p.evict(stalled)
	}
	p.serve()
	p.mu.Unlock()

	select {
	case <-written:
	case <-c.cutOff:
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled.Remove(stalled)
	return isClosed(c.cutOff)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
