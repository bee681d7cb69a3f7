package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

// wantWarning takes "" for none. A response that has a body must have the warning there too.
func wantWarning(t *testing.T, r *apitest.Response, words string) (text string) {
	t.Helper()
	text = apitest.Decode[string](t, []byte(cmp.Or(r.OK(t).Header.Get(core.WarningHeader), `""`)))
	inBody := bytes.Contains(r.Body, []byte(`"warning":`))
	if !strings.Contains(text, words) || (text == "") != (words == "") || (len(r.Body) > 0 && inBody != (words != "")) {
		t.Errorf("%s, and the warning %q; want %q", r, text, words)
	}
	return text
}

func TestAPluginConfigThatIsRefusedIsNotStored(t *testing.T) {
	t.Parallel()
	database := pgtest.EmptyDatabase(t)
	a, b := serve(t, database), serve(t, database)
	upload := func(longestConfig int) *apitest.Response {
		return a.Put(t, "plugins/p", plugintest.Guest(t, plugintest.KeepAll+fmt.Sprintf(`
			(func (export "postern_configure") (param i32 i32) (result i32) (i32.gt_u (local.get 1) (i32.const %d)))`, longestConfig)), "Content-Type", "application/wasm")
	}
	const long = `{"plugins": [{"name": "p", "config": {"long": true}}]}`
	upload(2)
	b.Put(t, "topics/t", nil)
	for _, path := range []string{"queues/q", "topics/t/subscriptions/s"} {
		b.Do(t, http.MethodPut, path, long).Problem(t, 422, core.PluginFailed, "refused the config")
		b.Do(t, http.MethodGet, path, nil).Want(t, 404)
	}
	b.Do(t, http.MethodPost, "queues", long).Problem(t, 422, core.PluginFailed)
	b.Put(t, "queues/q", `{"plugins": [{"name": "p"}]}`)
	wantWarning(t, upload(100), "")
	b.Put(t, "queues/q", long)
	wantWarning(t, upload(2), "queues/q")
}

func TestDeletingADeadLetterTargetWarns(t *testing.T) {
	t.Parallel()
	database := pgtest.EmptyDatabase(t)
	g := serve(t, database)
	g.Put(t, "queues/failed", nil)
	for _, source := range []string{"queues/été", "queues/secret"} {
		g.Put(t, source, `{"dead_letter_to": "queues/failed"}`)
	}
	g = g.As(apitest.CreateKey(t, database, "ops", "manage:queues/*", "browse:queues/été"))
	deleted := g.Do(t, http.MethodDelete, "queues/failed", nil).Want(t, http.StatusNoContent)
	if text := wantWarning(t, deleted, "dead_letter_to of queues/été, other sources"); strings.Contains(text, "secret") {
		t.Errorf("the warning names a source that the caller may not see: %s", text)
	}
	wantWarning(t, g.Do(t, http.MethodDelete, "queues/secret", nil), "")
}

func TestMovingTheOtherBackoffBoundWarns(t *testing.T) {
	t.Parallel()
	g := serve(t, pgtest.EmptyDatabase(t))
	wantWarning(t, g.Put(t, "queues/q", `{"backoff": {"min_ms": 90000}}`), "max_ms has moved from 60000 to 90000")
	wantWarning(t, g.Put(t, "queues/q", `{"backoff": {"max_ms": 5}}`), "min_ms has moved from 90000 to 5")
	wantWarning(t, g.Put(t, "queues/q", `{"backoff": {"max_ms": 50}}`), "")
	wantWarning(t, g.Get(t, "queues/q"), "")
}

func TestADelayLongerThanTheTimeToLiveWarns(t *testing.T) {
	t.Parallel()
	database := pgtest.EmptyDatabase(t)
	g := serve(t, database)
	g.Put(t, "queues/q", `{"default_ttl_ms": 60000}`)
	config, notices := pgtest.Connect(t, database).Config(), 0
	config.OnNotice = func(*pgconn.PgConn, *pgconn.Notice) { notices++ }
	conn, err := pgx.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close(t.Context()) }()
	const expires = "expire before it is due"
	for message, want := range map[string]string{
		`{"delay_ms": 2000, "ttl_ms": 1000}`: expires,
		`{"delay_ms": 60000}`:                expires,
		`{"deliver_at": "` + time.Now().Add(time.Hour).Format(time.RFC3339) + `"}`: expires,
		`{"delay_ms": 59999}`:              "",
		`{"delay_ms": 90000, "ttl_ms": 0}`: "",
	} {
		wantWarning(t, g.Post(t, "queues/q/send", `{"messages": [{}, `+message+`]}`), want)
		wantWarning(t, g.Post(t, "transactions", `{"send": [{"destination": "queues/q", "messages": [{"dedup_id": "d"}, `+message+`]}]}`), want)
		notices = 0
		if sqlText(t, conn, `SELECT postern.send('queues/q', $1)`, message); (notices == 1) != (want != "") {
			t.Errorf("postern.send gave %d warnings for %s", notices, message)
		}
	}
	wantWarning(t, g.Post(t, "queues/q/messages?delay_ms=90000", "1"), expires)
}

func TestWhatAGetShowsCanBePutBack(t *testing.T) {
	t.Parallel()
	g := serve(t, pgtest.EmptyDatabase(t))
	g.Put(t, "queues/failed", nil)
	warned := g.Put(t, "queues/q", `{"dead_letter_to": "queues/failed", "backoff": {"min_ms": 90000}}`)
	g.Put(t, "queues/copy", warned.Body)
	g.Delete(t, "queues/failed")
	g.Put(t, "topics/t", `{"flow_control": {"messages": {"high": 9}, "min_rate": 1, "max_rate": 2}}`)
	g.Put(t, "topics/t/subscriptions/s", `{"selector": "a = 1"}`)
	g.Put(t, "queues/q/push", `{"url": "http://127.0.0.1:9/unused", "headers": {"X": "y"}}`)
	temporary := apitest.Decode[struct{ Path string }](t, g.Post(t, "topics", nil).Body).Path
	for _, path := range []string{"queues/q", "topics/t", "topics/t/subscriptions/s", "queues/q/push", temporary} {
		shown := g.Get(t, path).Body
		if again := g.Put(t, path, shown).Body; !bytes.Equal(again, shown) {
			t.Errorf("%s became %s", shown, again)
		}
	}
}
