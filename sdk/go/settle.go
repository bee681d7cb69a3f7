package postern

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postern/postern/sdk/go/api"
)

// settlement is what is done to some receipts. Calls with equal settlements can share a request.
type settlement struct {
	verb string // ack, nack or extend

	// These are for a nack.
	reason                       string
	delay                        time.Duration
	delayed, deadLetter, release bool

	// These are for an extension. It waits for any transaction that has one of its
	// receipts in postern.ack, so source keeps that from holding up other sources.
	source         string
	lease, timeout time.Duration
}

func redeliver(why string) settlement {
	return settlement{verb: "nack", reason: why, delayed: true}
}

func (s settlement) request(receipts []string) any {
	switch s.verb {
	case "ack":
		return api.AckRequest{Receipts: receipts}
	case "extend":
		return api.ExtendRequest{Receipts: receipts, LeaseMs: optional(millis(s.lease))}
	}
	nack := api.NackRequest{Receipts: receipts, Reason: optional(s.reason), DeadLetter: optional(s.deadLetter), Release: optional(s.release)}
	if s.delayed {
		nack.DelayMs = new(millis(s.delay))
	}
	return nack
}

// postSettlement returns, for each receipt, whether its lease was lost.
func (c *Connection) postSettlement(ctx context.Context, s settlement, receipts []string) ([]bool, error) {
	if s.timeout > 0 {
		ctx = withPolicy(ctx, policy{timeout: s.timeout, retryFor: s.timeout}) // by then the next extension has begun
	}
	var result api.SettleResult
	if err := c.post(ctx, s.verb, s.request(receipts), &result); err != nil {
		return nil, err
	}
	lost := make([]bool, len(receipts))
	for _, receipt := range lostIn(result.Failed) {
		if i := slices.Index(receipts, receipt); i >= 0 {
			lost[i] = true
		}
	}
	return lost, nil
}

// lostIn leaves out the receipts that have acked their messages already, which is what a retry is told.
func lostIn(failures []api.SettleFailure) (receipts []string) {
	for _, failed := range failures {
		if failed.Code != api.SettleGone {
			receipts = append(receipts, failed.Receipt)
		}
	}
	return receipts
}

// settle returns the receipts whose leases were lost.
func (c *Connection) settle(ctx context.Context, s settlement, receipts []string) (lost []string, err error) {
	for chunk := range slices.Chunk(receipts, maxBatch) {
		results, err := c.settlements.do(ctx, s, chunk)
		if err != nil {
			return lost, err
		}
		for i, receipt := range chunk {
			if results[i] {
				lost = append(lost, receipt)
			}
		}
	}
	return lost, nil
}

func errLeaseLost(n int) error {
	return newError(api.CodeLeaseLost, nil, "%d of the messages had been handed out again or removed, so their work may be repeated", n)
}

func (c *Connection) ack(ctx context.Context, receipts []string) error {
	lost, err := c.settle(ctx, settlement{verb: "ack"}, receipts)
	if err == nil && len(lost) > 0 {
		return errLeaseLost(len(lost))
	}
	return err
}

// nack ignores lost leases, whose messages are back already.
func (c *Connection) nack(ctx context.Context, receipts []string, how settlement) error {
	_, err := c.settle(ctx, how, receipts)
	return err
}

// release hands back messages that the application never saw.
func (c *Connection) release(ctx context.Context, leases ...*lease) {
	c.warn(c.nack(context.WithoutCancel(ctx), drop(leases...), settlement{verb: "nack", release: true}))
}

// warn logs a failure to settle. The lease's end brings such a message back.
func (c *Connection) warn(err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		c.log.Warn("postern: cannot settle messages", "error", err)
	}
}
