package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Setup returns all that a settings file can declare, secrets included. It leaves temporary destinations out.
func (s *Catalog) Setup(ctx context.Context) (setup *core.Setup, err error) {
	var intakes []*core.Intake
	var schedules []*core.Schedule
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		setup = core.NewSetup()
		var path core.Path
		var settings core.Settings
		db.ScanRows(b.Queue(`
			SELECT s.path, `+settingColumns+` FROM postern_store.sources s,
				LATERAL (SELECT * FROM postern_store.destinations WHERE id = s.destination_id OFFSET 0) d`),
			append([]any{&path}, settingTargets(&settings)...), func() error {
				if !path.Temporary() {
					setup.Paths[path] = settings.Of(path)
				}
				settings = core.Settings{}
				return nil
			})
		var push core.PushSettings
		var key []byte
		db.ScanRows(b.Queue(`SELECT (SELECT path FROM postern_store.sources WHERE id = p.source_id), `+pushSettingColumns+` FROM postern_store.pushes p`),
			append([]any{&path}, pushSettingTargets(&push, &key)...), func() error {
				if _, known := setup.Paths[path]; known {
					push.Secret = core.Standard.Secret(key)
					setup.Pushes[path] = push
				}
				push = core.PushSettings{}
				return nil
			})
		var name string
		var plugin core.PluginEntry
		db.ScanRows(b.Queue(`SELECT name, sha256 FROM postern_store.plugins`), []any{&name, &plugin.SHA256}, func() error {
			setup.Plugins[name] = plugin
			return nil
		})
		queueIntakes(b, &intakes, ``)
		queueSchedules(b, &schedules, ``)
	})
	for _, i := range intakes {
		if _, known := setup.Paths[i.Destination]; known {
			setup.Intakes[core.Named{Destination: i.Destination, Name: i.Name}] = i.Settings()
		}
	}
	for _, schedule := range schedules {
		if _, known := setup.Paths[schedule.Destination]; known {
			setup.Schedules[core.Named{Destination: schedule.Destination, Name: schedule.Name}] = schedule.Settings()
		}
	}
	return setup, err
}

// HasMessages reports whether a source, or any subscription of a topic, has an unfinished message.
func (s *Catalog) HasMessages(ctx context.Context, path core.Path) (has bool, err error) {
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`
			SELECT true FROM (
				SELECT id FROM postern_store.sources WHERE path = $1
				UNION ALL
				SELECT id FROM postern_store.sources WHERE path > $1 || '/' AND path < $1 || '0'
			) s, fn.some_deliveries(s.id, 1) LIMIT 1`, path), &has)
	})
	return has, err
}
