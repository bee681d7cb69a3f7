package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func TestTheAuditTrailHasEveryChangeAndNoSecret(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	key := apitest.CreateKey(t, database, "ops", "admin")
	g, conn := apitest.Start(t, database), pgtest.Connect(t, database)
	ops := g.As(key)
	ops.Put(t, "plugins/p", plugintest.Guest(t, plugintest.KeepAll), "Content-Type", "application/wasm")
	ops.Put(t, "queues/q", `{"lease_ms": 5000}`)
	ops.Put(t, "queues/q", `{"lease_ms": 5000, "paused": true, "plugins": [{"name": "p", "config": "hush"}]}`)
	ops.Put(t, "queues/q/push", `{"url": "http://127.0.0.1:1/hush", "headers": {"Authorization": "hush"}, "secret": "whsec_hushhushhushhushhushhush"}`)
	ops.Put(t, "queues/q/intakes/i", `{"verify": "github", "secret": "hush"}`)
	ops.Put(t, "queues/q/schedules/s", `{"cron": "@yearly", "message": {"body": "hush"}}`)
	ops.Put(t, "queues/to", nil)
	id := ops.SendText(t, "queues/q", "hush", "hush")[0].ID
	ops.Post(t, "queues/q/purge", `{"ids": ["`+id+`"]}`)
	ops.Post(t, "queues/q/replay", `{"selector": "a IS NULL"}`)
	ops.Post(t, "queues/q/redrive", nil)
	ops.Post(t, "queues/q/move", `{"to": "queues/to", "all": true}`)

	// None of these is a change that an operator made.
	ops.Put(t, "queues/q", nil)
	ops.Put(t, "queues/q/intakes/i", `{"secret": "hush"}`)
	ops.Put(t, "queues/q/schedules/s", `{"cron": "@yearly"}`)
	ops.Put(t, "queues/q", `{"paused": true}`)
	ops.Post(t, "queues/q/purge", `{"all": true, "dry_run": true}`)
	ops.Do(t, http.MethodDelete, "plugins/p", nil).Want(t, 409)
	ops.Do(t, http.MethodDelete, "queues/none", nil).Want(t, 404)
	ops.Delete(t, apitest.Decode[struct{ Path string }](t, ops.Post(t, "queues", nil).Body).Path)

	for _, path := range []string{"messages/" + id, "queues/q/schedules/s", "queues/q/intakes/i", "queues/q/push", "queues/q", "plugins/p"} {
		ops.Delete(t, path)
	}
	want := []string{
		"create plugins/p sha256", "create queues/q lease_ms", "update queues/q paused,plugins", "create queues/q/push headers,secret,url",
		"create queues/q/intakes/i headers,secret,verify", "create queues/q/schedules/s cron,message", "create queues/to",
		"purge queues/q count,ids", "replay queues/q count,selector", "redrive queues/q count", "move queues/q count,state,to",
		"delete messages/" + id + " destination", "delete queues/q/schedules/s", "delete queues/q/intakes/i", "delete queues/q/push", "delete queues/q", "delete plugins/p",
	}
	if got := sqlText(t, conn, `
		SELECT string_agg(concat_ws(' ', action, path, (SELECT string_agg(k, ',' ORDER BY k) FROM jsonb_object_keys(detail) k)), E'\n' ORDER BY at)
		FROM postern.audit WHERE caller = 'ops'`); got != strings.Join(want, "\n") {
		t.Errorf("the trail is\n%s", got)
	}
	wantSQLRows(t, conn, `SELECT detail #> '{lease_ms,from}', detail #> '{lease_ms,to}' FROM postern.audit WHERE detail ? 'lease_ms'`, "(30000,5000)")
	wantSQLRows(t, conn, `SELECT detail -> 'count' FROM postern.audit WHERE detail ? 'count' ORDER BY at`, "(1)", "(1)", "(0)", "(2)")
	wantSQLRows(t, conn, `SELECT FROM postern.audit a WHERE a::text LIKE '%hush%'`)
	if logs := g.Logs(); strings.Count(logs, "level=INFO msg=audit caller=ops") != len(want) || strings.Contains(logs, "hush") {
		t.Errorf("the log is\n%s", logs)
	}

	var paged []string
	for query := "audit?under=queues/q&limit=4"; ; {
		page := apitest.Decode[apitest.Page[core.AuditEntry]](t, ops.Get(t, query).Body)
		for _, e := range page.Items {
			paged = append(paged, e.Action)
		}
		if query = "audit?under=queues/q&limit=4&after=" + page.Next; page.Next == "" {
			break
		}
	}
	if got := fmt.Sprint(paged); got != "[delete delete delete delete move redrive replay purge create create create update create]" {
		t.Errorf("the pages have %s", got)
	}

	pgtest.Await(t, conn, `SELECT count(*) = 1 FROM postern_store.key_uses`)
	apitest.CreateKey(t, database, "unused", "metrics")
	apitest.RevokeKey(t, database, "unused")
	wantSQLRows(t, conn, `SELECT caller = 'database:' || session_user, action, path FROM postern.audit WHERE path LIKE 'keys/%' ORDER BY at`,
		"(t,create,keys/ops)", "(t,create,keys/unused)", "(t,revoke,keys/unused)")
	if keys := runPosternProgram(t, "key", "ls", "--json", "--database-url", database); strings.Count(keys, "last_used_at") != 1 {
		t.Errorf("the keys are %s", keys)
	}
}

func TestAChangeThatCannotBeAuditedIsNotMade(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	g.SendText(t, "queues/q", "kept")
	lock := beginWith(t, database, `LOCK postern_store.audit`)
	for _, call := range [][2]string{{http.MethodPost, "queues/q/purge"}, {http.MethodDelete, "queues/q"}} {
		g.Do(t, call[0], call[1], `{"all": true}`).Want(t, 503)
	}
	endTransaction(t, lock, false)
	wantSQLRows(t, conn, `SELECT ready FROM postern.backlog WHERE source = 'queues/q'`, "(1)")
}

func TestTheAuditTrailHasItsOwnRetention(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	conn := pgtest.Connect(t, database)
	sqlExec(t, conn, `INSERT INTO postern_store.audit (at, caller, action, path, detail) SELECT now() - n * interval '1 day', '', 'create', n, '{}' FROM generate_series(1, 3, 2) n`)
	apitest.Start(t, database, func(c *gateway.Config) { c.Store.AuditRetention = 48 * time.Hour })
	pgtest.Await(t, conn, `SELECT array_agg(path) = '{1}' FROM postern.audit`)
}
