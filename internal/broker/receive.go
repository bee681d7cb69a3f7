package broker

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// Batch is the answer to a Receive.
type Batch struct {
	Messages []*core.Message
	Problems []*core.Error // failures of the consumer's own plugins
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
	deadline := time.Now().Add(wait)
	for {
		a, err := b.await(ctx, c, limit, time.Until(deadline))
		if errors.Is(a.err, errGone) {
			continue
		}
		if err != nil {
			return batch, err
		}
		h, err := b.collect(ctx, c, a)
		for _, problem := range h.problems {
			batch.Problems = addProblem(batch.Problems, problem)
		}
		// Messages that the plugins stopped are no answer, unless they may come straight back.
		nothing := len(a.deliveries)+len(a.problems) == 0
		if err != nil || nothing || len(h.deliveries) > 0 || (h.failures && time.Until(deadline) < -time.Second) {
			batch.Messages = messagesOf(h.deliveries)
			return batch, err
		}
	}
}

func (b *Broker) await(ctx context.Context, c Consumer, limit int, wait time.Duration) (answer, error) {
	l, err := b.line(ctx, c.Source)
	if err == nil {
		err = b.prepare(ctx, l.source.Load(), c)
	}
	if err != nil {
		return answer{}, err
	}
	w, err := l.ask(ctx, c, pgstore.Taker{Max: limit})
	if err != nil {
		return answer{}, err
	}
	if wait > 0 {
		defer time.AfterFunc(wait, w.expire).Stop()
	} else {
		w.expire()
	}
	select {
	case a := <-w.answer:
		return a, nil
	case <-ctx.Done():
	case <-b.draining.Done():
	}
	w.leave()
	return answer{}, ctx.Err()
}
