package pgstore

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/postern/postern/internal/core"
)

// A batch is closed to further calls at either size.
const (
	batchRows  = 1000
	batchBytes = 4 << 20
)

// Fewer and larger transactions cost less, so a batcher starts a second only for a
// batch large enough to pay for itself, and more only when full ones are waiting.
const (
	overlapRows = 100
	maxRunning  = 4
)

// batcher is group commit: calls that arrive while a transaction is running go
// together in the next. There is no timer, so a lone call starts at once.
type batcher[Call any] struct {
	// run gives each call its result. An error means that none has one.
	run func([]Call) error

	mu      sync.Mutex
	waiting []*batch[Call]
	running int
}

type batch[Call any] struct {
	calls       []Call
	rows, bytes int
	done        chan struct{}
	err         error
}

// do returns once the call has run. It takes no context: the caller must learn
// the outcome, and the transaction has a timeout of its own.
func (b *batcher[Call]) do(call Call, rows, bytes int) error {
	b.mu.Lock()
	last := len(b.waiting) - 1
	if last < 0 || b.waiting[last].rows+rows > batchRows || b.waiting[last].bytes+bytes > batchBytes {
		b.waiting = append(b.waiting, &batch[Call]{done: make(chan struct{})})
		last++
	}
	joined := b.waiting[last]
	joined.calls = append(joined.calls, call)
	joined.rows += rows
	joined.bytes += bytes
	if b.running == 0 || (last > 0 && b.running < maxRunning) || (joined.rows >= overlapRows && b.running < 2) {
		b.running++
		go b.drain()
	}
	b.mu.Unlock()

	<-joined.done
	// One call may have spoiled the batch for the others, so each tries alone.
	if len(joined.calls) > 1 && (core.CodeOf(joined.err) == core.Internal || sqlState(joined.err) == lockTimeout) {
		return b.run([]Call{call})
	}
	return joined.err
}

// next returns one of the calls that will run next, if any is waiting.
func (b *batcher[Call]) next() (call Call, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) == 0 {
		return call, false
	}
	return b.waiting[0].calls[0], true
}

func (b *batcher[Call]) drain() {
	for {
		b.mu.Lock()
		if len(b.waiting) == 0 {
			b.running--
			b.mu.Unlock()
			return
		}
		next := b.waiting[0]
		b.waiting[0], b.waiting = nil, b.waiting[1:]
		b.mu.Unlock()

		next.err = b.run(next.calls)
		close(next.done)
	}
}

// batchContext bounds a batch, so that a dead connection cannot hold up the next.
func (s *Store) batchContext(bytes int) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(s.closing, 8*time.Second+time.Duration(bytes)*time.Microsecond, errSlow)
}

// busyFor is how long a call waits for rows or keys that another transaction holds.
const busyFor = 10 * time.Second

// whileBusy repeats try, holding no connection in between, until it is not busy.
// It reports busy if that took more than patience.
func whileBusy(ctx context.Context, patience time.Duration, try func() (busy bool, err error)) (bool, error) {
	var waited time.Duration
	for wait := time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		busy, err := try()
		if !busy || err != nil || waited > patience {
			return busy, err
		}
		// Two calls that each hold what the other wants must not retry in step.
		jittered := wait/2 + rand.N(wait)
		select {
		case <-time.After(jittered):
			waited += jittered
		case <-ctx.Done():
			return true, ctx.Err()
		}
	}
}
