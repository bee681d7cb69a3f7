package pgstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Pushes is the sources' push settings, and how gateways share their concurrency.
type Pushes struct {
	database
	gateway string
}

// PushesChanged is the id, no source's, that Changes.Readied holds when a push has
// been set, paused or deleted.
const PushesChanged = -1

// PutPush starts a source's push, or changes the settings that are named, and
// ends any pause or back-off. Only a secret that it has made up comes back.
func (s *Pushes) PutPush(ctx context.Context, path core.Path, settings core.PushSettings, only core.Precondition, owner string) (p core.Push, created bool, err error) {
	key, err := settings.Key(core.Standard)
	if err := cmp.Or(settings.Check(), err); err != nil {
		return p, false, err
	}
	err = s.audited(ctx, owner, func(tx *auditedTx) error {
		var id int64
		var before core.PushSettings
		var oldKey []byte
		var terms core.Terms
		db.ScanRow(tx.Queue(`SELECT s.id, `+termsColumns+` FROM postern_store.sources s WHERE path = $1 FOR NO KEY UPDATE`, path),
			append([]any{&id}, termsTargets(&terms)...)...)
		db.ScanRow(tx.Queue(`SELECT `+pushSettingColumns+fromPush, path), pushSettingTargets(&before, &oldKey)...)
		switch err := tx.Send(); {
		case err != nil:
			return err
		case id == 0:
			return path.NotFound()
		}
		if err := only.Check(string(path)+"/push", before.URL == nil); err != nil {
			return err
		}
		switch {
		case terms != core.Terms{}:
			return core.Errorf(core.InUse, "%s is exclusive, or is kept for one connection, and a push has no connection", path)
		case before.URL == nil && settings.URL == nil:
			return core.Errorf(core.Invalid, `%s has no push yet, so "url" is needed`, path)
		case len(before.Headers) > 0 && settings.Headers == nil && settings.URL != nil && settings.Server() != before.Server():
			// Otherwise anyone who may change the URL could have them sent to a server of their own.
			return core.Errorf(core.Invalid, `the stored headers do not follow the URL to another server; give "headers" again, or {} for none`)
		}
		if p, created = (core.Push{Source: path}), before.URL == nil; created {
			before = core.DefaultPush()
			first := key
			if first == nil {
				first = make([]byte, 32)
				_, _ = rand.Read(first) // never fails
				p.Secret = *core.Standard.Secret(first)
			}
			tx.Queue(`
				INSERT INTO postern_store.pushes (source_id, url, concurrency, timeout_ms, headers, secret, owner)
				VALUES ($1, '', $3, $4, '{}', $2, '')`, id, first, before.Concurrency, before.TimeoutMillis)
		}
		queuePush(tx.Batch, &p, `
			UPDATE postern_store.pushes p SET `+changeSecret+`, url = coalesce($5, url), concurrency = coalesce($6, concurrency),
				timeout_ms = coalesce($7, timeout_ms), headers = coalesce($8, headers), format = coalesce(nullif($9, ''), format), owner = $10,
				revision = DEFAULT, state = DEFAULT, misses = 0, retry_at = NULL, slowed_to = NULL, last_error = NULL, last_error_at = NULL, failing_since = NULL
			WHERE source_id = $4 RETURNING `+pushColumns,
			secretArguments(key, settings.SecretChange, id, settings.URL, settings.Concurrency, settings.TimeoutMillis, settings.Headers, settings.Format, owner)...)
		tx.Queue(`SELECT fn.announce_push($1)`, id)
		// Even with no differences, it has resumed the push.
		tx.record(core.Upsert(created), string(path)+"/push", pushDetail(before, settings, key != nil && !bytes.Equal(key, oldKey)))
		return nil
	})
	return p, created, err
}

// pushDetail shows only a URL's server, since the rest may hold a credential.
func pushDetail(before, change core.PushSettings, newSecret bool) core.Detail {
	change.Secret = nil
	after := core.Over(change, before)
	detail := core.Differences(before, after, "headers")
	if detail["url"] != nil {
		detail["url"] = map[string]any{"from": before.Server(), "to": after.Server()}
	}
	if newSecret {
		detail["secret"] = core.Changed
	}
	return detail
}

const pushSettingColumns = `p.url, p.concurrency, p.timeout_ms, p.headers, p.format, p.secret`

func pushSettingTargets(s *core.PushSettings, key *[]byte) []any {
	return []any{&s.URL, &s.Concurrency, &s.TimeoutMillis, &s.Headers, &s.Format, key}
}

const (
	pushColumns = `p.url, p.concurrency, p.timeout_ms, p.state, p.retry_at, coalesce(p.last_error, ''), p.last_error_at,
		p.format, p.owner, coalesce(p.slowed_to, 0), CASE WHEN p.old_secret_until > now() THEN p.old_secret_until END, ` + failingSince
	// A gateway of an earlier release neither sets failing_since nor clears it.
	failingSince = `CASE WHEN p.state <> 'active' THEN coalesce(p.failing_since, p.last_error_at) WHEN p.last_error_at IS NOT NULL THEN p.failing_since END`
	fromPush     = ` FROM postern_store.pushes p WHERE p.source_id = (SELECT id FROM postern_store.sources WHERE path = $1)`
)

func queuePush(b *pgx.Batch, p *core.Push, query string, args ...any) {
	db.ScanRow(b.Queue(query, args...), &p.URL, &p.Concurrency, &p.TimeoutMillis, &p.State,
		(*zeronull.Timestamptz)(&p.RetryAt), &p.LastError, (*zeronull.Timestamptz)(&p.LastErrorAt),
		&p.Format, &p.SetBy, &p.SlowedTo, (*zeronull.Timestamptz)(&p.OldSecretUntil), (*zeronull.Timestamptz)(&p.FailingSince))
}

// GetPush returns a source's push, without its secret and headers.
func (s *Pushes) GetPush(ctx context.Context, path core.Path) (core.Push, error) {
	p := core.Push{Source: path}
	err := s.db.Read(ctx, func(b *pgx.Batch) { queuePush(b, &p, `SELECT `+pushColumns+fromPush, path) })
	if err == nil && p.URL == "" {
		err = s.noPush(ctx, path)
	}
	return p, err
}

// DeletePush stops a source's push. Calls under way run to their end.
func (s *Pushes) DeletePush(ctx context.Context, path core.Path, caller string) error {
	found, err := s.deleteAudited(ctx, caller, string(path)+"/push", func(b *pgx.Batch, found *bool) {
		b.Queue(`SELECT FROM postern_store.sources WHERE path = $1 FOR NO KEY UPDATE`, path)
		db.ScanRow(b.Queue(`WITH gone AS (DELETE`+fromPush+` RETURNING source_id)
			SELECT true FROM gone, fn.announce_push(source_id)`, path), found)
	})
	if err == nil && !found {
		err = s.noPush(ctx, path)
	}
	return err
}

func (s *Pushes) noPush(ctx context.Context, path core.Path) error {
	if _, err := s.source(ctx, path); err != nil {
		return err
	}
	return core.Errorf(core.NotFound, "%s has no push; start one with PUT /v1/%[1]s/push", path)
}

// Pushed returns the sources whose push is not paused, and whether each has a ready message.
func (s *Pushes) Pushed(ctx context.Context) (map[int64]bool, error) {
	sources := map[int64]bool{}
	var id int64
	var ready bool
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRows(b.Queue(`
			SELECT source_id, (
				SELECT place FROM postern_store.deliveries WHERE source_id = p.source_id AND place IS NOT NULL
				ORDER BY place LIMIT 1) IS NOT NULL
			FROM postern_store.pushes p WHERE state <> 'paused'`), []any{&id, &ready}, func() error {
			sources[id] = ready
			return nil
		})
	})
	return sources, err
}

// SlotRequest is a gateway's request for its share of a push's concurrency.
type SlotRequest struct {
	Source       int64
	Busy, Wanted int           // calls running, and slots wanted with those included
	StartWithin  time.Duration // how long the gateway may go on starting calls
}

// PushReport is what calls under one Revision have shown. Zero fields say nothing.
type PushReport struct {
	Revision [16]byte
	State    core.PushState
	Error    string

	// These are for fn.pace_push.
	Succeeded, Overloaded int
	Throttled             bool          // a call got 429
	Pause                 time.Duration // that the service has asked for
}

const lockPushed = `SELECT FROM postern_store.sources WHERE id = $1 FOR NO KEY UPDATE`

// Report stores what calls have shown, and returns whether that has put the push in the report's State.
func (s *Pushes) Report(ctx context.Context, source int64, r PushReport) (changed bool, err error) {
	err = s.write(ctx, db.Unflushed, func(b *pgx.Batch) {
		b.Queue(lockPushed, source)
		db.ScanRow(b.Queue(`SELECT fn.report_push($1, $2, $3, $4, $5)`, source, r.Revision, r.State, r.Error, r.Succeeded), &changed)
		b.Queue(`SELECT fn.pace_push($1, $2, $3, $4, $5, $6)`, source, r.Revision, r.Succeeded, r.Overloaded, r.Throttled, r.Pause.Milliseconds())
	})
	return changed, err
}

// Grant is a number of slots, and all that a call in one of them needs.
type Grant struct {
	Slots       int
	State       core.PushState // empty if there is no push
	RetryIn     time.Duration  // what is left of a back-off
	Misses      int            // pauses since the last call that succeeded
	Revision    [16]byte
	Concurrency int

	Path    core.Path
	Lease   time.Duration
	URL     string
	Timeout time.Duration
	Headers map[string]string
	Format  core.PushFormat
	Secrets core.Secrets
	Owner   string
	// LastOfFormat1 is the last message from before the database's upgrade from format 1, or 0.
	LastOfFormat1 core.MessageID

	version [16]byte
}

// Covers reports whether source and its push are as they were at the grant.
func (g *Grant) Covers(source *Source) bool { return g.version == source.version }

// HoldSlots replaces this gateway's earlier grant for a source.
func (s *Pushes) HoldSlots(ctx context.Context, r SlotRequest) (g *Grant, err error) {
	err = s.write(ctx, db.Flushed, func(b *pgx.Batch) {
		g = &Grant{}
		b.Queue(lockPushed, r.Source)
		db.ScanRow(b.Queue(`SELECT fn.hold_push_slots($1, $2, $3, $4, $5)`,
			r.Source, s.gateway, r.Busy, r.Wanted, r.StartWithin.Milliseconds()), &g.Slots)
		db.ScanRow(b.Queue(`
			SELECT p.state, greatest(p.retry_at - clock_timestamp(), '0'), p.misses, p.revision, p.concurrency, s.path,
				fn.millis(s.lease_ms), p.url, fn.millis(p.timeout_ms), p.headers, p.format, p.secret, p.old_secret, p.old_secret_until, p.owner, s.version,
				(SELECT last_message_id FROM postern_store.format_1)
			FROM postern_store.pushes p, postern_store.sources s WHERE p.source_id = $1 AND s.id = $1`, r.Source),
			&g.State, &g.RetryIn, &g.Misses, &g.Revision, &g.Concurrency, &g.Path,
			&g.Lease, &g.URL, &g.Timeout, &g.Headers, &g.Format,
			&g.Secrets.Current, &g.Secrets.Old, (*zeronull.Timestamptz)(&g.Secrets.OldUntil), &g.Owner, &g.version, &g.LastOfFormat1)
	})
	return g, err
}
