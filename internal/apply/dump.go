package apply

import (
	"maps"
	"slices"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/core"
)

// Dump cuts a stored setup down to what a caller's settings file has: what the caller may
// both browse and manage, with no secret and no setting that has its default.
func Dump(setup *core.Setup, caller *auth.Caller) {
	p := &Plan{Request: Request{Caller: caller}}
	hidden := func(path core.Path, verbs ...auth.Verb) bool {
		settings, kept := setup.Paths[path]
		return !kept || transient(settings) || p.need(path, verbs...) != nil
	}
	maps.DeleteFunc(setup.Paths, func(path core.Path, _ core.Settings) bool { return hidden(path, auth.Browse, auth.Manage) })
	maps.DeleteFunc(setup.Paths, func(path core.Path, _ core.Settings) bool { return hidden(path.Destination()) })
	maps.DeleteFunc(setup.Pushes, func(path core.Path, _ core.PushSettings) bool { return hidden(path, toPush...) })
	maps.DeleteFunc(setup.Intakes, func(n core.Named, _ core.IntakeSettings) bool { return hidden(n.Destination, toFeed...) })
	maps.DeleteFunc(setup.Schedules, func(n core.Named, _ core.ScheduleSettings) bool { return hidden(n.Destination, toFeed...) })
	if !caller.Scopes.Has(auth.Admin) {
		clear(setup.Plugins)
	}

	for path, settings := range setup.Paths {
		setup.Paths[path] = core.Without(settings, core.DefaultSettings(path))
	}
	for path, push := range setup.Pushes {
		for name := range push.Headers {
			push.Headers[name] = core.KeptHeader
		}
		push.Secret = nil
		setup.Pushes[path] = core.Without(push, core.DefaultPush())
	}
	for n, intake := range setup.Intakes {
		if intake.Secret = nil; slices.Equal(intake.Headers, intake.Verify.Headers()) {
			intake.Headers = nil
		}
		setup.Intakes[n] = intake
	}
	for n, schedule := range setup.Schedules {
		setup.Schedules[n] = core.Without(schedule, core.DefaultSchedule())
	}
}
