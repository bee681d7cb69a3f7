package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// These tests show that heavy work on one source does not hold up another. They measure
// no time. They either stop the heavy work at a gate while queues/q must be served, or
// count how much of it one transaction does.

// wantServed takes a queue through each kind of send, each kind of timer, and an ack.
func wantServed(t *testing.T, g *apitest.Gateway, queue string) {
	t.Helper()
	ackNext := func(want string) {
		t.Helper()
		messages := g.Receive(t, queue, `{"wait_ms": 20000}`)
		wantBodiesInOrder(t, messages, want)
		g.Ack(t, messages[0].Receipt)
	}
	g.SendText(t, queue, "plain")
	ackNext("plain")
	g.Post(t, queue+"/send", `{"messages": [{"body": "keyed"}]}`, "Idempotency-Key", "served")
	ackNext("keyed")
	g.Send(t, queue, `{"body": "first", "group_id": "g"}`, `{"body": "second", "group_id": "g"}`)
	ackNext("first")
	ackNext("second")
	g.SendText(t, queue, "lapsed")
	wantBodiesInOrder(t, g.Receive(t, queue, `{"lease_ms": 100}`), "lapsed")
	ackNext("lapsed")
	g.Send(t, queue, `{"body": "delayed", "delay_ms": 200}`)
	ackNext("delayed")
}

// createWideTopic creates a topic whose subscriptions are named from s0 on.
func createWideTopic(t *testing.T, g *apitest.Gateway, topic string, subscriptions int, settings any) {
	t.Helper()
	g.Put(t, topic, nil)
	for i := range subscriptions {
		g.Put(t, fmt.Sprint(topic, "/subscriptions/s", i), settings)
	}
}

// fillQueue sends thousands of messages, which have a property n, and returns the last one's id.
func fillQueue(t *testing.T, g *apitest.Gateway, queue string, thousands int) (lastID string) {
	t.Helper()
	for range thousands {
		lastID = g.Send(t, queue, messageList(1000, `{"properties": {"n": %d}}`))[999].ID
	}
	return lastID
}

func awaitQuotaState(t *testing.T, conn *pgx.Conn, queue string, over bool) {
	t.Helper()
	pgtest.Await(t, conn, `SELECT EXISTS (SELECT FROM postern_store.over_quota WHERE destination_id = `+storedID(t, conn, queue)+`) = $1`, over)
}

func TestSendsToACostlyTopicDoNotHoldUpOtherQueues(t *testing.T) {
	t.Parallel()
	terms := make([]string, 200)
	for i := range terms {
		terms[i] = fmt.Sprint("n > ", i-1)
	}
	for name, tc := range map[string]struct {
		subscriptions int
		selector      string
		keyed         bool
	}{
		"many subscriptions":             {subscriptions: 20},
		"many subscriptions, keyed send": {subscriptions: 20, keyed: true},
		"a long selector":                {subscriptions: 1, selector: strings.Join(terms, " OR ")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const senders, batch = 4, 50
			g, conn, database := startWithSQL(t)
			createWideTopic(t, g, "topics/t", tc.subscriptions, map[string]string{"selector": tc.selector})
			gate := newGate(t, database)
			gate.stopWrites("INSERT", "messages", "NEW.destination_id = "+storedID(t, conn, "topics/t"))

			var sends []func() *apitest.Response
			for i := range senders {
				key := ""
				if tc.keyed {
					key = fmt.Sprint("sender-", i)
				}
				sends = append(sends, postLater(t, g, "topics/t/send",
					`{"messages": [`+messageList(batch, `{"properties": {"n": %d}}`)+`]}`, "Idempotency-Key", key))
			}
			gate.whileStopped(func() { wantServed(t, g, "queues/q") })
			for _, sent := range sends {
				sent().OK(t)
			}
			g.AwaitCounts(t, "topics/t/subscriptions/s0", core.Counts{Ready: senders * batch})
		})
	}
}

func TestBulkASendOfOverAMillionDeliveriesIsRefused(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	createWideTopic(t, g, "topics/t", 1002, nil)
	createWideTopic(t, g, "topics/modest", 20, nil)
	// The refusal must come before anything is stored.
	gate := newGate(t, database)
	gate.stopWrites("INSERT", "messages", "true")
	messages := messageList(1000, `{"body": %d}`)
	for _, call := range [][2]string{
		{"transactions", `{"send": [{"destination": "topics/modest", "messages": [{}]}, {"destination": "topics/t", "messages": [` + messageList(999, `{"body": %d}`) + `]}]}`},
		{"transactions", `{"send": [{"destination": "topics/t", "messages": [` + messages + `]}]}`},
		{"topics/t/send", `{"messages": [` + messages + `]}`},
	} {
		g.Do(t, http.MethodPost, call[0], call[1]).Problem(t, http.StatusRequestEntityTooLarge, core.TooLarge)
	}
	gate.open()
	g.SendText(t, "topics/t", "small enough")
	wantHandedOut(t, g, "topics/t/subscriptions/s1000", "small enough")
	wantSQLRows(t, conn, `SELECT count(*) FROM postern.messages`, "(1)")
}

func TestMessagesThatFallDueDoNotHoldUpOtherTimers(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	g.Put(t, "queues/busy", nil)
	gate := newGate(t, database)
	gate.stopWrites("UPDATE OR DELETE", "deliveries", "OLD.source_id = "+storedID(t, conn, "queues/busy"))
	g.Send(t, "queues/busy", messageList(1000, `{"body": %d, "delay_ms": 200}`))
	gate.whileStopped(func() { wantServed(t, g, "queues/q") })
	g.AwaitCounts(t, "queues/busy", core.Counts{Ready: 1000})
}

const expireIntoTopic = `{"dead_letter_expired": true, "dead_letter_to": "topics/dead"}`

func TestExpiryIntoATopicDoesNotHoldUpOtherTimers(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	createWideTopic(t, g, "topics/dead", 20, nil)
	g.Put(t, "queues/busy", expireIntoTopic)
	gate := newGate(t, database)
	gate.stopWrites("INSERT", "messages", "NEW.destination_id = "+storedID(t, conn, "topics/dead"))
	g.Send(t, "queues/busy", messageList(10, `{"body": %d, "ttl_ms": 100}`))
	gate.whileStopped(func() { wantServed(t, g, "queues/q") })
	g.AwaitCounts(t, "topics/dead/subscriptions/s0", core.Counts{Ready: 10})
}

func TestExpiryIntoAWideTopicTakesSmallSteps(t *testing.T) {
	t.Parallel()
	const subscriptions, messages, limit = 100, 160, 8000
	g, conn, _ := startWithSQL(t)
	createWideTopic(t, g, "topics/dead", subscriptions, nil)
	g.Put(t, "queues/busy", expireIntoTopic)
	largest := measureTransactions(t, conn, "deliveries", "count(*)")
	g.Send(t, "queues/busy", messageList(messages, `{"body": %d, "ttl_ms": 100}`))
	g.AwaitCounts(t, "topics/dead/subscriptions/s0", core.Counts{Ready: messages})
	if n := largest(); n > limit {
		t.Errorf("one transaction wrote %d deliveries, want at most %d", n, limit)
	}
}

func TestACommitOfManyGroupsDoesNotHoldUpOtherQueues(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	g.Put(t, "queues/busy", nil)
	gate := newGate(t, database)
	gate.stopWrites("UPDATE OR DELETE", "deliveries", "OLD.source_id = "+storedID(t, conn, "queues/busy"))
	sqlExec(t, conn, `SELECT postern.send('queues/busy', json_build_object('group_id', n::text)) FROM generate_series(1, 300) n`)
	gate.whileStopped(func() { wantServed(t, g, "queues/q") })
	for taken := 0; taken < 300; {
		messages := g.Receive(t, "queues/busy", `{"max": 1000, "wait_ms": 60000, "lease_ms": 600000}`)
		if taken += len(messages); len(messages) == 0 {
			t.Fatalf("only %d groups had their first message handed out", taken)
		}
	}
}

func TestCountingOneBacklogDoesNotFreezeOtherQuotas(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	g.Put(t, "queues/q", `{"max_messages": 1}`)
	g.Put(t, "queues/deep", nil)
	fillQueue(t, g, "queues/deep", 1)
	gate := newGate(t, database)
	gate.stopWrites("INSERT OR UPDATE", "backlog_blocks", "NEW.destination_id = "+storedID(t, conn, "queues/deep"))

	// The response may wait for the count.
	var setting errgroup.Group
	setting.Go(func() error {
		response, err := g.Try(t.Context(), http.MethodPut, "queues/deep", `{"max_messages": 10}`)
		if err == nil && response.Status != http.StatusOK {
			err = fmt.Errorf("%s", response)
		}
		return err
	})
	gate.whileStopped(func() {
		g.SendText(t, "queues/q", "fills the quota")
		awaitQuotaState(t, conn, "queues/q", true)
		g.Do(t, http.MethodPost, "queues/q/messages", `1`).Problem(t, http.StatusTooManyRequests, core.QuotaExceeded)
		g.Ack(t, g.Take(t, "queues/q").Receipt)
		awaitQuotaState(t, conn, "queues/q", false)
	})
	if err := setting.Wait(); err != nil {
		t.Fatal(err)
	}
	awaitQuotaState(t, conn, "queues/deep", true)
}

func TestADeepBacklogIsCountedInSmallSteps(t *testing.T) {
	t.Parallel()
	const thousands, limit = 25, 15000
	g, conn, _ := startWithSQL(t)
	fillQueue(t, g, "queues/q", thousands)
	largest := measureTransactions(t, conn, "backlog_blocks", "sum(messages)")
	g.Put(t, "queues/q", map[string]int{"max_messages": thousands * 1000})
	awaitQuotaState(t, conn, "queues/q", true)
	if n := largest(); n > limit {
		t.Errorf("one transaction counted %d messages, want at most %d", n, limit)
	}
}

func TestAnOpenAckOnADeletedQueueDoesNotStopUpkeep(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	g.Put(t, "queues/held", nil)
	g.SendText(t, "queues/held", "held")
	ack := beginWith(t, database, `SELECT postern.ack($1)`, g.Take(t, "queues/held").Receipt)
	g.Delete(t, "queues/held")

	g.Put(t, "queues/deleted", nil)
	g.SendText(t, "queues/deleted", "to be swept")
	deleted := storedID(t, conn, "queues/deleted")
	g.Delete(t, "queues/deleted")
	g.Put(t, "queues/idle", `{"idle_timeout_ms": 1000}`)
	g.Put(t, "queues/q", `{"dedup_window_ms": 100}`)
	g.Send(t, "queues/q", `{"dedup_id": "to be trimmed"}`)

	var left [3]int
	apitest.Eventually(t, func() bool {
		left = [3]int{
			countRows(t, conn, `postern_store.messages WHERE destination_id = `+deleted),
			countRows(t, conn, `postern_store.sources WHERE path = 'queues/idle'`),
			countRows(t, conn, `postern_store.dedup`),
		}
		return left == [3]int{}
	}, "a deleted queue's message, an idle queue and an old dedup_id to go; %v are left", &left)
	endTransaction(t, ack, false)
}

func TestLongSelectorScansOfOneQueueTakeTurns(t *testing.T) {
	t.Parallel()
	const selectors = 12
	database := pgtest.Database(t)
	_, url := ordinaryRole(t, database)
	g, conn := apitest.Start(t, url), pgtest.Connect(t, database)
	g.Put(t, "queues/q", nil)
	g.Put(t, "queues/deep", nil)
	// A scan that has come as far as the last message is a long one.
	last := fillQueue(t, g, "queues/deep", 10)
	gate := newGate(t, database)
	gate.stopReads("messages", fmt.Sprintf("destination_id = %s AND id = x'%s'::bigint", storedID(t, conn, "queues/deep"), strings.TrimPrefix(last, "ID:")))

	// No index serves these selectors, and no message matches them.
	var scans errgroup.Group
	for i := range selectors {
		scans.Go(func() error { return wantNoMatch(t.Context(), g, "queues/deep", fmt.Sprint("n < -", i)) })
	}
	gate.whileStopped(func() {
		wantServed(t, g, "queues/q")
		if n := countRows(t, conn, sessionsAtTheGate); n > 1 {
			t.Errorf("%d scans of one queue ran at once, each on a connection of its own", n)
		}
	})
	if err := scans.Wait(); err != nil {
		t.Fatal(err)
	}
}

func wantNoMatch(ctx context.Context, g *apitest.Gateway, source, selector string) error {
	batch, err := postInto[apitest.Batch](ctx, g.Client, source+"/receive", map[string]string{"selector": selector})
	if err == nil && len(batch.Messages) > 0 {
		err = fmt.Errorf("the selector %s matched %+v", selector, batch.Messages[0])
	}
	return err
}
