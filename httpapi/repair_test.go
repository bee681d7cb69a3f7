package httpapi_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

func TestLookingAndMending(t *testing.T) {
	t.Parallel()
	g := start(t)
	const source = "topics/t/subscriptions/s"
	count := func(verb, request, want string) {
		t.Helper()
		equal(t, verb+" "+request, field(t, g.Post(t, source+"/"+verb, request), "count"), want)
	}
	sent := g.Send(t, "topics/t", `{"properties": {"n": 1}}`, `{"properties": {"n": 2}}`, `{"properties": {"n": 3}}`, `{"body": "acked"}`)
	receipts := apitest.Receipts(g.Receive(t, source, `{"max": 4}`))
	g.Nack(t, `"dead_letter": true, "reason": "poison"`, receipts[:3]...)
	g.Ack(t, receipts[3])

	trail := apitest.Decode[apitest.Message](t, g.Get(t, "messages/"+sent[0].ID).Body)
	equal(t, "trail", fmt.Sprint(trail.ID, trail.Deliveries), sent[0].ID+"[{"+source+" dead 1 poison}]")
	equal(t, "browsed", string(g.Browse(t, source, "state=dead&selector=n%3E2&typed=true")[0].Properties), `{"n":{"long":"3"}}`)
	g.Get(t, source+"/stats")

	count("redrive", `{"dry_run": true}`, "3")
	count("redrive", `{"ids": []}`, "0")
	count("redrive", `{"ids": ["`+sent[0].ID+`"]}`, "1")
	count("redrive", `{"selector": "n = 2", "to": "queues/q"}`, "1")
	equal(t, "moved", g.Counts(t, "queues/q"), core.Counts{Ready: 1})
	count("purge", `{"ids": []}`, "0")
	count("purge", `{"all": true, "dry_run": true}`, "2")
	count("purge", `{"all": true, "state": "dead"}`, "1")
	count("replay", `{"until": "2001-01-01T00:00:00Z"}`, "0")
	count("replay", `{"since": "2001-01-01T00:00:00+09:00", "selector": "n IS NULL"}`, "1")
	equal(t, "left", g.Counts(t, source), core.Counts{Ready: 2})

	g.Do(t, "DELETE", "messages/"+sent[0].ID, nil).Want(t, http.StatusNoContent)
	g.Do(t, "GET", "messages/"+sent[0].ID, nil).Problem(t, 404, core.NotFound)
}

func TestCheckSelector(t *testing.T) {
	t.Parallel()
	g := start(t)
	for request, want := range map[string]string{
		`{"selector": "qty > 1 AND JMSType = 'order'", "message": {"type": "order", "properties": {"qty": 2}}}`: "true",
		`{"selector": "qty > 2", "message": {"properties": {"qty": 2}}}`:                                        "false",
		`{"selector": "JMSPriority = 4"}`:                                                                       "true",
	} {
		equal(t, request, field(t, g.Post(t, "selectors/check", request), "matches"), want)
	}
	equal(t, "position", g.Do(t, "POST", "selectors/check", `{"selector": "é != 1"}`).Problem(t, 422, core.InvalidSelector).Position, 3)
}

func TestARepairIsHeldToItsDryRun(t *testing.T) {
	t.Parallel()
	g := start(t)
	for verb, fields := range map[string]string{
		"purge": `"state": "dead", "all": true`, "redrive": `"selector": "true"`, "move": `"state": "dead", "all": true, "to": "queues/q"`,
	} {
		source := "queues/" + verb
		g.Put(t, source, nil)
		ids := g.SendText(t, source, "a", "b", "c", "d", "e")
		receipts := apitest.Receipts(g.Receive(t, source, `{"max": 5}`))
		kill := func(receipts ...string) { g.Nack(t, `"dead_letter": true`, receipts...) }
		count := func() string { return string(g.Post(t, source+"/"+verb, `{`+fields+`, "dry_run": true}`).Body) }
		run := func(counted string) *apitest.Response {
			return g.Do(t, "POST", source+"/"+verb, `{`+fields+`, "counted": `+counted+`}`)
		}
		none := count()
		kill(receipts[1:3]...)
		run(none).Problem(t, 409, core.Conflict, "counted 0", "now 2")
		two := count()
		kill(receipts[0])
		run(two).Problem(t, 409, core.Conflict, "counted 2", "now 3")
		three := count()
		// One that was counted leaves, and one that was not takes its place.
		g.Post(t, source+"/redrive", map[string]any{"ids": []string{ids[1].ID}})
		swapped := count()
		run(three).Problem(t, 409, core.Conflict, "counted 3", "now 2")
		back := g.Take(t, source).Receipt
		g.Post(t, source+"/redrive", map[string]any{"ids": []string{ids[0].ID}})
		kill(back)
		run(swapped).Problem(t, 409, core.Conflict, "counted 2", "now 2")
		kill(g.Take(t, source).Receipt)
		kill(receipts[3:]...)
		run(`{"count": 5, "last_id": "5"}`).Problem(t, 422, core.Invalid, "last_id")
		equal(t, verb, field(t, run(three), "count"), "3")
		equal(t, "left by "+verb, fmt.Sprint(apitest.Texts(g.Browse(t, source, "state=dead"))), "[d e]")
	}
	moved := g.Browse(t, "queues/q", "")[0].ID
	equal(t, "the copy of a copy's original", g.Trail(t, g.Trail(t, moved).CopyOf).Deliveries[0].Copy.ID, moved)
}

func TestACountedRepairGoesOnIfConsumersHaveTakenSome(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.SendText(t, "queues/q", "a", "b", "c")
	const ready = `"state": "ready", "all": true`
	counted := string(g.Post(t, "queues/q/purge", `{`+ready+`, "dry_run": true}`).Body)
	g.Take(t, "queues/q")
	g.SendText(t, "queues/q", "d")
	equal(t, "purged", field(t, g.Post(t, "queues/q/purge", `{`+ready+`, "counted": `+counted+`}`), "count"), "2")

	counted = string(g.Post(t, "queues/q/replay", `{"dry_run": true}`).Body)
	g.Post(t, "queues/q/purge", `{`+ready+`}`)
	g.Post(t, "queues/q/replay", `{"counted": `+counted+`}`)
	equal(t, "replayed", fmt.Sprint(apitest.Texts(g.Browse(t, "queues/q", ""))), "[b c]")
}
