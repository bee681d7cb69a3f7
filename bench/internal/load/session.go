package load

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"
)

const (
	// maxBacklog holds senders back, so that a run measures a steady flow and
	// not a burst followed by a long drain.
	maxBacklog = 10_000
	patience   = 30 * time.Second
)

// Workload says who sends and consumes what.
type Workload struct {
	Shape
	Senders, Batch, Consumers int
	Bodies                    Bodies
}

// Result is a number of messages and the time they took.
type Result struct {
	Count   int64
	Elapsed time.Duration
}

// Rate is the count a second.
func (r Result) Rate() float64 { return float64(r.Count) / r.Elapsed.Seconds() }

// Session is a workload's connections to a queue. The first failure of any of
// them fails every later call.
type Session struct {
	ctx      context.Context
	fail     context.CancelCauseFunc
	queue    Queue
	workload Workload
	ledger   ledger
	senders  []Send

	consumers  sync.WaitGroup
	stop       chan struct{} // nil while no consumers run
	disconnect context.CancelFunc
}

// Connect connects the senders. Consumers start with the first call that needs them.
func Connect(ctx context.Context, queue Queue, workload Workload) (*Session, error) {
	s := &Session{queue: queue, workload: workload}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	s.ledger.copies = int64(max(1, workload.Subscriptions))
	for n := range workload.Senders {
		send, err := queue.Sender(s.ctx, n)
		if err != nil {
			s.Close()
			return nil, fmt.Errorf("connect a sender: %w", err)
		}
		s.senders = append(s.senders, send)
	}
	return s, nil
}

// Close drops every connection.
func (s *Session) Close() {
	s.fail(nil)
	_ = s.StopConsumers()
}

func (s *Session) startConsumers() error {
	if s.stop != nil {
		return nil
	}
	ctx, disconnect := context.WithCancel(s.ctx)
	stop := make(chan struct{})
	s.stop, s.disconnect = stop, disconnect
	for n := range s.workload.Consumers {
		consume, err := s.queue.Consumer(ctx, n)
		if err != nil {
			return fmt.Errorf("connect a consumer: %w", err)
		}
		subscription := n % int(s.ledger.copies)
		s.consumers.Go(func() {
			if err := consume(stop, func(body []byte) { s.ledger.arrived(subscription, body) }); err != nil {
				s.fail(fmt.Errorf("consume: %w", err))
			}
		})
	}
	return nil
}

// StopConsumers returns once they have acked what they took.
func (s *Session) StopConsumers() error {
	if s.stop != nil {
		close(s.stop)
		s.consumers.Wait()
		s.disconnect()
		s.stop = nil
	}
	return context.Cause(s.ctx)
}

// Arrived records a message that was taken from the queue by other means.
func (s *Session) Arrived(body []byte) { s.ledger.arrived(0, body) }

// Delivered counts the deliveries so far. It may be called during any other call.
func (s *Session) Delivered() int64 { return s.ledger.delivered.Load() }

// send runs every sender in a closed loop. next gives a batch's first sequence
// number and its size, or a size of 0 to stop.
func (s *Session) send(next func() (first, count int64)) (Result, error) {
	start, before := time.Now(), s.ledger.issued.Load()
	var senders sync.WaitGroup
	for _, send := range s.senders {
		senders.Go(func() {
			bodies := make([][]byte, s.workload.Batch)
			for s.ctx.Err() == nil {
				first, count := next()
				if count == 0 {
					return
				}
				for i := range count {
					bodies[i] = s.workload.Bodies.Append(bodies[i][:0], first+i)
				}
				if err := send(bodies[:count]); err != nil {
					s.fail(fmt.Errorf("send: %w", err))
				}
			}
		})
	}
	senders.Wait()
	return Result{s.ledger.issued.Load() - before, time.Since(start)}, context.Cause(s.ctx)
}

func (s *Session) issue(count int64) (first, _ int64) {
	return s.ledger.issued.Add(count) - count, count
}

// Fill sends count messages.
func (s *Session) Fill(count int) (Result, error) {
	var mu sync.Mutex
	return s.send(func() (int64, int64) {
		mu.Lock()
		defer mu.Unlock()
		batch := min(count, s.workload.Batch)
		count -= batch
		return s.issue(int64(batch))
	})
}

// SendFor sends at full speed, however the backlog grows.
func (s *Session) SendFor(duration time.Duration) (Result, error) {
	end := time.Now().Add(duration)
	return s.send(func() (int64, int64) {
		if time.Now().After(end) {
			return 0, 0
		}
		return s.issue(int64(s.workload.Batch))
	})
}

// Flow sends and consumes at full speed. It counts deliveries, from the first
// send to the last arrival.
func (s *Session) Flow(duration time.Duration) (Result, error) {
	return s.FlowAt(math.Inf(1), duration)
}

// FlowAt is Flow with no more than rate messages a second.
func (s *Session) FlowAt(rate float64, duration time.Duration) (Result, error) {
	if err := s.startConsumers(); err != nil {
		return Result{}, err
	}
	start, before, first := time.Now(), s.Delivered(), s.ledger.issued.Load()
	_, err := s.send(func() (int64, int64) {
		for time.Since(start) < duration && s.ctx.Err() == nil {
			due := float64(s.ledger.issued.Load()-first)/rate <= time.Since(start).Seconds()
			if due && s.ledger.expected()-s.Delivered() < maxBacklog {
				return s.issue(int64(s.workload.Batch))
			}
			time.Sleep(5 * time.Millisecond)
		}
		return 0, 0
	})
	if err != nil {
		return Result{}, err
	}
	return s.await(start, before, s.ledger.expected())
}

// Take consumes until count more messages have arrived, or all that were sent.
func (s *Session) Take(count int64) (Result, error) {
	start, before := time.Now(), s.Delivered()
	if err := s.startConsumers(); err != nil {
		return Result{}, err
	}
	return s.await(start, before, min(before+count, s.ledger.expected()))
}

// Drain consumes until every message has arrived.
func (s *Session) Drain() (Result, error) { return s.Take(s.ledger.expected()) }

func (s *Session) await(start time.Time, before, goal int64) (Result, error) {
	for began := time.Now(); s.Delivered() < goal; time.Sleep(2 * time.Millisecond) {
		if err := context.Cause(s.ctx); err != nil {
			return Result{}, err
		}
		if min(time.Since(began), time.Since(s.ledger.lastArrival())) > patience {
			return Result{}, fmt.Errorf("%d of %d messages did not arrive", goal-s.Delivered(), goal)
		}
	}
	return Result{s.Delivered() - before, s.ledger.lastArrival().Sub(start)}, nil
}

// Finish checks that every message arrives, and that the queue holds nothing afterwards.
func (s *Session) Finish() error {
	if _, err := s.Drain(); err != nil {
		return err
	}
	if err := s.StopConsumers(); err != nil {
		return err
	}
	counter, ok := s.queue.(Counter)
	if !ok {
		return nil
	}
	// Brokers hand out again what they had pushed to a consumer that has stopped. These do not.
	if repeats := s.ledger.repeats.Load(); repeats > 0 {
		return fmt.Errorf("%d messages arrived twice", repeats)
	}
	return AwaitAcks(s.ctx, counter)
}

// AwaitAcks fails unless a queue soon holds nothing.
func AwaitAcks(ctx context.Context, counter Counter) error {
	for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		left, err := counter.Unfinished(ctx)
		if err != nil || left == 0 {
			return err
		}
		if time.Since(began) > patience {
			return fmt.Errorf("%d messages were never acked", left)
		}
	}
}
