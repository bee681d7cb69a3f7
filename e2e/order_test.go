package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// A waiting consumer's claim may run in the transaction of a send. If a younger
// transaction has committed by then, PostgreSQL's snapshot makes the send's own
// transaction look finished. The messages that the consumer leaves must still be found.

func TestAConditionalSendThatMeetsAWaitingConsumerKeepsItsPlace(t *testing.T) {
	t.Parallel()
	// So many new ids give a transaction its own id before it has written a row.
	const count = 100
	messages := messageList(count, `{"body": "%d"}`)
	for _, kind := range []string{"keyed", "transaction"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			g, conn, database := startWithSQL(t)
			// Nothing shows when a receive has begun to wait, so there are several rounds.
			for round := range 3 {
				queue := fmt.Sprint("queues/round-", round)
				waiting := startWaiting(t, g, queue)
				path, body, key := queue+"/send", `{"messages": [`+messages+`]}`, queue
				if kind == "transaction" {
					g.SendText(t, "queues/q", "input")
					path, body, key = "transactions", ackAndSend(g.Take(t, "queues/q").Receipt, queue, messages), ""
				}

				// This lock stops the send before its claim takes a snapshot.
				lock := beginWith(t, database, `LOCK TABLE deliveries IN ACCESS EXCLUSIVE MODE`)
				sent := postLater(t, g, path, body, "Idempotency-Key", key)
				awaitBlockedWriter(t, conn, lock)
				sqlExec(t, conn, `SELECT pg_current_xact_id()`) // the younger transaction
				endTransaction(t, lock, true)
				sent().OK(t)
				wantNonePassedOver(t, g, queue, waiting().OK(t), count)
			}
		})
	}
}

// A plain send's transaction has an id before the claim only if it has already stored
// the messages of another queue.
func TestPlainSendsThatMeetWaitingConsumersKeepTheirPlaces(t *testing.T) {
	t.Parallel()
	const queues, count = 8, 10
	g, conn, _ := startWithSQL(t)
	// The sleep gathers sends into one transaction. The block that is rolled back has a
	// younger transaction id, and its end does to a snapshot what another's commit would.
	sqlExec(t, conn, `
		CREATE TABLE public.scratch ();
		CREATE FUNCTION public.end_a_younger_transaction() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			PERFORM pg_sleep(0.03);
			INSERT INTO public.scratch DEFAULT VALUES;
			RAISE 'roll back';
		EXCEPTION WHEN raise_exception THEN
			RETURN NULL;
		END $$;
		CREATE TRIGGER younger AFTER INSERT ON postern_store.messages EXECUTE FUNCTION public.end_a_younger_transaction()`)
	waiting, sends := map[string]func() *apitest.Response{}, []func() *apitest.Response{}
	for i := range queues {
		queue := fmt.Sprint("queues/q", i)
		waiting[queue] = startWaiting(t, g, queue)
	}
	for queue := range waiting {
		sends = append(sends, postLater(t, g, queue+"/send", `{"messages": [`+messageList(count, `{"body": "%d"}`)+`]}`))
	}
	for _, sent := range sends {
		sent().OK(t)
	}
	for queue, received := range waiting {
		wantNonePassedOver(t, g, queue, received().OK(t), count)
	}
}

// startWaiting creates a queue, and starts a receive that waits for one message.
func startWaiting(t *testing.T, g *apitest.Gateway, queue string) func() *apitest.Response {
	t.Helper()
	g.Put(t, queue, nil)
	waiting := postLater(t, g, queue+"/receive", `{"max": 1, "wait_ms": 60000}`)
	wantHandedOut(t, g, queue)
	return waiting
}

// wantNonePassedOver checks a queue that was sent count numbered messages. The waiting
// consumer must have the first, and the rest must come at once and ahead of a later send.
func wantNonePassedOver(t *testing.T, g *apitest.Gateway, queue string, received *apitest.Response, count int) {
	t.Helper()
	wantBodiesInOrder(t, apitest.Decode[apitest.Batch](t, received.Body).Messages, "0")
	wantBodiesInOrder(t, g.Receive(t, queue, `{"max": 1}`), "1")
	var rest []string
	for i := 2; i <= count; i++ {
		rest = append(rest, strconv.Itoa(i))
	}
	g.SendText(t, queue, strconv.Itoa(count))
	wantHandedOut(t, g, queue, rest...)
}

// awaitBlockedWriter waits until a transaction that has an id is blocked by holder. A send
// need not have its id at that point, so this gives up well within the gateway's lock_timeout.
func awaitBlockedWriter(t *testing.T, conn *pgx.Conn, holder pgx.Tx) {
	t.Helper()
	began := time.Now()
	apitest.Eventually(t, func() bool {
		return time.Since(began) > 300*time.Millisecond || countRows(t, conn,
			`pg_stat_activity WHERE backend_xid IS NOT NULL AND $1 = ANY (pg_blocking_pids(pid))`, holder.Conn().PgConn().PID()) > 0
	}, "a writer to be blocked")
}

// The claim is stopped inside the database, so that it is sure to be under way when the client hangs up.
func TestAReceiveThatHangsUpEndsOnlyAfterItsRelease(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	g := apitest.Start(t, database)
	g.Put(t, "queues/q", nil)
	g.SendText(t, "queues/q", "first", "second")
	gate := newGate(t, database)
	gate.stopWrites("UPDATE", "deliveries", "NEW.consumer = 'leaves' AND NEW.state = 'leased'")
	conn, err := net.Dial("tcp", strings.TrimPrefix(g.URL, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	const body = `{"consumer": "leaves"}`
	fmt.Fprintf(conn, "POST /v1/queues/q/receive HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	gate.whileStopped(func() {
		_ = conn.(*net.TCPConn).CloseWrite()
		_ = conn.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the call ended while its claim was under way: %v", err)
		}
	})
	_ = conn.SetReadDeadline(time.Now().Add(apitest.Patience))
	_, _ = io.Copy(io.Discard, conn)
	wantHandedOut(t, g, "queues/q", "first", "second")
}
