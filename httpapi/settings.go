package httpapi

import (
	"net/http"
	"strings"

	"github.com/postern/postern/internal/apply"
	"github.com/postern/postern/internal/core"
)

type settingsFile struct {
	Plugins map[string]core.PluginEntry `json:"plugins,omitempty" doc:"The plugins, by name."`
	Queues  map[string]*queueEntry      `json:"queues,omitempty" example:"{\"orders\":{\"lease_ms\":60000}}" doc:"The queues, by name."`
	Topics  map[string]*topicEntry      `json:"topics,omitempty" doc:"The topics, by name."`
}

type queueEntry struct {
	core.DestinationSettings
	core.SourceEntry
	core.DestinationEntry
}

type topicEntry struct {
	core.DestinationSettings
	Subscriptions map[string]*subscriptionEntry `json:"subscriptions,omitempty" doc:"Its subscriptions, by name."`
	core.DestinationEntry
}

type subscriptionEntry struct {
	Selector *string `json:"selector,omitempty" doc:"Filters at send time. Changing it keeps the backlog."`
	Alias    *string `json:"alias,omitempty" doc:"A second name, unique over all topics."`
	core.SourceEntry
}

type applyInput struct {
	DryRun bool `query:"dry_run" doc:"Check the file and list the changes, but make none."`
	Prune  bool `query:"prune" doc:"Delete what the file does not name, and the caller may manage. Temporary destinations stay."`
	Force  bool `query:"force" doc:"Prune even what has messages."`
}

type applyResult struct {
	Changes []core.Act `json:"changes" doc:"What was done, or would be, by path."`
	Unnamed int        `json:"unnamed" doc:"How many things the file does not name, and prune would delete."`
}

func (a *api) settingsRoutes() {
	register(a, route{
		id: "dumpSettings", method: http.MethodGet, path: "/v1/settings", tag: tagOperating, access: toDeclare,
		summary:     "Show all that the caller manages, as a settings file",
		description: "It leaves out secrets, temporary destinations, and settings that have their defaults.",
	}, a.dump)
	register(a, route{
		id: "applySettings", method: http.MethodPut, path: "/v1/settings", tag: tagOperating, access: toDeclare,
		summary: "Make queues, topics, subscriptions, plugins, pushes, intakes and schedules match a settings file",
		description: "The whole file is checked before anything changes. A setting that is left out goes back to its default, and a secret stays. " +
			"Each change needs the scopes of its own route.",
		reads:    settingsFile{},
		problems: []core.Code{core.Conflict, core.InUse},
	}, a.apply)
}

func (a *api) apply(c *call, in *applyInput) (*body[applyResult], error) {
	wanted, err := readJSON(c, a.schemas().readSettingsFile)
	if err != nil {
		return nil, err
	}
	// An empty body is {} too, and is what a failed command pipes in.
	if in.Prune && len(wanted.Paths)+len(wanted.Plugins) == 0 {
		return nil, core.Errorf(core.Invalid, "the file names nothing, so pruning would delete everything; if that is meant, delete them by name")
	}
	plan, err := apply.NewPlan(c.ctx(), apply.Request{Store: a.Store, Plugins: a.Plugins, Caller: &c.caller, Wanted: wanted, Prune: in.Prune, Force: in.Force})
	if err == nil && !in.DryRun {
		err = plan.Run(c.ctx())
	}
	if err != nil {
		return nil, err
	}
	return &body[applyResult]{applyResult{plan.Acts, plan.Unnamed}}, nil
}

func (a *api) dump(c *call, _ *none) (*body[settingsFile], error) {
	setup, err := a.Store.Catalog.Setup(c.ctx())
	if err != nil {
		return nil, err
	}
	apply.Dump(setup, &c.caller)
	file, destinations := settingsFile{setup.Plugins, map[string]*queueEntry{}, map[string]*topicEntry{}}, map[core.Path]*core.DestinationEntry{}
	sourceEntry := func(path core.Path) core.SourceEntry {
		entry := core.SourceEntry{SourceSettings: setup.Paths[path].SourceSettings, IdleSettings: setup.Paths[path].IdleSettings}
		if push, has := setup.Pushes[path]; has {
			entry.Push = new(core.PushEntry(push))
		}
		return entry
	}
	for path, s := range setup.Paths {
		switch name := nameOf(path); path.Kind() {
		case core.Queue:
			file.Queues[name] = &queueEntry{DestinationSettings: s.DestinationSettings, SourceEntry: sourceEntry(path)}
			destinations[path] = &file.Queues[name].DestinationEntry
		case core.Topic:
			file.Topics[name] = &topicEntry{DestinationSettings: s.DestinationSettings}
			destinations[path] = &file.Topics[name].DestinationEntry
		}
	}
	for path, s := range setup.Paths {
		if path.Kind() == core.Subscription {
			put(&file.Topics[nameOf(path.Destination())].Subscriptions, nameOf(path), &subscriptionEntry{s.Selector, s.Alias, sourceEntry(path)})
		}
	}
	for n, intake := range setup.Intakes {
		put(&destinations[n.Destination].Intakes, n.Name, core.IntakeEntry(intake))
	}
	for n, schedule := range setup.Schedules {
		put(&destinations[n.Destination].Schedules, n.Name, core.ScheduleEntry(schedule))
	}
	return &body[settingsFile]{file}, nil
}

func nameOf(path core.Path) string { return string(path[strings.LastIndexByte(string(path), '/')+1:]) }

func put[V any](m *map[string]V, name string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[name] = value
}
