package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

func wantTrail(t *testing.T, g *apitest.Gateway, id string, want ...apitest.Delivery) {
	t.Helper()
	if got := apitest.Decode[apitest.Message](t, g.Get(t, "messages/"+id).Body); got.ID != id || !slices.Equal(got.Deliveries, want) {
		t.Fatalf("the trail of %s is %+v, want %+v", got.ID, got.Deliveries, want)
	}
}

// wantMended makes a call as a dry run and then for real. Both must give the count.
func wantMended(t *testing.T, g *apitest.Gateway, path, fields string, want int) {
	t.Helper()
	if fields != "" {
		fields += ", "
	}
	for _, dryRun := range []bool{true, false} {
		response := g.Post(t, path, fmt.Sprintf(`{%s"dry_run": %v}`, fields, dryRun))
		if got := apitest.Decode[struct{ Count int }](t, response.Body).Count; got != want {
			t.Fatalf("%s with {%.200s} and dry_run %v counted %d, want %d", path, fields, dryRun, got, want)
		}
	}
}

func TestPoisonMessageDiesAndIsRedriven(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", `{"max_deliveries": 3, "backoff": {"min_ms": 1, "max_ms": 5}}`)
	id := a.Send(t, "queues/q", `{"body": "poison", "dedup_id": "d"}`)[0].ID
	for try := 1; try <= 3; try++ {
		a.Nack(t, fmt.Sprintf(`"reason": "try %d"`, try), b.Take(t, "queues/q").Receipt)
	}
	wantHandedOut(t, b, "queues/q")
	if dead := b.Browse(t, "queues/q", "state=dead"); len(dead) != 1 || dead[0].ID != id || dead[0].LastError != "try 3" || dead[0].DeliveryCount != 3 {
		t.Fatalf("the dead messages are %+v", dead)
	}
	wantTrail(t, b, id, apitest.Delivery{Source: "queues/q", State: core.Dead, DeliveryCount: 3, LastError: "try 3"})

	stream := b.Stream(t, "queues/q/stream")
	wantMended(t, a, "queues/q/redrive", ``, 1)
	if m := stream.Message(t); m.ID != id || m.DeliveryCount != 1 {
		t.Errorf("after the redrive came %+v", m)
	}
}

func TestDeadLetterRingEndsAfterOneHop(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/x", nil)
	a.Put(t, "queues/y", `{"dead_letter_to": "queues/x", "max_deliveries": 1}`)
	a.Put(t, "queues/x", `{"dead_letter_to": "queues/y", "max_deliveries": 1, "lease_ms": 100}`)
	a.Send(t, "queues/y", `{"body": "same id", "dedup_id": "d", "delay_ms": 3600000}`)
	id := a.Send(t, "queues/x", `{"body": "poison", "dedup_id": "d", "ttl_ms": 3600000, "priority": 7, "properties": {"n": 2.0}}`)[0].ID
	a.Take(t, "queues/x")

	letter := b.Take(t, "queues/y")
	origin := core.DeadLetter{ID: id, Source: "queues/x", Reason: "the lease ran out"}
	if letter.ID == id || letter.DeadLetter == nil || *letter.DeadLetter != origin || !letter.ExpiresAt.IsZero() ||
		letter.Text() != "poison" || letter.Priority != 7 || string(letter.Properties) != `{"n":2.0}` || letter.DeliveryCount != 1 {
		t.Fatalf("the dead letter is %+v", letter)
	}
	wantTrail(t, a, id, apitest.Delivery{Source: "queues/x", State: core.Forwarded, DeliveryCount: 1, LastError: origin.Reason})

	b.Nack(t, `"reason": "again"`, letter.Receipt)
	wantTrail(t, a, letter.ID, apitest.Delivery{Source: "queues/y", State: core.Dead, DeliveryCount: 1, LastError: "again"})
	if got := a.Counts(t, "queues/x"); got != (core.Counts{}) {
		t.Errorf("the first queue has %+v", got)
	}
}

func TestDeadLetterToATopicOrToNowhere(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "topics/morgue", nil)
	a.Put(t, "topics/morgue/subscriptions/orders", `{"selector": "JMSType = 'order'"}`)
	a.Put(t, "topics/morgue/subscriptions/rest", `{"selector": "JMSType <> 'order'"}`)
	a.Put(t, "queues/q", `{"dead_letter_to": "topics/morgue"}`)
	live := b.Stream(t, "topics/morgue/stream")
	a.Send(t, "queues/q", `{"body": "1", "type": "order"}`, `{"body": "2"}`)
	a.Nack(t, `"dead_letter": true`, a.Take(t, "queues/q").Receipt)
	wantBodiesInOrder(t, live.Messages(t, 1), "1")
	wantHandedOut(t, b, "topics/morgue/subscriptions/orders", "1")
	wantHandedOut(t, b, "topics/morgue/subscriptions/rest")

	a.Delete(t, "topics/morgue")
	a.Nack(t, `"dead_letter": true`, a.Take(t, "queues/q").Receipt)
	wantBodiesInOrder(t, b.Browse(t, "queues/q", "state=dead"), "2")
}

func TestDeadLetterExpired(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/morgue", nil)
	a.Put(t, "queues/drops", nil)
	a.Put(t, "queues/keeps", `{"dead_letter_expired": true}`)
	a.Put(t, "queues/forwards", `{"dead_letter_expired": true, "dead_letter_to": "queues/morgue"}`)
	const brief = `{"body": "brief", "ttl_ms": 1}`
	dropped := a.Send(t, "queues/drops", brief)[0].ID
	kept := a.Send(t, "queues/keeps", brief)[0].ID
	a.Send(t, "queues/forwards", brief)

	if m := b.Take(t, "queues/morgue"); m.DeadLetter == nil || m.DeadLetter.Reason != "expired" || !m.ExpiresAt.IsZero() {
		t.Errorf("the forwarded message is %+v", m)
	}
	wantTrail(t, b, dropped, apitest.Delivery{Source: "queues/drops", State: core.Expired})
	b.AwaitCounts(t, "queues/keeps", core.Counts{Dead: 1})
	wantTrail(t, b, kept, apitest.Delivery{Source: "queues/keeps", State: core.Dead, LastError: "expired"})

	wantMended(t, a, "queues/keeps/redrive", ``, 1)
	if m := wantHandedOut(t, b, "queues/keeps", "brief")[0]; !m.ExpiresAt.IsZero() {
		t.Errorf("the redriven message still says that it expires at %v", m.ExpiresAt)
	}
}

func TestRedriveChoosesAndMoves(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.Put(t, "queues/other", nil)
	sent := a.Send(t, "queues/q", messageList(5, `{"body": "%[1]d", "dedup_id": "%[1]d", "properties": {"n": %[1]d}}`))
	a.Nack(t, `"dead_letter": true, "reason": "bad"`, apitest.Receipts(a.Receive(t, "queues/q", `{"max": 4}`))...)

	a.Do(t, http.MethodPost, "queues/q/redrive", `{"to": "queues/typo", "dry_run": true}`).Problem(t, http.StatusNotFound, core.NotFound, "queues/typo")
	wantMended(t, a, "queues/q/redrive", `"ids": []`, 0)
	wantMended(t, a, "queues/q/redrive", fmt.Sprintf(`"ids": [%[1]q, %[1]q, %q]`, sent[1].ID, sent[4].ID), 1)
	wantHandedOut(t, b, "queues/q", "1", "4")

	wantMended(t, a, "queues/q/redrive", `"selector": "n >= 2", "to": "queues/other"`, 2)
	wantHandedOut(t, b, "queues/other", "2", "3")
	wantTrail(t, b, sent[2].ID, apitest.Delivery{Source: "queues/q", State: core.Forwarded, DeliveryCount: 1, LastError: "bad"})
	wantBodiesInOrder(t, b.Browse(t, "queues/q", "state=dead"), "0")
}
