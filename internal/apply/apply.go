// Package apply makes a database match a settings file. It checks the whole file and works
// out the differences first, and then makes each change as a PUT or a DELETE would.
package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// Request is one apply. Wanted has been checked entry by entry, and has its defaults filled in.
type Request struct {
	Store   *pgstore.Store
	Plugins *chain.Registry
	Caller  *auth.Caller
	Wanted  *core.Setup

	Prune, Force bool
}

// Plan is the changes that a request comes to.
type Plan struct {
	Acts    []core.Act // by path
	Unnamed int        // what the caller could prune, and has not asked to

	Request
	stored *core.Setup
	steps  [phases][]step
}

type step struct {
	path string
	run  func(context.Context) error
}

// The phases put what is named before what names it, and free what is needed again.
const (
	freeing        = iota // pushes, intakes and schedules go, and aliases are given up
	pluginsIn             // plugins come
	targetsIn             // destinations that dead_letter_to will name
	destinationsIn        // all destinations
	subscriptionsIn
	feedsIn // pushes, intakes and schedules
	subscriptionsOut
	destinationsOut
	pluginsOut
	phases
)

// atOnce leaves most of the pool's connections to messages.
const atOnce = 4

// NewPlan changes nothing. Its errors have their places in the file.
func NewPlan(ctx context.Context, r Request) (p *Plan, err error) {
	p = &Plan{Request: r}
	if p.stored, err = r.Store.Catalog.Setup(ctx); err != nil {
		return nil, err
	}
	for _, part := range []func(context.Context) error{p.planPlugins, p.planPaths, p.planPushes, p.planIntakes, p.planSchedules} {
		if err := part(ctx); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(p.Acts, func(a, b core.Act) int { return cmp.Compare(a.Path, b.Path) })
	return p, nil
}

// Run makes the changes, each in a transaction of its own. After a failure, the same file can be applied again.
func (p *Plan) Run(ctx context.Context) error {
	var done atomic.Int64
	for _, steps := range p.steps {
		group, going := errgroup.WithContext(ctx)
		group.SetLimit(atOnce)
		for i := 0; i < len(steps) && going.Err() == nil; i++ {
			group.Go(func() error {
				err := steps[i].run(ctx)
				if err == nil {
					done.Add(1)
				}
				return core.InFile("/"+steps[i].path, err)
			})
		}
		if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
			if placed, ok := err.(*core.FileError); ok && done.Load() > 0 { //nolint:errorlint // InFile has just made it
				placed.Err = core.At(fmt.Sprintf("stopped after %d changes, which stand", done.Load()), placed.Err)
			}
			return err
		}
	}
	return nil
}

// add queues a step that Acts does not tell of.
func (p *Plan) add(phase int, path string, run func(context.Context) error) {
	p.steps[phase] = append(p.steps[phase], step{path, run})
}

// upsert plans a PUT, unless what is there has no differences.
func (p *Plan) upsert(phase int, path string, exists bool, detail core.Detail, run func(context.Context) error) {
	if !exists || len(detail) > 0 {
		p.Acts = append(p.Acts, core.Act{Action: core.Upsert(!exists), Path: path, Detail: detail})
		p.add(phase, path, run)
	}
}

// prune is for something that the file does not name, and that the caller may delete.
func (p *Plan) prune(phase int, path string, run func(context.Context) error) {
	if !p.Prune {
		p.Unnamed++
		return
	}
	p.Acts = append(p.Acts, core.Act{Action: "delete", Path: path, Detail: core.Detail{}})
	p.add(phase, path, func(ctx context.Context) error {
		if err := run(ctx); core.CodeOf(err) != core.NotFound {
			return err
		}
		return nil
	})
}

// need refuses a caller who may not do all of verbs on path.
func (p *Plan) need(path core.Path, verbs ...auth.Verb) error {
	for _, verb := range verbs {
		if !p.Caller.Scopes.Allow(verb, path) {
			return p.Caller.Lacks(string(verb) + ":" + string(path))
		}
	}
	return nil
}
