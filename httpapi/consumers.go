package httpapi

import (
	"cmp"
	"net/http"

	"github.com/postern/postern/internal/core"
)

type attachRequest struct {
	Consumer string `json:"consumer,omitempty" example:"billing" doc:"A label for the list of consumers. The default is the caller's name."`
	core.WithSole
}

type attachInput struct {
	Connection string `path:"connection" example:"5f0c6a52d34e7f8a" doc:"The connection's id."`
	Body       attachRequest
}

type detachInput struct {
	Connection string `path:"connection" example:"5f0c6a52d34e7f8a" doc:"The connection's id."`
}

func (a *api) consumerRoutes() {
	register(a, route{
		id: "list{Kind}Consumers", method: http.MethodGet, under: sources, path: "/consumers", tag: tagConnections, access: toBrowse,
		summary:     "List who consumes from a {kind}",
		description: "Everyone who waits, streams, pushes, holds a lease or is attached, on any gateway. It is at most 5 s out of date.",
	}, a.listConsumers)
	register(a, route{
		id: "attachTo{Kind}", method: http.MethodPut, under: sources, path: "/consumers/{connection}", tag: tagConnections, access: toReceive,
		summary:     "Attach a connection to a {kind}",
		description: "The source then counts as in use until the connection detaches or ends.",
		problems:    connectionProblems,
	}, a.attach)
	register(a, route{
		id: "detachFrom{Kind}", method: http.MethodDelete, under: sources, path: "/consumers/{connection}", tag: tagConnections, access: toCreate,
		summary: "Detach a connection from a {kind}",
		description: "Its leases stay, except on an exclusive source, where they fail and a standby takes over. " +
			"A subscription that has auto_delete goes with its last attachment.",
		problems: []core.Code{core.ConnectionLost},
	}, a.detach)
}

func (a *api) listConsumers(c *call, _ *none) (*body[list[core.Consumer]], error) {
	items, err := a.Store.Consumers.List(c.ctx(), c.path)
	return &body[list[core.Consumer]]{list[core.Consumer]{items}}, err
}

func (a *api) attach(c *call, in *attachInput) (*none, error) {
	connection, err := core.ParseConnectionID(in.Connection)
	if err != nil {
		return nil, err
	}
	return nil, a.Store.Consumers.Attach(c.ctx(), c.path, core.Attachment{
		Connection: connection, Caller: c.caller.Name, Label: cmp.Or(in.Body.Consumer, c.caller.Name), Sole: in.Body.Sole,
	})
}

// detach needs no scope on the source, which may have gone: the connection is the caller's own.
func (a *api) detach(c *call, in *detachInput) (*none, error) {
	connection, err := core.ParseConnectionID(in.Connection)
	if err != nil {
		return nil, err
	}
	return nil, a.Store.Consumers.Detach(c.ctx(), c.path, connection, c.caller.Name)
}
