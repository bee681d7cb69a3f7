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
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/migrate"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/migrations"
)

const (
	dumpsDir      = "testdata/upgrades" // a folder for each released schema, named by its last migration
	dumpFile      = "dump.sql.gz"
	knowledgeFile = "known.json"
	dumpCommand   = "go test ./e2e -run TestTheReleaseHasADump -write-dump"
)

var writeDumpFlag = flag.Bool("write-dump", false, "have TestTheReleaseHasADump write the dump of the release's schema")

// Only the latest release is built and run. Dumps stand in for the earlier ones.
func TestUpgradeFromDumps(t *testing.T) {
	t.Parallel()
	sums := migrationSums(t)
	dirs, _ := filepath.Glob(dumpsDir + "/*") // the pattern is well formed
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			known := apitest.Decode[clientsKnowledge](t, readTestdata(t, dir, knowledgeFile))
			for name, sum := range known.Migrations {
				if sums[name] != sum {
					t.Fatalf("migrations/%s has changed since its release, and databases that ran it will not run it again. Put the change in a new file.", name)
				}
			}
			database := loadDump(t, dir)
			if err := migrate.Up(t.Context(), database); err != nil {
				t.Fatal(err)
			}
			wantEveryStateKept(t, apitest.Start(t, database, allowPushToLoopback).As(known.Admin), database, known)
		})
	}
}

func TestTheReleaseHasADump(t *testing.T) {
	t.Parallel()
	database := pgtest.EmptyDatabase(t)
	runProgram(t, gatewaytest.ReleaseBinary(t), "migrate", "--database-url", database)
	version := schemaVersion(t, pgtest.Connect(t, database))
	dir := filepath.Join(dumpsDir, fmt.Sprintf("%04d", version))
	if *writeDumpFlag {
		writeDump(t, dir, database, version)
	}
	if _, err := os.Stat(filepath.Join(dir, dumpFile)); err != nil {
		t.Errorf("%v; write the dump with: %s", err, dumpCommand)
	}
}

// migrationSums returns the SHA-256 of each of this checkout's migrations, by file name.
func migrationSums(t *testing.T) map[string]string {
	sums := map[string]string{}
	names, _ := fs.Glob(migrations.FS, "*.up.sql") // the pattern is well formed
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

func allowPushToLoopback(c *gateway.Config) {
	c.PushAllow = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
}

// writeDump fills a database through the release, and saves it in dir with what its clients knew.
func writeDump(t *testing.T, dir, database string, version int) {
	release, g, known := startReleaseWithKeys(t, database)
	known.Migrations = migrationSums(t)
	for name := range known.Migrations {
		if name[:4] > fmt.Sprintf("%04d", version) {
			delete(known.Migrations, name)
		}
	}
	paths := storeEveryState(t, g, known)
	// No call grants so long a lease, so this has to follow the release's tables.
	sqlExec(t, pgtest.Connect(t, database), `UPDATE postern_store.deliveries SET leased_until = leased_until + interval '100 years' WHERE state = 'leased'`)
	known.recordAnswers(t, g, paths)
	g.HTTP.CloseIdleConnections()
	release.Terminate()
	saveDump(t, dir, database, *known)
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
