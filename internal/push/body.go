package push

import (
	"errors"
	"io"
	"sync"
	"time"

	"github.com/postern/postern/internal/memory"
)

var (
	errStalled  = errors.New("the service stopped reading the request, and the gateway needed its memory for others")
	errBodyGone = errors.New("the request's body is no longer in memory")
)

// largeBody is a request body that counts against the memory budget. It gives its
// memory back once it has been sent, so a service may take its time to respond.
type largeBody struct {
	cutOff func()

	mu        sync.Mutex
	data      []byte // nil once it has been released
	memory    *memory.Reservation
	stopWatch func() bool // nil while the service is not being waited for
	sent      *time.Timer // runs from the last byte's read to the release
}

// open starts at the first byte. The transport calls it again if a kept connection has been closed.
func (b *largeBody) open() (io.ReadCloser, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.data == nil {
		return nil, errBodyGone
	}
	b.watch()
	return io.NopCloser(&bodyReader{body: b, size: len(b.data)}), nil
}

// watch starts to time the service afresh. Like stopTimers, it needs b.mu.
func (b *largeBody) watch() {
	b.stopTimers()
	b.stopWatch = b.memory.Watch(b.cutOff)
}

func (b *largeBody) stopTimers() {
	if b.stopWatch != nil {
		b.stopWatch()
		b.stopWatch = nil
	}
	if b.sent != nil {
		b.sent.Stop()
	}
}

func (b *largeBody) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopTimers()
	b.data = nil
	b.memory.Release()
}

type bodyReader struct {
	body         *largeBody
	offset, size int
}

func (r *bodyReader) Read(p []byte) (int, error) {
	if r.offset == r.size {
		return 0, io.EOF
	}
	b := r.body
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.data == nil {
		return 0, errBodyGone
	}
	n := copy(p, b.data[r.offset:])
	if r.offset += n; r.offset < r.size {
		b.watch()
	} else {
		// The body stays a little longer, in case the transport has to send it again.
		b.stopTimers()
		b.sent = time.AfterFunc(memory.StallAfter, b.release)
	}
	return n, nil
}
