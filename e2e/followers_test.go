package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// sendGrouped sends bodies such as a1, whose letter is their group. Those that start with x have none.
func sendGrouped(t *testing.T, g *apitest.Gateway, bodies ...string) {
	t.Helper()
	var messages []string
	for _, body := range bodies {
		messages = append(messages, fmt.Sprintf(`{"body": %q, "type": %[1]q, "group_id": %q}`, body, strings.TrimPrefix(body[:1], "x")))
	}
	g.Send(t, "queues/q", messages...)
}

// following is a receive's body for one who holds these messages.
func following(held []apitest.Message, fields string) string {
	receipts, _ := json.Marshal(apitest.Receipts(held))
	return fmt.Sprintf(`{"follow": %s, %s}`, receipts, fields)
}

func TestABatchHoldsSeveralOfAGroup(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	sendGrouped(t, a, "a1", "b1", "x1", "a2", "a3", "a4", "b2", "c1")
	held := a.Receive(t, "queues/q", `{"max": 6, "max_per_group": 3}`)
	wantBodiesInOrder(t, held, "a1", "a2", "a3", "b1", "b2", "x1")
	wantHandedOut(t, b, "queues/q", "c1")
	a.Ack(t, apitest.Receipts(held[:2])...)
	wantHandedOut(t, b, "queues/q") // a3 is still out
	a.Ack(t, held[2].Receipt)
	wantHandedOut(t, b, "queues/q", "a4")
}

func TestATransactionTakesItsGroupsInSendOrder(t *testing.T) {
	t.Parallel()
	for _, selector := range []string{"", "JMSType <> 'x0'"} {
		a, b, _ := startTwins(t)
		a.Put(t, "queues/q", nil)
		want := []string{"a1", "b1", "a2", "x1", "b2", "a3"}
		if sendGrouped(t, a, want[0]); selector != "" {
			sendGrouped(t, a, "x0")
		}
		sendGrouped(t, a, want[1:]...)
		var held []apitest.Message
		for i := range want {
			held = append(held, []*apitest.Gateway{a, b}[i%2].Receive(t, "queues/q", following(held, fmt.Sprintf(`"selector": %q`, selector)))...)
		}
		wantBodiesInOrder(t, held, want...)

		waiting := postLater(t, b, "queues/q/receive", following(held, fmt.Sprintf(`"selector": %q, "consumer": "w", %s`, selector, waitLong)))
		apitest.Eventually(t, func() bool { c := a.Consumers(t, "queues/q"); return c[len(c)-1].Label == "w" }, "the consumer to wait")
		sendGrouped(t, a, "b3")
		wantBodiesInOrder(t, apitest.Decode[apitest.Batch](t, waiting().OK(t).Body).Messages, "b3")
	}
}

func TestNothingPassesAFollowerThatMustWait(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t))
	g.Put(t, "queues/q", `{"group_on_dead": "block"}`)
	sendGrouped(t, g, "a1", "a2", "a3", "b1")
	g.Send(t, "queues/q", `{"body": "delayed", "group_id": "b", "delay_ms": 3600000}`)
	sendGrouped(t, g, "b3", "c1", "c2", "c3")
	const terms = `"max": 10, "max_per_group": 2, "selector": "JMSType IS NULL OR JMSType <> 'a2'"`
	held := g.Receive(t, "queues/q", "{"+terms+"}")
	wantBodiesInOrder(t, held, "a1", "b1", "c1", "c2")
	g.Nack(t, `"dead_letter": true`, held[3].Receipt)
	wantBodiesInOrder(t, g.Receive(t, "queues/q", following(held, terms)))
	wantBodiesInOrder(t, g.Receive(t, "queues/q", following(held, `"max": 10, "max_per_group": 5`)), "a2", "a3")
}

func TestAFailureReturnsTheLaterMessagesOfItsGroup(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fail  func(*testing.T, *apitest.Gateway, []string)
		again []string
		count int
	}{
		"the head":       {func(t *testing.T, g *apitest.Gateway, r []string) { g.Nack(t, `"delay_ms": 0`, r[0]) }, []string{"a1", "a2", "a3", "a4"}, 2},
		"all":            {func(t *testing.T, g *apitest.Gateway, r []string) { g.Nack(t, `"delay_ms": 50`, r...) }, []string{"a1", "a2", "a3", "a4"}, 2},
		"a release":      {func(t *testing.T, g *apitest.Gateway, r []string) { g.Nack(t, `"release": true`, r[0]) }, []string{"a1", "a2", "a3", "a4"}, 1},
		"a dead letter":  {func(t *testing.T, g *apitest.Gateway, r []string) { g.Nack(t, `"dead_letter": true`, r[0]) }, []string{"a2", "a3", "a4"}, 2},
		"a lapsed lease": {func(t *testing.T, g *apitest.Gateway, r []string) { g.Settle(t, "extend", `"lease_ms": 100`, r[0]) }, []string{"a1", "a2", "a3", "a4"}, 2},
		"a follower": {func(t *testing.T, g *apitest.Gateway, r []string) {
			g.Nack(t, `"delay_ms": 0`, r[1])
			wantHandedOut(t, g, "queues/q")
			g.Ack(t, r[0])
		}, []string{"a2", "a3", "a4"}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := apitest.Start(t, pgtest.Database(t))
			g.Put(t, "queues/q", nil)
			sendGrouped(t, g, "a1", "a2", "a3", "a4")
			c.fail(t, g, apitest.Receipts(g.Receive(t, "queues/q", `{"max": 3, "max_per_group": 3}`)))
			var again []apitest.Message
			for len(again) < len(c.again) { // a follower may have a retry of its own to wait for
				again = append(again, g.Receive(t, "queues/q", following(again, `"max": 10, "max_per_group": 10, `+waitLong))...)
			}
			if wantBodiesInOrder(t, again, c.again...); again[1].DeliveryCount != c.count {
				t.Errorf("%s is on delivery %d, want %d", again[1].Text(), again[1].DeliveryCount, c.count)
			}
		})
	}
}

func TestAGroupHasNoHeadWhileALockedFollowerIsOut(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	g := apitest.Start(t, database)
	g.Put(t, "queues/q", nil)
	sendGrouped(t, g, "a1", "a2", "a3")
	held := g.Receive(t, "queues/q", `{"max": 2, "max_per_group": 2}`)
	tx := beginWith(t, database, `SELECT postern.ack($1)`, held[1].Receipt)
	g.Nack(t, `"delay_ms": 0`, held[0].Receipt)
	endTransaction(t, tx, false)
	wantHandedOut(t, g, "queues/q")
	g.Nack(t, `"delay_ms": 0`, held[1].Receipt)
	wantBodiesInOrder(t, g.Receive(t, "queues/q", `{"max": 10, "max_per_group": 10}`), "a1", "a2", "a3")
}

// Consumers take, follow, ack and fail at random. Whatever one is given must be the next that its group has not finished.
func TestFollowersKeepTheirGroupsOrder(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", `{"max_deliveries": 0, "lease_ms": 3600000}`)
	const groups, depth = 4, 40
	for n := range depth {
		sendGrouped(t, a, fmt.Sprint("a", n), fmt.Sprint("b", n), fmt.Sprint("c", n), fmt.Sprint("d", n))
	}
	random := rand.New(rand.NewPCG(16, 1))
	var consumers [3][]apitest.Message
	next, holder := map[string]int{}, map[string]int{}
	for acked := 0; acked < groups*depth; {
		g, n := []*apitest.Gateway{a, b}[random.IntN(2)], random.IntN(len(consumers))
		held := consumers[n]
		switch choice := random.IntN(4); {
		case choice < 2 || len(held) == 0:
			for _, m := range g.Receive(t, "queues/q", following(held, fmt.Sprintf(`"max": %d, "max_per_group": %d`, 1+random.IntN(6), 1+random.IntN(4)))) {
				if m.Text() != fmt.Sprint(m.GroupID, next[m.GroupID]) || (holder[m.GroupID] != 0 && holder[m.GroupID] != n+1) {
					t.Fatalf("consumer %d got %s; the next are %v, and the holders %v", n+1, m.Text(), next, holder)
				}
				next[m.GroupID]++
				holder[m.GroupID], consumers[n] = n+1, append(consumers[n], m)
			}
		default:
			done := random.IntN(len(held) + 1)
			g.Nack(t, []string{`"delay_ms": 0`, `"release": true`}[choice%2], apitest.Receipts(held[done:])...)
			g.Ack(t, apitest.Receipts(held[:done])...)
			for i, m := range held {
				if holder[m.GroupID] = 0; i >= done {
					next[m.GroupID]--
				}
			}
			acked, consumers[n] = acked+done, nil
		}
	}
	a.AwaitCounts(t, "queues/q", core.Counts{})
}

func TestFollowPassesNeitherALostResponseNorAnUrgentMessage(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t))
	g.Put(t, "queues/q", nil)
	sendGrouped(t, g, "a1", "a2", "a3")
	head := g.Receive(t, "queues/q", nil)
	lost := g.Receive(t, "queues/q", following(head, `"max": 1`))
	wantBodiesInOrder(t, g.Receive(t, "queues/q", following(head, `"max": 1`)))
	g.Send(t, "queues/q", `{"body": "urgent", "priority": 9}`)
	wantBodiesInOrder(t, g.Receive(t, "queues/q", following(lost, `"max": 1`)), "urgent")
	wantBodiesInOrder(t, g.Receive(t, "queues/q", following(lost, `"max": 1`)), "a3")
}

func TestAPoisonHeadKillsNoFollower(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	g := apitest.Start(t, database)
	g.Put(t, "queues/q", `{"max_deliveries": 2}`)
	sendGrouped(t, g, "a1", "a2", "a3")
	const all = `"max": 10, "max_per_group": 10`
	for range 2 {
		worker := g.Connect(t)
		held := g.Receive(t, "queues/q", with(worker, all))
		wantBodiesInOrder(t, held, "a1", "a2", "a3")
		g.Delete(t, "connections/"+worker)
		// If this could lock the parked row, it would hold up every group of the source.
		if _, err := pgtest.Connect(t, database).Exec(t.Context(), `SELECT postern.ack($1)`, held[1].Receipt); err == nil || !strings.Contains(err.Error(), "lease_lost") {
			t.Fatalf("the ack of a follower that has gone back came to %v", err)
		}
	}
	g.Nack(t, `"delay_ms": 0`, apitest.Receipts(g.Receive(t, "queues/q", "{"+all+"}"))...)
	wantBodiesInOrder(t, g.Receive(t, "queues/q", "{"+all+"}"), "a2", "a3")
}
