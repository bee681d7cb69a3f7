package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// A slow machine can only make deliveries later, so this checks the bound, by the database's own times.
func TestMaxRateHoldsOverAllConsumersAndGateways(t *testing.T) {
	t.Parallel()
	const rate, count = 20, 70
	database := pgtest.Database(t)
	a, b := apitest.Start(t, database, allowLoopback), apitest.Start(t, database, allowLoopback)
	service, _ := recordPushes(t)
	for _, queue := range []string{"queues/mixed", "queues/pushed"} {
		a.Put(t, queue, fmt.Sprintf(`{"max_rate": %d}`, rate))
	}
	a.Put(t, "queues/pushed/push", fmt.Sprintf(`{"url": %q}`, service))
	for _, g := range []*apitest.Gateway{a, b} {
		g.Stream(t, "queues/mixed/stream?ack_mode=at_most_once&selector=JMSPriority%3D4")
		go func() {
			for err := error(nil); err == nil; {
				_, err = postInto[apitest.Batch](t.Context(), g.Client, "queues/mixed/receive", `{"max": 7, "ack_mode": "at_most_once", `+waitLong+"}")
			}
		}()
	}
	conn := pgtest.Connect(t, database)
	for _, queue := range []string{"queues/mixed", "queues/pushed"} {
		a.Send(t, queue, messageList(count, `{"body": %[1]d}`))
	}
	pgtest.Await(t, conn, `SELECT count(*) = $1 FROM postern.deliveries WHERE state = 'acked'`, 2*count)
	// From any delivery on, there may be the burst and then the rate. A lease begins just after its credit is taken.
	if excess := countRows(t, conn, `(
			SELECT source, last_delivered_at AS at, row_number() OVER (PARTITION BY source ORDER BY last_delivered_at) AS n,
				min(sent_at) OVER (PARTITION BY source) AS began
			FROM postern.deliveries) d
		WHERE n > $1 + $1 * extract(epoch FROM at - began)`, rate); excess > 0 {
		t.Fatalf("%d deliveries came sooner than max_rate allows", excess)
	}
}

func TestARateBelowOneAndItsEnd(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Do(t, http.MethodPut, "queues/q", `{"max_rate": 1e-9}`).Problem(t, http.StatusUnprocessableEntity, core.Invalid, "max_rate")
	a.Put(t, "queues/q", `{"max_rate": 0.001}`)
	a.SendText(t, "queues/q", "1", "2", "3")
	wantHandedOut(t, a, "queues/q", "1")
	wantHandedOut(t, a, "queues/q")
	wantHandedOut(t, b, "queues/q")
	waiting := postLater(t, b, "queues/q/receive", `{"max": 10, "consumer": "waiting", `+waitLong+"}")
	a.Put(t, "queues/q", `{"max_rate": 0}`)
	wantBodiesInOrder(t, apitest.Decode[apitest.Batch](t, waiting().OK(t).Body).Messages, "2", "3")
}

// A push that finds nothing goes to sleep until a message comes, and max_rate must not look like that.
func TestASlowPushGoesOn(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	g := apitest.Start(t, database, allowLoopback)
	service, _ := recordPushes(t)
	g.Put(t, "queues/q", `{"max_rate": 0.6}`)
	g.Put(t, "queues/q/push", fmt.Sprintf(`{"url": %q}`, service))
	g.SendText(t, "queues/q", "1", "2", "3")
	g.AwaitCounts(t, "queues/q", core.Counts{})
}
