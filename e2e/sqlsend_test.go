package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

const sendInSQL = `SELECT postern.send($1, $2::text::json)`

func sqlSend(t *testing.T, conn *pgx.Conn, destination, message string) (id string) {
	t.Helper()
	if err := conn.QueryRow(t.Context(), sendInSQL, destination, message).Scan(&id); err != nil {
		t.Fatal(err)
	}
	return id
}

func sqlExec(t *testing.T, conn *pgx.Conn, statement string, args ...any) {
	t.Helper()
	if _, err := conn.Exec(t.Context(), statement, args...); err != nil {
		t.Fatalf("%.200s: %v", statement, err)
	}
}

func sqlText(t *testing.T, conn *pgx.Conn, query string, args ...any) (text string) {
	t.Helper()
	if err := conn.QueryRow(t.Context(), query, args...).Scan(&text); err != nil {
		t.Fatalf("%.200s: %v", query, err)
	}
	return text
}

func sqlStateOf(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// wantSQLState runs a statement that must fail with this state, and returns the error's text.
func wantSQLState(t *testing.T, conn *pgx.Conn, state, statement string, args ...any) string {
	t.Helper()
	_, err := conn.Exec(t.Context(), statement, args...)
	if sqlStateOf(err) != state {
		t.Fatalf("%.200s: got %v, want SQLSTATE %s", statement, err, state)
	}
	return err.Error()
}

func startWithSQL(t *testing.T) (g *apitest.Gateway, conn *pgx.Conn, database string) {
	t.Helper()
	database = pgtest.Database(t)
	g = apitest.Start(t, database)
	g.Put(t, "queues/q", nil)
	return g, pgtest.Connect(t, database), database
}

func messagesByStatus() map[int][]string {
	r := strings.Repeat
	property := func(value string) string { return `{"properties": {"p": ` + value + `}}` }
	return map[int][]string{
		http.StatusCreated: {
			`{}`, `{"body": null}`, `{"body": ""}`, `{"body": "é\u00e9\ud83d\ude00\n\"\\u0000"}`, `{"body": true}`,
			"{\"body\": {\"a b\" :\n[1, 2.0,\t1E+2, -0, 9007199254740993, 1e999999],\r\n\"a b\": \"\\\\\", \"c\": \" \\\" \\u0041\"}}",
			`{"body_type": "object"}`, `{"body": "x", "body_type": "object"}`, `{"body": 1, "body_type": ""}`, `{"body_type": "none"}`,
			`{"body": {"a": "[{", "b": null}, "body_type": "map"}`, `{"body": [1, "]"], "body_type": "stream"}`,
			`{"body": "AP8=", "body_type": "bytes"}`, `{"body": "AP9", "body_type": "bytes"}`, `{"body": "AAAA\nAA==\r\n", "body_type": "bytes"}`,
			`{"body": "", "body_type": "bytes"}`, `{"body": "` + r("x", core.MaxBodyBytes) + `"}`,
			`{"body": ` + r("[", 9997) + r("]", 9997) + `}`, `{"body": [` + r("[],", 10000) + `[]]}`,
			`{"priority": 0, "ttl_ms": 0, "delay_ms": 0, "delivery_mode": "persistent"}`, `{"priority": null, "properties": null}`,
			`{"priority": 9, "ttl_ms": 3153600000000, "delivery_mode": "non_persistent", "content_type": "a/b", "type": "t"}`,
			`{"correlation_id": "` + r("é", 512) + `", "group_id": "g", "dedup_id": "", "type": "", "reply_to": ""}`,
			`{"reply_to": "topics/ünï.名前_1-a"}`, `{"reply_to": "queues/` + r("é", 200) + `"}`, `{"delay_ms": 60000}`,
			`{"deliver_at": "2999-02-28T23:59:59.123456789-23:59"}`, `{"deliver_at": "2999-01-01T00:00:00+05:30", "delay_ms": 0}`,
			`{"deliver_at": "2001-01-01T00:00:00Z"}`, `{"properties": {}}`, `{"properties": {"gone": null, "JMSfoo": null}}`,
			`{"properties": {"z": "\u00e9\t\u001f/<", "": true, "a\"b": false, "JMSXOther": 1}}`,
			`{"properties": {"JMSXGroupID": "g"}}`, `{"properties": {"JMSXGroupID": "g", "n": 1}, "group_id": "g"}`,
			`{"properties": {` + messageList(128, `"p%d": 1`) + `}}`, property(`"` + r("x", core.MaxPropertiesBytes-1) + `"`),
			property(`2`), property(`2.0`), property(`2.50`), property(`2e3`), property(`-0`), property(`-0.0`), property(`1e20`),
			property(`1e21`), property(`0.000001`), property(`1e-7`), property(`5e-324`), property(`-1e-999`), property(`0.30000000000000004`),
			property(`-9223372036854775808`), property(`{"byte": -128}`), property(`{"short": "32767"}`), property(`{"int": 1}`),
			property(`{"long": "9007199254740993"}`), property(`{"float": 9}`), property(`{"float": 3.4028235e38}`), property(`{"double": "9"}`),
		},
		http.StatusBadRequest: {`{"body": "\ud83d"}`, `{"body": ["\ude00"]}`, `{"body": ` + r("[", 9998) + r("]", 9998) + `}`},
		http.StatusRequestEntityTooLarge: {
			`{"body": "` + r("x", core.MaxBodyBytes+1) + `"}`, property(`"` + r("x", core.MaxPropertiesBytes) + `"`),
		},
		http.StatusUnprocessableEntity: {
			`null`, `"text"`, `[]`, `{"bdy": 1}`, `{"bdy": null}`, `{"sender": "me"}`, `{"body": 1, "body": 2}`,
			`{"body": 1, "body_type": "none"}`, `{"body": 1, "body_type": "text"}`, `{"body_type": "text"}`, `{"body_type": "xml"}`,
			`{"body": "A", "body_type": "bytes"}`, `{"body": "A A=", "body_type": "bytes"}`, `{"body": "AA==AA==", "body_type": "bytes"}`,
			`{"body": {"a": []}, "body_type": "map"}`, `{"body": [], "body_type": "map"}`, `{"body_type": "map"}`,
			`{"body": "[]", "body_type": "stream"}`, `{"body": [[]], "body_type": "stream"}`,
			`{"priority": 10}`, `{"priority": -1}`, `{"priority": "1"}`, `{"priority": 1.5}`, `{"ttl_ms": 3153600000001}`,
			`{"ttl_ms": 99999999999999999999}`, `{"delay_ms": -1}`, `{"delay_ms": 1, "deliver_at": "2999-01-01T00:00:00Z"}`,
			`{"deliver_at": "tomorrow"}`, `{"deliver_at": "2999-01-01T00:00:00"}`, `{"deliver_at": "2999-02-30T00:00:00Z"}`,
			`{"deliver_at": "2999-01-01T24:00:00Z"}`, `{"deliver_at": "9999-12-31T23:59:59-01:00"}`, `{"deliver_at": ""}`,
			`{"delivery_mode": ""}`, `{"delivery_mode": "PERSISTENT"}`, `{"type": 1}`, `{"type": "a\u0000"}`,
			`{"dedup_id": "` + r("x", 1025) + `"}`, `{"group_id": "` + r("é", 513) + `"}`,
			`{"reply_to": "q"}`, `{"reply_to": "queues/"}`, `{"reply_to": "queues/.a"}`, `{"reply_to": "queues/a b"}`, `{"reply_to": "queues/a\n"}`,
			`{"reply_to": "queues/a☃"}`, `{"reply_to": "topics/t/subscriptions/s"}`, `{"reply_to": "queues/` + r("a", 201) + `"}`,
			`{"properties": []}`, `{"properties": {"a": 1, "a": 1}}`, `{"properties": {"JMSType": "t"}}`, `{"properties": {"JMSXUserID": "me"}}`,
			`{"properties": {"JMSXGroupID": 1}}`, `{"properties": {"JMSXGroupID": "a"}, "group_id": "b"}`,
			`{"properties": {"JMSXGroupID": "` + r("x", 1025) + `"}}`, `{"properties": {` + messageList(129, `"p%d": 1`) + `}}`,
			property(`[]`), property(`{}`), property(`{"char": 1}`), property(`{"int": 1, "long": 1}`), property(`{"int": null}`),
			property(`{"byte": 128}`), property(`{"int": 1.5}`), property(`{"int": "01"}`), property(`{"int": " 1"}`), property(`9223372036854775808`),
			property(`1e999`), property(`{"float": 3.5e38}`), property(`{"double": "NaN"}`), property(`"\u0000"`),
		},
	}
}

func TestSQLSendAcceptsAndRefusesWhatHTTPDoes(t *testing.T) {
	t.Parallel()
	g, conn, _ := startWithSQL(t)
	const stored = `
		SELECT ROW(size, priority, persistent, body_type, content_type, correlation_id, reply_to, type, group_id, dedup_id,
			expires_at - sent_at, CASE WHEN deliver_at > '2900-01-01' THEN deliver_at::text ELSE (deliver_at - sent_at)::text END,
			properties, property_types::jsonb, ARRAY(SELECT unnest(keys) ORDER BY 1), md5(body), substr(body, 1, 99))::text
		FROM postern_store.messages WHERE 'ID:' || lpad(to_hex(id), 16, '0') = $1`
	// None of the caller's settings may matter.
	sqlExec(t, conn, `SET extra_float_digits = -5; SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard;
		SET TimeZone = 'Asia/Tokyo'; SET search_path = ''; SET standard_conforming_strings = off`)
	for status, messages := range messagesByStatus() {
		for _, message := range messages {
			response := g.Do(t, http.MethodPost, "queues/q/send", `{"messages": [`+message+`]}`)
			var id string
			err := conn.QueryRow(t.Context(), sendInSQL, "queues/q", message).Scan(&id)
			switch {
			case response.Status != status:
				t.Errorf("%.200s: %s, want %d", message, response, status)
			case status != http.StatusCreated && sqlStateOf(err) != fmt.Sprint("PT", status), status == http.StatusCreated && err != nil:
				t.Errorf("%.200s: postern.send gave %v, and HTTP %d", message, err, status)
			case err == nil:
				twin := apitest.Decode[sentAnswer](t, response.Body).Messages[0].ID
				if got, want := sqlText(t, conn, stored, id), sqlText(t, conn, stored, twin); got != want {
					t.Errorf("%.200s: postern.send stored\n%.500s\nand HTTP\n%.500s", message, got, want)
				}
			}
		}
	}

	g.Put(t, "topics/t", nil)
	g.Put(t, "topics/t/subscriptions/s", nil)
	for destination, state := range map[string]string{
		"queues/typo": "PT404", "topics/typo": "PT404", "q": "PT422", "queues/a b": "PT422", "topics/t/subscriptions/s": "PT422",
	} {
		g.Do(t, http.MethodPost, "transactions", fmt.Sprintf(`{"send": [{"destination": %q, "messages": [{}]}]}`, destination)).
			Want(t, map[string]int{"PT404": 404, "PT422": 422}[state])
		if text := wantSQLState(t, conn, state, sendInSQL, destination, `{}`); !strings.Contains(text, destination) {
			t.Errorf("the error does not name %s: %s", destination, text)
		}
	}
	wantSQLState(t, conn, "PT422", `SELECT postern.send(NULL, '{}')`)
	wantSQLState(t, conn, "PT422", `SELECT postern.send('queues/q', NULL)`)
	wantSQLState(t, conn, "PT422", sendInSQL, "queues/q", `{"body": "\u0000"}`)
	if id := sqlSend(t, conn, string(core.TemporaryPath(core.Queue)), `{}`); countRows(t, conn, `postern.messages WHERE id = $1`, id) != 0 {
		t.Error("a message for a temporary queue that has gone was stored")
	}
}

func TestSQLSendFollowsItsTransaction(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	stream := g.Stream(t, "queues/q/stream?ack_mode=at_most_once")
	psql := exec.CommandContext(t.Context(), filepath.Join(pgtest.BinDir(t), "psql"), "-X", "-v", "ON_ERROR_STOP=1", database)
	psql.Stdin = strings.NewReader(`
		BEGIN; SELECT postern.send('queues/q', '{"body": "rolled back"}'); ROLLBACK;
		BEGIN; SELECT postern.send('queues/q', '{"body": "committed"}'); COMMIT;`)
	if output, err := psql.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if m := stream.Message(t); m.Text() != "committed" || m.Sender != "postgres" {
		t.Fatalf("got %q from %q", m.Text(), m.Sender)
	}

	open := beginWith(t, database, sendInSQL, "queues/q", `{"body": "late", "dedup_id": "late"}`)
	g.Send(t, "queues/q", `{"body": "by HTTP", "dedup_id": "other"}`)
	sqlSend(t, conn, "queues/q", `{"body": "by SQL"}`)
	g.Put(t, "queues/q", `{"max_messages": 100, "lease_ms": 5000}`)
	wantBodiesInOrder(t, stream.Messages(t, 2), "by HTTP", "by SQL")
	endTransaction(t, open, true)
	wantBodiesInOrder(t, stream.Messages(t, 1), "late")

	// Each send here follows a delivery at once, so the poll alone would make every one wait out its 500 ms.
	prompt := 0
	apitest.Eventually(t, func() bool {
		sqlSend(t, conn, "queues/q", `{}`)
		start := time.Now()
		stream.Message(t)
		if prompt++; time.Since(start) > 200*time.Millisecond {
			prompt = 0
		}
		return prompt == 5
	}, "five sends in a row to arrive before the poll")
}

func TestSQLSendWorksFromATriggerWithNoGatewayRunning(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	g.Put(t, "topics/orders", nil)
	g.Put(t, "topics/orders/subscriptions/big", `{"selector": "region = 'eu' AND qty > 1"}`)
	g.Stop()
	sqlExec(t, conn, `
		CREATE TABLE orders (id integer, region text, qty integer);
		CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			PERFORM postern.send('topics/orders', json_build_object('body', NEW.id, 'group_id', NEW.region,
				'properties', json_build_object('region', NEW.region, 'qty', NEW.qty)));
			RETURN NULL;
		END $$;
		CREATE TRIGGER announce AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce();
		INSERT INTO orders VALUES (1, 'eu', 2), (2, 'us', 2), (3, 'eu', 1), (4, 'eu', 3)`)

	g = apitest.Start(t, database)
	const source = "topics/orders/subscriptions/big"
	for _, want := range []string{"1", "4"} {
		m := g.Take(t, source)
		wantBodiesInOrder(t, append(g.Receive(t, source, nil), m), want) // the group has one out at a time
		sqlExec(t, conn, `SELECT postern.ack($1)`, m.Receipt)
	}
	g.AwaitCounts(t, source, core.Counts{})
}

func TestSQLFunctionsWorkInAPreparedTransaction(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	g.Put(t, "queues/next", nil)
	g.SendText(t, "queues/q", "work")
	m := g.Take(t, "queues/q")
	for _, end := range []string{"ROLLBACK", "COMMIT"} {
		name := "'" + end + conn.Config().Database + "'"
		tx := beginWith(t, database, `SELECT postern.ack($1),
			postern.send('queues/next', json_build_object('body', $2::text, 'dedup_id', 'once'), notify => false)`, m.Receipt, end)
		sqlExec(t, tx.Conn(), `PREPARE TRANSACTION `+name)
		wantHandedOut(t, g, "queues/next")
		sqlExec(t, conn, end+` PREPARED `+name)
	}
	wantBodiesInOrder(t, []apitest.Message{g.Take(t, "queues/next")}, "COMMIT")
	g.AwaitCounts(t, "queues/q", core.Counts{})
}

func TestSQLSendSharesDedupWithHTTP(t *testing.T) {
	t.Parallel()
	g, conn, database := startWithSQL(t)
	if first := g.Send(t, "queues/q", `{"dedup_id": "a"}`)[0]; sqlSend(t, conn, "queues/q", `{"dedup_id": "a"}`) != first.ID {
		t.Error("postern.send did not return the first id")
	}
	id := sqlSend(t, conn, "queues/q", `{"dedup_id": "b"}`)
	if again := g.Send(t, "queues/q", `{"dedup_id": "b"}`)[0]; again.ID != id || !again.Duplicate {
		t.Errorf("got %+v, want a duplicate of %s", again, id)
	}
	second := overtake(t, database, `SELECT postern.send('queues/q', '{"dedup_id": "c", "type": "first"}')`,
		`SELECT postern.send('queues/q', '{"dedup_id": "c"}')`)
	if first := sqlText(t, conn, `SELECT id FROM postern.messages WHERE type = 'first'`); second != first {
		t.Errorf("the loser of a race got %s, want %s", second, first)
	}
	g.AwaitCounts(t, "queues/q", core.Counts{Ready: 3})

	g.Delete(t, "queues/q")
	g.Put(t, "queues/q", `{"dedup_window_ms": 1}`)
	fresh := sqlSend(t, conn, "queues/q", `{"dedup_id": "b"}`)
	if fresh == id {
		t.Error("a new queue remembers the dedup_id of a deleted one")
	}
	apitest.Eventually(t, func() bool { return sqlSend(t, conn, "queues/q", `{"dedup_id": "b"}`) != fresh }, "the window to end")

	bulk := beginWith(t, database, `SELECT postern.send('queues/q', json_build_object('dedup_id', n::text)) FROM generate_series(1, 600) n`)
	if locks := countRows(t, conn, `pg_locks WHERE pid = $1`, bulk.Conn().PgConn().PID()); locks > 400 {
		t.Errorf("a bulk load holds %d locks", locks)
	}
}

func TestSQLFunctionsNoticeAStaleSnapshot(t *testing.T) {
	t.Parallel()
	g, conn, _ := startWithSQL(t)
	g.Put(t, "topics/t", nil)
	for i, level := range []string{"REPEATABLE READ", "SERIALIZABLE"} {
		name := fmt.Sprint("n", i)
		queue := "queues/" + name
		// Each case changes something after the snapshot, and returns a call that depends on it.
		for _, change := range []func() []any{
			func() []any { g.Put(t, "topics/t/subscriptions/"+name, nil); return []any{sendInSQL, "topics/t", `{}`} },
			func() []any { g.Put(t, queue, nil); return []any{sendInSQL, queue, `{}`} },
			func() []any {
				g.Send(t, queue, `{"dedup_id": "x"}`)
				return []any{sendInSQL, queue, `{"dedup_id": "x"}`}
			},
			func() []any { return []any{`SELECT postern.ack($1)`, g.Take(t, queue).Receipt} },
			func() []any { g.Send(t, queue, `{}`); return []any{`SELECT postern.ack($1)`, g.Take(t, queue).Receipt} },
		} {
			sqlExec(t, conn, `BEGIN ISOLATION LEVEL `+level+`; SELECT 1`)
			call := change()
			wantSQLState(t, conn, "40001", call[0].(string), call[1:]...)
			sqlExec(t, conn, `ROLLBACK; BEGIN ISOLATION LEVEL `+level)
			sqlExec(t, conn, call[0].(string), call[1:]...)
			sqlExec(t, conn, `COMMIT`)
		}
		g.AwaitCounts(t, "topics/t/subscriptions/"+name, core.Counts{Ready: 1})
		g.AwaitCounts(t, queue, core.Counts{Ready: 1})

		sqlExec(t, conn, `BEGIN ISOLATION LEVEL `+level+`; SELECT 1`)
		g.Delete(t, queue)
		wantSQLState(t, conn, "40001", sendInSQL, queue, `{}`)
		sqlExec(t, conn, `ROLLBACK; BEGIN ISOLATION LEVEL `+level)
		sqlSend(t, conn, string(core.TemporaryPath(core.Queue)), `{}`)
		if n := countRows(t, conn, `postern_store.destinations`); n != 2 {
			t.Errorf("there are %d destinations, want 2", n)
		}
		wantSQLState(t, conn, "PT404", sendInSQL, queue, `{}`)
		sqlExec(t, conn, `ROLLBACK`)
	}
}

func TestSQLFunctionsLeaveTheCallersSettingsAlone(t *testing.T) {
	t.Parallel()
	g, conn, _ := startWithSQL(t)
	g.Send(t, "queues/q", `{}`)
	const settings = `SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'`
	sqlExec(t, conn, `BEGIN`)
	before := sqlText(t, conn, settings)
	sqlExec(t, conn, `SELECT postern.ack($1)`, g.Take(t, "queues/q").Receipt)
	sqlSend(t, conn, "queues/q", `{"delivery_mode": "non_persistent", "dedup_id": "a"}`)
	if after := sqlText(t, conn, settings); after != before {
		t.Errorf("the settings went from\n%s\nto\n%s", before, after)
	}
}
