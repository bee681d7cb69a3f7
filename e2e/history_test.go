package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// historyRig is two gateways that trim with hardly any grace.
type historyRig struct {
	*apitest.Gateway
	conn     *pgx.Conn
	database string
}

func startHistoryRig(t *testing.T, maxBytes int64) historyRig {
	t.Helper()
	database := pgtest.Database(t)
	eager := func(c *gateway.Config) {
		c.Store.HistoryGrace, c.Store.HistoryMaxBytes = 150*time.Millisecond, maxBytes
	}
	apitest.Start(t, database, eager)
	return historyRig{apitest.Start(t, database, eager), pgtest.Connect(t, database), database}
}

func (r historyRig) awaitTrimmed(t *testing.T, id string) {
	t.Helper()
	pgtest.Await(t, r.conn, `SELECT NOT EXISTS (SELECT FROM postern.messages WHERE id = $1)`, id)
}

// wantKept lets trimming pass all that has happened so far, and then lists the types of what is left.
func (r historyRig) wantKept(t *testing.T, want string) {
	t.Helper()
	r.Put(t, "topics/marker", `{"history_ms": 0}`)
	r.awaitTrimmed(t, r.Send(t, "topics/marker", `{}`)[0].ID)
	if got := sqlText(t, r.conn, `SELECT coalesce(string_agg(type, ' ' ORDER BY id), '') FROM postern.messages`); got != want {
		t.Fatalf("the messages kept are %q, want %q", got, want)
	}
}

func TestTrimmingRemovesOnlyFinishedMessages(t *testing.T) {
	t.Parallel()
	r := startHistoryRig(t, 0)
	r.Put(t, "queues/q", `{"history_ms": 0, "lease_ms": 600000}`)
	take := func(name string) string {
		r.Send(t, "queues/q", `{"type": "`+name+`"}`)
		return r.Take(t, "queues/q").Receipt
	}
	leased := take("leased")
	r.Nack(t, `"delay_ms": 0`, take("acked"))
	r.Ack(t, r.Take(t, "queues/q").Receipt)
	r.Nack(t, `"dead_letter": true`, take("dead"))
	r.Send(t, "queues/q", `{"type": "ready"}`, `{"type": "expired", "ttl_ms": 1}`, `{"type": "delayed", "delay_ms": 600000}`)
	pgtest.Await(t, r.conn, `SELECT count(*) = 4 FROM postern_store.deliveries`)
	r.wantKept(t, "leased dead ready delayed")

	r.Ack(t, leased)
	r.wantKept(t, "dead ready delayed")
	r.Post(t, "queues/q/purge", `{"all": true}`)
	r.wantKept(t, "")
	wantSQLRows(t, r.conn, `
		SELECT (SELECT count(*) FROM postern_store.history), (SELECT count(*) FROM postern_store.failures),
			(SELECT count(*) FROM postern_store.lots), (SELECT bytes FROM postern_store.history_size)`, "(0,0,0,0)")
}

func TestTrimmingABatchStopsAtItsUnfinishedMessages(t *testing.T) {
	t.Parallel()
	r := startHistoryRig(t, 0)
	r.Put(t, "queues/q", `{"history_ms": 0, "lease_ms": 600000}`)
	r.Send(t, "queues/q", messageList(60, `{"type": "m%d"}`))
	receipts := apitest.Receipts(r.Receive(t, "queues/q", `{"max": 60}`))
	r.Ack(t, slices.Concat(receipts[1:30], receipts[31:59])...)
	r.wantKept(t, "m0 m30 m59")
}

func TestTopicMessageIsKeptForItsLastDelivery(t *testing.T) {
	t.Parallel()
	r := startHistoryRig(t, 0)
	r.Put(t, "topics/t", `{"history_ms": 0}`)
	r.Send(t, "topics/t", `{"type": "unheard"}`, `{"type": "delayed", "delay_ms": 600000}`)
	r.awaitTrimmed(t, r.Send(t, "topics/t", `{"type": "due", "delay_ms": 50}`)[0].ID)
	for _, name := range []string{"a", "b", "c"} {
		r.Put(t, "topics/t/subscriptions/"+name, nil)
	}
	id := r.Send(t, "topics/t", `{"type": "shared"}`)[0].ID
	r.Ack(t, r.Take(t, "topics/t/subscriptions/a").Receipt)
	open := beginWith(t, r.database, `SELECT postern.ack($1)`, r.Take(t, "topics/t/subscriptions/b").Receipt)
	r.Delete(t, "topics/t/subscriptions/c")
	r.wantKept(t, "delayed shared")
	endTransaction(t, open, true)
	r.awaitTrimmed(t, id)

	id = r.Send(t, "topics/t", `{}`)[0].ID
	r.Delete(t, "topics/t/subscriptions/a")
	r.Delete(t, "topics/t/subscriptions/b")
	r.awaitTrimmed(t, id)
}

func TestHistoryCountsFromTheLastFinish(t *testing.T) {
	t.Parallel()
	r := startHistoryRig(t, 0)
	r.Put(t, "queues/q", `{"history_ms": 3600000}`)
	passMinutes := func(minutes int) {
		pgtest.Await(t, r.conn, `SELECT NOT EXISTS (SELECT FROM postern_store.endings)`)
		sqlExec(t, r.conn, fmt.Sprintf(`
			UPDATE postern_store.messages SET sent_at = sent_at - interval '%[1]d min';
			UPDATE postern_store.history SET finished_at = finished_at - interval '%[1]d min';
			UPDATE postern_store.run_history SET finished_at = finished_at - interval '%[1]d min';
			UPDATE postern_store.lots SET booked_at = booked_at - interval '%[1]d min'`, minutes))
	}
	r.Send(t, "queues/q", `{"type": "once"}`, `{"type": "replayed"}`, `{"type": "waiting"}`)
	passMinutes(600)
	r.Receive(t, "queues/q", `{"max": 3, "ack_mode": "at_most_once"}`)
	passMinutes(59)
	r.wantKept(t, "once replayed waiting")

	r.Post(t, "queues/q/replay", `{"selector": "JMSType <> 'once'"}`)
	r.Ack(t, r.Take(t, "queues/q").Receipt)
	passMinutes(2)
	r.wantKept(t, "replayed waiting")
	r.Put(t, "queues/q", `{"history_ms": 60000}`)
	r.wantKept(t, "waiting")
}

func TestTrimmingPassesOverADestinationThatIsBeingReplayed(t *testing.T) {
	t.Parallel()
	r := startHistoryRig(t, 0)
	r.Put(t, "topics/t", `{"history_ms": 0}`)
	replay := beginWith(t, r.database, `SELECT pg_advisory_xact_lock_shared(fn.lock_key('trim', id)) FROM destinations`)
	r.Send(t, "topics/t", `{"type": "held"}`)
	r.wantKept(t, "held")
	endTransaction(t, replay, true)
	r.wantKept(t, "")
}

func TestHistoryMaxBytesTrimsTheOldestAndNoMore(t *testing.T) {
	t.Parallel()
	const limit, size = 1 << 20, 10_000
	r := startHistoryRig(t, limit)
	fill := func(destination string, n int) {
		r.Put(t, destination, nil)
		r.Send(t, destination, messageList(n, `{"properties": {"n": %d}, "body": "`+strings.Repeat("x", size)+`"}`))
		pgtest.Await(t, r.conn, `SELECT NOT EXISTS (SELECT FROM postern_store.endings)`)
	}
	fill("queues/backlog", 300)
	fill("topics/old", 50)
	r.wantKept(t, "")
	if n := countRows(t, r.conn, `postern.messages`); n != 350 {
		t.Fatalf("%d messages are left, want 350: a backlog is not history", n)
	}

	fill("topics/new", 150)
	pgtest.Await(t, r.conn, `SELECT sum(size) <= $1 FROM postern.messages WHERE destination LIKE 'topics/%'`, limit)
	r.wantKept(t, "")
	wantSQLRows(t, r.conn, `
		SELECT destination, count(*) BETWEEN 90 AND 104, max((properties -> 'n')::integer), min((properties -> 'n')::integer) + count(*)
		FROM postern.messages GROUP BY 1 ORDER BY 1`, "(queues/backlog,f,299,300)", "(topics/new,t,149,150)")
}

func TestLiveStreamHasAGapOnlyIfSomethingNewerWasTrimmed(t *testing.T) {
	t.Parallel()
	// Trimming remembers only so many transactions.
	for _, earlier := range []int{0, 300} {
		t.Run(fmt.Sprint(earlier, " earlier"), func(t *testing.T) {
			t.Parallel()
			r := startHistoryRig(t, 0)
			r.Put(t, "topics/t", nil)
			keep := func(millis int) { r.Put(t, "topics/t", fmt.Sprintf(`{"history_ms": %d}`, millis)) }
			first := r.Stream(t, "topics/t/stream")
			first.Close()
			for range earlier {
				sqlSend(t, r.conn, "topics/t", `{}`)
			}
			stream := r.Stream(t, "topics/t/stream")
			r.SendText(t, "topics/t", "seen")
			seen := stream.Message(t)
			for seen.Text() != "seen" { // the feed may have been behind when the stream joined it
				seen = stream.Message(t)
			}
			stream.Close()
			keep(0)
			r.awaitTrimmed(t, seen.ID)
			keep(600_000)

			stream = r.Stream(t, "topics/t/stream", "Last-Event-ID", stream.LastID)
			r.SendText(t, "topics/t", "no gap")
			wantBodiesInOrder(t, stream.Messages(t, 1), "no gap")
			stream.Close()

			keep(0)
			r.awaitTrimmed(t, r.Send(t, "topics/t", messageList(20, `{"body": "missed %d"}`))[19].ID)
			keep(600_000)
			r.SendText(t, "topics/t", "after")
			for _, id := range []string{stream.LastID, first.LastID} {
				resumed := r.Stream(t, "topics/t/stream", "Last-Event-ID", id)
				resumed.Expect(t, "gap")
				wantBodiesInOrder(t, resumed.Messages(t, 1), "after")
			}
			wantSQLRows(t, r.conn, `SELECT cardinality(txs), complete FROM postern_store.trimmed`,
				map[int]string{0: "(3,t)", 300: "(256,f)"}[earlier])
		})
	}
}

func TestLateCommitGetsItsGraceFromTheCommit(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	g.Put(t, "topics/t", `{"history_ms": 0}`)
	g.Stop()
	late := beginWith(t, database, sendInSQL, "topics/t", `{}`)
	sqlExec(t, late.Conn(), `UPDATE messages SET sent_at = sent_at - interval '1 day'`)
	endTransaction(t, late, true)
	for _, step := range []struct{ graceMillis, want int }{{600_000, 1}, {0, 0}} {
		tx := beginWith(t, database, `SELECT fn.configure(true), fn.gather_lots(), fn.trim_history($1, 1)`, step.graceMillis)
		endTransaction(t, tx, true)
		if n := countRows(t, conn, `postern.messages`); n != step.want {
			t.Fatalf("%d messages are left, want %d", n, step.want)
		}
	}
}

func TestUpkeepDoesNotReadABacklogThatStandsStill(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	sqlExec(t, conn, `ANALYZE`) // while empty, which misleads the planner most
	g.Put(t, "queues/q", `{"history_ms": 0}`)
	for range 20 {
		g.Send(t, "queues/q", messageList(core.MaxBatch, `{"body": %d}`))
	}
	g.Put(t, "queues/q", `{"max_messages": 20000}`)
	m := g.Take(t, "queues/q")
	g.Stop()
	const upkeep = `SELECT fn.configure(true), fn.mark_backlogs(600000), fn.count_backlog(id), fn.gather_lots(), fn.trim_history(0, 0) FROM destinations`
	for range 7 { // the gateway may not have got round to the sends, and a step counts 4,000 of them
		if err := beginWith(t, database, upkeep).Commit(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	sqlExec(t, conn, `SELECT postern.ack($1)`, m.Receipt)

	tx := beginWith(t, database, upkeep)
	wantSQLRows(t, tx.Conn(), `SELECT messages, (SELECT count(*) FROM over_quota) FROM backlogs`, "(19999,0)")
	// The acked message's block of 1,024 is counted again, with up to three reads for each.
	wantSQLRows(t, tx.Conn(), `
		SELECT sum(seq_tup_read + idx_tup_fetch) < 3200, sum(n_tup_del) FROM pg_stat_xact_user_tables
		WHERE relname IN ('messages', 'deliveries', 'history')`, "(t,2)")
}
