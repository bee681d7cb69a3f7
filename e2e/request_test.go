package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

type requestAnswer struct {
	Sent     []apitest.Sent
	Messages []apitest.Message
	Complete bool
}

// replyTo acks a request and replies in one transaction.
func replyTo(t *testing.T, g *apitest.Gateway, request apitest.Message, body string) apitest.Sent {
	t.Helper()
	reply := fmt.Sprintf(`{"body": %q, "correlation_id": %q}`, body, request.CorrelationID)
	return apitest.Decode[sentAnswer](t, g.Post(t, "transactions", ackAndSend(request.Receipt, request.ReplyTo, reply)).Body).Messages[0]
}

func TestRequestToThreeResponders(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	a.Put(t, "topics/quotes", nil)
	names := []string{"x", "y", "z"}
	for _, name := range names {
		a.Put(t, "topics/quotes/subscriptions/"+name, nil)
	}

	started := time.Now()
	pending := postLater(t, a, "topics/quotes/request", `{"messages": [{"body": "price?"}], "replies": 3, "wait_ms": 60000}`)
	var request apitest.Message
	for _, name := range names {
		request = b.Take(t, "topics/quotes/subscriptions/"+name)
		replyTo(t, b, request, name)
	}
	answer := apitest.Decode[requestAnswer](t, pending().Want(t, http.StatusOK).Body)
	wantBodiesInOrder(t, answer.Messages, names...)
	if !answer.Complete || time.Since(started) >= time.Minute {
		t.Errorf("complete is %v after %v", answer.Complete, time.Since(started))
	}
	if request.CorrelationID != answer.Sent[0].ID || request.ExpiresAt.Sub(request.Timestamp) != time.Minute {
		t.Errorf("the request %+v lacks its own id or the wait as its time to live", request)
	}

	const wait = 4 * time.Second
	started = time.Now()
	pending = postLater(t, a, "topics/quotes/request", map[string]any{"messages": []any{struct{}{}}, "replies": 3, "wait_ms": wait.Milliseconds()})
	silent := b.Take(t, "topics/quotes/subscriptions/z")
	for _, name := range names[:2] {
		replyTo(t, b, b.Take(t, "topics/quotes/subscriptions/"+name), name)
	}
	answer = apitest.Decode[requestAnswer](t, pending().Want(t, http.StatusOK).Body)
	wantBodiesInOrder(t, answer.Messages, "x", "y")
	if answer.Complete || time.Since(started) < wait {
		t.Errorf("complete is %v after %v", answer.Complete, time.Since(started))
	}

	conn := pgtest.Connect(t, database)
	pgtest.Await(t, conn, `SELECT count(*) = 1 FROM postern_store.destinations`)
	if late := replyTo(t, b, silent, "z"); !late.Dropped {
		t.Errorf("the late reply was given %+v", late)
	}
	pgtest.Await(t, conn, `SELECT (SELECT count(*) FROM postern_store.messages) = 2 AND NOT EXISTS (SELECT FROM postern_store.deliveries)`)
}

func TestRequestOnAQueueWaitsForAReplyToEachMessage(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	pending := postLater(t, a, "queues/q/request", `{"messages": [{"body": "1", "correlation_id": "mine", "ttl_ms": 0}, {"body": "2"}]}`)
	first, second := b.Take(t, "queues/q"), b.Take(t, "queues/q")
	if first.CorrelationID != "mine" || !first.ExpiresAt.IsZero() || second.ExpiresAt.Sub(second.Timestamp) != 30*time.Second {
		t.Errorf("the requests are %+v and %+v", first, second)
	}
	replyTo(t, b, second, "two")
	b.Post(t, first.ReplyTo+"/messages", `"one"`) // a reply needs no correlation_id
	answer := apitest.Decode[requestAnswer](t, pending().OK(t).Body)
	wantBodiesInOrder(t, answer.Messages, "two", "one")
	if !answer.Complete || len(answer.Sent) != 2 || answer.Messages[0].CorrelationID != answer.Sent[1].ID || answer.Messages[0].Receipt != "" {
		t.Errorf("the response is %+v", answer)
	}
}

func TestRequestDoesNotWaitForMessagesThatReachNobody(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	first := b.Send(t, "queues/q", `{"body": "old", "dedup_id": "d"}`)[0]
	b.Ack(t, b.Take(t, "queues/q").Receipt)
	gone, _ := createTemporaryPath(t, a, "topics", nil)
	a.Delete(t, gone)

	started := time.Now()
	answer := apitest.Decode[requestAnswer](t, a.Post(t, "queues/q/request", `{"messages": [{"dedup_id": "d"}], "wait_ms": 60000}`).Body)
	if answer.Complete || !answer.Sent[0].Duplicate || answer.Sent[0].ID != first.ID {
		t.Errorf("a duplicate was given %+v", answer)
	}
	answer = apitest.Decode[requestAnswer](t, a.Post(t, gone+"/request", `{"messages": [{}], "replies": 2, "wait_ms": 60000}`).Body)
	if answer.Complete || !answer.Sent[0].Dropped {
		t.Errorf("a dropped message was given %+v", answer)
	}
	pending := postLater(t, a, "queues/q/request", `{"messages": [{"dedup_id": "d"}, {"dedup_id": "e"}], "wait_ms": 60000}`)
	replyTo(t, b, b.Take(t, "queues/q"), "to the new one")
	answer = apitest.Decode[requestAnswer](t, pending().OK(t).Body)
	wantBodiesInOrder(t, answer.Messages, "to the new one")
	if answer.Complete || time.Since(started) >= time.Minute {
		t.Errorf("complete is %v after %v", answer.Complete, time.Since(started))
	}
}

func TestRequestLeavesNothingWhenRefusedOrAbandoned(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.Put(t, "topics/t", nil)
	a.Do(t, http.MethodPost, "topics/t/request", `{"messages": [{}]}`).Problem(t, http.StatusUnprocessableEntity, core.Invalid, "replies")
	a.Do(t, http.MethodPost, "queues/typo/request", `{"messages": [{}]}`).Problem(t, http.StatusNotFound, core.NotFound, "queues/typo")
	a.Do(t, http.MethodPost, "queues/q/request", `{"messages": [{}]}`, "Idempotency-Key", "k").Problem(t, http.StatusUnprocessableEntity, core.Invalid, "Idempotency-Key")
	a.AwaitCounts(t, "queues/q", core.Counts{})

	ctx, hangUp := context.WithCancel(t.Context())
	var caller sync.WaitGroup
	caller.Go(func() { _, _ = a.Try(ctx, http.MethodPost, "queues/q/request", `{"messages": [{}], "wait_ms": 60000}`) })
	b.Take(t, "queues/q")
	hangUp()
	caller.Wait()
	pgtest.Await(t, pgtest.Connect(t, database), `SELECT count(*) = 2 FROM postern_store.destinations`)
}

func TestConcurrentRequestsGetTheirOwnReplies(t *testing.T) {
	t.Parallel()
	const requests = 500
	a, b, _ := startTwins(t)
	a.Put(t, "queues/echo", `{"lease_ms": 600000}`)
	var answers []func() *apitest.Response
	for n := range requests {
		answers = append(answers, postLater(t, a, "queues/echo/request", fmt.Sprintf(`{"messages": [{"body": "%d"}], "wait_ms": 60000}`, n)))
	}
	// All are waiting at once, and are answered last first.
	a.AwaitCounts(t, "queues/echo", core.Counts{Ready: requests})
	var sends []any
	for _, m := range slices.Backward(b.Receive(t, "queues/echo", `{"max": 1000}`)) {
		sends = append(sends, map[string]any{"destination": m.ReplyTo, "messages": []any{map[string]any{"body": m.Body}}})
	}
	b.Post(t, "transactions", map[string]any{"send": sends})
	for n, answer := range answers {
		wantBodiesInOrder(t, apitest.Decode[requestAnswer](t, answer().OK(t).Body).Messages, strconv.Itoa(n))
	}
}
