package pgstore

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/cron"
	"github.com/postern/postern/internal/wire"
	"github.com/postern/postern/pgstore/internal/db"
)

// Schedules is their settings. A ticker sends their messages.
type Schedules struct{ database }

// queueSchedules takes the rest of a query on schedules i.
func queueSchedules(b *pgx.Batch, found *[]*core.Schedule, rest string, args ...any) {
	b.Queue(`
		SELECT i.name, (SELECT path FROM postern_store.destinations WHERE id = i.destination_id), i.cron, i.time_zone, i.message,
			i.next_at IS NULL, i.next_at, i.last_at, coalesce(i.last_error, ''), i.owner
		FROM postern_store.schedules i`+rest, args...).Query(func(rows pgx.Rows) (err error) {
		*found, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (*core.Schedule, error) {
			s := &core.Schedule{}
			return s, row.Scan(&s.Name, &s.Destination, &s.Cron, &s.TimeZone, (*[]byte)(&s.Message.RawMessage),
				&s.Paused, (*zeronull.Timestamptz)(&s.NextAt), (*zeronull.Timestamptz)(&s.LastAt), &s.LastError, &s.SetBy)
		})
		return err
	})
}

// Put creates a schedule, or changes the settings that are named. Its next tick stays unless its times change.
func (s *Schedules) Put(ctx context.Context, destination core.Path, name string, change core.ScheduleSettings, only core.Precondition, caller string) (_ *core.Schedule, created bool, err error) {
	if err := core.CheckName(name); err != nil {
		return nil, false, err
	}
	if !change.Message.Given() {
		change.Message = core.MessageJSON{}
	} else if _, err := wire.ParseScheduled(change.Message); err != nil {
		return nil, false, err
	}
	var found []*core.Schedule
	path := string(destination) + "/schedules/" + name
	err = s.audited(ctx, caller, func(tx *auditedTx) error {
		var id int64
		var now time.Time
		db.ScanRow(tx.Queue(`SELECT id FROM postern_store.destinations WHERE path = $1 FOR KEY SHARE`, destination), &id)
		db.ScanRow(tx.Queue(`SELECT clock_timestamp() FROM postern_store.sources WHERE path = $1 FOR NO KEY UPDATE`, destination), &now) // so that PUTs go in turn
		queueSchedules(tx.Batch, &found, ` WHERE`+ofDestination+` AND i.name = $2 FOR UPDATE`, destination, name)
		if err := tx.Send(); err != nil {
			return err
		}
		before, next := core.DefaultSchedule(), time.Time{}
		if created = len(found) == 0; !created {
			before, next = found[0].Settings(), found[0].NextAt
		}
		after := core.Over(change, before)
		if id == 0 {
			return destination.NotFound()
		} else if err := only.Check(path, created); err != nil {
			return err
		} else if after.Cron == nil {
			return core.Errorf(core.Invalid, `%s has no schedule %s yet, so "cron" is needed`, destination, name)
		}
		ticks, err := cron.Parse(*after.Cron, *after.TimeZone)
		switch {
		case err != nil:
			return err
		case *after.Paused:
			next = time.Time{}
		case next.IsZero() || *after.Cron != *before.Cron || *after.TimeZone != *before.TimeZone:
			next = ticks.Next(now.Truncate(time.Second), now)
		}
		tx.Queue(`
			INSERT INTO postern_store.schedules (destination_id, name, cron, time_zone, message, next_at, owner) VALUES ($1, $2, $3, $4, $5, $6, $7)
			ON CONFLICT (destination_id, name) DO UPDATE SET cron = $3, time_zone = $4, message = $5, next_at = $6, owner = $7`,
			id, name, after.Cron, after.TimeZone, []byte(after.Message.RawMessage), zeronull.Timestamptz(next), caller)
		tx.Queue(`SELECT fn.wake(ARRAY[$1::bigint])`, schedulesChanged)
		queueSchedules(tx.Batch, &found, ` WHERE i.destination_id = $1 AND i.name = $2`, id, name)
		tx.recordPut(created, path, core.Differences(before, after, "message"))
		return nil
	})
	if err != nil {
		return nil, false, err
	}
	return found[0], created, nil
}

// Get returns one schedule.
func (s *Schedules) Get(ctx context.Context, destination core.Path, name string) (*core.Schedule, error) {
	if err := core.CheckName(name); err != nil {
		return nil, err
	}
	var found []*core.Schedule
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		queueSchedules(b, &found, ` WHERE`+ofDestination+` AND i.name = $2`, destination, name)
	})
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, s.noSchedule(ctx, destination, name)
	}
	return found[0], nil
}

// List returns a page of a destination's schedules in the order of names, and a cursor if more follow.
func (s *Schedules) List(ctx context.Context, destination core.Path, cursor string, limit int) (items []*core.Schedule, next string, err error) {
	after, err := parsePage(cursor, limit)
	if err == nil {
		_, err = s.source(ctx, destination)
	}
	if err != nil {
		return nil, "", err
	}
	limit = min(limit, core.MaxResponseBytes/core.MaxScheduledBytes)
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		queueSchedules(b, &items, ` WHERE`+ofDestination+` AND i.name > $2 ORDER BY i.name LIMIT $3`, destination, after, limit+1)
	})
	if len(items) > limit {
		items, next = items[:limit], nameCursor(items[limit-1].Name)
	}
	return items, next, err
}

// Delete deletes a schedule. It sends nothing once this has returned.
func (s *Schedules) Delete(ctx context.Context, destination core.Path, name, caller string) error {
	if err := core.CheckName(name); err != nil {
		return err
	}
	found, err := s.deleteAudited(ctx, caller, string(destination)+"/schedules/"+name, func(b *pgx.Batch, found *bool) {
		db.ScanRow(b.Queue(`DELETE FROM postern_store.schedules i WHERE`+ofDestination+` AND i.name = $2 RETURNING true`, destination, name), found)
	})
	if err == nil && !found {
		return s.noSchedule(ctx, destination, name)
	}
	return err
}

func (s *Schedules) noSchedule(ctx context.Context, destination core.Path, name string) error {
	_, err := s.source(ctx, destination)
	return cmp.Or(err, core.Errorf(core.NotFound, "%s has no schedule %s; create it with PUT /v1/%[1]s/schedules/%[2]s", destination, name))
}
