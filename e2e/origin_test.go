package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// bothWays runs a test with a send over HTTP, and with postern.send. send returns the reason for a refusal.
// The second gateway, which the test gets, reads what the database has stored.
func bothWays(t *testing.T, test func(t *testing.T, g *apitest.Gateway, send func(destination, message string) string)) {
	t.Run("HTTP", func(t *testing.T) {
		a, b, _ := startTwins(t)
		test(t, b, func(destination, message string) string {
			return apitest.Decode[apitest.Problem](t, a.Do(t, http.MethodPost, destination+"/send", `{"messages": [`+message+`]}`).Body).Detail
		})
	})
	t.Run("SQL", func(t *testing.T) {
		database := pgtest.Database(t)
		g, conn := apitest.Start(t, database), pgtest.Connect(t, database)
		test(t, g, func(destination, message string) string {
			if _, err := conn.Exec(t.Context(), `SELECT postern.send($1, $2::text::json)`, destination, message); err != nil {
				return err.Error()
			}
			return ""
		})
	})
}

func TestSelectorsPreferAMessagesOrigin(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, g *apitest.Gateway, send func(string, string) string) {
		const selector = `{"selector": "JMSMessageID = 'ID:mine' AND JMSTimestamp = 1000123"}`
		const origin = `"origin":{"id":"ID:mine","timestamp":"1970-01-01T00:16:40.123Z"}`
		g.Put(t, "topics/t", nil)
		g.Put(t, "topics/t/subscriptions/s", selector)
		g.Put(t, "queues/q", nil)
		for destination, source := range map[string]string{"topics/t": "topics/t/subscriptions/s", "queues/q": "queues/q"} {
			if refusal := send(destination, `{"body": "other", "origin": {"id": "ID:mine"}}`) + send(destination, `{"body": "mine", `+origin+`}`); refusal != "" {
				t.Fatal(refusal)
			}
			if got := string(g.Post(t, source+"/receive", selector).Body); !strings.Contains(got, origin) || !strings.Contains(got, `"body":"mine"`) {
				t.Errorf("%s gave %s", source, got)
			}
		}
		for message, word := range map[string]string{
			`{"origin": "ID:1"}`: "object", `{"origin": {"when": 1}}`: "when", `{"origin": {"id": 1}}`: "string",
			`{"origin": {"timestamp": "1969-01-01T00:00:00Z"}}`: "1970", `{"origin": {"id": "` + strings.Repeat("x", 1025) + `"}}`: "1024",
		} {
			if refusal := send("queues/q", message); !strings.Contains(refusal, word) {
				t.Errorf("%.60s got %q, want a refusal with %q", message, refusal, word)
			}
		}
	})
}

func TestExpiresAtStandsInForATimeToLive(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, g *apitest.Gateway, send func(string, string) string) {
		g.Put(t, "queues/q", `{"default_ttl_ms": 1}`)
		if refusal := send("queues/q", `{"ttl_ms": 5, "expires_at": "2100-01-01T00:00:00Z"}`); !strings.Contains(refusal, "both") {
			t.Errorf("ttl_ms with expires_at got %q", refusal)
		}
		send("queues/q", `{"body": "past", "expires_at": "2001-01-01T00:00:00Z"}`)
		send("queues/q", `{"body": "future", "expires_at": "2100-01-01 01:00+01"}`)
		if m := wantHandedOut(t, g, "queues/q", "future")[0]; !m.ExpiresAt.Equal(time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)) {
			t.Errorf("it expires at %v", m.ExpiresAt)
		}
		g.AwaitCounts(t, "queues/q", core.Counts{Leased: 1})
	})
}

func TestItemsKeepTheirTypes(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, g *apitest.Gateway, send func(string, string) string) {
		g.Put(t, "queues/q", nil)
		for _, c := range []struct{ bodyType, sent, plain, typed string }{
			{"map", `{"a": {"int": "7"}, "b{": "[", "c": {"long": 9007199254740993}, "d": null}`,
				`{"a":7,"b{":"[","c":9007199254740993,"d":null}`, `{"a":{"int":7},"b{":"[","c":{"long":"9007199254740993"},"d":null}`},
			{"stream", `[{"char": "é"}, {"bytes": "AAE"}, 2.50, {"double": 2}, {"float": "NaN"}, {"byte": -128}]`,
				`["é","AAE=",2.50,2.0,"NaN",-128]`, `[{"char":"é"},{"bytes":"AAE="},2.50,{"double":2.0},{"float":"NaN"},{"byte":-128}]`},
			{"map", `{"only": "{plain}"}`, `{"only":"{plain}"}`, `{"only":"{plain}"}`},
		} {
			if refusal := send("queues/q", fmt.Sprintf(`{"body_type": %q, "body": %s}`, c.bodyType, c.sent)); refusal != "" {
				t.Fatal(refusal)
			}
			wantBodiesInOrder(t, g.Browse(t, "queues/q", ""), c.plain)
			wantBodiesInOrder(t, g.Receive(t, "queues/q", `{"typed": true}`), c.typed)
		}
		for item, word := range map[string]string{
			`{"byte": 128}`: "128", `{"int": "NaN"}`: "NaN", `{"char": "ab"}`: "char", `{"char": "😀"}`: "char", `{"char": 1}`: "char",
			`{"bytes": "*"}`: "bytes", `{"int": 1, "long": 2}`: "flat", `{"list": 1}`: "flat", `[1]`: "flat", `{}`: "flat",
		} {
			if refusal := send("queues/q", `{"body_type": "stream", "body": [`+item+`]}`); !strings.Contains(refusal, word) {
				t.Errorf("%s got %q, want a refusal with %q", item, refusal, word)
			}
		}
	})
}
