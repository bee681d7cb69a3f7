// Package batch is group commit: calls that arrive while a batch is running go together
// in the next. A lone call starts at once.
package batch

import (
	"sync"
	"time"
)

// Limits say when a batch is closed to further calls, and how many batches may run at
// once. One call alone may be larger.
type Limits struct {
	Rows, Bytes, Running int
	// Overlap is the rows at which a batch is worth starting beside one other. 0 is never.
	Overlap int
	// Spacing is how long a batch keeps the next from starting, even if it is over sooner.
	Spacing time.Duration
}

// stuckAfter is how long a running batch may keep the next one waiting.
const stuckAfter = 100 * time.Millisecond

// Batcher runs calls in batches. Fewer and larger transactions cost less, so it runs one
// at a time, unless the next is large enough to pay for itself or the running ones are stuck.
type Batcher[Call any] struct {
	limits Limits
	run    func([]Call)

	mu      sync.Mutex
	waiting []*batch[Call]
	running int
	stuck   int // of those running

	expected func([]Call) bool // nil unless Expect is holding the next batch back
	deadline *time.Timer       // for expected
}

type batch[Call any] struct {
	calls       []Call
	rows, bytes int
	done        chan struct{}
	ran, stuck  bool
}

// New returns a batcher whose run gives each call its result.
func New[Call any](limits Limits, run func([]Call)) *Batcher[Call] {
	return &Batcher[Call]{limits: limits, run: run}
}

// Add queues a call, and returns a channel that is closed once it has run. It takes no
// context: the caller must learn the outcome, and run has a timeout of its own.
func (b *Batcher[Call]) Add(call Call, rows, bytes int) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	last := len(b.waiting) - 1
	if last < 0 || b.waiting[last].rows+rows > b.limits.Rows || b.waiting[last].bytes+bytes > b.limits.Bytes {
		b.waiting = append(b.waiting, &batch[Call]{done: make(chan struct{})})
		last++
	}
	joined := b.waiting[last]
	joined.calls = append(joined.calls, call)
	joined.rows += rows
	joined.bytes += bytes
	b.start()
	return joined.done
}

// Expect holds the next batch back until its calls are complete, but no longer than patience,
// nor once it is worth overlapping. It is for a run that knows that its callers will be back at once.
func (b *Batcher[Call]) Expect(patience time.Duration, complete func([]Call) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var deadline *time.Timer
	deadline = time.AfterFunc(patience, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.deadline == deadline {
			b.stopExpecting()
			b.start()
		}
	})
	b.stopExpecting()
	b.expected, b.deadline = complete, deadline
}

func (b *Batcher[Call]) stopExpecting() {
	if b.deadline != nil {
		b.deadline.Stop()
	}
	b.expected, b.deadline = nil, nil
}

// Idle reports whether nothing is waiting or running.
func (b *Batcher[Call]) Idle() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.running == 0 && len(b.waiting) == 0
}

// mayStart reports whether the first waiting batch may join those that are running.
func (b *Batcher[Call]) mayStart() bool {
	if len(b.waiting) == 0 || b.running >= b.limits.Running {
		return false
	}
	healthy, large := b.running-b.stuck, b.limits.Overlap > 0 && b.waiting[0].rows >= b.limits.Overlap
	return len(b.waiting) > 1 || healthy <= 1 && large || healthy == 0 && (b.expected == nil || b.expected(b.waiting[0].calls))
}

func (b *Batcher[Call]) start() {
	if b.mayStart() {
		b.running++
		go b.work()
	}
}

// work runs batches for as long as they may start. It takes the first only now, so that
// calls which arrive in the same instant go together.
func (b *Batcher[Call]) work() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.running-- // start counted this goroutine, so as not to start a second
	for b.mayStart() {
		next := b.waiting[0]
		b.waiting[0], b.waiting = nil, b.waiting[1:]
		b.running++
		b.stopExpecting()
		b.mu.Unlock()

		began, watch := time.Now(), time.AfterFunc(stuckAfter, func() { b.markStuck(next) })
		b.run(next.calls)
		watch.Stop()
		close(next.done)
		time.Sleep(b.limits.Spacing - time.Since(began))

		b.mu.Lock()
		b.running--
		if next.ran = true; next.stuck {
			b.stuck--
		}
	}
}

func (b *Batcher[Call]) markStuck(slow *batch[Call]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slow.ran {
		slow.stuck = true
		b.stuck++
		b.start()
	}
}
