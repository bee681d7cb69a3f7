package httpapi

import (
	"cmp"
	"net/http"
)

func (a *api) metricsRoutes() {
	a.register(operation{method: http.MethodGet, path: "/metrics", anyQuery: true}, func(c *call) error {
		c.renewWriteDeadline()
		a.Telemetry.ServeHTTP(c.w, c.r)
		return nil
	})
}

// label is the operation's name in metrics.
func (op *operation) label() string { return cmp.Or(op.id, "other") }
