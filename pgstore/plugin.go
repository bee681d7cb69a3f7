package pgstore

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Plugins is the stored WebAssembly modules.
type Plugins struct{ database }

const pluginColumns = `name, sha256, length(module), filter, transform, updated_at`

func pluginTargets(p *core.Plugin) []any {
	return []any{&p.Name, &p.SHA256, &p.Size, &p.Filter, &p.Transform, &p.UpdatedAt}
}

// PutPlugin stores a checked module under p's name, in place of any other.
func (s *Plugins) PutPlugin(ctx context.Context, p core.Plugin, module []byte, only core.Precondition, caller string) (stored core.Plugin, created bool, err error) {
	err = s.audited(ctx, caller, func(tx *auditedTx) error {
		var before core.PluginEntry
		db.ScanRow(tx.Queue(`SELECT sha256 FROM postern_store.plugins WHERE name = $1 FOR NO KEY UPDATE`, p.Name), &before.SHA256)
		db.ScanRow(tx.Queue(`
			INSERT INTO postern_store.plugins (name, sha256, filter, transform, module)
			VALUES ($1, encode(sha256($4), 'hex'), $2, $3, $4)
			ON CONFLICT (name) DO UPDATE SET sha256 = excluded.sha256, filter = $2, transform = $3, module = $4, updated_at = now()
			RETURNING `+pluginColumns+`, xmax = 0`, p.Name, p.Filter, p.Transform, module), append(pluginTargets(&stored), &created)...)
		err := tx.Send()
		tx.recordPut(created, "plugins/"+p.Name, core.Differences(before, core.PluginEntry{SHA256: stored.SHA256}))
		return cmp.Or(err, only.Check("plugins/"+p.Name, created))
	})
	return stored, created, err
}

// GetPlugin describes a stored plugin.
func (s *Plugins) GetPlugin(ctx context.Context, name string) (p core.Plugin, err error) {
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT `+pluginColumns+` FROM postern_store.plugins WHERE name = $1`, name), pluginTargets(&p)...)
	})
	if err == nil && p.Name == "" {
		err = core.NoPlugin(core.NotFound, name)
	}
	return p, err
}

// ListPlugins returns a page in the order of names, and a cursor if more follow.
func (s *Plugins) ListPlugins(ctx context.Context, cursor string, limit int) (items []core.Plugin, next string, err error) {
	after, err := parsePage(cursor, limit)
	if err != nil {
		return nil, "", err
	}
	var p core.Plugin
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		items = nil
		db.ScanRows(b.Queue(`SELECT `+pluginColumns+` FROM postern_store.plugins WHERE name > $1 ORDER BY name LIMIT $2`, after, limit+1),
			pluginTargets(&p), func() error {
				items = append(items, p)
				return nil
			})
	})
	if len(items) > limit {
		items, next = items[:limit], nameCursor(items[limit-1].Name)
	}
	return items, next, err
}

// DeletePlugin deletes a plugin that no source names.
func (s *Plugins) DeletePlugin(ctx context.Context, name, caller string) error {
	return s.audited(ctx, caller, func(tx *auditedTx) error {
		var found bool
		var users []string
		// The delete waits for any change of settings that names it, which is then seen.
		db.ScanRow(tx.Queue(`DELETE FROM postern_store.plugins WHERE name = $1 RETURNING true`, name), &found)
		db.ScanRow(tx.Queue(`SELECT ARRAY(SELECT path FROM postern_store.sources WHERE $1 = ANY (plugin_names) ORDER BY path LIMIT 5)`, name), &users)
		switch err := tx.Send(); {
		case err != nil:
			return err
		case !found:
			return core.NoPlugin(core.NotFound, name)
		case len(users) > 0:
			return core.Errorf(core.Conflict, "plugin %s is named by %s; take it out of their plugins setting first", name, strings.Join(users, ", "))
		}
		tx.record("delete", "plugins/"+name, nil)
		return nil
	})
}

// Uses returns some of the different ways in which sources name a plugin, each under one such source.
func (s *Plugins) Uses(ctx context.Context, name string) (map[core.Path][]core.PluginRef, error) {
	uses := map[core.Path][]core.PluginRef{}
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		var path core.Path
		var refs []core.PluginRef
		db.ScanRows(b.Queue(`
			SELECT min(path), (plugins::text)::json FROM postern_store.sources WHERE $1 = ANY (plugin_names) GROUP BY plugins::text LIMIT 20`, name),
			[]any{&path, &refs}, func() error {
				uses[path], refs = slices.DeleteFunc(refs, func(ref core.PluginRef) bool { return ref.Name != name }), nil
				return nil
			})
	})
	return uses, err
}

// Module returns the module that has a digest.
func (s *Plugins) Module(ctx context.Context, sha256 string) (module []byte, err error) {
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT module FROM postern_store.plugins WHERE sha256 = $1 LIMIT 1`, sha256), &module)
	})
	if err == nil && module == nil {
		err = core.Errorf(core.Unavailable, "the plugin has just been replaced or deleted; try again")
	}
	return module, err
}
