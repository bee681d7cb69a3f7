package pgtest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/migrate"
)

const (
	templateName = "postern_template"
	objectInUse  = "55006"
)

// Connect opens a connection that is closed when the test ends.
func Connect(t testing.TB, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Await repeats a query for one boolean until it is true, and fails the test after a minute.
func Await(t testing.TB, conn *pgx.Conn, query string, args ...any) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for {
		var done bool
		if err := conn.QueryRow(ctx, query, args...).Scan(&done); err != nil {
			t.Fatalf("await %s: %v", query, err)
		}
		if done {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// Database returns the URL of a new, migrated database in the cluster.
func (c *Cluster) Database(t testing.TB) string {
	t.Helper()
	c.template.Do(func() {
		ctx := context.Background()
		if c.templateErr = execute(ctx, c.URL(), "CREATE DATABASE "+templateName); c.templateErr == nil {
			c.templateErr = migrate.Up(ctx, c.databaseURL(templateName))
		}
	})
	if c.templateErr != nil {
		t.Fatal(c.templateErr)
	}
	return c.clone(t, templateName)
}

// EmptyDatabase is like [Cluster.Database], without the migrations.
func (c *Cluster) EmptyDatabase(t testing.TB) string {
	t.Helper()
	return c.clone(t, "template0")
}

func (c *Cluster) clone(t testing.TB, template string) string {
	t.Helper()
	name := fmt.Sprintf("test_%d_%d", c.Port(), c.databases.Add(1))
	if err := execute(t.Context(), c.URL(), "CREATE DATABASE "+name+" TEMPLATE "+template); err != nil {
		t.Fatal(err)
	}
	return c.databaseURL(name)
}

func (c *Cluster) drop(t testing.TB, url string) {
	t.Helper()
	config, err := pgx.ParseConfig(url)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	err = execute(ctx, c.URL(), "DROP DATABASE IF EXISTS "+config.Database+" WITH (FORCE)")
	// A prepared transaction keeps its database, which then goes with the cluster.
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == objectInUse {
		return
	}
	if err != nil {
		t.Errorf("drop the test's database: %v", err)
	}
}

// execute runs sql on a connection of its own.
func execute(ctx context.Context, url, sql string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	_, err = conn.Exec(ctx, sql)
	return err
}
