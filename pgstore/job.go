package pgstore

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// job is a redrive, a purge, a replay or a move. It has one entry in the audit
// trail, whose count each step brings up to date in its own transaction.
type job struct {
	database
	Selection
	id    [16]byte
	act   core.Act
	count int64
}

// newJob leaves the empty values out of detail.
func (s *Repairs) newJob(action string, sel Selection, detail map[string]string) *job {
	j := &job{database: s.database, Selection: sel, act: core.Act{Action: action, Path: string(sel.Source), Detail: core.Detail{}}}
	_, _ = rand.Read(j.id[:]) // never fails
	for name, value := range detail {
		if value != "" {
			j.act.Detail[name] = value
		}
	}
	if sel.Selector != nil {
		j.act.Detail["selector"] = core.CleanText(sel.Selector.String())
	}
	if sel.IDs != nil {
		ids := make([]string, len(sel.IDs))
		for i, id := range sel.IDs {
			ids[i] = id.String()
		}
		j.act.Detail["ids"] = ids
	}
	return j
}

// admit returns those of ids that the job may change. A dry run counts them instead.
func (j *job) admit(ids []int64) []int64 {
	switch {
	case j.DryRun:
		if j.count += int64(len(ids)); j.Counted != nil {
			j.Counted.add(ids)
		}
		return nil
	case j.Counted != nil:
		return slices.DeleteFunc(ids, j.Counted.lacks)
	}
	return ids
}

// step commits a call whose first column is a count, or NULL if needed has been deleted. others get the rest.
func (j *job) step(ctx context.Context, needed core.Path, call string, args []any, others ...any) (int64, error) {
	var count *int64
	err := j.transact(ctx, db.Flushed, func(tx *db.Tx) error {
		db.ScanRow(tx.Queue(`SELECT * FROM fn.`+call, args...), append([]any{&count}, others...)...)
		if err := tx.Send(); err != nil {
			return err
		} else if count == nil {
			return needed.NotFound()
		}
		j.record(tx, j.count+*count)
		return nil
	})
	if err != nil {
		return 0, err
	}
	j.count += *count
	return *count, nil
}

func (j *job) record(tx *db.Tx, count int64) {
	j.act.Detail["count"] = count
	tx.Queue(`
		INSERT INTO postern_store.audit (id, caller, action, path, detail) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (id) DO UPDATE SET detail = excluded.detail`, j.id, j.Caller, j.act.Action, j.act.Path, j.act.Detail)
}

// end returns the job's result. A job that has found nothing to do is recorded all the same.
func (j *job) end(ctx context.Context, err error) (int64, error) {
	if j.DryRun && j.Counted != nil {
		slices.Sort(j.Counted.ids)
	}
	if !j.DryRun && j.count == 0 && err == nil {
		err = j.transact(ctx, db.Flushed, func(tx *db.Tx) error {
			j.record(tx, 0)
			return nil
		})
	}
	if j.act.Detail["count"] = j.count; !j.DryRun && (j.count > 0 || err == nil) {
		j.logAct(j.Caller, j.act)
	}
	return j.count, err
}
