package apply

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/core"
)

func (p *Plan) planPlugins(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(p.Wanted.Plugins)) {
		if err := p.planPlugin(ctx, name); err != nil {
			return core.InFile("/plugins/"+name, err)
		}
	}
	for name := range p.stored.Plugins {
		if p.unnamedPlugin(name) {
			p.prune(pluginsOut, "plugins/"+name, func(ctx context.Context) error { return p.Store.Plugins.DeletePlugin(ctx, name, p.Caller.Name) })
		}
	}
	return nil
}

func (p *Plan) unnamedPlugin(name string) bool {
	_, named := p.Wanted.Plugins[name]
	return !named && p.Caller.Scopes.Has(auth.Admin)
}

func (p *Plan) planPlugin(ctx context.Context, name string) error {
	wanted := p.Wanted.Plugins[name]
	stored, exists := p.stored.Plugins[name]
	if wanted.Module != nil {
		digest := fmt.Sprintf("%x", sha256.Sum256(wanted.Module))
		if wanted.SHA256 != "" && wanted.SHA256 != digest {
			return core.Errorf(core.Invalid, "the module's sha256 is %s, and not the one given", digest)
		}
		wanted.SHA256 = digest
	}
	switch {
	case wanted.File != "":
		return core.Errorf(core.Invalid, "a gateway cannot read file; use postern apply, or give the module in base64")
	case exists && (wanted.SHA256 == "" || wanted.SHA256 == stored.SHA256):
		p.Wanted.Plugins[name] = stored
		return nil
	case wanted.Module == nil:
		return core.Errorf(core.Invalid, "the gateway does not have this module; name its file, which postern dump --plugin-dir writes")
	case !p.Caller.Scopes.Has(auth.Admin):
		return p.Caller.Lacks(auth.Admin)
	}
	p.upsert(pluginsIn, "plugins/"+name, exists, core.Differences(stored, core.PluginEntry{SHA256: wanted.SHA256}), func(ctx context.Context) error {
		_, _, err := p.Plugins.Put(ctx, name, wanted.Module, core.Precondition{}, p.Caller.Name)
		return err
	})
	return p.Plugins.CheckModule(ctx, wanted.Module, p.Caller.Name)
}

// checkPlugins tries each config that is new, or whose module is. tried has those that need no second try.
func (p *Plan) checkPlugins(ctx context.Context, wanted core.Settings, changes bool, tried map[string]bool) (err error) {
	if wanted.Plugins == nil {
		return nil
	}
	for _, ref := range *wanted.Plugins {
		_, exists := p.stored.Plugins[ref.Name]
		module, use := p.Wanted.Plugins[ref.Name].Module, ref.Name+":"+string(ref.Config)
		switch {
		case exists && p.Prune && p.unnamedPlugin(ref.Name):
			err = core.Errorf(core.Invalid, "plugin %s is not in the file, and would be pruned; add it", ref.Name)
		case tried[use] || module == nil && !changes:
			continue
		case module != nil:
			err = p.Plugins.CheckModule(ctx, module, p.Caller.Name, ref)
		default:
			err = p.Plugins.CheckConfigs(ctx, []core.PluginRef{ref}, p.Caller.Name)
		}
		if tried[use] = true; err != nil {
			return err
		}
	}
	return nil
}
