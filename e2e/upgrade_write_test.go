package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/postern/postern/internal/apitest"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/pgtest"
	"github.com/postern/postern/internal/plugintest"
)

// writeDump fills a database of the present schema, and saves it in dir with what its clients knew.
// Whatever would lapse is set to last a hundred years.
func writeDump(t *testing.T, dir string) {
	database := pgtest.Database(t)
	known := clientsKnowledge{
		Migrations: migrationSums(t),
		Admin:      apitest.CreateKey(t, database, "admin", "admin"),
		Sender:     apitest.CreateKey(t, database, "sender", "send:queues/states"),
		Revoked:    apitest.CreateKey(t, database, "revoked", "admin"),
		Answers:    map[string]json.RawMessage{},
	}
	apitest.RevokeKey(t, database, "revoked")
	gateway := apitest.Start(t, database, allowPushToLoopback)
	g := gateway.As(known.Admin)
	const lasting = `"history_ms": 3153600000000, "dedup_window_ms": 3153600000000`
	paths := []string{"queues", "topics", "plugins", "topics/t/subscriptions", "queues/pushed/push"}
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

	sqlExec(t, pgtest.Connect(t, database), `UPDATE postern_store.deliveries SET leased_until = leased_until + interval '100 years' WHERE state = 'leased'`)
	for _, source := range []string{"queues/states", "queues/bodies", "queues/groups", "queues/letters", "topics/t/subscriptions/all", "topics/t/subscriptions/eu"} {
		for _, state := range []string{"ready", "scheduled", "leased", "dead"} {
			paths = append(paths, source+"/messages?typed=true&state="+state)
		}
	}
	for _, path := range paths {
		known.Answers[path] = g.Get(t, path).Body
	}
	gateway.Stop()
	saveDump(t, dir, database, known)
}

func saveDump(t *testing.T, dir, database string, known clientsKnowledge) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	sql, err := exec.Command(filepath.Join(pgtest.BinDir(t), "pg_dump"), "--no-owner", "--inserts", database).Output()
	check(err)
	// Only some versions of PostgreSQL know these lines.
	sql = regexp.MustCompile(`(?m)^(\\(un)?restrict |SET transaction_timeout ).*\n`).ReplaceAll(sql, nil)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err = packer.Write(sql)
	check(err)
	check(packer.Close())
	text, err := json.MarshalIndent(known, "", " ")
	check(err)
	check(os.MkdirAll(dir, 0o755))
	check(os.WriteFile(filepath.Join(dir, dumpFile), packed.Bytes(), 0o644))
	check(os.WriteFile(filepath.Join(dir, knowledgeFile), append(text, '\n'), 0o644))
}
