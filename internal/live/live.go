// Package live sends a topic's messages to its listeners as they are committed,
// with no leases and no acks. A gateway reads each topic once, into a feed, which
// all its listeners follow.
//
// Hub.mu is taken before feed.mu.
package live

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/telemetry"
	"github.com/postern/postern/pgstore"
)

const (
	tickEvery  = time.Second
	topicTicks = 60 // how long a topic with no listener stays cached
)

// Config is what a Hub works with.
type Config struct {
	Catalog   *pgstore.Catalog
	Topics    *pgstore.Topics
	Plugins   *chain.Registry
	Telemetry *telemetry.Telemetry
	Log       *slog.Logger

	// FeedMemory bounds the events that all feeds keep together. It is raised to what one feed may keep.
	FeedMemory int64
}

// Hub is one gateway's live listeners.
type Hub struct {
	config Config

	mu     sync.RWMutex
	byID   map[int64]*topic
	byPath map[core.Path]*topic
	feeds  map[*feed]struct{} // all that have listeners, even if they have ended

	kept atomic.Int64 // the bytes of events in all feeds

	draining context.Context
	drain    context.CancelFunc
	running  sync.WaitGroup
}

// topic is a cached topic. Hub.mu guards its fields.
type topic struct {
	source    *pgstore.Source
	feed      *feed // nil while nobody listens
	idleTicks int   // since it was last in use
}

// New returns a hub that serves until Drain. Pass it the store's changes.
func New(config Config) *Hub {
	config.FeedMemory = max(config.FeedMemory, feedBytes)
	h := &Hub{config: config, byID: map[int64]*topic{}, byPath: map[core.Path]*topic{}, feeds: map[*feed]struct{}{}}
	h.draining, h.drain = context.WithCancel(context.Background())
	h.running.Go(h.runTicks)
	return h
}

// Drain ends every live stream, and refuses new ones.
func (h *Hub) Drain() {
	h.mu.Lock() // so that no feed starts once Close is waiting
	defer h.mu.Unlock()
	h.drain()
}

// Close drains the hub, and waits until it has stopped using the store.
func (h *Hub) Close() {
	h.Drain()
	h.running.Wait()
}

// HandleChanges wakes the feeds that changes concern. It does not block.
func (h *Hub) HandleChanges(c pgstore.Changes) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if c.Reset {
		for _, t := range h.byID {
			if t.feed != nil {
				t.feed.invalidate()
			}
		}
	}
	for _, id := range c.Readied {
		if t := h.byID[id]; t != nil && t.feed != nil {
			t.feed.wake()
		}
	}
}

// cached is lookUp for a caller that can do with a topic that has since been deleted.
func (h *Hub) cached(ctx context.Context, path core.Path) (*pgstore.Source, error) {
	h.mu.Lock()
	if t := h.byPath[path]; t != nil {
		defer h.mu.Unlock()
		t.idleTicks = 0
		return t.source, nil
	}
	h.mu.Unlock()
	return h.lookUp(ctx, path)
}

// lookUp reads a topic from the database, and brings the cache up to date.
func (h *Hub) lookUp(ctx context.Context, path core.Path) (*pgstore.Source, error) {
	source, err := h.config.Catalog.Source(ctx, path)
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		if t := h.byPath[path]; t != nil && core.CodeOf(err) == core.NotFound {
			h.drop(t)
		}
		return nil, err
	}
	// The path may name a new topic. After a restore or a failover, the id may too.
	if old := h.byPath[path]; old != nil && old.source.ID != source.ID {
		h.drop(old)
	}
	if old := h.byID[source.ID]; old != nil && old.source.Path != path {
		h.drop(old)
	}
	t := h.byID[source.ID]
	if t == nil {
		t = &topic{}
		h.byID[source.ID], h.byPath[path] = t, t
	}
	t.source, t.idleTicks = source, 0
	return source, nil
}

// drop forgets a topic, and tells its listeners that it has gone. It needs h.mu.
func (h *Hub) drop(t *topic) {
	delete(h.byID, t.source.ID)
	delete(h.byPath, t.source.Path)
	if t.feed != nil {
		t.feed.stop(t.source.Path.NotFound())
	}
}

// join counts a listener in on a topic's feed, which it starts if there is none.
func (h *Hub) join(source *pgstore.Source) (*feed, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.byID[source.ID]
	switch {
	case h.draining.Err() != nil:
		return nil, core.ErrDraining
	case t == nil || t.source.Path != source.Path:
		return nil, source.Path.NotFound()
	case t.feed == nil:
		t.feed = h.startFeed(source)
	}
	t.idleTicks = 0
	t.feed.listeners++
	return t.feed, nil
}

// leave undoes join, and stops a feed that has lost its last listener.
func (h *Hub) leave(f *feed) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if f.listeners--; f.listeners == 0 {
		f.stop(nil)
		h.detach(f)
		delete(h.feeds, f)
	}
}

// detach has the topic's next listener start a new feed. It needs h.mu.
func (h *Hub) detach(f *feed) {
	if t := h.byID[f.topic.ID]; t != nil && t.feed == f {
		t.feed = nil
	}
}

func (h *Hub) startFeed(source *pgstore.Source) *feed {
	ctx, stop := context.WithCancelCause(h.draining)
	f := &feed{hub: h, topic: source, stop: stop, woken: make(chan struct{}, 1), changed: make(chan struct{}), cursors: map[uint64]int{}}
	h.feeds[f] = struct{}{}
	h.running.Go(func() {
		defer stop(nil)
		err := f.run(ctx)
		if h.draining.Err() != nil {
			err = core.ErrDraining
		} else if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		h.mu.Lock()
		h.detach(f)
		h.mu.Unlock()
		f.end(err)
	})
	return f
}

// trim brings the feeds back within FeedMemory. The feed that keeps the most gives
// up its oldest events first, so a busy topic cannot crowd out the quiet ones.
func (h *Hub) trim() {
	if h.kept.Load() <= h.config.FeedMemory {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for {
		var largest *feed
		var most, second int64
		for f := range h.feeds {
			if bytes := f.bytes.Load(); bytes > most {
				largest, most, second = f, bytes, most
			} else {
				second = max(second, bytes)
			}
		}
		excess := h.kept.Load() - h.config.FeedMemory
		if excess <= 0 || largest == nil {
			return
		}
		largest.shrinkTo(max(most-excess, second-1))
	}
}

// runTicks holds off the idle timeouts of the topics that are in use.
func (h *Hub) runTicks() {
	for {
		select {
		case <-time.After(tickEvery):
		case <-h.draining.Done():
			return
		}
		if used := h.tick(); len(used) > 0 {
			if err := h.config.Catalog.Touch(h.draining, used); err != nil {
				h.config.Log.Debug("could not note that topics are in use", "error", err)
			}
		}
	}
}

// tick ages the feeds and the cache. It returns the topics that have an idle
// timeout and have been in use since the last tick.
func (h *Hub) tick() (used []int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for id, t := range h.byID {
		if t.feed != nil {
			t.feed.tick()
			t.idleTicks = 0
		}
		if t.idleTicks == 0 && t.source.Idles {
			used = append(used, id)
		}
		if t.idleTicks++; t.idleTicks > topicTicks {
			h.drop(t)
		}
	}
	return used
}
