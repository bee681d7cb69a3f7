package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// fillEveryState leaves a queue with messages in each state that the store knows,
// named by their bodies, and returns their ids.
func fillEveryState(t *testing.T, g *apitest.Gateway, queue string) map[string]string {
	t.Helper()
	g.Put(t, queue, `{"lease_ms": 600000}`)
	ids := map[string]string{}
	send := func(body, fields string) {
		ids[body] = g.Send(t, queue, fmt.Sprintf(`{"body": %[1]q, "properties": {"name": %[1]q}%s}`, body, fields))[0].ID
	}
	send("dead", ``)
	g.Nack(t, `"dead_letter": true`, g.Take(t, queue).Receipt)
	send("retrying", ``)
	g.Nack(t, `"delay_ms": 600000`, g.Take(t, queue).Receipt)
	send("head", `, "group_id": "g"`)
	send("leased", ``)
	wantHandedOut(t, g, queue, "head", "leased")
	send("expired", `, "ttl_ms": 1`)
	send("parked", `, "group_id": "g"`)
	send("parked and delayed", `, "group_id": "g", "delay_ms": 600000`)
	send("delayed", `, "delay_ms": 600000`)
	send("ready", ``)
	send("urgent", `, "priority": 9`)
	g.AwaitCounts(t, queue, core.Counts{Ready: 3, Scheduled: 3, Leased: 2, Dead: 1})
	return ids
}

var bodiesByState = map[string][]string{
	"ready":     {"urgent", "ready", "parked"},
	"scheduled": {"retrying", "delayed", "parked and delayed"},
	"leased":    {"head", "leased"},
	"dead":      {"dead"},
}

// browseAllPages follows next to the end, and requires that no page is empty but an only one.
func browseAllPages(t *testing.T, g *apitest.Gateway, source, query string) (all []apitest.Message, pages int) {
	t.Helper()
	for after := ""; ; {
		page := apitest.Decode[apitest.Page[apitest.Message]](t, g.Get(t, source+"/messages?"+query+after).Body)
		if len(page.Items) == 0 && (after != "" || page.Next != "") {
			t.Fatalf("page %d of %s is empty", pages, query)
		}
		if all, pages = append(all, page.Items...), pages+1; page.Next == "" {
			return all, pages
		}
		after = "&after=" + page.Next
	}
}

func TestBrowseShowsEachStatePageByPage(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	ids := fillEveryState(t, a, "queues/q")
	for state, bodies := range bodiesByState {
		all, _ := browseAllPages(t, b, "queues/q", "limit=1&state="+state)
		wantBodiesInOrder(t, all, bodies...)
		for _, m := range all {
			if m.Receipt != "" || m.Source != "queues/q" || m.LeaseExpiresAt.IsZero() == (state == "leased") {
				t.Errorf("a %s message is shown as %+v", state, m)
			}
			for _, form := range []string{"name = '%s'", "name LIKE '%s%%' AND JMSMessageID = '" + m.ID + "'"} {
				wantBodiesInOrder(t, b.Browse(t, "queues/q", "state="+state+"&selector="+url.QueryEscape(fmt.Sprintf(form, m.Text()))), m.Text())
			}
			wantTrail(t, b, ids[m.Text()], apitest.Delivery{Source: "queues/q", State: core.State(state), DeliveryCount: m.DeliveryCount, LastError: m.LastError})
		}
	}
	wantHandedOut(t, b, "queues/q", "urgent", "ready")

	next := apitest.Decode[apitest.Page[apitest.Message]](t, b.Get(t, "queues/q/messages?state=leased&limit=1").Body).Next
	for _, after := range []string{"nonsense", next} {
		b.Do(t, http.MethodGet, "queues/q/messages?after="+after, nil).Problem(t, http.StatusUnprocessableEntity, core.Invalid, "after")
	}
	b.Do(t, http.MethodGet, "queues/typo/messages", nil).Problem(t, http.StatusNotFound, core.NotFound)
}

func TestBrowsePageStopsAtTheAnswerLimit(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t))
	g.Put(t, "queues/q", nil)
	body := make([]byte, 6<<20+1000) // four of them are just over 32 MiB in base64
	for range 4 {
		g.Post(t, "queues/q/messages", body, "Content-Type", "application/octet-stream")
	}
	reserve := func(int, int) error { return nil }
	first, next, err := g.Store.Messages.Browse(t.Context(), "queues/q", core.Ready, nil, "", 100, reserve)
	if err != nil || len(first) != 3 {
		t.Fatalf("the first page has %d messages, and the error %v", len(first), err)
	}
	if rest, next, err := g.Store.Messages.Browse(t.Context(), "queues/q", core.Ready, nil, next, 100, reserve); err != nil || len(rest) != 1 || next != "" {
		t.Errorf("the second page has %d messages, the cursor %q and the error %v", len(rest), next, err)
	}
}

func TestPurgeByStateIDAndSelector(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	fillEveryState(t, a, "queues/states")
	for _, state := range []string{"scheduled", "ready", "dead", "leased"} {
		wantMended(t, b, "queues/states/purge", `"all": true, "state": "`+state+`"`, len(bodiesByState[state]))
		wantBodiesInOrder(t, a.Browse(t, "queues/states", "state="+state))
	}

	ids := fillEveryState(t, a, "queues/q")
	wantMended(t, b, "queues/states/purge", fmt.Sprintf(`"ids": [%q]`, ids["ready"]), 0)
	wantMended(t, b, "queues/q/purge", fmt.Sprintf(`"state": "dead", "ids": [%q]`, ids["ready"]), 0)
	wantMended(t, b, "queues/q/purge", fmt.Sprintf(`"ids": [%q, %q]`, ids["head"], ids["ready"]), 2)
	wantTrail(t, a, ids["ready"], apitest.Delivery{Source: "queues/q", State: core.Purged})
	wantMended(t, b, "queues/q/purge", `"selector": "name LIKE '%delayed' OR name = 'urgent'"`, 3)
	promoted := wantHandedOut(t, a, "queues/q", "parked")[0]
	wantMended(t, b, "queues/q/purge", `"all": true`, 4)
	if got := a.Settle(t, "ack", "", promoted.Receipt); len(got.Failed) != 1 || got.Failed[0].Code != core.LeaseLost {
		t.Errorf("the ack of a purged message answered %+v", got)
	}
	if got := a.Counts(t, "queues/q"); got != (core.Counts{}) {
		t.Errorf("the queue has %+v", got)
	}
}

func TestMendingCoversManyBatchesAndEndsUnderArrivals(t *testing.T) {
	t.Parallel()
	const batches, each = 6, 1000
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", `{"dead_letter_expired": true}`)
	for range batches {
		a.Send(t, "queues/q", messageList(each, `{"body": "%[1]d", "ttl_ms": 1, "type": "old", "properties": {"n": %[1]d}}`))
	}
	a.AwaitCounts(t, "queues/q", core.Counts{Dead: batches * each})
	wantMended(t, b, "queues/q/redrive", ``, batches*each)
	// The first is answered by the key index, the second has too many keys for it, and the third has none.
	for _, selector := range []string{"n = 999", "JMSType = 'old' AND n > 998", "n > 998"} {
		found, pages := browseAllPages(t, b, "queues/q", "limit=2&selector="+url.QueryEscape(selector))
		if wantBodiesInOrder(t, found, strings.Fields(strings.Repeat("999 ", batches))...); pages != batches/2 {
			t.Errorf("%s took %d pages", selector, pages)
		}
	}
	wantMended(t, b, "queues/q/purge", `"selector": "n >= 500"`, batches*each/2)

	ctx, stop := context.WithCancel(t.Context())
	var sender sync.WaitGroup
	sender.Go(func() {
		for ctx.Err() == nil {
			_, _ = a.Try(ctx, http.MethodPost, "queues/q/send", `{"messages": [`+messageList(10, `{"body": "new %d", "group_id": "g"}`)+`]}`)
		}
	})
	defer sender.Wait()
	defer stop()
	b.Post(t, "queues/q/purge", `{"all": true}`)
	wantBodiesInOrder(t, b.Browse(t, "queues/q", "selector="+url.QueryEscape("JMSType = 'old'")))
	b.Post(t, "queues/q/replay", `{}`)
}

func TestMendingDoesNotWaitForAnApplication(t *testing.T) {
	t.Parallel()
	a, _, database := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.SendText(t, "queues/q", "held", "free")
	held := a.Take(t, "queues/q")
	tx := beginWith(t, database, `SELECT postern.ack($1)`, held.Receipt)

	if got := apitest.Decode[struct{ Count int }](t, a.Post(t, "queues/q/purge", `{"all": true}`).Body); got.Count != 1 {
		t.Errorf("the purge counted %d", got.Count)
	}
	wantMended(t, a, "queues/q/replay", ``, 1)
	a.Do(t, http.MethodDelete, "messages/"+held.ID, nil).Problem(t, http.StatusConflict, core.Conflict, "transaction")
	endTransaction(t, tx, true)
	a.Delete(t, "messages/"+held.ID)
	wantHandedOut(t, a, "queues/q", "free")
}

func TestReplayToANewerSubscription(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	const source = "topics/t/subscriptions/eu"
	a.Put(t, "topics/t", nil)
	a.Send(t, "topics/t", `{"body": "expired", "ttl_ms": 1, "properties": {"region": "eu"}}`, `{"body": "us", "properties": {"region": "us"}}`)
	var sent []apitest.Sent
	for n := range 4 {
		sent = append(sent, a.Send(t, "topics/t", fmt.Sprintf(`{"body": "%[1]d", "dedup_id": "%[1]d", "properties": {"region": "eu", "n": %[1]d}}`, n))...)
	}
	a.Put(t, source, `{"selector": "region = 'eu'"}`)
	a.Put(t, "topics/t/subscriptions/bystander", nil)

	wantMended(t, b, source+"/replay", fmt.Sprintf(`"since": %q, "until": %q`, sent[1].Timestamp.Format(time.RFC3339Nano), sent[2].Timestamp.Format(time.RFC3339Nano)), 2)
	out := wantHandedOut(t, a, source, "1", "2")
	a.Ack(t, out[0].Receipt)
	wantMended(t, b, source+"/replay", `"selector": "n < 3 OR region = 'us'"`, 2)
	if again := wantHandedOut(t, a, source, "0", "1")[1]; again.ID != sent[1].ID || again.DeliveryCount != 1 {
		t.Errorf("the replayed message is %+v", again)
	}
	wantTrail(t, a, sent[1].ID, apitest.Delivery{Source: source, State: core.Acked, DeliveryCount: 1}, apitest.Delivery{Source: source, State: core.Leased, DeliveryCount: 1})
	wantHandedOut(t, a, "topics/t/subscriptions/bystander")
}

func TestConcurrentReplaysDeliverEachMessageOnce(t *testing.T) {
	t.Parallel()
	const total = 3000
	a, b, _ := startTwins(t)
	a.Put(t, "topics/t", nil)
	for range total / 1000 {
		a.Send(t, "topics/t", messageList(1000, `{"body": "%d", "group_id": "g"}`))
	}
	a.Put(t, "topics/t/subscriptions/s", nil)
	count := 0
	for _, answer := range []func() *apitest.Response{
		postLater(t, a, "topics/t/subscriptions/s/replay", `{}`), postLater(t, b, "topics/t/subscriptions/s/replay", `{}`),
	} {
		count += apitest.Decode[struct{ Count int }](t, answer().OK(t).Body).Count
	}
	if got := a.Counts(t, "topics/t/subscriptions/s"); count != total || got != (core.Counts{Ready: total}) {
		t.Errorf("the replays counted %d, and the subscription has %+v", count, got)
	}
	for n := range 2 {
		a.Ack(t, wantHandedOut(t, b, "topics/t/subscriptions/s", strconv.Itoa(n))[0].Receipt)
	}
}

func TestDeleteMessageRemovesEveryTrace(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	const x, y = "topics/t/subscriptions/x", "topics/t/subscriptions/y"
	for _, path := range []string{"topics/t", x, y} {
		a.Put(t, path, nil)
	}
	id := a.SendText(t, "topics/t", "secret")[0].ID
	a.Ack(t, a.Take(t, x).Receipt)
	a.Nack(t, `"delay_ms": 0, "reason": "no"`, a.Take(t, y).Receipt)
	wantTrail(t, b, id, apitest.Delivery{Source: x, State: core.Acked, DeliveryCount: 1}, apitest.Delivery{Source: y, State: core.Ready, DeliveryCount: 1, LastError: "no"})
	delayed := a.Send(t, "topics/t", `{"delay_ms": 600000}`)[0].ID
	wantTrail(t, b, delayed, apitest.Delivery{Source: x, State: core.Scheduled}, apitest.Delivery{Source: y, State: core.Scheduled})

	for _, id := range []string{id, delayed} {
		b.Delete(t, "messages/"+id)
		for _, method := range []string{http.MethodGet, http.MethodDelete} {
			a.Do(t, method, "messages/"+id, nil).Problem(t, http.StatusNotFound, core.NotFound, id)
		}
	}
	conn := pgtest.Connect(t, database)
	for _, table := range []string{"messages", "deliveries", "history", "failures"} {
		if n := countRows(t, conn, "postern_store."+table); n != 0 {
			t.Errorf("%s has %d rows", table, n)
		}
	}
}

func TestStatsSumGatewaysAndSurviveTheJournal(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	const source = "topics/t/subscriptions/s"
	a.Put(t, "topics/t", nil)
	a.Put(t, source, nil)
	a.SendText(t, "topics/t", "1", "2")
	b.Send(t, "topics/t", `{"body": "3"}`, `{"delay_ms": 600000}`)
	out := wantHandedOut(t, a, source, "1", "2", "3")
	a.Ack(t, out[0].Receipt)
	b.Ack(t, out[1].Receipt)
	b.Nack(t, "", out[2].Receipt)

	check := func(path core.Path, minutes []core.Minute, want core.Minute) {
		t.Helper()
		var sum core.Minute
		for i, m := range minutes {
			if m.Start.Sub(minutes[0].Start) != time.Duration(i)*time.Minute {
				t.Fatalf("minute %d of %s starts at %v", i, path, m.Start)
			}
			sum.Arrived, sum.Acked, sum.Failed = sum.Arrived+m.Arrived, sum.Acked+m.Acked, sum.Failed+m.Failed
		}
		if len(minutes) != 60 || sum != want {
			t.Errorf("%s has %d minutes that sum to %+v, want %+v", path, len(minutes), sum, want)
		}
	}
	for range 2 {
		check(source, apitest.Decode[struct{ Minutes []core.Minute }](t, a.Get(t, source+"/stats").Body).Minutes, core.Minute{Arrived: 4, Acked: 2, Failed: 1})
		minutes, err := b.Store.Monitor.Stats(t.Context(), "topics/t")
		if err != nil {
			t.Fatal(err)
		}
		check("topics/t", minutes, core.Minute{Arrived: 4})
		endTransaction(t, beginWith(t, database, `SELECT fn.trim_journal(pg_current_snapshot())`), true)
	}
}
