package broker

import (
	"time"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// look runs one round.
func (l *lane) look(t *turn) (r round, err error) {
	b := l.line.broker
	switch {
	case l.line.gone.Load():
		return r, errGone
	case l.choice != nil:
		r, err = l.choice.look(b, t.claim, t.forget)
	default:
		var claimed pgstore.Claimed
		if claimed, err = b.store.Claim(t.claim); err == nil {
			r, err = b.roundOf(t.claim, claimed)
		}
	}
	if err == nil && r.status == pgstore.Stale {
		r.more, err = true, l.line.refresh()
	}
	return r, err
}

// roundOf completes a claim for any messages.
func (b *Broker) roundOf(claim pgstore.Claim, claimed pgstore.Claimed) (_ round, err error) {
	r := round{
		cursor:   claimed.Cursor,
		status:   claimed.Status,
		caughtUp: claimed.Status == pgstore.Serving,
		more:     claimed.LeftOver && !claimed.Spent && len(claimed.Leases) > 0,
		held:     claimed.LeftOver,
	}
	r.taken, err = b.deliveries(claim, claimed.Leases, nil)
	return r, err
}

// deliveries gives leases their messages, by taker. The messages come from judged
// if that is set, and otherwise from the store.
func (b *Broker) deliveries(claim pgstore.Claim, leases []pgstore.Lease, judged map[core.MessageID]chain.Result) ([][]delivery, error) {
	if len(leases) == 0 {
		return nil, nil
	}
	var loaded []*core.Message
	if judged == nil {
		ids := make([]int64, len(leases))
		for i, lease := range leases {
			ids[i] = int64(lease.Receipt.MessageID)
		}
		var err error
		if loaded, err = b.store.Load(b.closing, claim.Source, ids); err != nil {
			unread := make([]*core.Message, len(leases))
			for i, lease := range leases {
				unread[i] = &core.Message{Receipt: lease.Receipt}
			}
			b.running.Go(func() { b.Release(unread) })
			return nil, err
		}
	}
	taken := make([][]delivery, len(claim.Takers))
	for i, lease := range leases {
		d := delivery{judged: judged != nil, seq: claim.Takers[lease.Taker].Seq, claimedAt: lease.From}
		claim.Takers[lease.Taker].Seq++
		if d.judged {
			d.Result = judged[lease.Receipt.MessageID]
		} else if d.Message = loaded[i]; d.Message == nil {
			continue // deleted since the claim, with its delivery
		}
		m := d.Message
		m.Source, m.Receipt, m.DeliveryCount, m.LeaseExpiresAt = claim.Source.Path, lease.Receipt, lease.DeliveryCount, lease.Until
		if m.ExpiresAt.Before(lease.From) {
			m.ExpiresAt = time.Time{} // a redrive has lifted it
		}
		taken[lease.Taker] = append(taken[lease.Taker], d)
	}
	return taken, nil
}
