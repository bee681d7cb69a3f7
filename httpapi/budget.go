package httpapi

import (
	"context"
	"sync"
	"time"

	"github.com/postern/postern/internal/core"
)

const (
	// freeBytes of each body are outside the budget, so most requests never meet it.
	freeBytes = 64 << 10
	// Bodies above modestBytes leave a quarter of the budget to the others.
	modestBytes = 1 << 20
)

var errNoRoom = core.Errorf(core.Unavailable, "the gateway holds too many large requests, and nothing was done; try again shortly, or raise --request-memory")

// budget bounds the bytes of request bodies that are held at once. A body is
// charged as it arrives and not as it is announced, so holding memory takes
// sending it. Half-read bodies could then all wait for each other, so one at a
// time may overdraw.
type budget struct {
	limit int64

	mu        sync.Mutex
	used      int64
	overdrawn *share
	freed     chan struct{} // made by whoever waits
}

// share is one request's part of a budget.
type share struct{ bytes int64 }

// grow raises s to bytes, waiting up to patience for room.
func (b *budget) grow(ctx context.Context, s *share, bytes int64, patience time.Duration) error {
	freed := b.try(s, bytes)
	if freed == nil {
		return nil
	}
	timeout := time.After(patience)
	for ; freed != nil; freed = b.try(s, bytes) {
		select {
		case <-freed:
		case <-timeout:
			return errNoRoom
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// try returns nil if it grew s, and otherwise what to wait for.
func (b *budget) try(s *share, bytes int64) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	limit := b.limit
	if bytes > modestBytes {
		limit -= limit / 4
	}
	switch {
	case b.overdrawn == s:
	case b.used+bytes-s.bytes <= limit:
		b.used += bytes - s.bytes
	case b.overdrawn == nil:
		b.overdrawn, b.used = s, b.used-s.bytes
	default:
		if b.freed == nil {
			b.freed = make(chan struct{})
		}
		return b.freed
	}
	s.bytes = bytes
	return nil
}

func (b *budget) release(s *share) {
	if s.bytes == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overdrawn == s {
		b.overdrawn = nil
	} else {
		b.used -= s.bytes
	}
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}
