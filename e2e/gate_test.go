package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// gate stops chosen work inside the database until the test opens it, and so stands in
// for work that takes long. It sleeps in a loop, because lock_timeout would end a wait
// for a lock. A database can have one gate, which starts out shut.
type gate struct {
	t    *testing.T
	conn *pgx.Conn
}

const sessionsAtTheGate = `pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'`

// newGate is called after the gateway has started, so that the gate opens before the gateway stops.
func newGate(t *testing.T, database string) *gate {
	t.Helper()
	g := &gate{t, pgtest.Connect(t, database)}
	sqlExec(t, g.conn, `
		CREATE FUNCTION public.pass_gate() RETURNS boolean LANGUAGE plpgsql AS $$
		BEGIN
			WHILE NOT pg_try_advisory_lock_shared(1, 1) LOOP
				PERFORM pg_sleep(0.02);
			END LOOP;
			RETURN pg_advisory_unlock_shared(1, 1);
		END $$;
		CREATE FUNCTION public.stop_at_gate() RETURNS trigger LANGUAGE plpgsql AS $$
			BEGIN PERFORM public.pass_gate(); RETURN NULL; END $$;
		SELECT pg_advisory_lock(1, 1)`)
	return g
}

func (g *gate) open() { sqlExec(g.t, g.conn, `SELECT pg_advisory_unlock(1, 1)`) }

// stopWrites stops the transactions that write a row that meets a trigger's condition.
func (g *gate) stopWrites(events, table, condition string) {
	g.t.Helper()
	sqlExec(g.t, g.conn, fmt.Sprintf(
		`CREATE TRIGGER gate AFTER %s ON postern_store.%s FOR EACH ROW WHEN (%s) EXECUTE FUNCTION public.stop_at_gate()`, events, table, condition))
}

// stopReads stops the statements that read a row that meets a condition. It uses row
// security, so the gateway must connect as an [ordinaryRole].
func (g *gate) stopReads(table, condition string) {
	g.t.Helper()
	sqlExec(g.t, g.conn, fmt.Sprintf(`
		ALTER TABLE postern_store.%[1]s ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY gate ON postern_store.%[1]s USING (CASE WHEN %[2]s THEN public.pass_gate() ELSE true END) WITH CHECK (true)`, table, condition))
}

// awaitStopped returns a name for the oldest transaction at the gate, once there is one.
func (g *gate) awaitStopped() (transaction string) {
	g.t.Helper()
	apitest.Eventually(g.t, func() bool {
		transaction = sqlText(g.t, g.conn, `SELECT coalesce(min(xact_start || ' ' || pid), '') FROM `+sessionsAtTheGate)
		return transaction != ""
	}, "a transaction to reach the gate")
	return transaction
}

// whileStopped waits for a transaction to reach the gate, runs f, and opens the gate.
// That transaction must still be there after f. Otherwise f may have waited for it
// until it timed out.
func (g *gate) whileStopped(f func()) {
	g.t.Helper()
	stopped := g.awaitStopped()
	f()
	if countRows(g.t, g.conn, `pg_stat_activity WHERE xact_start || ' ' || pid = $1`, stopped) == 0 {
		g.t.Fatal("the other work finished only after the stopped transaction had been given up")
	}
	g.open()
}

// ordinaryRole makes a role that has the owner's rights and is no superuser, so that row
// security and connection limits apply to it. It returns the role and its database URL.
func ordinaryRole(t *testing.T, database string) (role, url string) {
	t.Helper()
	conn := pgtest.Connect(t, database)
	role = "gateway_of_" + conn.Config().Database
	sqlExec(t, conn, `CREATE ROLE `+role+` LOGIN IN ROLE postgres`)
	return role, strings.Replace(database, "postgres@", role+"@", 1)
}

// storedID returns the id that the tables use for a queue, topic or subscription.
func storedID(t *testing.T, conn *pgx.Conn, path string) string {
	t.Helper()
	return sqlText(t, conn, `SELECT id::text FROM postern_store.sources WHERE path = $1`, path)
}

// measureTransactions adds up an aggregate, such as count(*), over the rows that each
// transaction inserts or updates in a table. It returns a function that gives the largest sum.
func measureTransactions(t *testing.T, conn *pgx.Conn, table, aggregate string) (largest func() int) {
	t.Helper()
	sqlExec(t, conn, `
		CREATE TABLE public.measured (tx xid8, amount bigint);
		CREATE FUNCTION public.measure() RETURNS trigger LANGUAGE plpgsql AS $$
			BEGIN INSERT INTO public.measured SELECT pg_current_xact_id(), `+aggregate+` FROM written; RETURN NULL; END $$`)
	for _, event := range []string{"INSERT", "UPDATE"} {
		sqlExec(t, conn, fmt.Sprintf(`CREATE TRIGGER measure_%[1]s AFTER %[1]s ON postern_store.%[2]s
			REFERENCING NEW TABLE AS written EXECUTE FUNCTION public.measure()`, event, table))
	}
	return func() (amount int) {
		t.Helper()
		err := conn.QueryRow(t.Context(), `SELECT max(sum)::bigint FROM (SELECT sum(amount) FROM public.measured GROUP BY tx) sums`).Scan(&amount)
		if err != nil {
			t.Fatalf("find the largest transaction on %s: %v", table, err)
		}
		return amount
	}
}
