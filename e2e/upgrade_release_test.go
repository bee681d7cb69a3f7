package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

// upgradeCheck checks, through an upgraded gateway, what was stored through the release.
type upgradeCheck func(t *testing.T, g *apitest.Client)

const forAnHour = `{"max": 100, "wait_ms": 60000, "lease_ms": 3600000}`

func TestUpgradeFromTheRelease(t *testing.T) {
	t.Parallel()
	database := pgtest.EmptyDatabase(t)
	release, old, known := startReleaseWithKeys(t, database)
	conn := pgtest.Connect(t, database)
	checks := map[string]upgradeCheck{
		"receipts":         storeOpenReceipts(t, old, conn),
		"tickets":          storeTickets(t, old),
		"dups_ok ids":      storeDupsOKStream(t, old),
		"live event ids":   storeLiveStream(t, old, database),
		"idempotency keys": storeIdempotencyKeys(t, old),
		"browse cursors":   storeBrowseCursors(t, old),
		"quotas":           storeQuotas(t, old),
		"blocked groups":   storeBlockedGroup(t, old),
		"plugins":          storePluginQueue(t, old),
		"grants":           storeGrants(t, old, conn),
	}
	known.recordAnswers(t, old, storeEveryState(t, old, known))
	wantSameViews := storeOwnViews(t, conn)
	release.Kill()

	g := serve(t, database, pushToLoopback).As(known.Admin)
	// These two compare whole lists, so they go before anything is changed.
	t.Run("views", func(t *testing.T) { wantSameViews(t, g) })
	t.Run("every state", func(t *testing.T) { wantEveryStateKept(t, g, database, *known) })
	for name, check := range checks {
		t.Run(name, func(t *testing.T) { check(t, g) })
	}
}

// Timers that the release set, and work that SQL left for a gateway while none ran, fall to the new gateway.
func TestUpgradeFinishesWhatTheReleaseLeft(t *testing.T) {
	t.Parallel()
	database := pgtest.EmptyDatabase(t)
	release := gatewaytest.StartRelease(t, database)
	old, conn := apitest.NewClient(t, release.URL), pgtest.Connect(t, database)
	for _, queue := range []string{"groups", "lapsing", "retrying", "scheduled", "letters"} {
		old.Put(t, "queues/"+queue, nil)
	}
	old.Put(t, "queues/expiring", `{"dead_letter_to": "queues/letters", "dead_letter_expired": true}`)
	old.Send(t, "queues/groups", `{"body": "a1", "group_id": "a"}`, `{"body": "a2", "group_id": "a"}`)
	head := old.Receive(t, "queues/groups", forAnHour)[0]
	old.SendText(t, "queues/lapsing", "lapsing")
	old.SendText(t, "queues/retrying", "retrying")
	old.Nack(t, `"delay_ms": 1000`, old.Take(t, "queues/retrying").Receipt)
	wantBodiesInOrder(t, old.Receive(t, "queues/lapsing", `{"lease_ms": 1000}`), "lapsing")
	old.Send(t, "queues/scheduled", `{"body": "scheduled", "delay_ms": 1000}`)
	old.Send(t, "queues/expiring", `{"body": "expiring", "ttl_ms": 1000}`)
	release.Kill()
	sqlExec(t, conn, `SELECT postern.ack($1)`, head.Receipt)
	sqlSend(t, conn, "queues/groups", `{"body": "b1", "group_id": "b"}`)

	g := serve(t, database)
	g.AwaitCounts(t, "queues/groups", core.Counts{Ready: 2})
	heads := []string{g.Take(t, "queues/groups").Text(), g.Take(t, "queues/groups").Text()}
	if slices.Sort(heads); !slices.Equal(heads, []string{"a2", "b1"}) {
		t.Errorf("the groups' heads are %q, want a2 and b1", heads)
	}
	for _, want := range []struct {
		queue, body string
		count       int
	}{{"lapsing", "lapsing", 2}, {"retrying", "retrying", 2}, {"scheduled", "scheduled", 1}, {"letters", "expiring", 1}} {
		if got := g.Take(t, "queues/"+want.queue); got.Text() != want.body || got.DeliveryCount != want.count {
			t.Errorf("got %s with the delivery count %d, want %+v", got.Body, got.DeliveryCount, want)
		}
	}
}

func storeOpenReceipts(t *testing.T, old *apitest.Client, conn *pgx.Conn) upgradeCheck {
	const queue = "queues/receipts"
	old.Put(t, queue, nil)
	old.SendText(t, queue, "stale")
	stale := old.Take(t, queue).Receipt
	old.Nack(t, `"delay_ms": 0`, stale)
	old.SendText(t, queue, "acked", "http", "sql", "nacked", "extended", "transacted")
	old.AwaitCounts(t, queue, core.Counts{Ready: 7})
	receipts := map[string]string{}
	for _, m := range old.Receive(t, queue, forAnHour) {
		receipts[m.Text()] = m.Receipt
	}
	old.Ack(t, receipts["acked"])

	return func(t *testing.T, g *apitest.Client) {
		const ack = `SELECT postern.ack($1)`
		wantUnsettled(t, g.Settle(t, "ack", "", stale), core.LeaseLost)
		wantSQLState(t, conn, "PT409", ack, stale)
		g.Ack(t, receipts["http"], receipts["stale"])
		sqlExec(t, conn, ack, receipts["sql"])
		for _, done := range []string{"acked", "http", "sql"} {
			wantUnsettled(t, g.Settle(t, "ack", "", receipts[done]), core.Gone)
			if text := wantSQLState(t, conn, "PT409", ack, receipts[done]); !strings.Contains(text, "gone") {
				t.Errorf("a second postern.ack of %q says %q, want gone", done, text)
			}
		}
		if got := g.Settle(t, "extend", `"lease_ms": 3600000`, receipts["extended"]); got.Settled != 1 {
			t.Errorf("extend answered %+v", got)
		}
		g.Nack(t, `"delay_ms": 0`, receipts["nacked"])
		g.Post(t, "transactions", ackAndSend(receipts["transacted"], queue, `{"body": "result"}`))
		g.AwaitCounts(t, queue, core.Counts{Ready: 2, Leased: 1})
		wantBodiesInOrder(t, g.Receive(t, queue, forAnHour), "nacked", "result")
		g.Ack(t, receipts["extended"])
	}
}

func storeTickets(t *testing.T, old *apitest.Client) upgradeCheck {
	const queue, topic = "queues/ticketed", "topics/ticketed"
	ticketFor := func(path string) string {
		return newTicket(t, old, map[string]string{"path": path, "selector": "n = 1"})
	}
	old.Put(t, queue, nil)
	old.Put(t, topic, nil)
	old.SendText(t, queue, "leased")
	leased := old.Receive(t, queue, forAnHour)[0].Receipt
	old.Send(t, queue, `{"body": "hidden"}`, `{"body": "shown", "properties": {"n": 1}}`)
	early := old.Stream(t, topic+"/stream")
	early.Close()
	old.Send(t, topic, `{"body": "before the ticket", "properties": {"n": 1}}`)
	queueURL, topicURL := ticketFor(queue), ticketFor(topic)
	old.Send(t, topic, `{"body": "hidden"}`, `{"body": "after the ticket", "properties": {"n": 1}}`)

	return func(t *testing.T, g *apitest.Client) {
		page := apitest.NewClient(t, g.URL) // it has no key
		shown := page.Stream(t, queueURL).Messages(t, 1)
		wantBodiesInOrder(t, shown, "shown")
		_, query, _ := strings.Cut(queueURL, "?")
		if got := page.Settle(t, "ack?"+query, "", leased, shown[0].Receipt); got.Settled != 2 {
			t.Errorf("an ack with the ticket answered %+v", got)
		}
		// A ticket resumes from no earlier than its making, which is a gap for this id.
		live := page.Stream(t, topicURL, "Last-Event-ID", early.LastID)
		event := live.Next(t)
		if event.Name == "gap" {
			event = live.Expect(t, "")
		}
		wantBodiesInOrder(t, []apitest.Message{apitest.Decode[apitest.Message](t, event.Data)}, "after the ticket")
	}
}

func storeDupsOKStream(t *testing.T, old *apitest.Client) upgradeCheck {
	const queue = "queues/dups-ok"
	const path = queue + "/stream?ack_mode=dups_ok&prefetch=3&lease_ms=3600000"
	old.Put(t, queue, nil)
	old.SendText(t, queue, "1", "2", "3", "4")
	stream := old.Stream(t, path)
	stream.Message(t)
	afterFirst := stream.LastID
	stream.Messages(t, 2)
	stream.End(t)

	// The id acks the first message, and releases the two after it.
	return func(t *testing.T, g *apitest.Client) {
		resumed := g.Stream(t, path, "Last-Event-ID", afterFirst)
		wantBodiesInOrder(t, resumed.Messages(t, 3), "2", "3", "4")
		resumed.End(t)
		g.Stream(t, path, "Last-Event-ID", resumed.LastID)
		g.AwaitCounts(t, queue, core.Counts{})
	}
}

func storeLiveStream(t *testing.T, old *apitest.Client, database string) upgradeCheck {
	const topic = "topics/live"
	old.Put(t, topic, `{`+lasting+`}`)
	stream := old.Stream(t, topic+"/stream")
	atStart := stream.LastID
	// This message has the lowest id, and commits after the listener has passed it.
	late := beginWith(t, database, sendInSQL, topic, `{"body": "late"}`)
	old.SendText(t, topic, "1", "2")
	stream.Message(t)
	withinBatch := stream.LastID
	stream.Message(t)
	afterBatch := stream.LastID
	stream.Close()
	endTransaction(t, late, true)
	old.SendText(t, topic, "3")

	return func(t *testing.T, g *apitest.Client) {
		g.SendText(t, topic, "new")
		for id, want := range map[string][]string{
			atStart:     {"1", "2", "3", "new"},
			withinBatch: {"2", "3", "new"},
			afterBatch:  {"3", "new"},
		} {
			// The late message comes once, anywhere among the others.
			got := g.Stream(t, topic+"/stream", "Last-Event-ID", id).Messages(t, len(want)+1)
			wantBodiesInOrder(t, slices.DeleteFunc(got, func(m apitest.Message) bool { return m.Text() == "late" }), want...)
		}
	}
}

func storeIdempotencyKeys(t *testing.T, old *apitest.Client) upgradeCheck {
	const queue = "queues/keyed"
	old.Put(t, queue, `{`+lasting+`}`)
	first := old.Send(t, queue, `{"body": "job", "dedup_id": "job"}`)[0]
	requests := map[string]string{
		queue + "/send": `{"messages": [{"body": "a"}, {"dedup_id": "job"}, {"body": "b", "properties": {"n": 1}}]}`,
		"transactions":  ackAndSend(old.Receive(t, queue, forAnHour)[0].Receipt, queue, `{"body": "result"}`),
	}
	answers := map[string][]byte{}
	for path, request := range requests {
		answers[path] = old.Post(t, path, request, "Idempotency-Key", path).Body
	}

	return func(t *testing.T, g *apitest.Client) {
		for path, request := range requests {
			if again := g.Post(t, path, request, "Idempotency-Key", path); !equalJSON(t, again.Body, answers[path]) {
				t.Errorf("%s, and the first time %s", again, answers[path])
			}
		}
		g.Do(t, http.MethodPost, queue+"/send", `{"messages": [{"body": "other"}]}`, "Idempotency-Key", queue+"/send").
			Problem(t, http.StatusUnprocessableEntity, core.Invalid)
		if again := g.Send(t, queue, `{"dedup_id": "job"}`)[0]; !again.Duplicate || again.ID != first.ID {
			t.Errorf("a repeated dedup_id answered %+v, and the first time %+v", again, first)
		}
		if got := g.Counts(t, queue); got != (core.Counts{Ready: 3}) {
			t.Errorf("the counts are %+v, want 3 ready", got)
		}
	}
}

func storeBrowseCursors(t *testing.T, old *apitest.Client) upgradeCheck {
	const queue = "queues/browsed"
	old.Put(t, queue, nil)
	old.Send(t, queue, messageList(6, `{"body": "taken %d"}`))
	old.Nack(t, `"dead_letter": true`, apitest.Receipts(old.Receive(t, queue, forAnHour))[:3]...)
	old.Send(t, queue, messageList(3, `{"body": "ready %[1]d", "priority": %[1]d}`), messageList(3, `{"body": "scheduled %d", "delay_ms": 3600000}`))
	secondPages := map[string][]string{}
	for _, state := range []string{"ready", "scheduled", "leased", "dead"} {
		next := apitest.Decode[apitest.Page[apitest.Message]](t, old.Get(t, queue+"/messages?limit=1&state="+state).Body).Next
		query := "state=" + state + "&after=" + next
		if secondPages[query] = apitest.Texts(old.Browse(t, queue, query)); len(secondPages[query]) != 2 {
			t.Fatalf("%s gave %q, want two messages", query, secondPages[query])
		}
	}

	return func(t *testing.T, g *apitest.Client) {
		for query, want := range secondPages {
			wantBodiesInOrder(t, g.Browse(t, queue, query), want...)
		}
	}
}

func storeQuotas(t *testing.T, old *apitest.Client) upgradeCheck {
	quotas := map[string]string{"queues/few": `{"max_messages": 2}`, "queues/small": `{"max_bytes": 20}`}
	for queue, quota := range quotas {
		old.Put(t, queue, nil)
		old.SendText(t, queue, "ten bytes!", "ten bytes!")
		old.Put(t, queue, quota)
	}

	return func(t *testing.T, g *apitest.Client) {
		for queue := range quotas {
			send := func() *apitest.Response {
				return g.Do(t, http.MethodPost, queue+"/send", `{"messages": [{"body": "ten bytes!"}]}`)
			}
			send().Problem(t, http.StatusTooManyRequests, core.QuotaExceeded)
			g.Ack(t, g.Take(t, queue).Receipt)
			apitest.Eventually(t, func() bool { return send().Status/100 == 2 }, "%s to accept a message once it has room", queue)
		}
	}
}

func storeBlockedGroup(t *testing.T, old *apitest.Client) upgradeCheck {
	const queue = "queues/blocked"
	old.Put(t, queue, `{"group_on_dead": "block"}`)
	old.Send(t, queue, messageList(2, `{"body": "a%d", "group_id": "a"}`))
	old.Nack(t, `"dead_letter": true`, old.Take(t, queue).Receipt)

	return func(t *testing.T, g *apitest.Client) {
		g.Send(t, queue, `{"body": "a2", "group_id": "a"}`, `{"body": "b0", "group_id": "b"}`)
		wantBodiesInOrder(t, g.Receive(t, queue, forAnHour), "b0")
		g.Post(t, queue+"/redrive", nil)
		for _, body := range []string{"a0", "a1", "a2"} {
			got := g.Receive(t, queue, forAnHour)
			wantBodiesInOrder(t, got, body)
			g.Ack(t, got[0].Receipt)
		}
	}
}

func storePluginQueue(t *testing.T, old *apitest.Client) upgradeCheck {
	const queue = "queues/filtered"
	old.Put(t, "plugins/in-use", plugintest.Guest(t, plugintest.KeepEndingInY), "Content-Type", "application/wasm")
	old.Put(t, queue, `{"plugins": [{"name": "in-use"}]}`)
	old.SendText(t, queue, "Peru", "Italy")

	return func(t *testing.T, g *apitest.Client) {
		g.Do(t, http.MethodDelete, "plugins/in-use", nil).Problem(t, http.StatusConflict, core.Conflict)
		wantBodiesInOrder(t, g.Receive(t, queue, forAnHour), "Italy")
	}
}

// storeGrants makes the roles of docs/sql.md, and a function of the user's own that depends on postern.send.
func storeGrants(t *testing.T, old *apitest.Client, conn *pgx.Conn) upgradeCheck {
	const queue = "queues/granted"
	old.Put(t, queue, nil)
	// Roles belong to the whole server, which other tests share.
	reporter, sender := conn.Config().Database+"_reporter", conn.Config().Database+"_sender"
	sqlExec(t, conn, fmt.Sprintf(`
		CREATE ROLE %[1]s;
		CREATE ROLE %[2]s;
		GRANT USAGE ON SCHEMA postern TO %[1]s, %[2]s;
		GRANT SELECT ON ALL TABLES IN SCHEMA postern TO %[1]s;
		GRANT EXECUTE ON FUNCTION postern.send, postern.ack TO %[2]s;
		CREATE FUNCTION public.send_granted(message json) RETURNS text SECURITY DEFINER RETURN postern.send('%[3]s', message)`,
		reporter, sender, queue))

	return func(t *testing.T, g *apitest.Client) {
		const denied = "42501"
		defer sqlExec(t, conn, `RESET ROLE`)
		sqlExec(t, conn, `SET ROLE `+sender)
		sqlSend(t, conn, queue, `{"body": "direct"}`)
		got := g.Take(t, queue)
		if got.Text() != "direct" || got.Sender != sender {
			t.Errorf("got %s from %q, want direct from %q", got.Body, got.Sender, sender)
		}
		sqlExec(t, conn, `SELECT postern.ack($1)`, got.Receipt)
		wantSQLState(t, conn, denied, `SELECT FROM postern.messages`)

		sqlExec(t, conn, `SET ROLE `+reporter)
		readEveryView(t, conn)
		wantSQLState(t, conn, denied, sendInSQL, queue, `{}`)
		wantSQLState(t, conn, denied, `SELECT postern.ack($1)`, got.Receipt)
		sqlExec(t, conn, `SELECT public.send_granted('{"body": "wrapped"}')`)
		wantBodiesInOrder(t, g.Receive(t, queue, forAnHour), "wrapped")
	}
}

// storeOwnViews puts a user's view on top of each of Postern's. They must outlive the upgrade and give the same rows.
func storeOwnViews(t *testing.T, conn *pgx.Conn) upgradeCheck {
	rowsOf := func(t *testing.T, view string) []string {
		rows, _ := conn.Query(t.Context(), `SELECT v::text FROM `+view+` v ORDER BY 1`)
		texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil || len(texts) == 0 {
			t.Fatalf("%s has %d rows: %v", view, len(texts), err)
		}
		return texts
	}
	before := map[string][]string{}
	for _, name := range []string{"messages", "deliveries", "failures", "backlog"} {
		view := "public.my_" + name
		sqlExec(t, conn, `CREATE VIEW `+view+` AS SELECT * FROM postern.`+name)
		before[view] = rowsOf(t, view)
	}

	return func(t *testing.T, _ *apitest.Client) {
		for view, want := range before {
			if got := rowsOf(t, view); !slices.Equal(got, want) {
				t.Errorf("%s had %d rows and has %d. It lost\n%s\nand gained\n%s", view, len(want), len(got), linesOnlyIn(want, got), linesOnlyIn(got, want))
			}
		}
	}
}

func linesOnlyIn(these, others []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(these), func(line string) bool { return slices.Contains(others, line) }), "\n")
}
