package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

func TestTransactionAcksAndSendsTogether(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	for _, path := range []string{"queues/in", "queues/out", "topics/news", "topics/news/subscriptions/s"} {
		a.Put(t, path, nil)
	}
	a.SendText(t, "queues/in", "one", "two")
	in := wantHandedOut(t, a, "queues/in", "one", "two")

	request := fmt.Sprintf(`{"ack": [%q, %q], "send": [
		{"destination": "queues/out", "messages": [{"body": "x"}, {"body": "y"}]},
		{"destination": "topics/news", "messages": [{"body": "z"}]}]}`, in[0].Receipt, in[1].Receipt)
	sent := apitest.Decode[sentAnswer](t, b.Post(t, "transactions", request).Want(t, http.StatusOK).Body).Messages
	got := append(wantHandedOut(t, a, "queues/out", "x", "y"), wantHandedOut(t, a, "topics/news/subscriptions/s", "z")...)
	if len(sent) != 3 || sent[0].ID != got[0].ID || sent[1].ID != got[1].ID || sent[2].ID != got[2].ID {
		t.Errorf("the response %+v does not name the messages %+v", sent, got)
	}
	if counts := a.Counts(t, "queues/in"); counts != (core.Counts{}) {
		t.Errorf("the acked queue has %+v", counts)
	}

	a.Do(t, http.MethodPost, "transactions", request).Problem(t, http.StatusConflict, core.LeaseLost, "ack[0]")
	wantHandedOut(t, a, "queues/out")
}

func TestRefusedTransactionDoesNothing(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/in", nil)
	a.Put(t, "queues/out", nil)
	a.SendText(t, "queues/in", "current", "lost")
	in := wantHandedOut(t, a, "queues/in", "current", "lost")
	a.Nack(t, `"delay_ms": 0`, in[1].Receipt)
	a.Take(t, "queues/in")

	const good = `{"destination": "queues/out", "messages": [{"body": "x", "dedup_id": "d"}]}`
	for _, tc := range []struct {
		ack, send string
		status    int
		code      core.Code
	}{
		{`, "` + in[1].Receipt + `"`, ``, http.StatusConflict, core.LeaseLost},
		{`, "no receipt"`, ``, http.StatusConflict, core.LeaseLost},
		{``, `, {"destination": "queues/typo", "messages": [{}]}`, http.StatusNotFound, core.NotFound},
		{``, `, {"destination": "queues/out", "messages": [{"priority": 10}]}`, http.StatusUnprocessableEntity, core.Invalid},
	} {
		request := fmt.Sprintf(`{"ack": [%q%s], "send": [%s%s]}`, in[0].Receipt, tc.ack, good, tc.send)
		b.Do(t, http.MethodPost, "transactions", request, "Idempotency-Key", "k").Problem(t, tc.status, tc.code)
		wantHandedOut(t, a, "queues/out")
	}
	// Neither the receipt, the dedup_id nor the key was used up.
	b.Post(t, "transactions", fmt.Sprintf(`{"ack": [%q], "send": [%s]}`, in[0].Receipt, good), "Idempotency-Key", "k")
	wantHandedOut(t, a, "queues/out", "x")
}

func TestTransactionTakesALapsedReceiptUntilRedelivery(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/in", `{"lease_ms": 100}`)
	a.Put(t, "queues/out", nil)
	a.SendText(t, "queues/in", "slow")
	m := a.Take(t, "queues/in")
	a.AwaitCounts(t, "queues/in", core.Counts{Ready: 1})
	b.Post(t, "transactions", ackAndSend(m.Receipt, "queues/out", `{"body": "done"}`))
	wantHandedOut(t, a, "queues/in")
	wantHandedOut(t, a, "queues/out", "done")
}

func TestOneOfManyTransactionsOnAReceiptWins(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/in", nil)
	a.Put(t, "queues/out", nil)
	a.SendText(t, "queues/in", "one")
	request := ackAndSend(a.Take(t, "queues/in").Receipt, "queues/out", `{"body": "once"}`)
	var answers []func() *apitest.Response
	for range 15 {
		answers = append(answers, postLater(t, a, "transactions", request), postLater(t, b, "transactions", request))
	}
	won := 0
	for _, answer := range answers {
		if response := answer(); response.Status == http.StatusOK {
			won++
		} else {
			response.Problem(t, http.StatusConflict, core.LeaseLost)
		}
	}
	if won != 1 {
		t.Errorf("%d transactions committed", won)
	}
	wantHandedOut(t, a, "queues/out", "once")
}

func TestTransactionOnAReceiptThatAnApplicationHolds(t *testing.T) {
	t.Parallel()
	a, _, database := startTwins(t)
	a.Put(t, "queues/in", nil)
	a.Put(t, "queues/out", nil)
	for _, commit := range []bool{true, false} {
		a.SendText(t, "queues/in", "held", "free")
		in := wantHandedOut(t, a, "queues/in", "held", "free")
		tx := beginWith(t, database, `SELECT postern.ack($1)`, in[0].Receipt)
		held := postLater(t, a, "transactions", ackAndSend(in[0].Receipt, "queues/out", `{"body": "held"}`))

		a.Post(t, "transactions", ackAndSend(in[1].Receipt, "queues/out", `{"body": "free"}`))
		wantHandedOut(t, a, "queues/out", "free")

		if endTransaction(t, tx, commit); commit {
			held().Problem(t, http.StatusConflict, core.LeaseLost)
			wantHandedOut(t, a, "queues/out")
		} else {
			held().OK(t)
			wantHandedOut(t, a, "queues/out", "held")
		}
	}
}
