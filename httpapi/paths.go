package httpapi

import (
	"cmp"
	"net/http"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

type queueSettings struct {
	core.DestinationSettings
	core.SourceSettings
	core.IdleSettings
}

type topicSettings struct {
	core.DestinationSettings
	core.IdleSettings
}

type subscriptionSettings struct {
	core.SubscriptionSettings
	core.SourceSettings
	core.IdleSettings
}

type queue struct {
	Path core.Path `json:"path" example:"queues/orders"`
	core.DestinationSettings
	core.SourceSettings
	core.IdleSettings
	Counts *core.Counts `json:"counts" doc:"Exact up to 10,000, and at most 10 s old above that."`
}

type topic struct {
	Path core.Path `json:"path" example:"topics/prices"`
	core.DestinationSettings
	core.IdleSettings
}

type subscription struct {
	Path core.Path `json:"path" example:"topics/prices/subscriptions/audit"`
	core.SubscriptionSettings
	core.SourceSettings
	core.IdleSettings
	Counts *core.Counts `json:"counts" doc:"Exact up to 10,000, and at most 10 s old above that."`
}

// page is one page of a list.
type page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitempty" doc:"Pass it as after to get the next page. The last page has none."`
}

func described(d core.Description) any {
	switch d.Path.Kind() {
	case core.Queue:
		return queue{d.Path, d.DestinationSettings, d.SourceSettings, d.IdleSettings, d.Counts}
	case core.Topic:
		return topic{d.Path, d.DestinationSettings, d.IdleSettings}
	}
	return subscription{d.Path, d.SubscriptionSettings, d.SourceSettings, d.IdleSettings, d.Counts}
}

func (a *api) pathRoutes() {
	for _, k := range []struct {
		kind                        core.Kind
		tag                         string
		settings, description, page any
	}{
		{core.Queue, tagQueues, queueSettings{}, queue{}, page[queue]{}},
		{core.Topic, tagTopics, topicSettings{}, topic{}, page[topic]{}},
		{core.Subscription, tagSubscriptions, subscriptionSettings{}, subscription{}, page[subscription]{}},
	} {
		a.register(operation{
			id: "put{Kind}", method: http.MethodPut, kind: k.kind, tag: k.tag,
			summary:     "Create a {kind}, or change its settings",
			description: "Changes only the settings that the request names, so an empty PUT is harmless.",
			request:     k.settings,
			answers:     answers{http.StatusOK: k.description, http.StatusCreated: k.description},
		}, a.putPath)
		a.register(operation{
			id: "get{Kind}", method: http.MethodGet, kind: k.kind, tag: k.tag,
			summary: "Show a {kind}",
			answers: answers{http.StatusOK: k.description},
		}, a.getPath)
		a.register(operation{
			id: "delete{Kind}", method: http.MethodDelete, kind: k.kind, tag: k.tag,
			summary:  "Delete a {kind} and what waits in it",
			answers:  answers{http.StatusNoContent: nil},
			problems: []core.Code{core.Conflict},
		}, func(c *call) error { return c.answerEmpty(a.Store.Catalog.Delete(c.ctx(), c.path)) })

		kind := string(k.kind)
		list := operation{
			id: "list" + capitalize(kind) + "s", method: http.MethodGet, path: "/v1/" + kind + "s", tag: k.tag,
			summary: "List " + kind + "s by name",
			query:   pageParameters,
			answers: answers{http.StatusOK: k.page},
		}
		if k.kind == core.Subscription {
			list.kind, list.path = core.Topic, "/subscriptions"
		}
		a.register(list, func(c *call) error { return a.listPaths(c, k.kind) })

		if k.kind != core.Subscription {
			a.register(operation{
				id: "createTemporary" + capitalize(kind), method: http.MethodPost, path: list.path, tag: k.tag,
				summary:     "Create a temporary " + kind,
				description: "It has a generated name, and goes once nobody has consumed or waited for idle_timeout_ms, which is a minute by default.",
				request:     k.settings,
				answers:     answers{http.StatusCreated: k.description},
			}, func(c *call) error { return a.createTemporary(c, k.kind) })
		}
	}
}

// readSettings takes any kind's settings, so that the store can say where a
// misplaced one belongs.
func (a *api) readSettings(c *call) (core.Settings, error) {
	settings, err := readJSON(c, decode[core.Settings])
	if err == nil && settings.DeadLetterTo != nil {
		// What is no destination is the store's to refuse.
		to, _ := core.ParseDestination(*settings.DeadLetterTo)
		err = a.allowTarget(c, "dead_letter_to", to)
	}
	return settings, err
}

func (a *api) putPath(c *call) error {
	settings, err := a.readSettings(c)
	if err != nil {
		return err
	}
	d, created, err := a.Store.Catalog.Put(c.ctx(), c.path, settings)
	if err != nil {
		return err
	}
	return c.answer(putStatus(created), described(d))
}

func putStatus(created bool) int {
	if created {
		return http.StatusCreated
	}
	return http.StatusOK
}

func (a *api) createTemporary(c *call, kind core.Kind) error {
	settings, err := a.readSettings(c)
	if err != nil {
		return err
	}
	d, err := a.Store.Catalog.CreateTemporary(c.ctx(), kind, c.caller.Name, settings)
	if err != nil {
		return err
	}
	c.w.Header().Set("Location", "/v1/"+string(d.Path))
	return c.answer(http.StatusCreated, described(d))
}

func (a *api) getPath(c *call) error {
	d, err := a.Store.Catalog.Get(c.ctx(), c.path)
	if err != nil {
		return err
	}
	return c.answer(http.StatusOK, described(d))
}

func (a *api) listPaths(c *call, kind core.Kind) error {
	after, limit, err := c.page()
	if err := cmp.Or(a.allowList(c), err); err != nil {
		return err
	}
	items, next, err := a.Store.Catalog.List(c.ctx(), pgstore.Listing{Kind: kind, Topic: c.path, After: after, Limit: limit, Only: c.caller.Visibility()})
	if err != nil {
		return err
	}
	list := page[any]{Next: next}
	for _, d := range items {
		list.Items = append(list.Items, described(d))
	}
	return c.answer(http.StatusOK, list)
}
