package peers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
)

// riverCooldown also spaces the notifications that inserts send.
const riverCooldown = 2 * time.Millisecond

type riverArgs struct {
	Text string          `json:"text,omitempty"`
	JSON json.RawMessage `json:"json,omitempty"`
}

func (riverArgs) Kind() string { return "message" }

type riverQueue struct {
	database *postgres.Database
	pool     *pgxpool.Pool
	inserter *river.Client[pgx.Tx]
	json     bool
}

// River makes River's tables, and a pool of connections for its senders. Closing it drops the database.
func River(ctx context.Context, database *postgres.Database, shape load.Shape, connections int) (load.Queue, error) {
	pool, err := pgxpool.New(ctx, fmt.Sprintf("%s&pool_max_conns=%d", database.URL, connections))
	if err != nil {
		return nil, errors.Join(err, database.Drop())
	}
	q := &riverQueue{database: database, pool: pool, json: shape.JSON}
	driver, quiet := riverpgxv5.New(pool), slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	if err == nil {
		q.inserter, err = river.NewClient(driver, &river.Config{Logger: quiet, FetchCooldown: riverCooldown})
	}
	if err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

func (q *riverQueue) Close() error {
	q.pool.Close()
	return q.database.Drop()
}

func (q *riverQueue) args(body []byte) riverArgs {
	if q.json {
		return riverArgs{JSON: body}
	}
	return riverArgs{Text: string(body)}
}

func (q *riverQueue) Sender(ctx context.Context, _ int) (load.Send, error) {
	ctx = context.WithoutCancel(ctx)
	return func(bodies [][]byte) error {
		if len(bodies) == 1 {
			_, err := q.inserter.Insert(ctx, q.args(bodies[0]), nil)
			return err
		}
		jobs := make([]river.InsertManyParams, len(bodies))
		for i, body := range bodies {
			jobs[i].Args = q.args(body)
		}
		_, err := q.inserter.InsertManyFast(ctx, jobs)
		return err
	}, nil
}

// Consumer runs one client, since River is meant to have one in a process,
// with many workers. The other consumers do nothing.
func (q *riverQueue) Consumer(ctx context.Context, n int) (load.Consume, error) {
	if n > 0 {
		return func(<-chan struct{}, func([]byte)) error { return nil }, nil
	}
	return func(stop <-chan struct{}, deliver func([]byte)) error {
		pool, err := pgxpool.New(ctx, q.database.URL+"&pool_max_conns=8")
		if err != nil {
			return err
		}
		defer pool.Close()
		workers := river.NewWorkers()
		river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverArgs]) error {
			deliver(job.EncodedArgs)
			return nil
		}))
		client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
			Logger:            slog.New(slog.DiscardHandler),
			FetchCooldown:     riverCooldown,
			FetchPollInterval: 20 * time.Millisecond,
			Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2000}},
			Workers:           workers,
		})
		if err != nil {
			return err
		}
		if err := client.Start(ctx); err != nil {
			return err
		}
		<-stop
		return client.Stop(context.WithoutCancel(ctx))
	}, nil
}

func (q *riverQueue) Unfinished(ctx context.Context) (count int, err error) {
	err = q.pool.QueryRow(ctx, "SELECT count(*) FROM river_job WHERE state <> 'completed'").Scan(&count)
	return count, err
}
