// Package peers runs the systems that Postern is compared with.
package peers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
)

const (
	createTable = `CREATE TABLE jobs (
		id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
		visible_at timestamptz NOT NULL DEFAULT now(),
		attempts int NOT NULL DEFAULT 0,
		body bytea NOT NULL)`
	insertOne       = `INSERT INTO jobs (body) VALUES ($1)`
	insertMany      = `INSERT INTO jobs (body) SELECT unnest($1::bytea[])`
	insertAndNotify = `WITH sent AS (INSERT INTO jobs (body) VALUES ($1)) SELECT pg_notify('jobs', '')`
	claim           = `UPDATE jobs SET visible_at = now() + interval '30 s', attempts = attempts + 1
		WHERE id = ANY (ARRAY (SELECT id FROM jobs WHERE visible_at <= now() ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED))
		RETURNING id, body`
	finish = `DELETE FROM jobs WHERE id = ANY ($1)`

	pollInterval = 5 * time.Millisecond
)

// table is one SKIP LOCKED table, driven through pgx. Only a prompt one pays for NOTIFY.
type table struct {
	database *postgres.Database
	senders  *pgxpool.Pool
	prompt   bool
}

// Table makes the plain table, whose senders share a pool of connections. Closing it drops the database.
func Table(ctx context.Context, database *postgres.Database, shape load.Shape, connections int) (load.Queue, error) {
	// A plan made while the table is empty would scan all of it for ever after.
	pool, err := pgxpool.New(ctx, fmt.Sprintf("%s&pool_max_conns=%d&enable_seqscan=off", database.URL, connections))
	if err != nil {
		return nil, errors.Join(err, database.Drop())
	}
	t := &table{database, pool, shape.Prompt}
	if _, err := pool.Exec(ctx, createTable); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (t *table) Close() error {
	t.senders.Close()
	return t.database.Drop()
}

func (t *table) Sender(ctx context.Context, _ int) (load.Send, error) {
	ctx = context.WithoutCancel(ctx) // which spares pgx a watcher for each statement
	return func(bodies [][]byte) (err error) {
		switch {
		case len(bodies) > 1:
			_, err = t.senders.Exec(ctx, insertMany, bodies)
		case t.prompt:
			_, err = t.senders.Exec(ctx, insertAndNotify, bodies[0])
		default:
			_, err = t.senders.Exec(ctx, insertOne, bodies[0])
		}
		return err
	}, nil
}

func (t *table) Consumer(ctx context.Context, _ int) (load.Consume, error) {
	conn, err := pgx.ConnectConfig(ctx, t.senders.Config().ConnConfig)
	if err != nil {
		return nil, err
	}
	if t.prompt {
		if _, err := conn.Exec(ctx, "LISTEN jobs"); err != nil {
			return nil, errors.Join(err, conn.Close(ctx))
		}
	}
	return func(stop <-chan struct{}, deliver func([]byte)) error {
		defer func() { _ = conn.Close(ctx) }()
		for !load.Stopped(stop) {
			count, err := take(ctx, conn, deliver)
			if err != nil {
				return err
			}
			if t.prompt && count < load.Window {
				awaitNotifications(ctx, conn)
			} else if count == 0 {
				time.Sleep(pollInterval)
			}
		}
		return nil
	}, nil
}

func take(ctx context.Context, conn *pgx.Conn, deliver func([]byte)) (int, error) {
	var (
		id   int64
		body []byte
		ids  []int64
	)
	rows, _ := conn.Query(ctx, claim, load.Window)
	_, err := pgx.ForEachRow(rows, []any{&id, &body}, func() error {
		ids = append(ids, id)
		deliver(body)
		return nil
	})
	if err == nil && len(ids) > 0 {
		_, err = conn.Exec(ctx, finish, ids)
	}
	return len(ids), err
}

// awaitNotifications waits a while for one, and discards those that came with it.
// A broken connection is left for the next claim to report.
func awaitNotifications(ctx context.Context, conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	for {
		if _, err := conn.WaitForNotification(ctx); err != nil {
			return
		}
		cancel()
	}
}

func (t *table) Unfinished(ctx context.Context) (count int, err error) {
	err = t.senders.QueryRow(ctx, "SELECT count(*) FROM jobs").Scan(&count)
	return count, err
}
