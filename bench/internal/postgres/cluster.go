// Package postgres runs the server that Postern, River and the plain table take turns on.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/bench/internal/proc"
	"github.com/postern/postern/internal/localpg"
)

const maxConnections = "300"

// Cluster has the settings of Postern's private PostgreSQL, fsync included.
type Cluster struct {
	PID     int
	Version string

	server    *localpg.Server
	port      int
	admin     *pgxpool.Pool
	databases int
}

// Start makes a cluster in dir. An empty binDir means the newest PostgreSQL installed.
func Start(ctx context.Context, dir, binDir string) (*Cluster, error) {
	c := &Cluster{port: proc.FreePort()}
	var err error
	c.server, err = localpg.Start(ctx, localpg.Config{DataDir: dir, BinDir: binDir, Port: c.port, Settings: map[string]string{
		"max_connections":          maxConnections,
		"shared_preload_libraries": "pg_stat_statements",
		"pg_stat_statements.track": "none",
	}})
	if err != nil {
		return nil, err
	}
	if err := c.prepare(ctx, dir); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) prepare(ctx context.Context, dir string) error {
	lock, err := os.ReadFile(filepath.Join(dir, "postgres", "postmaster.pid"))
	if err != nil {
		return err
	}
	if _, err := fmt.Sscan(string(lock), &c.PID); err != nil {
		return err
	}
	if c.admin, err = pgxpool.New(ctx, c.url("postgres")); err != nil {
		return err
	}
	if _, err := c.admin.Exec(ctx, "CREATE EXTENSION pg_stat_statements"); err != nil {
		return err
	}
	return c.admin.QueryRow(ctx, "SELECT split_part(current_setting('server_version'), ' ', 1)").Scan(&c.Version)
}

// Close stops the server, without saving anything.
func (c *Cluster) Close() {
	if c.admin != nil {
		c.admin.Close()
	}
	_ = c.server.Crash()
}

func (c *Cluster) url(database string) string {
	return fmt.Sprintf("postgres://postgres@%s/%s?sslmode=disable", proc.Address(c.port), database)
}

// Tracking is a value of pg_stat_statements.track.
type Tracking string

// The statements that a database counts.
const (
	TrackNone Tracking = "none"
	TrackTop  Tracking = "top"
	TrackAll  Tracking = "all"
)

// Database is an empty database for one run.
type Database struct {
	*Cluster
	URL  string
	name string
}

// NewDatabase makes one, and a checkpoint, so that no earlier run's writes are left to do.
func (c *Cluster) NewDatabase(ctx context.Context, tracking Tracking) (*Database, error) {
	c.databases++
	name := fmt.Sprint("run_", c.databases)
	for _, sql := range []string{
		"CREATE DATABASE " + name,
		fmt.Sprintf("ALTER DATABASE %s SET pg_stat_statements.track = '%s'", name, tracking),
		"CHECKPOINT",
	} {
		if _, err := c.admin.Exec(ctx, sql); err != nil {
			return nil, err
		}
	}
	return &Database{Cluster: c, URL: c.url(name), name: name}, nil
}

// Drop removes the database. PostgreSQL makes a checkpoint as it does.
func (d *Database) Drop() error {
	_, err := d.admin.Exec(context.Background(), "DROP DATABASE "+d.name+" WITH (FORCE)")
	return err
}

// Checkpoint writes out what set-up has left in memory.
func (d *Database) Checkpoint(ctx context.Context) error {
	_, err := d.admin.Exec(ctx, "CHECKPOINT")
	return err
}

// LimitStatements gives the role a statement_timeout in this database, on connections made from now on.
func (d *Database) LimitStatements(ctx context.Context, timeout time.Duration) error {
	_, err := d.admin.Exec(ctx, fmt.Sprintf("ALTER ROLE postgres IN DATABASE %s SET statement_timeout = %d", d.name, timeout.Milliseconds()))
	return err
}

// Size is the database's bytes on disk.
func (d *Database) Size(ctx context.Context) (bytes float64, err error) {
	err = d.admin.QueryRow(ctx, "SELECT pg_database_size($1)::float8", d.name).Scan(&bytes)
	return bytes, err
}

// Number runs a query for one number, on a connection of its own.
func (d *Database) Number(ctx context.Context, query string) (number float64, err error) {
	conn, err := pgx.Connect(ctx, d.URL)
	if err != nil {
		return 0, err
	}
	err = conn.QueryRow(ctx, query).Scan(&number)
	return number, errors.Join(err, conn.Close(ctx))
}

// Vacuum vacuums every table, on a connection of its own.
func (d *Database) Vacuum(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, d.URL)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, "VACUUM")
	return errors.Join(err, conn.Close(ctx))
}
