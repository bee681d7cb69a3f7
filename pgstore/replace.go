package pgstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Aliased returns the subscriptions that have an alias: at most one with auto_delete, and one without.
func (s *Catalog) Aliased(ctx context.Context, alias string) ([]core.Description, error) {
	if err := core.CheckField("alias", alias); err != nil {
		return nil, err
	}
	return s.describe(ctx, `s.alias = $1 AND s.alias <> ''`, alias)
}

// makeWay deletes the subscriptions that a change replaces, and reports whether its own is one of them.
func (p *patch) makeWay(tx *auditedTx) (differs bool, err error) {
	if p.Replace {
		db.ScanRow(tx.Queue(`SELECT selector <> coalesce($2, '') FROM postern_store.sources WHERE path = $1 FOR NO KEY UPDATE`, p.Path, p.Selector), &differs)
		if err := tx.Send(); err != nil {
			return false, err
		}
	}
	if differs {
		if err := cmp.Or(p.checkOwner(tx.Tx), checkUnused(tx.Tx, p.Path, "it cannot be replaced")); err != nil {
			return false, err
		}
		p.displace(tx, p.Path)
	}
	if p.Alias == nil && p.AutoDelete == nil {
		return differs, nil
	}
	return differs, p.freeAlias(tx)
}

// freeAlias deletes the subscription that has the alias which this one is about to have, or refuses.
// Those with auto_delete have aliases of their own, since a caller needs fewer scopes to make one.
func (p *patch) freeAlias(tx *auditedTx) error {
	const alias = `coalesce($2, (SELECT alias FROM postern_store.sources WHERE path = $1))`
	var holder core.Path
	tx.Queue(`SELECT pg_advisory_xact_lock(fn.lock_key('alias', hashtextextended(nullif(`+alias+`, ''), 0)))`, p.Path, p.Alias)
	db.ScanRow(tx.Queue(`
		SELECT path FROM postern_store.sources WHERE alias = `+alias+` AND alias <> '' AND path <> $1
			AND auto_delete = coalesce($3, (SELECT auto_delete FROM postern_store.sources WHERE path = $1), false)`, p.Path, p.Alias, p.AutoDelete), &holder)
	if err := tx.Send(); err != nil || holder == "" {
		return err
	}
	if !slices.Contains(p.Displaces, holder) {
		return core.Errorf(core.InUse, "another subscription has this alias; choose another, or if you may manage that one, delete it with ?replace=true")
	}
	err := checkUnused(tx.Tx, holder, "it cannot give up its alias")
	p.displace(tx, holder)
	return err
}

func (p *patch) displace(tx *auditedTx, path core.Path) {
	queueDelete(tx.Batch, path, new(bool))
	tx.record("delete", string(path), core.Detail{"replaced_by": p.Path})
}

// checkOwner holds a caller who may not manage a subscription to one of its own. And it keeps one who may
// from taking another's for a durable one, which would then vanish with its backlog.
func (p *patch) checkOwner(tx *db.Tx) error {
	if p.Path.Kind() != core.Subscription {
		return nil
	}
	var owner *string
	db.ScanRow(tx.Queue(`SELECT owner FROM postern_store.sources WHERE path = $1`, p.Path), &owner)
	switch err := tx.Send(); {
	case err != nil || (owner != nil && *owner == p.Attachment.Caller):
		return err
	case p.OnlyOwn:
		return core.Errorf(core.Forbidden, "%s exists and is not this caller's own, so changing it needs the scope manage:%[1]s; choose another name", p.Path)
	case owner != nil && p.AutoDelete == nil:
		return core.Errorf(core.InUse, `%s is another caller's, and goes with its consumers; to change it all the same, say "auto_delete": true, or false to keep it`, p.Path)
	}
	return nil
}

// checkUnused refuses a path that is in use, and keeps consumers from attaching before the commit.
// refused says what cannot be done.
func checkUnused(tx *db.Tx, path core.Path, refused string) error {
	var use *string
	// Attaching takes these locks too. The range holds a topic's subscriptions, since "0" follows "/".
	tx.Queue(`SELECT FROM postern_store.sources WHERE path = $1 FOR NO KEY UPDATE`, path)
	tx.Queue(`SELECT FROM postern_store.sources WHERE path > $1 || '/' AND path < $1 || '0' ORDER BY path FOR NO KEY UPDATE`, path)
	queueUse(tx.Batch, path, 0, &use)
	if err := tx.Send(); err != nil || use == nil {
		return err
	}
	return errInUse(*use, refused)
}

// errInUse words a refusal from what fn.use_of says.
func errInUse(use, refused string) error {
	return core.Errorf(core.InUse, "%s, so %s; GET its /consumers to see who is there", use, refused)
}

func queueDelete(b *pgx.Batch, path core.Path, found *bool) {
	db.ScanRow(b.Queue(`SELECT fn.delete_path(id) FROM postern_store.sources WHERE path = $1`, path), found)
}
