package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

var noFsync = map[string]string{"fsync": "off"}

// serve runs the built program on a database, which it migrates itself.
func serve(t *testing.T, database string, flags ...string) *apitest.Client {
	t.Helper()
	return apitest.NewClient(t, gatewaytest.Start(t, database, flags...).URL)
}

func dumpDatabase(t *testing.T, database string, flags ...string) (file string) {
	t.Helper()
	file = filepath.Join(t.TempDir(), "dump")
	runPostgresProgram(t, "pg_dump", append(flags, "--format=custom", "--file="+file, database)...)
	return file
}

func TestDumpInACloneOfItsOwnCluster(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, string, ...string) *gatewaytest.Gateway{"now": gatewaytest.Start, "released": gatewaytest.StartRelease} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			original := pgtest.NewCluster(t, noFsync)
			clone := original.Clone(t)
			database := original.EmptyDatabase(t)
			conn := pgtest.Connect(t, database)
			useTransactionIDsUpTo(t, conn, nextTransactionID(t, conn)+3000)
			old := apitest.NewClient(t, start(t, database).URL)
			old.Put(t, "topics/t", nil)
			old.SendText(t, "topics/t", "before")
			id := old.Stream(t, "topics/t/stream").LastID

			restored := clone.EmptyDatabase(t)
			runPostgresProgram(t, "pg_restore", "--dbname="+restored, dumpDatabase(t, database))
			g := serve(t, restored)
			live, resumed := g.Stream(t, "topics/t/stream"), g.Stream(t, "topics/t/stream", "Last-Event-ID", id)
			resumed.Expect(t, "gap")
			g.SendText(t, "topics/t", "after")
			wantBodiesInOrder(t, append(live.Messages(t, 1), resumed.Message(t)), "after", "after")
		})
	}
}

func TestWebhookIDsAreNotGivenAgainAfterARestore(t *testing.T) {
	t.Parallel()
	ids := make(chan string, 10)
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { ids <- r.Header.Get("Webhook-Id") }))
	defer service.Close()
	push := func(g *apitest.Client) string {
		g.SendText(t, "queues/q", "news")
		g.AwaitCounts(t, "queues/q", core.Counts{})
		return <-ids
	}
	database, restored := pgtest.EmptyDatabase(t), pgtest.EmptyDatabase(t)
	release := gatewaytest.StartRelease(t, database, pushToLoopback)
	g := apitest.NewClient(t, release.URL)
	g.Put(t, "queues/q", nil)
	g.Put(t, "queues/q/push", map[string]string{"url": service.URL})
	released := push(g)
	release.Kill()

	g = serve(t, database, pushToLoopback)
	g.Post(t, "queues/q/replay", nil)
	if again := <-ids; again != released {
		t.Errorf("the upgrade changed a message's webhook-id from %s to %s", released, again)
	}
	g.AwaitCounts(t, "queues/q", core.Counts{})
	runPostgresProgram(t, "pg_restore", "--dbname="+restored, dumpDatabase(t, database))
	if lost, fresh := push(g), push(serve(t, restored, pushToLoopback)); lost == fresh {
		t.Errorf("two messages have the webhook-id %s", lost)
	}
}

func TestMoveByLogicalReplication(t *testing.T) {
	t.Parallel()
	from := pgtest.NewCluster(t, map[string]string{"fsync": "off", "wal_level": "logical"}).EmptyDatabase(t)
	// A table's copy would otherwise wait 5 s for a worker.
	to := pgtest.NewCluster(t, map[string]string{
		"fsync": "off", "wal_retrieve_retry_interval": "20ms", "max_sync_workers_per_subscription": "3",
	}).EmptyDatabase(t)
	old, source, target := gatewaytest.Start(t, from), pgtest.Connect(t, from), pgtest.Connect(t, to)
	g := apitest.NewClient(t, old.URL)
	g.Put(t, "queues/q", nil)
	g.SendText(t, "queues/q", "acked", "copied")

	runPostgresProgram(t, "pg_restore", "--dbname="+to, dumpDatabase(t, from, "--schema-only"))
	sqlExec(t, source, `CREATE PUBLICATION everything FOR ALL TABLES`)
	sqlExec(t, target, `CREATE SUBSCRIPTION move CONNECTION '`+from+`' PUBLICATION everything`)
	pgtest.Await(t, target, `SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel`)
	g.Ack(t, g.Take(t, "queues/q").Receipt)
	last := g.SendText(t, "queues/q", "streamed")[0].ID
	old.Kill()
	pgtest.Await(t, target, `SELECT EXISTS (SELECT FROM postern.messages WHERE id = $1)`, last)
	sqlExec(t, target, `DROP SUBSCRIPTION move`)

	g = serve(t, to)
	passMessagesBetween(t, g, g)
	g.SendText(t, "queues/q", "new")
	wantBodiesInOrder(t, g.Receive(t, "queues/q", `{"max": 10}`), "copied", "streamed", "new")
}

// pageBlock returns the code block of a page of the manual that holds some words.
func pageBlock(t *testing.T, page, words string) string {
	t.Helper()
	for _, block := range fencedBlock.FindAllStringSubmatch(string(readTestdata(t, "../docs", page)), -1) {
		if strings.Contains(block[3], words) {
			return block[3]
		}
	}
	t.Fatalf("%s has no block with %q", page, words)
	return ""
}

func TestTheManualsRestoreOnANewServerAfterItsGrants(t *testing.T) {
	t.Parallel()
	database, restored := pgtest.NewCluster(t, noFsync).EmptyDatabase(t), pgtest.NewCluster(t, noFsync).EmptyDatabase(t)
	g, grants := serve(t, database), pageBlock(t, "sql.md", "CREATE ROLE postern_reporter")
	g.Put(t, "queues/q", nil)
	g.SendText(t, "queues/q", "kept")
	sqlExec(t, pgtest.Connect(t, database), grants)

	shell := exec.Command("sh", "-ec", pageBlock(t, "running.md", "pg_dump --format")+pageBlock(t, "running.md", "pg_restore"))
	shell.Env = append(gatewaytest.Environ(), "DATABASE_URL="+database, "NEW_DATABASE_URL="+restored, "TMPDIR="+t.TempDir(),
		"PATH="+pgtest.BinDir(t)+":"+os.Getenv("PATH"))
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	conn := pgtest.Connect(t, restored)
	sqlExec(t, conn, grants)
	g = serve(t, restored)
	sqlExec(t, conn, `SET ROLE postern_reporter`)
	wantSQLState(t, conn, "42501", `SELECT postern.send('queues/q', '{}')`)
	sqlExec(t, conn, `SET ROLE postern_sender; SELECT postern.send('queues/q', '{"body": "new"}')`)
	wantBodiesInOrder(t, g.Receive(t, "queues/q", `{"max": 10}`), "kept", "new")
}

func TestWithoutTheWALFunctionsARestartCostsAGap(t *testing.T) {
	t.Parallel()
	cluster := pgtest.NewCluster(t, noFsync)
	database := cluster.EmptyDatabase(t)
	conn := pgtest.Connect(t, database)
	sqlExec(t, conn, `REVOKE ALL ON FUNCTION pg_current_wal_lsn FROM PUBLIC;
		CREATE ROLE app LOGIN; GRANT CREATE ON DATABASE `+conn.Config().Database+` TO app`)
	database = strings.Replace(database, "postgres@", "app@", 1)
	a, b := serve(t, database), serve(t, database)
	a.Put(t, "queues/limited", `{"max_messages": 5}`)
	stream := passMessagesBetween(t, a, b)
	a.SendText(t, "topics/t", "resumed")
	stream = a.Stream(t, "topics/t/stream", "Last-Event-ID", stream.LastID)
	wantBodiesInOrder(t, stream.Messages(t, 1), "resumed")

	cluster.Stop(t)
	cluster.Start(t)
	apitest.Eventually(t, func() bool {
		resumed := b.Open(t, "topics/t/stream", "Last-Event-ID", stream.LastID)
		defer resumed.Close()
		if resumed.Next(t).Name != "ready" { // the gateway has yet to find the database again
			return false
		}
		event, err := resumed.Read()
		return err == nil && event.Name == "gap"
	}, "a gap")
}
