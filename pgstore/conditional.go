package pgstore

import (
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// conditions is what the first round trip of a batch has locked and found. The gateway
// then decides each conditional transaction, and the second round trip writes those that
// passed, so one call's refusal never touches another.
type conditions struct {
	*sendBatch
	windows  []pgtype.Int8 // these two are for each path
	costs    []int
	keys     keyTable
	receipts map[core.Receipt]lockedRow
	acked    []pgtype.TID
}

type lockedRow struct {
	row  pgtype.TID
	code core.Code // empty if it is locked
}

func (s *sendBatch) decideConditional(tx *db.Tx) error {
	c := &conditions{sendBatch: s}
	if err := c.look(tx); err != nil {
		return err
	}
	for _, i := range s.conditional {
		s.committed[i] = c.decide(i)
	}
	s.columns.validated = len(s.sends)
	if len(c.acked) > 0 {
		tx.Queue(`SELECT fn.finish($1, 'acked')`, c.acked)
	}
	c.keys.queueInsert(tx.Batch)
	return nil
}

func (c *conditions) look(tx *db.Tx) error {
	var acks []core.Receipt
	for _, i := range c.conditional {
		t := c.transactions[i]
		acks = append(acks, t.Acks...)
		if t.Idempotency != nil {
			c.keys.want(idempotencyKey(t.Idempotency))
		}
		for _, send := range t.Sends {
			c.pathIndex(send.Destination)
			for _, m := range send.Messages {
				if t.Deduplicates(m) {
					c.keys.want(dedupKey(send.Destination, m.DedupID))
				}
			}
		}
	}
	// The ids are for the whole batch, simple sends included.
	db.ScanRow(tx.Queue(`
		SELECT ids, refusals, dedup_windows, costs, fn.next_message_ids($3), clock_timestamp() FROM fn.find_destinations($1, $2)`,
		c.columns.paths, c.columns.maxCost, cap(c.messages)), &c.destinationIDs, &c.refusals, &c.windows, &c.costs, &c.ids, &c.now)
	c.keys.queueLock(tx.Batch)
	var rows []pgtype.TID
	var codes []core.Code
	if len(acks) > 0 {
		db.ScanRow(tx.Queue(`SELECT * FROM fn.lock_receipts($1, $2, $3, true)`, receiptColumns(acks)...), &rows, &codes)
	}
	if err := tx.Send(); err != nil {
		return err
	}
	c.receipts = make(map[core.Receipt]lockedRow, len(acks))
	for i, receipt := range acks {
		locked := lockedRow{row: rows[i]}
		if codes != nil {
			locked.code = codes[i]
		}
		c.receipts[receipt] = locked
	}
	return nil
}

// decide adds a transaction to what will be written, if it passes.
func (c *conditions) decide(i int) Committed {
	t := c.transactions[i]
	if t.Idempotency != nil {
		switch first, known := c.keys.known[idempotencyKey(t.Idempotency)]; {
		case first.busy:
			return Committed{Busy: true}
		case known && first.fingerprint != t.Idempotency.Fingerprint:
			return Committed{Err: core.Errorf(core.Invalid, "this Idempotency-Key was first used with another request; use a new key for each request")}
		case known && t.Idempotency.DedupWindow > 0:
			return Committed{Repeat: true, Sent: []core.Sent{{ID: first.sent[0].ID, Timestamp: first.sent[0].Timestamp, Duplicate: true, Dropped: first.sent[0].Dropped}}}
		case known:
			return Committed{Sent: first.sent, Repeat: true}
		}
	}
	busy := false
	for n, receipt := range t.Acks {
		if code := c.receipts[receipt].code; code != "" && code != Busy {
			return Committed{Err: core.Errorf(core.LeaseLost,
				"ack[%d] is not a current receipt: its message has been finished, handed out again or removed; nothing was done", n)}
		} else if code == Busy {
			busy = true
		}
	}
	result, fresh := c.plan(t)
	switch {
	case result.Err != nil || result.Busy || result.Costly != "":
	case busy:
		result = Committed{Busy: true}
	default:
		c.accept(i, result.Sent, fresh)
	}
	return result
}

// plan works out a transaction's result, and the dedup_ids that it would be first to use.
func (c *conditions) plan(t *core.Transaction) (_ Committed, fresh map[key]remembered) {
	var sent []core.Sent
	ids := c.ids[len(c.messages):]
	fresh = map[key]remembered{}
	for _, send := range t.Sends {
		n := c.pathIndex(send.Destination)
		missing := !c.destinationIDs[n].Valid
		if missing && !send.Destination.Temporary() {
			return Committed{Err: send.Destination.NotFound()}, nil
		}
		if c.costs[n] > c.columns.maxCost {
			return Committed{Costly: send.Destination}, nil
		}
		window := c.windows[n].Int64
		for _, m := range send.Messages {
			next := core.Sent{ID: core.MessageID(ids[0]), Timestamp: c.now, Dropped: missing}
			if t.Deduplicates(m) && window > 0 && !missing {
				k := dedupKey(send.Destination, m.DedupID)
				first, known := c.keys.known[k]
				if !known {
					first, known = fresh[k]
				}
				if first.busy {
					return Committed{Busy: true}, nil
				} else if known {
					sent = append(sent, core.Sent{ID: first.sent[0].ID, Timestamp: first.sent[0].Timestamp, Duplicate: true})
					continue
				}
				fresh[k] = remembered{sent: []core.Sent{next}, destination: c.destinationIDs[n], expiresAt: c.after(window)}
			}
			if c.refusals[n].Valid {
				return Committed{Err: transientError(core.QuotaExceeded, c.refusals[n].String)}, nil
			}
			sent, ids = append(sent, next), ids[1:]
		}
	}
	return Committed{Sent: sent}, fresh
}

func (c *conditions) accept(i int, sent []core.Sent, fresh map[key]remembered) {
	t := c.transactions[i]
	for _, receipt := range t.Acks {
		if locked := c.receipts[receipt]; locked.code == "" {
			c.acked = append(c.acked, locked.row)
			c.receipts[receipt] = lockedRow{code: core.Gone}
		}
	}
	response := remembered{sent: sent, idempotent: true}
	window := int64(-1)
	for _, send := range t.Sends {
		n := c.pathIndex(send.Destination)
		if c.destinationIDs[n].Valid {
			window = max(window, c.windows[n].Int64)
		}
		if len(t.Sends) == 1 && len(t.Acks) == 0 {
			response.destination = c.destinationIDs[n]
		}
		var stored []*core.Message
		for j, m := range send.Messages {
			if !sent[j].Duplicate {
				stored = append(stored, m)
			}
		}
		if sent = sent[len(send.Messages):]; stored != nil {
			c.add(i, send.Destination, stored)
		}
	}
	for k, first := range fresh {
		c.keys.remember(k, first)
	}
	if window < 0 {
		window = defaultDedupWindowMillis
	}
	if t.Idempotency == nil {
		return
	}
	if window = max(window, t.Idempotency.DedupWindow.Milliseconds()); window > 0 {
		response.fingerprint, response.expiresAt = t.Idempotency.Fingerprint, c.after(window)
		c.keys.remember(idempotencyKey(t.Idempotency), response)
	}
}

func (c *conditions) after(millis int64) time.Time {
	return c.now.Add(time.Duration(millis) * time.Millisecond)
}
