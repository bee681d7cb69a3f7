package apply

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// transient reports whether a stored path goes with its consumers, and so is none of a file's business.
func transient(s core.Settings) bool { return s.AutoDelete != nil && *s.AutoDelete }

// unnamed reports whether a stored path is one that --prune deletes.
func (p *Plan) unnamed(path core.Path) bool {
	_, named := p.Wanted.Paths[path]
	return !named && !transient(p.stored.Paths[path]) && p.need(path, auth.Manage) == nil
}

func (p *Plan) pruned(path core.Path) bool { return p.Prune && p.unnamed(path) }

func (p *Plan) planPaths(ctx context.Context) error {
	aliases := map[string]core.Path{}
	for _, path := range slices.Sorted(maps.Keys(p.stored.Paths)) {
		if err := p.planStoredPath(ctx, path, aliases); err != nil {
			return err
		}
	}
	targets, configs := map[core.Path]bool{}, map[string]bool{}
	for _, path := range slices.Sorted(maps.Keys(p.Wanted.Paths)) {
		at, wanted := "/"+string(path), p.Wanted.Paths[path]
		before, exists := p.stored.Paths[path]
		if !exists {
			before = core.DefaultSettings(path)
		}
		if err := p.need(path, auth.Manage); err != nil {
			return core.InFile(at, err)
		} else if transient(before) {
			return core.InFile(at, core.Errorf(core.InUse, "it has auto_delete, so it is its consumers' own; choose another name"))
		}
		if alias := wanted.Alias; alias != nil && *alias != "" {
			if aliases[*alias] != "" {
				return core.InFile(at+"/alias", core.Errorf(core.InUse, "another subscription has this alias; choose another"))
			}
			aliases[*alias] = path
		}
		detail := core.Differences(before, wanted)
		if err := p.checkTarget(wanted, detail["dead_letter_to"] != nil, targets); err != nil {
			return core.InFile(at+"/dead_letter_to", err)
		}
		if err := p.checkPlugins(ctx, wanted, detail["plugins"] != nil, configs); err != nil {
			return core.InFile(at+"/plugins", err)
		}
		if err := p.checkExclusive(path, wanted); err != nil {
			return core.InFile(at+"/exclusive", err)
		}
		phase := destinationsIn
		if path.Kind() == core.Subscription {
			phase = subscriptionsIn
		}
		p.upsert(phase, string(path), exists, detail, p.put(path, core.Without(wanted, before)))
	}
	// They may name each other in a ring, so each comes first without its own dead_letter_to.
	for path := range targets {
		first := p.Wanted.Paths[path]
		first.DeadLetterTo = nil
		p.add(targetsIn, string(path), p.put(path, core.Without(first, core.DefaultSettings(path))))
	}
	return nil
}

func (p *Plan) put(path core.Path, settings core.Settings) func(context.Context) error {
	return func(ctx context.Context) error {
		_, _, err := p.Store.Catalog.Put(ctx, pgstore.Change{Path: path, Settings: settings, Attachment: core.Attachment{Caller: p.Caller.Name}})
		return err
	}
}

// planStoredPath prunes a path or frees its alias, and notes in aliases one that it keeps although the file does not name it.
func (p *Plan) planStoredPath(ctx context.Context, path core.Path, aliases map[string]core.Path) error {
	stored := p.stored.Paths[path]
	wanted, named := p.Wanted.Paths[path]
	switch {
	case stored.Alias == nil || *stored.Alias == "" || transient(stored):
	case named && *wanted.Alias != *stored.Alias, p.pruned(path):
		var free core.Settings
		free.Alias = new("")
		p.add(freeing, string(path), p.put(path, free))
	case !named:
		aliases[*stored.Alias] = path
	}
	if !named && !p.unnamed(path) {
		return p.checkNotNeeded(path, stored)
	} else if named {
		return nil
	}
	phase := destinationsOut
	if path.Kind() == core.Subscription {
		phase = subscriptionsOut
	}
	p.prune(phase, string(path), func(ctx context.Context) error {
		if err := p.checkEmpty(ctx, path); err != nil {
			return err
		}
		_, err := p.Store.Catalog.Delete(ctx, path, false, p.Caller.Name)
		return err
	})
	return p.checkEmpty(ctx, path)
}

// checkNotNeeded is for a path that is not the file's, and must not lose its topic or its dead_letter_to by a prune.
func (p *Plan) checkNotNeeded(path core.Path, stored core.Settings) error {
	for _, needed := range []core.Path{path.Destination(), core.Path(*cmp.Or(stored.DeadLetterTo, new("")))} {
		if _, exists := p.stored.Paths[needed]; exists && !p.Force && p.pruned(needed) {
			return core.Errorf(core.InUse, "%s is not in the file, and a %s that would stay needs it; add it, or delete it all the same with --force (force=true)", needed, path.Kind())
		}
	}
	return nil
}

func (p *Plan) checkEmpty(ctx context.Context, path core.Path) error {
	if !p.Prune || p.Force {
		return nil
	}
	has, err := p.Store.Catalog.HasMessages(ctx, path)
	if has {
		return core.Errorf(core.InUse, "%s is not in the file, and has messages; add it, or move them, or destroy them with --force (force=true)", path)
	}
	return err
}

// checkTarget notes in targets a dead_letter_to that the file creates. One that is stored already may have been deleted since.
func (p *Plan) checkTarget(wanted core.Settings, changes bool, targets map[core.Path]bool) error {
	if wanted.DeadLetterTo == nil || *wanted.DeadLetterTo == "" {
		return nil
	}
	to := core.Path(*wanted.DeadLetterTo)
	_, exists := p.stored.Paths[to]
	_, named := p.Wanted.Paths[to]
	switch {
	case exists && p.pruned(to):
		return core.Errorf(core.Invalid, "%s is not in the file, and would be pruned; add it", to)
	case !changes:
		return nil
	case !exists && !named:
		return core.Errorf(core.Invalid, "%s does not exist; add it to the file", to)
	case !exists:
		targets[to] = true
	}
	return p.need(to, auth.Send)
}

func (p *Plan) checkExclusive(path core.Path, wanted core.Settings) error {
	_, named := p.Wanted.Pushes[path]
	_, stored := p.stored.Pushes[path]
	if wanted.Exclusive != nil && *wanted.Exclusive && (named || stored && (!p.Prune || p.need(path, toPush...) != nil)) {
		return core.Errorf(core.InUse, "%s has a push, which has no connection, so it cannot be exclusive; remove the push, or set max_in_flight to 1", path)
	}
	return nil
}
