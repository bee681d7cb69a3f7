package postern

import (
	"context"
	"time"
)

// ListenOptions shapes a listener pool.
type ListenOptions struct {
	ConsumerOptions
	// Concurrency is the most handlers that run at once. The default is 16.
	Concurrency int
}

// Listen calls handler for each of a source's messages. It acks when handler
// returns nil, and nacks, with the source's backoff, on an error or a panic.
// DeadLetter and RetryAfter make errors that ask for something else.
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
	p := newPool(ctx, c, options.Concurrency, handler)
	defer p.workers.Wait()
	for {
		limit, acks := p.room()
		if ctx.Err() != nil {
			p.ack(acks)
			return nil
		}
		w := want{limit: limit, wait: maxWait, ack: acks}
		if len(acks) > 0 {
			w.wait = ackingWait
		}
		leases, err := l.take(ctx, attached, w)
		if err != nil {
			p.ack(acks)
		}
		if ctx.Err() != nil || open.Err() != nil {
			c.release(ctx, leases...)
			return nil
		}
		if err := c.outlast(ctx, source, err); err != nil {
			return err
		}
		p.start(leases)
	}
}

// ackingWait limits a receive that carries acks, since only its response shows that they arrived.
const ackingWait = time.Second

// outlast returns err unless it is worth trying again.
func (c *Connection) outlast(ctx context.Context, path string, err error) error {
	if !curable(err) {
		return err
	}
	c.log.Warn("postern: cannot receive; trying again", "path", path, "error", err)
	sleep(ctx, time.Second)
	return nil
}
