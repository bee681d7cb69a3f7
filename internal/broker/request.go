package broker

import (
	"cmp"
	"context"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/memory"
)

// Replies is the response to a Request.
type Replies struct {
	Sent     []core.Sent
	Messages []*core.Message
	Complete bool
}

// Request sends messages that name a new temporary queue as their reply_to, and
// gathers that many replies from it within wait. Any that come later are dropped.
// The caller releases room once it has written them.
func (b *Broker) Request(ctx context.Context, send core.Send, caller string, replies int, wait time.Duration, room *memory.Reservation) (r Replies, err error) {
	deadline := time.Now().Add(wait)
	if replies == 0 && send.Destination.Kind() == core.Topic {
		return r, core.Errorf(core.Invalid, "replies is needed on a topic: say how many replies to wait for")
	}
	for i, m := range send.Messages {
		if m.ReplyTo != "" {
			return r, core.Errorf(core.Invalid, "messages[%d]: request sets reply_to itself; leave it out, or use send", i)
		}
	}
	queue, err := b.config.Catalog.CreateReplyQueue(ctx, caller)
	if err != nil {
		return r, err
	}
	defer func() {
		b.forget(queue)
		// If this fails, the queue's idle timeout deletes it.
		_ = b.config.Catalog.DeleteReplyQueue(context.WithoutCancel(ctx), queue)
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

	// Nobody can reply to a message that was not stored. A duplicate's first copy names another queue.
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
	c := Consumer{Source: queue, Caller: caller, Lease: 2 * core.MaxWait, Memory: room, unflushed: true, patient: true, unlisted: true}
	r.Messages, err = b.gather(ctx, c, awaited, deadline)
	// The messages have been sent, which a transient failure must not hide.
	if code := core.CodeOf(err); code != "" && code != core.Unavailable {
		return r, err
	}
	for _, m := range r.Messages {
		m.Receipt, m.LeaseExpiresAt = core.Receipt{}, time.Time{}
	}
	r.Complete = len(r.Messages) == cmp.Or(replies, len(send.Messages))
	return r, nil
}

// gather returns the replies that come by the deadline, even with an error. Once
// they are too large to be outside the memory budget, it only leases them, and
// loads them at the end. So it holds no part of the budget while it waits.
func (b *Broker) gather(ctx context.Context, c Consumer, awaited int, deadline time.Time) (messages []*core.Message, err error) {
	var unloaded answer
	load := func() error {
		h, err := b.collect(ctx, c, unloaded)
		messages, unloaded = append(messages, messagesOf(h.deliveries)...), answer{}
		return err
	}
	for bytes := 0; err == nil && awaited > 0 && bytes < core.MaxResponseBytes; {
		var a answer
		a, err = b.await(ctx, c, awaited, time.Until(deadline), nil)
		if a.void() {
			continue
		}
		if err = cmp.Or(err, a.err); len(a.deliveries) == 0 {
			break
		}
		awaited, bytes = awaited-len(a.deliveries), bytes+memoryFor(a.deliveries)
		unloaded.source, unloaded.deliveries = a.source, append(unloaded.deliveries, a.deliveries...)
		if bytes <= memory.FreeBytes {
			err = load()
		}
	}
	err = cmp.Or(err, load())
	return messages, err
}
