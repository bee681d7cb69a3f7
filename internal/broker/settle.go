package broker

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// Ack finishes messages. Like Nack and Extend it returns a code for each
// receipt, which is empty if the receipt was settled.
func (b *Broker) Ack(ctx context.Context, receipts []core.Receipt) ([]core.Code, error) {
	b.use(receipts)
	return b.settle(ctx, pgstore.Ack, receipts)
}

// Nack hands messages back.
func (b *Broker) Nack(ctx context.Context, receipts []core.Receipt, nack core.Nack) ([]core.Code, error) {
	action, err := pgstore.Nack(nack)
	if err != nil {
		return nil, err
	}
	b.use(receipts)
	return b.settle(ctx, action, receipts)
}

// Extend makes leases end after lease from now, or after their source's lease if that is 0.
func (b *Broker) Extend(ctx context.Context, receipts []core.Receipt, lease time.Duration) ([]core.Code, error) {
	return b.settle(ctx, pgstore.Extend(lease), receipts)
}

// Release hands back messages that never reached their consumer, without
// counting a delivery. If that fails, their leases run out instead.
func (b *Broker) Release(messages []*core.Message) { b.release(receiptsOf(messages)) }

func (b *Broker) release(receipts []core.Receipt) {
	if _, err := b.Nack(context.Background(), receipts, core.Nack{Release: true}); err != nil {
		b.config.Log.Warn("could not release unread messages, which come back when their leases end", "error", err)
	}
}

func (b *Broker) releaseLater(deliveries []delivery) {
	if len(deliveries) > 0 {
		receipts := leaseReceipts(deliveries)
		b.running.Go(func() { b.release(receipts) })
	}
}

func receiptsOf(messages []*core.Message) []core.Receipt {
	receipts := make([]core.Receipt, 0, len(messages))
	for _, m := range messages {
		if m.Receipt != (core.Receipt{}) {
			receipts = append(receipts, m.Receipt)
		}
	}
	return receipts
}

func (b *Broker) settle(ctx context.Context, action pgstore.Action, receipts []core.Receipt) ([]core.Code, error) {
	if len(receipts) == 0 {
		return nil, nil
	}
	return b.awaitSettlement(ctx, b.startSettlement(action, receipts))
}

func (b *Broker) startSettlement(action pgstore.Action, receipts []core.Receipt) *call {
	return b.committers.add(&call{settlement: &pgstore.Settlement{Action: action, Receipts: receipts}})
}

// awaitSettlement tries again for the receipts whose rows were locked. The lock may be an
// application's, which a shared batch must not wait for.
func (b *Broker) awaitSettlement(ctx context.Context, first *call) ([]core.Code, error) {
	if <-first.done; first.err != nil {
		return nil, first.err
	}
	first.settled.Promotions.Wait(ctx)
	codes := first.settled.Codes
	for retries := (backoff{patience: busyFor}); slices.Contains(codes, pgstore.Busy); {
		if retries.exhausted() {
			return nil, &core.Error{
				Code: core.OutcomeUnknown, RetryAfter: time.Second,
				Detail: "an open database transaction holds some of these deliveries, and the others were settled; repeat the call once it has ended",
			}
		}
		if err := retries.wait(ctx); err != nil {
			return nil, err
		}
		var busy []int
		var receipts []core.Receipt
		for i, code := range codes {
			if code == pgstore.Busy {
				busy, receipts = append(busy, i), append(receipts, first.settlement.Receipts[i])
			}
		}
		again := b.startSettlement(first.settlement.Action, receipts)
		if <-again.done; again.err != nil {
			return nil, again.err
		}
		again.settled.Promotions.Wait(ctx)
		for n, i := range busy {
			codes[i] = again.settled.Codes[n]
		}
	}
	return codes, nil
}

// busyFor is how long a call waits for rows or keys that another transaction has locked.
const busyFor = 10 * time.Second

// backoff spaces out the tries of such a call, which holds no connection in between.
type backoff struct{ patience, waited, last time.Duration }

func (b *backoff) exhausted() bool { return b.waited > b.patience }

func (b *backoff) wait(ctx context.Context) error {
	b.last = min(max(2*b.last, time.Millisecond), 100*time.Millisecond)
	// Two calls that each have what the other wants must not retry in step.
	jittered := b.last/2 + rand.N(b.last)
	b.waited += jittered
	select {
	case <-time.After(jittered):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
