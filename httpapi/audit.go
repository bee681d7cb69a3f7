package httpapi

import (
	"cmp"
	"net/http"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

type auditInput struct {
	Under  string `query:"under" example:"queues/orders" doc:"Only the entries of this path, and of those under it."`
	Caller string `query:"caller" doc:"Only this caller's entries."`
	Limit  int    `query:"limit" minimum:"1" maximum:"1000" doc:"The most items on the page. The default is 100."`
	After  string `query:"after" doc:"The next of the page before."`
}

func (a *api) auditRoutes() {
	register(a, route{
		id: "listAudit", method: http.MethodGet, path: "/v1/audit", tag: tagOperating, access: toAdmin,
		summary: "List who did what, the newest first",
	}, a.listAudit)
}

func (a *api) listAudit(c *call, in *auditInput) (*body[page[core.AuditEntry]], error) {
	after, limit, err := pageInput{in.Limit, in.After}.checked()
	if err := cmp.Or(err, core.CheckField("under", in.Under), core.CheckField("caller", in.Caller)); err != nil {
		return nil, err
	}
	items, next, err := a.Store.Monitor.Audit(c.ctx(), pgstore.AuditQuery{Path: in.Under, Caller: in.Caller, After: after, Limit: limit})
	return &body[page[core.AuditEntry]]{page[core.AuditEntry]{items, next}}, err
}
