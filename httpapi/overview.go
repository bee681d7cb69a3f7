package httpapi

import (
	"cmp"
	"net/http"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

type (
	sourceOrder string
	concernName string
)

var sourceRanks = map[sourceOrder]core.Rank{
	"path":    nil,
	"backlog": func(s *core.SourceSummary, _ time.Time) int64 { return s.Counts.Backlog() },
	"dead":    core.Concerns["dead"],
}

type sourcesInput struct {
	Limit        int         `query:"limit" minimum:"1" maximum:"1000" doc:"The most items on the page. The default is 100."`
	After        string      `query:"after" doc:"The next of the page before."`
	Search       string      `query:"search" doc:"Only those whose names, or whose topics' names, have this in them, or whose paths start with it, in any case. With topic, its name is not searched."`
	Sort         sourceOrder `query:"sort" doc:"The default is path."`
	Concern      concernName `query:"concern" doc:"Only those that need attention for this reason, the worst first. It takes the place of sort."`
	Topic        string      `query:"topic" doc:"Only the subscriptions of the topic with this name."`
	Plugin       string      `query:"with_plugin" doc:"Only those that name this plugin."`
	DeadLetterTo string      `query:"dead_letter_to" doc:"Only those that forward their dead messages to this destination."`
}

type caller struct {
	Name   string   `json:"name" example:"billing" doc:"A key's name, or oidc: and a token's subject. Empty on a gateway without keys."`
	Scopes []string `json:"scopes" example:"[\"browse:queues/*\"]" doc:"What it may do."`
	Hint   string   `json:"hint,omitempty" doc:"Why a token has no scopes."`
}

func (a *api) overviewRoutes() {
	register(a, route{
		id: "getOverview", method: http.MethodGet, path: "/v1/overview", tag: tagBrowsing, access: byContent,
		summary:     "Sum up all queues and subscriptions, and name those that need attention",
		description: "It covers those that the caller may browse.",
	}, a.overview)
	register(a, route{
		id: "listSources", method: http.MethodGet, path: "/v1/sources", tag: tagBrowsing, access: byContent,
		summary:     "List queues and subscriptions together, with how they fare",
		description: "It lists those that the caller may browse.",
	}, a.listSources)
	register(a, route{
		id: "getCaller", method: http.MethodGet, path: "/v1/caller", tag: tagOperating, access: byContent,
		summary: "Show who the caller is, and its scopes",
	}, func(c *call, _ *none) (*body[caller], error) {
		return &body[caller]{caller{c.caller.Name, c.caller.Scopes, c.caller.Hint}}, nil
	})
}

func (a *api) overview(c *call, _ *none) (*body[core.Overview], error) {
	overview, err := a.Store.Monitor.Overview(c.ctx(), c.caller.Visibility())
	return &body[core.Overview]{overview}, err
}

func (a *api) listSources(c *call, in *sourcesInput) (_ *body[page[core.SourceSummary]], err error) {
	l := pgstore.SourceListing{Search: in.Search, Plugin: in.Plugin, Rank: sourceRanks[in.Sort], Only: c.caller.Visibility()}
	if in.Concern != "" {
		l.Rank, l.OnlyRanked = core.Concerns[string(in.Concern)], true
	}
	l.After, l.Limit, err = pageInput{in.Limit, in.After}.checked()
	if c.query.Has("topic") {
		l.Topic, err = core.Path("topics/"+in.Topic), cmp.Or(err, core.At("topic", core.CheckName(in.Topic)))
	}
	if err == nil && in.DeadLetterTo != "" {
		l.DeadLetterTo, err = core.ParseDestination(in.DeadLetterTo)
		err = core.At("dead_letter_to", err)
	}
	if err := cmp.Or(err, core.CheckField("search", in.Search), core.CheckField("with_plugin", in.Plugin)); err != nil {
		return nil, err
	}
	items, next, err := a.Store.Monitor.Sources(c.ctx(), l)
	return &body[page[core.SourceSummary]]{page[core.SourceSummary]{items, next}}, err
}
