package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Aliased returns the subscription that has an alias, or none.
func (s *Catalog) Aliased(ctx context.Context, alias string) ([]core.Description, error) {
	if err := core.CheckField("alias", alias); err != nil {
		return nil, err
	}
	return s.describe(ctx, `s.alias = $1 AND s.alias <> ''`, alias)
}

// makeWay deletes the subscriptions that a change replaces, and refuses an alias that stays taken.
func (p *patch) makeWay(tx *db.Tx) error {
	wantsAlias := p.Alias != nil && *p.Alias != ""
	if !wantsAlias && !p.Replace {
		return nil
	}
	var holder, differing core.Path
	if wantsAlias {
		tx.Queue(`SELECT pg_advisory_xact_lock(fn.lock_key('alias', hashtextextended($1, 0)))`, p.Alias)
		db.ScanRow(tx.Queue(`SELECT path FROM postern_store.sources WHERE alias = $1 AND alias <> ''`, p.Alias), &holder)
	}
	if p.Replace {
		db.ScanRow(tx.Queue(`SELECT path FROM postern_store.sources WHERE path = $1 AND selector <> $2 FOR NO KEY UPDATE`, p.Path, p.Selector), &differing)
	}
	if err := tx.Send(); err != nil {
		return err
	}
	if holder != "" && holder != p.Path {
		if holder != p.Displaces {
			return core.Errorf(core.InUse, "another subscription has the alias %.200q; choose another, or delete that one with ?replace=true", *p.Alias)
		}
		if err := checkUnused(tx, holder, "it cannot give up its alias"); err != nil {
			return err
		}
		queueDelete(tx.Batch, holder, new(bool))
	}
	if differing == "" {
		return nil
	}
	if err := p.checkOwner(tx); err != nil {
		return err
	}
	err := checkUnused(tx, differing, "it cannot be replaced")
	queueDelete(tx.Batch, differing, new(bool))
	return err
}

// checkOwner holds a caller who may not manage a subscription to one of its own.
func (p *patch) checkOwner(tx *db.Tx) error {
	if !p.OnlyOwn {
		return nil
	}
	var own bool
	db.ScanRow(tx.Queue(`SELECT owner IS NOT DISTINCT FROM $2 FROM postern_store.sources WHERE path = $1`, p.Path, p.Attachment.Caller), &own)
	if err := tx.Send(); err != nil || own {
		return err
	}
	return core.Errorf(core.Forbidden, "%s exists and is not this caller's own, so changing it needs the scope manage:%[1]s; choose another name", p.Path)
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
