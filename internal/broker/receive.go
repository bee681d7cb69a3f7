package broker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// Batch is the response to a Receive.
type Batch struct {
	Messages  []*core.Message
	Problems  []*core.Error // failures of the consumer's own plugins
	Throttled bool          // it is empty, and the source's max_rate may be the reason
}

// Receive returns up to limit messages as soon as there is one, or none after wait.
// It looks over the whole source at least once, however long that takes.
func (b *Broker) Receive(ctx context.Context, c Consumer, limit int, wait time.Duration) (batch Batch, err error) {
	if err := c.check(); err != nil {
		return batch, err
	}
	if c.AckMode == core.AckDupsOK {
		return batch, core.Errorf(core.Invalid, "ack_mode dups_ok is for streams only; use client or at_most_once")
	}
	disconnect, err := b.connect(ctx, &c)
	if err != nil {
		return batch, err
	}
	defer disconnect()
	deadline := time.Now().Add(wait)
	for {
		var a answer
		if len(c.Follow) > 0 {
			a, err = b.follow(ctx, c, limit, deadline)
		} else {
			a, err = b.await(ctx, c, limit, time.Until(deadline), nil)
		}
		if a.void() {
			continue
		}
		if err != nil {
			return batch, err
		}
		h, err := b.collect(ctx, c, a)
		for _, problem := range h.problems {
			batch.Problems = chain.AddProblem(batch.Problems, problem)
		}
		// Messages that the plugins stopped are no answer, unless they may come straight back.
		nothing := len(a.deliveries)+len(a.problems) == 0
		if err != nil || nothing || len(h.deliveries) > 0 || (h.failures && time.Until(deadline) < -time.Second) {
			batch.Messages, batch.Throttled = messagesOf(h.deliveries), a.throttled
			return batch, err
		}
	}
}

// AckAndReceive is Ack and then Receive, and acks nothing if the receive is bound to
// be refused. Where it can, it does both at once, so that the consumer is waiting
// when the next send comes.
func (b *Broker) AckAndReceive(ctx context.Context, c Consumer, receipts []core.Receipt, limit int, wait time.Duration) (codes []core.Code, batch Batch, err error) {
	if len(receipts) > 0 {
		if err := b.Check(ctx, c); err != nil {
			return nil, batch, err
		}
	}
	// One that takes single messages, or will not wait, must see what its ack sets free.
	if len(receipts) == 0 || limit == 1 || wait == 0 || c.AckMode == core.AckAtMostOnce || !b.flowing(c) {
		if codes, err = b.Ack(ctx, receipts); err == nil {
			batch, err = b.Receive(ctx, c, limit, wait)
		}
		return codes, batch, err
	}
	b.use(receipts)
	// The ack has the goroutine, so that the consumer is usually waiting by the time that the ack starts a batch.
	acking, receiving := errgroup.WithContext(ctx)
	acking.Go(func() (err error) {
		codes, err = b.settle(ctx, pgstore.Ack, receipts)
		return err
	})
	batch, err = b.Receive(receiving, c, limit, wait)
	if err = cmp.Or(acking.Wait(), err); err != nil {
		b.Release(batch.Messages)
		return nil, Batch{}, err
	}
	return codes, batch, nil
}

// flowing reports whether c's claim would go with its queue's sends, and a claim has just
// taken messages that way. Only then may a receive start before its own ack has committed.
//
// The risk is a lease that has lapsed: the receive could be handed the very message that
// it is acking. On a busy queue another consumer would have taken that message anyway.
func (b *Broker) flowing(c Consumer) bool {
	const justNow = 50 * time.Millisecond
	s := b.cachedSource(c.Source)
	if s == nil || c.Selector != nil || len(c.Plugins)+len(c.Follow) > 0 || c.PerGroup > 1 {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[anyMessage]
	return g.takesNew() && time.Since(g.servedAt) < justNow
}

// void reports whether the waiter must ask again, since its source has been deleted or has new terms.
func (a answer) void() bool { return errors.Is(a.err, errGone) || errors.Is(a.err, errNewTerms) }

// await waits for ready messages. sooner, which may be nil, ends the wait early.
func (b *Broker) await(ctx context.Context, c Consumer, limit int, wait time.Duration, sooner <-chan struct{}) (answer, error) {
	s, err := b.admit(ctx, c)
	if err != nil {
		return answer{}, err
	}
	defer b.presence.enter(s.id, c)()
	// A push settles each message on its own, however many it takes.
	w, err := s.ask(ctx, c, pgstore.Share{Max: limit, Together: limit > 1 && c.Kind != core.ByPush})
	if err != nil {
		return answer{}, err
	}
	if wait > 0 {
		defer time.AfterFunc(wait, w.expire).Stop()
	} else {
		w.expire()
	}
	for {
		select {
		case a := <-w.answer:
			a.throttled = len(a.deliveries) == 0 && w.throttled()
			return a, nil
		case <-sooner:
			sooner = nil
			w.expire()
			continue
		case <-c.lost:
			err = c.Connection.Lost()
		case <-ctx.Done():
			err = ctx.Err()
		case <-b.draining.Done():
		}
		w.leave()
		return answer{}, err
	}
}
