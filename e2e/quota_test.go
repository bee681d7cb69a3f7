package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/functions"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func awaitOverQuota(t *testing.T, conn *pgx.Conn, over bool) {
	t.Helper()
	pgtest.Await(t, conn, `SELECT EXISTS (SELECT FROM postern_store.over_quota) = $1`, over)
}

func awaitThrottled(t *testing.T, conn *pgx.Conn, throttled bool) {
	t.Helper()
	pgtest.Await(t, conn, `SELECT EXISTS (SELECT FROM postern_store.throttles) = $1`, throttled)
}

func TestQuotaRefusesUntilDrained(t *testing.T) {
	t.Parallel()
	for setting, limit := range map[string]int{"max_messages": 3, "max_bytes": 30} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			a, b, database := startTwins(t)
			conn := pgtest.Connect(t, database)
			const message = `{"body": "ten bytes!"}`
			a.Put(t, "queues/q", map[string]int{setting: limit})
			a.Put(t, "queues/other", nil)
			a.Send(t, "queues/q", `{"body": "ten bytes!", "dedup_id": "first"}`)
			b.Send(t, "queues/q", `{"body": "ten bytes!", "delay_ms": 600000}`)
			sqlSend(t, conn, "queues/q", message)
			awaitOverQuota(t, conn, true)

			for _, g := range []*apitest.Gateway{a, b} {
				response := g.Do(t, http.MethodPost, "queues/q/messages", `1`)
				response.Problem(t, http.StatusTooManyRequests, core.QuotaExceeded, "queues/q", setting)
				if response.Header.Get("Retry-After") == "" {
					t.Error("there is no Retry-After")
				}
			}
			wantSQLState(t, conn, "PT429", sendInSQL, "queues/q", message)
			sqlSend(t, conn, "queues/q", `{"dedup_id": "first"}`) // a repeat stores nothing
			b.Send(t, "queues/other", message)

			b.Ack(t, b.Take(t, "queues/q").Receipt)
			awaitOverQuota(t, conn, false)
			a.Send(t, "queues/q", message)
			awaitOverQuota(t, conn, true)
			b.Nack(t, `"dead_letter": true`, b.Take(t, "queues/q").Receipt)
			awaitOverQuota(t, conn, false)
			a.Post(t, "queues/q/redrive", nil)
			awaitOverQuota(t, conn, true)

			// A change of the setting holds everywhere by the time it is answered.
			a.Put(t, "queues/q", map[string]int{setting: 0})
			b.Send(t, "queues/q", message)
			a.Put(t, "queues/q", map[string]int{setting: limit})
			b.Do(t, http.MethodPost, "queues/q/messages", `1`).Want(t, http.StatusTooManyRequests)
			a.Put(t, "queues/q", map[string]int{setting: 10 * limit})
			b.Send(t, "queues/q", message)
		})
	}
}

// The tally of a topic must equal a plain count of its messages, each once, whatever happens to them.
func TestBacklogTallyMatchesACount(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	conn := pgtest.Connect(t, database)
	a.Put(t, "topics/t", `{"max_messages": 1000000}`)
	random := rand.New(rand.NewPCG(6, 6))
	for step := range 150 {
		g, source := []*apitest.Gateway{a, b}[step%2], fmt.Sprint("topics/t/subscriptions/s", random.IntN(3))
		g.Put(t, source, nil)
		receipts := apitest.Receipts(g.Receive(t, source, `{"max": 7}`))
		switch action := random.IntN(12); {
		case action < 4:
			sqlExec(t, conn, `SELECT nextval('postern_store.message_ids') FROM generate_series(1, 300)`) // spreads them over blocks
			extra := []string{`"priority": 9`, `"delay_ms": 20`, `"ttl_ms": 20`, `"group_id": "g"`}[action]
			g.Send(t, "topics/t", messageList(10, `{"body": "%d", `+extra+`}`))
		case action < 6 && len(receipts) > 0:
			g.Settle(t, "ack", "", receipts...)
		case action < 8 && len(receipts) > 0:
			g.Settle(t, "nack", `"dead_letter": true`, receipts...)
		case action == 8:
			g.Post(t, source+"/redrive", nil)
		case action == 9:
			g.Post(t, source+"/replay", nil)
		case action == 10:
			g.Post(t, source+"/purge", `{"state": "ready", "all": true}`)
		case action == 11:
			g.Delete(t, source)
		}
		if step%15 == 14 {
			pgtest.Await(t, conn, `
				SELECT (messages, bytes) = (
					SELECT count(*), coalesce(sum(size), 0) FROM postern.messages
					WHERE id IN (SELECT message_id FROM postern.deliveries WHERE state IN ('ready', 'scheduled', 'leased')))
				FROM postern_store.backlogs`)
		}
	}
}

func TestQuotaCatchesUpAfterNoGatewayRan(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	g.Put(t, "queues/q", `{"max_messages": 2}`)
	g.Stop()
	sqlExec(t, conn, `SELECT postern.send('queues/q', '{}') FROM generate_series(1, 3)`)
	sqlExec(t, conn, `DELETE FROM postern_store.journal; UPDATE postern_store.last_tally SET at = at - interval '1 hour'`)
	apitest.Start(t, database)
	awaitOverQuota(t, conn, true)
}

func TestFlowControlSlowsSendersOverAllGateways(t *testing.T) {
	t.Parallel()
	const minRate, maxRate, senders, high = 10, 20, 4, 20
	a, b, database := startTwins(t)
	a.Put(t, "queues/q", fmt.Sprintf(`{"flow_control": {"messages": {"high": %d, "low": 5}, "min_rate": %d, "max_rate": %d}}`, high, minRate, maxRate))
	a.Send(t, "queues/q", messageList(high+1, `{"body": %d}`))
	awaitBothPacing(t, a, b)

	var left atomic.Int64
	left.Store(40)
	var running sync.WaitGroup
	start := time.Now()
	for i := range senders {
		running.Go(func() {
			for left.Add(-1) >= 0 {
				if _, err := postInto[apitest.Sent](t.Context(), []*apitest.Gateway{a, b}[i%2].Client, "queues/q/messages", `1`); err != nil {
					t.Error(err)
				}
			}
		})
	}
	running.Wait()
	// A busy machine only makes this slower. The 100 ms are the most that idle senders can save up.
	if rate := 40 / (time.Since(start) + 100*time.Millisecond).Seconds(); rate > maxRate {
		t.Errorf("%.1f messages a second got through, want at most %d", rate, maxRate)
	}

	// The lower bound is checked on the waits asked for, which no load can stretch.
	previous := float64(maxRate)
	for _, age := range []string{"0 s", "5 s", "1 year"} {
		tx := beginWith(t, database, `UPDATE throttles SET since = clock_timestamp() - $1::text::interval`, age)
		var rate float64
		if err := tx.QueryRow(t.Context(), functions.Qualify(`SELECT 1000 / interval_ms FROM throttles, fn.throttle(destination_id, 1, 60000)`)).Scan(&rate); err != nil {
			t.Fatal(err)
		}
		if rate < minRate || rate > previous || (age == "1 year" && rate > minRate+0.01) {
			t.Errorf("after %s the rate is %v, want from %d to %v", age, rate, minRate, previous)
		}
		previous = rate
		endTransaction(t, tx, false)
	}
}

func awaitBothPacing(t *testing.T, gateways ...*apitest.Gateway) {
	t.Helper()
	for _, g := range gateways {
		apitest.Eventually(t, func() bool { _, lifted := g.Store.Engine.Throttle("queues/q", 0); return lifted != nil }, "flow control to start")
	}
}

func TestFlowControlDoesNotHoldARepeat(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", `{"flow_control": {"bytes": {"high": 45, "low": 25}, "min_rate": 0.001, "max_rate": 0.001}}`)
	body := strings.Repeat("x", 50)
	a.Post(t, "queues/q/messages", body, "Content-Type", "text/plain", "Idempotency-Key", "k")
	awaitBothPacing(t, a, b)

	// Held, it would take a minute.
	began := time.Now()
	b.Post(t, "queues/q/messages", body, "Content-Type", "text/plain", "Idempotency-Key", "k")
	if took := time.Since(began); took > 45*time.Second {
		t.Errorf("the repeat was held for %v", took)
	}
	b.AwaitCounts(t, "queues/q", core.Counts{Ready: 1})
}

func TestFlowControlLetsAHeldSenderGo(t *testing.T) {
	t.Parallel()
	for name, release := range map[string]func(t *testing.T, holder, other *apitest.Gateway){
		"below low": func(t *testing.T, _, other *apitest.Gateway) {
			other.Receive(t, "queues/q", `{"max": 2, "ack_mode": "at_most_once"}`)
		},
		"turned off": func(t *testing.T, _, other *apitest.Gateway) { other.Put(t, "queues/q", `{"flow_control": {}}`) },
		"deleted":    func(t *testing.T, _, other *apitest.Gateway) { other.Delete(t, "queues/q") },
		"draining":   func(_ *testing.T, holder, _ *apitest.Gateway) { holder.Broker.Drain() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b, database := startTwins(t)
			conn := pgtest.Connect(t, database)
			a.Put(t, "queues/other", nil)
			a.Put(t, "queues/q", `{"flow_control": {"bytes": {"high": 45, "low": 25}, "min_rate": 0.001, "max_rate": 0.001}}`)
			ten := strings.Repeat("x", 10)
			a.SendText(t, "queues/q", ten, ten, ten, ten, ten)
			awaitBothPacing(t, a, b)

			// Left alone it would be held for a minute.
			ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
			defer cancel()
			answered := make(chan error, 1)
			go func() {
				_, err := postInto[apitest.Sent](ctx, a.Client, "queues/q/messages", "")
				answered <- err
			}()
			b.AwaitCounts(t, "queues/q", core.Counts{Ready: 6})
			a.Send(t, "queues/other", `{}`)
			sqlSend(t, conn, "queues/q", `{}`)
			a.Ack(t, apitest.Receipts(a.Receive(t, "queues/q", `{"max": 2}`))...)
			pgtest.Await(t, conn, `SELECT bytes = 30 FROM postern_store.backlogs`)
			awaitThrottled(t, conn, true)
			if len(answered) > 0 {
				t.Fatalf("the sender was let go between the marks: %v", <-answered)
			}
			release(t, a, b)
			if err := <-answered; err != nil {
				t.Fatal(err)
			}
		})
	}
}
