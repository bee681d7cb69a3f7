package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func uploadPlugin(t *testing.T, g *apitest.Gateway, name string, module []byte) {
	t.Helper()
	g.Put(t, "plugins/"+name, module, "Content-Type", "application/wasm")
}

func TestBulkGitHubPayloadsThroughAFilterAndARedaction(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	const subscription = "topics/github/subscriptions/created"
	uploadPlugin(t, a, "filter", plugintest.Example(t, "json-filter"))
	uploadPlugin(t, a, "redact", plugintest.Example(t, "redact"))
	a.Put(t, "topics/github", nil)
	a.Put(t, subscription, `{"plugins":[
		{"name":"filter","config":{"field":"action","in":["created"]}},
		{"name":"redact","config":{"fields":["login"],"with":"***"}}]}`)

	payloads := githubPayloads(t)
	var ids []string
	var want []any
	for _, payload := range payloads {
		ids = append(ids, a.Send(t, "topics/github", `{"body":`+string(payload)+`}`)[0].ID)
		if body := apitest.Decode[map[string]any](t, payload); body["action"] == "created" {
			want = append(want, withoutLogins(body))
		}
	}
	if len(want) < 20 || len(want) > len(payloads)/2 {
		t.Fatalf("%d payloads should pass the filter, which would prove little", len(want))
	}
	for n, m := range b.Stream(t, subscription+"/stream?ack_mode=at_most_once").Messages(t, len(want)) {
		if text, err := json.Marshal(want[n]); err != nil || !equalJSON(t, m.Body, text) {
			t.Fatalf("got %s, want %s", m.Body, text)
		}
	}
	a.AwaitCounts(t, subscription, core.Counts{})
	filtered := 0
	for n, id := range ids {
		stored := apitest.Decode[apitest.Message](t, b.Get(t, "messages/"+id).Body)
		if !equalJSON(t, stored.Body, payloads[n]) {
			t.Fatalf("payload %d is now stored as %s", n, stored.Body)
		}
		if stored.Deliveries[0].State == core.Filtered {
			filtered++
		}
	}
	if filtered != len(payloads)-len(want) {
		t.Fatalf("%d were finished as filtered, want %d", filtered, len(payloads)-len(want))
	}
}

func withoutLogins(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			if value[name] = withoutLogins(member); name == "login" {
				value[name] = "***"
			}
		}
	case []any:
		for _, element := range value {
			withoutLogins(element)
		}
	}
	return value
}

func TestPluginOutcomes(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	uploadPlugin(t, a, "skip", plugintest.Guest(t, plugintest.SkipAll))
	uploadPlugin(t, a, "bad-filter", plugintest.Guest(t, plugintest.TrappingFilter))
	uploadPlugin(t, a, "bad-transform", plugintest.Guest(t, plugintest.TrappingTransform))
	for n, c := range []struct {
		plugin    string
		consumers bool
		state     core.State
		count     int
		told      bool
	}{
		{"skip", false, core.Filtered, 1, false},
		{"bad-filter", false, core.Scheduled, 1, false},
		{"bad-transform", false, core.Scheduled, 1, false},
		{"skip", true, core.Ready, 0, false},
		{"bad-filter", true, core.Ready, 0, true},
		{"bad-transform", true, core.Scheduled, 1, true},
	} {
		queue, named := "queues/q"+strconv.Itoa(n), fmt.Sprintf(`{"plugins":[{"name":%q}],"lease_ms":60000}`, c.plugin)
		a.Put(t, queue, `{"backoff":{"min_ms":3600000}}`)
		wantBodiesInOrder(t, b.Receive(t, queue, nil)) // b now has the old settings
		request := named
		if !c.consumers {
			a.Put(t, queue, named)
			request = `{"ack_mode":"at_most_once"}`
		}
		id := a.SendText(t, queue, "secret")[0].ID
		batch := apitest.Decode[apitest.Batch](t, b.Post(t, queue+"/receive", request).Body)
		d := apitest.Decode[apitest.Message](t, a.Get(t, "messages/"+id).Body).Deliveries[0]
		if len(batch.Messages) != 0 || (len(batch.Problems) == 1) != c.told || d.State != c.state || d.DeliveryCount != c.count {
			t.Errorf("%+v gave %+v, leaving %+v", c, batch, d)
		}
		if c.state == core.Scheduled && !strings.Contains(d.LastError, c.plugin) {
			t.Errorf("%+v left the reason %q", c, d.LastError)
		}
	}
	a.Do(t, http.MethodDelete, "plugins/skip", nil).Problem(t, http.StatusConflict, core.Conflict, "queues/q0")
	a.Do(t, http.MethodPost, "queues/q0/receive", `{"plugins":[{"name":"typo"}]}`).Problem(t, http.StatusUnprocessableEntity, core.Invalid, "typo")
	a.Do(t, http.MethodPut, "queues/q0", `{"plugins":[{"name":"typo"}]}`).Problem(t, http.StatusUnprocessableEntity, core.Invalid, "typo")
}

func TestBulkAConsumersFilterSkipsManyAndOnlyOnce(t *testing.T) {
	t.Parallel()
	const skipped = 100_000
	g := apitest.Start(t, pgtest.Database(t))
	// It fails on a body that ends in "!", and each run over one is reported.
	uploadPlugin(t, g, "ends-in-y", plugintest.Guest(t, `
		(func (export "postern_filter") (param $ptr i32) (param $len i32) (result i32) (local $last i32)
			(local.set $last (i32.load8_u (i32.sub (i32.add (local.get $ptr) (local.get $len)) (i32.const 1))))
			(if (i32.eq (local.get $last) (i32.const 33)) (then (return (i32.const -1))))
			(i32.eq (local.get $last) (i32.const 121)))`))
	g.Put(t, "queues/q", nil)
	g.SendText(t, "queues/q", "first!")
	for range skipped / 1000 {
		g.Send(t, "queues/q", messageList(1000, `{"body":"%d"}`))
	}
	g.SendText(t, "queues/q", "finally")

	stream := g.Stream(t, "queues/q/stream?plugin=ends-in-y&prefetch=9")
	stream.Expect(t, "problem")
	wantBodiesInOrder(t, stream.Messages(t, 1), "finally")
	for range 3 {
		g.SendText(t, "queues/q", "no", "only")
		wantBodiesInOrder(t, stream.Messages(t, 1), "only") // and no second problem
	}
	others := g.Receive(t, "queues/q", `{"max":3}`)
	if wantBodiesInOrder(t, others, "first!", "0", "1"); others[0].DeliveryCount != 1 {
		t.Fatalf("passing over it was counted: %+v", others[0])
	}
}

func TestAReplacedPluginTakesEffectOnOpenStreamsElsewhere(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	uploadPlugin(t, a, "gate", plugintest.Guest(t, plugintest.KeepEndingInY))
	a.Put(t, "topics/t", nil)
	a.Put(t, "topics/t/subscriptions/s", nil)
	durable, live := b.Stream(t, "topics/t/subscriptions/s/stream?plugin=gate&prefetch=9"), b.Stream(t, "topics/t/stream?plugin=gate")
	a.SendText(t, "topics/t", "passed over", "early")
	wantBodiesInOrder(t, durable.Messages(t, 1), "early")
	wantBodiesInOrder(t, live.Messages(t, 1), "early")

	uploadPlugin(t, a, "gate", plugintest.Guest(t, plugintest.KeepAll))
	wantBodiesInOrder(t, durable.Messages(t, 1), "passed over")
	a.SendText(t, "topics/t", "late")
	wantBodiesInOrder(t, live.Messages(t, 1), "late")
}

func TestALoopingGuestHoldsNoConnectionAndStallsNobody(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	g := apitest.Start(t, database+"&pool_max_conns=1")
	uploadPlugin(t, g, "loop", plugintest.Guest(t, plugintest.LoopingFilter))
	g.Put(t, "queues/stuck", `{"plugins":[{"name":"loop"}],"max_deliveries":1}`)
	g.Put(t, "queues/other", nil)
	g.Send(t, "queues/stuck", messageList(60, `{"body":"%d"}`)) // a minute's work
	g.Stream(t, "queues/stuck/stream?prefetch=60&lease_ms=600000")
	g.AwaitCounts(t, "queues/stuck", core.Counts{Leased: 60})
	g.SendText(t, "queues/other", "served")
	wantBodiesInOrder(t, g.Receive(t, "queues/other", nil), "served")
	if counts := g.Counts(t, "queues/stuck"); counts.Leased != 60 {
		t.Fatalf("the guest was not running meanwhile: %+v", counts)
	}
}

func TestOneModuleUnderSeveralNamesOutlivesAnyOfThem(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t))
	module := plugintest.Guest(t, plugintest.KeepEndingInY)
	g.Put(t, "queues/q", nil)
	configs := 0
	wantFiltering := func(name string) {
		t.Helper()
		configs++ // a new config needs a new instance of the compiled code
		g.SendText(t, "queues/q", "no", "okay")
		wantBodiesInOrder(t, g.Receive(t, "queues/q", fmt.Sprintf(`{"max": 9, "plugins": [{"name": %q, "config": %d}]}`, name, configs)), "okay")
	}
	for _, name := range []string{"kept", "kept", "replaced", "deleted"} {
		uploadPlugin(t, g, name, module)
		wantFiltering(name)
	}
	uploadPlugin(t, g, "replaced", plugintest.Guest(t, plugintest.SkipAll))
	wantFiltering("kept")
	g.Delete(t, "plugins/deleted")
	wantFiltering("kept")
}
