package apply

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

// What a push needs on its source, and an intake or a schedule on its destination.
var (
	toPush = []auth.Verb{auth.Consume, auth.Manage}
	toFeed = []auth.Verb{auth.Send, auth.Manage}
)

func sortedNames[V any](m map[core.Named]V) []core.Named {
	return slices.SortedFunc(maps.Keys(m), func(a, b core.Named) int {
		return cmp.Or(cmp.Compare(a.Destination, b.Destination), cmp.Compare(a.Name, b.Name))
	})
}

// secretChange returns what to PUT of a secret. One that the file leaves out stays as it is.
func secretChange(scheme core.Scheme, wanted, stored core.SecretChange) (change core.SecretChange, err error) {
	key, err := wanted.Key(scheme)
	if err != nil || key == nil || stored.Secret != nil && *stored.Secret == *scheme.Secret(key) {
		return change, err
	}
	return wanted, nil
}

func withSecret(detail core.Detail, change core.SecretChange) core.Detail {
	if change.Secret != nil {
		detail["secret"] = core.Changed
	}
	return detail
}

func (p *Plan) planPushes(context.Context) error {
	for _, source := range slices.Sorted(maps.Keys(p.Wanted.Pushes)) {
		if err := p.planPush(source, string(source)+"/push"); err != nil {
			return core.InFile("/"+string(source)+"/push", err)
		}
	}
	for source := range p.stored.Pushes {
		if _, named := p.Wanted.Pushes[source]; !named && !transient(p.stored.Paths[source]) && p.need(source, toPush...) == nil {
			p.prune(freeing, string(source)+"/push", func(ctx context.Context) error { return p.Store.Pushes.DeletePush(ctx, source, p.Caller.Name) })
		}
	}
	return nil
}

func (p *Plan) planPush(source core.Path, path string) error {
	wanted := p.Wanted.Pushes[source]
	stored, exists := p.stored.Pushes[source]
	if !exists {
		stored = core.DefaultPush()
	}
	if err := p.need(source, toPush...); err != nil {
		return err
	}
	for name, value := range wanted.Headers {
		if kept, has := stored.Headers[name]; value == core.KeptHeader && has && stored.Server() == wanted.Server() {
			wanted.Headers[name] = kept
		} else if value == core.KeptHeader {
			return core.InFile("/"+path+"/headers", core.Errorf(core.Invalid, "no value of %s is stored for this server; give it, as ${NAME} if it is secret", name))
		}
	}
	secret, err := secretChange(core.Standard, wanted.SecretChange, stored.SecretChange)
	wanted.SecretChange, stored.SecretChange = core.SecretChange{}, core.SecretChange{}
	p.upsert(feedsIn, path, exists, withSecret(core.Differences(stored, wanted, "headers"), secret), func(ctx context.Context) error {
		wanted.SecretChange = secret
		_, _, err := p.Store.Pushes.PutPush(ctx, source, wanted, core.Precondition{}, p.Caller.Name)
		return err
	})
	return core.InFile("/"+path+"/secret", err)
}

func (p *Plan) planIntakes(context.Context) error {
	for _, n := range sortedNames(p.Wanted.Intakes) {
		path := string(n.Destination) + "/intakes/" + n.Name
		if err := p.planIntake(n, path); err != nil {
			return core.InFile("/"+path, err)
		}
	}
	for n := range p.stored.Intakes {
		if _, named := p.Wanted.Intakes[n]; !named && p.need(n.Destination, toFeed...) == nil {
			p.prune(freeing, string(n.Destination)+"/intakes/"+n.Name, func(ctx context.Context) error {
				return p.Store.Intakes.Delete(ctx, n.Destination, n.Name, p.Caller.Name)
			})
		}
	}
	return nil
}

func (p *Plan) planIntake(n core.Named, path string) error {
	wanted := p.Wanted.Intakes[n]
	stored, exists := p.stored.Intakes[n]
	if err := p.need(n.Destination, toFeed...); err != nil {
		return err
	}
	if wanted.Verify != stored.Verify {
		if stored.Secret = nil; wanted.Verify != core.Unsigned && wanted.Secret == nil {
			return core.Errorf(core.Invalid, `to verify %s signatures, "secret" is needed; give it as ${NAME}`, wanted.Verify)
		}
	}
	if !exists {
		stored.Headers = wanted.Verify.Headers()
	}
	secret, err := secretChange(wanted.Verify, wanted.SecretChange, stored.SecretChange)
	wanted.SecretChange, stored.SecretChange = core.SecretChange{}, core.SecretChange{}
	p.upsert(feedsIn, path, exists, withSecret(core.Differences(stored, wanted), secret), func(ctx context.Context) error {
		wanted.SecretChange = secret
		_, _, err := p.Store.Intakes.Put(ctx, n.Destination, n.Name, wanted, core.Precondition{}, p.Caller.Name)
		return err
	})
	return core.InFile("/"+path+"/secret", err)
}

func (p *Plan) planSchedules(context.Context) error {
	for _, n := range sortedNames(p.Wanted.Schedules) {
		path, wanted := string(n.Destination)+"/schedules/"+n.Name, p.Wanted.Schedules[n]
		stored, exists := p.stored.Schedules[n]
		if !exists {
			stored = core.DefaultSchedule()
		}
		m, err := wire.ParseScheduled(wanted.Message)
		if err == nil && m.ReplyTo != "" && !m.ReplyTo.Temporary() {
			err = p.need(m.ReplyTo, auth.Send)
		}
		if err := cmp.Or(p.need(n.Destination, toFeed...), err); err != nil {
			return core.InFile("/"+path, err)
		}
		p.upsert(feedsIn, path, exists, core.Differences(stored, wanted), func(ctx context.Context) error {
			_, _, err := p.Store.Schedules.Put(ctx, n.Destination, n.Name, wanted, core.Precondition{}, p.Caller.Name)
			return err
		})
	}
	for n := range p.stored.Schedules {
		if _, named := p.Wanted.Schedules[n]; !named && p.need(n.Destination, toFeed...) == nil {
			p.prune(freeing, string(n.Destination)+"/schedules/"+n.Name, func(ctx context.Context) error {
				return p.Store.Schedules.Delete(ctx, n.Destination, n.Name, p.Caller.Name)
			})
		}
	}
	return nil
}
