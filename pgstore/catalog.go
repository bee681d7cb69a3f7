package pgstore

import (
	"cmp"
	"context"
	"encoding/base64"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Catalog is the queues, topics and subscriptions, and their settings.
type Catalog struct {
	database
	counts *counter
}

// Put creates a queue, topic or subscription, or changes the settings that are named.
func (s *Catalog) Put(ctx context.Context, path core.Path, settings core.Settings) (d core.Description, created bool, err error) {
	patch, err := newPatch(path, settings)
	if err != nil {
		return d, false, err
	}
	err = s.transact(ctx, db.Flushed, func(tx *db.Tx) (err error) {
		created = false
		if path.Kind() == core.Subscription {
			queueCreateSubscription(tx.Batch, path, &created)
		} else if !path.Temporary() {
			queueCreateDestination(tx.Batch, path, nil, 0, &created)
		}
		return patch.apply(tx, &created)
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

// CreateTemporary creates a queue or topic with a generated name.
func (s *Catalog) CreateTemporary(ctx context.Context, kind core.Kind, owner string, settings core.Settings) (core.Description, error) {
	path := core.TemporaryPath(kind)
	patch, err := newPatch(path, settings)
	if err == nil {
		err = s.transact(ctx, db.Flushed, func(tx *db.Tx) error {
			var created bool
			queueCreateDestination(tx.Batch, path, &owner, core.TemporaryIdleTimeout.Milliseconds(), &created)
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
		queueCreateDestination(b, path, &owner, core.TemporaryIdleTimeout.Milliseconds(), new(bool))
	})
}

func queueCreateDestination(b *pgx.Batch, path core.Path, owner *string, idleMillis int64, created *bool) {
	db.ScanRow(b.Queue(`
		WITH d AS (
			INSERT INTO postern_store.destinations (id, path, topic, owner)
			SELECT nextval('postern_store.path_ids'), $1::text, $2, $3
			WHERE NOT EXISTS (SELECT FROM postern_store.destinations WHERE path = $1::text)
			ON CONFLICT (path) DO NOTHING RETURNING id, path)
		INSERT INTO postern_store.sources (id, destination_id, path, idle_timeout_ms) SELECT id, id, path, $4 FROM d
		RETURNING true`, path, path.Kind() == core.Topic, owner, idleMillis), created)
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
func (s *Catalog) Delete(ctx context.Context, path core.Path) (forwarding []core.Path, err error) {
	err = s.delete(ctx, path, db.Flushed, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`
			SELECT ARRAY(SELECT path FROM postern_store.sources WHERE dead_letter_to = $1 AND dead_letter_to <> '' LIMIT 20)`, path), &forwarding)
	})
	if core.CodeOf(err) != core.NotFound {
		s.upkeep.SweepSoon()
	}
	return forwarding, err
}

// DeleteReplyQueue is Delete without waiting for a flush. If a crash brings the
// queue back, its idle timeout deletes it again.
func (s *Catalog) DeleteReplyQueue(ctx context.Context, path core.Path) error {
	return s.delete(ctx, path, db.Unflushed, func(*pgx.Batch) {})
}

func (s *Catalog) delete(ctx context.Context, path core.Path, m db.Mode, then func(*pgx.Batch)) error {
	var found bool
	err := s.write(ctx, m, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT fn.delete_path(id) FROM postern_store.sources WHERE path = $1`, path), &found)
		then(b)
	})
	if err == nil && !found {
		return path.NotFound()
	}
	return err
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

// Listing asks for a page of queues, of topics, or of one topic's subscriptions.
type Listing struct {
	Kind  core.Kind
	Topic core.Path
	After string // the cursor that the previous page gave
	Limit int
	Only  *core.Visibility // nil for all
}

// List returns a page in the order of names, and a cursor if more follow.
func (s *Catalog) List(ctx context.Context, l Listing) (items []core.Description, next string, err error) {
	prefix := string(l.Kind) + "s/"
	if l.Kind == core.Subscription {
		prefix = string(l.Topic) + "/subscriptions/"
		if _, err := s.Source(ctx, l.Topic); err != nil {
			return nil, "", err
		}
	}
	after, err := parsePage(l.After, l.Limit)
	if err != nil {
		return nil, "", err
	}
	only := cmp.Or(l.Only, &core.Visibility{})
	// "0" follows "/", so the range holds every path with the prefix.
	items, err = s.describe(ctx, `s.path > $1 AND s.path < $2 AND (s.id <> s.destination_id) = $3
		AND ($5 OR coalesce((SELECT owner = $6 FROM postern_store.destinations WHERE id = s.destination_id),
			s.path = ANY ($7::text[]) OR s.path ^@ ANY ($8::text[])))
		ORDER BY s.path LIMIT $4`,
		prefix+after, prefix[:len(prefix)-1]+"0", l.Kind == core.Subscription, l.Limit+1, l.Only == nil, only.Owner, only.Paths, only.Prefixes)
	if len(items) > l.Limit {
		items = items[:l.Limit]
		next = nameCursor(string(items[l.Limit-1].Path[len(prefix):]))
	}
	return items, next, err
}

func nameCursor(name string) string { return base64.RawURLEncoding.EncodeToString([]byte(name)) }

// parsePage returns the name in a cursor from nameCursor.
func parsePage(cursor string, limit int) (after string, err error) {
	name, err := base64.RawURLEncoding.DecodeString(cursor)
	if cursor != "" && (err != nil || core.CheckName(string(name)) != nil) {
		return "", core.Errorf(core.Invalid, `after is not a cursor of this list; pass the "next" of the previous page`)
	}
	return string(name), core.CheckRange("limit", int64(limit), 1, core.MaxBatch)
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
			SELECT s.id, s.path, c.*, `+settingColumns+`
			FROM (SELECT * FROM postern_store.sources s WHERE `+clause+`) s,
				LATERAL (SELECT * FROM postern_store.destinations WHERE id = s.destination_id OFFSET 0) d,
				fn.count_deliveries(s.id, `+exactCountsSQL+`) c
			ORDER BY s.path`, args...),
			append([]any{&id, &d.Path, &c.Ready, &c.Scheduled, &c.Leased, &c.Dead}, settingTargets(&d.Settings)...), func() error {
				if d.Path.Kind() != core.Topic {
					d.Counts = new(c)
				}
				d.Settings = applicable(d.Path, d.Settings)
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
