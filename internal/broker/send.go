package broker

import (
	"context"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// Commit sends and acks, all or nothing, and says what became of each message.
func (b *Broker) Commit(ctx context.Context, t core.Transaction) ([]core.Sent, error) {
	b.use(t.Acks)
	sending := b.config.Telemetry.Sending(t.Sends)
	result, err := b.commit(ctx, &t)
	sending.End(result.Sent, err)
	if err != nil {
		return nil, err
	}
	result.Promotions.Wait(ctx)
	if !result.Repeat {
		b.throttle(ctx, t.Sends)
	}
	return result.Sent, nil
}

func (b *Broker) commit(ctx context.Context, t *core.Transaction) (result pgstore.Committed, err error) {
	patience := busyFor
	if t.Idempotency != nil && len(t.Acks) == 0 {
		patience = 2 * time.Second
	}
	for retries := (backoff{patience: patience}); ; {
		call := b.committers.add(&call{send: t})
		<-call.done
		switch result = call.committed; {
		case call.err != nil:
			return result, call.err
		case result.Costly != "":
			cost, err := b.config.Engine.FanOutCost(ctx, result.Costly)
			if err != nil {
				return result, err
			}
			b.committers.isolate(result.Costly, cost)
		case !result.Busy:
			return result, result.Err
		case retries.exhausted():
			return result, &core.Error{
				Code: core.Conflict, RetryAfter: time.Second,
				Detail: "a request or a database transaction with the same Idempotency-Key, dedup_id or receipt is still running; nothing was done, so try again",
			}
		default:
			if err := retries.wait(ctx); err != nil {
				return result, err
			}
		}
	}
}

// throttle is flow control: it delays the response to sends that have been committed.
// Nothing can fail any more, so every way out lets the response go.
func (b *Broker) throttle(ctx context.Context, sends []core.Send) {
	type delay struct {
		over   <-chan time.Time
		lifted <-chan struct{}
	}
	var delays []delay
	for _, send := range sends {
		if wait, lifted := b.config.Engine.Throttle(send.Destination, len(send.Messages)); wait > 0 {
			delays = append(delays, delay{time.After(wait), lifted})
		}
	}
	for _, d := range delays {
		select {
		case <-d.over:
		case <-d.lifted:
		case <-ctx.Done():
		case <-b.draining.Done():
		}
	}
}
