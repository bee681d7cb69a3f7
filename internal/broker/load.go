package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/memory"
	"github.com/postern/postern/pgstore"
)

// memoryFor returns the memory that the deliveries' messages will take.
func memoryFor(deliveries []delivery) (bytes int) {
	for i := range deliveries {
		bytes += memory.Estimate(1, deliveries[i].lease.Size)
	}
	return bytes
}

// load reserves memory for the messages of h's deliveries, and then reads them.
// It runs in the consumer's goroutine, so that a wait for memory holds up no other.
func (b *Broker) load(ctx context.Context, c Consumer, source *pgstore.Source, h *handout) error {
	if !c.Memory.TryReserve(memoryFor(h.deliveries)) {
		if err := b.awaitMemory(ctx, c, h); err != nil {
			return err
		}
	}
	ids := make([]int64, 0, len(h.deliveries))
	for i := range h.deliveries {
		if d := &h.deliveries[i]; !d.judged {
			ids = append(ids, int64(d.lease.Receipt.MessageID))
		}
	}
	loaded, err := b.config.Messages.Load(b.closing, source, ids, memoryFor(h.deliveries))
	if err != nil {
		return err
	}
	found := h.deliveries[:0]
	for _, d := range h.deliveries {
		if !d.judged {
			d.Message, loaded = loaded[0], loaded[1:]
		}
		m := d.Message
		if m == nil {
			continue // deleted since the claim, with its delivery
		}
		m.Source, m.Receipt, m.DeliveryCount, m.LeaseExpiresAt = source.Path, d.lease.Receipt, d.lease.DeliveryCount, d.lease.Until
		if m.ExpiresAt.Before(d.lease.From) {
			m.ExpiresAt = time.Time{} // a redrive has lifted it
		}
		found = append(found, d)
	}
	h.deliveries = found
	return nil
}

// awaitMemory waits for room for h's deliveries. It renews their leases meanwhile,
// since one that lapsed would count as a failed delivery.
func (b *Broker) awaitMemory(ctx context.Context, c Consumer, h *handout) error {
	// Messages that were read for a filter must not stay in memory during the wait.
	for i := range h.deliveries {
		h.deliveries[i].Result, h.deliveries[i].judged = chain.Result{}, false
	}
	bytes, reserved := memoryFor(h.deliveries), make(chan error, 1)
	go func() {
		err := c.Memory.Reserve(ctx, bytes)
		for c.patient && errors.Is(err, memory.ErrFull) {
			err = c.Memory.Reserve(ctx, bytes)
		}
		reserved <- err
	}()
	length := h.deliveries[0].lease.Until.Sub(h.deliveries[0].lease.From)
	for renewedAt := time.Now(); ; {
		select {
		case err := <-reserved:
			return err
		case <-time.After(length / 3):
		}
		now := time.Now()
		codes, err := b.Extend(b.closing, leaseReceipts(h.deliveries), length)
		if err != nil {
			continue // the next try may still be in time
		}
		for i := range h.deliveries {
			lease := &h.deliveries[i].lease
			if lease.Until = lease.Until.Add(now.Sub(renewedAt)); codes[i] != "" {
				lease.Receipt = core.Receipt{}
			}
		}
		h.deliveries = slices.DeleteFunc(h.deliveries, func(d delivery) bool { return d.lease.Receipt == core.Receipt{} })
		renewedAt = now
	}
}

func leaseReceipts(deliveries []delivery) []core.Receipt {
	receipts := make([]core.Receipt, len(deliveries))
	for i := range deliveries {
		receipts[i] = deliveries[i].lease.Receipt
	}
	return receipts
}
