package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// startWithStandby has a queue with a message in each of several states. Its standby has
// replayed each commit before that returns, and cancels what is in its way at once.
func startWithStandby(t *testing.T, feedback string) (g *apitest.Client, primary, standby *pgx.Conn) {
	cluster := pgtest.NewCluster(t, map[string]string{
		"fsync": "off", "synchronous_commit": "remote_apply", "max_standby_streaming_delay": "0",
		"hot_standby_feedback": feedback, "wal_receiver_status_interval": "1s",
	})
	g = serve(t, cluster.URL())
	standby = pgtest.Connect(t, cluster.Standby(t).URL())
	g.Put(t, "queues/orders", nil)
	g.Send(t, "queues/orders", `{"body": {"customer": 1}, "correlation_id": "c-17"}`, `{"body": {"customer": 2}}`, `{"body": {"customer": 2}}`)
	g.Nack(t, `"reason": "card declined", "delay_ms": 0`, g.Take(t, "queues/orders").Receipt)
	g.Ack(t, g.Take(t, "queues/orders").Receipt)
	return g, pgtest.Connect(t, cluster.URL()), standby
}

func TestReportsRunOnAStandby(t *testing.T) {
	t.Parallel()
	_, primary, standby := startWithStandby(t, "on")
	markdown, err := os.ReadFile("../docs/reports.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, example := range docsExamples(string(markdown)) {
		if example.language != "sql" {
			continue
		}
		statements := strings.Split(strings.TrimSuffix(example.code, ";\n"), ";")
		for _, setup := range statements[:len(statements)-1] {
			sqlExec(t, primary, setup)
		}
		query := `SELECT string_agg((to_jsonb(r) - 'longest_wait')::text, '') FROM (` + statements[len(statements)-1] + `) r`
		if got, want := sqlText(t, standby, query), sqlText(t, primary, query); got != want {
			t.Errorf("on a standby the report on line %d gave %s, want %s", example.line, got, want)
		}
	}
}

func TestFeedbackKeepsAStandbysReportFromBeingCancelled(t *testing.T) {
	t.Parallel()
	for feedback, want := range map[string]string{"on": "", "off": "40001"} {
		t.Run(feedback, func(t *testing.T) {
			t.Parallel()
			g, primary, standby := startWithStandby(t, feedback)
			const report = `SELECT sum(ready)::text FROM postern.backlog`
			sqlExec(t, standby, `BEGIN ISOLATION LEVEL REPEATABLE READ`)
			before := sqlText(t, standby, report)
			if feedback == "on" {
				pgtest.Await(t, primary, `SELECT backend_xmin IS NOT NULL FROM pg_stat_replication`)
			}

			g.Ack(t, g.Take(t, "queues/orders").Receipt)
			sqlExec(t, primary, `VACUUM (TRUNCATE false)`)
			g.SendText(t, "queues/orders", "confirmed once the standby has replayed the vacuum")

			var after string
			err := standby.QueryRow(t.Context(), report).Scan(&after)
			if sqlStateOf(err) != want || (want == "" && after != before) {
				t.Errorf("the report gave %s and then %q (%v), want the state %q", before, after, err, want)
			}
		})
	}
}
