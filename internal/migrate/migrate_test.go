package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/migrate"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/migrations"
)

const victimVariable = "MIGRATE_TEST_URL"

// TestMain lets the test binary play a migrating gateway, so that there is one
// to kill. Its arguments are then the migrations.
func TestMain(m *testing.M) {
	if url := os.Getenv(victimVariable); url == "" {
		pgtest.Main(m)
	} else if err := migrate.UpFrom(context.Background(), url, files(os.Args[1:]...)); err != nil {
		panic(err)
	}
}

// database is an empty database with a superuser's connection to it.
type database struct {
	t         *testing.T
	url, name string
	conn      *pgx.Conn
}

func newDatabase(t *testing.T) database {
	url := pgtest.EmptyDatabase(t)
	conn := pgtest.Connect(t, url)
	return database{t, url, conn.Config().Database, conn}
}

// exec runs sql, in which {db} stands for the database's name.
func (d database) exec(sql string) {
	d.t.Helper()
	if _, err := d.conn.Exec(d.t.Context(), strings.ReplaceAll(sql, "{db}", d.name)); err != nil {
		d.t.Fatal(err)
	}
}

// newRole returns a URL for an ordinary role that is named after the database.
func (d database) newRole() string {
	d.exec(`CREATE ROLE {db} LOGIN`)
	return strings.Replace(d.url, "postgres@", d.name+"@", 1)
}

func (d database) wantVersion(want int) {
	d.t.Helper()
	var version int
	var dirty bool
	err := d.conn.QueryRow(d.t.Context(), `SELECT version, dirty FROM postern_store.schema_migrations`).Scan(&version, &dirty)
	if err != nil || version != want || dirty {
		d.t.Fatalf("version %d, dirty %v, error %v; want version %d", version, dirty, err, want)
	}
}

func (d database) wantCurrent() {
	d.t.Helper()
	names, _ := fs.Glob(migrations.FS, "*")
	d.wantVersion(len(names))
}

func files(statements ...string) fs.FS {
	result := fstest.MapFS{}
	for i, sql := range statements {
		result[fmt.Sprintf("%04d_step.up.sql", i+1)] = &fstest.MapFile{
			Data: []byte(sql + ";\nUPDATE postern_store.schema_migrations SET dirty = false;\n"),
		}
	}
	return result
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func TestManyGatewaysStartAtOnce(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"read committed", "serializable"} {
		t.Run(isolation, func(t *testing.T) {
			d := newDatabase(t)
			d.exec(`ALTER DATABASE {db} SET default_transaction_isolation = '` + isolation + `'`)
			var starters sync.WaitGroup
			for range 8 {
				starters.Go(func() {
					if err := migrate.Up(t.Context(), d.url); err != nil {
						t.Error(err)
					}
				})
			}
			starters.Wait()
			d.wantCurrent()
		})
	}
}

func TestApplicationsOwnVersionTableIsLeftAlone(t *testing.T) {
	t.Parallel()
	for _, searchPath := range []string{"public", "''"} {
		d := newDatabase(t)
		d.exec(`CREATE TABLE schema_migrations AS SELECT 77::bigint AS version, true AS dirty;
			ALTER DATABASE {db} SET search_path = ` + searchPath)
		must(t, migrate.Up(t.Context(), d.url))
		d.wantCurrent()
		var untouched bool
		must(t, d.conn.QueryRow(t.Context(), `SELECT version = 77 AND dirty FROM public.schema_migrations`).Scan(&untouched))
		if !untouched {
			t.Error("the application's table changed")
		}
	}
}

// blocked selects the migration that waits for the test's lock.
const blocked = `FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`

func TestCancelDuringMigration(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.exec(`SELECT pg_advisory_lock(1)`)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- migrate.UpFrom(ctx, d.url, files("SELECT pg_advisory_xact_lock(1)")) }()
	pgtest.Await(t, d.conn, `SELECT count(*) = 1 `+blocked)
	cancel()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want it cancelled", err)
	}
}

func TestKillDuringMigration(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name        string
		step        int
		rollingBack bool
	}{
		{"first file rolls back", 0, true},
		{"later file rolls back", 1, true},
		{"file commits after its gateway has gone", 1, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			d := newDatabase(t)
			steps := []string{"CREATE TABLE a ()", "CREATE TABLE b ()", "CREATE TABLE c ()"}
			steps[tc.step] += "; SELECT pg_advisory_xact_lock(1)"
			d.exec(`SELECT pg_advisory_lock(1)`)

			victim := exec.CommandContext(t.Context(), os.Args[0], steps...)
			victim.Env = append(os.Environ(), victimVariable+"="+d.url)
			must(t, victim.Start())
			pgtest.Await(t, d.conn, `SELECT count(*) = 1 `+blocked)
			must(t, victim.Process.Kill())
			wantError(t, victim.Wait(), "signal: killed")
			if tc.rollingBack {
				d.exec(`SELECT pg_terminate_backend(pid, 30000) ` + blocked)
			}

			result := make(chan error)
			go func() { result <- migrate.UpFrom(t.Context(), d.url, files(steps...)) }()
			if !tc.rollingBack {
				pgtest.Await(t, d.conn, `SELECT count(*) = 1 FROM pg_stat_activity
					WHERE datname = current_database() AND query LIKE 'SELECT pg_try_advisory_lock%'`)
			}
			d.exec(`SELECT pg_advisory_unlock_all()`)
			must(t, <-result)
			d.wantVersion(3)
			d.exec(`DROP TABLE a, b, c`)
		})
	}
}

func TestFailedFileIsTriedAgain(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	wantError(t, migrate.UpFrom(t.Context(), d.url, files("CREATE TABLE a ();\nSELECT missing")), `line 2: ERROR: column "missing"`)
	must(t, migrate.UpFrom(t.Context(), d.url, files("CREATE TABLE a ()")))
	d.wantVersion(1)
}

func TestOlderBinaryAcceptsNewerDatabase(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	must(t, migrate.UpFrom(t.Context(), d.url, files("SELECT 1", "SELECT 2")))
	must(t, migrate.UpFrom(t.Context(), d.url, files("SELECT 1")))
	d.wantVersion(2)

	d.exec(`UPDATE postern_store.schema_migrations SET dirty = true`)
	must(t, migrate.UpFrom(t.Context(), d.url, files("SELECT 1")))
}

func TestEachReleaseKeepsItsOwnFunctions(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	// A release has a function of its own, and points a public one at it.
	start := func(name string, migrations ...string) {
		t.Helper()
		must(t, migrate.UpWith(t.Context(), d.url, files(migrations...), `SELECT to_regproc('`+name+`') IS NOT NULL`, func(replacePublic bool) string {
			script := `CREATE FUNCTION ` + name + `() RETURNS text RETURN '` + name + `';`
			if replacePublic {
				script += `CREATE OR REPLACE FUNCTION public_one() RETURNS text RETURN ` + name + `();`
			}
			return script
		}))
	}
	want := func(query, want string) {
		t.Helper()
		var got string
		if err := d.conn.QueryRow(t.Context(), query).Scan(&got); err != nil || got != want {
			t.Fatalf("%s gave %q and %v, want %q", query, got, err, want)
		}
	}
	start("first", "SELECT 1")
	start("fixed", "SELECT 1")
	want(`SELECT concat_ws(' ', first(), public_one())`, "first fixed")
	start("newer", "SELECT 1", "SELECT 2")
	start("first", "SELECT 1")
	start("latecomer", "SELECT 1")
	want(`SELECT concat_ws(' ', first(), fixed(), latecomer(), public_one())`, "first fixed latecomer newer")
}

func TestShortStatementTimeoutDoesNotStopAMigration(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.exec(`ALTER DATABASE {db} SET statement_timeout = '1min'`)
	must(t, migrate.UpFrom(t.Context(), d.url, files(`DO $$ BEGIN ASSERT current_setting('statement_timeout') = '0'; END $$`)))
}

func TestOrdinaryRole(t *testing.T) {
	t.Parallel()
	for _, grant := range []string{`ALTER DATABASE {db} OWNER TO {db}`, `GRANT CREATE ON DATABASE {db} TO {db}`} {
		d := newDatabase(t)
		url := d.newRole()
		wantError(t, migrate.Up(t.Context(), url), "has CREATE on the database")
		d.exec(grant)
		must(t, migrate.Up(t.Context(), url))
		d.wantCurrent()
	}
}

func TestCurrentSchemaNeedsOnlyReading(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	must(t, migrate.Up(t.Context(), d.url))
	url := d.newRole()
	d.exec(`GRANT USAGE ON SCHEMA postern_store TO {db}; GRANT SELECT ON postern_store.schema_migrations TO {db}`)
	must(t, migrate.Up(t.Context(), url))
}

func TestConnectionStrings(t *testing.T) {
	t.Parallel()
	down := pgtest.FreePort(t)
	for _, format := range []string{
		"postgresql://postgres@127.0.0.1:%[1]d/%[2]s?pool_max_conns=3&pool_max_conn_lifetime=1h",
		"host=127.0.0.1 port=%[1]d user=postgres dbname=%[2]s pool_max_conns=3",
		"postgres://postgres@127.0.0.1:%[3]d,127.0.0.1:%[1]d/%[2]s",
		"host=127.0.0.1,127.0.0.1 port=%[3]d,%[1]d user=postgres dbname=%[2]s target_session_attrs=read-write",
	} {
		d := newDatabase(t)
		must(t, migrate.UpFrom(t.Context(), fmt.Sprintf(format, d.conn.Config().Port, d.name, down), files("SELECT 1")))
		d.wantVersion(1)
	}
}

func TestUnsuitableServer(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.exec(`CREATE DATABASE {db}_latin1 ENCODING 'LATIN1' TEMPLATE template0`)
	wantError(t, migrate.Up(t.Context(), strings.Replace(d.url, d.name, d.name+"_latin1", 1)), "encoding is LATIN1, and Postern needs UTF8")
	wantError(t, migrate.CheckServer(14, "UTF8"), "runs PostgreSQL 14, and Postern needs 15 or later")
}

func TestErrorsHoldNoPassword(t *testing.T) {
	t.Parallel()
	down := pgtest.FreePort(t)
	for _, format := range []string{
		"postgres://app:hunter2@127.0.0.1:%d/app",
		"postgres://app@127.0.0.1:%d/app?password=hunter2&sslmode=wrong",
		"postgres://app:hunter2%%zz@127.0.0.1:%d/app",
		"postgres://127.0.0.1:%d/hunter2@127.0.0.1/app", // user:PORT/hunter2, with the slash unescaped
		"postgres://app:hunter2@127.0.0.1:%d/app?sslmode=verify-full&sslrootcert=missing.pem",
		"host=127.0.0.1 port=%d password=hunter2",
		"host=127.0.0.1 port=%d password = 'hunter2",
		"host=127.0.0.1 port=%d password=my hunter2",
	} {
		err := migrate.Up(t.Context(), fmt.Sprintf(format, down))
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", format, err)
		}
	}
}
