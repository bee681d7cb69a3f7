package postern

import (
	"context"
	"math"
	"time"
)

const forever = time.Duration(math.MaxInt64)

// Consumer takes a source's messages for a session, one at a time. It fetches
// nothing ahead, and needs no closing.
type Consumer struct {
	session *Session
	leaser  *leaser
}

// Consumer returns a consumer of a queue or a subscription.
func (s *Session) Consumer(source string, options ConsumerOptions) *Consumer {
	return &Consumer{s, &leaser{conn: s.conn, source: source, options: options}}
}

// Receive waits for a message until ctx ends.
func (c *Consumer) Receive(ctx context.Context) (*Received, error) {
	return c.ReceiveTimeout(ctx, forever)
}

// ReceiveNoWait returns nil if no message is ready.
func (c *Consumer) ReceiveNoWait(ctx context.Context) (*Received, error) {
	return c.ReceiveTimeout(ctx, 0)
}

// ReceiveTimeout returns nil if no message comes in time.
func (c *Consumer) ReceiveTimeout(ctx context.Context, timeout time.Duration) (*Received, error) {
	held, err := c.next(ctx, timeout)
	if held == nil {
		return nil, err
	}
	if c.session.automatic() {
		c.session.finish(ctx, drop(held))
	} else if err := c.session.admit(ctx, held); err != nil {
		return nil, err
	}
	return held.message, nil
}

// Listen calls handler for each message. A session runs one handler at a time,
// over all its consumers. If handler fails, the automatic modes have the message
// redelivered at once, and the others just go on to the next.
//
// It outlasts any outage, and returns nil when ctx ends or the session closes.
// What it has delivered stays with the session, to be acked or committed.
func (c *Consumer) Listen(ctx context.Context, handler Handler) error {
	s := c.session
	if s.open.Err() != nil {
		return errClosed
	}
	for ctx.Err() == nil && s.open.Err() == nil {
		held, err := c.next(ctx, forever)
		if held != nil {
			c.deliver(ctx, held, handler)
		} else if ctx.Err() == nil && s.open.Err() == nil {
			if err := s.conn.outlast(ctx, c.leaser.source, err); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Consumer) deliver(ctx context.Context, held *lease, handler Handler) {
	s := c.session
	s.turn.Lock()
	defer s.turn.Unlock()
	if ctx.Err() != nil {
		s.conn.release(ctx, held)
		return
	}
	if s.admit(ctx, held) != nil {
		return
	}
	err := s.conn.handle(held, handler)
	if s.automatic() && err != nil {
		s.conn.warn(s.rewind(context.WithoutCancel(ctx), *reason(err)))
	} else if s.automatic() {
		receipts, _ := s.end()
		s.finish(ctx, receipts)
	}
}

func (c *Consumer) next(ctx context.Context, timeout time.Duration) (*lease, error) {
	s := c.session
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.open, cancel)()
	for start := time.Now(); s.open.Err() == nil; {
		done := s.takeDone()
		leases, err := c.leaser.take(ctx, 1, min(max(timeout-time.Since(start), 0), maxWait), done)
		switch {
		case len(leases) > 0:
			return leases[0], nil
		case err != nil:
			s.ackLater(done)
			if s.open.Err() == nil {
				return nil, err
			}
		case time.Since(start) >= timeout:
			return nil, nil
		}
	}
	return nil, errClosed
}
