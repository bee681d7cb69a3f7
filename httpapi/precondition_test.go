package httpapi_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func TestAPutCanBeHeldToCreatingOrToChanging(t *testing.T) {
	t.Parallel()
	g := start(t)
	service := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(service.Close)
	for path, bodies := range map[string][2]any{
		"queues/new":                 {`{"lease_ms": 1000}`, `{"lease_ms": 2000}`},
		"topics/new":                 {`{"history_ms": 1000}`, `{"history_ms": 2000}`},
		"topics/t/subscriptions/new": {`{"selector": "n = 1"}`, `{"selector": "n = 2"}`},
		"queues/q/push":              {`{"url": "` + service.URL + `"}`, `{"concurrency": 2}`},
		"queues/q/schedules/new":     {`{"cron": "@yearly"}`, `{"paused": true}`},
		"queues/q/intakes/new":       {`{"verify": "none"}`, `{"headers": ["X-A"]}`},
		"plugins/new":                {plugintest.Guest(t, plugintest.KeepAll), plugintest.Guest(t, plugintest.Identity)},
	} {
		put := func(n int, header, value string) int {
			headers := []string{header, value}
			if path == "plugins/new" {
				headers = append(headers, "Content-Type", "application/wasm")
			}
			r := g.Do(t, "PUT", path, bodies[n], headers...)
			if r.Status >= 400 {
				r.Problem(t, 412, core.PreconditionFailed, header)
			}
			return r.Status
		}
		equal(t, "changing the absent "+path, put(1, "If-Match", "*"), 412)
		g.Do(t, "GET", path, nil).Problem(t, 404, core.NotFound)
		equal(t, "creating "+path, put(0, "If-None-Match", "*"), 201)
		before := string(g.Get(t, path).Body)
		equal(t, "creating "+path+" again", put(1, "If-None-Match", "*"), 412)
		equal(t, "an entity tag for "+path, put(1, "If-Match", `"v1"`), 412)
		equal(t, path+" after refusals", string(g.Get(t, path).Body), before)
		equal(t, "changing "+path, put(1, "If-Match", "*"), 200)
	}
	const replace = "topics/t/subscriptions/new?replace=true"
	g.Do(t, "PUT", replace, `{"selector": "n = 3"}`, "If-None-Match", "*").Problem(t, 412, core.PreconditionFailed)
	g.Do(t, "PUT", replace, `{"selector": "n = 3"}`, "If-Match", "*").Want(t, 201)
}
