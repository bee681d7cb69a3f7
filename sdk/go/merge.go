package postern

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/sdk/go/api"
)

// maxMergedBytes keeps a request under nginx's default limit, and a large call from holding up small ones.
const maxMergedBytes = 512 << 10

// queuePatience is how long a request that an open transaction may be holding up keeps the next from starting.
const queuePatience = 100 * time.Millisecond

// mergeRule says which calls may share a request.
type mergeRule int

const (
	mergeAll mergeRule = iota
	// mergeWithinContext is for a transport that may take a trace or credentials from a call's context.
	mergeWithinContext
	mergeNone
)

func mergeRuleOf(config Config) mergeRule {
	if config.DisableMerging {
		return mergeNone
	}
	if config.HTTPClient != nil && config.HTTPClient.Transport != nil {
		if _, plain := config.HTTPClient.Transport.(*http.Transport); !plain {
			return mergeWithinContext
		}
	}
	return mergeAll
}

// merger lets concurrent calls with the same key share a request. A key has one
// request in flight, and the calls that come meanwhile make up the next.
type merger[K comparable, T ~string | ~[]byte, R any] struct {
	rule mergeRule
	// request returns a result for each item.
	request func(context.Context, K, []T) ([]R, error)
	// mayBeHeld reports whether a key's requests can wait for an application's open transaction.
	mayBeHeld func(K) bool

	mu     sync.Mutex
	queues map[queueKey[K]][]*call[T, R] // has a key for as long as a request is in flight
}

type queueKey[K comparable] struct {
	key K
	ctx context.Context // nil unless the rule is mergeWithinContext
}

// call is one caller's items, which are never split.
type call[T, R any] struct {
	ctx   context.Context
	items []T
	bytes int
	// flight is set while a request may be carrying the items. It is guarded by merger.mu.
	flight *flight

	done    chan struct{}
	results []R
	err     error
	gone    chan struct{} // closed when the caller returns
}

// flight is a request, which is cancelled when its last caller leaves.
type flight struct {
	callers int
	cancel  context.CancelFunc
}

// do returns a result for each item, once the request that carried them has been answered.
func (m *merger[K, T, R]) do(ctx context.Context, key K, items []T) ([]R, error) {
	c := &call[T, R]{ctx: ctx, items: items, done: make(chan struct{}), gone: make(chan struct{})}
	defer close(c.gone)
	for _, item := range items {
		c.bytes += len(item)
	}
	queue, mergeable := queueKey[K]{key: key}, m.rule == mergeAll
	if m.rule == mergeWithinContext {
		queue.ctx, mergeable = ctx, reflect.ValueOf(ctx).Comparable()
	}
	if !mergeable || len(items) == 0 || len(items) >= maxBatch || c.bytes >= maxMergedBytes {
		return m.request(ctx, key, items)
	}
	if !m.join(queue, c) {
		stillAhead := m.lead(queue)
		defer func() {
			if !stillAhead() {
				return
			}
			if batch := m.next(queue); len(batch) > 0 {
				go m.drain(queue, batch)
			}
		}()
		return m.request(ctx, key, items)
	}
	select {
	case <-c.done:
		return c.results, c.err
	case <-ctx.Done():
		return nil, m.leave(c)
	}
}

// join puts c behind the request in flight. If there is none, it returns false, and c is that request.
func (m *merger[K, T, R]) join(queue queueKey[K], c *call[T, R]) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	waiting, busy := m.queues[queue]
	if busy {
		waiting = append(waiting, c)
	} else if m.queues == nil {
		m.queues = map[queueKey[K]][]*call[T, R]{}
	}
	m.queues[queue] = waiting
	return busy
}

// leave is for a caller whose context has ended. Items that have not gone by now never will.
func (m *merger[K, T, R]) leave(c *call[T, R]) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	cause := c.ctx.Err()
	if c.flight == nil {
		return newError(api.CodeUnavailable, cause, "gave up before the call was made: %v", cause)
	}
	if c.flight.callers--; c.flight.callers == 0 {
		c.flight.cancel()
	}
	return newError(api.CodeOutcomeUnknown, cause, "gave up waiting for the response: %v", cause)
}

// next takes the calls of the next request. If there are none, the queue has become idle.
func (m *merger[K, T, R]) next(queue queueKey[K]) []*call[T, R] {
	m.mu.Lock()
	defer m.mu.Unlock()
	waiting := m.queues[queue]
	if len(waiting) == 0 {
		delete(m.queues, queue)
		return nil
	}
	n, items, bytes := 0, 0, 0
	for _, c := range waiting {
		if items, bytes = items+len(c.items), bytes+c.bytes; items > maxBatch || bytes > maxMergedBytes {
			break
		}
		n++
	}
	m.queues[queue] = slices.Clone(waiting[n:])
	return waiting[:n]
}

// lead is called as a request starts, and its result when that has ended. The result
// is false if the request took so long that the queue has gone on without it.
func (m *merger[K, T, R]) lead(queue queueKey[K]) (stillAhead func() bool) {
	if !m.mayBeHeld(queue.key) {
		return func() bool { return true }
	}
	return time.AfterFunc(queuePatience, func() { m.drain(queue, m.next(queue)) }).Stop
}

func (m *merger[K, T, R]) drain(queue queueKey[K], batch []*call[T, R]) {
	for ; len(batch) > 0; batch = m.next(queue) {
		stillAhead := m.lead(queue)
		if m.send(queue.key, batch); !stillAhead() {
			return
		}
		// Callers who have just been answered often call again at once. If they
		// missed the next request, they and the rest would take turns in half-full ones.
		for _, c := range batch {
			<-c.gone
		}
		runtime.Gosched()
	}
}

// send answers every call of batch. If the request is refused, it tries each half, so that a bad call fails alone.
func (m *merger[K, T, R]) send(key K, batch []*call[T, R]) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(batch[0].ctx))
	defer cancel()
	if batch = m.board(batch, &flight{cancel: cancel}); len(batch) == 0 {
		return
	}
	var items []T
	for _, c := range batch {
		items = append(items, c.items...)
	}
	results, err := m.request(ctx, key, items)
	if len(batch) > 1 && divisible(err) {
		m.board(batch, nil)
		m.send(key, batch[:len(batch)/2])
		m.send(key, batch[len(batch)/2:])
		return
	}
	for _, c := range batch {
		if c.err = err; err == nil {
			n := len(c.items)
			c.results, results = results[:n:n], results[n:]
		}
		close(c.done)
	}
}

// board puts on f, which may be nil, the calls whose callers still wait, and returns them.
func (m *merger[K, T, R]) board(batch []*call[T, R], f *flight) (aboard []*call[T, R]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range batch {
		if c.ctx.Err() == nil {
			c.flight, aboard = f, append(aboard, c)
		}
	}
	if f != nil {
		f.callers = len(aboard)
	}
	return aboard
}

// divisible reports whether a refusal may be the fault of one call, and the others can safely go again.
func divisible(err error) bool {
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Code == api.CodeConflict { // each half with the cause in it would wait again
		return false
	}
	switch e.Status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return true // every try of that request meets the same refusal
	case http.StatusUnauthorized, http.StatusNotFound:
		return false
	}
	// A try whose response was lost may yet be stored, and the halves go under other idempotency keys.
	return e.Status >= http.StatusBadRequest && e.Status < http.StatusInternalServerError && !e.afterUnknown && !passing(e)
}
