package pgstore

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/selectors"
)

// Repairs redrives, purges, replays, moves, exports, imports and deletes messages.
type Repairs struct {
	database
	messages *Messages
}

// Selection is the messages of a source that a redrive, a purge, a replay or a move is
// for. Those sent after the call began are never part of it.
//
// Each batch commits on its own, so a call that fails may have done some of its work.
type Selection struct {
	Caller   string
	Source   core.Path
	IDs      []core.MessageID // nil for no restriction
	Selector *selectors.Selector
	DryRun   bool // count, and change nothing

	// Counted, if set, is filled in by a dry run. Any other run changes only the messages that it remembers.
	Counted *Counted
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
	if sel.Counted != nil && sel.Counted.upTo != 0 {
		w.newest = min(w.newest, sel.Counted.upTo)
	}
	return w, err
}

// repair passes each batch of a walk to change, or only counts it.
func (j *job) repair(ctx context.Context, w walk, change func(ids []int64) error) error {
	for !w.done() {
		batch, err := j.advance(ctx, &w, walkBatch)
		if ids := j.admit(walkedIDs(batch)); err == nil && len(ids) > 0 {
			err = change(ids)
		}
		if err != nil {
			return err
		}
	}
	return nil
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
	j := s.newJob("redrive", sel, map[string]string{"to": string(to)})
	return j.end(ctx, j.repair(ctx, w, func(ids []int64) (err error) {
		if to == "" {
			_, err = j.step(ctx, to, `redrive($1, $2)`, []any{w.source.ID, ids})
			return err
		}
		// Forwarding copies and fans out, so the database does only as many at a time as is quick.
		for n, left := int64(1), int64(len(ids)); n > 0 && err == nil && left > 0; left -= n {
			n, err = j.step(ctx, to, `redrive_to($1, $2, $3)`, []any{w.source.ID, ids, to})
		}
		return err
	}))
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
	j := s.newJob("purge", sel, map[string]string{"state": string(state)})
	for range purgePasses {
		before := j.count
		err = j.repair(ctx, w, func(ids []int64) error {
			_, err := j.step(ctx, sel.Source, `purge($1, $2, $3)`, []any{w.source.ID, ids, states})
			return err
		})
		// A second look at one state would take what has come into it since.
		if err != nil || j.count == before || sel.DryRun || state != "" {
			break
		}
	}
	return j.end(ctx, err)
}

// DeleteMessage removes a message from every source and from history.
func (s *Repairs) DeleteMessage(ctx context.Context, id core.MessageID, caller string) error {
	return s.audited(ctx, caller, func(tx *auditedTx) error {
		var status, destination string
		db.ScanRow(tx.Queue(`
			SELECT coalesce((SELECT path FROM postern_store.destinations WHERE id = m.destination_id), '') FROM postern_store.messages m
			WHERE `+messageByID, int64(id)), &destination)
		db.ScanRow(tx.Queue(`SELECT fn.delete_message($1)`, int64(id)), &status)
		switch err := tx.Send(); {
		case err != nil:
			return err
		case status == "missing":
			return id.NotFound()
		case status == "busy":
			return core.Errorf(core.Conflict, "an open database transaction has acked %s; try again when that has ended", id)
		}
		tx.record("delete", "messages/"+id.String(), core.Detail{"destination": destination})
		return nil
	})
}
