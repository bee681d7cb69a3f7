package chain

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/telemetry"
	"github.com/postern/postern/pgstore"
	"github.com/postern/postern/plugins"
)

// cacheFor is how long a gateway goes on using a plugin that may have been replaced.
const cacheFor = 500 * time.Millisecond

// Store is what a Registry needs of the database.
type Store interface {
	GetPlugin(ctx context.Context, name string) (core.Plugin, error)
	Uses(ctx context.Context, name string) (map[core.Path][]core.PluginRef, error)
	PutPlugin(ctx context.Context, p core.Plugin, module []byte, only core.Precondition, caller string) (stored core.Plugin, created bool, err error)
}

// Registry finds plugins by name, and builds chains of them.
type Registry struct {
	store     Store
	host      *plugins.Host
	telemetry *telemetry.Telemetry

	loading singleflight.Group
	cache   sync.Map // name to core.Plugin
}

// NewRegistry returns a registry whose chains run in host.
func NewRegistry(store Store, host *plugins.Host, t *telemetry.Telemetry) *Registry {
	return &Registry{store: store, host: host, telemetry: t}
}

// Get returns a plugin as it was at most cacheFor ago.
func (r *Registry) Get(ctx context.Context, name string) (core.Plugin, error) {
	if p, ok := r.cache.Load(name); ok {
		return p.(core.Plugin), nil
	}
	p, err, _ := r.loading.Do(name, func() (any, error) {
		p, err := r.store.GetPlugin(context.WithoutCancel(ctx), name)
		if err == nil {
			r.cache.Store(name, p)
			time.AfterFunc(cacheFor, func() { r.cache.Delete(name) })
		}
		return p, err
	})
	return p.(core.Plugin), err
}

// Put checks a module and stores it under a name.
func (r *Registry) Put(ctx context.Context, name string, module []byte, only core.Precondition, caller string) (p core.Plugin, created bool, err error) {
	p.Name = name
	if err := core.CheckName(name); err != nil {
		return p, false, err
	}
	if p.Filter, p.Transform, err = r.host.Check(ctx, module); err != nil {
		return p, false, err
	}
	defer r.cache.Delete(name)
	return r.store.PutPlugin(ctx, p, module, only, caller)
}

// CheckConfigs fails if a plugin refuses the config that a source is about to be given. Every
// message would fail there. It asks the database, since another gateway may just have replaced one.
func (r *Registry) CheckConfigs(ctx context.Context, refs []core.PluginRef, caller string) error {
	if err := core.CheckPluginRefs(refs); err != nil {
		return err
	}
	for _, ref := range refs {
		p, err := r.store.GetPlugin(ctx, ref.Name)
		if core.CodeOf(err) == core.NotFound {
			err = core.NoPlugin(core.Invalid, ref.Name)
		} else if err == nil {
			err = r.host.Prepare(ctx, r.newStep(p, ref, "test "+caller, true).call)
		}
		if err != nil {
			return core.At("plugins", err)
		}
	}
	return nil
}

// CheckModule fails if a module that has yet to be stored is no plugin, or refuses the config in one of refs.
func (r *Registry) CheckModule(ctx context.Context, module []byte, caller string, refs ...core.PluginRef) error {
	_, _, err := r.host.Check(ctx, module) // the host keeps it for a while
	for i := 0; err == nil && i < len(refs); i++ {
		p := core.Plugin{Name: refs[i].Name, SHA256: fmt.Sprintf("%x", sha256.Sum256(module))}
		err = core.At("plugins", r.host.Prepare(ctx, r.newStep(p, refs[i], "test "+caller, true).call))
	}
	return err
}

// CheckUses returns a warning if a plugin that has just been stored refuses a config that a source has for it.
func (r *Registry) CheckUses(ctx context.Context, name, caller string) (warning string) {
	uses, _ := r.store.Uses(ctx, name) // the upload stands, whatever fails here
	for _, source := range slices.Sorted(maps.Keys(uses)) {
		if err := r.CheckConfigs(ctx, uses[source], caller); core.CodeOf(err) == core.PluginFailed {
			return fmt.Sprintf("every message of %s will fail until its settings are changed: %.500v", source, err)
		}
	}
	return ""
}

// Test runs a message through one plugin. out is nil if its filter said no.
func (r *Registry) Test(ctx context.Context, ref core.PluginRef, m *core.Message) (keep bool, out *core.Message, logs []core.PluginLog, err error) {
	if err := core.CheckPluginRefs([]core.PluginRef{ref}); err != nil {
		return false, nil, nil, err
	}
	p, err := r.store.GetPlugin(ctx, ref.Name)
	if err != nil {
		return false, nil, nil, err
	}
	s := r.newStep(p, ref, "test "+m.Sender, true)
	s.call.Log = func(line core.PluginLog) { logs = append(logs, line) }
	result, err := Chain{s}.Run(ctx, m)
	switch {
	case err != nil:
		return false, nil, logs, err
	case result.Problem != nil:
		return false, nil, logs, result.Problem
	case result.Outcome != Delivered:
		return false, nil, logs, nil
	}
	return true, result.Message, logs, nil
}

// Transforms reports whether one of a source's own plugins is a transform.
func (r *Registry) Transforms(ctx context.Context, source *pgstore.Source) (bool, error) {
	c, err := r.Build(ctx, source, nil, "")
	return c.Transforms(), err
}

// Build returns the chain of a source's plugins and then those that a caller asks for.
func (r *Registry) Build(ctx context.Context, source *pgstore.Source, requested []core.PluginRef, caller string) (c Chain, err error) {
	for i, ref := range slices.Concat(source.Plugins, requested) {
		p, err := r.Get(ctx, ref.Name)
		if core.CodeOf(err) == core.NotFound {
			err = core.NoPlugin(core.Invalid, ref.Name)
		}
		if err != nil {
			return nil, err
		}
		c = append(c, r.newStep(p, ref, string(source.Path)+" "+caller, i >= len(source.Plugins)))
		c[i].meter = r.telemetry.Plugin(p.Name)
	}
	return c, nil
}

// Prepare tells a caller of a missing plugin or a refused config before any
// delivery has failed because of it.
func (r *Registry) Prepare(ctx context.Context, source *pgstore.Source, requested []core.PluginRef, caller string) error {
	if len(requested) == 0 {
		return nil
	}
	if err := core.CheckPluginRefs(requested); err != nil {
		return err
	}
	c, err := r.Build(ctx, source, requested, caller)
	for _, s := range c {
		if s.ofConsumer {
			err = cmp.Or(err, r.host.Prepare(ctx, s.call))
		}
	}
	return err
}

func (r *Registry) newStep(p core.Plugin, ref core.PluginRef, scope string, ofConsumer bool) step {
	call := core.PluginCall{Name: p.Name, SHA256: p.SHA256, Config: string(ref.Config), Scope: scope}
	return step{host: r.host, call: call, filter: p.Filter, transform: p.Transform, ofConsumer: ofConsumer}
}
