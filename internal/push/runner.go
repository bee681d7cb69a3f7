package push

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/memory"
	"github.com/postern/postern/pgstore"
)

const (
	// A call must end within startWithin and timeout_ms of the request for its
	// slot. The database keeps the slot for as long, even if this gateway stalls.
	startWithin = 2 * time.Second
	renewEvery  = 500 * time.Millisecond
	retryAfter  = time.Second

	// minLease leaves time to extend, whatever the source's lease_ms.
	minLease = 2 * time.Second
	// label is what reports show as the consumer. fn.consumers has the same word.
	label = "push"
)

// runner pushes one source for as long as it has work.
type runner struct {
	*Pusher
	source  int64
	stirred atomic.Bool // a hint has come since the last look began
	changed signal      // a slot is free, or the grant is in doubt
	calls   sync.WaitGroup

	lastThrottled atomic.Int64 // the message that last got a 429

	// Used by run alone.
	grant     *pgstore.Grant
	grantedAt time.Time
	wanted    int
	peak      int // the most slots in use since the grant

	reporting sync.Mutex // held while a report is being stored

	mu      sync.Mutex
	busy    int
	acking  int                // messages whose slots are free again, and whose acks have yet to commit
	report  pgstore.PushReport // what the database has yet to be told
	doubted bool               // the grant must be renewed before the next call
}

func (r *runner) run() {
	for r.draining.Err() == nil {
		r.stirred.Store(false)
		idle, err := r.step()
		if err != nil && r.draining.Err() == nil {
			if code := core.CodeOf(err); code != core.Unavailable && code != core.NotFound {
				r.config.Log.Warn("could not push", "source", r.grant.Path, "error", err)
			}
			r.grantedAt = time.Time{}
			r.pause(retryAfter, nil)
		}
		if idle && !r.stirred.Load() && r.retire() {
			return
		}
	}
	r.yield()
	r.calls.Wait()
	r.yield()
}

// step starts calls, or waits for a reason to. It reports idle if no call is
// running and there is nothing to start one for.
func (r *runner) step() (idle bool, err error) {
	if r.due() {
		if err := r.renew(); err != nil {
			return false, err
		}
	}
	busy := r.inUse()
	if stopped := r.grant.State == "" || r.grant.State == core.PushPaused; stopped && r.quiet() {
		return true, nil
	}
	if busy >= r.grant.Slots {
		wait := renewEvery
		if r.grant.RetryIn > 0 {
			wait = r.grant.RetryIn
		}
		if !r.pause(wait-time.Since(r.grantedAt), r.changed) {
			r.grantedAt = time.Time{}
		}
		return false, nil
	}
	room := r.config.Responses.NewReservation()
	defer room.Release()
	consumer := broker.Consumer{Kind: core.ByPush, Source: r.grant.Path, Lease: max(r.grant.Lease, minLease), Label: label, Caller: r.grant.Owner, Memory: &room}
	batch, err := r.config.Broker.Receive(r.draining, consumer, r.grant.Slots-busy, renewEvery)
	if len(batch.Messages) == 0 {
		return err == nil && r.quiet() && !batch.Throttled, err
	}
	return false, r.start(batch.Messages, consumer.Lease, &room)
}

// start calls the service for as many messages as there are still slots for.
func (r *runner) start(messages []*core.Message, lease time.Duration, room *memory.Reservation) (err error) {
	defer func() { r.config.Broker.Release(messages) }()
	r.peak = max(r.peak, r.inUse()+len(messages))
	// The broker's copy of the source is at least as new as the claim.
	source, err := r.config.Broker.Source(r.draining, r.grant.Path)
	if err == nil && (r.due() || !r.grant.Covers(source)) {
		err = r.renew()
	}
	if err != nil || r.draining.Err() != nil {
		return err
	}
	r.mu.Lock()
	n := min(len(messages), max(r.grant.Slots-r.busy, 0))
	r.busy += n
	r.peak = max(r.peak, r.busy)
	r.mu.Unlock()
	for _, m := range messages[:n] {
		d := &delivery{runner: r, grant: r.grant, startBy: r.grantedAt.Add(startWithin), lease: lease, message: m}
		if bytes := m.Footprint(); bytes > memory.FreeBytes {
			d.large = &largeBody{memory: new(room.Split(bytes))}
		}
		r.calls.Go(d.run)
	}
	messages = messages[n:]
	return nil
}

func (r *runner) inUse() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.busy
}

func (r *runner) quiet() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.busy+r.acking == 0
}

// due reports whether the grant is old, in doubt, or too small where more may be had.
func (r *runner) due() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.doubted || time.Since(r.grantedAt) >= renewEvery ||
		(r.peak >= r.wanted && r.grant.Slots == r.wanted && r.wanted < r.grant.Concurrency)
}

// renew asks for twice the slots that were in use and no more, since those of a
// gateway that dies are lost to the others until timeout_ms has passed.
func (r *runner) renew() error { return r.hold(r.draining, max(2*r.peak, 1)) }

// yield gives back the slots that are not in use. If that fails, they run out.
func (r *runner) yield() {
	ctx, cancel := context.WithTimeout(context.Background(), startWithin)
	defer cancel()
	if err := r.hold(ctx, 0); err != nil {
		r.config.Log.Debug("could not give back push slots", "source", r.grant.Path, "error", err)
	}
	r.grantedAt = time.Time{}
}

func (r *runner) hold(ctx context.Context, wanted int) error {
	r.mu.Lock()
	request := pgstore.SlotRequest{Source: r.source, Busy: r.busy, Wanted: wanted, StartWithin: startWithin}
	r.doubted = false
	r.mu.Unlock()
	if err := r.storeReport(ctx, r.grant.Path); err != nil {
		return err
	}

	askedAt := time.Now()
	grant, err := r.config.Store.Pushes.HoldSlots(ctx, request)
	if err != nil {
		return err
	}
	r.grant, r.grantedAt, r.wanted, r.peak = grant, askedAt, wanted, request.Busy
	return nil
}

// retire ends an idle runner, unless a hint comes meanwhile.
func (r *runner) retire() bool {
	r.yield()
	r.Pusher.mu.Lock()
	defer r.Pusher.mu.Unlock()
	if r.stirred.Load() {
		return false
	}
	delete(r.runners, r.source)
	return true
}

// pause reports whether it was cut short by sooner, which may be nil.
func (r *runner) pause(d time.Duration, sooner signal) bool {
	select {
	case <-sooner:
		return true
	case <-time.After(d):
	case <-r.draining.Done():
	}
	return false
}

func (r *runner) doubt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.doubted = true
	r.stirred.Store(true)
	r.changed.raise()
}

func (r *runner) free() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.busy--
	r.changed.raise()
}

// freeEarly frees the slot of a call that succeeded, so that the next claim and this ack commit side by side.
// It refuses while limit acks are waiting, lest calls run on when nothing can be acked.
func (r *runner) freeEarly(limit int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.acking >= limit {
		return false
	}
	r.busy--
	r.acking++
	r.changed.raise()
	return true
}

func (r *runner) acked() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.acking--; r.busy+r.acking == 0 {
		r.changed.raise()
	}
}
