package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func wantHint(t *testing.T, r *apitest.Response, words string) {
	t.Helper()
	if got := r.Header.Get(core.WarningHeader); !strings.Contains(got, words) || (got == "") != (words == "") {
		t.Errorf("%s, and the warning %s; want %q", r, got, words)
	}
}

func TestAMoveKeepsOrderGroupsAndTimesAndLeavesLeases(t *testing.T) {
	t.Parallel()
	g, conn, _ := startWithSQL(t)
	ids := fillEveryState(t, g, "queues/from")
	g.Put(t, "queues/to", `{"default_ttl_ms": 1}`)
	g.Send(t, "queues/from", `{"body": "mortal", "ttl_ms": 600000}`)
	due := g.Browse(t, "queues/from", "state=scheduled")

	wantMended(t, g, "queues/from/move", `"to": "queues/to", "ids": ["`+ids["leased"]+`", "`+ids["dead"]+`"]`, 0)
	wantMended(t, g, "queues/from/move", `"to": "queues/to", "state": "waiting", "all": true`, 7)
	g.AwaitCounts(t, "queues/from", core.Counts{Leased: 2, Dead: 1})
	wantSQLRows(t, conn, `SELECT body_text, expires_at IS NOT NULL FROM postern.messages WHERE destination = 'queues/to' ORDER BY id`,
		"(retrying,f)", "(parked,f)", `("parked and delayed",f)`, "(delayed,f)", "(ready,f)", "(urgent,f)", "(mortal,t)")
	moved := g.Browse(t, "queues/to", "state=scheduled")
	if !slices.EqualFunc(moved, due, func(a, b apitest.Message) bool {
		return a.Text() == b.Text() && a.DueAt.Equal(b.DueAt) && !a.DueAt.IsZero()
	}) {
		t.Errorf("these are scheduled: %+v, want %+v", moved, due)
	}
	wantHandedOut(t, g, "queues/to", "urgent", "parked", "ready", "mortal")

	wantMended(t, g, "queues/from/move", `"to": "queues/to", "state": "dead", "selector": "name = 'dead'"`, 1)
	copied := g.Take(t, "queues/to")
	if d := g.Trail(t, ids["dead"]).Deliveries[0]; d.State != core.Forwarded || *d.Copy != (core.Copy{ID: copied.ID, Destination: "queues/to"}) {
		t.Errorf("the original's delivery is %+v", d)
	}
	wantSQLRows(t, conn, `SELECT copy_id, copy_destination FROM postern.deliveries WHERE message_id = '`+ids["dead"]+`'`, "("+copied.ID+",queues/to)")

	g.Send(t, "queues/to", `{"delay_ms": 600000, "ttl_ms": 0}`)
	wantHint(t, g.Post(t, "queues/to/move", `{"to": "queues/from", "all": true}`), "5 leased messages stay")
	g.Put(t, "topics/empty", nil)
	for body, words := range map[string]string{
		`{"to": "queues/from", "all": true}`: "itself", `{"to": "work", "all": true}`: "origin", `{"to": "queues/to", "selector": " "}`: "exactly one",
		`{"to": "queues/to", "all": true, "state": "leased"}`: "state", `{"to": "topics/empty", "all": true}`: "no subscription",
	} {
		g.Do(t, http.MethodPost, "queues/from/move", body).Problem(t, 422, core.Invalid, words)
	}
	g.Do(t, http.MethodPost, "queues/from/move", `{"to": "queues/none", "all": true}`).Problem(t, 404, core.NotFound, "queues/none")
}

func TestDeadLettersReturnToTheirOriginsAlone(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	g.Put(t, "queues/dlq", nil)
	g.Put(t, "topics/t", nil)
	const failing, other = "topics/t/subscriptions/failing", "topics/t/subscriptions/other"
	kill := func(source string) {
		g.Nack(t, `"dead_letter": true, "reason": "poison"`, g.Take(t, source).Receipt)
	}
	g.Put(t, other, nil)
	for _, source := range []string{failing, "queues/q2", "queues/gone"} {
		g.Put(t, source, `{"dead_letter_to": "queues/dlq"}`)
		g.SendText(t, strings.TrimSuffix(source, "/subscriptions/failing"), source)
		kill(source)
	}
	g.Ack(t, g.Take(t, other).Receipt)
	g.Delete(t, "queues/gone")
	g.SendText(t, "queues/dlq", "sent there")
	wantSQLRows(t, conn, `SELECT dead_letter_source, dead_letter_reason FROM postern.messages WHERE destination = 'queues/dlq' ORDER BY id`,
		"("+failing+",poison)", "(queues/q2,poison)", "(queues/gone,poison)", "(,)")
	wantHint(t, g.Post(t, "queues/dlq/redrive", nil), "postern move queues/dlq --to origin --all")
	wantHint(t, g.Post(t, "queues/dlq/redrive", `{"to": "queues/q2"}`), "postern move queues/dlq --to queues/q2 --all")

	wantMended(t, g, "queues/dlq/move", `"to": "origin", "all": true`, 2)
	wantHint(t, g.Post(t, "queues/dlq/move", `{"to": "origin", "all": true}`), "2 stay")
	wantBodiesInOrder(t, g.Browse(t, "queues/q2", ""), "queues/q2")
	wantHint(t, g.Post(t, "queues/q2/redrive", nil), "")
	g.AwaitCounts(t, other, core.Counts{})
	wantMended(t, g, other+"/replay", ``, 1) // the first message, and not the copy
	wantSQLRows(t, conn, `SELECT count(live_tx) FROM postern_store.messages`, "(1)")

	kill(failing)
	g.AwaitCounts(t, "queues/dlq", core.Counts{Ready: 3})
	narrow := g.As(apitest.CreateKey(t, database, "narrow", "manage:queues/dlq", "send:queues/*"))
	narrow.Do(t, http.MethodPost, "queues/dlq/move", `{"to": "origin", "all": true}`).Problem(t, 403, core.Forbidden, "send:topics/t")
}

func TestAMoveOfReadyMessagesTakesThoseThatTheyWaitFor(t *testing.T) {
	t.Parallel()
	g, conn, _ := startWithSQL(t)
	g.Put(t, "queues/to", nil)
	g.Send(t, "queues/q", `{"body": "retrying", "group_id": "g"}`, `{"body": "delayed", "group_id": "g", "delay_ms": 600000}`, `{"body": "ready", "group_id": "g"}`,
		`{"body": "last", "group_id": "g", "delay_ms": 600000}`, `{"body": "alone", "delay_ms": 600000}`)
	g.Nack(t, `"delay_ms": 600000`, g.Take(t, "queues/q").Receipt)
	wantHint(t, g.Post(t, "queues/q/move", `{"to": "queues/to", "all": true}`), "has 2 scheduled messages too")
	wantMended(t, g, "queues/q/move", `"to": "queues/to", "state": "scheduled", "all": true`, 2)
	wantSQLRows(t, conn, `SELECT body_text FROM postern.messages WHERE destination = 'queues/to' ORDER BY id`, "(retrying)", "(delayed)", "(ready)", "(last)", "(alone)")
}

func TestAMoveDoesNotOvertakeALockedMessage(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	g.Put(t, "queues/to", nil)
	g.SendText(t, "queues/q", "a", "b", "c")
	lock := beginWith(t, database, `SELECT FROM postern_store.deliveries WHERE message_id = 2 FOR UPDATE`)
	moved := postLater(t, g, "queues/q/move", `{"to": "queues/to", "all": true}`)
	pgtest.Await(t, conn, `SELECT count(*) > 0 FROM postern.messages WHERE destination = 'queues/to'`)
	endTransaction(t, lock, false)
	moved().OK(t)
	wantBodiesInOrder(t, g.Browse(t, "queues/to", ""), "a", "b", "c")
}

func TestBulkAMoveThroughKillsLosesAndDoublesNothing(t *testing.T) {
	t.Parallel()
	const total = 100_000
	database := pgtest.Database(t)
	bystander, mover, conn := apitest.Start(t, database), gatewaytest.Start(t, database), pgtest.Connect(t, database)
	for _, queue := range []string{"from", "to", "other"} {
		bystander.Put(t, "queues/"+queue, nil)
	}
	for first := 0; first < total; first += 1000 {
		var messages []string
		for n := first; n < first+1000; n++ {
			messages = append(messages, fmt.Sprintf(`{"body": "%d", "priority": %d, "group_id": %q, "delay_ms": %d}`,
				n, n%10, []string{"", fmt.Sprint(n % 500)}[n%2], []int{3_600_000, 0, 0, 0, 0, 0, 0}[n%7]))
		}
		bystander.Send(t, "queues/from", messages...)
	}

	const request = `{"to": "queues/to", "state": "waiting", "all": true}`
	client := apitest.NewClient(t, mover.URL)
	for kill := 1; kill <= 3; kill++ {
		failed := make(chan error)
		go func() {
			_, err := client.Try(t.Context(), http.MethodPost, "queues/from/move", request)
			failed <- err
		}()
		pgtest.Await(t, conn, `SELECT coalesce(sum((detail -> 'count')::integer), 0) >= $1 FROM postern.audit`, kill*15_000)
		bystander.SendText(t, "queues/other", "meanwhile")
		bystander.Ack(t, bystander.Take(t, "queues/other").Receipt)
		if mover.Kill(); <-failed == nil {
			t.Fatal("the move was over before the other queue had been served")
		}
		mover.Restart()
	}
	client.Post(t, "queues/from/move", request)

	bystander.AwaitCounts(t, "queues/from", core.Counts{})
	wantSQLRows(t, conn, `
		WITH m AS (
			SELECT destination, body_text::integer AS n, priority, group_id, deliver_at, row_number() OVER (PARTITION BY destination ORDER BY id) - 1 AS place
			FROM postern.messages WHERE destination <> 'queues/other')
		SELECT count(*), count(*) FILTER (WHERE copies = 2 AND place = n), count(deliver_at)
		FROM (SELECT n, place, deliver_at, count(*) AS copies FROM m GROUP BY n, priority, group_id, deliver_at, place) pairs`, "(100000,100000,14286)")
	wantSQLRows(t, conn, `SELECT ready + scheduled FROM postern.backlog WHERE source = 'queues/to'`, "(100000)")
	wantSQLRows(t, conn, `SELECT sum((detail -> 'count')::integer), count(*) FROM postern.audit WHERE action = 'move'`, "(100000,4)")
	pgtest.Await(t, conn, `SELECT count(*) = 250 FROM postern_store.deliveries WHERE group_key IS NOT NULL AND state <> 'parked'`)
}
