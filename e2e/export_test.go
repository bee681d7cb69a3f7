package e2e

import (
	"bytes"
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// exported returns a source's export, and its lines without what an import gives anew.
func exported(t *testing.T, g *apitest.Gateway, source string) (export []byte, lines []map[string]json.RawMessage) {
	t.Helper()
	export = g.Get(t, source+"/export").Body
	for line := range bytes.Lines(export) {
		fields := apitest.Decode[map[string]json.RawMessage](t, line)
		for _, name := range []string{"id", "timestamp", "destination", "source", "lease_expires_at"} {
			delete(fields, name)
		}
		if string(fields["state"]) == `"leased"` {
			fields["state"] = []byte(`"ready"`)
		}
		lines = append(lines, fields)
	}
	return export, lines
}

func wantImported(t *testing.T, g *apitest.Gateway, path string, export []byte, count, duplicates int) {
	t.Helper()
	if got := apitest.Decode[struct{ Count, Duplicates int }](t, g.Post(t, path, export).Body); got.Count != count || got.Duplicates != duplicates {
		t.Fatalf("%s gave %+v, want %d and %d", path, got, count, duplicates)
	}
}

func TestAnImportKeepsAllThatAnExportHas(t *testing.T) {
	t.Parallel()
	from, to := apitest.Start(t, pgtest.Database(t)), apitest.Start(t, pgtest.Database(t))
	fillEveryState(t, from, "queues/q")
	from.Put(t, "queues/dying", `{"dead_letter_to": "queues/q"}`)
	from.SendText(t, "queues/dying", "letter")
	from.Nack(t, `"dead_letter": true, "reason": "poison"`, from.Take(t, "queues/dying").Receipt)
	from.Post(t, "queues/q/send", `{"messages": [
		{"body": "a\u0000😀\u2028<", "content_type": "text/x", "priority": 0, "delivery_mode": "non_persistent", "ttl_ms": 600000, "delay_ms": 300000,
		 "correlation_id": "c", "reply_to": "queues/r", "type": "t", "group_id": "h", "dedup_id": "d", "origin": {"id": "o", "timestamp": "2020-01-01T00:00:00.000001Z"},
		 "properties": {"b": {"byte": 1}, "s": {"short": 2}, "i": {"int": 3}, "l": 9007199254740993, "f": {"float": 0.1}, "d": 2.0, "t": "x", "y": true}},
		{}, {"body": ""}, {"body": "AP8=", "body_type": "bytes"}, {"body": null, "body_type": "object"}, {"body": "s", "body_type": "object"},
		{"body": {"n": 1e400, "a": "\u00e9", "a": 2.0}}, {"body": {"c": {"char": "x"}, "b": {"bytes": "AA=="}, "n": 1}, "body_type": "map"},
		{"body": [{"float": "NaN"}, {"long": "5"}, null], "body_type": "stream"}, {"body": "soon", "delay_ms": 1}
	]}`, "Traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01")
	const spaced = "\ufeff{ \"signed\" :\r\n 1 }"
	from.Post(t, "queues/q/messages", spaced, "Content-Type", "application/json")
	from.Post(t, "queues/q/messages", strings.Repeat("\x01", 6<<20), "Content-Type", "text/plain")
	const total = 22
	counts := core.Counts{Ready: 15, Scheduled: 4, Leased: 2, Dead: 1}
	from.AwaitCounts(t, "queues/q", counts)
	export, want := exported(t, from, "queues/q")
	from.AwaitCounts(t, "queues/q", counts)

	to.Put(t, "queues/q", `{"default_ttl_ms": 1}`)
	to.Put(t, "topics/t", nil)
	for _, name := range []string{"a", "b"} {
		to.Put(t, "topics/t/subscriptions/"+name, nil)
	}
	for _, c := range [][2]string{{"queues/q", "queues/q"}, {"topics/t/subscriptions/a", "topics/t/subscriptions/a"}, {"topics/t", "topics/t/subscriptions/b"}} {
		firstThree := slices.Concat(slices.Collect(bytes.Lines(export))[:3]...)
		wantImported(t, to, c[0]+"/import", slices.Concat(firstThree, firstThree), 3, 3)
		wantImported(t, to, c[0]+"/import", export, total-3, 3)
		_, got := exported(t, to, c[1])
		if len(got) != total {
			t.Fatalf("%s has %d messages", c[1], len(got))
		}
		for i := range got {
			if !reflect.DeepEqual(got[i], want[i]) {
				t.Errorf("%s has %.600s, want %.600s", c[1], got[i], want[i])
			}
		}
	}
	signed := to.Browse(t, "queues/q", "selector=JMSType+IS+NULL")
	i := slices.IndexFunc(signed, func(m apitest.Message) bool { return m.Text() == `{"signed":1}` })
	if got := string(to.Get(t, "messages/"+signed[i].ID+"/body").Body); got != spaced {
		t.Errorf("the exact body is %q", got)
	}
	wantImported(t, to, "queues/q/import?tag=again", export, total, 0)
}

func TestAnImportRefusesWhatItCannotKeep(t *testing.T) {
	t.Parallel()
	g, conn, _ := startWithSQL(t)
	const line = `{"id": "ID:0000000000000001", "timestamp": "2027-01-01T00:00:00Z"`
	for body, words := range map[string]string{
		line + "}\r\n\r\n" + `{"body": "new"}`: "line 3: it has no", line + `, "state": "acked"}`: "state is", line + `, "colour": 1}`: "colour",
	} {
		g.Do(t, http.MethodPost, "queues/q/import", body).Problem(t, 422, core.Invalid, words)
	}
	g.AwaitCounts(t, "queues/q", core.Counts{})
	g.Do(t, http.MethodPost, "queues/none/import", line+"}").Problem(t, 404, core.NotFound)
	wantImported(t, g, "queues/q/import", nil, 0, 0)

	wantImported(t, g, "queues/q/import", []byte(line+`, "body": {"edited": 1}, "exact_body": "eyB9"}`), 1, 0)
	wantSQLRows(t, conn, `SELECT body_json -> 'edited' FROM postern.messages`, "(1)")
	g.Put(t, "queues/q", `{"max_messages": 1}`)
	awaitOverQuota(t, conn, true)
	g.Do(t, http.MethodPost, "queues/q/import?tag=new", line+"}").Problem(t, 429, core.QuotaExceeded)
	wantImported(t, g, "queues/q/import", []byte(line+"}"), 0, 1)
}
