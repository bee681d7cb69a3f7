package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

// clientsKnowledge is what was known outside a database before its upgrade.
type clientsKnowledge struct {
	Migrations               map[string]string // SHA-256 by file name, in a dump
	Admin, Sender, Revoked   string            // keys
	Acked, Leased, GroupHead string            // receipts
	PushSecret               string
	FirstAnswer              json.RawMessage            // to a send with an Idempotency-Key
	Answers                  map[string]json.RawMessage // by the path of a GET
}

// pushToLoopback is the flag that lets a gateway push to a test's own server.
const pushToLoopback = "--push-allow=127.0.0.1/32"

// startReleaseWithKeys makes keys in an empty database and starts a gateway on
// it, both with the release's program. The client has the admin's key.
func startReleaseWithKeys(t *testing.T, database string) (*gatewaytest.Gateway, *apitest.Client, *clientsKnowledge) {
	key := func(args ...string) string {
		return runProgram(t, gatewaytest.ReleaseBinary(t), slices.Concat([]string{"key"}, args, []string{"--database-url", database})...)
	}
	known := &clientsKnowledge{
		Admin:   key("create", "admin", "--scope", "admin"),
		Sender:  key("create", "sender", "--scope", "send:queues/states"),
		Revoked: key("create", "revoked", "--scope", "admin"),
		Answers: map[string]json.RawMessage{},
	}
	key("revoke", "revoked")
	release := gatewaytest.StartRelease(t, database, pushToLoopback)
	return release, apitest.NewClient(t, release.URL).As(known.Admin), known
}

// runProgram runs a command that must succeed, and returns what it printed.
func runProgram(t testing.TB, binary string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Env, cmd.Stderr = gatewaytest.Environ(), &complaints
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v: %s", cmd, err, &complaints)
	}
	return strings.TrimSpace(string(output))
}

// schemaVersion returns the number of the last migration that committed.
func schemaVersion(t *testing.T, conn *pgx.Conn) (version int) {
	t.Helper()
	if err := conn.QueryRow(t.Context(), `SELECT version - dirty::int FROM postern_store.schema_migrations`).Scan(&version); err != nil {
		t.Fatal(err)
	}
	return version
}

// lasting holds the settings that keep history and dedup ids for a hundred years.
const lasting = `"history_ms": 3153600000000, "dedup_window_ms": 3153600000000`

// storeEveryState stores messages in every state, and returns the paths whose
// answers an upgrade must not change. Leases last an hour, and whatever else
// would lapse lasts a hundred years.
func storeEveryState(t *testing.T, g *apitest.Client, known *clientsKnowledge) (paths []string) {
	paths = []string{"queues", "topics", "plugins", "topics/t/subscriptions", "queues/pushed/push"}
	send := func(destination string, messages ...string) {
		for _, sent := range g.Send(t, destination, messages...) {
			paths = append(paths, "messages/"+sent.ID)
		}
	}
	take := func(source string) string {
		return g.Receive(t, source, `{"wait_ms": 60000, "lease_ms": 3600000, "consumer": "old"}`)[0].Receipt
	}

	g.Put(t, "queues/states", `{"max_deliveries": 7, "max_messages": 1000, "backoff": {"min_ms": 5, "max_ms": 9}, `+lasting+`}`)
	send("queues/states", `{"body": "acked", "dedup_id": "once"}`, `{"body": "dead"}`, `{"body": "retrying"}`, `{"body": "leased"}`, `{"body": "purged", "type": "junk"}`)
	known.Acked = take("queues/states")
	g.Ack(t, known.Acked)
	g.Nack(t, `"dead_letter": true, "reason": "poison"`, take("queues/states"))
	g.Nack(t, `"delay_ms": 3153600000000, "reason": "later"`, take("queues/states"))
	known.Leased = take("queues/states")
	g.Post(t, "queues/states/purge", `{"state": "ready", "selector": "JMSType = 'junk'"}`)
	send("queues/states", `{"body": "scheduled", "delay_ms": 3153600000000}`, `{"body": "ready"}`,
		`{"body": "urgent", "priority": 9, "ttl_ms": 3153600000000, "correlation_id": "c", "reply_to": "queues/groups", "type": "é",
		  "properties": {"region": "eu", "n": 2, "price": 2.0, "rush": true, "small": {"byte": 1}}}`)
	known.FirstAnswer = g.Post(t, "queues/states/messages", `"keyed"`, "Idempotency-Key", "k").Body

	g.Put(t, "queues/bodies", `{`+lasting+`}`)
	send("queues/bodies", `{}`, `{"body": "a\u0000é"}`, `{"body": "AP8=", "body_type": "bytes", "content_type": "image/png"}`,
		`{"body": {"a": 1}, "body_type": "map"}`, `{"body": [1, "b"], "body_type": "stream"}`, `{"body": {"n": [1.50]}, "delivery_mode": "non_persistent"}`)

	g.Put(t, "queues/groups", `{"group_on_dead": "block", `+lasting+`}`)
	send("queues/groups", `{"body": "a1", "group_id": "a"}`, `{"body": "a2", "group_id": "a"}`, `{"body": "a3", "group_id": "a", "priority": 9}`)
	known.GroupHead = take("queues/groups")
	send("queues/groups", `{"body": "b1", "group_id": "b"}`, `{"body": "b2", "group_id": "b"}`)

	g.Put(t, "plugins/ends-in-y", plugintest.Guest(t, plugintest.KeepEndingInY), "Content-Type", "application/wasm")
	g.Put(t, "queues/letters", `{`+lasting+`}`)
	g.Put(t, "topics/t", `{`+lasting+`}`)
	g.Put(t, "topics/t/subscriptions/all", `{"dead_letter_to": "queues/letters"}`)
	g.Put(t, "topics/t/subscriptions/eu", `{"selector": "region = 'eu' AND n > 1"}`)
	g.Put(t, "topics/t/subscriptions/filtered", `{"plugins": [{"name": "ends-in-y", "config": {"a": 1}}]}`)
	send("topics/t", `{"body": "Italy", "properties": {"region": "eu", "n": 2}}`, `{"body": "Peru"}`)
	g.Nack(t, `"dead_letter": true, "reason": "forwarded"`, take("topics/t/subscriptions/all"))
	g.AwaitCounts(t, "queues/letters", core.Counts{Ready: 1})

	service := httptest.NewServer(http.NotFoundHandler())
	defer service.Close()
	g.Put(t, "queues/pushed", `{"paused": true, `+lasting+`}`)
	known.PushSecret = apitest.Decode[core.Push](t, g.Put(t, "queues/pushed/push", map[string]any{"url": service.URL, "concurrency": 3}).Body).Secret
	send("queues/pushed", `{"body": "pushed"}`)

	for _, source := range []string{"queues/states", "queues/bodies", "queues/groups", "queues/letters", "topics/t/subscriptions/all", "topics/t/subscriptions/eu"} {
		for _, state := range []string{"ready", "scheduled", "leased", "dead"} {
			paths = append(paths, source+"/messages?typed=true&state="+state)
		}
	}
	return paths
}

func (k *clientsKnowledge) recordAnswers(t *testing.T, g *apitest.Client, paths []string) {
	for _, path := range paths {
		k.Answers[path] = g.Get(t, path).Body
	}
}

// wantEveryStateKept checks what storeEveryState stored, and uses it up.
func wantEveryStateKept(t *testing.T, g *apitest.Client, database string, known clientsKnowledge) {
	for path, before := range known.Answers {
		if now := g.Get(t, path).Body; !holdsAllOf(apitest.Decode[any](t, now), apitest.Decode[any](t, before)) {
			t.Errorf("GET %s answers\n%s\nand before the upgrade it answered\n%s", path, now, before)
		}
	}
	readEveryView(t, pgtest.Connect(t, database))
	wantKeysKept(t, g, known)
	wantStatesKept(t, g, known)
	wantGroupsKept(t, g, known)
	wantSubscriptionsKept(t, g)
	wantPushKept(t, g, known)
}

// holdsAllOf compares JSON, and lets objects have gained fields.
func holdsAllOf(now, before any) bool {
	switch before := before.(type) {
	case map[string]any:
		now, ok := now.(map[string]any)
		for name, value := range before {
			ok = ok && holdsAllOf(now[name], value)
		}
		return ok
	case []any:
		now, ok := now.([]any)
		return ok && slices.EqualFunc(now, before, holdsAllOf)
	}
	return now == before
}

func wantKeysKept(t *testing.T, g *apitest.Client, known clientsKnowledge) {
	g.Do(t, http.MethodGet, "queues", nil, "Authorization", "").Want(t, http.StatusUnauthorized)
	g.As(known.Revoked).Do(t, http.MethodGet, "queues", nil).Want(t, http.StatusUnauthorized)
	g.As(known.Sender).Do(t, http.MethodPost, "queues/states/receive", nil).Want(t, http.StatusForbidden)
	g.As(known.Sender).SendText(t, "queues/states", "new")
}

func wantStatesKept(t *testing.T, g *apitest.Client, known clientsKnowledge) {
	const queue = "queues/states"
	if sent := g.Send(t, queue, `{"dedup_id": "once"}`)[0]; !sent.Duplicate {
		t.Error("the dedup_id was forgotten")
	}
	if again := g.Post(t, queue+"/messages", `"keyed"`, "Idempotency-Key", "k"); !equalJSON(t, again.Body, known.FirstAnswer) {
		t.Errorf("%s, and the first time %s", again, known.FirstAnswer)
	}
	g.AwaitCounts(t, queue, core.Counts{Ready: 4, Scheduled: 2, Leased: 1, Dead: 1})
	wantUnsettled(t, g.Settle(t, "ack", "", known.Acked), core.Gone)
	g.Ack(t, known.Leased)
	wantBodiesInOrder(t, g.Receive(t, queue, `{"max": 10, "selector": "region = 'eu'"}`), "urgent")
	g.Post(t, queue+"/redrive", nil)
	wantBodiesInOrder(t, g.Receive(t, queue, `{"max": 10}`), "dead", "ready", "keyed", "new")
	g.Post(t, queue+"/replay", nil)
	wantBodiesInOrder(t, g.Receive(t, queue, `{"max": 10}`), "acked", "leased", "purged")
	if got := g.Receive(t, "queues/bodies", `{"max": 10}`); len(got) != 6 {
		t.Errorf("got %d of the 6 types of body", len(got))
	}
}

func wantGroupsKept(t *testing.T, g *apitest.Client, known clientsKnowledge) {
	const queue = "queues/groups"
	g.Send(t, queue, `{"body": "a4", "group_id": "a"}`)
	takeInTurn := func(bodies ...string) {
		for _, body := range bodies {
			got := g.Receive(t, queue, `{"max": 10, "wait_ms": 60000}`)
			wantBodiesInOrder(t, got, body)
			g.Ack(t, got[0].Receipt)
		}
	}
	takeInTurn("b1", "b2")
	g.Ack(t, known.GroupHead)
	takeInTurn("a2", "a3", "a4")
}

func wantSubscriptionsKept(t *testing.T, g *apitest.Client) {
	live := g.Stream(t, "topics/t/stream")
	g.Send(t, "topics/t", `{"body": "Spain", "properties": {"region": "eu", "n": 3}}`, `{"body": "Germany", "properties": {"region": "eu", "n": 1}}`)
	wantBodiesInOrder(t, live.Messages(t, 2), "Spain", "Germany")
	for source, want := range map[string][]string{
		"topics/t/subscriptions/all":      {"Peru", "Spain", "Germany"},
		"topics/t/subscriptions/eu":       {"Italy", "Spain"},
		"topics/t/subscriptions/filtered": {"Italy", "Germany"},
		"queues/letters":                  {"Italy"},
	} {
		wantBodiesInOrder(t, g.Receive(t, source, `{"max": 10}`), want...)
	}
}

func wantPushKept(t *testing.T, g *apitest.Client, known clientsKnowledge) {
	verifier, err := standardwebhooks.NewWebhook(known.PushSecret)
	if err != nil {
		t.Fatal(err)
	}
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a part would not verify
		if err := verifier.Verify(body, r.Header); err != nil {
			t.Errorf("the push of %s: %v", body, err)
		}
	}))
	defer service.Close()
	g.Put(t, "queues/pushed/push", map[string]any{"url": service.URL})
	g.Put(t, "queues/pushed", `{"paused": false}`)
	g.AwaitCounts(t, "queues/pushed", core.Counts{})
}
