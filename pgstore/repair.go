package pgstore

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/selectors"
)

// Repairs redrives, purges, replays and deletes messages.
type Repairs struct{ database }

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
func (s *Repairs) startWalk(ctx context.Context, sel Selection, scans []scan) (w walk, err error) {
	w = walk{scans: scans, ids: sel.ids(), selector: sel.Selector}
	if w.source, err = s.source(ctx, sel.Source); err != nil {
		return w, err
	}
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT id FROM postern_store.messages WHERE destination_id = $1 ORDER BY id DESC LIMIT 1`,
			w.source.destinationID), &w.newest)
	})
	return w, err
}

// repair passes each batch of a walk to change, and sums what that returns.
func (s *Repairs) repair(ctx context.Context, w walk, dryRun bool, change func([]walked) (int64, error)) (count int64, err error) {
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

// commitStep commits a call that returns a count, or NULL if needed has been deleted.
func (s *Repairs) commitStep(ctx context.Context, needed core.Path, call string, args ...any) (int64, error) {
	var count *int64
	if err := s.write(ctx, db.Flushed, func(b *pgx.Batch) { db.ScanRow(b.Queue(`SELECT fn.`+call, args...), &count) }); err != nil {
		return 0, err
	}
	if count == nil {
		return 0, needed.NotFound()
	}
	return *count, nil
}

// Redrive makes dead messages ready with a fresh count, or sends them to another
// destination if to is not empty.
func (s *Repairs) Redrive(ctx context.Context, sel Selection, to core.Path) (int64, error) {
	w, err := s.startWalk(ctx, sel, stateScans[core.Dead])
	if err != nil {
		return 0, err
	}
	if to != "" {
		if _, err := s.source(ctx, to); err != nil {
			return 0, core.At("to", err)
		}
	}
	return s.repair(ctx, w, sel.DryRun, func(batch []walked) (count int64, err error) {
		ids := walkedIDs(batch)
		if to == "" {
			return s.commitStep(ctx, to, `redrive($1, $2)`, w.source.ID, ids)
		}
		// Forwarding copies and fans out, so the database does only as many at a time as is quick.
		for n := int64(1); n > 0 && err == nil && count < int64(len(ids)); count += n {
			n, err = s.commitStep(ctx, to, `redrive_to($1, $2, $3)`, w.source.ID, ids, to)
		}
		return count, err
	})
}

// everyScan is in the order in which rows tend to move, so that few get behind a walk.
var everyScan = []scan{
	asideScan("parked", unexpired), asideScan("scheduled", unexpired), asideScan("retrying", unexpired),
	leasedScan, readyScan, asideScan("dead", ``),
}

// purgePasses bounds the walks of one purge. Consumers and promotions move rows
// while it runs, so it looks again until a walk removes nothing.
const purgePasses = 4

// Purge finishes messages in one state, or in every state if that is empty.
func (s *Repairs) Purge(ctx context.Context, sel Selection, state core.State) (count int64, err error) {
	scans := everyScan
	if state != "" {
		if scans, err = scansOf(state); err != nil {
			return 0, err
		}
		// Parked rows go first: removing a group's head would move the next one to another scan.
		scans = slices.Clone(scans)
		slices.Reverse(scans)
	}
	states := make([]string, len(scans))
	for i, l := range scans {
		states[i] = l.state
	}
	w, err := s.startWalk(ctx, sel, scans)
	if err != nil {
		return 0, err
	}
	for range purgePasses {
		n, err := s.repair(ctx, w, sel.DryRun, func(batch []walked) (int64, error) {
			return s.commitStep(ctx, sel.Source, `purge($1, $2, $3)`, w.source.ID, walkedIDs(batch), states)
		})
		// A second look at one state would take what has come into it since.
		if count += n; err != nil || n == 0 || sel.DryRun || state != "" {
			return count, err
		}
	}
	return count, nil
}

// DeleteMessage removes a message from every source and from history.
func (s *Repairs) DeleteMessage(ctx context.Context, id core.MessageID) error {
	var status string
	err := s.write(ctx, db.Flushed, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT fn.delete_message($1)`, int64(id)), &status)
	})
	switch {
	case err != nil:
		return err
	case status == "missing":
		return id.NotFound()
	case status == "busy":
		return core.Errorf(core.Conflict, "an open database transaction has acked %s; try again when that has ended", id)
	}
	return nil
}
