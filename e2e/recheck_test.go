package e2e

import (
	"net/http"
	"strings"
	"testing"
)

// A send whose journal entries are deleted stands for any fault that hides a message from a cursor.
func TestTheRecheckFindsAndReportsAMessageThatWasPassedOver(t *testing.T) {
	t.Parallel()
	for name, selector := range map[string]string{"no selector": "", "an indexed selector": "n = 1", "another selector": "n > 0"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, _, database := startWithSQL(t)
			g.RepairsExpected = true
			if got := g.Receive(t, "queues/q", map[string]any{"selector": selector}); len(got) > 0 {
				t.Fatalf("an empty queue gave %+v", got)
			}
			hidden := beginWith(t, database, `SELECT postern.send('queues/q', '{"body": "hidden", "properties": {"n": 1}}')`)
			sqlExec(t, hidden.Conn(), `DELETE FROM journal WHERE tx = pg_current_xact_id()`)
			endTransaction(t, hidden, true)

			wantBodiesInOrder(t, g.Receive(t, "queues/q", map[string]any{"selector": selector, "wait_ms": 30000}), "hidden")
			if !strings.Contains(g.Logs(), "a cursor had passed over") {
				t.Error("the repair was not logged")
			}
			metrics := g.Do(t, http.MethodGet, "/metrics", nil).Body
			if !strings.Contains(string(metrics), "\npostern_cursor_repairs_total 1\n") {
				t.Errorf("the repair was not counted once in:\n%s", metrics)
			}
		})
	}
}
