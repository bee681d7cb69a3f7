package httpapi

import (
	"cmp"
	"net/http"
	"reflect"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

type queueSettings struct {
	core.DestinationSettings
	core.SourceSettings
	core.IdleSettings
	core.ShownOnly
	core.WithConnection
	core.WithSole
}

type topicSettings struct {
	core.DestinationSettings
	core.IdleSettings
	core.ShownOnly
	core.WithConnection
}

type subscriptionSettings struct {
	core.SubscriptionSettings
	core.SourceSettings
	core.IdleSettings
	core.ShownOnly
	core.WithConnection
	core.WithSole
}

// anySettings has the schema of one kind's settings. It takes any kind's, so that the
// store can say where a misplaced one belongs.
type anySettings[OneKind any] struct {
	core.Settings
	core.ShownOnly
	core.WithConnection
	core.WithSole
}

func (anySettings[OneKind]) Schema(r huma.Registry) *huma.Schema {
	return r.Schema(reflect.TypeFor[OneKind](), true, "")
}

type queue struct {
	Path core.Path `json:"path" example:"queues/orders" doc:"Its name, after queues/."`
	core.DestinationSettings
	core.SourceSettings
	core.IdleSettings
	Counts *core.Counts `json:"counts" doc:"Exact up to 10,000, and at most 10 s old above that."`
	core.Pushed
	core.WithSchedules
	core.Warned
}

type topic struct {
	Path core.Path `json:"path" example:"topics/prices" doc:"Its name, after topics/."`
	core.DestinationSettings
	core.IdleSettings
	core.WithSchedules
	core.Warned
}

type subscription struct {
	Path core.Path `json:"path" example:"topics/prices/subscriptions/audit" doc:"Its name, after its topic's path and /subscriptions/."`
	core.SubscriptionSettings
	core.SourceSettings
	core.IdleSettings
	Counts *core.Counts `json:"counts" doc:"Exact up to 10,000, and at most 10 s old above that."`
	core.Pushed
	core.Warned
}

// pathKind is the routes of queues, of topics or of subscriptions.
type pathKind[Settings, Shown any] struct {
	*api
	kind core.Kind
	tag  string
	show func(core.Description) Shown
}

func (a *api) pathRoutes() {
	pathKind[queueSettings, queue]{a, core.Queue, tagQueues, func(d core.Description) queue {
		return queue{d.Path, d.DestinationSettings, d.SourceSettings, d.IdleSettings, d.Counts, d.Pushed, d.WithSchedules, d.Warned}
	}}.routes()
	pathKind[topicSettings, topic]{a, core.Topic, tagTopics, func(d core.Description) topic {
		return topic{d.Path, d.DestinationSettings, d.IdleSettings, d.WithSchedules, d.Warned}
	}}.routes()
	pathKind[subscriptionSettings, subscription]{a, core.Subscription, tagSubscriptions, func(d core.Description) subscription {
		return subscription{d.Path, d.SubscriptionSettings, d.SourceSettings, d.IdleSettings, d.Counts, d.Pushed, d.Warned}
	}}.routes()
}

func (k pathKind[_, Shown]) routes() {
	own, kind := []core.Kind{k.kind}, string(k.kind)
	put := route{
		id: "put{Kind}", method: http.MethodPut, under: own, tag: k.tag, access: toManage,
		summary:     "Create a {kind}, or change its settings",
		description: "Changes only the settings that the request names, so an empty PUT is harmless.",
		problems:    connectionProblems,
	}
	if k.kind == core.Subscription {
		put.access = toSubscribe
		register(k.api, put, k.putSubscription)
		register(k.api, route{
			id: "findSubscriptions", method: http.MethodGet, path: "/v1/subscriptions", tag: k.tag, access: toTry,
			summary: "Find subscriptions by their alias",
		}, k.find)
	} else {
		register(k.api, put, k.put)
	}
	register(k.api, route{
		id: "get{Kind}", method: http.MethodGet, under: own, tag: k.tag, access: toBrowse,
		summary: "Show a {kind}",
	}, k.get)
	register(k.api, route{
		id: "delete{Kind}", method: http.MethodDelete, under: own, tag: k.tag, access: toManage,
		summary:  "Delete a {kind} and what waits in it",
		problems: []core.Code{core.Conflict, core.InUse},
	}, k.delete)

	list := route{
		id: "list" + capitalize(kind) + "s", method: http.MethodGet, path: "/v1/" + kind + "s", tag: k.tag, access: byContent,
		summary: "List " + kind + "s",
	}
	if k.kind == core.Subscription {
		list.under, list.path = []core.Kind{core.Topic}, "/subscriptions"
	} else {
		register(k.api, route{
			id: "createTemporary" + capitalize(kind), method: http.MethodPost, path: list.path, tag: k.tag, access: toCreate,
			summary: "Create a temporary " + kind,
			description: "It has a generated name, and goes once nobody has consumed or waited for idle_timeout_ms, which is a minute by default. " +
				"With connection, it goes with that instead.",
			problems: connectionProblems,
			status:   http.StatusCreated,
		}, k.createTemporary)
	}
	if k.kind == core.Topic {
		register(k.api, list, func(c *call, in *searchInput) (*body[page[Shown]], error) {
			return k.list(c, &listInput{Limit: in.Limit, After: in.After, Search: in.Search})
		})
	} else {
		register(k.api, list, k.list)
	}
}

// checkSettings does the checks that the store cannot.
func (a *api) checkSettings(c *call, settings core.Settings) error {
	if settings.DeadLetterTo != nil {
		to, _ := core.ParseDestination(*settings.DeadLetterTo) // what is no destination is the store's to refuse
		if err := a.allowTarget(c, "dead_letter_to", to); err != nil {
			return err
		}
	}
	if settings.Plugins == nil {
		return nil
	}
	return a.Plugins.CheckConfigs(c.ctx(), *settings.Plugins, c.caller.Name)
}

// change checks the body of a request that creates or changes path.
func (k pathKind[Settings, _]) change(c *call, path core.Path, request anySettings[Settings]) (pgstore.Change, error) {
	connection, err := core.ParseConnectionID(request.Connection)
	if err == nil && request.Sole && connection == 0 {
		err = core.Errorf(core.Invalid, "sole is said of an attachment, so it needs connection")
	}
	attachment := core.Attachment{Connection: connection, Caller: c.caller.Name, Label: c.caller.Name, Sole: request.Sole}
	return pgstore.Change{Path: path, Settings: request.Settings, Attachment: attachment, Precondition: c.precondition}, cmp.Or(err, k.checkSettings(c, request.Settings))
}

func (k pathKind[Settings, Shown]) put(c *call, in *body[anySettings[Settings]]) (*upserted[Shown], error) {
	change, err := k.change(c, c.path, in.Body)
	if err != nil {
		return nil, err
	}
	return k.apply(c, change)
}

func (k pathKind[_, Shown]) apply(c *call, change pgstore.Change) (*upserted[Shown], error) {
	d, created, err := k.Store.Catalog.Put(c.ctx(), change)
	if err != nil {
		return nil, err
	}
	c.warn(d.Warning)
	return upsert(k.show(d), created), nil
}

func (k pathKind[Settings, Shown]) createTemporary(c *call, in *body[anySettings[Settings]]) (*body[Shown], error) {
	change, err := k.change(c, core.TemporaryPath(k.kind), in.Body)
	if err == nil && in.Body.Sole {
		err = core.Errorf(core.Invalid, "sole is for a PUT that attaches; a temporary destination is its connection's alone already")
	}
	if err != nil {
		return nil, err
	}
	d, err := k.Store.Catalog.CreateTemporary(c.ctx(), change)
	if err != nil {
		return nil, err
	}
	c.warn(d.Warning)
	c.w.Header().Set("Location", "/v1/"+string(d.Path))
	return &body[Shown]{k.show(d)}, nil
}

func (k pathKind[_, Shown]) get(c *call, _ *none) (*body[Shown], error) {
	d, err := k.Store.Catalog.Get(c.ctx(), c.path)
	return &body[Shown]{k.show(d)}, err
}

type deleteInput struct {
	IfUnused bool `query:"if_unused" doc:"Refuse with in_use if it has a consumer or a lease."`
}

func (k pathKind[_, _]) delete(c *call, in *deleteInput) (*none, error) {
	forwarding, err := k.Store.Catalog.Delete(c.ctx(), c.path, in.IfUnused, c.caller.Name)
	if err == nil {
		k.warnOfDeadLetters(c, forwarding)
	}
	return nil, err
}

type searchInput struct {
	Limit  int    `query:"limit" minimum:"1" maximum:"1000" doc:"The most items on the page. The default is 100."`
	After  string `query:"after" doc:"The next of the page before."`
	Search string `query:"search" doc:"Only those whose names have this in them, in any case."`
}

type listInput struct {
	Limit  int       `query:"limit" minimum:"1" maximum:"1000" doc:"The most items on the page. The default is 100."`
	After  string    `query:"after" doc:"The next of the page before."`
	Search string    `query:"search" doc:"Only those whose names have this in them, in any case."`
	Sort   listOrder `query:"sort" doc:"The default is name."`
}

type listOrder string

const byBacklog = "backlog"

func (k pathKind[_, Shown]) list(c *call, in *listInput) (*body[page[Shown]], error) {
	after, limit, err := pageInput{in.Limit, in.After}.checked()
	if err := cmp.Or(k.allowList(c), err, core.CheckField("search", in.Search)); err != nil {
		return nil, err
	}
	items, next, err := k.Store.Catalog.List(c.ctx(), pgstore.Listing{
		Kind: k.kind, Topic: c.path, Search: in.Search, ByBacklog: in.Sort == byBacklog, After: after, Limit: limit, Only: c.caller.Visibility(),
	})
	list := page[Shown]{Next: next}
	for _, d := range items {
		list.Items = append(list.Items, k.show(d))
	}
	return &body[page[Shown]]{list}, err
}
