package e2e

import (
	"bytes"
	"net/http"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestConcurrentRepeatsStoreOneMessage(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	for _, tc := range []struct {
		message, key string
		duplicates   int
	}{
		{`{"body": "once", "dedup_id": "d"}`, "", 49},
		{`{"body": "once"}`, "k", 0},
	} {
		var answers []func() *apitest.Response
		for i := range 50 {
			answers = append(answers, postLater(t, []*apitest.Gateway{a, b}[i%2], "queues/q/send", `{"messages": [`+tc.message+`]}`, "Idempotency-Key", tc.key))
		}
		var sent []apitest.Sent
		for _, answer := range answers {
			sent = append(sent, apitest.Decode[sentAnswer](t, answer().Want(t, http.StatusCreated).Body).Messages...)
		}
		stored, duplicates := wantHandedOut(t, a, "queues/q", "once")[0], 0
		for _, s := range sent {
			if s.ID != stored.ID || !s.Timestamp.Equal(stored.Timestamp) {
				t.Fatalf("a repeat was told %+v, and the message is %+v", s, stored)
			}
			if s.Duplicate {
				duplicates++
			}
		}
		if duplicates != tc.duplicates {
			t.Errorf("%s: %d answers say duplicate, want %d", tc.message, duplicates, tc.duplicates)
		}
	}
}

func TestDedupIDBelongsToItsDestinationAndWindow(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	const message = `{"body": "first", "dedup_id": "d"}`
	a.Put(t, "queues/q", nil)
	sent := a.Send(t, "queues/q", message, `{"body": "plain"}`, `{"body": "second", "dedup_id": "d"}`)
	if sent[0].Duplicate || sent[1].Duplicate || !sent[2].Duplicate || sent[2].ID != sent[0].ID {
		t.Errorf("a repeat within one call answered %+v", sent)
	}
	a.Ack(t, apitest.Receipts(wantHandedOut(t, a, "queues/q", "first", "plain"))...)
	if again := b.Send(t, "queues/q", message)[0]; !again.Duplicate || again.ID != sent[0].ID {
		t.Errorf("a repeat after the ack answered %+v", again)
	}

	a.Delete(t, "queues/q")
	a.Put(t, "queues/q", nil)
	a.Put(t, "queues/off", `{"dedup_window_ms": 0}`)
	a.Put(t, "queues/brief", `{"dedup_window_ms": 50}`)
	for _, queue := range []string{"queues/q", "queues/off", "queues/off", "queues/brief"} {
		if b.Send(t, queue, message)[0].Duplicate {
			t.Errorf("%s took it for a duplicate", queue)
		}
	}
	apitest.Eventually(t, func() bool { return !a.Send(t, "queues/brief", message)[0].Duplicate }, "the window to pass")
	wantHandedOut(t, a, "queues/brief", "first", "first")
}

func TestIdempotencyKeyReturnsTheFirstAnswer(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	for _, queue := range []string{"queues/in", "queues/q", "queues/other"} {
		a.Put(t, queue, nil)
	}
	a.SendText(t, "queues/in", "work")
	receipt := a.Take(t, "queues/in").Receipt
	// One key serves them all, since it belongs to the path.
	for _, tc := range []struct{ path, body, other string }{
		{"queues/q/send", `{"messages": [{"body": "a"}, {"body": "b"}]}`, `{"messages": [{"body": "a"}]}`},
		{"queues/other/send", `{"messages": [{"body": "a"}, {"body": "b"}]}`, `{"messages": [{"body": "b"}, {"body": "a"}]}`},
		{"queues/q/messages", `"c"`, `"C"`},
		{"transactions", ackAndSend(receipt, "queues/q", `{"body": "d"}`), ackAndSend(receipt, "queues/q", `{"body": "D"}`)},
	} {
		first := a.Post(t, tc.path, tc.body, "Idempotency-Key", "k")
		if again := b.Post(t, tc.path, tc.body, "Idempotency-Key", "k"); again.Status != first.Status || !bytes.Equal(again.Body, first.Body) {
			t.Errorf("%s, and then %s", first, again)
		}
		b.Do(t, http.MethodPost, tc.path, tc.other, "Idempotency-Key", "k").Problem(t, http.StatusUnprocessableEntity, core.Invalid, "Idempotency-Key")
	}
	b.Do(t, http.MethodPost, "queues/q/messages?priority=9", `"c"`, "Idempotency-Key", "k").Problem(t, http.StatusUnprocessableEntity, core.Invalid, "Idempotency-Key")
	wantHandedOut(t, a, "queues/q", "a", "b", "c", "d")
	wantHandedOut(t, a, "queues/other", "a", "b")
}

func TestIdempotencyKeyWhileTheFirstRuns(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	a.Put(t, "queues/q", nil)
	conn := pgtest.Connect(t, database)
	if _, err := conn.Exec(t.Context(), `
		CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
			AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
		CREATE TRIGGER stall BEFORE INSERT ON postern_store.messages FOR EACH ROW EXECUTE FUNCTION stall()`); err != nil {
		t.Fatal(err)
	}
	gate := beginWith(t, database, `SELECT pg_advisory_xact_lock(1)`)
	first := postLater(t, a, "queues/q/messages", `"once"`, "Idempotency-Key", "k")
	awaitBlockedBy(t, conn, gate)

	b.Do(t, http.MethodPost, "queues/q/messages", `"once"`, "Idempotency-Key", "k").Problem(t, http.StatusConflict, core.Conflict, "still running")
	endTransaction(t, gate, true)
	if want, got := first().OK(t), b.Post(t, "queues/q/messages", `"once"`, "Idempotency-Key", "k"); !bytes.Equal(got.Body, want.Body) {
		t.Errorf("%s, and then %s", want, got)
	}
	wantHandedOut(t, a, "queues/q", "once")
}

func TestDedupIDThatAnApplicationHolds(t *testing.T) {
	t.Parallel()
	a, _, database := startTwins(t)
	for queue, commit := range map[string]bool{"queues/committed": true, "queues/undone": false} {
		a.Put(t, queue, nil)
		tx := beginWith(t, database, `SELECT postern.send($1, '{"body": "sql", "dedup_id": "d"}')`, queue)
		held := postLater(t, a, queue+"/send", `{"messages": [{"body": "http", "dedup_id": "d"}]}`)

		a.Send(t, queue, `{"body": "neighbour", "dedup_id": "e"}`)
		wantHandedOut(t, a, queue, "neighbour")

		endTransaction(t, tx, commit)
		sent := apitest.Decode[sentAnswer](t, held().OK(t).Body).Messages[0]
		stored := wantHandedOut(t, a, queue, map[bool]string{true: "sql", false: "http"}[commit])[0]
		if sent.Duplicate != commit || sent.ID != stored.ID {
			t.Errorf("%s: the send answered %+v, and the message is %s", queue, sent, stored.ID)
		}
	}
}
