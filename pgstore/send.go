package pgstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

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
	var to admission
	var columns messageColumns
	for _, c := range calls {
		n := to.add(c.Sends[0].Destination)
		for _, message := range c.Sends[0].Messages {
			columns.add(n, message)
		}
	}
	ctx, cancel := s.batchContext(columns.bytes)
	defer cancel()
	var ids []int64
	var now time.Time
	err := s.write(ctx, m, func(b *pgx.Batch) {
		scanRow(b.Queue(`
			SELECT a.ids, a.refusals, n.ids, n.now
			FROM postern_store.admit($20) a,
				(SELECT postern_store.next_message_ids($21) AS ids, clock_timestamp() AS now OFFSET 0) n,
				postern_store.enqueue(a.ids, a.refusals, n.now, n.ids, `+columnParameters+`)`,
			append(columns.arguments(), to.paths, len(columns.to))...), &to.ids, &to.refusals, &ids, &now)
	})
	if err != nil {
		return err
	}
	for _, c := range calls {
		send := c.Sends[0]
		n := to.add(send.Destination)
		if c.err = to.missing(n); c.err == nil {
			c.err = to.refusal(n)
		}
		if c.sent = nil; c.err == nil {
			c.sent = make([]core.Sent, len(send.Messages))
			for i := range c.sent {
				c.sent[i] = core.Sent{ID: core.MessageID(ids[i]), Timestamp: now, Dropped: to.ids[n] == nil}
			}
		}
		ids = ids[len(send.Messages):]
	}
	return nil
}

// admission is a batch's distinct destinations, and what admit said of each.
type admission struct {
	index    map[core.Path]int
	paths    []string
	ids      []*int64
	refusals []*string
	windows  []*int64
}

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
