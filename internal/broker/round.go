package broker

import (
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
			r = roundOf(t.claim, claimed)
		}
	}
	if err == nil && r.status == pgstore.Stale {
		r.more, err = true, l.line.refresh()
	}
	return r, err
}

// roundOf completes a claim for any messages.
func roundOf(claim pgstore.Claim, claimed pgstore.Claimed) round {
	return round{
		cursor:   claimed.Cursor,
		status:   claimed.Status,
		caughtUp: claimed.Status == pgstore.Serving,
		more:     claimed.LeftOver && !claimed.Spent && len(claimed.Leases) > 0,
		held:     claimed.LeftOver,
		taken:    deliveriesOf(claim, claimed.Leases, nil),
	}
}

// deliveriesOf sorts leases by taker. judged has the results of plugins that ran before the claim, if any did.
func deliveriesOf(claim pgstore.Claim, leases []pgstore.Lease, judged map[core.MessageID]chain.Result) [][]delivery {
	if len(leases) == 0 {
		return nil
	}
	taken := make([][]delivery, len(claim.Takers))
	for _, lease := range leases {
		d := delivery{lease: lease, seq: claim.Takers[lease.Taker].Seq}
		d.Result, d.judged = judged[lease.Receipt.MessageID]
		claim.Takers[lease.Taker].Seq++
		taken[lease.Taker] = append(taken[lease.Taker], d)
	}
	return taken
}
