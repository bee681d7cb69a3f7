package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestEachTickSendsOneMessageWhileGatewaysAreKilled(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	conn := pgtest.Connect(t, database)
	gateways := []*gatewaytest.Gateway{gatewaytest.Start(t, database), gatewaytest.Start(t, database), gatewaytest.Start(t, database)}
	client := apitest.NewClient(t, gateways[0].URL)
	client.Put(t, "queues/q", nil)
	client.Put(t, "queues/q/schedules/s", `{"cron": "@every 1s"}`)
	for _, g := range append(gateways, gateways...) {
		// Each is killed at a tick, when it may be in the middle of sending.
		sqlExec(t, conn, `SELECT pg_sleep_until(next_at) FROM postern_store.schedules`)
		g.Kill()
		pgtest.Await(t, conn, `SELECT next_at > now() FROM postern_store.schedules`)
		g.Restart()
	}
	wantSQLRows(t, conn, `
		SELECT count(*) >= 6, count(DISTINCT origin_at) = count(*), max(origin_at) - min(origin_at) = (count(*) - 1) * interval '1 s', bool_and(sent_at >= origin_at)
		FROM postern_store.messages`, "(t,t,t,t)")

	for _, g := range gateways {
		g.Kill()
	}
	sqlExec(t, conn, `TRUNCATE postern_store.messages; UPDATE postern_store.schedules SET next_at = next_at - interval '20 s'`)
	stopped := sqlText(t, conn, `SELECT now()::text`)
	gateways[0].Restart()
	gateways[1].Restart()
	pgtest.Await(t, conn, `SELECT count(*) > 1 FROM postern_store.messages`)
	wantSQLRows(t, conn, `SELECT count(*) FROM postern_store.messages WHERE origin_at < '`+stopped+`'`, "(1)")
}

func TestSchedulesAreSetPausedAndDeleted(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	conn := pgtest.Connect(t, database)
	put := func(settings string) core.Schedule {
		return apitest.Decode[core.Schedule](t, a.Put(t, "topics/t/schedules/s", settings).Body)
	}
	a.Put(t, "topics/t", nil)
	a.Put(t, "topics/t/subscriptions/s", `{"selector": "n = 1"}`)
	for settings, words := range map[string]string{
		`{}`: `"cron" is needed`, `{"cron": "* * *"}`: "five fields", `{"cron": "@daily", "time_zone": "Mars"}`: "Mars",
		`{"cron": "@daily", "message": {"dedup_id": "d"}}`: "dedup_id", `{"cron": "@daily", "message": {"priority": 10}}`: "priority",
	} {
		a.Do(t, http.MethodPut, "topics/t/schedules/s", settings).Problem(t, 422, core.Invalid, words)
	}

	first := put(`{"cron": "30 6 * * *", "time_zone": "Asia/Kolkata"}`)
	if got := first.NextAt.UTC().Format(time.TimeOnly); got != "01:00:00" || time.Until(first.NextAt) > 24*time.Hour {
		t.Errorf("the next tick is at %v", first.NextAt)
	}
	if s := put(`{"message": {"body": "tick", "properties": {"n": 1}, "group_id": "g"}}`); !s.NextAt.Equal(first.NextAt) {
		t.Errorf("a new message has moved the tick to %v", s.NextAt)
	}
	put(string(b.Get(t, "topics/t/schedules/s").Body))
	put(`{"cron": "@every 1s"}`)
	a.Stop() // the other must have heard of it
	a = b
	wantBodiesInOrder(t, b.Receive(t, "topics/t/subscriptions/s", `{"wait_ms": 30000}`), "tick")

	b.Put(t, "topics/t", `{"max_messages": 1}`)
	pgtest.Await(t, conn, `SELECT last_error IS NOT NULL FROM postern_store.schedules`)
	if s := put(`{"paused": true}`); !s.Paused || !s.NextAt.IsZero() || s.LastAt.IsZero() || s.LastError == "" {
		t.Errorf("paused, it is %+v", s)
	}
	if items := apitest.Decode[apitest.Page[core.Schedule]](t, b.Get(t, "topics/t/schedules").Body).Items; len(items) != 1 || items[0].Cron != "@every 1s" {
		t.Errorf("the list is %+v", items)
	}
	b.Delete(t, "topics/t/schedules/s")
	b.Do(t, http.MethodGet, "topics/t/schedules/s", nil).Problem(t, 404, core.NotFound, "no schedule s")
}
