package pgstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Busy is the code of a receipt whose row another transaction has locked. Try it again.
const Busy core.Code = "busy"

// Action is a way to settle receipts: the first three arguments of fn.settle.
type Action struct {
	name   string
	millis pgtype.Int8
	reason string
}

// The actions that finish deliveries. Filter is for those that a source's plugins turned down.
var (
	Ack    = Action{name: "ack"}
	Filter = Action{name: "filter"}
)

// Nack is the action that hands deliveries back.
func Nack(nack core.Nack) (Action, error) {
	a := Action{name: "nack", reason: cmp.Or(core.CleanText(nack.Reason), "nacked")}
	switch {
	case nack.Release && nack.SetAside > 0:
		a = Action{name: "release", millis: pgtype.Int8{Int64: nack.SetAside.Milliseconds(), Valid: true}}
	case nack.Release && (nack.DeadLetter || (nack.DelayMillis != nil && *nack.DelayMillis != 0)):
		return a, core.Errorf(core.Invalid, "release hands messages back at once, so it cannot go with dead_letter or delay_ms")
	case nack.Release:
		a = Action{name: "release"}
	case nack.DeadLetter:
		a.name = "dead_letter"
	case nack.DelayMillis != nil:
		if a.millis = (pgtype.Int8{Int64: *nack.DelayMillis, Valid: true}); nack.NoSooner {
			a.name = "back_off"
		}
		return a, core.CheckRange("delay_ms", *nack.DelayMillis, 0, core.MaxMillis)
	}
	return a, nil
}

// Extend is the action that makes leases end after lease from now, or after their
// source's lease if that is 0.
func Extend(lease time.Duration) Action {
	return Action{name: "extend", millis: pgtype.Int8{Int64: lease.Milliseconds(), Valid: lease > 0}}
}

// MayForward reports whether the action can send dead letters, which is work of its own.
func (a Action) MayForward() bool {
	return a.name == "nack" || a.name == "back_off" || a.name == "dead_letter"
}

// Settlement is one call's action on some receipts.
type Settlement struct {
	Action
	Receipts []core.Receipt
}

// Settled is the result of a Settlement.
type Settled struct {
	Codes      []core.Code // for each receipt; empty if it was settled
	Promotions Promotions
}

// settlementBatch is the settlements of a Batch, with a statement for each action.
type settlementBatch struct {
	settled    []Settled
	statements map[Action]*settleStatement
}

type settleStatement struct {
	entries []settleEntry
	codes   []core.Code // from fn.settle
}

type settleEntry struct {
	receipt core.Receipt
	code    *core.Code
}

func queueSettlements(b *pgx.Batch, settlements []Settlement) *settlementBatch {
	s := &settlementBatch{settled: make([]Settled, len(settlements)), statements: map[Action]*settleStatement{}}
	var actions []Action // in the order of their first calls
	for i, call := range settlements {
		statement := s.statements[call.Action]
		if statement == nil {
			statement = &settleStatement{}
			s.statements[call.Action], actions = statement, append(actions, call.Action)
		}
		s.settled[i].Codes = make([]core.Code, len(call.Receipts))
		statement.entries = slices.Grow(statement.entries, len(call.Receipts))
		for n, receipt := range call.Receipts {
			statement.entries = append(statement.entries, settleEntry{receipt, &s.settled[i].Codes[n]})
		}
	}
	for _, a := range actions {
		statement := s.statements[a]
		receipts := statement.sort(a)
		db.ScanRow(b.Queue(`SELECT fn.settle($4, $5, $6, $1, $2, $3, $7)`,
			append(receiptColumns(receipts), a.name, a.millis, a.reason, stretches(receipts))...), &statement.codes)
	}
	return s
}

// sort puts the entries in the order that fn.settle wants, and returns their receipts. A
// repeated receipt is left out as Busy, to get its code when the first has committed.
func (s *settleStatement) sort(a Action) []core.Receipt {
	slices.SortStableFunc(s.entries, func(a, b settleEntry) int { return a.receipt.Compare(b.receipt) })
	all, receipts := s.entries, make([]core.Receipt, 0, len(s.entries))
	s.entries = s.entries[:0]
	for _, e := range all {
		if n := len(receipts); n > 0 && e.receipt == receipts[n-1] && e.receipt != (core.Receipt{}) && a.name != "extend" {
			*e.code = Busy
			continue
		}
		s.entries, receipts = append(s.entries, e), append(receipts, e.receipt)
	}
	return receipts
}

// stretches divides sorted receipts for fn.ack_runs, wherever no run can span the gap.
func stretches(receipts []core.Receipt) (starts []int32) {
	const blockLength = 1024 // see fn.block_of
	for i, r := range receipts {
		if i == 0 || r.SourceID != receipts[i-1].SourceID || uint64(r.MessageID-receipts[i-1].MessageID) >= blockLength {
			starts = append(starts, int32(i+1))
		}
	}
	return append(starts, int32(len(receipts)+1))
}

func (s *settlementBatch) results() []Settled {
	for _, statement := range s.statements {
		for i, code := range statement.codes {
			*statement.entries[i].code = code
		}
	}
	return s.settled
}

// receiptColumns returns the arrays of source ids, message ids and nonces.
func receiptColumns(receipts []core.Receipt) []any {
	n := len(receipts)
	numbers := make([]int64, 3*n)
	for i, r := range receipts {
		numbers[i], numbers[n+i], numbers[2*n+i] = r.SourceID, int64(r.MessageID), r.Nonce
	}
	return []any{numbers[:n], numbers[n : 2*n], numbers[2*n:]}
}

// SettleStream acks what a dups_ok stream handed out up to seq, and releases the rest.
func (e *Engine) SettleStream(ctx context.Context, source *Source, stream, seq int64) error {
	return e.write(ctx, db.Flushed, func(b *pgx.Batch) { b.Queue(`SELECT fn.settle_stream($1, $2, $3)`, source.ID, stream, seq) })
}

type leaseCheck struct {
	receipts []core.Receipt
	leased   []bool
	err      error
}

// Leased reports, for each receipt of a Windowed share, whether its lease still runs.
func (e *Engine) Leased(receipts []core.Receipt) ([]bool, error) {
	call := &leaseCheck{receipts: receipts}
	<-e.leaseChecks.Add(call, len(receipts), 0)
	return call.leased, call.err
}

func (e *Engine) checkLeases(calls []*leaseCheck) {
	var receipts []core.Receipt
	for _, call := range calls {
		receipts = append(receipts, call.receipts...)
	}
	ctx, cancel := db.WithPatience(e.db.Closing, batchTimeout)
	defer cancel()
	var leased []bool
	err := e.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`
			SELECT ARRAY(
				SELECT coalesce((SELECT d.nonce = r.nonce AND d.state = 'leased' FROM postern_store.deliveries d
					WHERE d.message_id = r.message_id AND d.source_id = r.source_id), false)
				FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) r (source_id, message_id, nonce))`,
			receiptColumns(receipts)...), &leased)
	})
	for _, call := range calls {
		if call.err = err; err == nil {
			call.leased, leased = leased[:len(call.receipts)], leased[len(call.receipts):]
		}
	}
}
