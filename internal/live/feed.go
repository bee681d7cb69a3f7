package live

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/internal/core"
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
	first   uint64 // the number of events[0]
	bytes   int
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
	store, topic := f.hub.config.Store, f.topic
	head, err := store.LiveHead(ctx, topic)
	if err != nil {
		return err
	}
	reader := store.ReadLive(topic, head)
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
		if err := readLive(ctx, reader, nil, f.invalidated.Swap(false), f.add); err != nil {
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

// readLive passes on events up to goal, or up to now if that is nil.
func readLive(ctx context.Context, reader *pgstore.LiveReader, goal *pgstore.Position, verify bool, pass func([]pgstore.LiveEvent) error) error {
	for again := true; again; again = reader.Behind() || (goal != nil && !reader.Reached(*goal)) {
		if !reader.Pending() {
			if trust, err := reader.Look(ctx, goal, verify); err != nil {
				return err
			} else if trust != pgstore.Sound {
				return errCutOff
			}
		}
		if reader.Pending() {
			events, err := reader.Next(ctx)
			if err == nil {
				err = pass(events)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *feed) add(events []pgstore.LiveEvent) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range events {
		f.bytes += e.Message.Footprint()
	}
	f.events = append(f.events, events...)
	f.dropBefore(0)
	close(f.changed)
	f.changed = make(chan struct{})
	return nil
}

// dropBefore drops the events before a number, and more while there are too many.
func (f *feed) dropBefore(number uint64) {
	for len(f.events) > 0 && (f.first < number || f.bytes > feedBytes) {
		f.bytes -= f.events[0].Message.Footprint()
		f.events[0] = pgstore.LiveEvent{}
		f.events, f.first = f.events[1:], f.first+1
	}
}

func (f *feed) tick() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dropBefore(f.ends[0])
	copy(f.ends[:], f.ends[1:])
	f.ends[feedTicks-1] = f.first + uint64(len(f.events))
}

// synced waits for the feed to read all that has been committed so far.
// Listeners that arrive together share one look.
func (f *feed) synced(ctx context.Context) (*feedSync, error) {
	f.mu.Lock()
	if f.sync == nil {
		f.sync = &feedSync{done: make(chan struct{})}
	}
	sync := f.sync
	for f.wake(); f.err == nil; f.mu.Lock() {
		changed := f.changed
		f.mu.Unlock()
		select {
		case <-sync.done:
			return sync, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-changed:
		}
	}
	defer f.mu.Unlock()
	return nil, f.err
}

// read copies events from a number on into buffer, and returns a channel that is
// closed when there may be more.
func (f *feed) read(next uint64, buffer []pgstore.LiveEvent) (n int, changed <-chan struct{}, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if next < f.first {
		return 0, nil, errCutOff
	}
	unread := f.events[next-f.first:]
	if len(unread) == 0 {
		return 0, f.changed, f.err
	}
	if n = copy(buffer, unread); n < len(unread) {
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
