package e2e

import (
	"net/http"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestNothingIsConfirmedBeforeTheStandbyHasIt(t *testing.T) {
	t.Parallel()
	// These are the defaults under which PostgreSQL would neither wait nor say so.
	cluster := pgtest.NewCluster(t, map[string]string{"fsync": "off", "synchronous_commit": "local", "client_min_messages": "error"})
	database := cluster.EmptyDatabase(t)
	g, conn := serve(t, database), pgtest.Connect(t, database)
	g.Put(t, "queues/q", nil)
	g.SendText(t, "queues/q", "to ack")
	receipt := g.Take(t, "queues/q").Receipt
	cluster.Standby(t).Detach(t)

	// cancelItsWait returns what call comes to once its wait for the standby has been cancelled.
	cancelItsWait := func(call func() any) any {
		t.Helper()
		result := make(chan any, 1)
		go func() { result <- call() }()
		apitest.Eventually(t, func() bool {
			if len(result) > 0 {
				t.Fatalf("it did not wait for the standby: %v", <-result)
			}
			return sqlText(t, conn, `SELECT count(pg_cancel_backend(pid))::text FROM pg_stat_activity WHERE wait_event = 'SyncRep'`) != "0"
		}, "a commit to wait")
		return <-result
	}
	for _, call := range []struct{ method, path, body string }{
		{http.MethodPost, "queues/q/messages", `"sent"`},
		{http.MethodPost, "queues/q/messages", `"sent"`}, // the retry finds its key, and must wait too
		{http.MethodPost, "ack", `{"receipts": ["` + receipt + `"]}`},
		{http.MethodPut, "queues/other", `{}`},
	} {
		cancelItsWait(func() any {
			response, _ := g.Try(t.Context(), call.method, call.path, call.body, "Idempotency-Key", "k")
			return response
		}).(*apitest.Response).Problem(t, http.StatusServiceUnavailable, core.OutcomeUnknown)
	}
	if err := cancelItsWait(func() any {
		_, _, err := tryPosternProgram(t, []string{"key", "create", "ops", "--scope", "admin", "--database-url", database})
		return err
	}); err == nil {
		t.Error("postern key create succeeded")
	}
}
