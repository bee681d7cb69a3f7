package pgstore

import (
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/batch"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/pgstore/internal/upkeep"
)

// Engine is the path of a message from its send to its ack.
type Engine struct {
	database
	messages    *Messages
	leaseChecks *batch.Batcher[*leaseCheck]
	throttles   *batch.Batcher[*throttled]
}

func newEngine(d database, messages *Messages) *Engine {
	e := &Engine{database: d, messages: messages}
	e.leaseChecks = batch.New(smallBatches, e.checkLeases)
	e.throttles = batch.New(smallBatches, e.reserveTimes)
	return e
}

var smallBatches = batch.Limits{Rows: 1000, Bytes: 1 << 20, Running: 2}

// batchTimeout keeps a dead connection from holding up a batch's callers for long.
const batchTimeout = 8 * time.Second

// Batch is the work of one transaction. It settles, then claims, then sends, and leases
// new messages to the claims that still want some.
type Batch struct {
	Settlements []Settlement
	Claims      []Claim
	Sends       []*core.Transaction

	// Cost is the FanOutCost of the topic that the batch is for, or 0 if the batch is
	// shared. Sends to topics that are much costlier are left out.
	Cost int
}

// Result has an entry for each entry of a Batch.
type Result struct {
	Settlements []Settled
	Claims      []Claimed
	Sends       []Committed
}

// Promotions is work that a commit has left behind. A caller who waits for it can then
// receive the next message of each group that it changed.
type Promotions = upkeep.Promotions

// OneCallsFault reports whether Apply has done nothing, for a reason that may lie with a
// single entry of the batch.
func OneCallsFault(err error) bool { return db.OneCallsFault(err) }

// Unavailable is the error for work that is known not to have happened.
func Unavailable(cause error) error { return db.Unavailable(cause) }

// Apply commits a batch. That takes one round trip, or two if a send is conditional. It
// passes over the rows and keys that an application's open transaction has locked. The
// exception is a dedup_id of a bulk load, for which see fn.first_use.
func (e *Engine) Apply(b Batch) (Result, error) {
	result, again, err := e.apply(b, false)
	if err != nil || again == nil {
		return result, err
	}
	// These sends are most likely retries, which need a closer look at their keys.
	retries := Batch{Cost: b.Cost}
	for _, i := range again {
		retries.Sends = append(retries.Sends, b.Sends[i])
	}
	second, _, err := e.apply(retries, true)
	for n, i := range again {
		if result.Sends[i] = (Committed{Err: err}); err == nil {
			result.Sends[i] = second.Sends[n]
		}
	}
	return result, nil
}

// apply returns the indexes of the sends that must be tried again as conditional ones.
func (e *Engine) apply(b Batch, allConditional bool) (result Result, again []int, err error) {
	var settlements *settlementBatch
	var sends *sendBatch
	var claims *claimBatch
	changes, err := e.db.Transact(e.db.Closing, b.mode(), func(tx *db.Tx) error {
		tx.Unawaited = !b.awaited()
		settlements, sends = queueSettlements(tx.Batch, b.Settlements), newSendBatch(b.Sends, b.Cost, allConditional)
		if err := sends.prepare(tx); err != nil {
			return err
		}
		if claims = newClaimBatch(b.Claims, sends); len(b.Claims)+len(sends.sends) > 0 {
			queueApply(tx, sends, claims)
		}
		return nil
	})
	if err != nil {
		return result, nil, err
	}
	for _, id := range claims.lost {
		e.db.Publish(Changes{Readied: []int64{-id}}) // in case the news has been missed; see EndedConnection
	}
	e.messages.recent.add(sends.completeStored())
	result = Result{Settlements: settlements.results(), Claims: claims.results()}
	result.Sends, again = sends.results()
	if changes.Grouped != nil {
		e.notePromotions(b, &result, sends, changes.Grouped)
	}
	return result, again, nil
}

// queueApply calls fn.apply. The four lists are in the order of their types' fields.
func queueApply(tx *db.Tx, s *sendBatch, c *claimBatch) {
	db.ScanRow(tx.Queue(`
		SELECT * FROM fn.apply(
			ROW($1, $2, $3, $4, $5, $6, $7, $8, $9)::fn.send_columns,
			ROW($10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32, $33, $34)::fn.message_columns,
			ROW($35, $36, $37, $38, $39, $40, $41, $42, $43, $44, $45, $46)::fn.claim_columns,
			ROW($47, $48, $49, $50, $51, $52, $53, $54, $55)::fn.share_columns,
			$56, $57, $58)`,
		slices.Concat(s.columns.arguments(), s.messageColumns.arguments(), c.columns.arguments(), c.shares.arguments(),
			[]any{c.nonces, s.ids, zeronull.Timestamptz(s.now)})...),
		append(s.targets(), c.targets()...)...)
}

// mode says what the batch's transaction needs: a flush, a timeout that grows with its work,
// and whether a failed commit may simply be tried again.
func (b Batch) mode() db.Mode {
	m := db.Mode{Confirms: len(b.Settlements)+len(b.Sends) > 0, Flush: len(b.Settlements) > 0, Timeout: batchTimeout}
	for _, c := range b.Claims {
		m.Flush = m.Flush || !c.Unflushed
	}
	for _, t := range b.Sends {
		messages, bytes := t.Size()
		m.Flush = m.Flush || t.Durable()
		m.Timeout += time.Duration(bytes)*time.Microsecond + time.Duration(min(messages*b.Cost, 5*core.MaxFanOut))*200*time.Microsecond
	}
	// If the first try did commit after all, it took only leases, which will run out.
	m.Repeatable = !m.Confirms && !m.Flush
	return m
}

func (b Batch) awaited() bool {
	awaited := func(receipts []core.Receipt) bool { return slices.ContainsFunc(receipts, core.Receipt.Awaited) }
	return slices.ContainsFunc(b.Settlements, func(s Settlement) bool { return awaited(s.Receipts) }) ||
		slices.ContainsFunc(b.Sends, func(t *core.Transaction) bool { return awaited(t.Acks) })
}

// notePromotions gives each call the promotions of its own sources, and no other's.
func (e *Engine) notePromotions(b Batch, result *Result, sends *sendBatch, grouped []db.Grouped) {
	pending := func(receipts []core.Receipt, destinations []int64) Promotions {
		return e.upkeep.Groups.Pending(slices.DeleteFunc(slices.Clone(grouped), func(g db.Grouped) bool {
			return !slices.Contains(destinations, g.Destination) &&
				!slices.ContainsFunc(receipts, func(r core.Receipt) bool { return r.SourceID == g.Source })
		}))
	}
	for i, s := range b.Settlements {
		if result.Settlements[i].Promotions = pending(s.Receipts, nil); s.MayForward() {
			result.Settlements[i].Promotions = e.upkeep.Groups.Pending(grouped)
		}
	}
	for i, t := range b.Sends {
		result.Sends[i].Promotions = pending(t.Acks, sends.groupedDestinations(t))
	}
}

func transientError(code core.Code, detail string) error {
	return &core.Error{Code: code, Detail: detail, RetryAfter: time.Second}
}
