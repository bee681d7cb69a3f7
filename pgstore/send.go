package pgstore

import (
	"cmp"
	"context"
	"time"

	"github.com/postern/postern/internal/core"
)

// commit is one caller's transaction on its way through a batch.
type commit struct {
	*core.Transaction
	rows, bytes int

	sent []core.Sent
	err  error
	busy bool // another transaction holds one of its keys or deliveries
}

// Commit applies a transaction of checked messages, and says what became of each.
func (s *Store) Commit(ctx context.Context, t core.Transaction) ([]core.Sent, error) {
	c := &commit{Transaction: &t, rows: len(t.Acks)}
	guarded := len(t.Acks) > 0 || len(t.Sends) != 1 || t.Idempotency != nil
	sends := &s.unflushedSends
	for _, send := range t.Sends {
		for _, m := range send.Messages {
			c.rows++
			c.bytes += len(m.Body)
			guarded = guarded || m.DedupID != ""
			if !m.NonPersistent {
				sends = &s.flushedSends
			}
		}
	}
	if guarded {
		return s.commitGuarded(ctx, c)
	}
	if err := sends.do(c, c.rows, c.bytes); err != nil {
		return nil, err
	}
	return c.sent, c.err
}

// runSends stores plain sends, which need no decision from the gateway, in one round trip.
func (s *Store) runSends(calls []*commit, m mode) error {
	rows, bytes := map[core.Path]int{}, 0
	for _, c := range calls {
		rows[c.Sends[0].Destination] += c.rows
		bytes += c.bytes
	}
	var offers map[core.Path]*Offer
	if m == flushed {
		offers = s.askForOffers(rows, true)
	}
	// A destination with an offer has a statement of its own, and the rest share one.
	parcels := map[*Offer]*parcel{}
	for _, c := range calls {
		send := c.Sends[0]
		offer := offers[send.Destination]
		if parcels[offer] == nil {
			parcels[offer] = &parcel{offer: offer}
		}
		p := parcels[offer]
		p.calls = append(p.calls, c)
		p.add(p.to.add(send.Destination), send.Messages...)
	}
	ctx, cancel := s.batchContext(bytes)
	defer cancel()
	changes, err := s.commit(ctx, m, func(w *work) error {
		for _, p := range parcels {
			p.queueAdmitted(w.Batch)
		}
		return nil
	})
	for _, p := range parcels {
		if s.unpack(p, err); err == nil {
			p.answer()
		}
	}
	if err == nil {
		s.act(changes)
	}
	return err
}

// answer gives plain sends their results.
func (p *parcel) answer() {
	ids := p.ids
	for _, c := range p.calls {
		send := c.Sends[0]
		n := p.to.add(send.Destination)
		if c.err = cmp.Or(p.to.missing(n), p.to.refusal(n)); c.err == nil {
			c.sent = make([]core.Sent, len(send.Messages))
			for i := range c.sent {
				c.sent[i] = core.Sent{ID: core.MessageID(ids[i]), Timestamp: p.now, Dropped: p.to.ids[n] == nil}
			}
		}
		ids = ids[len(send.Messages):]
	}
}

// admission is a batch's distinct destinations, and what admit said of each.
type admission struct {
	index    map[core.Path]int
	paths    []string
	ids      []*int64
	refusals []*string
	windows  []*int64
	ttls     []*int64
}

func (a *admission) targets() []any { return []any{&a.ids, &a.refusals, &a.windows, &a.ttls} }

func (a *admission) add(path core.Path) int {
	n, ok := a.index[path]
	if !ok {
		if a.index == nil {
			a.index = map[core.Path]int{}
		}
		n = len(a.paths)
		a.index[path], a.paths = n, append(a.paths, string(path))
	}
	return n
}

// missing lets a temporary destination that has gone pass: its messages are dropped.
func (a *admission) missing(n int) error {
	if path := core.Path(a.paths[n]); a.ids[n] == nil && !path.Temporary() {
		return path.NotFound()
	}
	return nil
}

func (a *admission) refusal(n int) error {
	if a.refusals[n] == nil {
		return nil
	}
	return &core.Error{Code: core.QuotaExceeded, Detail: *a.refusals[n], RetryAfter: time.Second}
}
