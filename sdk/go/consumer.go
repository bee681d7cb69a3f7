package postern

import (
	"context"
	"fmt"
	"math"
	"time"
)

const forever = time.Duration(math.MaxInt64)

// Consumer takes a source's messages for a session, one at a time. It fetches
// nothing ahead.
//
// After Connection.Open it is attached to the source while Listen runs, and from
// its first receive until it or its session closes. In ClientAck and Transacted
// it then also takes the next messages of the groups that the session holds.
type Consumer struct {
	session *Session
	leaser  *leaser
	life    *lifetime
}

// lifetime is apart from Consumer because a func would keep Consumers from being compared.
type lifetime struct {
	open  context.Context // ends at Close
	close context.CancelFunc
}

var errConsumerClosed = fmt.Errorf("%w: the consumer is closed", ErrIllegalState)

// Consumer returns a consumer of a queue or a subscription.
func (s *Session) Consumer(source string, options ConsumerOptions) *Consumer {
	life := new(lifetime)
	life.open, life.close = context.WithCancel(context.Background())
	return &Consumer{s, &leaser{conn: s.conn, keeper: s.keeper, source: source, options: options}, life}
}

// Close ends the consumer's receives and listeners. What it has delivered stays
// with the session, and it detaches once that is settled. Closing is optional.
func (c *Consumer) Close(ctx context.Context) {
	s := c.session
	c.life.close()
	s.mu.Lock()
	attached := s.receivers[c]
	delete(s.receivers, c)
	s.mu.Unlock()
	c.leave(ctx, attached)
}

func (c *Consumer) closed() error {
	switch {
	case c.session.open.Err() != nil:
		return errClosed
	case c.life.open.Err() != nil:
		return errConsumerClosed
	}
	return nil
}

// stayAttached keeps a standby from taking over between one receive and the next.
func (c *Consumer) stayAttached() {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.keeper != nil && s.receivers[c] == nil && c.closed() == nil {
		s.receivers[c] = s.keeper.use(c.leaser.source)
	}
}

// leave first sends the acks that DupsOK has put off.
func (c *Consumer) leave(ctx context.Context, attached *attachment) {
	if attached != nil {
		c.session.flush(ctx)
		attached.leave(ctx)
	}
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
	c.stayAttached()
	attached := c.session.keeper.use(c.leaser.source)
	defer attached.leave(ctx)
	held, err := c.next(ctx, attached, timeout)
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
// redelivered at once, and the others just go on to the next. In every mode,
// DeadLetter and RetryAfter take the message out of the session.
//
// It outlasts any outage, and returns nil when ctx ends, or the consumer or the session closes.
// What it has delivered stays with the session, to be acked or committed.
func (c *Consumer) Listen(ctx context.Context, handler Handler) error {
	s := c.session
	if err := c.closed(); err != nil {
		return err
	}
	attached := s.keeper.use(c.leaser.source)
	defer c.leave(context.WithoutCancel(ctx), attached)
	for ctx.Err() == nil && c.closed() == nil {
		held, err := c.next(ctx, attached, forever)
		if held != nil {
			c.deliver(ctx, held, handler)
		} else if ctx.Err() == nil && c.closed() == nil {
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
	if ctx.Err() != nil || c.life.open.Err() != nil {
		s.conn.release(ctx, held)
		return
	}
	if s.admit(ctx, held) != nil {
		return
	}
	err := s.conn.handle(held, handler)
	if err != nil {
		if nack, chosen := nackFor(err); chosen {
			w := s.remove(held)
			s.conn.warn(s.conn.nack(context.WithoutCancel(ctx), w.receipts, nack))
			w.leave(ctx)
		}
	}
	if s.automatic() && err != nil {
		s.conn.warn(s.rewind(context.WithoutCancel(ctx), reason(err)))
	} else if s.automatic() {
		w := s.end()
		s.finish(ctx, w.receipts)
		w.leave(ctx)
	}
}

func (c *Consumer) next(ctx context.Context, attached *attachment, timeout time.Duration) (*lease, error) {
	s := c.session
	ctx, cancel := until(ctx, s.open, c.life.open)
	defer cancel()
	for start := time.Now(); c.closed() == nil; {
		done := s.takeDone()
		leases, err := c.leaser.take(ctx, attached, want{
			limit: 1, wait: min(max(timeout-time.Since(start), 0), maxWait), ack: done, follow: s.followed(c.leaser.source),
		})
		switch {
		case len(leases) > 0:
			return leases[0], nil
		case err != nil:
			s.ackLater(done)
			if c.closed() == nil {
				return nil, err
			}
		case time.Since(start) >= timeout:
			return nil, nil
		}
	}
	return nil, c.closed()
}
