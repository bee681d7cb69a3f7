package pgstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// maxSharedCost is the highest FanOutCost of a topic whose sends may share a batch with others'.
const maxSharedCost = 16

// Committed is what became of one transaction of a batch. At most one of the first four is set.
type Committed struct {
	Sent   []core.Sent
	Err    error
	Repeat bool      // its Idempotency-Key was known, so Sent is the first call's
	Busy   bool      // another transaction has one of its keys or receipts, so try again
	Costly core.Path // it sends to this topic, which needs a batch of its own

	Promotions Promotions
}

// FanOutCost is the most work that one message to a destination can make, counted in deliveries.
func (e *Engine) FanOutCost(ctx context.Context, destination core.Path) (int, error) {
	cost := 1
	err := e.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT cost FROM postern_store.destinations d, fn.fan_out_cost(d.id, NULL) WHERE d.path = $1`, destination), &cost)
	})
	return cost, err
}

// sendBatch is the sends of a Batch, as fn.apply takes them. Most are simple: they have
// one destination and at most an Idempotency-Key, and fn.apply decides them. The
// conditional ones are decided beforehand (see conditional.go).
type sendBatch struct {
	transactions []*core.Transaction
	committed    []Committed
	simple       []int // these two index transactions
	conditional  []int

	sends          []send
	messages       []*core.Message
	pathIndexes    map[core.Path]int
	columns        sendColumns
	messageColumns messageColumns

	// From fn.apply, or from the look that conditional sends need.
	ids            []int64 // for each message
	now            time.Time
	statuses       []string // for each send
	destinationIDs []pgtype.Int8
	refusals       []pgtype.Text
	ttls           []pgtype.Int8
}

// send is a range of a sendBatch's messages that one transaction has for one destination.
type send struct{ transaction, destination, first, end int }

// sendColumns is the twin of fn.send_columns.
type sendColumns struct {
	paths                      []string
	destinations, firsts       []int32
	keys                       sparse[key]
	fingerprints, leastWindows sparse[int64]
	validated, maxCost         int
	maxFanOut                  *int
}

func (c *sendColumns) arguments() []any {
	if c.destinations == nil {
		return make([]any, 9)
	}
	return []any{c.paths, c.destinations, c.firsts, c.keys, c.fingerprints, c.leastWindows, c.validated, c.maxCost, c.maxFanOut}
}

func (s *sendBatch) targets() []any {
	return []any{&s.ids, (*zeronull.Timestamptz)(&s.now), &s.statuses, &s.destinationIDs, &s.refusals, &s.ttls}
}

func newSendBatch(transactions []*core.Transaction, cost int, allConditional bool) *sendBatch {
	s := &sendBatch{transactions: transactions, committed: make([]Committed, len(transactions)), pathIndexes: map[core.Path]int{}}
	s.columns.firsts = []int32{1}
	keys, total, totalBytes := map[key]bool{}, 0, 0
	for i, t := range transactions {
		if t.Idempotency != nil {
			// A transaction cannot lock a key against itself, so a repeat waits for the next batch.
			k := idempotencyKey(t.Idempotency)
			if s.committed[i].Busy = keys[k]; keys[k] {
				continue
			}
			keys[k] = true
		}
		if allConditional || t.Conditional() {
			s.conditional = append(s.conditional, i)
		} else {
			s.simple = append(s.simple, i)
		}
		messages, bytes := t.Size()
		total, totalBytes = total+messages, totalBytes+bytes
	}
	// A claim can lease a queue's new messages only if they stand side by side.
	slices.SortStableFunc(s.simple, func(a, b int) int {
		return cmp.Compare(transactions[a].Sends[0].Destination, transactions[b].Sends[0].Destination)
	})
	s.messages = make([]*core.Message, 0, total)
	s.messageColumns.grow(total, totalBytes)
	// A topic may have grown a little since its cost was found.
	if s.columns.maxCost = max(maxSharedCost, cost+cost/4); total*s.columns.maxCost > core.MaxFanOut {
		s.columns.maxFanOut = new(core.MaxFanOut)
	}
	return s
}

// prepare fills in the columns.
func (s *sendBatch) prepare(tx *db.Tx) error {
	if s.conditional != nil {
		if err := s.decideConditional(tx); err != nil {
			return err
		}
	}
	for _, i := range s.simple {
		t := s.transactions[i]
		if t.Idempotency != nil {
			s.columns.keys.set(len(s.sends), idempotencyKey(t.Idempotency))
			s.columns.fingerprints.set(len(s.sends), t.Idempotency.Fingerprint)
			if window := t.Idempotency.DedupWindow; window > 0 {
				s.columns.leastWindows.set(len(s.sends), window.Milliseconds())
			}
		}
		s.add(i, t.Sends[0].Destination, t.Sends[0].Messages)
	}
	if s.ids != nil {
		s.ids = s.ids[:len(s.messages)]
	}
	return nil
}

// pathIndex returns a destination's index among the batch's distinct ones.
func (s *sendBatch) pathIndex(path core.Path) int {
	n, ok := s.pathIndexes[path]
	if !ok {
		n = len(s.columns.paths)
		s.pathIndexes[path], s.columns.paths = n, append(s.columns.paths, string(path))
	}
	return n
}

func (s *sendBatch) add(transaction int, to core.Path, messages []*core.Message) {
	added := send{transaction, s.pathIndex(to), len(s.messages), len(s.messages) + len(messages)}
	s.sends, s.messages = append(s.sends, added), append(s.messages, messages...)
	s.columns.destinations = append(s.columns.destinations, int32(added.destination+1))
	s.columns.firsts = append(s.columns.firsts, int32(added.end+1))
	for _, m := range messages {
		s.messageColumns.add(m)
	}
}

// leasable returns the range of a queue's messages if they could be leased as they are
// stored: they would be handed out at once and in their order, and fit into a response
// beside what a claim may take. Otherwise the range is empty.
func (s *sendBatch) leasable(queue core.Path) (first, end int) {
	const maxBytes = 4 << 20
	n, sent := s.pathIndexes[queue]
	if !sent {
		return 0, 0
	}
	for _, send := range s.sends {
		switch {
		case send.destination != n:
		case first == end:
			first, end = send.first, send.end
		case send.first == end:
			end = send.end
		default:
			return 0, 0
		}
	}
	bytes := 0
	for i, m := range s.messages[first:end] {
		if bytes += int(s.messageColumns.sizes[first+i]); bytes > maxBytes || m.Priority != s.messages[first].Priority || m.GroupID != "" ||
			m.Delayed() || !m.ExpiresAt.IsZero() {
			return 0, 0
		}
	}
	return first, end
}

// results also returns the indexes of the simple sends that fn.apply could not decide.
func (s *sendBatch) results() (committed []Committed, undecided []int) {
	for n := s.columns.validated; n < len(s.sends); n++ {
		send := s.sends[n]
		c, path := &s.committed[send.transaction], core.Path(s.columns.paths[send.destination])
		missing := s.statuses[n] == "missing"
		switch {
		case s.statuses[n] == "used", missing && path.Temporary() && s.transactions[send.transaction].Idempotency != nil:
			undecided = append(undecided, send.transaction)
		case s.statuses[n] == "costly":
			c.Costly = path
		case s.statuses[n] == "refused":
			c.Err = transientError(core.QuotaExceeded, s.refusals[send.destination].String)
		case missing && !path.Temporary():
			c.Err = path.NotFound()
		default: // a late reply to a temporary destination is dropped
			c.Sent = make([]core.Sent, send.end-send.first)
			for i := range c.Sent {
				c.Sent[i] = core.Sent{ID: core.MessageID(s.ids[send.first+i]), Timestamp: s.now, Dropped: missing}
			}
		}
	}
	s.markExpiringFirst()
	return s.committed, undecided
}

func (s *sendBatch) markExpiringFirst() {
	for n, send := range s.sends {
		sent := s.committed[send.transaction].Sent
		for i := send.first; i < send.end && s.statuses[n] == "stored"; i++ {
			m := s.messages[i]
			if !m.Delayed() && m.ExpiresAt.IsZero() {
				continue
			}
			expiry := s.expiry(send, m)
			if !expiry.IsZero() && expiry.Sub(s.now) <= max(time.Duration(m.DelayMillis)*time.Millisecond, m.DeliverAt.Sub(s.now)) {
				sent[slices.IndexFunc(sent, func(one core.Sent) bool { return int64(one.ID) == s.ids[i] })].ExpiresFirst = true
			}
		}
	}
}

// expiry is zero for a message that never expires.
func (s *sendBatch) expiry(send send, m *core.Message) time.Time {
	if ttl := *cmp.Or(m.TTLMillis, &s.ttls[send.destination].Int64); ttl > 0 && m.ExpiresAt.IsZero() {
		return s.now.Add(time.Duration(ttl) * time.Millisecond)
	}
	return m.ExpiresAt
}

// completeStored fills in the messages that have been stored and are due, as a read would
// find them, and returns them. Their senders have no further use for them.
func (s *sendBatch) completeStored() []*core.Message {
	stored := make([]*core.Message, 0, len(s.messages))
	for n, send := range s.sends {
		for i := send.first; i < send.end && s.statuses[n] == "stored"; i++ {
			if s.messages[i].Delayed() {
				continue
			}
			m := s.messages[i]
			stored = append(stored, m)
			m.ID, m.Destination, m.Timestamp = core.MessageID(s.ids[i]), core.Path(s.columns.paths[send.destination]), s.now
			m.ExpiresAt = s.expiry(send, m)
			if m.CorrelateToSelf && m.CorrelationID == "" {
				m.CorrelationID = m.ID.String()
			}
		}
	}
	return stored
}

// groupedDestinations returns the ids of the destinations to which t has sent grouped messages.
func (s *sendBatch) groupedDestinations(t *core.Transaction) (ids []int64) {
	for _, send := range t.Sends {
		n, sent := s.pathIndexes[send.Destination]
		if sent && n < len(s.destinationIDs) && slices.ContainsFunc(send.Messages, func(m *core.Message) bool { return m.GroupID != "" }) {
			ids = append(ids, s.destinationIDs[n].Int64)
		}
	}
	return ids
}
