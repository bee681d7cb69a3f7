package e2e

import (
	"net/http"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

func TestAStandbyTakesOverWithWhatWasUnacknowledged(t *testing.T) {
	t.Parallel()
	for name, ending := range map[string]string{"close": "connections/", "detach": "queues/q/consumers/"} {
		for how, selector := range map[string]string{"any": `"selector": ""`, "selected": `"selector": "JMSPriority = 4"`} {
			t.Run(name+" "+how, func(t *testing.T) {
				t.Parallel()
				a, b, _ := startTwins(t)
				a.Put(t, "queues/q", `{"exclusive": true, "lease_ms": 3600000}`)
				first, second := a.Connect(t), a.Connect(t)
				a.SendText(t, "queues/q", "1", "2", "3", "4")
				held := a.Receive(t, "queues/q", with(first, `"max": 2`, selector))
				a.Ack(t, held[0].Receipt)
				wantBodiesInOrder(t, b.Receive(t, "queues/q", with(first, selector)), "3")
				for _, g := range []*apitest.Gateway{a, b} {
					wantBodiesInOrder(t, g.Receive(t, "queues/q", with(second, selector)))
				}
				standby := postLater(t, b, "queues/q/receive", with(second, `"max": 10`, waitLong, selector))
				for _, c := range a.AwaitConsumers(t, "queues/q", 2) {
					if c.Standby != (c.Connection == second) {
						t.Errorf("the list has %+v, and the standby is %s", c, second)
					}
				}

				a.Delete(t, ending+first)
				wantBodiesInOrder(t, apitest.Decode[apitest.Batch](t, standby().OK(t).Body).Messages, "2", "3", "4")
			})
		}
	}
}

func TestATakeoverWaitsForAMessageThatALateAckHasLocked(t *testing.T) {
	t.Parallel()
	for how, terms := range map[string]string{"any": `"selector": ""`, "selected": `"selector": "JMSPriority = 4"`, "with followers": `"max_per_group": 2`} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			a, b, database := startTwins(t)
			a.Put(t, "queues/q", `{"exclusive": true, "lease_ms": 3600000}`)
			first, second := a.Connect(t), a.Connect(t)
			a.SendText(t, "queues/q", "1", "2", "3")
			held := a.Receive(t, "queues/q", with(first, `"max": 2`))
			a.Delete(t, "connections/"+first)
			late := beginWith(t, database, `SELECT postern.ack($1)`, held[0].Receipt)
			wantBodiesInOrder(t, b.Receive(t, "queues/q", with(second, `"max": 10`, terms)))

			standby := postLater(t, b, "queues/q/receive", with(second, `"max": 10`, waitLong, terms))
			endTransaction(t, late, false)
			wantBodiesInOrder(t, apitest.Decode[apitest.Batch](t, standby().OK(t).Body).Messages, "1", "2", "3")
		})
	}
}

func TestASourceThatBecomesExclusive(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", `{"lease_ms": 3600000}`)
	a.SendText(t, "queues/q", "old")
	old := a.Take(t, "queues/q")
	connection := a.Connect(t)
	without := postLater(t, b, "queues/q/receive", `{"consumer": "without", `+waitLong+"}")
	stream := b.Stream(t, "queues/q/stream?connection="+connection)
	a.AwaitConsumers(t, "queues/q", 3)

	a.Put(t, "queues/q", `{"exclusive": true}`)
	without().Problem(t, http.StatusUnprocessableEntity, core.Invalid, "exclusive", "POST /v1/connections")
	a.Do(t, http.MethodGet, "queues/q/stream", nil).Problem(t, http.StatusUnprocessableEntity, core.Invalid, "exclusive")
	a.SendText(t, "queues/q", "new")
	wantBodiesInOrder(t, a.Receive(t, "queues/q", with(connection))) // another consumer still holds a lease
	a.Nack(t, `"delay_ms": 0`, old.Receipt)
	wantBodiesInOrder(t, stream.Messages(t, 1), "old")

	a.Put(t, "queues/q", `{"exclusive": false}`)
	wantHandedOut(t, b, "queues/q", "new")
}

func TestExclusiveAndPushExcludeEachOther(t *testing.T) {
	t.Parallel()
	g, _, _ := startTwins(t)
	const push = `{"url": "http://127.0.0.1:1/"}`
	g.Put(t, "queues/exclusive", `{"exclusive": true}`)
	g.Do(t, http.MethodPut, "queues/exclusive/push", push).Problem(t, http.StatusConflict, core.InUse, "exclusive")
	g.Put(t, "queues/pushed", nil)
	g.Put(t, "queues/pushed/push", push)
	g.Do(t, http.MethodPut, "queues/pushed", `{"exclusive": true}`).Problem(t, http.StatusConflict, core.InUse, "push")
}

// No gateway promotes here, since the wake-up that would have it do so is taken out of the journal.
func TestATakeoverWaitsForGroupsToGetTheirHeads(t *testing.T) {
	t.Parallel()
	g, _, database := startTwins(t)
	g.Put(t, "queues/q", `{"exclusive": true}`)
	first, second := g.Connect(t), g.Connect(t)
	sendGrouped(t, g, "a1", "a2", "x1")
	const all = `"max": 10, "max_per_group": 10`
	g.Receive(t, "queues/q", with(first, all))
	tx := beginWith(t, database, `SELECT fn.detach(source_id, connection_id) FROM attachments`)
	if _, err := tx.Exec(t.Context(), `UPDATE journal SET grouped = false`); err != nil {
		t.Fatal(err)
	}
	endTransaction(t, tx, true)
	wantBodiesInOrder(t, g.Receive(t, "queues/q", with(second, all)), "a1", "a2", "x1")
}
