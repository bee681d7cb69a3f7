package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func wantUnsettled(t *testing.T, got apitest.Settled, code core.Code) {
	t.Helper()
	if got.Settled != 0 || len(got.Failed) != 1 || got.Failed[0].Code != code {
		t.Fatalf("got %+v, want one failure with code %s", got, code)
	}
}

func TestHigherPriorityGoesFirstAndAReturnKeepsItsPlace(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.Send(t, "queues/q", `{"body":"low","priority":0}`, `{"body":"one"}`, `{"body":"two"}`, `{"body":"three"}`)
	first := b.Receive(t, "queues/q", `{"max":2}`)
	wantBodiesInOrder(t, first, "one", "two")

	a.Send(t, "queues/q", `{"body":"high","priority":9}`)
	a.Nack(t, `"delay_ms":0`, first[0].Receipt)
	a.Nack(t, `"release":true`, first[1].Receipt)
	rest := b.Receive(t, "queues/q", `{"max":10}`)
	wantBodiesInOrder(t, rest, "high", "one", "two", "three", "low")
	if nacked, released := rest[1], rest[2]; nacked.DeliveryCount != 2 || !nacked.Redelivered || released.DeliveryCount != 1 || released.Redelivered {
		t.Fatalf("a nack must count and a release must not: %+v, %+v", nacked, released)
	}
}

func TestReceiptCodes(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.SendText(t, "queues/q", "acked", "lapsed", "handed out again", "released", "dead")

	acked := a.Take(t, "queues/q").Receipt
	twice := b.Settle(t, "ack", "", acked, acked)
	if twice.Settled != 1 || len(twice.Failed) != 1 || twice.Failed[0].Code != core.Gone {
		t.Fatalf("one receipt twice in a call gave %+v", twice)
	}
	for _, verb := range []string{"ack", "nack", "extend"} {
		wantUnsettled(t, a.Settle(t, verb, "", acked), core.Gone)
		wantUnsettled(t, a.Settle(t, verb, "", "no receipt"), core.LeaseLost)
	}

	short := a.Receive(t, "queues/q", `{"max":2,"lease_ms":100}`)
	a.AwaitCounts(t, "queues/q", core.Counts{Ready: 4})
	wantUnsettled(t, b.Settle(t, "extend", "", short[0].Receipt), core.LeaseLost)
	b.Ack(t, short[0].Receipt)
	again := b.Take(t, "queues/q")
	if again.ID != short[1].ID || again.DeliveryCount != 2 {
		t.Fatalf("after a lapse got %+v", again)
	}
	wantUnsettled(t, a.Settle(t, "ack", "", short[1].Receipt), core.LeaseLost)

	rest := a.Receive(t, "queues/q", `{"max":2}`)
	a.Nack(t, `"release":true`, rest[0].Receipt)
	a.Nack(t, `"dead_letter":true,"reason":"bad\u0000input"`, rest[1].Receipt)
	for _, m := range rest {
		wantUnsettled(t, b.Settle(t, "ack", "", m.Receipt), core.LeaseLost)
	}
	if dead := b.Browse(t, "queues/q", "state=dead"); len(dead) != 1 || dead[0].LastError != "bad\uFFFDinput" {
		t.Fatalf("dead messages: %+v", dead)
	}
}

func TestExtendMovesTheEndOfALeaseBothWays(t *testing.T) {
	t.Parallel()
	a, b, url := startTwins(t)
	a.Put(t, "queues/q", `{"lease_ms":600000}`)
	a.SendText(t, "queues/q", "work")
	m := a.Take(t, "queues/q")
	b.Settle(t, "extend", `"lease_ms":7200000`, m.Receipt)
	pgtest.Await(t, pgtest.Connect(t, url), `SELECT bool_and(leased_until > now() + interval '119 minutes') FROM postern_store.deliveries`)
	b.Settle(t, "extend", `"lease_ms":100`, m.Receipt)
	if again := a.Take(t, "queues/q"); again.DeliveryCount != 2 {
		t.Fatalf("got %+v", again)
	}
}

func TestTimeWakesAWaitingConsumer(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", `{"backoff":{"min_ms":200,"max_ms":300},"max_deliveries":3}`)
	sent := a.Send(t, "queues/q", `{"body":"later","delay_ms":300}`)[0]
	const lease = 100 * time.Millisecond
	take := func() (m apitest.Message, leasedAt time.Time) {
		m = b.Receive(t, "queues/q", `{"wait_ms":60000,"lease_ms":100}`)[0]
		return m, m.LeaseExpiresAt.Add(-lease)
	}
	first, firstAt := take()
	if firstAt.Sub(sent.Timestamp) < 300*time.Millisecond {
		t.Fatalf("handed out %v after a send with a delay of 300 ms", firstAt.Sub(sent.Timestamp))
	}
	a.Nack(t, "", first.Receipt)
	second, secondAt := take()
	if secondAt.Sub(firstAt) < 200*time.Millisecond {
		t.Fatalf("handed out again after %v, within the backoff", secondAt.Sub(firstAt))
	}
	if third, thirdAt := take(); third.DeliveryCount != 3 || thirdAt.Before(second.LeaseExpiresAt) {
		t.Fatalf("after the lapse of %+v got %+v", second, third)
	}
	a.AwaitCounts(t, "queues/q", core.Counts{Dead: 1})
}

func TestExpiredMessagesAreNeverHandedOut(t *testing.T) {
	t.Parallel()
	a, b, url := startTwins(t)
	a.Put(t, "queues/q", `{"default_ttl_ms":1}`)
	a.Send(t, "queues/q", `{"body":"by default"}`, `{"body":"while delayed","ttl_ms":1,"delay_ms":50}`, `{"body":"kept","ttl_ms":0}`)
	conn := pgtest.Connect(t, url)
	pgtest.Await(t, conn, `SELECT bool_and(expires_at < clock_timestamp()) FROM postern_store.messages`)
	wantBodiesInOrder(t, b.Receive(t, "queues/q", `{"max":10}`), "kept")
	pgtest.Await(t, conn, `SELECT count(*) = 2 FROM postern_store.history WHERE outcome = 'expired'`)
}

func TestPausedSourceKeepsAcceptingAndResumesItsWaiters(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	stream := b.Stream(t, "queues/q/stream")
	a.Put(t, "queues/q", `{"paused":true}`)
	a.SendText(t, "queues/q", "held")
	wantBodiesInOrder(t, b.Receive(t, "queues/q", nil))
	if counts := a.Counts(t, "queues/q"); counts != (core.Counts{Ready: 1}) {
		t.Fatalf("counts are %+v", counts)
	}
	a.Put(t, "queues/q", `{"paused":false}`)
	wantBodiesInOrder(t, stream.Messages(t, 1), "held")
}

func TestAtMostOnceFinishesAsItHandsOut(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.SendText(t, "queues/q", "once")
	got := b.Receive(t, "queues/q", `{"ack_mode":"at_most_once"}`)
	wantBodiesInOrder(t, got, "once")
	if counts := a.Counts(t, "queues/q"); got[0].Receipt != "" || counts != (core.Counts{}) {
		t.Fatalf("got %+v, leaving %+v", got[0], counts)
	}
}

func TestEachSubscriptionGetsWhatIsSentWhileItExists(t *testing.T) {
	t.Parallel()
	a, b, url := startTwins(t)
	a.Put(t, "topics/t", nil)
	a.SendText(t, "topics/t", "to nobody")
	b.Put(t, "topics/t/subscriptions/early", nil)
	a.Send(t, "topics/t", `{"body":"delayed","delay_ms":200}`)
	b.Put(t, "topics/t/subscriptions/late", nil)
	a.SendText(t, "topics/t", "to both")
	b.AwaitCounts(t, "topics/t/subscriptions/early", core.Counts{Ready: 2})
	wantBodiesInOrder(t, b.Receive(t, "topics/t/subscriptions/early", `{"max":9}`), "delayed", "to both")
	wantBodiesInOrder(t, b.Receive(t, "topics/t/subscriptions/late", `{"max":9}`), "to both")

	a.Delete(t, "topics/t/subscriptions/early")
	conn := pgtest.Connect(t, url)
	pgtest.Await(t, conn, `SELECT count(*) = 1 FROM postern_store.deliveries`)
	a.Delete(t, "topics/t")
	pgtest.Await(t, conn, `SELECT NOT EXISTS (SELECT FROM postern_store.messages) AND NOT EXISTS (SELECT FROM postern_store.deliveries)`)
}

func TestAnotherGatewayNoticesThatAQueueWasReplaced(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.SendText(t, "queues/q", "old", "older")
	wantBodiesInOrder(t, b.Receive(t, "queues/q", nil), "old")
	a.Delete(t, "queues/q")
	a.Put(t, "queues/q", nil)
	a.SendText(t, "queues/q", "new")
	wantBodiesInOrder(t, b.Receive(t, "queues/q", `{"max":9}`), "new")

	stream := b.Stream(t, "queues/q/stream")
	a.Delete(t, "queues/q")
	if problem := apitest.Decode[apitest.Problem](t, stream.Expect(t, "problem").Data); problem.Code != core.NotFound {
		t.Fatalf("the stream said %+v", problem)
	}
	b.Do(t, http.MethodPost, "queues/q/receive", nil).Problem(t, http.StatusNotFound, core.NotFound, "queues/q")
}

func TestWhatIsClaimedForAClientThatHungUpIsReleased(t *testing.T) {
	t.Parallel()
	a, b, url := startTwins(t)
	a.Put(t, "queues/q", `{"lease_ms":3600000}`)
	b.SendText(t, "queues/q", "work") // so that a has no copy of it

	// The claim succeeds, and loading the message waits until the client has gone.
	blocker, observer := pgtest.Connect(t, url), pgtest.Connect(t, url)
	if _, err := blocker.Exec(t.Context(), `BEGIN; LOCK postern_store.messages`); err != nil {
		t.Fatal(err)
	}
	host := strings.TrimPrefix(a.URL, "http://")
	conn, err := net.Dial("tcp", host)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := fmt.Fprintf(conn, "POST /v1/queues/q/receive HTTP/1.1\r\nHost: %s\r\n\r\n", host); err != nil {
		t.Fatal(err)
	}
	pgtest.Await(t, observer, `SELECT EXISTS (SELECT FROM postern_store.deliveries WHERE state = 'leased')`)
	// Closing one way only leaves the other to tell when the gateway has noticed.
	if err := errors.Join(conn.SetDeadline(time.Now().Add(apitest.Patience)), conn.(*net.TCPConn).CloseWrite()); err != nil {
		t.Fatal(err)
	}
	if answer, err := io.ReadAll(conn); err != nil || strings.Contains(string(answer), "receipt") {
		t.Fatalf("the gateway did not wait for the message: %s %v", answer, err)
	}
	if _, err := blocker.Exec(t.Context(), `ROLLBACK`); err != nil {
		t.Fatal(err)
	}
	if m := a.Take(t, "queues/q"); m.DeliveryCount != 1 {
		t.Fatalf("the release was counted: %+v", m)
	}
}

func TestEightConsumersOnTwoGatewaysGetEachMessageOnce(t *testing.T) {
	t.Parallel()
	const senders, batches, perBatch = 4, 50, 100
	const total = senders * batches * perBatch
	a, b, _ := startTwins(t)
	gateways := []*apitest.Gateway{a, b}
	a.Put(t, "queues/q", `{"lease_ms":3600000}`)

	var mu sync.Mutex
	got := map[string]int{}
	ctx, done := context.WithCancel(t.Context())
	defer done()
	var clients sync.WaitGroup
	for sender := range senders {
		clients.Go(func() {
			for batch := range batches {
				var messages []map[string]any
				for i := range perBatch {
					messages = append(messages, map[string]any{"body": fmt.Sprint(sender, batch, i), "priority": i % 3})
				}
				r, err := gateways[sender%2].Try(t.Context(), http.MethodPost, "queues/q/send", map[string]any{"messages": messages})
				if err != nil || r.Status != http.StatusCreated {
					t.Errorf("send: %v %v", r, err)
					done()
					return
				}
			}
		})
	}
	for consumer := range 8 {
		clients.Go(func() {
			for ctx.Err() == nil {
				g := gateways[consumer%2]
				r, err := g.Try(ctx, http.MethodPost, "queues/q/receive", `{"wait_ms":60000,"max":`+strconv.Itoa(10+20*consumer)+`}`)
				if err != nil {
					return
				}
				messages := apitest.Decode[apitest.Batch](t, r.Body).Messages
				if len(messages) == 0 {
					t.Errorf("nothing came for a minute: %v", r)
					done()
					return
				}
				if _, err := gateways[1-consumer%2].Try(t.Context(), http.MethodPost, "ack", map[string]any{"receipts": apitest.Receipts(messages)}); err != nil {
					t.Error(err)
				}
				mu.Lock()
				for _, m := range messages {
					got[m.Text()] += m.DeliveryCount
				}
				if len(got) == total {
					done()
				}
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	for body, count := range got {
		if count != 1 {
			t.Fatalf("message %q was leased more than once", body)
		}
	}
	if counts := a.Counts(t, "queues/q"); len(got) != total || counts != (core.Counts{}) {
		t.Fatalf("got %d of %d, leaving %+v", len(got), total, counts)
	}
}
