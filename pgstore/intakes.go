package pgstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"reflect"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Intakes is their settings. Calls find them in the Keyring.
type Intakes struct {
	database
	access *Access
}

const (
	intakeColumns = `i.name, d.path, i.token, i.verify, i.headers, i.owner, i.secret, i.old_secret, CASE WHEN i.old_secret_until > now() THEN i.old_secret_until END`
	fromIntakes   = ` FROM postern_store.intakes i, LATERAL (SELECT path FROM postern_store.destinations WHERE id = i.destination_id OFFSET 0) d`
	ofDestination = ` i.destination_id = (SELECT id FROM postern_store.destinations WHERE path = $1)`
)

func queueIntakes(b *pgx.Batch, found *[]*core.Intake, rest string, args ...any) {
	b.Queue(`SELECT `+intakeColumns+fromIntakes+rest, args...).Query(func(rows pgx.Rows) (err error) {
		*found, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (*core.Intake, error) {
			i := &core.Intake{}
			err := row.Scan(&i.Name, &i.Destination, &i.URL, &i.Verify, &i.Headers, &i.SetBy, &i.Secrets.Current, &i.Secrets.Old, (*zeronull.Timestamptz)(&i.OldSecretUntil))
			if i.URL, i.Secrets.OldUntil = core.IntakePrefix+i.URL, i.OldSecretUntil; i.Headers == nil {
				i.Headers = i.Verify.Headers()
			}
			return i, err
		})
		return err
	})
}

// changeSecret is the SET list for the first three of secretArguments.
// Giving the present secret again changes nothing.
const changeSecret = `secret = coalesce($1, secret), old_secret = CASE WHEN $1 <> secret THEN secret ELSE old_secret END,
	old_secret_until = CASE WHEN $1 <> secret THEN now() + fn.millis(coalesce($2::bigint, $3::bigint))
		WHEN old_secret_until > now() THEN coalesce(now() + fn.millis($2), old_secret_until) END`

func secretArguments(key []byte, change core.SecretChange, others ...any) []any {
	return append([]any{key, change.OverlapMillis, core.DefaultSecretOverlap.Milliseconds()}, others...)
}

// secretSpread is the longest that a gateway which is working takes to hear of a change: one poll, and a read.
// A bad signature is refused without asking the database, so a PUT that changes a secret waits that long.
const secretSpread = 700 * time.Millisecond

// Put creates an intake, or changes the settings that are named.
func (s *Intakes) Put(ctx context.Context, destination core.Path, name string, settings core.IntakeSettings, only core.Precondition, owner string) (i *core.Intake, created bool, err error) {
	if err := cmp.Or(core.CheckName(name), settings.CheckHeaders()); err != nil {
		return nil, false, err
	}
	var found []*core.Intake
	var before *core.Intake
	err = s.audited(ctx, owner, func(tx *auditedTx) error {
		var id int64
		db.ScanRow(tx.Queue(`SELECT id FROM postern_store.destinations WHERE path = $1 FOR KEY SHARE`, destination), &id)
		tx.Queue(`SELECT FROM postern_store.sources WHERE path = $1 FOR NO KEY UPDATE`, destination) // so that PUTs go in turn
		queueIntakes(tx.Batch, &found, ` WHERE`+ofDestination+` AND i.name = $2`, destination, name)
		if err := tx.Send(); err != nil {
			return err
		}
		if before, created = (&core.Intake{}), len(found) == 0; !created {
			before = found[0]
		}
		scheme := cmp.Or(settings.Verify, before.Verify)
		key, err := settings.Key(scheme)
		switch unmet := only.Check(string(destination)+"/intakes/"+name, created); {
		case id == 0:
			return destination.NotFound()
		case unmet != nil:
			return unmet
		case scheme == "":
			return core.Errorf(core.Invalid, `%s has no intake %s yet, so "verify" is needed`, destination, name)
		case err != nil:
			return err
		case scheme != before.Verify && scheme != core.Unsigned && key == nil:
			return core.Errorf(core.Invalid, `to verify %s signatures, "secret" is needed`, scheme)
		case scheme != before.Verify:
			tx.Queue(`
				INSERT INTO postern_store.intakes (destination_id, name, token, verify, owner) VALUES ($1, $2, $3, $4, '')
				ON CONFLICT (destination_id, name) DO UPDATE SET verify = excluded.verify, secret = NULL, old_secret = NULL, old_secret_until = NULL`,
				id, name, rand.Text(), scheme)
		}
		tx.Queue(`UPDATE postern_store.intakes SET `+changeSecret+`, headers = coalesce($6, headers), owner = $7 WHERE destination_id = $4 AND name = $5`,
			secretArguments(key, settings.SecretChange, id, name, settings.Headers, owner)...)
		queueIntakes(tx.Batch, &found, ` WHERE i.destination_id = $1 AND i.name = $2`, id, name)
		if err := tx.Send(); err != nil {
			return err
		}
		after := found[0].Settings()
		after.OverlapMillis = settings.OverlapMillis
		tx.recordPut(created, found[0].Path(), core.Differences(before.Settings(), after, "secret"))
		return nil
	})
	if err != nil {
		return nil, false, err
	}
	if i = found[0]; !created && (i.Verify != before.Verify || !reflect.DeepEqual(i.Secrets, before.Secrets)) {
		s.db.Pause(secretSpread, ctx.Done())
	}
	s.catchUp(ctx)
	return i, created, nil
}

// catchUp has this gateway's own calls see a change at once. If it cannot, the next poll does.
func (s *Intakes) catchUp(ctx context.Context) { _, _ = s.access.Keyring(ctx, time.Now()) }

// Get returns one intake.
func (s *Intakes) Get(ctx context.Context, destination core.Path, name string) (*core.Intake, error) {
	if err := core.CheckName(name); err != nil {
		return nil, err
	}
	var found []*core.Intake
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		queueIntakes(b, &found, ` WHERE`+ofDestination+` AND i.name = $2`, destination, name)
	})
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, s.noIntake(ctx, destination, name)
	}
	return found[0], nil
}

// List returns a page of a destination's intakes in the order of names, and a cursor if more follow.
func (s *Intakes) List(ctx context.Context, destination core.Path, cursor string, limit int) (items []*core.Intake, next string, err error) {
	after, err := parsePage(cursor, limit)
	if err == nil {
		_, err = s.source(ctx, destination)
	}
	if err != nil {
		return nil, "", err
	}
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		queueIntakes(b, &items, ` WHERE`+ofDestination+` AND i.name > $2 ORDER BY i.name LIMIT $3`, destination, after, limit+1)
	})
	if len(items) > limit {
		items, next = items[:limit], nameCursor(items[limit-1].Name)
	}
	return items, next, err
}

// Delete deletes an intake. Its URL is never given out again.
func (s *Intakes) Delete(ctx context.Context, destination core.Path, name, caller string) error {
	if err := core.CheckName(name); err != nil {
		return err
	}
	found, err := s.deleteAudited(ctx, caller, string(destination)+"/intakes/"+name, func(b *pgx.Batch, found *bool) {
		db.ScanRow(b.Queue(`DELETE FROM postern_store.intakes i WHERE`+ofDestination+` AND i.name = $2 RETURNING true`, destination, name), found)
	})
	if err == nil && !found {
		return s.noIntake(ctx, destination, name)
	}
	s.catchUp(ctx)
	return err
}

func (s *Intakes) noIntake(ctx context.Context, destination core.Path, name string) error {
	if _, err := s.source(ctx, destination); err != nil {
		return err
	}
	return core.Errorf(core.NotFound, "%s has no intake %s; create it with PUT /v1/%[1]s/intakes/%[2]s", destination, name)
}
