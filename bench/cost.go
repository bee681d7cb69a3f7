package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/proc"
	"github.com/postern/postern/bench/internal/report"
)

const (
	trimmedCost  = "PostgreSQL µs each, trimmed"
	vacuumedCost = "PostgreSQL µs each, vacuumed too"

	// A gateway trims nothing that is younger than earliestTrim.
	earliestTrim, trimPatience = 15 * time.Second, 2 * time.Minute
)

// cost measures one system at a time, since processor time is read for the whole of PostgreSQL.
func (b *bench) cost(ctx context.Context) error {
	if b.release == "" {
		return errNoRelease
	}
	// A long flow keeps the cost of starting, and of idling until the trim, a small share.
	length := 3 * b.duration
	compared := []system{{row: postern, open: (*bench).openPostern}, {row: release, open: (*bench).openRelease}}
	b.compare(ctx, compared, batches.Shape, func(t target) error { return b.wholeLife(ctx, t, length) })
	b.table.Ratio(postern, release, trimmedCost, report.AtMost(0.4))
	b.table.Ratio(postern, release, vacuumedCost, report.Target{})
	b.table.Ratio(postern, release, databaseCost, report.Target{})
	b.table.Notes = append(b.table.Notes, fmt.Sprintf("Each round is a flow of %v. Its cost is read when the flow ends, "+
		"again when its history has been trimmed, and again after a VACUUM.", length))
	return nil
}

// wholeLife has no warm-up, because trimming its messages would be counted too.
func (b *bench) wholeLife(ctx context.Context, t target, length time.Duration) error {
	if _, err := t.gateway.Call(ctx, http.MethodPut, "/v1/queues/bench", `{"history_ms":0}`); err != nil {
		return err
	}
	observer, err := pgx.Connect(ctx, t.database.URL)
	if err != nil {
		return err
	}
	defer func() { _ = observer.Close(ctx) }()
	// Without parallel workers, all that the observer costs is in its own backend, and can be left out.
	if _, err := observer.Exec(ctx, "SET max_parallel_workers_per_gather = 0"); err != nil {
		return err
	}
	used := func() (time.Duration, error) {
		all, err := proc.TreeCPU(t.database.PID)
		own, ownErr := proc.OwnCPU(int(observer.PgConn().PID()))
		return all - own, errors.Join(err, ownErr)
	}
	before, err := used()
	if err != nil {
		return err
	}
	var flow load.Result
	record := func(column string) error {
		after, err := used()
		if err == nil {
			b.record(column, microsEach(after-before, flow))
		}
		return err
	}

	err = withSession(ctx, t.Queue, batches, func(s *load.Session) (err error) {
		flow, err = b.rated(t, func() (load.Result, error) { return s.Flow(length) })
		return err
	})
	if err != nil {
		return err
	}
	finished := time.Now()
	if err := awaitTrim(ctx, observer); err != nil {
		return err
	}
	if err := record(trimmedCost); err != nil {
		return err
	}
	b.record("s until trimmed", time.Since(finished).Seconds())
	// Autovacuum may or may not have come by now. This does whatever it has left.
	if err := t.database.Vacuum(ctx); err != nil {
		return err
	}
	return record(vacuumedCost)
}

// awaitTrim returns once no message is stored.
func awaitTrim(ctx context.Context, observer *pgx.Conn) error {
	ctx, cancel := context.WithTimeoutCause(ctx, trimPatience, fmt.Errorf("history was not trimmed within %v", trimPatience))
	defer cancel()
	for pause := earliestTrim; ; pause = time.Second {
		if err := sleep(ctx, pause); err != nil {
			return err
		}
		var left bool
		if err := observer.QueryRow(ctx, "SELECT EXISTS (SELECT FROM postern.messages)").Scan(&left); err != nil || !left {
			return err
		}
	}
}
