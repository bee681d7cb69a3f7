package pgstore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/selectors"
)

// replayWindow bounds the history that one statement passes over.
const replayWindow = 20_000

// replay is a way through a destination's history, in send order.
type replay struct {
	source       *Source
	ids          []int64
	selectors    []*selectors.Selector // the caller's and the subscription's, where there are any
	since, until time.Time

	after, windowEnd, newest int64
}

// Replay delivers to a source again what its destination was sent from since to
// until, both included. A zero time leaves that end open.
func (s *Repairs) Replay(ctx context.Context, sel Selection, since, until time.Time) (count int64, err error) {
	w, err := s.startWalk(ctx, sel, nil)
	if err != nil {
		return 0, err
	}
	own, err := s.subscriptionSelector(ctx, w.source)
	if err != nil {
		return 0, err
	}
	r := &replay{source: w.source, ids: w.ids, since: since, until: until, newest: w.newest}
	r.selectors = slices.DeleteFunc([]*selectors.Selector{sel.Selector, own}, func(s *selectors.Selector) bool { return s == nil })
	j := s.newJob("replay", sel, map[string]string{"since": timeOrNothing(since), "until": timeOrNothing(until)})
	for err == nil && r.after < r.newest {
		var ids []int64
		ids, err = s.nextReplayed(ctx, r)
		if ids = j.admit(ids); err == nil && len(ids) > 0 {
			_, err = j.step(ctx, sel.Source, `replay($1, $2, $3)`, []any{r.source.ID, r.source.destinationID, ids})
		}
	}
	return j.end(ctx, err)
}

func timeOrNothing(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

func (s *Repairs) subscriptionSelector(ctx context.Context, source *Source) (*selectors.Selector, error) {
	var text string
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT selector FROM postern_store.sources WHERE id = $1`, source.ID), &text)
	})
	if err != nil || text == "" {
		return nil, err
	}
	selector, err := selectors.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("the stored selector of %s is damaged: %v", source.Path, err) //nolint:errorlint // not the caller's fault, so it must lose its type
	}
	return selector, nil
}

// nextReplayed moves r on by a batch, and returns the messages in it to deliver.
func (s *Repairs) nextReplayed(ctx context.Context, r *replay) (ids []int64, err error) {
	if r.after == r.windowEnd {
		r.windowEnd = r.newest
		err := s.db.Read(ctx, func(b *pgx.Batch) {
			db.ScanRow(b.Queue(`
				SELECT id FROM postern_store.messages WHERE destination_id = $1 AND id > $2 AND id <= $3
				ORDER BY id OFFSET $4 LIMIT 1`, r.source.destinationID, r.after, r.newest, replayWindow), &r.windowEnd)
		})
		if err != nil {
			return nil, err
		}
	}

	var keys Keys
	var row messageRow
	columns, targets := `m.id`, []any{(*int64)(&row.m.ID)}
	for _, selector := range r.selectors {
		keys = append(keys, KeysOf(selector)...)
		columns, targets = headerColumns+`, NULL::bytea`, row.targets()
	}
	// A message's own keys are not mixed with a source's id.
	condition, args := keys.condition(0, []any{
		r.source.destinationID, r.source.ID, r.after, r.windowEnd,
		zeronull.Timestamptz(r.since), zeronull.Timestamptz(r.until), r.ids, walkBatch,
	})
	var read int
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		ids, read = nil, 0
		db.ScanRows(b.Queue(`
			SELECT `+columns+` FROM postern_store.messages m
			WHERE destination_id = $1 AND id > $3 AND id <= $4
				AND sent_at >= coalesce($5::timestamptz, '-infinity') AND sent_at <= coalesce($6::timestamptz, 'infinity')
				AND ($7::bigint[] IS NULL OR id + 0 = ANY ($7)) AND coalesce(only_source, $2) = $2`+unexpired+condition+`
				AND (SELECT true FROM fn.unfinished($2, m.id) LIMIT 1) IS NULL
			ORDER BY id LIMIT $8`, args...), targets, func() error {
			read++
			ok, err := row.meets(r.selectors...)
			if ok {
				ids = append(ids, int64(row.m.ID))
			}
			return err
		})
	})
	if r.after = r.windowEnd; read == walkBatch {
		r.after = int64(row.m.ID)
	}
	return ids, err
}
