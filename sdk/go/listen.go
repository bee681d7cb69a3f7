package postern

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/postern/postern/sdk/go/api"
)

// Handler works on one message, whose lease is extended meanwhile. Its context
// ends if the lease is lost, but not when the listener is stopped.
type Handler func(context.Context, *Received) error

// ListenOptions shapes a listener pool.
type ListenOptions struct {
	ConsumerOptions
	// Concurrency is the most handlers that run at once. The default is 16.
	Concurrency int
}

// Listen calls handler for each of a source's messages. It acks when handler
// returns nil, and nacks, with the source's backoff, on an error or a panic.
//
// It outlasts any outage. When ctx ends it lets running handlers finish, releases
// the messages it has not begun, and returns nil. It returns an error if the
// gateway refuses it, as when the source is deleted.
//
// After Open it is attached to the source until it returns, and Close stops it too.
func (c *Connection) Listen(ctx context.Context, source string, options ListenOptions, handler Handler) error {
	if options.Concurrency < 0 {
		return invalid("the concurrency is %d; it must be at least 1", options.Concurrency)
	}
	k := c.keeper.Load()
	open := k.lifetime()
	if open.Err() != nil {
		return errConnectionClosed
	}
	ctx, cancel := until(ctx, open)
	defer cancel()
	attached := k.use(source)
	defer attached.leave(context.WithoutCancel(ctx))
	l := &leaser{conn: c, keeper: k, source: source, options: options.ConsumerOptions}
	busy := make(chan struct{}, cmp.Or(options.Concurrency, 16))
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case busy <- struct{}{}: // only this loop fills slots, so the free ones stay free
			<-busy
		case <-ctx.Done():
			return nil
		}
		leases, err := l.take(ctx, attached, want{limit: cap(busy) - len(busy), wait: maxWait})
		if ctx.Err() != nil || open.Err() != nil {
			c.release(ctx, leases...)
			return nil
		}
		if err := c.outlast(ctx, source, err); err != nil {
			return err
		}
		for _, held := range leases {
			busy <- struct{}{}
			running.Go(func() {
				defer func() { <-busy }()
				ctx := context.WithoutCancel(ctx)
				if err := c.handle(held, handler); err != nil {
					c.warn(c.nack(ctx, drop(held), api.NackRequest{Reason: reason(err)}))
				} else {
					c.warn(c.ack(ctx, drop(held)))
				}
			})
		}
	}
}

// outlast returns err unless it is worth trying again.
func (c *Connection) outlast(ctx context.Context, path string, err error) error {
	if !curable(err) {
		return err
	}
	c.log.Warn("postern: cannot receive; trying again", "path", path, "error", err)
	sleep(ctx, time.Second)
	return nil
}

func (c *Connection) handle(held *lease, handler Handler) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		if err != nil {
			c.log.Warn("postern: a handler failed", "source", held.leaser.source, "id", held.message.ID, "error", err)
		}
	}()
	// A session can settle the message, and so drop its lease, while the handler goes on.
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(held.ctx))
	defer cancel(nil)
	defer context.AfterFunc(held.ctx, func() {
		if cause := context.Cause(held.ctx); CodeOf(cause) == api.CodeLeaseLost {
			cancel(cause)
		}
	})()
	return handler(ctx, held.message)
}

func reason(err error) *string { return new(fmt.Sprintf("%.4000s", err.Error())) }
