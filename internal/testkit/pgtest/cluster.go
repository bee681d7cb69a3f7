package pgtest

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/internal/localpg"
)

// Cluster is a PostgreSQL server on a loopback port.
type Cluster struct {
	config localpg.Config
	server *localpg.Server

	template    sync.Once
	templateErr error
	databases   atomic.Int64
}

// NewCluster starts a server for one test or benchmark, to crash or to measure.
// It has the private PostgreSQL's settings, fsync included, and 300 connections,
// unless settings say otherwise. It is removed when the test ends.
func NewCluster(t testing.TB, settings map[string]string) *Cluster {
	t.Helper()
	return NewClusterIn(t, t.TempDir(), settings)
}

// NewClusterIn is like [NewCluster], with its files in a directory of the caller's.
func NewClusterIn(t testing.TB, dir string, settings map[string]string) *Cluster {
	t.Helper()
	config := localpg.Config{DataDir: dir, Settings: map[string]string{"max_connections": "300"}}
	maps.Copy(config.Settings, settings)
	return newCluster(t, config)
}

func newCluster(t testing.TB, config localpg.Config) *Cluster {
	t.Helper()
	c, err := startCluster(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.server.Crash() })
	return c
}

func startCluster(ctx context.Context, config localpg.Config) (c *Cluster, err error) {
	config.BinDir = os.Getenv(BinVariable)
	if config.Port, err = freePort(); err != nil {
		return nil, err
	}
	server, err := localpg.Start(ctx, config)
	if err != nil {
		return nil, err
	}
	return &Cluster{config: config, server: server}, nil
}

// Port returns the cluster's port on 127.0.0.1, which restarts keep.
func (c *Cluster) Port() int { return c.config.Port }

// URL returns the URL of the cluster's "postgres" database.
func (c *Cluster) URL() string { return c.databaseURL("postgres") }

func (c *Cluster) databaseURL(name string) string {
	return fmt.Sprintf("postgres://postgres@127.0.0.1:%d/%s?sslmode=disable", c.Port(), name)
}

// Stop shuts the server down cleanly.
func (c *Cluster) Stop(t testing.TB) {
	t.Helper()
	if err := c.server.Stop(); err != nil {
		t.Fatal(err)
	}
}

// Crash stops the server at once, without a checkpoint.
func (c *Cluster) Crash(t testing.TB) {
	t.Helper()
	if err := c.server.Crash(); err != nil {
		t.Fatal(err)
	}
}

// Remove frees the disk of a server that has stopped for good.
func (c *Cluster) Remove(t testing.TB) {
	t.Helper()
	if err := os.RemoveAll(c.config.DataDir); err != nil {
		t.Fatal(err)
	}
}

// Start starts the server again after Stop or Crash, and waits for its recovery.
func (c *Cluster) Start(t testing.TB) {
	t.Helper()
	server, err := localpg.Start(t.Context(), c.config)
	if err != nil {
		t.Fatal(err)
	}
	c.server = server
}

// Clone starts a physical copy of the cluster, which goes its own way.
func (c *Cluster) Clone(t testing.TB) *Cluster {
	t.Helper()
	return c.startCopy(t)
}

func (c *Cluster) startCopy(t testing.TB, flags ...string) *Cluster {
	t.Helper()
	config := localpg.Config{DataDir: t.TempDir(), Settings: c.config.Settings}
	backup := exec.CommandContext(t.Context(), filepath.Join(c.server.BinDir(), "pg_basebackup"),
		append(flags, "--dbname", c.URL(), "--pgdata", filepath.Join(config.DataDir, "postgres"), "--checkpoint=fast", "--no-sync")...)
	if output, err := backup.CombinedOutput(); err != nil {
		t.Fatalf("pg_basebackup: %v: %s", err, output)
	}
	copied := newCluster(t, config)
	copied.template.Do(func() {}) // the original's, if it has one, is in the copy
	return copied
}

// Standby starts a copy of the cluster and returns once commits wait for it.
func (c *Cluster) Standby(t testing.TB) *Cluster {
	t.Helper()
	standby := c.startCopy(t, "--write-recovery-conf")
	c.set(t, "synchronous_standby_names", "*")
	c.await(t, `SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming')`)
	return standby
}

// Detach cuts a standby off from its primary, whose commits then wait in vain.
func (c *Cluster) Detach(t testing.TB) {
	t.Helper()
	c.set(t, "primary_conninfo", "")
	c.await(t, `SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)`)
}

// Promote turns a standby into a primary whose commits wait for nobody.
func (c *Cluster) Promote(t testing.TB) {
	t.Helper()
	c.set(t, "synchronous_standby_names", "")
	c.await(t, `SELECT pg_promote()`)
}

func (c *Cluster) set(t testing.TB, name, value string) {
	t.Helper()
	for _, sql := range []string{"ALTER SYSTEM SET " + name + " = '" + value + "'", "SELECT pg_reload_conf()"} {
		if err := execute(t.Context(), c.URL(), sql); err != nil {
			t.Fatal(err)
		}
	}
}

func (c *Cluster) await(t testing.TB, query string) {
	t.Helper()
	conn := Connect(t, c.URL())
	Await(t, conn, query)
	_ = conn.Close(t.Context())
}
