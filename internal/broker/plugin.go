package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/telemetry"
	"github.com/postern/postern/pgstore"
)

// pluginLife is how long a gateway goes on using a plugin that may have been replaced.
const pluginLife = 500 * time.Millisecond

// maxProblems bounds the plugin failures that one answer tells of.
const maxProblems = 100

type pluginCache struct {
	loading singleflight.Group
	recent  sync.Map // name to core.Plugin
}

func (b *Broker) plugin(ctx context.Context, name string) (core.Plugin, error) {
	if p, ok := b.plugins.recent.Load(name); ok {
		return p.(core.Plugin), nil
	}
	p, err, _ := b.plugins.loading.Do(name, func() (any, error) {
		p, err := b.store.GetPlugin(context.WithoutCancel(ctx), name)
		if err == nil {
			b.plugins.recent.Store(name, p)
			time.AfterFunc(pluginLife, func() { b.plugins.recent.Delete(name) })
		}
		return p, err
	})
	return p.(core.Plugin), err
}

// PutPlugin checks a module and stores it under a name.
func (b *Broker) PutPlugin(ctx context.Context, name string, module []byte) (p core.Plugin, created bool, err error) {
	p.Name = name
	if err := core.CheckName(name); err != nil {
		return p, false, err
	}
	if p.Filter, p.Transform, err = b.host.Check(ctx, module); err != nil {
		return p, false, err
	}
	defer b.plugins.recent.Delete(name)
	return b.store.PutPlugin(ctx, p, module)
}

// TestPlugin runs a message through a plugin. out is nil if its filter said no.
func (b *Broker) TestPlugin(ctx context.Context, ref core.PluginRef, m *core.Message) (keep bool, out *core.Message, logs []core.PluginLog, err error) {
	if err := core.CheckPluginRefs([]core.PluginRef{ref}); err != nil {
		return false, nil, nil, err
	}
	p, err := b.store.GetPlugin(ctx, ref.Name)
	if err != nil {
		return false, nil, nil, err
	}
	s := newStep(p, ref, "test "+m.Sender, true)
	s.call.Log = func(line core.PluginLog) { logs = append(logs, line) }
	v, err := b.judge(ctx, chain{s}, m)
	switch {
	case err != nil:
		return false, nil, logs, err
	case v.problem != nil:
		return false, nil, logs, v.problem
	case v.fate != delivered:
		return false, nil, logs, nil
	}
	return true, v.message, logs, nil
}

// Transforms reports whether one of a source's own plugins is a transform.
func (b *Broker) Transforms(ctx context.Context, path core.Path) (bool, error) {
	source, err := b.store.Source(ctx, path)
	if err != nil {
		return false, err
	}
	chain, err := b.chain(ctx, source, nil, "")
	return slices.ContainsFunc(chain, func(s step) bool { return s.transform }), err
}

// chain is the plugins that a message goes through: its source's, then its consumer's.
type chain []step

type step struct {
	call              core.PluginCall
	filter, transform bool
	consumers         bool // named by the consumer

	meter *telemetry.Plugin // nil in a test run
}

func newStep(p core.Plugin, ref core.PluginRef, scope string, consumers bool) step {
	call := core.PluginCall{Name: p.Name, SHA256: p.SHA256, Config: string(ref.Config), Scope: scope}
	return step{call: call, filter: p.Filter, transform: p.Transform, consumers: consumers}
}

func (b *Broker) chain(ctx context.Context, source *pgstore.Source, consumers []core.PluginRef, caller string) (c chain, err error) {
	for i, ref := range slices.Concat(source.Plugins, consumers) {
		p, err := b.plugin(ctx, ref.Name)
		if core.CodeOf(err) == core.NotFound {
			err = core.NoPlugin(core.Invalid, ref.Name)
		}
		if err != nil {
			return nil, err
		}
		c = append(c, newStep(p, ref, string(source.Path)+" "+caller, i >= len(source.Plugins)))
		c[i].meter = b.telemetry.Plugin(p.Name)
	}
	return c, nil
}

func (c chain) signature() string {
	var s strings.Builder
	for _, step := range c {
		s.WriteString(step.call.SHA256)
		s.WriteString(step.call.Config)
	}
	return s.String()
}

// fate is what a chain decides for a message.
type fate int

const (
	delivered fate = iota
	passed         // it stays for other consumers
	filtered       // it is finished
	failed         // it counts as a failed delivery
)

type verdict struct {
	fate    fate
	message *core.Message // if delivered, as transformed
	reason  string        // if failed
	problem *core.Error   // what the consumer is told, if anything
}

// judge returns an error only for what is not a guest's fault.
func (b *Broker) judge(ctx context.Context, c chain, m *core.Message) (verdict, error) {
	v := verdict{message: m}
	for _, s := range c {
		if s.filter {
			v.fate = filtered
			if s.consumers {
				v.fate = passed
			}
			start := time.Now()
			keep, err := b.host.Filter(ctx, s.call, m)
			switch s.meter.Ran(start, err); {
			case err != nil:
				return v.fail(s, s.consumers, err)
			case !keep:
				return v, nil
			}
		}
		if s.transform {
			var err error
			start := time.Now()
			m, err = b.host.Transform(ctx, s.call, m)
			if s.meter.Ran(start, err); err != nil {
				return v.fail(s, false, err)
			}
		}
	}
	return verdict{message: m}, nil
}

func (v verdict) fail(s step, stays bool, err error) (verdict, error) {
	failure, ok := errors.AsType[*core.Error](err)
	if !ok || failure.Code != core.PluginFailed {
		return v, err
	}
	if v.fate, v.reason = failed, failure.Detail; stays {
		v.fate = passed
	}
	if s.consumers {
		v.problem = &core.Error{Code: core.PluginFailed, Detail: v.reason}
		if id := v.message.ID; id != 0 {
			v.problem.Detail = fmt.Sprintf("message %s: %s", id, v.reason)
		}
	}
	return v, nil
}

func addProblem(problems []*core.Error, problem *core.Error) []*core.Error {
	if problem == nil || len(problems) >= maxProblems {
		return problems
	}
	return append(problems, problem)
}

// prepare tells a consumer of a missing plugin or a refused config before any
// message has paid for it.
func (b *Broker) prepare(ctx context.Context, source *pgstore.Source, c Consumer) error {
	if len(c.Plugins) == 0 {
		return nil
	}
	err := core.CheckPluginRefs(c.Plugins)
	if err != nil {
		return err
	}
	chain, err := b.chain(ctx, source, c.Plugins, c.Caller)
	for _, s := range chain {
		if s.consumers {
			err = cmp.Or(err, b.host.Prepare(ctx, s.call))
		}
	}
	return err
}
