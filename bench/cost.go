package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/proc"
	"github.com/postern/postern/bench/internal/report"
)

const (
	trimmedCost  = "PostgreSQL µs each, trimmed"
	vacuumedCost = "PostgreSQL µs each, vacuumed too"

	// Many turns keep the cost of starting, and of idling until the trim, a small share.
	costTurns = 9

	// A gateway trims nothing that is younger than earliestTrim.
	earliestTrim, trimPatience = 15 * time.Second, 2 * time.Minute
)

// cost gives each system a PostgreSQL of its own, since processor time is read for the whole of one.
// They take short turns, so that a drift in the machine's speed touches both alike.
func (b *bench) cost(ctx context.Context) (err error) {
	if b.release == "" {
		return errNoRelease
	}
	beside := *b
	if beside.cluster, err = postgres.Start(ctx, filepath.Join(b.scratch, "pg-release"), b.postgresBin); err != nil {
		return err
	}
	defer beside.cluster.Close()
	for b.round = 0; b.round < b.rounds; b.round++ {
		err := withLife(ctx, postern, b.openPostern, func(ours *life) error {
			return withLife(ctx, release, beside.openRelease, func(theirs *life) error { return b.wholeLives(ctx, ours, theirs) })
		})
		if err != nil {
			return err
		}
	}
	b.table.Ratio(postern, release, trimmedCost, report.AtMost(0.4))
	b.table.Ratio(postern, release, vacuumedCost, report.Target{})
	b.table.Notes = append(b.table.Notes, fmt.Sprintf("Each round is %d turns of %v. Its cost is read when its history "+
		"has been trimmed, and again after a VACUUM.", costTurns, b.duration/3))
	return nil
}

// life is one system's messages, from their sends until they have been trimmed.
type life struct {
	target
	row      string
	session  *load.Session
	observer *pgx.Conn
	before   time.Duration // what used returned before the first send
	flow     load.Result
}

func withLife(ctx context.Context, row string, open func(context.Context, load.Shape) (target, error), use func(*life) error) (err error) {
	l := &life{row: row}
	if l.target, err = open(ctx, batches.Shape); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	if _, err := l.gateway.Call(ctx, http.MethodPut, "/v1/queues/bench", `{"history_ms":0}`); err != nil {
		return err
	}
	if l.observer, err = pgx.Connect(ctx, l.database.URL); err != nil {
		return err
	}
	defer func() { _ = l.observer.Close(ctx) }()
	// Without parallel workers, all that the observer costs is in its own backend, and can be left out.
	if _, err := l.observer.Exec(ctx, "SET max_parallel_workers_per_gather = 0"); err != nil {
		return err
	}
	if l.session, err = load.Connect(ctx, l.Queue, batches); err != nil {
		return err
	}
	defer l.session.Close()
	if l.before, err = l.used(); err != nil {
		return err
	}
	return use(l)
}

func (l *life) used() (time.Duration, error) {
	all, err := proc.TreeCPU(l.database.PID)
	own, ownErr := proc.OwnCPU(int(l.observer.PgConn().PID()))
	return all - own, errors.Join(err, ownErr)
}

// wholeLives has no warm-up, because trimming its messages would be counted too.
func (b *bench) wholeLives(ctx context.Context, lives ...*life) error {
	flow := func(l *life) error {
		turn, err := l.session.Flow(b.duration / 3)
		l.flow = load.Result{Count: l.flow.Count + turn.Count, Elapsed: l.flow.Elapsed + turn.Elapsed}
		return err
	}
	finish := func(l *life) error {
		b.record(rate, l.flow.Rate())
		return l.session.Finish()
	}
	costAfter := func(column string, wait func(*life) error) func(*life) error {
		return func(l *life) error {
			if err := wait(l); err != nil {
				return err
			}
			after, err := l.used()
			b.record(column, microsEach(after-l.before, l.flow))
			return err
		}
	}
	trimAt := sync.OnceValue(func() time.Time { return time.Now().Add(earliestTrim) })
	trim := func(l *life) error { return awaitTrim(ctx, l.observer, trimAt()) }
	// Autovacuum may or may not have come by then. This does whatever it has left.
	vacuum := func(l *life) error { return l.database.Vacuum(ctx) }

	for _, step := range append(slices.Repeat([]func(*life) error{flow}, costTurns), finish, costAfter(trimmedCost, trim), costAfter(vacuumedCost, vacuum)) {
		for _, l := range lives {
			b.trial = l.row
			if err := step(l); err != nil {
				return fmt.Errorf("%s: %w", l.row, err)
			}
		}
	}
	return nil
}

// awaitTrim returns once no message is stored. It does not look before the earliest time.
func awaitTrim(ctx context.Context, observer *pgx.Conn, earliest time.Time) error {
	ctx, cancel := context.WithTimeoutCause(ctx, trimPatience, fmt.Errorf("history was not trimmed within %v", trimPatience))
	defer cancel()
	for pause := time.Until(earliest); ; pause = time.Second {
		if err := sleep(ctx, pause); err != nil {
			return err
		}
		var left bool
		if err := observer.QueryRow(ctx, "SELECT EXISTS (SELECT FROM postern.messages)").Scan(&left); err != nil || !left {
			return err
		}
	}
}
