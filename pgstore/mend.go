package pgstore

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/selectors"
)

// Selection is the messages of a source that a redrive, a purge or a replay is
// for. Those sent after the call began are never part of it.
//
// Each batch commits on its own, so a call that fails may have done some of its work.
type Selection struct {
	Source   core.Path
	IDs      []core.MessageID // nil for no restriction
	Selector *selectors.Selector
	DryRun   bool // count, and change nothing
}

// ids returns each of IDs once, in order, and nil only for nil.
func (sel Selection) ids() []int64 {
	if sel.IDs == nil {
		return nil
	}
	ids := make([]int64, len(sel.IDs))
	for i, id := range sel.IDs {
		ids[i] = int64(id)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// startWalk looks up a selection's source and its newest message.
func (s *Store) startWalk(ctx context.Context, sel Selection, lanes []lane) (w walk, err error) {
	w = walk{lanes: lanes, ids: sel.ids(), selector: sel.Selector}
	if w.source, err = s.Source(ctx, sel.Source); err != nil {
		return w, err
	}
	err = s.read(ctx, func(b *pgx.Batch) {
		scanRow(b.Queue(`SELECT id FROM postern_store.messages WHERE destination_id = $1 ORDER BY id DESC LIMIT 1`,
			w.source.destinationID), &w.newest)
	})
	return w, err
}

// mend passes each batch of a walk to change, and sums what that returns.
func (s *Store) mend(ctx context.Context, w walk, dryRun bool, change func([]walked) (int64, error)) (count int64, err error) {
	for !w.done() {
		batch, err := s.advance(ctx, &w, walkBatch)
		n := int64(len(batch))
		if err == nil && n > 0 && !dryRun {
			n, err = change(batch)
		}
		if err != nil {
			return count, err
		}
		count += n
	}
	return count, nil
}

// mendBatch commits a call that returns a count, or NULL if needed has been deleted.
func (s *Store) mendBatch(ctx context.Context, needed core.Path, call string, args ...any) (int64, error) {
	var count *int64
	if err := s.write(ctx, flushed, func(b *pgx.Batch) { scanRow(b.Queue(`SELECT postern_store.`+call, args...), &count) }); err != nil {
		return 0, err
	}
	if count == nil {
		return 0, needed.NotFound()
	}
	return *count, nil
}

// Redrive makes dead messages ready with a fresh count, or sends them to another
// destination if to is not empty.
func (s *Store) Redrive(ctx context.Context, sel Selection, to core.Path) (int64, error) {
	w, err := s.startWalk(ctx, sel, stateLanes[core.Dead])
	if err != nil {
		return 0, err
	}
	if to != "" {
		if _, err := s.Source(ctx, to); err != nil {
			return 0, core.At("to", err)
		}
	}
	return s.mend(ctx, w, sel.DryRun, func(batch []walked) (count int64, err error) {
		for len(batch) > 0 {
			// Forwarding copies bodies, so a transaction is bounded by their bytes too.
			end := 0
			for bytes := 0; end < len(batch) && (to == "" || bytes < core.MaxRequestBytes); end++ {
				bytes += batch[end].size
			}
			n, err := s.mendBatch(ctx, to, `redrive($1, $2, $3)`, w.source.ID, walkedIDs(batch[:end]), to)
			if err != nil {
				return count, err
			}
			count, batch = count+n, batch[end:]
		}
		return count, nil
	})
}

// everyLane is in the order in which rows tend to move, so that few get behind a walk.
var everyLane = []lane{
	asideLane("parked", unexpired), asideLane("scheduled", unexpired), asideLane("retrying", unexpired),
	leasedLane, readyLane, asideLane("dead", ``),
}

// purgePasses bounds the walks of one purge. Consumers and promotions move rows
// while it runs, so it looks again until a walk removes nothing.
const purgePasses = 4

// Purge finishes messages in one state, or in every state if that is empty.
func (s *Store) Purge(ctx context.Context, sel Selection, state core.State) (count int64, err error) {
	lanes := everyLane
	if state != "" {
		if lanes, err = lanesOf(state); err != nil {
			return 0, err
		}
		// Parked rows go first: removing a group's head would move the next one to another lane.
		lanes = slices.Clone(lanes)
		slices.Reverse(lanes)
	}
	states := make([]string, len(lanes))
	for i, l := range lanes {
		states[i] = l.state
	}
	w, err := s.startWalk(ctx, sel, lanes)
	if err != nil {
		return 0, err
	}
	for range purgePasses {
		n, err := s.mend(ctx, w, sel.DryRun, func(batch []walked) (int64, error) {
			return s.mendBatch(ctx, sel.Source, `purge($1, $2, $3)`, w.source.ID, walkedIDs(batch), states)
		})
		// A second look at one state would take what has come into it since.
		if count += n; err != nil || n == 0 || sel.DryRun || state != "" {
			return count, err
		}
	}
	return count, nil
}
