// Package push calls a service for each of a source's messages. To the broker it
// is one more consumer. Gateways share a push's concurrency as slots, which they
// hold only while there is work, so a push with nothing to do costs nothing.
package push

import (
	"context"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/memory"
	"github.com/postern/postern/internal/telemetry"
	"github.com/postern/postern/pgstore"
)

// listEvery is the slow look that stands behind the hints, while any push exists.
const listEvery = time.Minute

// Config is what a Pusher works with.
type Config struct {
	Store     *pgstore.Store
	Broker    *broker.Broker
	Responses *memory.Budget
	Telemetry *telemetry.Telemetry
	Log       *slog.Logger
	Allow     []netip.Prefix // addresses that may be called although they are not public
}

// Pusher is one gateway's part in every push.
type Pusher struct {
	config    Config
	transport *http.Transport
	timers    [len(outcomeNames)]telemetry.Timer
	relist    signal

	mu      sync.Mutex
	pushed  map[int64]bool    // keyed by the sources that have a push
	runners map[int64]*runner // of those that may have work

	draining, closing context.Context
	drain, stop       context.CancelFunc
	running           sync.WaitGroup
}

// New returns a pusher that works until Drain.
func New(config Config) *Pusher {
	p := &Pusher{config: config, transport: newTransport(config.Allow), relist: newSignal(), runners: map[int64]*runner{}}
	for i, name := range outcomeNames {
		p.timers[i] = config.Telemetry.PushCalls(name)
	}
	p.closing, p.stop = context.WithCancel(context.Background())
	p.draining, p.drain = context.WithCancel(p.closing)
	config.Store.Watch(p.handleChanges)
	p.running.Go(p.follow)
	return p
}

// Drain starts no more calls. It comes before the broker's.
func (p *Pusher) Drain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drain()
}

// Close waits for the calls under way until ctx ends. Then it hangs up on the
// rest, and hands their messages back without counting a delivery.
func (p *Pusher) Close(ctx context.Context) {
	p.Drain()
	context.AfterFunc(ctx, p.stop)
	p.running.Wait()
	p.stop()
	p.transport.CloseIdleConnections()
}

func (p *Pusher) handleChanges(h pgstore.Changes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if h.Reset || slices.Contains(h.Readied, pgstore.PushesChanged) {
		p.relist.raise()
		for _, r := range p.runners {
			r.doubt()
		}
	}
	// A lease that ends may be what a source at its max_in_flight was waiting for.
	for _, ids := range [][]int64{h.Readied, h.Settled} {
		for _, id := range ids {
			if _, ok := p.pushed[id]; ok {
				p.stir(id)
			}
		}
	}
}

// follow keeps the set of pushed sources up to date.
func (p *Pusher) follow() {
	for p.draining.Err() == nil {
		var again <-chan time.Time
		if n, err := p.list(); err != nil {
			p.config.Log.Debug("could not list the pushes", "error", err)
			again = time.After(retryAfter)
		} else if n > 0 {
			again = time.After(listEvery)
		}
		select {
		case <-again:
		case <-p.relist:
		case <-p.draining.Done():
		}
	}
}

func (p *Pusher) list() (int, error) {
	pushed, err := p.config.Store.Pushes.Pushed(p.draining)
	if err != nil {
		return 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, ready := range pushed {
		// Hints for a new one have gone unheard until now.
		if _, known := p.pushed[id]; ready || !known {
			p.stir(id)
		}
	}
	p.pushed = pushed
	return len(pushed), nil
}

// stir has a source looked at. It needs p.mu.
func (p *Pusher) stir(source int64) {
	if r := p.runners[source]; r != nil {
		r.stirred.Store(true)
	} else if p.draining.Err() == nil {
		r = &runner{Pusher: p, source: source, changed: newSignal(), grant: &pgstore.Grant{}}
		p.runners[source] = r
		p.running.Go(r.run)
	}
}

// signal wakes one goroutine. Raising it again before that has woken does nothing.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
