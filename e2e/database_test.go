package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestTheDatabasesOwnDefaultsDoNotApply(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	conn := pgtest.Connect(t, database)
	for _, setting := range []string{
		"default_transaction_isolation = serializable", "search_path = ''", "timezone = 'Asia/Kathmandu'", "datestyle = 'SQL, DMY'",
		"intervalstyle = sql_standard", "bytea_output = escape", "extra_float_digits = -15", "client_encoding = LATIN1",
	} {
		sqlExec(t, conn, "ALTER DATABASE "+conn.Config().Database+" SET "+setting)
	}
	// Every write to these tables notes its isolation.
	sqlExec(t, conn, `
		CREATE TABLE public.seen (isolation text);
		CREATE FUNCTION public.note() RETURNS trigger LANGUAGE plpgsql AS $$
			BEGIN INSERT INTO public.seen VALUES (current_setting('transaction_isolation')); RETURN NULL; END $$`)
	for _, table := range []string{"sources", "messages", "deliveries", "journal", "keys"} {
		sqlExec(t, conn, `CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON postern_store.`+table+` EXECUTE FUNCTION public.note()`)
	}
	key := apitest.CreateKey(t, database, "é", "admin")
	if listed := runPosternProgram(t, "key", "ls", "--database-url", database); !strings.Contains(listed, "é") {
		t.Errorf("key ls printed %s", listed)
	}
	a, b := apitest.Start(t, database).As(key), apitest.Start(t, database).As(key)
	passMessagesBetween(t, a, b)

	b.Put(t, "queues/é", nil)
	sent := a.Send(t, "queues/é", `{"body": "日本", "type": "日本", "properties": {"é": 0.1234567890123}}`)[0]
	m := b.Receive(t, "queues/é", `{"selector": "é = 0.1234567890123"}`)
	if wantBodiesInOrder(t, m, "日本"); m[0].Type != "日本" || !m[0].Timestamp.Equal(sent.Timestamp) {
		t.Errorf("sent %+v, and got %+v", sent, m[0])
	}
	wantSQLRows(t, conn, `SELECT type, sender FROM postern.messages WHERE destination = 'queues/é'`, "(日本,é)")
	wantSQLRows(t, conn, `SELECT DISTINCT isolation FROM public.seen`, `("read committed")`)
}

func TestConnectionsToAServerThatTurnsReadOnlyAreDiscarded(t *testing.T) {
	t.Parallel()
	cluster := pgtest.NewCluster(t, noFsync)
	database := cluster.Database(t)
	g, conn := apitest.Start(t, database), pgtest.Connect(t, cluster.URL())
	setReadOnly := func(value string) {
		sqlExec(t, conn, `ALTER SYSTEM SET default_transaction_read_only = `+value)
		sqlExec(t, conn, `SELECT pg_reload_conf()`)
		pgtest.Await(t, conn, `SELECT current_setting('transaction_read_only') = $1`, value)
	}
	g.Put(t, "queues/q", nil)
	g.SendText(t, "queues/q", "before")
	// Only the pool's connections commit.
	pooled := sqlText(t, conn, `SELECT array_agg(pid)::text FROM pg_stat_activity WHERE datname LIKE 'test%' AND query = 'COMMIT'`)

	setReadOnly("on")
	apitest.Eventually(t, func() bool { return g.Do(t, http.MethodGet, "/readyz", nil).Status == http.StatusServiceUnavailable }, "/readyz to fail")
	g.Do(t, http.MethodPost, "queues/q/messages", `"refused"`).Problem(t, http.StatusServiceUnavailable, core.Unavailable)
	g.Do(t, http.MethodPost, "queues/q/receive", nil).Problem(t, http.StatusServiceUnavailable, core.Unavailable)
	g.Get(t, "/healthz")
	pgtest.Await(t, conn, `SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = ANY ($1::text::int[]))`, pooled)

	setReadOnly("off")
	apitest.Eventually(t, func() bool { return g.Do(t, http.MethodGet, "/readyz", nil).Status == http.StatusOK }, "/readyz to recover")
	g.SendText(t, "queues/q", "after")
	wantHandedOut(t, g, "queues/q", "before", "after")
}

func TestDumpInAClusterWhoseTransactionIDsAreBehind(t *testing.T) {
	t.Parallel()
	const source = "topics/t/subscriptions/s"
	database, restored := pgtest.Database(t), pgtest.NewCluster(t, noFsync).EmptyDatabase(t)
	from, to := pgtest.Connect(t, database), pgtest.Connect(t, restored)
	useTransactionIDsUpTo(t, from, nextTransactionID(t, to)+5000)
	old := apitest.Start(t, database)
	old.Put(t, "topics/t", nil)
	old.Put(t, source, nil)
	listener := old.Stream(t, "topics/t/stream")
	old.SendText(t, "topics/t", "acked", "backlog")
	listener.Messages(t, 2)
	old.Ack(t, old.Take(t, source).Receipt)
	old.Stop()

	dump := dumpDatabase(t, database)
	runPostgresProgram(t, "pg_restore", "--dbname="+restored, dump)
	g := apitest.Start(t, restored)
	live, resumed := g.Stream(t, "topics/t/stream"), g.Stream(t, "topics/t/stream", "Last-Event-ID", listener.LastID)
	resumed.Expect(t, "gap")
	g.SendText(t, "topics/t", "while behind")
	wantHandedOut(t, g, source, "backlog", "while behind")

	useTransactionIDsUpTo(t, to, nextTransactionID(t, from))
	g.SendText(t, "topics/t", "caught up")
	wantHandedOut(t, g, source, "caught up")
	for _, stream := range []*apitest.Stream{live, resumed} {
		wantBodiesInOrder(t, stream.Messages(t, 2), "while behind", "caught up")
	}
}

func nextTransactionID(t *testing.T, conn *pgx.Conn) int {
	t.Helper()
	id, err := strconv.Atoi(sqlText(t, conn, `SELECT pg_current_xact_id()::text`))
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func useTransactionIDsUpTo(t *testing.T, conn *pgx.Conn, id int) {
	t.Helper()
	sqlExec(t, conn, fmt.Sprintf(`DO $$ BEGIN WHILE pg_current_xact_id() < '%d' LOOP COMMIT; END LOOP; END $$`, id))
}

func runPostgresProgram(t *testing.T, name string, args ...string) {
	t.Helper()
	if output, err := exec.Command(filepath.Join(pgtest.BinDir(t), name), args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", name, err, output)
	}
}
