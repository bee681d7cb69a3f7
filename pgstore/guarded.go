package pgstore

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/core"
)

// A guarded commit has a condition: receipts that must be current, keys that must
// be new, or several destinations that must all exist. A batch of them takes two
// round trips. The first locks and looks, the gateway judges each call, and the
// second writes those that passed, so one call's refusal never touches another.

func (s *Store) commitGuarded(ctx context.Context, c *commit) ([]core.Sent, error) {
	patience := busyFor
	if c.Idempotency != nil && len(c.Acks) == 0 {
		patience = 2 * time.Second
	}
	busy, err := whileBusy(ctx, patience, func() (bool, error) {
		err := s.guardedSends.do(c, c.rows, c.bytes)
		return c.busy, err
	})
	switch {
	case err != nil:
		return nil, err
	case busy:
		return nil, &core.Error{
			Code: core.Conflict, RetryAfter: time.Second,
			Detail: "a request or a database transaction with the same Idempotency-Key, dedup_id or receipt is still running; nothing was done, so try again",
		}
	}
	return c.sent, c.err
}

// guardedBatch is what the first round trip found, and what the second will write.
type guardedBatch struct {
	parcel
	keys   keyBook
	unused []int64 // message ids
	held   map[core.Receipt]heldRow
	acked  []pgtype.TID
}

type heldRow struct {
	row  pgtype.TID
	code core.Code
}

func (s *Store) runGuarded(calls []*commit) error {
	rows, bytes := map[core.Path]int{}, 0
	for _, c := range calls {
		bytes += c.bytes
		for _, send := range c.Sends {
			rows[send.Destination] += len(send.Messages)
		}
	}
	var offer *Offer
	for _, offer = range s.askForOffers(rows, false) {
		break
	}
	ctx, cancel := s.batchContext(bytes)
	defer cancel()
	var g guardedBatch
	changes, err := s.commit(ctx, flushed, func(w *work) error {
		g = guardedBatch{parcel: parcel{offer: offer}}
		if err := g.look(w, calls); err != nil {
			return err
		}
		for _, c := range calls {
			c.busy = false
			c.sent, c.err = g.judge(c)
		}
		if len(g.acked) > 0 {
			w.Queue(`SELECT postern_store.finish($1, 'acked')`, g.acked)
		}
		if len(g.ids) > 0 || offer != nil {
			g.queueJudged(w.Batch)
		}
		g.keys.queueInsert(w.Batch)
		return nil
	})
	g.offer = offer
	if s.unpack(&g.parcel, err); err == nil {
		changes.unawaited = !slices.ContainsFunc(calls, func(c *commit) bool { return awaited(c.Acks) })
		s.act(changes)
	}
	return err
}

func (g *guardedBatch) look(w *work, calls []*commit) error {
	var acks []core.Receipt
	messages := 0
	for _, c := range calls {
		acks = append(acks, c.Acks...)
		if c.Idempotency != nil {
			g.keys.want(idempotencyKey(c.Idempotency))
		}
		for _, send := range c.Sends {
			g.to.add(send.Destination)
			messages += len(send.Messages)
			for _, m := range send.Messages {
				if m.DedupID != "" {
					g.keys.want(dedupKey(send.Destination, m.DedupID))
				}
			}
		}
	}
	scanRow(w.Queue(`SELECT a.*, postern_store.next_message_ids($2), clock_timestamp() FROM postern_store.admit($1) a`,
		g.to.paths, messages), append(g.to.targets(), &g.unused, &g.now)...)
	g.keys.queueHold(w.Batch)
	var rows []pgtype.TID
	var codes []core.Code
	if len(acks) > 0 {
		scanRow(w.Queue(`SELECT * FROM postern_store.hold_receipts($1, $2, $3, true)`, receiptColumns(acks)...), &rows, &codes)
	}
	if err := w.send(); err != nil {
		return err
	}
	g.held = make(map[core.Receipt]heldRow, len(acks))
	for i, receipt := range acks {
		held := heldRow{row: rows[i]}
		if codes != nil {
			held.code = codes[i]
		}
		g.held[receipt] = held
	}
	return nil
}

// judge decides one call, and adds it to what will be written if it passes.
func (g *guardedBatch) judge(c *commit) ([]core.Sent, error) {
	if c.Idempotency != nil {
		switch first, known := g.keys.known[idempotencyKey(c.Idempotency)]; {
		case first.busy:
			c.busy = true
			return nil, nil
		case known && first.fingerprint != c.Idempotency.Fingerprint:
			return nil, core.Errorf(core.Invalid, "this Idempotency-Key was first used with another request; use a new key for each request")
		case known:
			return first.sent, nil
		}
	}
	for i, receipt := range c.Acks {
		switch g.held[receipt].code {
		case "":
		case codeBusy:
			c.busy = true
		default:
			c.busy = false
			return nil, core.Errorf(core.LeaseLost,
				"ack[%d] is not a current receipt: its message has been finished, handed out again or removed; nothing was done", i)
		}
	}
	sent, fresh, err := g.plan(c)
	if err != nil || c.busy {
		return nil, err
	}
	g.accept(c, sent, fresh)
	return sent, nil
}

// plan works out a call's answer, and the dedup_ids that it would be first to use.
func (g *guardedBatch) plan(c *commit) (sent []core.Sent, fresh map[key]remembered, err error) {
	for _, send := range c.Sends {
		n := g.to.add(send.Destination)
		if err := g.to.missing(n); err != nil {
			return nil, nil, err
		}
		for _, m := range send.Messages {
			next := core.Sent{ID: core.MessageID(g.unused[len(sent)]), Timestamp: g.now, Dropped: g.to.ids[n] == nil}
			if m.DedupID != "" && !next.Dropped && *g.to.windows[n] > 0 {
				k := dedupKey(send.Destination, m.DedupID)
				first, known := g.keys.known[k]
				if !known {
					first, known = fresh[k]
				}
				switch {
				case first.busy:
					c.busy = true
					return nil, nil, nil
				case known:
					next = core.Sent{ID: first.sent[0].ID, Timestamp: first.sent[0].Timestamp, Duplicate: true}
				default:
					if fresh == nil {
						fresh = map[key]remembered{}
					}
					fresh[k] = remembered{sent: []core.Sent{next}, destination: g.to.ids[n], expiresAt: g.after(*g.to.windows[n])}
				}
			}
			if err := g.to.refusal(n); err != nil && !next.Duplicate {
				return nil, nil, err
			}
			sent = append(sent, next)
		}
	}
	return sent, fresh, nil
}

func (g *guardedBatch) accept(c *commit, sent []core.Sent, fresh map[key]remembered) {
	for _, receipt := range c.Acks {
		if held := g.held[receipt]; held.code == "" {
			g.acked = append(g.acked, held.row)
			g.held[receipt] = heldRow{code: core.Gone}
		}
	}
	answer := remembered{sent: sent, idempotent: true}
	window := int64(-1)
	for _, send := range c.Sends {
		n := g.to.add(send.Destination)
		if g.to.ids[n] != nil {
			window = max(window, *g.to.windows[n])
		}
		if len(c.Sends) == 1 && len(c.Acks) == 0 {
			answer.destination = g.to.ids[n]
		}
		for i, m := range send.Messages {
			if !sent[i].Duplicate && !sent[i].Dropped {
				g.ids = append(g.ids, int64(sent[i].ID))
				g.add(n, m)
			}
		}
		sent = sent[len(send.Messages):]
	}
	g.unused = g.unused[len(answer.sent):]
	for k, first := range fresh {
		g.keys.remember(k, first)
	}
	if window < 0 {
		window = defaultDedupWindowMillis
	}
	if c.Idempotency != nil && window > 0 {
		answer.fingerprint, answer.expiresAt = c.Idempotency.Fingerprint, g.after(window)
		g.keys.remember(idempotencyKey(c.Idempotency), answer)
	}
}

func (g *guardedBatch) after(millis int64) time.Time {
	return g.now.Add(time.Duration(millis) * time.Millisecond)
}
