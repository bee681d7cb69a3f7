package live

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/memory"
	"github.com/postern/postern/pgstore"
)

// A feed keeps events for its slower listeners up to this size and this age.
const (
	feedBytes = 32 << 20
	feedTicks = 10
)

// errCutOff ends a live stream that cannot go on from where it is. Resuming it
// either catches up or says gap.
var errCutOff = core.Errorf(core.Unavailable, "this stream has fallen behind or lost its place; reconnect with its last event id")

// errEvicted says that a listener's next event has made room for other topics'.
var errEvicted = errors.New("the feed has given up the event")

// feed reads a topic once for all of a gateway's live listeners, so that the
// database's work does not grow with them.
type feed struct {
	hub         *Hub
	topic       *pgstore.Source
	listeners   int // guarded by hub.mu
	stop        context.CancelCauseFunc
	woken       chan struct{}
	invalidated atomic.Bool

	mu      sync.Mutex
	events  []pgstore.LiveEvent
	first   uint64            // the number of events[0]
	expired uint64            // the events before this number were too old or too many to keep
	cursors map[uint64]int    // how many listeners will read each number next
	bytes   atomic.Int64      // of events; it is read without mu
	ends    [feedTicks]uint64 // where events ended at each of the last ticks
	changed chan struct{}     // closed and replaced when events or err change
	sync    *feedSync         // what the next read of the topic will fill in
	err     error
}

// feedSync is a point in the feed that is no earlier than a call to synced.
type feedSync struct {
	done     chan struct{}
	position pgstore.Position
	next     uint64 // the number of the first event after position
}

func (f *feed) end(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.err = err
	close(f.changed)
}

func (f *feed) wake() {
	select {
	case f.woken <- struct{}{}:
	default:
	}
}

// invalidate has the next look check that the database still has what the feed has read.
func (f *feed) invalidate() {
	f.invalidated.Store(true)
	f.wake()
}

func (f *feed) run(ctx context.Context) error {
	topics, topic := f.hub.config.Topics, f.topic
	head, err := topics.LiveHead(ctx, topic)
	if err != nil {
		return err
	}
	reader := topics.ReadLive(topic, head)
	for {
		select {
		case <-f.woken:
		case <-ctx.Done():
			return ctx.Err()
		}
		f.mu.Lock()
		sync := f.sync
		f.sync = nil
		f.mu.Unlock()
		if err := readLive(ctx, reader, nil, f.invalidated.Swap(false), f.load); err != nil {
			return err
		}
		if sync != nil {
			f.mu.Lock()
			sync.position, sync.next = reader.Position(), f.first+uint64(len(f.events))
			f.mu.Unlock()
			close(sync.done)
		}
	}
}

// readLive has readPage take each page of events up to goal, or up to now if that is nil.
func readLive(ctx context.Context, reader *pgstore.LiveReader, goal *pgstore.Position, verify bool, readPage func(context.Context, *pgstore.LiveReader) error) error {
	for again := true; again; again = reader.Behind() || (goal != nil && !reader.Reached(*goal)) {
		if !reader.Pending() {
			if trust, err := reader.Look(ctx, goal, verify); err != nil {
				return err
			} else if trust != pgstore.Sound {
				return errCutOff
			}
		}
		if reader.Pending() {
			if err := readPage(ctx, reader); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *feed) load(ctx context.Context, reader *pgstore.LiveReader) error {
	events, err := reader.Next(ctx)
	if err == nil {
		f.add(events)
		f.hub.trim()
	}
	return err
}

func (f *feed) add(events []pgstore.LiveEvent) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range events {
		f.count(e.Message.Footprint())
	}
	f.events = append(f.events, events...)
	for f.dropRead(); f.bytes.Load() > feedBytes; f.dropRead() {
		f.dropOldest()
		f.expired = f.first
	}
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *feed) count(bytes int) {
	f.bytes.Add(int64(bytes))
	f.hub.kept.Add(int64(bytes))
}

// dropOldest needs f.mu, as do dropRead and moveCursor.
func (f *feed) dropOldest() {
	f.count(-f.events[0].Message.Footprint())
	f.events[0] = pgstore.LiveEvent{}
	f.events, f.first = f.events[1:], f.first+1
}

// dropRead drops the events that no listener will read.
func (f *feed) dropRead() {
	for len(f.events) > 0 && f.cursors[f.first] == 0 {
		f.dropOldest()
	}
}

// shrinkTo drops the oldest events until the rest take no more than bytes.
func (f *feed) shrinkTo(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for ; len(f.events) > 0 && f.bytes.Load() > bytes; f.dropRead() {
		f.dropOldest()
	}
}

// cursor is a listener's place in a feed, which keeps the events from there on for it.
type cursor struct {
	next   uint64 // the number of the listener's next event
	placed bool
}

func (f *feed) moveCursor(c *cursor, to cursor) {
	if c.placed {
		if f.cursors[c.next]--; f.cursors[c.next] == 0 {
			delete(f.cursors, c.next)
		}
	}
	if *c = to; c.placed {
		f.cursors[c.next]++
	}
	f.dropRead()
}

func (f *feed) removeCursor(c *cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.moveCursor(c, cursor{})
}

func (f *feed) tick() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.expired = max(f.expired, f.ends[0]); f.first < f.expired; f.dropRead() {
		f.dropOldest()
	}
	copy(f.ends[:], f.ends[1:])
	f.ends[feedTicks-1] = f.first + uint64(len(f.events))
}

// synced waits for the feed to read all that has been committed so far, and moves c
// to that point. Listeners that arrive together share one look.
func (f *feed) synced(ctx context.Context, c *cursor) (*feedSync, error) {
	f.mu.Lock()
	f.moveCursor(c, cursor{f.first + uint64(len(f.events)), true})
	if f.sync == nil {
		f.sync = &feedSync{done: make(chan struct{})}
	}
	sync := f.sync
	for f.wake(); f.err == nil; f.mu.Lock() {
		changed := f.changed
		f.mu.Unlock()
		select {
		case <-sync.done:
			f.mu.Lock()
			f.moveCursor(c, cursor{sync.next, true})
			f.mu.Unlock()
			return sync, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-changed:
		}
	}
	defer f.mu.Unlock()
	return nil, f.err
}

// read copies the events at c into buffer, moves c past them, and returns a channel
// that is closed when there may be more. It copies one large event or several small
// ones, so that a listener that stalls keeps little else in memory.
func (f *feed) read(c *cursor, buffer []pgstore.LiveEvent) (n int, changed <-chan struct{}, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case c.next < f.expired:
		return 0, nil, errCutOff
	case c.next < f.first:
		return 0, nil, errEvicted
	}
	unread := f.events[c.next-f.first:]
	if len(unread) == 0 {
		return 0, f.changed, f.err
	}
	for bytes := 0; n < min(len(unread), len(buffer)); n++ {
		if bytes += unread[n].Message.Footprint(); n > 0 && bytes > memory.FreeBytes {
			break
		}
		buffer[n] = unread[n]
	}
	f.moveCursor(c, cursor{c.next + uint64(n), true})
	if n < len(unread) {
		return n, alreadyClosed, nil
	}
	return n, f.changed, nil
}

var alreadyClosed = func() <-chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

func (f *feed) has(next uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return next >= f.first
}
