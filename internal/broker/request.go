package broker

import (
	"cmp"
	"context"
	"time"

	"github.com/postern/postern/internal/core"
)

// Replies is the answer to a Request.
type Replies struct {
	Sent     []core.Sent
	Messages []*core.Message
	Complete bool
}

// Request sends messages that name a new temporary queue as their reply_to, and
// gathers up to replies answers from it within wait. Any that come later are dropped.
func (b *Broker) Request(ctx context.Context, send core.Send, caller string, replies int, wait time.Duration) (r Replies, err error) {
	deadline := time.Now().Add(wait)
	if replies == 0 && send.Destination.Kind() == core.Topic {
		return r, core.Errorf(core.Invalid, "replies is needed on a topic: say how many answers to wait for")
	}
	for i, m := range send.Messages {
		if m.ReplyTo != "" {
			return r, core.Errorf(core.Invalid, "messages[%d]: request sets reply_to itself; leave it out, or use send", i)
		}
	}
	queue, err := b.store.CreateReplyQueue(ctx, caller)
	if err != nil {
		return r, err
	}
	defer func() {
		b.forget(queue)
		// If this fails, the queue's idle timeout deletes it.
		_ = b.store.DeleteReplyQueue(context.WithoutCancel(ctx), queue)
	}()
	ttl := max(wait.Milliseconds(), 1)
	for _, m := range send.Messages {
		m.ReplyTo, m.CorrelateToSelf = queue, true
		if m.TTLMillis == nil {
			m.TTLMillis = &ttl
		}
	}
	if r.Sent, err = b.Commit(ctx, core.Transaction{Sends: []core.Send{send}}); err != nil {
		return r, err
	}

	// Nobody can answer a message that was not stored. A duplicate's first copy names another queue.
	stored := 0
	for _, sent := range r.Sent {
		if !sent.Duplicate && !sent.Dropped {
			stored++
		}
	}
	if stored == 0 {
		return r, nil
	}
	awaited := cmp.Or(replies, stored)

	// The replies are never acked: their leases outlast the queue.
	c := Consumer{Source: queue, Caller: caller, Lease: 2 * core.MaxWait, unflushed: true}
	for bytes := 0; len(r.Messages) < awaited && bytes < core.MaxAnswerBytes; {
		batch, err := b.Receive(ctx, c, awaited-len(r.Messages), time.Until(deadline))
		// The messages have been sent, which a passing failure must not hide.
		if code := core.CodeOf(err); len(batch.Messages) == 0 && (code == "" || code == core.Unavailable) {
			break
		} else if err != nil {
			return r, err
		}
		for _, m := range batch.Messages {
			m.Receipt, m.LeaseExpiresAt = core.Receipt{}, time.Time{}
			r.Messages, bytes = append(r.Messages, m), bytes+m.Footprint()
		}
	}
	r.Complete = len(r.Messages) == cmp.Or(replies, len(send.Messages))
	return r, nil
}
