package httpapi

import (
	"cmp"
	"net/http"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/core"
)

var connectionProblems = []core.Code{core.InUse, core.ConnectionLost}

type connectionRequest struct {
	TimeoutMillis int64  `json:"timeout_ms,omitempty" minimum:"1000" maximum:"300000" example:"10000" doc:"It ends when there has been no heartbeat for this long. The default is 10 s."`
	ClientID      string `json:"client_id,omitempty" doc:"A name that only one connection at a time can have."`
	Label         string `json:"label,omitempty" example:"billing on host 7" doc:"Shown in the list of connections."`
}

type heartbeatRequest struct {
	ClientID string `json:"client_id,omitempty" doc:"Gives the connection its client ID, if it has none yet."`
}

type heartbeatInput struct {
	ID   string `path:"connection" example:"5f0c6a52d34e7f8a" doc:"The connection's id."`
	Body heartbeatRequest
}

type closeInput struct {
	ID    string `path:"connection" example:"5f0c6a52d34e7f8a" doc:"The connection's id."`
	Force bool   `query:"force" doc:"End it even if it is another caller's. This needs the scope admin."`
}

func (a *api) connectionRoutes() {
	register(a, route{
		id: "openConnection", method: http.MethodPost, path: "/v1/connections", tag: tagConnections, access: toCreate,
		summary:     "Open a connection",
		description: "Only this caller may use it. Send a heartbeat every third of its timeout.",
		status:      http.StatusCreated,
		problems:    []core.Code{core.InUse, core.QuotaExceeded},
	}, a.openConnection)
	register(a, route{
		id: "listConnections", method: http.MethodGet, path: "/v1/connections", tag: tagConnections, access: byContent,
		summary:     "List connections",
		description: "The caller's own, or with the scope admin everyone's.",
	}, a.listConnections)
	register(a, route{
		id: "heartbeat", method: http.MethodPut, path: "/v1/connections/{connection}", tag: tagConnections, access: toCreate,
		summary:     "Keep a connection alive",
		description: "It may go to any gateway. After a failure keep trying: an outage of the database ends no connection.",
		problems:    connectionProblems,
		withoutQuery: func(c *call) error {
			alive, err := a.heartbeat(c, &heartbeatInput{ID: c.r.PathValue("connection")})
			if err != nil {
				return err
			}
			return c.respond(http.StatusOK, alive.Body)
		},
	}, a.heartbeat)
	register(a, route{
		id: "closeConnection", method: http.MethodDelete, path: "/v1/connections/{connection}", tag: tagConnections, access: toCreate,
		summary:     "End a connection",
		description: "Its leases count as failed deliveries, and those messages are ready at once. Its attachments and temporary destinations go.",
		problems:    []core.Code{core.ConnectionLost},
	}, a.closeConnection)
}

func (a *api) openConnection(c *call, in *body[connectionRequest]) (*body[core.Connection], error) {
	opened, err := a.Store.Connections.Open(c.ctx(), core.Connection{
		TimeoutMillis: cmp.Or(in.Body.TimeoutMillis, core.DefaultConnectionTimeout.Milliseconds()),
		ClientID:      in.Body.ClientID, Label: in.Body.Label, Caller: c.caller.Name,
	})
	if err != nil {
		return nil, err
	}
	c.w.Header().Set("Location", "/v1/connections/"+opened.ID)
	return &body[core.Connection]{opened}, nil
}

func (a *api) listConnections(c *call, in *pageInput) (_ *body[page[core.Connection]], err error) {
	after, limit, err := in.checked()
	if err != nil {
		return nil, err
	}
	only := &c.caller.Name
	if c.caller.Scopes.Has(auth.Admin) {
		only = nil
	}
	var found page[core.Connection]
	found.Items, found.Next, err = a.Store.Connections.List(c.ctx(), only, after, limit)
	return &body[page[core.Connection]]{found}, err
}

func (a *api) heartbeat(c *call, in *heartbeatInput) (*body[core.Connection], error) {
	id, err := core.ParseConnectionID(in.ID)
	if err != nil {
		return nil, err
	}
	alive, err := a.Store.Connections.Heartbeat(c.ctx(), id, c.caller.Name, in.Body.ClientID)
	return &body[core.Connection]{alive}, err
}

func (a *api) closeConnection(c *call, in *closeInput) (*none, error) {
	if in.Force && !c.caller.Scopes.Has(auth.Admin) {
		return nil, c.caller.Lacks(auth.Admin)
	}
	id, err := core.ParseConnectionID(in.ID)
	if err != nil {
		return nil, err
	}
	return nil, a.Store.Connections.End(c.ctx(), id, c.caller.Name, in.Force)
}
