// Package pgtest gives tests real PostgreSQL databases.
//
// A package that uses it declares
//
//	func TestMain(m *testing.M) { pgtest.Main(m) }
//
// Set POSTERN_TEST_POSTGRES_BIN to a directory of PostgreSQL's programs to test
// on that version rather than the newest one installed.
package pgtest

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/postern/postern/internal/localpg"
)

// BinVariable names the environment variable that selects PostgreSQL's programs.
const BinVariable = "POSTERN_TEST_POSTGRES_BIN"

var (
	scratch string
	shared  struct {
		once    sync.Once
		cluster *Cluster
		err     error
	}
)

// Main runs the tests, then stops and removes the server that they shared.
func Main(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "postern-test-"); err != nil {
		panic(err)
	}
	m.Run()
	if shared.cluster != nil {
		_ = shared.cluster.server.Crash()
	}
	_ = os.RemoveAll(scratch)
}

// ScratchDir returns a directory that lasts until [Main] returns.
func ScratchDir(t testing.TB) string {
	t.Helper()
	if scratch == "" {
		t.Fatal("this package needs: func TestMain(m *testing.M) { pgtest.Main(m) }")
	}
	return scratch
}

// Database returns the URL of a new, migrated database on the server that all
// tests in this binary share. It is dropped when the test ends. The URL has the
// form postgres://postgres@127.0.0.1:PORT/NAME?sslmode=disable, and the server
// asks no role for a password.
func Database(t testing.TB) string {
	t.Helper()
	c := sharedCluster(t)
	url := c.Database(t)
	t.Cleanup(func() { c.drop(t, url) })
	return url
}

// EmptyDatabase is like [Database], without the migrations.
func EmptyDatabase(t testing.TB) string {
	t.Helper()
	c := sharedCluster(t)
	url := c.EmptyDatabase(t)
	t.Cleanup(func() { c.drop(t, url) })
	return url
}

// BinDir returns the directory that holds the shared server's psql, pg_dump and so on.
func BinDir(t testing.TB) string {
	t.Helper()
	return sharedCluster(t).server.BinDir()
}

func sharedCluster(t testing.TB) *Cluster {
	t.Helper()
	dir := ScratchDir(t)
	shared.once.Do(func() {
		shared.cluster, shared.err = startCluster(context.Background(), localpg.Config{
			DataDir: dir,
			Settings: map[string]string{
				"fsync":                     "off",
				"full_page_writes":          "off",
				"shared_buffers":            "128MB",
				"max_wal_size":              "256MB",
				"max_connections":           "500",
				"max_prepared_transactions": "50",
			},
		})
		if shared.err != nil {
			shared.err = fmt.Errorf("start PostgreSQL: %w", shared.err)
		}
	})
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.cluster
}
