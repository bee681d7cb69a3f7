package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// leaseRun sends numbered messages to queues/q, and takes them as one run.
func leaseRun(t *testing.T, g *apitest.Gateway, conn *pgx.Conn, count int, lease string) []apitest.Message {
	t.Helper()
	g.Send(t, "queues/q", messageList(count, `{"body": "%d"}`))
	run := g.Receive(t, "queues/q", `{"max": 1000, "lease_ms": `+lease+`}`)
	if rows := countRows(t, conn, `postern_store.deliveries`); len(run) != count || rows != 0 {
		t.Fatalf("got %d messages, of which %d have rows of their own; want a run of %d", len(run), rows, count)
	}
	return run
}

func TestOpenTransactionsThatAckPartsOfARunHoldUpNobody(t *testing.T) {
	t.Parallel()
	for _, level := range []string{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"} {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			g, conn, database := startWithSQL(t)
			run := leaseRun(t, g, conn, 5, "3600000")
			var open []pgx.Tx
			for _, m := range run[:3] {
				tx := beginWith(t, database, `SET TRANSACTION ISOLATION LEVEL `+level+`; SET LOCAL lock_timeout = '1ms'`)
				sqlExec(t, tx.Conn(), `SELECT postern.ack($1)`, m.Receipt)
				open = append(open, tx)
			}
			g.Ack(t, run[3].Receipt)
			g.Nack(t, `"delay_ms": 0`, run[4].Receipt)
			wantHandedOut(t, g, "queues/q", "4")

			endTransaction(t, open[0], true)
			endTransaction(t, open[1], true)
			endTransaction(t, open[2], false)
			g.AwaitCounts(t, "queues/q", core.Counts{Leased: 2})
			got := g.Settle(t, "ack", "", apitest.Receipts(run)...)
			want := apitest.Settled{Settled: 1, Failed: []apitest.Failure{
				{Receipt: run[0].Receipt, Code: core.Gone}, {Receipt: run[1].Receipt, Code: core.Gone},
				{Receipt: run[3].Receipt, Code: core.Gone}, {Receipt: run[4].Receipt, Code: core.LeaseLost},
			}}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("acking the whole run gave %+v, want %+v", got, want)
			}
			wantSQLRows(t, conn, `SELECT state, count(*) FROM postern.deliveries GROUP BY 1 ORDER BY 1`, "(acked,4)", "(leased,1)")
		})
	}
}

func TestARunLapsesAroundAnOpenTransaction(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	run := leaseRun(t, g, conn, 3, "2000")
	open := beginWith(t, database, `SELECT postern.ack($1)`, run[1].Receipt)
	g.AwaitCounts(t, "queues/q", core.Counts{Ready: 2, Leased: 1})
	g.Ack(t, apitest.Receipts(wantHandedOut(t, g, "queues/q", "0", "2"))...)

	endTransaction(t, open, false)
	if m := g.Take(t, "queues/q"); m.Text() != "1" || m.DeliveryCount != 2 {
		t.Errorf("got %+v, want the second delivery of message 1", m)
	}
}

func TestTwoTransactionsCannotBothAckOneMemberOfARun(t *testing.T) {
	t.Parallel()
	for level, state := range map[string]string{"READ COMMITTED": "PT409", "REPEATABLE READ": "40001"} {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			g, conn, database := startWithSQL(t)
			receipt := leaseRun(t, g, conn, 2, "3600000")[0].Receipt
			first, second := beginWith(t, database, `SELECT postern.ack($1)`, receipt), beginWith(t, database, `SET TRANSACTION ISOLATION LEVEL `+level)
			done := make(chan error, 1)
			go func() {
				_, err := second.Exec(t.Context(), `SELECT postern.ack($1)`, receipt)
				done <- err
			}()
			awaitBlockedBy(t, conn, first)
			endTransaction(t, first, true)
			if err := <-done; sqlStateOf(err) != state {
				t.Errorf("the second ack gave %v, want SQLSTATE %s", err, state)
			}
		})
	}
}

// twinQueue is one of two queues that are treated alike, except in how many messages one receive takes.
type twinQueue struct {
	path     string
	inRuns   bool
	ids      []string
	receipts [][]string // of each take
}

// A run is only a way to store leases, so no call may tell it from a row for each.
func TestBulkRunsBehaveAsSingleLeasesDo(t *testing.T) {
	t.Parallel()
	a, b, database := startTwins(t)
	conn := pgtest.Connect(t, database)
	for seed := range uint64(4) {
		var logs [2][]string
		for i, inRuns := range []bool{true, false} {
			q := &twinQueue{path: fmt.Sprint("queues/", seed, "-", inRuns), inRuns: inRuns}
			a.Put(t, q.path, `{"lease_ms": 3600000}`)
			random := rand.New(rand.NewPCG(seed, 13))
			for step := range 40 {
				logs[i] = append(logs[i], q.step(t, []*apitest.Gateway{a, b}[step%2], conn, random), q.describe(t, a, conn))
			}
		}
		for n := range logs[0] {
			if logs[0][n] != logs[1][n] {
				t.Fatalf("seed %d: after %q\nruns gave  %s\nand singles %s", seed, logs[0][max(n-1, 0)], logs[0][n], logs[1][n])
			}
		}
	}
	if countRows(t, conn, `postern_store.run_history`) == 0 || countRows(t, conn, `postern_store.runs`) == 0 {
		t.Error("no run was acked whole, or none is left")
	}
}

// step does one random thing, and returns what it was and what came of it.
func (q *twinQueue) step(t *testing.T, g *apitest.Gateway, conn *pgx.Conn, random *rand.Rand) string {
	action := random.IntN(12)
	if action < 4 || q.receipts == nil {
		return q.sendAndTake(t, g, 2+random.IntN(5))
	}
	all := q.receipts[max(0, len(q.receipts)-1-random.IntN(3))]
	some, id := all[random.IntN(len(all)):], q.ids[max(0, len(q.ids)-1-random.IntN(8))]
	settle := func(verb, fields string, receipts []string) string {
		result := fmt.Sprint(verb, fields)
		for _, f := range g.Settle(t, verb, fields, receipts...).Failed {
			result += fmt.Sprint(" ", slices.Index(receipts, f.Receipt), f.Code)
		}
		return result
	}
	switch action {
	case 4, 5:
		return settle("ack", "", all)
	case 6:
		return settle([]string{"ack", "extend"}[random.IntN(2)], "", some)
	case 7:
		return settle("nack", []string{`"delay_ms": 0`, `"release": true`, `"dead_letter": true`}[random.IntN(3)], some)
	case 8:
		_, err := conn.Exec(t.Context(), `SELECT postern.ack($1)`, some[0])
		return fmt.Sprint("postern.ack ", err)
	case 9:
		return fmt.Sprint("transaction ", g.Do(t, http.MethodPost, "transactions", map[string]any{"ack": some}).Status)
	case 10:
		return fmt.Sprintf("replay %s", g.Post(t, q.path+"/replay", map[string]string{"selector": "JMSMessageID = '" + id + "'"}).Body)
	}
	if random.IntN(2) == 0 {
		return fmt.Sprint("delete ", g.Do(t, http.MethodDelete, "messages/"+id, nil).Status)
	}
	return fmt.Sprintf("purge %s", g.Post(t, q.path+"/purge", map[string]any{"ids": []string{id}}).Body)
}

func (q *twinQueue) sendAndTake(t *testing.T, g *apitest.Gateway, count int) string {
	bodies := make([]string, count)
	for i := range bodies {
		bodies[i] = strconv.Itoa(len(q.ids) + i)
	}
	for _, sent := range g.SendText(t, q.path, bodies...) {
		q.ids = append(q.ids, sent.ID)
	}
	var taken []apitest.Message
	for len(taken) < count {
		if q.inRuns {
			taken = append(taken, g.Receive(t, q.path, map[string]any{"max": count - len(taken), "consumer": "me"})...)
		} else {
			taken = append(taken, g.Receive(t, q.path, `{"consumer": "me"}`)...)
		}
	}
	q.receipts = append(q.receipts, apitest.Receipts(taken))
	return fmt.Sprint("take ", apitest.Texts(taken))
}

// describe returns what the API and the views say of the queue.
func (q *twinQueue) describe(t *testing.T, g *apitest.Gateway, conn *pgx.Conn) string {
	leased := apitest.Texts(g.Browse(t, q.path, "state=leased&limit=1000"))
	slices.Sort(leased)
	var trail []string
	if response := g.Do(t, http.MethodGet, "messages/"+q.ids[len(q.ids)-2], nil); response.Status == http.StatusOK {
		for _, d := range apitest.Decode[apitest.Message](t, response.Body).Deliveries {
			trail = append(trail, fmt.Sprint(d.State, d.DeliveryCount, d.LastError))
		}
	}
	return fmt.Sprint(g.Counts(t, q.path), leased, trail, sqlText(t, conn, `
		SELECT concat((SELECT (ready, leased, dead) FROM postern.backlog WHERE source = $1), array_agg(line ORDER BY line)) FROM (
			SELECT (m.body_text, d.state, d.delivery_count, d.consumer, d.first_delivered_at >= d.sent_at, d.finished_at IS NULL)::text AS line
			FROM postern.deliveries d JOIN postern.messages m ON m.id = d.message_id WHERE d.source = $1) lines`, q.path))
}

func TestRunsAreCountedByQuotasAndTrimmedWithTheirMessages(t *testing.T) {
	t.Parallel()
	r := startHistoryRig(t, 0)
	r.Put(t, "queues/q", `{"history_ms": 0}`)
	run := leaseRun(t, r.Gateway, r.conn, 10, "3600000")
	r.Put(t, "queues/q", `{"max_messages": 10}`)
	awaitOverQuota(t, r.conn, true)
	r.Ack(t, apitest.Receipts(run)...)
	awaitOverQuota(t, r.conn, false)
	pgtest.Await(t, r.conn, `SELECT NOT EXISTS (SELECT FROM postern_store.messages UNION ALL SELECT FROM postern_store.run_history)`)

	run = leaseRun(t, r.Gateway, r.conn, 5, "3600000")
	sqlExec(t, r.conn, `SELECT postern.ack($1)`, run[0].Receipt)
	r.Delete(t, "queues/q")
	pgtest.Await(t, r.conn, `SELECT NOT EXISTS (
		SELECT FROM postern_store.messages UNION ALL SELECT FROM postern_store.runs UNION ALL SELECT FROM postern_store.run_exits)`)
}
