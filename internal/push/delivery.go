package push

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

const maxSetAside = 10 * time.Minute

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
	defer time.AfterFunc(d.lease/3, d.extend).Stop()
	defer d.settled.Store(true)

	result := d.call()
	d.tell(result)
	if result.outcome == acked && result.reply == nil && d.runner.freeEarly(2*d.grant.Slots) {
		defer d.runner.acked()
	} else {
		defer d.runner.free()
	}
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

// settle outlasts a short absence of the database, which spares the service a
// second call. A repeat is safe: the receipt works once.
func (d *delivery) settle(r result) (err error) {
	ctx, b, receipts := context.Background(), d.runner.config.Broker, []core.Receipt{d.message.Receipt}
	setAside := d.setAside(r)
	for giveUp := time.Now().Add(d.lease); ; {
		switch {
		case r.reply != nil:
			send := core.Send{Destination: d.message.ReplyTo, Messages: []*core.Message{r.reply}}
			_, err = b.Commit(ctx, core.Transaction{Acks: receipts, Sends: []core.Send{send}})
		case r.outcome == acked:
			_, err = b.Ack(ctx, receipts)
		case r.outcome == failed:
			_, err = b.Nack(ctx, receipts, core.Nack{Reason: r.reason, DelayMillis: new(r.retryAfter.Milliseconds()), NoSooner: true})
		default:
			_, err = b.Nack(ctx, receipts, core.Nack{Release: true, SetAside: setAside})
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

// setAside lets other messages past one that gets a 429 twice running, or the third 429 without a success,
// since the service may be refusing just that one. It waits for as long as it has lived, so its tries grow
// further apart although none is counted, and for several of the push's pauses, or it would be first again.
func (d *delivery) setAside(r result) time.Duration {
	id := int64(d.message.ID)
	if r.outcome != throttled || (d.runner.lastThrottled.Swap(id) != id && d.grant.Misses < 2) {
		return 0
	}
	return max(min(time.Since(d.message.Timestamp), maxSetAside), 2*r.retryAfter, 2*time.Second<<min(d.grant.Misses, 5))
}

func passing(err error) bool {
	code := core.CodeOf(err)
	return code == core.Unavailable || code == core.OutcomeUnknown
}
