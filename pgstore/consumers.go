package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Consumers is who consumes from each source: the attachments, and what gateways report.
type Consumers struct{ database }

// Attach attaches a connection to a source, or changes its attachment.
func (s *Consumers) Attach(ctx context.Context, path core.Path, a core.Attachment) error {
	if err := core.CheckField("consumer", a.Label); err != nil {
		return err
	}
	return s.transact(ctx, db.Flushed, func(tx *db.Tx) error {
		if err := holdConnection(tx, a.Connection, a.Caller); err != nil {
			return err
		}
		return attach(tx, path, a)
	})
}

// attach follows holdConnection.
func attach(tx *db.Tx, path core.Path, a core.Attachment) error {
	var id int64
	var terms core.Terms
	var use *string
	db.ScanRow(tx.Queue(`SELECT s.id, `+termsColumns+` FROM postern_store.sources s WHERE path = $1 FOR NO KEY UPDATE`, path),
		append([]any{&id}, termsTargets(&terms)...)...)
	if a.Sole {
		queueUse(tx.Batch, path, a.Connection, &use)
	}
	if err := tx.Send(); err != nil {
		return err
	}
	switch err := terms.Admit(path, a.Connection); {
	case id == 0:
		return path.NotFound()
	case err != nil:
		return err
	case use != nil && terms.Sole == 0:
		return errInUse(*use, "it cannot have a sole consumer")
	}
	tx.Queue(`
		INSERT INTO postern_store.attachments (source_id, connection_id, consumer) VALUES ($1, $2, $3)
		ON CONFLICT (source_id, connection_id) DO UPDATE SET consumer = excluded.consumer`, id, a.Connection, a.Label)
	if a.Sole != (terms.Sole != 0) {
		tx.Queue(`UPDATE postern_store.sources SET sole_connection = CASE WHEN $2 THEN $3::bigint END, version = gen_random_uuid() WHERE id = $1`,
			id, a.Sole, a.Connection)
		tx.Queue(`SELECT fn.wake(ARRAY[$1::bigint])`, id)
	}
	return nil
}

// queueUse asks fn.use_of about a path, whose sources the transaction has locked. except may be 0.
func queueUse(b *pgx.Batch, path core.Path, except core.ConnectionID, use **string) {
	db.ScanRow(b.Queue(`SELECT fn.use_of(id, nullif($2::bigint, 0)) FROM postern_store.sources WHERE path = $1`, path, except), use)
}

// Detach ends a connection's attachment to a source. It is no error if either of those has gone.
func (s *Consumers) Detach(ctx context.Context, path core.Path, connection core.ConnectionID, caller string) error {
	return s.transact(ctx, db.Flushed, func(tx *db.Tx) error {
		err := holdConnection(tx, connection, caller)
		tx.Queue(`SELECT fn.detach(id, $2) FROM postern_store.sources WHERE path = $1`, path, connection)
		return err
	})
}

// List returns a source's consumers.
func (s *Consumers) List(ctx context.Context, path core.Path) (items []core.Consumer, err error) {
	source, err := s.source(ctx, path)
	if err != nil {
		return nil, err
	}
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		items = nil
		var c core.Consumer
		db.ScanRows(b.Queue(`
			SELECT c.consumer, c.caller, coalesce(to_hex(c.connection_id), ''), c.kind, c.leased,
				greatest(c.seen_at, (SELECT expires_at - fn.millis(timeout_ms) FROM postern_store.connections WHERE id = c.connection_id)),
				a.active IS NOT NULL, $2 AND a.active IS NOT TRUE
			FROM fn.consumers($1) c LEFT JOIN LATERAL (
				SELECT active FROM postern_store.attachments WHERE source_id = $1 AND connection_id = c.connection_id OFFSET 0) a ON true
			ORDER BY 1, 2, 3, 4`, source.ID, source.Terms.Exclusive),
			[]any{&c.Label, &c.Caller, &c.Connection, &c.Kind, &c.Leased, &c.LastSeenAt, &c.Attached, &c.Standby}, func() error {
				items = append(items, c)
				return nil
			})
	})
	return items, err
}

// Presence is a consumer that waits or streams on a gateway. The tags are the columns of the table presence.
type Presence struct {
	Number     int64             `json:"number"` // unique on its gateway
	Source     int64             `json:"source_id"`
	Connection core.ConnectionID `json:"connection_id,omitempty"`
	Label      string            `json:"consumer"`
	Caller     string            `json:"caller"`
	Kind       core.ConsumerKind `json:"kind"`
}

// PresenceNews is the arguments of fn.report_presence.
type PresenceNews struct {
	Gateway string
	Whole   bool
	Added   []Presence
	Removed []int64
}

// Report reports false if the news was not whole, and the database has lost what went before.
func (s *Consumers) Report(ctx context.Context, news PresenceNews) (taken bool, err error) {
	err = s.write(ctx, db.Mode{Timeout: db.ProbeTimeout}, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT fn.report_presence($1, $2, $3, $4)`, news.Gateway, news.Whole, news.Added, news.Removed), &taken)
	})
	return taken && err == nil, err
}
