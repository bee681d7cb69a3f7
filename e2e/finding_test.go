package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

func TestUnmatchedNeverGuesses(t *testing.T) {
	t.Parallel()
	g, _, database := startWithSQL(t)
	const under = "topics/t/subscriptions/"
	g.Put(t, "topics/t", nil)
	for name, selector := range map[string]string{"all": "", "big": "qty > 1", "edited": "qty = 'x'", "widened": "qty = 'x'", "remade": ""} {
		g.Put(t, under+name, map[string]string{"selector": selector})
	}
	id := g.Send(t, "topics/t", `{"properties": {"qty": "2"}}`)[0].ID
	g.Put(t, under+"big", `{"selector": "qty > 1", "lease_ms": 1000}`)
	g.Put(t, under+"edited", `{"selector": "qty = 'y'"}`)
	g.Put(t, under+"widened", `{"selector": ""}`)
	g.Delete(t, under+"remade")
	g.Put(t, under+"remade", `{"selector": "qty > 1"}`)
	want := []core.Unmatched{
		{Source: under + "big", Reason: "selector", Selector: "qty > 1"}, {Source: under + "edited", Reason: "unknown", Selector: "qty = 'y'"},
		{Source: under + "remade", Reason: "created_later", Selector: "qty > 1"}, {Source: under + "widened", Reason: "unknown"},
	}
	if got := g.Trail(t, id).Unmatched; !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
	if got := g.As(apitest.CreateKey(t, database, "narrow", "browse:"+under+"all", "browse:"+under+"big")).Trail(t, id).Unmatched; !slices.Equal(got, want[:1]) {
		t.Errorf("a narrow key got %+v", got)
	}
}

func TestATrailHasTheTimeOfEachState(t *testing.T) {
	t.Parallel()
	g, _, _ := startWithSQL(t)
	sent := g.SendText(t, "queues/q", "a", "b")[0]
	inRun := g.Receive(t, "queues/q", `{"max": 2, "consumer": "first"}`)
	if d := g.Trail(t, sent.ID).Deliveries[0]; !d.AvailableAt.Equal(sent.Timestamp) || !d.LeaseExpiresAt.Equal(inRun[0].LeaseExpiresAt) || d.Consumer != "first" {
		t.Errorf("leased, it is %+v", d)
	}
	g.Nack(t, `"delay_ms": 0, "reason": "not yet"`, inRun[0].Receipt)
	g.Ack(t, g.Take(t, "queues/q").Receipt)
	trail := g.Trail(t, sent.ID)
	d, f := trail.Deliveries[0], trail.Failures[0]
	if !sent.Timestamp.Before(d.FirstDeliveredAt) || !d.FirstDeliveredAt.Before(f.FailedAt) || !f.FailedAt.Before(d.LastDeliveredAt) ||
		!d.LastDeliveredAt.Before(d.FinishedAt) || f.Reason != "not yet" || f.Consumer != "first" {
		t.Errorf("acked, it is %+v", trail)
	}
}

// allPages follows next to the end.
func allPages[T any](t *testing.T, c *apitest.Client, query string) (all []T) {
	t.Helper()
	for after := ""; ; {
		page := apitest.Decode[apitest.Page[T]](t, c.Get(t, query+after).Body)
		if all, after = append(all, page.Items...), "&after="+page.Next; page.Next == "" {
			return all
		}
	}
}

func TestMessagesAreFoundByCorrelationID(t *testing.T) {
	t.Parallel()
	g, _, database := startWithSQL(t)
	g.Put(t, "topics/t", nil)
	g.Put(t, "topics/t/subscriptions/s", `{"selector": "JMSPriority = 4"}`)
	g.Send(t, "queues/q", `{"body": "acked", "correlation_id": "c"}`, `{"body": "other", "correlation_id": "c2"}`)
	g.Ack(t, g.Take(t, "queues/q").Receipt)
	g.Send(t, "topics/t", `{"body": "unmatched", "correlation_id": "c", "priority": 0}`, `{"body": "matched", "correlation_id": "c"}`)
	const query = "messages?correlation_id=c&limit=1"
	wantBodiesInOrder(t, allPages[apitest.Message](t, g.Client, query), "acked", "unmatched", "matched")
	for scope, want := range map[string][]string{"queues/*": {"acked"}, "topics/t": {"unmatched", "matched"}, "topics/t/subscriptions/s": {"matched"}, "queues/x": nil} {
		wantBodiesInOrder(t, allPages[apitest.Message](t, g.As(apitest.CreateKey(t, database, fmt.Sprintf("k%d.%d", len(scope), len(want)), "browse:"+scope)), query), want...)
	}
}

func TestListsAreSearchedAndSortedOverAllPages(t *testing.T) {
	t.Parallel()
	g, _, _ := startWithSQL(t)
	for name, backlog := range map[string]int{"a.Orders": 1, "b_x": 0, "c.orders": 3, "d": 1} {
		g.Put(t, "queues/"+name, nil)
		for range backlog {
			g.Send(t, "queues/"+name, `{"delay_ms": 600000}`)
		}
	}
	g.Put(t, "topics/orders", nil)
	g.Put(t, "topics/prices", nil)
	for query, want := range map[string]string{
		"queues?sort=backlog":            "[{queues/c.orders} {queues/a.Orders} {queues/d} {queues/b_x} {queues/q}]",
		"queues?search=ORD":              "[{queues/a.Orders} {queues/c.orders}]",
		"queues?search=ord&sort=backlog": "[{queues/c.orders} {queues/a.Orders}]",
		"queues?search=_":                "[{queues/b_x}]",
		"queues?search=queues":           "[]",
		"topics?search=ric":              "[{topics/prices}]",
	} {
		if got := fmt.Sprint(allPages[struct{ Path string }](t, g.Client, query+"&limit=2")); got != want {
			t.Errorf("%s gave %s", query, got)
		}
	}
}
