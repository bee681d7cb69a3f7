package push_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

// The queue stays empty, so nothing is dialled.
func TestSettings(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t))
	const path, url = queue + "/push", "http://127.0.0.1:1/hook"
	g.Do(t, http.MethodPut, path, map[string]string{"url": url}).Problem(t, http.StatusNotFound, core.NotFound, "no queue")
	g.Put(t, queue, nil)
	for _, method := range []string{http.MethodGet, http.MethodDelete} {
		g.Do(t, method, path, nil).Problem(t, http.StatusNotFound, core.NotFound, "has no push")
	}
	for body, want := range map[string]string{
		`{}`:                                               `"url" is needed`,
		`{"url": "127.0.0.1:1/hook"}`:                      "http or https",
		`{"url": "ftp://127.0.0.1"}`:                       "http or https",
		`{"url": "http://127.0.0.1:99999"}`:                "port",
		`{"url": "http://127.0.0.1/\n"}`:                   "control character",
		`{"url": "http://me:hush@127.0.0.1"}`:              "Authorization",
		`{"concurrency": 0}`:                               "from 1 to 1000",
		`{"timeout_ms": -1}`:                               "timeout_ms",
		`{"secret": "hush"}`:                               "whsec_",
		`{"headers": {"A": "hush\r\nB: c"}}`:               "line break",
		`{"headers": {"A": "hush\u0000"}}`:                 "control character",
		`{"headers": {"A: hush": ""}}`:                     "a name",
		`{"headers": {"WEBHOOK-Signature": "hush"}}`:       "gateway's to set",
		`{"headers": {"Host": "hush"}}`:                    "gateway's to set",
		`{"headers": {"Api-Key": "hush", "api-key": "2"}}`: "twice",
	} {
		if p := g.Do(t, http.MethodPut, path, body).Problem(t, http.StatusUnprocessableEntity, core.Invalid, want); strings.Contains(p.Detail, "hush") {
			t.Errorf("%s: the response quotes a secret: %s", body, p.Detail)
		}
	}

	g.Put(t, path, fmt.Sprintf(`{"url": %q, "headers": {"Api-Key": "hush"}}`, url)).Want(t, http.StatusCreated)
	g.Put(t, path, `{"concurrency": 3}`).Want(t, http.StatusOK)
	want := `{"source":"queues/q","url":"` + url + `","concurrency":3,"timeout_ms":30000,"format":"message","state":"active"}` + "\n"
	if got := string(g.Get(t, path).Body); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	g.Put(t, path, `{"url": "http://127.0.0.1:1/other"}`)
	g.Do(t, http.MethodPut, path, `{"url": "http://127.0.0.1:2/"}`).Problem(t, http.StatusUnprocessableEntity, core.Invalid, `give "headers" again`)
	g.Put(t, path, `{"url": "http://127.0.0.1:2/", "headers": {}}`)

	g.Delete(t, queue)
	g.Put(t, queue, nil)
	g.Do(t, http.MethodGet, path, nil).Want(t, http.StatusNotFound)
}

func TestAChangeHoldsOnEveryGatewayOnceItIsAnswered(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t, nil)
	services := []*service{startService(t), startService(t)}
	services[0].subscribe(a.Client, queue, "")
	services[1].secret = services[0].secret
	for i, text := range numbers(10) {
		a.Put(t, queue+"/push", map[string]string{"url": services[i%2].URL})
		b.SendText(t, queue, text)
		services[i%2].expect(text, 1).ok()
	}
	a.Delete(t, queue+"/push")
	b.SendText(t, queue, "kept")
	if m := b.Take(t, queue); m.Text() != "kept" || m.DeliveryCount != 1 {
		t.Errorf("got %+v", m)
	}
	services[0].expectNoMore()
	services[1].expectNoMore()
}

func TestTheSourcesSettingsApply(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t, `{"paused": true, "max_in_flight": 1}`)
	s := startService(t)
	s.subscribe(a.Client, queue, "")
	a.SendText(t, queue, numbers(20)...)
	b.Put(t, queue, `{"paused": false}`)
	for _, text := range numbers(20) {
		s.expect(text, 1).ok()
	}

	refuseAll := plugintest.Guest(t, `(func (export "postern_filter") (param i32 i32) (result i32) i32.const 0)`)
	a.Put(t, "plugins/none", refuseAll, "Content-Type", "application/wasm")
	a.Put(t, queue, `{"plugins": [{"name": "none"}]}`)
	id := b.SendText(t, queue, "unwanted")[0].ID
	b.AwaitCounts(t, queue, core.Counts{})
	if trail := apitest.Decode[apitest.Message](t, b.Get(t, "messages/"+id).Body); trail.Deliveries[0].State != core.Filtered {
		t.Errorf("the trail is %+v", trail.Deliveries)
	}
	s.expectNoMore()
}

func TestPushKeepsAnIdleSourceAndHoldsNoSlots(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	g, s := apitest.Start(t, database, allowLoopback), startService(t)
	g.Put(t, queue, nil)
	s.subscribe(g.Client, queue, "")
	g.Put(t, queue, `{"idle_timeout_ms": 1000}`)
	g.Put(t, "queues/unused", `{"idle_timeout_ms": 4000}`)
	conn := pgtest.Connect(t, database)
	pgtest.Await(t, conn, `SELECT NOT EXISTS (SELECT FROM postern_store.sources WHERE path = 'queues/unused')`)
	pgtest.Await(t, conn, `SELECT NOT EXISTS (SELECT FROM postern_store.push_slots)`)
	g.SendText(t, queue, "still here")
	s.expect("still here", 1).ok()
}
