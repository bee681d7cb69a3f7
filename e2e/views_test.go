package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/functions"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

var reportViews = []string{"postern.messages", "postern.deliveries", "postern.failures", "postern.backlog"}

func wantSQLRows(t *testing.T, conn *pgx.Conn, query string, want ...string) {
	t.Helper()
	rows, _ := conn.Query(t.Context(), `SELECT r::text FROM (`+query+`) r`)
	got, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("%s\ngot  %q, %v\nwant %q", query, got, err, want)
	}
}

// readEveryView evaluates every column of every row, of which each view must have some.
func readEveryView(t *testing.T, conn *pgx.Conn) {
	t.Helper()
	for _, view := range reportViews {
		if countRows(t, conn, view+` v WHERE length(v::text) > 0`) == 0 {
			t.Errorf("%s is empty", view)
		}
	}
}

func failOneDelivery(t *testing.T, g *apitest.Gateway) {
	t.Helper()
	g.Put(t, "queues/failing", nil)
	g.Send(t, "queues/failing", `{"body": {"n": 1}}`)
	g.Nack(t, `"reason": "a\u0000b"`, g.Take(t, "queues/failing").Receipt)
}

func TestViewsShowEveryState(t *testing.T) {
	t.Parallel()
	g, conn, _ := startWithSQL(t)
	take := func(name string) string {
		g.Send(t, "queues/q", `{"type": "`+name+`"}`)
		return g.Receive(t, "queues/q", `{"consumer": "worker", "lease_ms": 600000}`)[0].Receipt
	}
	g.Ack(t, take("acked"))
	g.Nack(t, `"dead_letter": true, "reason": "poison"`, take("dead"))
	g.Nack(t, `"delay_ms": 600000, "reason": "later"`, take("retrying"))
	take("leased")
	g.Send(t, "queues/q", `{"type": "head", "group_id": "g"}`, `{"type": "parked", "group_id": "g"}`,
		`{"type": "delayed", "delay_ms": 600000}`, `{"type": "expired", "ttl_ms": 1}`)
	g.Put(t, "topics/t", nil)
	for _, name := range []string{"kept", "deleted"} {
		g.Put(t, "topics/t/subscriptions/"+name, nil)
	}
	g.Send(t, "topics/t", `{"type": "news", "delay_ms": 600000}`)
	g.Put(t, "topics/t/subscriptions/empty", nil)
	g.Delete(t, "topics/t/subscriptions/deleted")
	failOneDelivery(t, g)
	g.Delete(t, "queues/failing")
	pgtest.Await(t, conn, `SELECT EXISTS (SELECT FROM postern.deliveries WHERE state = 'expired' AND finished_at IS NOT NULL)`)

	wantSQLRows(t, conn, `
		SELECT m.type, d.source, d.state, d.delivery_count, d.consumer, d.last_error
		FROM postern.messages m FULL JOIN postern.deliveries d ON d.message_id = m.id ORDER BY m.id`,
		"(acked,queues/q,acked,1,worker,)", "(dead,queues/q,dead,1,worker,poison)", "(retrying,queues/q,scheduled,1,worker,later)",
		"(leased,queues/q,leased,1,worker,)", "(head,queues/q,ready,0,,)", "(parked,queues/q,ready,0,,)",
		"(delayed,queues/q,scheduled,0,,)", "(expired,queues/q,expired,0,,)", "(news,topics/t/subscriptions/kept,scheduled,0,,)")
	wantSQLRows(t, conn, `SELECT source, delivery_count, consumer, reason FROM postern.failures ORDER BY failed_at`,
		"(queues/q,1,worker,poison)", "(queues/q,1,worker,later)")
	wantSQLRows(t, conn, `
		SELECT source, ready, scheduled, leased, dead, oldest_ready_at = (SELECT sent_at FROM postern.messages WHERE type = 'head')
		FROM postern.backlog ORDER BY source`,
		"(queues/q,2,2,1,1,t)", "(topics/t/subscriptions/empty,0,0,0,0,)", "(topics/t/subscriptions/kept,0,1,0,0,)")
}

func TestNoMessageMakesAViewRaise(t *testing.T) {
	t.Parallel()
	g, conn, _ := startWithSQL(t)
	failOneDelivery(t, g)
	digits := func(n int) string { return strings.Repeat("9", n) }
	for held, bodies := range map[string][]string{
		"(t,f)": { // as text, but not as jsonb
			`"text"`, `"\\u0000"`, `["\u0000"]`, `{"\\\u0000": 1}`, `1e131072`, `[-1E+999999999999999999999]`, `1e-16384`, `0e-99999`,
			digits(131073), "0." + digits(16384), `0.` + digits(99) + `e-16300`, `["\"", 1e999999, "\""]`,
		},
		"(t,t)": {
			`{"a": 1, "a": 2}`, `["\\u0000"]`, `["1e9999999", "\"1e9999999"]`, `1e131071`, `1e-16383`, `1e000000000000001`, `1e400`,
			digits(131072), `["\ud83d\ude00"]`, strings.Repeat(`{"a":`, 9997) + `1` + strings.Repeat(`}`, 9997),
		},
		"(f,f)": {`"a\u0000b"`, `"/wD+", "body_type": "bytes"`, `null`},
	} {
		for _, body := range bodies {
			id := g.Send(t, "queues/q", `{"properties": {"big": 1.7e308, "small": 5e-324}, "body": `+body+`}`)[0].ID
			if got := sqlText(t, conn, `SELECT ROW(body_text IS NOT NULL, body_json IS NOT NULL)::text FROM postern.messages WHERE id = $1`, id); got != held {
				t.Errorf("%.60s: body_text and body_json are set: %s, want %s", body, got, held)
			}
		}
	}
	// Whichever of these raw bodies the gateway takes, the views must cope with.
	for _, raw := range []string{"\xff\x00", `"\ud83d"`, "[\"\xff\"]", "\xed\xa0\x80", strings.Repeat("[", 10000) + strings.Repeat("]", 10000)} {
		for _, contentType := range []string{"application/json", "text/plain", "application/octet-stream"} {
			g.Do(t, "POST", "queues/q/messages", raw, "Content-Type", contentType)
		}
	}
	readEveryView(t, conn)
}

func TestRolesGetOnlyWhatTheyAreGranted(t *testing.T) {
	t.Parallel()
	g, conn, _ := startWithSQL(t)
	failOneDelivery(t, g)
	reader, sender := conn.Config().Database+"_reader", conn.Config().Database+"_sender"
	sqlExec(t, conn, fmt.Sprintf(`
		CREATE ROLE %[1]s; GRANT USAGE ON SCHEMA postern TO %[1]s; GRANT SELECT ON ALL TABLES IN SCHEMA postern TO %[1]s;
		CREATE ROLE %[2]s; GRANT USAGE ON SCHEMA postern TO %[2]s; GRANT EXECUTE ON FUNCTION postern.send, postern.ack TO %[2]s`, reader, sender))

	sqlExec(t, conn, `SET ROLE `+reader)
	readEveryView(t, conn)
	for _, statement := range []string{
		`SELECT postern.send('queues/q', '{}')`, `SELECT postern.ack('')`, `TABLE postern_store.messages`,
		`DELETE FROM postern_store.deliveries`, functions.Qualify(`SELECT fn.delete_path(1)`), `CREATE TABLE postern.mine ()`,
	} {
		wantSQLState(t, conn, "42501", statement)
	}
	for _, view := range append(reportViews, "postern.audit") {
		if _, err := conn.Exec(t.Context(), `DELETE FROM `+view); err == nil {
			t.Errorf("a reader deleted from %s", view)
		}
	}

	sqlExec(t, conn, `SET ROLE `+sender)
	wantSQLState(t, conn, "42501", `TABLE postern.messages`)
	sqlExec(t, conn, `CREATE TEMPORARY TABLE messages (); CREATE TEMPORARY TABLE deliveries ()`) // must not stand in for the real ones
	sqlSend(t, conn, "queues/q", `{"dedup_id": "a", "properties": {"n": 1}}`)
	m := g.Take(t, "queues/q")
	if m.Sender != sender {
		t.Errorf("the sender is %q, want %q", m.Sender, sender)
	}
	sqlExec(t, conn, `SELECT postern.ack($1)`, m.Receipt)

	sqlExec(t, conn, `RESET ROLE`)
	// A migration that adds a function must revoke it from PUBLIC.
	wantSQLRows(t, conn, `
		SELECT oid::regprocedure::text FROM pg_proc
		WHERE pronamespace::regnamespace::text LIKE 'postern%' AND has_function_privilege('public', oid, 'EXECUTE')
		UNION ALL
		SELECT nspname FROM pg_namespace WHERE nspname LIKE 'postern%' AND has_schema_privilege('public', oid, 'USAGE, CREATE')`)
}

func TestEverythingInSchemaPosternHasAComment(t *testing.T) {
	t.Parallel()
	wantSQLRows(t, pgtest.Connect(t, pgtest.Database(t)), `
		SELECT count(*) > 40, string_agg(name, ' ') FILTER (WHERE comment IS NULL) FROM (
			SELECT proname::text, obj_description(oid, 'pg_proc') FROM pg_proc WHERE pronamespace = 'postern'::regnamespace
			UNION ALL
			SELECT relname, obj_description(oid, 'pg_class') FROM pg_class WHERE relnamespace = 'postern'::regnamespace
			UNION ALL
			SELECT relname || '.' || attname, col_description(attrelid, attnum)
			FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE relnamespace = 'postern'::regnamespace
		) o (name, comment)`, "(t,)")
}

func TestViewsLookUpOneMessageByIndex(t *testing.T) {
	t.Parallel()
	g, conn, _ := startWithSQL(t)
	g.Stop()
	reader := conn.Config().Database + "_reader"
	sqlExec(t, conn, fmt.Sprintf(`
		SET search_path = postern_store;
		INSERT INTO messages (id, destination_id, sent_at, size, priority, persistent, body_type, correlation_id, body)
		SELECT n, d.id, now(), 0, 4, true, 'none', 'c' || n, '' FROM destinations d, generate_series(1, 30000) n;
		INSERT INTO deliveries (message_id, source_id, destination_id, available_at, state, size, priority)
		SELECT id, destination_id, destination_id, now(), 'ready', 0, 4 FROM messages;
		INSERT INTO history (message_id, source_id, available_at, finished_at, outcome, delivery_count)
		SELECT id, destination_id, now(), now(), 'acked', 1 FROM messages;
		INSERT INTO failures SELECT id, destination_id, now(), 1, NULL, 'nacked' FROM messages;
		ANALYZE;
		CREATE ROLE %[1]s; GRANT USAGE ON SCHEMA postern TO %[1]s; GRANT SELECT ON ALL TABLES IN SCHEMA postern TO %[1]s;
		SET ROLE %[1]s`, reader))
	for _, from := range []string{
		`postern.messages WHERE id = 'ID:0000000000001000'`,
		`postern.messages WHERE correlation_id = 'c77'`,
		`postern.deliveries WHERE message_id = 'ID:0000000000001000'`,
		`postern.failures WHERE message_id = 'ID:0000000000001000'`,
		`postern.messages m JOIN postern.deliveries d ON d.message_id = m.id WHERE m.correlation_id = 'c77'`,
	} {
		var plans []struct {
			Plan struct {
				Rows float64 `json:"Actual Rows"`
				Hit  int     `json:"Shared Hit Blocks"`
				Read int     `json:"Shared Read Blocks"`
			}
		}
		if err := conn.QueryRow(t.Context(), `EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT * FROM `+from).Scan(&plans); err != nil {
			t.Fatal(err)
		}
		// The smallest of the tables has over 200 pages.
		if plan := plans[0].Plan; plan.Rows == 0 || plan.Hit+plan.Read > 40 {
			t.Errorf("%s: found %v rows in %d pages", from, plan.Rows, plan.Hit+plan.Read)
		}
	}
}

func TestViewsWorkOnAStandby(t *testing.T) {
	t.Parallel()
	primary := pgtest.NewCluster(t, noFsync)
	database := primary.Database(t)
	failOneDelivery(t, apitest.Start(t, database))
	standby := primary.Standby(t)
	conn := pgtest.Connect(t, strings.Replace(database, fmt.Sprint(":", primary.Port()), fmt.Sprint(":", standby.Port()), 1))
	wantSQLRows(t, conn, `SELECT pg_is_in_recovery()`, "(t)")
	readEveryView(t, conn)
}
