package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/report"
)

// standbyReports sends batches to a primary while its synchronous standby has a report open.
func (b *bench) standbyReports(ctx context.Context) error {
	const none, off, on = "No report", "A report, hot_standby_feedback off", "A report, hot_standby_feedback on"
	const history, size = `{"history_ms":5000}`, "database bytes at the end, for each message sent"
	duration := b.long / 2
	b.table.Notes = append(b.table.Notes, fmt.Sprintf("Each row is %v on a queue with `%s`, and a new standby on this same machine.", duration, history))
	row := func(name, feedback string) trial {
		return trial{name, func() error {
			return b.withStandby(ctx, feedback, func(standby *postgres.Standby) error {
				return b.endure(ctx, nil, func(q *gateway.Queue, s *load.Session) error {
					if _, err := q.In.Call(ctx, http.MethodPut, q.Sources[0], history); err != nil {
						return err
					}
					sending, sent := context.WithCancel(ctx)
					defer sent()
					var group errgroup.Group
					var cancelled, lag, bytes float64
					if name != none {
						group.Go(func() (err error) { cancelled, err = keepReporting(sending, standby.URL(q.In.Database)); return err })
					}
					group.Go(func() (err error) { lag, err = greatestLag(sending, standby); return err })
					rates, err := b.stretches(q, s, name, duration, max(4, int(duration/(10*time.Second))))
					if err == nil {
						bytes, err = q.In.Database.Size(ctx)
					}
					sent()
					err = errors.Join(err, group.Wait())
					var messages float64
					for _, r := range rates {
						messages += r * duration.Seconds() / float64(len(rates))
					}
					b.record("database MB at the end", bytes/1e6)
					b.record(size, bytes/messages)
					b.record("reports cancelled", cancelled)
					b.record("standby's greatest lag, s", lag)
					return err
				})
			})
		}}
	}
	b.interleave(ctx, 1, row(none, "off"), row(off, "off"), row(on, "on"))
	for _, name := range []string{off, on} {
		b.table.Ratio(name, none, rate, report.AtLeast(0.9))
		b.table.Ratio(name, none, size, report.Target{})
	}
	return nil
}

func (b *bench) withStandby(ctx context.Context, feedback string, use func(*postgres.Standby) error) error {
	dir, err := os.MkdirTemp(b.scratch, "standby")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	// It reports its progress each second, so that the lag can be seen.
	standby, err := b.cluster.StartStandby(ctx, dir, map[string]string{"hot_standby_feedback": feedback, "wal_receiver_status_interval": "1s"})
	if err != nil {
		return err
	}
	return errors.Join(use(standby), standby.Close())
}

// keepReporting keeps a report open until ctx ends, and starts it again whenever the standby cancels it.
func keepReporting(ctx context.Context, url string) (cancelled float64, err error) {
	const conflictWithRecovery = "40001"
	for sleep(ctx, time.Second) == nil {
		err := reportUntilStopped(ctx, url)
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == conflictWithRecovery {
			cancelled++
		} else if ctx.Err() == nil {
			return cancelled, err
		}
	}
	return cancelled, nil
}

func reportUntilStopped(ctx context.Context, url string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	// A real standby would not take its processors from the primary.
	if err = syscall.Setpriority(syscall.PRIO_PROCESS, int(conn.PgConn().PID()), 19); err == nil {
		_, err = conn.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ")
	}
	for err == nil {
		if _, err = conn.Exec(ctx, "SELECT * FROM postern.backlog"); err == nil {
			err = sleep(ctx, time.Second)
		}
	}
	return err
}

func greatestLag(ctx context.Context, standby *postgres.Standby) (greatest float64, err error) {
	for sleep(ctx, time.Second) == nil {
		lag, err := standby.Lag(ctx)
		if err != nil && ctx.Err() == nil {
			return greatest, err
		}
		greatest = max(greatest, lag)
	}
	return greatest, nil
}
