package pgstore

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// auditedTx is a transaction that does something on a caller's behalf.
type auditedTx struct {
	*db.Tx
	caller string
	acts   []core.Act
}

// record adds an entry to the audit trail.
func (tx *auditedTx) record(action, path string, detail core.Detail) {
	if detail == nil {
		detail = core.Detail{}
	}
	tx.acts = append(tx.acts, core.Act{Action: action, Path: path, Detail: detail})
	tx.Queue(`INSERT INTO postern_store.audit (caller, action, path, detail) VALUES ($1, $2, $3, $4)`, tx.caller, action, path, detail)
}

// recordPut leaves out a PUT that has changed nothing.
func (tx *auditedTx) recordPut(created bool, path string, differences core.Detail) {
	if created || len(differences) > 0 {
		tx.record(core.Upsert(created), path, differences)
	}
}

// audited commits body, and then logs what it has recorded.
func (d database) audited(ctx context.Context, caller string, body func(*auditedTx) error) error {
	var last *auditedTx
	err := d.transact(ctx, db.Flushed, func(tx *db.Tx) error {
		last = &auditedTx{Tx: tx, caller: caller}
		return body(last)
	})
	for i := 0; err == nil && i < len(last.acts); i++ {
		d.logAct(caller, last.acts[i])
	}
	return err
}

// deleteAudited runs the statements that queue adds, and records a deletion if they set found.
func (d database) deleteAudited(ctx context.Context, caller, path string, queue func(b *pgx.Batch, found *bool)) (found bool, err error) {
	err = d.audited(ctx, caller, func(tx *auditedTx) error {
		found = false
		queue(tx.Batch, &found)
		err := tx.Send()
		if found {
			tx.record("delete", path, nil)
		}
		return err
	})
	return found, err
}

func (d database) logAct(caller string, act core.Act) {
	detail, _ := json.Marshal(act.Detail) // it has just been stored as JSON
	d.db.Log.Info("audit", "caller", caller, "action", act.Action, "path", act.Path, "detail", string(detail))
}

// AuditQuery asks for a page of the audit trail.
type AuditQuery struct {
	Path   string // this and all under it; empty for any
	Caller string // empty for any
	After  string
	Limit  int
}

// Audit returns entries, the newest first, and a cursor if more follow.
func (s *Monitor) Audit(ctx context.Context, q AuditQuery) (entries []core.AuditEntry, next string, err error) {
	at, id := pgtype.Timestamptz{InfinityModifier: pgtype.Infinity, Valid: true}, pgtype.UUID{Valid: true}
	if q.After != "" {
		text, _ := base64.RawURLEncoding.DecodeString(q.After) // what follows finds any fault
		when, which, _ := strings.Cut(string(text), " ")
		micros, err := strconv.ParseUint(when, 10, 53)
		if at = (pgtype.Timestamptz{Time: time.UnixMicro(int64(micros)), Valid: true}); err != nil || id.Scan(which) != nil {
			return nil, "", errNoCursor
		}
	}
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		entries, next = nil, ""
		var e core.AuditEntry
		var own, last string
		var detail map[string]json.RawMessage // any would round large numbers
		db.ScanRows(b.Queue(`
			SELECT id::text, at, caller, action, path, detail FROM postern_store.audit
			WHERE (at, id) < ($1, $2) AND ($3 = '' OR (path || '/') ^@ ($3 || '/')) AND ($4 = '' OR caller = $4)
			ORDER BY at DESC, audit.id DESC LIMIT $5`, at, id, q.Path, q.Caller, q.Limit+1),
			[]any{&own, &e.At, &e.Caller, &e.Action, &e.Path, &detail}, func() error {
				if len(entries) == q.Limit {
					next = nameCursor(last)
					return nil
				}
				e.Detail = core.Detail{}
				for name, value := range detail {
					e.Detail[name] = value
				}
				entries, last, detail = append(entries, e), strconv.FormatInt(e.At.UnixMicro(), 10)+" "+own, nil
				return nil
			})
	})
	return entries, next, err
}
