package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/proc"
	"github.com/postern/postern/bench/internal/report"
)

// Columns that targets refer to.
const (
	rate       = "messages/s"
	p50        = "p50 ms"
	p99        = "p99 ms"
	peakMemory = "gateway peak MB"
)

// withSession connects a workload, runs use, and checks that every message arrived.
func withSession(ctx context.Context, queue load.Queue, workload load.Workload, use func(*load.Session) error) error {
	s, err := load.Connect(ctx, queue, workload)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := use(s); err != nil {
		return err
	}
	return s.Finish()
}

// timed warms up with step, and then records its rate over a round.
func (b *bench) timed(ctx context.Context, t target, step func(time.Duration) (load.Result, error)) error {
	if _, err := step(b.warmUp); err != nil {
		return err
	}
	return b.measure(ctx, t, func() (load.Result, error) { return step(b.duration) })
}

// flow records the rate at which a workload's messages are confirmed, delivered and acked.
func (b *bench) flow(ctx context.Context, t target, workload load.Workload) error {
	return withSession(ctx, t.Queue, workload, func(s *load.Session) error { return b.timed(ctx, t, s.Flow) })
}

// sending records the rate of confirmed sends while nobody consumes.
func (b *bench) sending(ctx context.Context, t target, workload load.Workload) error {
	return withSession(ctx, t.Queue, workload, func(s *load.Session) error { return b.timed(ctx, t, s.SendFor) })
}

// measure records the rate and processor time of work, the gateway's memory, and whatever profiles were asked for.
func (b *bench) measure(ctx context.Context, t target, work func() (load.Result, error)) error {
	var profiler errgroup.Group
	if b.pprof && t.gateway != nil {
		profiler.Go(func() error { return b.saveProfile(ctx, t.gateway.PprofAddress) })
	}
	recordStatements, err := b.watchStatements(ctx, t)
	var result load.Result
	if err == nil {
		result, err = b.rated(t, work)
	}
	if err == nil {
		err = recordStatements(float64(result.Count))
	}
	if err == nil && t.gateway != nil {
		var peak float64
		_, peak, err = proc.Memory(t.gateway.PID())
		b.table.Add(b.trial, report.Figure{Column: peakMemory, Value: peak / 1e6})
	}
	return errors.Join(err, profiler.Wait())
}

// watchStatements returns a function that records the database's work for each message since, with -profile.
func (b *bench) watchStatements(ctx context.Context, t target) (func(messages float64) error, error) {
	if !b.profile || t.database == nil {
		return func(float64) error { return nil }, nil
	}
	work, err := t.database.Count(ctx)
	return func(messages float64) error {
		done, err := work()
		b.record("WAL bytes each", done.WALBytes/messages)
		b.record("buffers each", done.Buffers/messages)
		b.record("messages a statement", messages/done.Statements)
		if b.round == 0 {
			b.table.Notes = append(b.table.Notes, costliest(b.trial, "message", done.Costliest, messages))
		}
		return err
	}, err
}

func costliest(row, unit string, statements []postgres.Statement, units float64) string {
	text := row + ": the costliest statements of the first round, for each " + unit + ". Those marked > ran inside another.\n\n" +
		"```text\n      µs  buffers      WAL    calls in all\n"
	for _, s := range statements[:min(15, len(statements))] {
		nesting := "> "
		if s.TopLevel {
			nesting = ""
		}
		text += fmt.Sprintf("%8.2f %8.2f %8.0f %8.0f  %s%.160s\n", s.Millis*1000/units, s.Buffers/units,
			s.WALBytes/units, s.Calls, nesting, strings.Join(strings.Fields(s.Query), " "))
	}
	return text + "```"
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

func (b *bench) saveProfile(ctx context.Context, address string) error {
	url := fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%.0f", address, max(1, math.Floor(b.duration.Seconds())))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	profile, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	name := fmt.Sprintf("%s-%s-%d.pprof", b.suite, notInNames.ReplaceAllString(strings.ToLower(b.trial), "-"), b.round+1)
	return os.WriteFile(filepath.Join(b.out, name), profile, 0o644)
}
