package pgstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/core"
)

// codeBusy marks a receipt whose row another transaction holds. Callers never see it.
const codeBusy core.Code = "busy"

// action is the first three arguments of postern_store.settle.
type action struct {
	name   string
	millis pgtype.Int8
	reason string
}

type settlement struct {
	action
	receipts []core.Receipt
	codes    []core.Code
}

// Ack finishes deliveries. Like its relatives it returns a code for each
// receipt, which is empty if the receipt was settled.
func (s *Store) Ack(ctx context.Context, receipts []core.Receipt) ([]core.Code, error) {
	return s.settle(ctx, action{name: "ack"}, receipts)
}

// Filter finishes deliveries that their source's plugins turned down.
func (s *Store) Filter(ctx context.Context, receipts []core.Receipt) ([]core.Code, error) {
	return s.settle(ctx, action{name: "filter"}, receipts)
}

// Nack hands deliveries back.
func (s *Store) Nack(ctx context.Context, receipts []core.Receipt, nack core.Nack) ([]core.Code, error) {
	a := action{name: "nack", reason: cmp.Or(core.CleanText(nack.Reason), "nacked")}
	switch {
	case nack.Release && (nack.DeadLetter || (nack.DelayMillis != nil && *nack.DelayMillis != 0)):
		return nil, core.Errorf(core.Invalid, "release hands messages back at once, so it cannot go with dead_letter or delay_ms")
	case nack.Release:
		a = action{name: "release"}
	case nack.DeadLetter:
		a.name = "dead_letter"
	case nack.DelayMillis != nil:
		if err := core.CheckRange("delay_ms", *nack.DelayMillis, 0, core.MaxMillis); err != nil {
			return nil, err
		}
		a.millis = pgtype.Int8{Int64: *nack.DelayMillis, Valid: true}
	}
	return s.settle(ctx, a, receipts)
}

// Extend makes leases end after lease from now, or after their source's lease if that is 0.
func (s *Store) Extend(ctx context.Context, receipts []core.Receipt, lease time.Duration) ([]core.Code, error) {
	return s.settle(ctx, action{name: "extend", millis: pgtype.Int8{Int64: lease.Milliseconds(), Valid: lease > 0}}, receipts)
}

// settle tries again for the receipts whose rows were held. The holder may be an
// application's transaction, which a shared batch must not wait for.
func (s *Store) settle(ctx context.Context, a action, receipts []core.Receipt) ([]core.Code, error) {
	if len(receipts) == 0 {
		return nil, nil
	}
	var codes []core.Code
	pending := receipts
	busy, err := whileBusy(ctx, busyFor, func() (bool, error) {
		call := &settlement{action: a, receipts: pending}
		if err := s.settlements.do(call, len(pending), 0); err != nil {
			return false, err
		}
		if codes == nil {
			codes = call.codes
		} else {
			for i := range codes {
				if codes[i] == codeBusy {
					codes[i], call.codes = call.codes[0], call.codes[1:]
				}
			}
		}
		pending = nil
		for i, code := range codes {
			if code == codeBusy {
				pending = append(pending, receipts[i])
			}
		}
		return pending != nil, nil
	})
	if err == nil && busy {
		err = &core.Error{
			Code: core.OutcomeUnknown, RetryAfter: time.Second,
			Detail: "an open database transaction holds some of these deliveries, and the others were settled; repeat the call once it has ended",
		}
	}
	return codes, err
}

func (s *Store) runSettlements(calls []*settlement) error {
	type group struct {
		receipts []core.Receipt
		results  []*core.Code
		codes    []core.Code
	}
	groups := map[action]*group{}
	seen := make(map[core.Receipt]struct{}, len(calls[0].receipts))
	for _, call := range calls {
		g := groups[call.action]
		if g == nil {
			g = &group{}
			groups[call.action] = g
		}
		call.codes = make([]core.Code, len(call.receipts))
		for i, receipt := range call.receipts {
			// A repeat gets its answer from the next batch, when the first has committed.
			if _, repeated := seen[receipt]; repeated && receipt != (core.Receipt{}) && call.name != "extend" {
				call.codes[i] = codeBusy
				continue
			}
			seen[receipt] = struct{}{}
			g.receipts, g.results = append(g.receipts, receipt), append(g.results, &call.codes[i])
		}
	}
	ctx, cancel := s.batchContext(0)
	defer cancel()
	changes, err := s.commit(ctx, flushed, func(w *work) error {
		for a, g := range groups {
			scanRow(w.Queue(`SELECT postern_store.settle($4, $5, $6, $1, $2, $3)`,
				append(receiptColumns(g.receipts), a.name, a.millis, a.reason)...), &g.codes)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, g := range groups {
		for i, code := range g.codes {
			*g.results[i] = code
		}
	}
	changes.unawaited = !slices.ContainsFunc(calls, func(c *settlement) bool { return awaited(c.receipts) })
	s.act(changes)
	return nil
}

// receiptColumns returns the arrays of message ids, source ids and nonces.
func receiptColumns(receipts []core.Receipt) []any {
	n := len(receipts)
	numbers := make([]int64, 3*n)
	for i, r := range receipts {
		numbers[i], numbers[n+i], numbers[2*n+i] = int64(r.MessageID), r.SourceID, r.Nonce
	}
	return []any{numbers[:n], numbers[n : 2*n], numbers[2*n:]}
}

// SettleStream acks what a dups_ok stream handed out up to seq, and releases the rest.
func (s *Store) SettleStream(ctx context.Context, source *Source, stream, seq int64) error {
	return s.write(ctx, flushed, func(b *pgx.Batch) {
		b.Queue(`SELECT postern_store.settle_stream($1, $2, $3)`, source.ID, stream, seq)
	})
}

type leaseCheck struct {
	receipts []core.Receipt
	leased   []bool
}

// Leased reports, for each receipt, whether its lease still runs.
func (s *Store) Leased(receipts []core.Receipt) ([]bool, error) {
	call := &leaseCheck{receipts: receipts}
	err := s.leaseChecks.do(call, len(receipts), 0)
	return call.leased, err
}

func (s *Store) runLeaseChecks(calls []*leaseCheck) error {
	var receipts []core.Receipt
	for _, call := range calls {
		receipts = append(receipts, call.receipts...)
	}
	ctx, cancel := s.batchContext(0)
	defer cancel()
	var leased []bool
	err := s.read(ctx, func(b *pgx.Batch) {
		scanRow(b.Queue(`
			SELECT ARRAY(
				SELECT coalesce((SELECT d.nonce = r.nonce AND d.state = 'leased' FROM postern_store.deliveries d
					WHERE d.message_id = r.message_id AND d.source_id = r.source_id), false)
				FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) r (message_id, source_id, nonce))`,
			receiptColumns(receipts)...), &leased)
	})
	if err != nil {
		return err
	}
	for _, call := range calls {
		call.leased, leased = leased[:len(call.receipts)], leased[len(call.receipts):]
	}
	return nil
}
