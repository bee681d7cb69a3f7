package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Catalog is the queues, topics and subscriptions, and their settings.
type Catalog struct {
	database
	counts *counter
}

// Change is a PUT of a queue, topic or subscription, or the making of a temporary destination.
type Change struct {
	Path core.Path
	core.Settings
	// Attachment always has the caller. Its connection is attached to the source, or owns the temporary destination.
	Attachment   core.Attachment
	Precondition core.Precondition

	// These are for subscriptions.
	Replace   bool        // recreate it if its selector differs
	Displaces []core.Path // those that may be deleted if they have the alias
	OnlyOwn   bool        // if it exists, it must have auto_delete and be the caller's
}

// Put creates a queue, topic or subscription, or changes the settings that are named.
func (s *Catalog) Put(ctx context.Context, change Change) (d core.Description, created bool, err error) {
	path, attachment := change.Path, change.Attachment
	patch, err := newPatch(change)
	if err != nil {
		return d, false, err
	}
	if attachment.Connection != 0 && path.Kind() == core.Topic {
		return d, false, core.Errorf(core.Invalid, "a topic takes connection only when POST /v1/topics makes it; attach to one of its subscriptions")
	}
	err = s.audited(ctx, attachment.Caller, func(tx *auditedTx) (err error) {
		created = false
		if err := holdConnection(tx.Tx, attachment.Connection, attachment.Caller); err != nil {
			return err
		}
		replaced := false
		if path.Kind() == core.Subscription {
			if replaced, err = patch.makeWay(tx); err != nil {
				return err
			}
			queueCreateSubscription(tx.Batch, path, &created)
		} else if !path.Temporary() {
			queueCreateDestination(tx.Batch, path, nil, 0, &created)
		}
		if err := patch.apply(tx.Tx, &created); err != nil {
			return err
		}
		if err := change.Precondition.Check(string(path), created && !replaced); err != nil {
			return err
		}
		if err := patch.record(tx, created); err != nil || attachment.Connection == 0 {
			return err
		}
		return attach(tx.Tx, path, attachment)
	})
	if err != nil {
		return d, false, err
	}
	if patch.changesLimits() {
		s.upkeep.Quotas.Enforce(ctx, patch.id)
	}
	d, err = s.Get(ctx, path)
	d.Warning = patch.warning
	return d, created, err
}

// CreateTemporary creates the queue or topic at a path from core.TemporaryPath.
func (s *Catalog) CreateTemporary(ctx context.Context, change Change) (core.Description, error) {
	path, maker := change.Path, change.Attachment
	patch, err := newPatch(change)
	if err == nil {
		err = s.transact(ctx, db.Flushed, func(tx *db.Tx) error {
			if err := holdConnection(tx, maker.Connection, maker.Caller); err != nil {
				return err
			}
			var created bool
			queueCreateDestination(tx.Batch, path, &maker.Caller, maker.Connection, &created)
			return patch.apply(tx, &created)
		})
	}
	if err != nil {
		return core.Description{}, err
	}
	d, err := s.Get(ctx, path)
	d.Warning = patch.warning
	return d, err
}

// CreateReplyQueue creates a temporary queue without waiting for a flush, which
// the send that names the queue brings.
func (s *Catalog) CreateReplyQueue(ctx context.Context, owner string) (core.Path, error) {
	path := core.TemporaryPath(core.Queue)
	return path, s.write(ctx, db.Background, func(b *pgx.Batch) {
		queueCreateDestination(b, path, &owner, 0, new(bool))
	})
}

func queueCreateDestination(b *pgx.Batch, path core.Path, owner *string, connection core.ConnectionID, created *bool) {
	var idleMillis int64
	if path.Temporary() && connection == 0 {
		idleMillis = core.TemporaryIdleTimeout.Milliseconds()
	}
	db.ScanRow(b.Queue(`
		WITH d AS (
			INSERT INTO postern_store.destinations (id, path, topic, owner, connection_id)
			SELECT nextval('postern_store.path_ids'), $1::text, $2, $3, nullif($5::bigint, 0)
			WHERE NOT EXISTS (SELECT FROM postern_store.destinations WHERE path = $1::text)
			ON CONFLICT (path) DO NOTHING RETURNING id, path)
		INSERT INTO postern_store.sources (id, destination_id, path, idle_timeout_ms) SELECT id, id, path, $4 FROM d
		RETURNING true`, path, path.Kind() == core.Topic, owner, idleMillis, connection), created)
}

func queueCreateSubscription(b *pgx.Batch, path core.Path, created *bool) {
	db.ScanRow(b.Queue(`
		INSERT INTO postern_store.sources (id, destination_id, path)
		SELECT nextval('postern_store.path_ids'), d.id, $1::text
		FROM (SELECT id FROM postern_store.destinations WHERE path = $2 FOR KEY SHARE) d
		WHERE NOT EXISTS (SELECT FROM postern_store.sources WHERE path = $1::text)
		ON CONFLICT (path) DO NOTHING RETURNING true`, path, path.Destination()), created)
}

// Delete deletes a queue, a subscription, or a topic with its subscriptions. It returns
// some of the sources that are left with it as their dead_letter_to.
func (s *Catalog) Delete(ctx context.Context, path core.Path, ifUnused bool, caller string) (forwarding []core.Path, err error) {
	var found bool
	err = s.audited(ctx, caller, func(tx *auditedTx) (err error) {
		if ifUnused {
			if err := checkUnused(tx.Tx, path, "nothing has been deleted"); err != nil {
				return err
			}
		}
		found = false
		queueDelete(tx.Batch, path, &found)
		db.ScanRow(tx.Queue(`
			SELECT ARRAY(SELECT path FROM postern_store.sources WHERE dead_letter_to = $1 AND dead_letter_to <> '' LIMIT 20)`, path), &forwarding)
		if !path.Temporary() {
			if err = tx.Send(); found {
				tx.record("delete", string(path), nil)
			}
		}
		return err
	})
	if err == nil && !found {
		return nil, path.NotFound()
	}
	s.upkeep.SweepSoon()
	return forwarding, err
}

// DeleteReplyQueue is Delete without waiting for a flush. If a crash brings the
// queue back, its idle timeout deletes it again.
func (s *Catalog) DeleteReplyQueue(ctx context.Context, path core.Path) error {
	return s.write(ctx, db.Unflushed, func(b *pgx.Batch) { queueDelete(b, path, new(bool)) })
}

// Touch notes that sources are in use, which holds off their idle timeouts.
func (s *Catalog) Touch(ctx context.Context, sources []int64) error {
	return s.write(ctx, db.Background, func(b *pgx.Batch) { b.Queue(`SELECT fn.touch($1)`, sources) })
}

// Get returns a path's settings, and its counts if it is a source.
func (s *Catalog) Get(ctx context.Context, path core.Path) (core.Description, error) {
	found, err := s.describe(ctx, `s.path = $1`, path)
	if err != nil {
		return core.Description{}, err
	}
	if len(found) == 0 {
		return core.Description{}, path.NotFound()
	}
	return found[0], nil
}

// describe returns the paths that the rest of a WHERE clause on sources s picks.
func (s *Catalog) describe(ctx context.Context, clause string, args ...any) ([]core.Description, error) {
	var found []core.Description
	var ids []int64
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		found, ids = nil, nil
		var id int64
		var d core.Description
		var c core.Counts
		db.ScanRows(b.Queue(`
			SELECT s.id, s.path, c.*, coalesce((SELECT state FROM postern_store.pushes WHERE source_id = s.id), ''),
				(SELECT count(*) FROM postern_store.schedules WHERE destination_id = s.id), `+settingColumns+`
			FROM (SELECT * FROM postern_store.sources s WHERE `+clause+`) s,
				LATERAL (SELECT * FROM postern_store.destinations WHERE id = s.destination_id OFFSET 0) d,
				fn.count_deliveries(s.id, `+exactCountsSQL+`) c
			ORDER BY s.path`, args...),
			append([]any{&id, &d.Path, &c.Ready, &c.Scheduled, &c.Leased, &c.Dead, &d.PushState, &d.ScheduleCount}, settingTargets(&d.Settings)...), func() error {
				if d.Path.Kind() != core.Topic {
					d.Counts = new(c)
				}
				d.Settings = d.Of(d.Path)
				found, ids = append(found, d), append(ids, id)
				d = core.Description{}
				return nil
			})
	})
	for i := 0; err == nil && i < len(found); i++ {
		err = s.counts.complete(ctx, ids[i], found[i].Counts)
	}
	return found, err
}
