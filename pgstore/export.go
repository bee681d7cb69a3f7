package pgstore

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// exportBytes bounds the messages that an export has in memory, unless one alone is larger.
const exportBytes = 1 << 20

// Export passes a source's unfinished messages to write, in send order and a few at a time. Before
// it loads them, it calls reserve with their number and the bytes of their bodies and properties.
func (s *Repairs) Export(ctx context.Context, path core.Path, reserve func(messages, bytes int) error, write func([]*core.Message) error) (err error) {
	w := &orderedWalk{states: []core.State{core.Ready, core.Scheduled, core.Leased, core.Dead}}
	w.walk, err = s.startWalk(ctx, Selection{Source: path}, nil)
	for err == nil && !w.over {
		var batch []unfinished
		for batch, err = s.next(ctx, w); err == nil && len(batch) > 0; {
			ids, bytes := []int64{batch[0].id}, batch[0].size
			for len(ids) < len(batch) && bytes+batch[len(ids)].size <= exportBytes {
				ids, bytes = append(ids, batch[len(ids)].id), bytes+batch[len(ids)].size
			}
			if err := reserve(len(ids), bytes); err != nil {
				return err
			}
			loaded, err := s.messages.Load(ctx, w.source, ids, bytes)
			if err != nil {
				return err
			}
			var messages []*core.Message
			for i, m := range loaded {
				if m != nil {
					batch[i].describe(m, path, batch[i].state)
					messages = append(messages, m)
				}
			}
			if err := write(messages); err != nil {
				return err
			}
			batch = batch[len(ids):]
		}
	}
	return err
}

// Import stores exported messages in a destination or in one subscription, all or none, and returns
// how many had not been imported there before under the same tag. One that was leased is ready.
func (s *Repairs) Import(ctx context.Context, path core.Path, tag string, messages []*core.Message) (int64, error) {
	if err := s.checkReceives(ctx, path); err != nil {
		return 0, err
	}
	var columns messageColumns
	columns.grow(len(messages), 0)
	var deliverAts sparse[time.Time]
	var deadLetters sparse[string]
	var identities, lastErrors []string
	var dead []bool
	var counts []int
	for i, m := range messages {
		stored := *m
		stored.DeliverAt, stored.TTLMillis = cmp.Or(m.DueAt, m.DeliverAt), cmp.Or(m.TTLMillis, new(int64))
		columns.add(&stored)
		if !m.DeliverAt.IsZero() {
			deliverAts.set(i, m.DeliverAt)
		}
		if m.DeadLetter != nil {
			text, _ := json.Marshal(m.DeadLetter) // three strings cannot fail
			deadLetters.set(i, string(text))
		}
		// Another database may have given out the same id, but not in the same microsecond.
		identities = append(identities, fmt.Sprintf("%d %d %s", m.ID, m.Timestamp.UnixMicro(), tag))
		dead, counts, lastErrors = append(dead, m.State == core.Dead), append(counts, m.DeliveryCount), append(lastErrors, m.LastError)
	}
	var count *int64
	err := s.write(ctx, db.Flushed, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT fn.import(`+messageColumnsFirst+`, $26, $27, $28, $29, $30, $31, $32, $33, $34)`, append(columns.arguments(),
			path, identities, core.ImportWindow.Milliseconds(), core.MaxFanOut, deliverAts, deadLetters, dead, counts, lastErrors)...), &count)
	})
	if err != nil || count == nil {
		return 0, cmp.Or(err, path.NotFound())
	}
	return *count, nil
}
