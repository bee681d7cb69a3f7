package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

const (
	hourLease = `"lease_ms": 3600000`
	waitLong  = `"wait_ms": 60000`
)

var with = apitest.With

func openConnection(t *testing.T, c *apitest.Client, body string) core.Connection {
	t.Helper()
	return apitest.Decode[core.Connection](t, c.Post(t, "connections", body).Want(t, http.StatusCreated).Body)
}

func TestAClosedConnectionsMessagesAreReadyAtOnce(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.Put(t, "queues/other", nil)
	worker, bystander := a.Connect(t), a.Connect(t)
	a.SendText(t, "queues/q", "single", "run 1", "run 2", "streamed", "kept")
	a.Receive(t, "queues/q", with(worker, hourLease))
	b.Receive(t, "queues/q", with(worker, hourLease, `"max": 2`))
	stream := b.Stream(t, "queues/q/stream?lease_ms=3600000&connection="+worker)
	stream.Message(t)
	kept := a.Receive(t, "queues/q", with(bystander, hourLease))
	waiting := postLater(t, b, "queues/other/receive", with(worker, waitLong))
	b.AwaitConsumers(t, "queues/other", 1)

	a.Delete(t, "connections/"+worker)
	for _, m := range wantHandedOut(t, a, "queues/q", "single", "run 1", "run 2", "streamed") {
		if m.DeliveryCount != 2 {
			t.Errorf("%s is on delivery %d, want 2", m.Text(), m.DeliveryCount)
		}
	}
	a.Ack(t, kept[0].Receipt)
	waiting().Problem(t, http.StatusConflict, core.ConnectionLost, worker)
	if p := apitest.Decode[apitest.Problem](t, stream.Expect(t, "problem").Data); p.Code != core.ConnectionLost {
		t.Errorf("the stream ended with %+v", p)
	}
}

func TestAnEndedConnectionHandsBackMoreThanOneStep(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t))
	g.Put(t, "queues/q", `{"max_deliveries": 1}`)
	worker := g.Connect(t)
	for range 3 {
		g.Send(t, "queues/q", messageList(900, `{"body": %[1]d}`))
		g.Receive(t, "queues/q", with(worker, hourLease, `"max": 1000`))
	}
	g.Delete(t, "connections/"+worker)
	if counts := g.Counts(t, "queues/q"); counts != (core.Counts{Dead: 2700}) {
		t.Fatalf("each lease should have failed, and the counts are %+v", counts)
	}
}

func TestAConnectionEndsWhenItsHeartbeatsStop(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.SendText(t, "queues/q", "held")
	worker := openConnection(t, a.Client, `{"timeout_ms": 300000, "client_id": "billing"}`)
	a.Receive(t, "queues/q", with(worker.ID, hourLease))
	replies := apitest.Decode[struct{ Path string }](t, a.Post(t, "queues", with(worker.ID)).Body).Path
	if beaten := apitest.Decode[core.Connection](t, b.Put(t, "connections/"+worker.ID, nil).Body); !beaten.ExpiresAt.After(worker.ExpiresAt) {
		t.Fatalf("a heartbeat moved the end from %v to %v", worker.ExpiresAt, beaten.ExpiresAt)
	}

	sqlExec(t, pgtest.Connect(t, database), `UPDATE postern_store.connections SET timeout_ms = 1000, expires_at = now()`)
	wantBodiesInOrder(t, b.Receive(t, "queues/q", "{"+waitLong+"}"), "held")
	a.Do(t, http.MethodPut, "connections/"+worker.ID, nil).Problem(t, http.StatusConflict, core.ConnectionLost)
	a.Do(t, http.MethodGet, replies, nil).Problem(t, http.StatusNotFound, core.NotFound)
	openConnection(t, b.Client, `{"client_id": "billing"}`)
}

func TestAGapGivesEachConnectionAWholeTimeout(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	first := apitest.Start(t, database)
	patient, hasty := first.Connect(t), openConnection(t, first.Client, `{"timeout_ms": 1000}`).ID
	first.Stop()
	conn := pgtest.Connect(t, database)
	sqlExec(t, conn, `UPDATE postern_store.connections SET expires_at = now() - interval '1 hour'`)

	g := apitest.Start(t, database)
	pgtest.Await(t, conn, `SELECT NOT EXISTS (SELECT FROM postern_store.connections WHERE to_hex(id) = $1)`, hasty)
	g.Put(t, "connections/"+patient, nil)
}

func TestALeaseThatAnOpenTransactionHadLockedStillComesBack(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	g := apitest.Start(t, database)
	g.Put(t, "queues/q", nil)
	g.SendText(t, "queues/q", "locked", "free")
	worker := g.Connect(t)
	held := g.Receive(t, "queues/q", with(worker, hourLease, `"max": 2`))
	tx := beginWith(t, database, `SELECT postern.ack($1)`, held[0].Receipt)
	g.Delete(t, "connections/"+worker)
	wantHandedOut(t, g, "queues/q", "free")
	endTransaction(t, tx, false)
	wantBodiesInOrder(t, g.Receive(t, "queues/q", "{"+waitLong+"}"), "locked")
}

func TestAClaimTellsOfAnEndThatTheGatewayMissed(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	g := apitest.Start(t, database)
	g.Put(t, "queues/q", nil)
	ended, live := g.Connect(t), g.Connect(t)
	refused := postLater(t, g, "queues/q/receive", with(ended, waitLong))
	g.AwaitConsumers(t, "queues/q", 1)
	served := postLater(t, g, "queues/q/receive", with(live, waitLong))
	g.AwaitConsumers(t, "queues/q", 2)
	sqlExec(t, pgtest.Connect(t, database), `DELETE FROM postern_store.connections WHERE to_hex(id) = $1`, ended)

	g.SendText(t, "queues/q", "one")
	refused().Problem(t, http.StatusConflict, core.ConnectionLost)
	if got := apitest.Decode[apitest.Batch](t, served().OK(t).Body).Messages; len(got) != 1 || got[0].DeliveryCount != 1 {
		t.Fatalf("the live connection got %+v", got)
	}
}

func TestAClientIDHasOneOwner(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	gateways := []*apitest.Gateway{a, b}
	var racing []func() *apitest.Response
	for i := range 8 {
		racing = append(racing, postLater(t, gateways[i%2], "connections", `{"client_id": "c", "timeout_ms": 300000}`))
	}
	var owners []string
	for _, await := range racing {
		if r := await(); r.Status == http.StatusCreated {
			owners = append(owners, apitest.Decode[core.Connection](t, r.Body).ID)
		} else {
			r.Problem(t, http.StatusConflict, core.InUse, `"c"`)
		}
	}
	if len(owners) != 1 {
		t.Fatalf("the client ID went to %q", owners)
	}

	late := "connections/" + b.Connect(t)
	b.Do(t, http.MethodPut, late, `{"client_id": "c"}`).Problem(t, http.StatusConflict, core.InUse)
	a.Delete(t, "connections/"+owners[0])
	b.Put(t, late, `{"client_id": "c"}`)
	a.Put(t, late, `{"client_id": "c"}`)
	a.Do(t, http.MethodPut, late, `{"client_id": "d"}`).Problem(t, http.StatusUnprocessableEntity, core.Invalid, "cannot change")
}

func TestOnlyItsMakerUsesALiveConnection(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	keys := map[string]string{}
	for name, scope := range map[string]string{"ada": "consume:*", "bo": "consume:*", "ops": "admin"} {
		keys[name] = apitest.CreateKey(t, database, name, scope)
	}
	g := apitest.Start(t, database)
	ada, bo, ops := g.As(keys["ada"]), g.As(keys["bo"]), g.As(keys["ops"])
	ops.Put(t, "queues/q", nil)
	ops.SendText(t, "queues/q", "untouched")
	id, ended := ada.Connect(t), ada.Connect(t)
	ada.Delete(t, "connections/"+ended)

	refused := func(c *apitest.Client, id string, status int, code core.Code) {
		for _, call := range [][3]string{
			{http.MethodPut, "connections/" + id, "{}"},
			{http.MethodPut, "connections/" + id, `{"client_id": "c"}`},
			{http.MethodPost, "queues/q/receive", with(id)},
			{http.MethodPost, "queues", with(id)},
			{http.MethodPut, "queues/q/consumers/" + id, "{}"},
			{http.MethodDelete, "queues/q/consumers/" + id},
			{http.MethodGet, "queues/q/stream?connection=" + id},
			{http.MethodDelete, "connections/" + id},
		} {
			c.Do(t, call[0], call[1], call[2]).Problem(t, status, code, id)
		}
	}
	refused(bo, id, http.StatusForbidden, core.Forbidden)
	refused(ops, id, http.StatusForbidden, core.Forbidden)
	refused(ada, ended, http.StatusConflict, core.ConnectionLost)
	refused(ada, "no-such-id", http.StatusConflict, core.ConnectionLost)
	if m := ada.Receive(t, "queues/q", with(id)); len(m) != 1 || m[0].DeliveryCount != 1 {
		t.Fatalf("after the refusals the queue gave %+v", m)
	}

	for c, want := range map[*apitest.Client]int{ada: 1, bo: 0, ops: 1} {
		if page := apitest.Decode[apitest.Page[core.Connection]](t, c.Get(t, "connections").Body); len(page.Items) != want {
			t.Errorf("a caller who should see %d connections sees %+v", want, page.Items)
		}
	}
	bo.Do(t, http.MethodDelete, "connections/"+id+"?force=true", nil).Problem(t, http.StatusForbidden, core.Forbidden, "admin")
	ops.Delete(t, "connections/"+id+"?force=true")
	ada.Do(t, http.MethodPut, "connections/"+id, nil).Problem(t, http.StatusConflict, core.ConnectionLost)
}

func TestConnectionsStopAtTheLimitAndAreListedInPages(t *testing.T) {
	t.Parallel()
	const limit = 40
	database, limited := pgtest.Database(t), func(c *gateway.Config) { c.Store.MaxConnections = limit }
	gateways := []*apitest.Gateway{apitest.Start(t, database, limited), apitest.Start(t, database, limited)}
	var opened, listed []string
	for i := range limit {
		opened = append(opened, gateways[i%2].Connect(t))
	}
	for _, g := range gateways {
		g.Do(t, http.MethodPost, "connections", nil).Problem(t, http.StatusTooManyRequests, core.QuotaExceeded, "--max-connections")
	}
	for page := (apitest.Page[core.Connection]{}); page.Items == nil || page.Next != ""; {
		page = apitest.Decode[apitest.Page[core.Connection]](t, gateways[0].Get(t, fmt.Sprint("connections?limit=7&after=", page.Next)).Body)
		for _, c := range page.Items {
			listed = append(listed, c.ID)
		}
	}
	if slices.Sort(opened); !slices.Equal(listed, opened) {
		t.Errorf("listed %q, want %q", listed, opened)
	}
	gateways[0].Delete(t, "connections/"+opened[0])
	gateways[1].Connect(t)
}

func TestATemporaryDestinationBelongsToItsConnection(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	owner, other := a.Connect(t), a.Connect(t)
	type made struct {
		Path string
		Idle int `json:"idle_timeout_ms"`
	}
	queue, topic := apitest.Decode[made](t, a.Post(t, "queues", with(owner)).Body), apitest.Decode[made](t, a.Post(t, "topics", with(owner)).Body)
	if queue.Idle+topic.Idle != 0 {
		t.Fatalf("%+v and %+v should have no idle timeout", queue, topic)
	}
	subscription := topic.Path + "/subscriptions/s"
	b.Do(t, http.MethodPut, subscription, with(other)).Problem(t, http.StatusForbidden, core.Forbidden, "belongs to a connection")
	b.Put(t, subscription, with(owner))
	for destination, source := range map[string]string{queue.Path: queue.Path, topic.Path: subscription} {
		b.SendText(t, destination, "reply")
		for _, request := range []string{"{}", with(other)} {
			b.Do(t, http.MethodPost, source+"/receive", request).Problem(t, http.StatusForbidden, core.Forbidden, "belongs to a connection")
		}
		wantBodiesInOrder(t, b.Receive(t, source, with(owner)), "reply")
	}
	a.Delete(t, "connections/"+owner)
	for _, path := range []string{queue.Path, topic.Path} {
		if !b.SendText(t, path, "late")[0].Dropped {
			t.Errorf("%s has outlived its connection", path)
		}
	}
}
