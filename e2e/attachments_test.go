package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestConsumersAreListedFromEveryGateway(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	key := apitest.CreateKey(t, database, "ops", "admin")
	first, second := apitest.Start(t, database), apitest.Start(t, database)
	a, b := first.As(key), second.As(key)
	a.Put(t, "queues/q", `{"lease_ms": 3600000}`)
	a.SendText(t, "queues/q", "1", "2", "3")
	holder, idle := a.Connect(t), a.Connect(t)
	b.Receive(t, "queues/q", with(holder, `"max": 2`, `"consumer": "batch"`))
	stream := b.Stream(t, "queues/q/stream?consumer=streamer")
	streamed := stream.Message(t)
	b.Put(t, "queues/q/consumers/"+idle, `{"consumer": "idle"}`)
	b.Stream(t, "queues/q/stream")
	a.Put(t, "queues/q/push", `{"url": "http://127.0.0.1:1/"}`)

	want := []core.Consumer{
		{Label: "batch", Kind: core.ByReceive, Connection: holder, Leased: 2},
		{Label: "idle", Kind: core.ByReceive, Connection: idle, Attached: true},
		{Label: "ops", Kind: core.ByStream},
		{Label: "push", Kind: core.ByPush},
		{Label: "streamer", Kind: core.ByStream, Leased: 1},
	}
	check := func(want ...core.Consumer) {
		t.Helper()
		for i, got := range a.AwaitConsumers(t, "queues/q", len(want)) {
			if want[i].Caller, want[i].LastSeenAt = "ops", got.LastSeenAt; got != want[i] || got.LastSeenAt.IsZero() {
				t.Errorf("the list has %+v, want %+v", got, want[i])
			}
		}
	}
	check(want...)
	if metrics := string(a.Get(t, "/metrics").Body); !strings.Contains(metrics, `postern_source_consumers{source="queues/q"} 5`+"\n") {
		t.Errorf("the gauge should be 5 in:\n%s", metrics)
	}

	second.Stop() // those who hold leases stay
	a.Delete(t, "queues/q/push")
	check(want[0], want[1], want[4])
	a.Ack(t, streamed.Receipt)
	a.Delete(t, "connections/"+holder)
	check(want[1])
}

func TestAConsumerLeavesTheListOnceItHasStopped(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	a.Put(t, "queues/q", nil)
	stream := b.Stream(t, "queues/q/stream")
	a.AwaitConsumers(t, "queues/q", 1)
	// A crash of the database may lose the reports, which are not flushed.
	sqlExec(t, pgtest.Connect(t, database), `DELETE FROM postern_store.gateways`)
	a.AwaitConsumers(t, "queues/q", 1)
	a.Do(t, http.MethodDelete, "queues/q?if_unused=true", nil).Problem(t, http.StatusConflict, core.InUse, "a consumer")
	stream.Close()
	a.AwaitConsumers(t, "queues/q", 0)
	a.Delete(t, "queues/q?if_unused=true")
}

func TestASubscriptionGoesWithItsLastAttachment(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	const subscription = "topics/t/subscriptions/s"
	a.Put(t, "topics/t", nil)
	first, second := a.Connect(t), a.Connect(t)
	a.Put(t, subscription, with(first, `"auto_delete": true`))
	b.Put(t, subscription+"/consumers/"+second, nil)
	a.SendText(t, "topics/t", "one")
	a.Delete(t, subscription+"/consumers/"+first)
	a.Delete(t, subscription+"/consumers/"+first)
	wantHandedOut(t, a, subscription, "one")
	b.Delete(t, "connections/"+second)
	a.Do(t, http.MethodGet, subscription, nil).Problem(t, http.StatusNotFound, core.NotFound)
}

func TestConsumeOnATopicSufficesForASubscriptionOfOnesOwn(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	keys := map[string]string{}
	for name, scope := range map[string]string{"ada": "consume:topics/t", "bo": "consume:topics/t", "cy": "consume:topics/t/*", "ops": "admin"} {
		keys[name] = apitest.CreateKey(t, database, name, scope)
	}
	g := apitest.Start(t, database)
	ada, bo, cy, ops := g.As(keys["ada"]), g.As(keys["bo"]), g.As(keys["cy"]), g.As(keys["ops"])
	const own, durable, autoDelete = "topics/t/subscriptions/own", "topics/t/subscriptions/durable", `"auto_delete": true`
	ops.Put(t, "topics/t", nil)
	ops.Put(t, durable, `{"alias": "taken"}`)
	adas, bos := ada.Connect(t), bo.Connect(t)
	forbidden := func(c *apitest.Client, method, path, body string) {
		t.Helper()
		c.Do(t, method, path, body).Problem(t, http.StatusForbidden, core.Forbidden)
	}
	forbidden(ada, http.MethodPut, own, with(adas))
	forbidden(ada, http.MethodPut, own, "{"+autoDelete+"}")
	forbidden(cy, http.MethodPut, own, with(cy.Connect(t), autoDelete)) // it would see what the subscriptions' selectors hide
	ada.Put(t, own, with(adas, autoDelete))
	ada.Put(t, own, with(adas, autoDelete))
	ops.SendText(t, "topics/t", "one")

	for _, path := range []string{own, durable} {
		forbidden(bo, http.MethodPut, path, with(bos, autoDelete))
		forbidden(bo, http.MethodPut, path+"?replace=true", with(bos, autoDelete, `"selector": "x = 1"`))
		forbidden(bo, http.MethodPost, path+"/receive", with(bos))
	}
	bo.Put(t, "topics/t/subscriptions/bo?replace=true", with(bos, autoDelete, `"alias": "taken"`)) // which is not the durable one's alias
	ada.Do(t, http.MethodPut, own+"?replace=true", with(adas, autoDelete, `"alias": "taken"`)).Problem(t, http.StatusConflict, core.InUse, "alias")
	ops.Do(t, http.MethodPut, own, nil).Problem(t, http.StatusConflict, core.InUse, "auto_delete")
	ops.Do(t, http.MethodPut, "topics/t/subscriptions/bo", `{"auto_delete": false}`).Problem(t, http.StatusConflict, core.InUse, "alias")
	ada.Ack(t, ada.Receive(t, own, with(adas))[0].Receipt)
	wantBodiesInOrder(t, ops.Receive(t, durable, nil), "one")
}

func TestASoleAttachmentKeepsOthersOut(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	first, second := a.Connect(t), a.Connect(t)
	const sole = `{"sole": true}`
	b.Put(t, "queues/q/consumers/"+second, nil)
	a.Do(t, http.MethodPut, "queues/q/consumers/"+first, sole).Problem(t, http.StatusConflict, core.InUse, "attached")
	b.Delete(t, "queues/q/consumers/"+second)
	waiting := postLater(t, b, "queues/q/receive", with(second, waitLong))
	a.AwaitConsumers(t, "queues/q", 1)

	a.Put(t, "queues/q/consumers/"+first, sole)
	a.Put(t, "queues/q/consumers/"+first, sole)
	waiting().Problem(t, http.StatusConflict, core.InUse, "sole")
	b.Do(t, http.MethodPut, "queues/q/consumers/"+second, nil).Problem(t, http.StatusConflict, core.InUse, "sole")
	b.Do(t, http.MethodPost, "queues/q/receive", nil).Problem(t, http.StatusConflict, core.InUse, "sole")
	a.SendText(t, "queues/q", "1", "2")
	held := b.Receive(t, "queues/q", with(first))

	a.Delete(t, "queues/q/consumers/"+first)
	wantHandedOut(t, b, "queues/q", "2")
	a.Ack(t, held[0].Receipt)
}

func TestOnlyWhatIsUnusedIsReplacedOrDeleted(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	const old, moved = "topics/t/subscriptions/s", "topics/u/subscriptions/s"
	const same, differing = `{"alias": "billing/audit", "selector": ""}`, `{"alias": "billing/audit", "selector": "JMSPriority = 4"}`
	a.Put(t, "topics/t", nil)
	a.Put(t, "topics/u", nil)
	a.Put(t, old, same)
	a.SendText(t, "topics/t", "1", "2")
	aliased := func() []struct{ Path string } {
		return apitest.Decode[apitest.Page[struct{ Path string }]](t, b.Get(t, "subscriptions?alias=billing%2Faudit").Body).Items
	}
	inUse := func(why string) {
		t.Helper()
		b.Do(t, http.MethodPut, old+"?replace=true", differing).Problem(t, http.StatusConflict, core.InUse, why)
		b.Do(t, http.MethodPut, moved+"?replace=true", same).Problem(t, http.StatusConflict, core.InUse, why)
		b.Do(t, http.MethodDelete, old+"?if_unused=true", nil).Problem(t, http.StatusConflict, core.InUse, why)
		b.Do(t, http.MethodDelete, "topics/t?if_unused=true", nil).Problem(t, http.StatusConflict, core.InUse, old, why)
		b.Put(t, old+"?replace=true", same).Want(t, http.StatusOK)
		b.Do(t, http.MethodGet, moved, nil).Problem(t, http.StatusNotFound, core.NotFound)
	}
	connection := a.Connect(t)
	a.Put(t, old+"/consumers/"+connection, nil)
	inUse("attached")
	held := a.Receive(t, old, with(connection, hourLease))
	a.Delete(t, old+"/consumers/"+connection)
	inUse("leased")
	a.Ack(t, held[0].Receipt)

	b.Do(t, http.MethodPut, moved, same).Problem(t, http.StatusConflict, core.InUse, "alias")
	if a.Counts(t, old).Ready != 1 {
		t.Fatal("a refused call has touched the backlog")
	}
	b.Put(t, old+"?replace=true", differing).Want(t, http.StatusCreated)
	if a.Counts(t, old).Ready != 0 {
		t.Fatal("a replaced subscription has kept its backlog")
	}
	b.Put(t, moved+"?replace=true", same).Want(t, http.StatusCreated)
	a.Do(t, http.MethodGet, old, nil).Problem(t, http.StatusNotFound, core.NotFound)
	if found := aliased(); len(found) != 1 || found[0].Path != moved {
		t.Fatalf("the alias names %+v", found)
	}
	a.Delete(t, moved+"?if_unused=true")
	if found := aliased(); len(found) != 0 {
		t.Fatalf("the alias still names %+v", found)
	}
}
