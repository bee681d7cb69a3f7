package pgtest

import (
	"testing"

	"github.com/jackc/pgx/v5"
)

func TestMain(m *testing.M) { Main(m) }

func run(t *testing.T, url, sql string) {
	t.Helper()
	if err := execute(t.Context(), url, sql); err != nil {
		t.Fatal(err)
	}
}

func hasTable(t *testing.T, url, name string) (exists bool) {
	t.Helper()
	if err := Connect(t, url).QueryRow(t.Context(), `SELECT to_regclass($1) IS NOT NULL`, name).Scan(&exists); err != nil {
		t.Fatal(err)
	}
	return exists
}

func TestDatabasesAreMigratedAndSeparate(t *testing.T) {
	t.Parallel()
	first := Database(t)
	run(t, first, `CREATE TABLE mine ()`)
	second := Database(t)
	if hasTable(t, second, "mine") {
		t.Error("one database sees another's table")
	}
	if !hasTable(t, second, "postern_store.schema_migrations") {
		t.Error("Database is not migrated")
	}
	if hasTable(t, EmptyDatabase(t), "postern_store.schema_migrations") {
		t.Error("EmptyDatabase is migrated")
	}
}

func TestDatabaseIsDroppedWithItsTest(t *testing.T) {
	t.Parallel()
	var url string
	t.Run("owner", func(t *testing.T) { url = Database(t) })
	if _, err := pgx.Connect(t.Context(), url); err == nil {
		t.Error("the database outlived its test")
	}
}

func TestCommitsSurviveCrashAndFailover(t *testing.T) {
	t.Parallel()
	primary := NewCluster(t, nil)
	run(t, primary.URL(), `CREATE TABLE before_crash ()`)
	primary.Crash(t)
	primary.Start(t)

	standby := primary.Standby(t)
	run(t, primary.URL(), `CREATE TABLE before_failover ()`)
	primary.Crash(t)
	standby.Promote(t)
	run(t, standby.URL(), `DROP TABLE before_crash, before_failover`)
	standby.Stop(t)
}
