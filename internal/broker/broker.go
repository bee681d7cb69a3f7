// Package broker schedules a gateway's work. It gathers sends, settlements and claims
// into batches, lets consumers wait without a connection, chooses messages by selector
// and plugin, and keeps streams within their credit. It knows neither HTTP nor SQL, and
// holds only caches and hints.
//
// Locks are taken in this order: selection.mu, sourceState.scanning, Broker.mu, sourceState.mu,
// committers.mu, and last that of a batch.Batcher. Only the first two are held during a call
// to the store. connections.mu and presence.mu are never held with another.
package broker

import (
	"cmp"
	"context"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/telemetry"
	"github.com/postern/postern/pgstore"
)

// Engine is what a Broker needs of pgstore.Engine.
type Engine interface {
	Apply(pgstore.Batch) (pgstore.Result, error)
	FanOutCost(ctx context.Context, destination core.Path) (int, error)
	Throttle(destination core.Path, messages int) (wait time.Duration, lifted <-chan struct{})

	Seek(context.Context, *pgstore.Source) (pgstore.Cursor, error)
	Recheck(ctx context.Context, sources []int64, cursors []pgstore.Cursor) ([]pgstore.Rechecked, error)

	CatchUp(context.Context, *pgstore.Source, *pgstore.Search) (pgstore.Status, error)
	Peek(ctx context.Context, source *pgstore.Source, q *pgstore.Search, limit int, bodies bool) ([]pgstore.Candidate, error)
	ReadiedKeys(ctx context.Context, source int64, w *pgstore.KeyWatch) (map[int64]struct{}, error)

	Leased([]core.Receipt) ([]bool, error)
	SettleStream(ctx context.Context, source *pgstore.Source, stream, seq int64) error
}

// Config is what a Broker works with.
type Config struct {
	Engine      Engine
	Catalog     *pgstore.Catalog
	Messages    *pgstore.Messages
	Connections *pgstore.Connections
	Consumers   *pgstore.Consumers
	Plugins     *chain.Registry
	Telemetry   *telemetry.Telemetry
	Log         *slog.Logger

	RecheckEvery time.Duration // 0 is a minute; tests shorten it
}

// Broker is one gateway's senders and consumers.
type Broker struct {
	config      Config
	committers  *committers
	connections connections
	presence    presence
	longScans   *semaphore.Weighted
	polledAt    atomic.Pointer[time.Time] // every change before this has been handled

	mu      sync.RWMutex
	sources map[int64]*sourceState
	byPath  map[core.Path]*sourceState
	used    map[int64]struct{} // sources settled on since the last tick, which have no state

	draining, closing context.Context
	drain, stop       context.CancelFunc
	running           sync.WaitGroup
}

// New returns a broker that serves until Close. Pass it the store's changes.
func New(config Config) *Broker {
	config.RecheckEvery = cmp.Or(config.RecheckEvery, time.Minute)
	b := &Broker{
		config: config, longScans: semaphore.NewWeighted(int64(max(2, runtime.GOMAXPROCS(0)/2))),
		sources: map[int64]*sourceState{}, byPath: map[core.Path]*sourceState{}, used: map[int64]struct{}{},
	}
	b.connections.known, b.presence.entries = map[core.ConnectionID]*connection{}, map[pgstore.Presence]*presenceEntry{}
	b.committers = newCommitters(config.Engine, b.lookWithSend)
	b.polledAt.Store(new(time.Time))
	b.closing, b.stop = context.WithCancel(context.Background())
	b.draining, b.drain = context.WithCancel(b.closing)
	b.running.Go(b.runTicks)
	b.running.Go(b.runRechecks)
	b.running.Go(b.reportPresence)
	return b
}

// Drain answers waiting consumers and ends streams. Sending and settling go on.
func (b *Broker) Drain() { b.drain() }

// Close waits until what was claimed for consumers who have left is released.
func (b *Broker) Close() {
	b.stop()
	b.running.Wait()
}

// HandleChanges wakes the consumers whom changes concern. It does not block.
func (b *Broker) HandleChanges(c pgstore.Changes) {
	b.connections.handleChanges(c)
	b.mu.RLock()
	defer b.mu.RUnlock()
	if c.Reset {
		for _, s := range b.sources {
			s.reset()
		}
	}
	for _, id := range c.Readied {
		if s := b.sources[id]; s != nil {
			s.readied()
		}
	}
	for _, id := range c.Settled {
		if s := b.sources[id]; s != nil {
			s.settled()
		}
	}
	for _, g := range c.Grouped {
		if s := b.sources[g.Source]; s != nil {
			s.grouped()
		}
	}
	if c.Poll != nil {
		b.polledAt.Store(&c.Poll.Began)
	}
}

// pause reports whether the broker is still open after a wait.
func (b *Broker) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-b.closing.Done():
		return false
	}
}
