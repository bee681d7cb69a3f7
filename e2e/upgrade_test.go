package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/postern/postern/internal/apitest"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/migrate"
	"github.com/postern/postern/internal/pgtest"
	"github.com/postern/postern/migrations"
)

const (
	dumpsDir      = "testdata/upgrades" // a folder for each schema, named by its last migration
	dumpFile      = "dump.sql.gz"
	knowledgeFile = "known.json"
	dumpCommand   = "go test ./e2e -run TestUpgrades -write-dump"
)

var writeDumpFlag = flag.Bool("write-dump", false, "have TestUpgrades write the dump of the present schema first")

// clientsKnowledge is what was known outside a database when it was dumped.
type clientsKnowledge struct {
	Migrations               map[string]string // SHA-256 by file name
	Admin, Sender, Revoked   string            // keys
	Acked, Leased, GroupHead string            // receipts
	PushSecret               string
	FirstAnswer              json.RawMessage            // to a send with an Idempotency-Key
	Answers                  map[string]json.RawMessage // by the path of a GET
}

func TestUpgrades(t *testing.T) {
	t.Parallel()
	sums := migrationSums(t)
	present := filepath.Join(dumpsDir, fmt.Sprintf("%04d", len(sums)))
	if *writeDumpFlag {
		writeDump(t, present)
	}
	dirs, _ := filepath.Glob(dumpsDir + "/*") // the pattern is well formed
	if !slices.Contains(dirs, present) {
		t.Errorf("the present schema has no dump; write it with: %s", dumpCommand)
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			known := apitest.Decode[clientsKnowledge](t, readTestdata(t, dir, knowledgeFile))
			for name, sum := range known.Migrations {
				if sums[name] != sum {
					t.Fatalf("migrations/%s has changed, and databases that ran it will not run it again. Put the change in a new file. "+
						"If it was never released, delete %s and run: %s", name, dir, dumpCommand)
				}
			}
			database := loadDump(t, dir)
			if err := migrate.Up(t.Context(), database); err != nil {
				t.Fatal(err)
			}
			g := apitest.Start(t, database, allowPushToLoopback).As(known.Admin)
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
		})
	}
}

func migrationSums(t *testing.T) map[string]string {
	sums := map[string]string{}
	names, _ := fs.Glob(migrations.FS, "*") // the pattern is well formed
	for _, name := range names {
		sums[name] = fmt.Sprintf("%x", sha256.Sum256(readTestdata(t, "../migrations", name)))
	}
	return sums
}

func readTestdata(t *testing.T, dir, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func loadDump(t *testing.T, dir string) (database string) {
	unpacker, err := gzip.NewReader(bytes.NewReader(readTestdata(t, dir, dumpFile)))
	if err != nil {
		t.Fatal(err)
	}
	sql, err := io.ReadAll(unpacker)
	if err != nil {
		t.Fatal(err)
	}
	database = pgtest.EmptyDatabase(t)
	sqlExec(t, pgtest.Connect(t, database), string(sql))
	return database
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

func allowPushToLoopback(c *gateway.Config) {
	c.PushAllow = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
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
