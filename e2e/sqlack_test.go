package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestSQLAckRaisesUnlessTheReceiptIsCurrent(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	wantRefusal := func(receipt any, code core.Code) {
		t.Helper()
		if text := wantSQLState(t, conn, "PT409", `SELECT postern.ack($1)`, receipt); !strings.Contains(text, string(code)) {
			t.Errorf("got %s, want %s", text, code)
		}
	}
	g.SendText(t, "queues/q", "work")
	old := g.Take(t, "queues/q")
	g.Nack(t, `"delay_ms": 0`, old.Receipt)
	current := g.Take(t, "queues/q")
	for _, receipt := range []any{old.Receipt, nil, "", "not a receipt", strings.Repeat("_", 32)} {
		wantRefusal(receipt, core.LeaseLost)
	}

	// The second waits for the first, which may yet roll back.
	first, second := beginWith(t, database, `SELECT postern.ack($1)`, current.Receipt), pgtest.Connect(t, database)
	done := make(chan error, 1)
	go func() {
		_, err := second.Exec(t.Context(), `SELECT postern.ack($1)`, current.Receipt)
		done <- err
	}()
	awaitBlockedBy(t, conn, first)
	endTransaction(t, first, false)
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	wantRefusal(current.Receipt, core.Gone)
	wantUnsettled(t, g.Settle(t, "ack", "", current.Receipt), core.Gone)
}

func TestBulkSQLAckAppliesEachMessageExactlyOnce(t *testing.T) {
	t.Parallel()
	const total = 4000
	database := pgtest.Database(t)
	process := gatewaytest.Start(t, database)
	g, conn := apitest.NewClient(t, process.URL), pgtest.Connect(t, database)
	g.Put(t, "queues/q", `{"lease_ms": 200, "max_deliveries": 0}`)
	sqlExec(t, conn, `CREATE TABLE applied (id text)`) // no key, so nothing but the ack can stop a repeat
	for range total / core.MaxBatch {
		g.Send(t, "queues/q", messageList(core.MaxBatch, `{"body": %d}`))
	}

	ctx, stop := context.WithCancel(t.Context())
	var consumers sync.WaitGroup
	defer consumers.Wait()
	defer stop()
	var tally clumsyTally
	for seed := range uint64(3) {
		consumers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 6))
			for ctx.Err() == nil {
				if err := applyUntilKilled(ctx, g, database, random, &tally); err != nil && ctx.Err() == nil {
					t.Error(err)
					return
				}
			}
		})
	}
	// Each step has a patience of its own, since a busy machine makes the whole slow.
	for goal := int64(1000); goal < total; goal += 1000 {
		apitest.Eventually(t, func() bool { return tally.applied.Load() >= goal }, "%d messages to be applied", goal)
		if goal%2000 == 1000 {
			process.Restart()
		}
	}
	g.AwaitCounts(t, "queues/q", core.Counts{})

	if got := sqlText(t, conn, `SELECT count(*) || ' ' || count(DISTINCT id) FROM applied`); got != fmt.Sprint(total, total) {
		t.Errorf("rows and distinct ids are %s, want %d of each", got, total)
	}
	if tally.killed.Load() == 0 || tally.refused.Load() == 0 {
		t.Errorf("there were %d kills and %d refused acks, want some of each", tally.killed.Load(), tally.refused.Load())
	}
}

type clumsyTally struct{ applied, killed, refused atomic.Int64 }

// applyUntilKilled is one life of a consumer. It sits on some messages until long
// after their lease, and ends by dropping its connection with a transaction under way.
func applyUntilKilled(ctx context.Context, g *apitest.Client, database string, random *rand.Rand, tally *clumsyTally) error {
	conn, err := pgx.Connect(ctx, database)
	if err != nil {
		return err
	}
	defer func() { _ = conn.PgConn().Conn().Close() }()
	const apply = `WITH work AS (INSERT INTO applied VALUES ($1)) SELECT postern.ack($2)`
	var late []apitest.Message
	for ctx.Err() == nil {
		batch, err := postInto[apitest.Batch](ctx, g, "queues/q/receive", `{"max": 20, "wait_ms": 100}`)
		if err != nil {
			time.Sleep(20 * time.Millisecond) // the gateway has been killed
		}
		for len(late) > 0 && time.Since(late[0].LeaseExpiresAt) > 100*time.Millisecond {
			batch.Messages, late = append(batch.Messages, late[0]), late[1:]
		}
		for _, m := range batch.Messages {
			switch fate := random.IntN(600); {
			case fate == 0:
				tally.killed.Add(1)
				if _, err = conn.Exec(ctx, `BEGIN`); err == nil {
					_, _ = conn.Exec(ctx, apply, m.ID, m.Receipt)
				}
				if random.IntN(2) == 0 {
					conn.PgConn().Exec(ctx, `COMMIT`) // sent, with no wait to learn the outcome
				}
				return err
			case fate < 30:
				late = append(late, m)
				continue
			}
			if _, err := conn.Exec(ctx, apply, m.ID, m.Receipt); err == nil {
				tally.applied.Add(1)
			} else if sqlStateOf(err) == "PT409" {
				tally.refused.Add(1)
			} else {
				return err
			}
		}
	}
	return nil
}
