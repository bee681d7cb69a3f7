package httpapi_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func TestPutChangesOnlyWhatItNames(t *testing.T) {
	t.Parallel()
	g := start(t)
	created := g.Put(t, "queues/orders", nil).Want(t, http.StatusCreated)
	equal(t, "defaults", sorted(t, created.Body), sorted(t, []byte(`{"path": "queues/orders", "lease_ms": 30000, "max_deliveries": 10,
		"backoff": {"min_ms": 1000, "max_ms": 60000}, "dead_letter_to": "", "dead_letter_expired": false, "max_in_flight": 0, "max_rate": 0, "exclusive": false, "group_on_dead": "continue",
		"paused": false, "idle_timeout_ms": 0, "plugins": [], "default_ttl_ms": 0, "history_ms": 86400000, "dedup_window_ms": 600000,
		"max_messages": 0, "max_bytes": 0, "flow_control": {}, "counts": {"ready": 0, "scheduled": 0, "leased": 0, "dead": 0}}`)))

	changed := g.Put(t, "queues/orders", `{"paused": true, "max_deliveries": 0, "backoff": {"min_ms": 5}, "dead_letter_to": "queues/q",
		"flow_control": {"messages": {"high": 10, "low": 0}, "min_rate": 0.5, "max_rate": 100}}`).Want(t, http.StatusOK)
	equal(t, "backoff", field(t, changed, "backoff"), `{"min_ms":5,"max_ms":60000}`)
	equal(t, "max_deliveries", field(t, changed, "max_deliveries"), "0")
	equal(t, "flow_control", field(t, changed, "flow_control"), `{"messages":{"high":10,"low":0},"min_rate":0.5,"max_rate":100}`)
	equal(t, "after an empty PUT", string(g.Put(t, "queues/orders", nil).Body), string(changed.Body))
	equal(t, "after nulls", string(g.Put(t, "queues/orders", `{"paused": null}`).Body), string(changed.Body))
	equal(t, "GET", string(g.Get(t, "queues/orders").Body), string(changed.Body))
	g.Put(t, "queues/orders", `{"paused": false, "max_deliveries": 10, "backoff": {"min_ms": 1000}, "dead_letter_to": "", "flow_control": {}}`)
	equal(t, "set back", string(g.Get(t, "queues/orders").Body), string(created.Body))

	equal(t, "selector", field(t, g.Put(t, "topics/t/subscriptions/s", `{"selector": "a > 1"}`), "selector"), `"a > 1"`)
	equal(t, "position", g.Do(t, "PUT", "topics/t/subscriptions/s", `{"selector": "a > )"}`).Problem(t, 422, core.InvalidSelector).Position, 5)

	for _, path := range []string{"queues/orders", "topics/t/subscriptions/s", "topics/t"} {
		g.Do(t, "DELETE", path, nil).Want(t, http.StatusNoContent)
		g.Do(t, "GET", path, nil).Problem(t, 404, core.NotFound)
	}
}

func TestTemporaryDestinations(t *testing.T) {
	t.Parallel()
	g := start(t)
	for _, kind := range []string{"queues", "topics"} {
		created := g.Post(t, kind, nil).Want(t, http.StatusCreated)
		equal(t, "idle_timeout_ms", field(t, created, "idle_timeout_ms"), "60000")
		location := created.Header.Get("Location")
		equal(t, "path", field(t, created, "path"), `"`+strings.TrimPrefix(location, "/v1/")+`"`)
		g.Delete(t, location)
		equal(t, "dropped", g.SendText(t, location, "late")[0].Dropped, true)
	}
}

func TestListsComeInPages(t *testing.T) {
	t.Parallel()
	g := start(t)
	module := plugintest.Guest(t, plugintest.KeepAll)
	for _, name := range []string{"c", "a", "b"} {
		g.Put(t, "queues/"+name, nil)
		g.Put(t, "topics/"+name, nil)
		g.Put(t, "topics/t/subscriptions/"+name, nil)
		g.Put(t, "plugins/"+name, module, "Content-Type", "application/wasm")
		g.SendText(t, "queues/q", name)
	}
	for path, want := range map[string]string{
		"queues": "[[a b] [c q]]", "topics": "[[a b] [c t]]", "topics/t/subscriptions": "[[a b] [c s]]", "topics/a/subscriptions": "[[]]",
		"plugins": "[[a b] [c]]", "queues/q/messages": "[[c a] [b]]",
	} {
		var pages [][]string
		for after := ""; len(pages) == 0 || after != ""; {
			page := apitest.Decode[apitest.Page[struct{ Path, Name, Body string }]](t, g.Get(t, path+"?limit=2&after="+url.QueryEscape(after)).Body)
			var names []string
			for _, item := range page.Items {
				names = append(names, item.Path[strings.LastIndex(item.Path, "/")+1:]+item.Name+item.Body)
			}
			pages, after = append(pages, names), page.Next
		}
		equal(t, path, fmt.Sprint(pages), want)
	}
	g.Do(t, "GET", "topics/typo/subscriptions", nil).Problem(t, 404, core.NotFound)
}
