// Package broker serves consumers: it lets them wait without a connection, chooses
// messages by selector and plugin, and keeps streams within their credit. It knows
// neither HTTP nor SQL, and holds only caches and hints.
package broker

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/telemetry"
	"github.com/postern/postern/pgstore"
)

// Broker is one gateway's consumers.
type Broker struct {
	store   *pgstore.Store
	log     *slog.Logger
	plugins *chain.Registry

	telemetry *telemetry.Telemetry

	mu     sync.RWMutex
	lines  map[int64]*line
	byPath map[core.Path]*line
	used   map[int64]struct{} // sources settled on since the last tick, for which there is no line

	draining, closing context.Context
	drain, stop       context.CancelFunc
	running           sync.WaitGroup
}

// New returns a broker that serves until Close.
func New(store *pgstore.Store, plugins *chain.Registry, t *telemetry.Telemetry, log *slog.Logger) *Broker {
	b := &Broker{
		store: store, plugins: plugins, telemetry: t, log: log,
		lines: map[int64]*line{}, byPath: map[core.Path]*line{}, used: map[int64]struct{}{},
	}
	b.closing, b.stop = context.WithCancel(context.Background())
	b.draining, b.drain = context.WithCancel(b.closing)
	store.Watch(b.hear)
	store.TakeOffers(b.offer)
	b.running.Go(b.tend)
	b.running.Go(b.checkCursors)
	return b
}

// Drain answers waiting consumers and ends streams. Sending and settling go on.
func (b *Broker) Drain() { b.drain() }

// Close waits until what was claimed for consumers who have left is released.
func (b *Broker) Close() {
	b.stop()
	b.running.Wait()
}

// Commit sends and acks, all or nothing, and says what became of each message.
func (b *Broker) Commit(ctx context.Context, t core.Transaction) ([]core.Sent, error) {
	b.use(t.Acks)
	sending := b.telemetry.Sending(t.Sends)
	sent, err := b.store.Commit(ctx, t)
	sending.End(sent, err)
	if err == nil {
		b.hold(ctx, t.Sends)
	}
	return sent, err
}

// Ack finishes messages. Like Nack and Extend it returns a code for each
// receipt, which is empty if the receipt was settled.
func (b *Broker) Ack(ctx context.Context, receipts []core.Receipt) ([]core.Code, error) {
	b.use(receipts)
	return b.store.Ack(ctx, receipts)
}

// Nack hands messages back.
func (b *Broker) Nack(ctx context.Context, receipts []core.Receipt, nack core.Nack) ([]core.Code, error) {
	b.use(receipts)
	return b.store.Nack(ctx, receipts, nack)
}

// Extend makes leases end after lease from now, or after their source's lease if that is 0.
func (b *Broker) Extend(ctx context.Context, receipts []core.Receipt, lease time.Duration) ([]core.Code, error) {
	return b.store.Extend(ctx, receipts, lease)
}

// Release hands back messages that never reached their consumer, without
// counting a delivery. If that fails, their leases run out instead.
func (b *Broker) Release(messages []*core.Message) { b.release(receiptsOf(messages)) }

func (b *Broker) release(receipts []core.Receipt) {
	if len(receipts) == 0 {
		return
	}
	if _, err := b.store.Nack(context.Background(), receipts, core.Nack{Release: true}); err != nil {
		b.log.Warn("could not release unread messages, which come back when their leases end", "error", err)
	}
}

func receiptsOf(messages []*core.Message) []core.Receipt {
	receipts := make([]core.Receipt, 0, len(messages))
	for _, m := range messages {
		if m.Receipt != (core.Receipt{}) {
			receipts = append(receipts, m.Receipt)
		}
	}
	return receipts
}

func (b *Broker) hear(h pgstore.Hints) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if h.Reset {
		for _, l := range b.lines {
			l.reset()
		}
		return
	}
	for _, id := range h.Readied {
		if l := b.lines[id]; l != nil {
			l.readied()
		}
	}
	for _, id := range h.Settled {
		if l := b.lines[id]; l != nil {
			l.settled()
		}
	}
}
