package httpapi

import (
	"net/http"

	"github.com/postern/postern/internal/core"
)

type health struct {
	Status string `json:"status" example:"ok" doc:"Always ok."`
}

func (a *api) healthRoutes() {
	register(a, route{
		id: "checkHealth", method: http.MethodGet, path: "/healthz", tag: tagHealth, access: public,
		summary: "Check that the process is alive",
	}, func(*call, *none) (*body[health], error) { return &body[health]{health{"ok"}}, nil })
	register(a, route{
		id: "checkReadiness", method: http.MethodGet, path: "/readyz", tag: tagHealth, access: public,
		summary:  "Check that the database is up",
		problems: []core.Code{core.Unavailable},
	}, func(c *call, _ *none) (*body[health], error) {
		return &body[health]{health{"ok"}}, a.Store.Monitor.Ping(c.ctx())
	})
	a.serve("GET /metrics", toScrape, func(c *call) error {
		c.renewWriteDeadline()
		a.Telemetry.ServeHTTP(c.w, c.r)
		return nil
	})
}
