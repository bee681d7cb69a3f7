package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/peers"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/proc"
	"github.com/postern/postern/bench/internal/report"
)

// bench is one run of the chosen suites.
type bench struct {
	options
	scratch  string
	cluster  *postgres.Cluster
	program  gateway.Program
	brokers  map[string]peers.Broker
	suite    string        // the one that is running
	table    *report.Table // its figures
	trial    string        // the row that is being measured
	round    int
	finished map[string]*report.Table
}

// run goes on after a suite fails, and saves the results after each.
func run(ctx context.Context, o options) (err error) {
	b := &bench{options: o, brokers: map[string]peers.Broker{}, finished: map[string]*report.Table{}}
	logs := filepath.Join(o.out, "logs")
	if err := os.MkdirAll(logs, 0o755); err != nil {
		return err
	}
	if b.scratch, err = os.MkdirTemp("", "postern-bench-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(b.scratch) }()
	if b.cluster, err = postgres.Start(ctx, filepath.Join(b.scratch, "pg"), o.postgresBin); err != nil {
		return err
	}
	defer b.cluster.Close()
	defer b.stopBrokers()
	b.program = gateway.Program{
		Path:   cmp.Or(o.postern, filepath.Join(o.tools, "bin", "postern")),
		LogDir: logs,
		Flags:  strings.Fields(o.serveFlags),
		Pprof:  o.pprof,
	}

	results := b.heading()
	fmt.Print(results)
	var failed []string
	var charted []*report.Table
	for _, s := range suites {
		if !slices.Contains(o.suites, s.name) {
			continue
		}
		if !s.brokers {
			b.stopBrokers()
		}
		b.suite, b.table = s.name, &report.Table{Title: s.title}
		stolen := proc.WatchStolen()
		b.fail(s.run(b, ctx))
		if share := stolen(); share > 0.02 {
			b.table.Notes = append(b.table.Notes, fmt.Sprintf("**The host took %.0f%% of this machine's processor time meanwhile.**", 100*share))
		}
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		if b.finished[s.name] = b.table; len(b.table.Failures) > 0 {
			failed = append(failed, s.name)
		}
		fmt.Print(b.table.Markdown())
		results += b.table.Markdown()
		err := os.WriteFile(filepath.Join(o.out, "results.md"), []byte(results), 0o644)
		if s.charted && err == nil {
			charted = append(charted, b.table)
			err = os.WriteFile(filepath.Join(o.out, "throughput.svg"), []byte(report.Chart(charted, rate, postern)), 0o644)
		}
		if err != nil {
			return err
		}
	}
	log.Printf("the results are in %s", o.out)
	if len(failed) > 0 {
		return fmt.Errorf("these suites had failures: %s", strings.Join(failed, ", "))
	}
	return nil
}

func (b *bench) heading() string {
	machine := fmt.Sprintf("%d cores", runtime.NumCPU())
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 {
			machine += " of " + cpus[0].ModelName
		}
	}
	text := fmt.Sprintf("%s, PostgreSQL %s, %s. Median (least–greatest) of %d rounds of %v.",
		machine, b.cluster.Version, runtime.Version(), b.rounds, b.duration)
	if b.scale != 1 {
		text += fmt.Sprintf(" **Sizes are scaled by %v.**", b.scale)
	}
	if b.postern != "" {
		text += fmt.Sprintf(" **Postern is `%s`, not this checkout.**", b.postern)
	}
	if b.profile || b.pprof {
		text += " **Profiling is on.**"
	}
	return text + "\n\n"
}

func (b *bench) fail(err error) {
	if err != nil {
		log.Printf("%s: FAILED: %v", b.suite, err)
		b.table.Failures = append(b.table.Failures, err.Error())
	}
}

// scaled applies -scale to a size.
func (b *bench) scaled(size int) int { return max(2, int(float64(size)*b.scale)) }

// trial measures one row of a table, once.
type trial struct {
	row string
	run func() error
}

// posternTrial gives each run a new database, gateway and queue.
func (b *bench) posternTrial(ctx context.Context, row string, tracking postgres.Tracking, run func(*gateway.Queue) error, flags ...string) trial {
	return trial{row, func() error {
		q, err := b.newQueue(ctx, load.Shape{}, tracking, flags...)
		if err != nil {
			return err
		}
		return errors.Join(run(q), q.Close())
	}}
}

// twoGatewayTrial is posternTrial with a second gateway, as the queue's Out.
func (b *bench) twoGatewayTrial(ctx context.Context, row string, run func(*gateway.Queue) error) trial {
	return b.posternTrial(ctx, row, postgres.TrackTop, func(q *gateway.Queue) error {
		second, err := b.program.Start(ctx, q.In.Database)
		if err != nil {
			return err
		}
		q.Out = second
		return run(q)
	})
}

// variant is a trial of one workload, on a queue that prepare may change first.
func (b *bench) variant(ctx context.Context, row string, measure measurement, workload load.Workload, prepare func(*gateway.Queue) error) trial {
	return b.posternTrial(ctx, row, postgres.TrackNone, func(q *gateway.Queue) error {
		if prepare != nil {
			if err := prepare(q); err != nil {
				return err
			}
		}
		return measure(ctx, targetOf(q), workload)
	})
}

type measurement func(context.Context, target, load.Workload) error

// interleave runs every trial in each round, starting one further along each
// time. A trial that fails is not run again.
func (b *bench) interleave(ctx context.Context, rounds int, trials ...trial) {
	for _, t := range trials {
		b.table.Add(t.row)
	}
	failed := map[string]bool{}
	for round := range rounds {
		for i := range trials {
			t := trials[(round+i)%len(trials)]
			if failed[t.row] || ctx.Err() != nil {
				continue
			}
			b.trial, b.round = t.row, round
			if err := t.run(); err != nil {
				failed[t.row] = true
				b.fail(fmt.Errorf("%s: %w", t.row, err))
			}
		}
	}
}

// record adds a figure to the running trial's row.
func (b *bench) record(column string, value float64) {
	log.Printf("%s, round %d: %s: %s %s", b.suite, b.round+1, b.trial, report.Number(value), column)
	b.table.Add(b.trial, report.Figure{Column: column, Value: value})
}

// inRow records what work measures in another row than the running trial's.
func (b *bench) inRow(row string, work func() error) error {
	defer func(trial string) { b.trial = trial }(b.trial)
	b.trial = row
	return work()
}

func whole(count int) string {
	if count < 100 {
		return strconv.Itoa(count)
	}
	return report.Number(float64(count))
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return context.Cause(ctx)
}
