package postgres

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/bench/internal/proc"
	"github.com/postern/postern/internal/localpg"
)

// Standby is a synchronous standby of a cluster.
type Standby struct {
	primary, own *Cluster
}

// StartStandby copies the cluster to dir, and returns once commits wait for the copy.
func (c *Cluster) StartStandby(ctx context.Context, dir string, settings map[string]string) (*Standby, error) {
	backup := exec.CommandContext(ctx, filepath.Join(c.server.BinDir(), "pg_basebackup"),
		"--dbname", c.url("postgres"), "--pgdata", filepath.Join(dir, "postgres"), "--checkpoint=fast", "--write-recovery-conf")
	if output, err := backup.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("pg_basebackup: %w: %s", err, output)
	}
	s := &Standby{primary: c, own: &Cluster{port: proc.FreePort()}}
	settings["max_connections"] = maxConnections
	var err error
	if s.own.server, err = localpg.Start(ctx, localpg.Config{DataDir: dir, BinDir: c.server.BinDir(), Port: s.own.port, Settings: settings}); err != nil {
		return nil, err
	}
	err = alter(ctx, c.admin, "SET synchronous_standby_names = '*'")
	for waits := false; err == nil && !waits; time.Sleep(10 * time.Millisecond) {
		err = c.admin.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')").Scan(&waits)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// URL leads to the standby's copy of a database.
func (s *Standby) URL(d *Database) string { return s.own.url(d.name) }

// Lag is how long ago the primary wrote what the standby has replayed last, if it has more to replay.
func (s *Standby) Lag(ctx context.Context) (seconds float64, err error) {
	err = s.primary.admin.QueryRow(ctx, "SELECT coalesce(extract(epoch FROM replay_lag), 0)::float8 FROM pg_stat_replication").Scan(&seconds)
	return seconds, err
}

// Close stops the standby, and lets the primary commit alone.
func (s *Standby) Close() error {
	defer s.own.Close()
	return alter(context.Background(), s.primary.admin, "RESET synchronous_standby_names")
}

func alter(ctx context.Context, admin *pgxpool.Pool, change string) error {
	_, err := admin.Exec(ctx, "ALTER SYSTEM "+change)
	if err == nil {
		_, err = admin.Exec(ctx, "SELECT pg_reload_conf()")
	}
	return err
}
