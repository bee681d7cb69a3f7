package push

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// delivery is one leased message in one slot.
type delivery struct {
	runner  *runner
	grant   *pgstore.Grant
	startBy time.Time
	lease   time.Duration
	message *core.Message
	large   *largeBody // nil if the message is outside the memory budget
	settled atomic.Bool
}

func (d *delivery) run() {
	defer d.runner.free()
	defer time.AfterFunc(d.lease/3, d.extend).Stop()
	defer d.settled.Store(true)

	result := d.call()
	d.tell(result)
	err := d.settle(result)
	if refusal, ok := errors.AsType[*core.Error](err); ok && result.reply != nil && !passing(err) && refusal.Code != core.LeaseLost {
		result = failure("the reply could not be sent: %s", refusal.Detail)
		d.tell(result)
		err = d.settle(result)
	}
	if err != nil && core.CodeOf(err) != core.LeaseLost {
		d.runner.config.Log.Warn("could not settle a pushed message, which comes back when its lease ends",
			"source", d.grant.Path, "id", d.message.ID, "error", err)
	}
}

// extend keeps the lease until the message is settled or the lease is lost.
func (d *delivery) extend() {
	if d.settled.Load() {
		return
	}
	codes, err := d.runner.config.Broker.Extend(d.runner.closing, []core.Receipt{d.message.Receipt}, d.lease)
	if err != nil {
		time.AfterFunc(min(d.lease/10, retryAfter), d.extend)
	} else if codes[0] == "" {
		time.AfterFunc(d.lease/3, d.extend)
	}
}

// tell comes before the message is handed back, so that it is not tried again at once.
func (d *delivery) tell(r result) {
	news := pgstore.PushReport{Revision: d.grant.Revision, Error: r.reason}
	switch {
	case r.outcome == abandoned:
	case r.outcome == gone:
		news.State = core.PushPaused
	case r.outcome == unreachable:
		news.State = core.PushUnreachable
	case d.grant.State == core.PushUnreachable:
		news.State = core.PushActive
	}
	if news.State != "" || news.Error != "" {
		d.runner.note(news)
	}
}

// settle outlasts a short absence of the database, which spares the service a
// second call. A repeat is safe: the receipt works once.
func (d *delivery) settle(r result) (err error) {
	ctx, b, receipts := context.Background(), d.runner.config.Broker, []core.Receipt{d.message.Receipt}
	for giveUp := time.Now().Add(d.lease); ; {
		switch {
		case r.reply != nil:
			send := core.Send{Destination: d.message.ReplyTo, Messages: []*core.Message{r.reply}}
			_, err = b.Commit(ctx, core.Transaction{Acks: receipts, Sends: []core.Send{send}})
		case r.outcome == acked:
			_, err = b.Ack(ctx, receipts)
		case r.outcome == failed:
			_, err = b.Nack(ctx, receipts, core.Nack{Reason: r.reason, DelayMillis: r.delayMillis})
		default:
			_, err = b.Nack(ctx, receipts, core.Nack{Release: true})
		}
		if !passing(err) || time.Now().After(giveUp) {
			return err
		}
		select {
		case <-time.After(renewEvery):
		case <-d.runner.closing.Done():
			return err
		}
	}
}

func passing(err error) bool {
	code := core.CodeOf(err)
	return code == core.Unavailable || code == core.OutcomeUnknown
}
