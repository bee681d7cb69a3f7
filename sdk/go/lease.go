package postern

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/sdk/go/api"
)

// ConsumerOptions says which messages to take, and how.
type ConsumerOptions struct {
	Selector string
	Plugins  []api.PluginRef
	// Lease is how soon a message comes back if this process dies. The default is the source's.
	Lease time.Duration
	// Label names the consumer in reports.
	Label string
	// Typed makes Received.Property return numbers with their JMS types.
	Typed bool
}

// leaser takes messages from one source, and extends their leases until they are dropped.
type leaser struct {
	conn    *Connection
	keeper  *keeper
	source  string
	options ConsumerOptions

	mu        sync.Mutex
	leases    map[string]*lease // by receipt
	extending bool
}

type lease struct {
	message *Received
	leaser  *leaser
	// ctx is the handler's. It ends when the lease is lost, or the handler has returned.
	ctx context.Context
	end context.CancelCauseFunc
	// dropped is set when the lease is no longer extended, whether it is lost or not.
	dropped atomic.Bool
	// link is nil without Open. When it ends, the gateways take the message back.
	link    *link
	unwatch func() bool // stops waiting for that
}

// want is what one receive asks for.
type want struct {
	limit  int
	wait   time.Duration // for the first message
	ack    []string      // receipts to ack first
	follow []string      // receipts whose groups' next messages may come too
}

// take attaches if need be, and receives. The caller is a user of a, which is nil without Open.
func (l *leaser) take(ctx context.Context, a *attachment, w want) (taken []*lease, err error) {
	start := time.Now()
	err = l.keeper.with(ctx, func(on *link) (err error) {
		if on != nil {
			if err := a.attach(ctx, on, l.options.Label); err != nil {
				return err
			}
		}
		taken, err = l.receive(ctx, on, w)
		w.wait = max(w.wait-time.Since(start), 0) // for a second try
		return err
	})
	return taken, err
}

func (l *leaser) receive(ctx context.Context, on *link, w want) ([]*lease, error) {
	request := api.ReceiveRequest{
		Max: new(int64(min(w.limit, maxBatch))), WaitMs: optional(millis(w.wait)), LeaseMs: optional(millis(l.options.Lease)),
		Selector: optional(l.options.Selector), Consumer: optional(l.options.Label), Typed: optional(l.options.Typed),
	}
	if on != nil {
		request.Connection = &on.id
	}
	if len(w.ack) > 0 {
		request.Ack = &w.ack
	}
	if len(w.follow) > 0 {
		request.Follow = &w.follow
	}
	if len(l.options.Plugins) > 0 {
		request.Plugins = &l.options.Plugins
	}
	result := api.ReceiveResult{Messages: make([]api.Message, 0, min(w.limit, len(w.ack)))} // likely as many as last time
	if err := l.conn.post(withTimeoutPerTry(ctx, w.wait+l.conn.gateways.timeout), l.source+"/receive", request, &result); err != nil {
		return nil, err
	}
	if result.AckFailed != nil {
		if lost := lostIn(*result.AckFailed); len(lost) > 0 {
			l.conn.warn(errLeaseLost(len(lost)))
		}
	}
	if result.Problems != nil {
		for _, problem := range *result.Problems {
			l.conn.log.Warn("postern: a plugin failed", "source", l.source, "error", &Error{Problem: problem})
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leases == nil {
		l.leases = map[string]*lease{}
	}
	taken, values := make([]*lease, 0, len(result.Messages)), context.WithoutCancel(ctx)
	for _, m := range received(result.Messages) {
		held := &lease{message: m, leaser: l, link: on}
		held.ctx, held.end = context.WithCancelCause(values)
		if on != nil {
			held.unwatch = context.AfterFunc(on.alive, func() { l.drop(m.Receipt, errLeaseLost(1)) })
		}
		l.leases[m.Receipt], taken = held, append(taken, held)
	}
	if len(taken) > 0 && !l.extending {
		l.extending = true
		go l.extend(l.interval(taken[0].message))
	}
	return taken, nil
}

// interval is a third of the lease. A source's own lease is known only by its
// end on the database's clock, so the bounds limit the harm of a wrong clock here.
func (l *leaser) interval(m *Received) time.Duration {
	if l.options.Lease > 0 {
		return l.options.Lease / 3
	}
	if m.LeaseExpiresAt == nil || time.Until(*m.LeaseExpiresAt) <= 0 {
		return 250 * time.Millisecond
	}
	return min(max(time.Until(*m.LeaseExpiresAt)/3, 25*time.Millisecond), 5*time.Second)
}

// extend runs until there is no lease left.
func (l *leaser) extend(interval time.Duration) {
	// A gateway that hangs must be given up on while there is time to ask another.
	timeout := min(max(interval.Round(time.Second), time.Second), l.conn.gateways.timeout)
	extension := settlement{verb: "extend", source: l.source, lease: l.options.Lease, timeout: timeout}
	var failing atomic.Bool
	for range time.Tick(interval) {
		l.mu.Lock()
		receipts := slices.Collect(maps.Keys(l.leases))
		l.extending = len(receipts) > 0
		l.mu.Unlock()
		if len(receipts) == 0 {
			return
		}
		// A gateway extends the rest at once, but responds only when no open transaction has
		// any of the receipts. So the next extension does not wait for this one.
		go func() {
			lost, err := l.conn.settle(context.Background(), extension, receipts)
			if known := failing.Swap(err != nil); err != nil && !known {
				l.conn.log.Warn("postern: cannot extend leases", "source", l.source, "error", err)
			}
			for _, receipt := range lost {
				l.drop(receipt, errLeaseLost(1))
			}
		}()
	}
}

// drop stops extending a lease. A cause says that it is lost.
func (l *leaser) drop(receipt string, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if held := l.leases[receipt]; held != nil {
		held.dropped.Store(true)
		if cause != nil {
			held.end(cause)
		}
		if held.link != nil {
			held.unwatch()
		}
		delete(l.leases, receipt)
	}
}

// drop stops extending leases, and returns the receipts of those that have not ended with their connection.
func drop(leases ...*lease) []string {
	receipts := make([]string, 0, len(leases))
	for _, held := range leases {
		if !held.link.ended() {
			receipts = append(receipts, held.message.Receipt)
			held.leaser.drop(held.message.Receipt, nil)
		}
	}
	return receipts
}
