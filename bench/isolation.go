package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/probe"
	"github.com/postern/postern/bench/internal/report"
)

const (
	failedProbes         = "failed probes"
	worstLateness        = "worst ms"
	idleSend, loadedSend = "idle send p50 ms", "send p50 ms"

	// setUpPatience bounds the time that a disturbance takes to prepare.
	setUpPatience = 2 * time.Minute
)

// disturbance is heavy work on one source, which other queues should not notice.
type disturbance struct {
	row string
	// prepare sets the work up on a new gateway. Only the work that it returns is probed.
	prepare func(context.Context, *gateway.Queue) (work, error)
	// probes run as well as the send, the delay and the lease.
	probes []probe.Probe
	// brief ends the probing with the work, and sets a target for the median send.
	// Otherwise it goes on for a round, to take in what the gateway does afterwards.
	brief bool
	// slow gives the work four times the usual patience.
	slow bool
}

// work returns once its effect can be seen from outside, or ctx ends.
type work func(context.Context) error

// isolation runs each disturbance once. What fails beside one is a missed target, not a failure of the suite.
func (b *bench) isolation(ctx context.Context) error {
	chosen := slices.DeleteFunc(b.disturbances(), func(d disturbance) bool { return !strings.Contains(d.row, b.loads) })
	if len(chosen) == 0 {
		return fmt.Errorf("no row contains %q", b.loads)
	}
	for _, d := range chosen {
		b.interleave(ctx, 1, b.posternTrial(ctx, d.row, postgres.TrackNone, func(q *gateway.Queue) error {
			return b.disturb(ctx, q, d)
		}))
	}
	return nil
}

func (b *bench) disturb(ctx context.Context, q *gateway.Queue, d disturbance) error {
	probes := slices.Concat([]probe.Probe{probe.Send, probe.Delay, probe.Lease}, d.probes)
	for _, p := range probes {
		if err := p.Create(ctx, q.In.Endpoint); err != nil {
			return err
		}
	}
	watchIdle := func(duration time.Duration) []probe.Result {
		return probe.Watch(ctx, q.In.Endpoint, probes, func() { _ = sleep(ctx, duration) })
	}
	watchIdle(b.warmUp / 2)
	idle := watchIdle(b.warmUp)
	for i, result := range idle {
		if len(result.Failures) > 0 {
			return fmt.Errorf("the %s probe failed on an idle gateway: %w", probes[i].Name, result.Failures[0])
		}
	}
	setUp, cancel := context.WithTimeout(ctx, setUpPatience)
	defer cancel()
	run, err := d.prepare(setUp, q)
	if err != nil {
		return fmt.Errorf("set up: %w", err)
	}

	patience := b.patience
	if d.slow {
		patience *= 4
	}
	var took time.Duration
	var workErr error
	results := probe.Watch(ctx, q.In.Endpoint, probes, func() {
		took, workErr = within(ctx, patience, run)
		if !d.brief {
			_ = sleep(ctx, b.duration)
		}
	})
	b.record("load s", took.Seconds())
	b.record(idleSend, idle[0].Lateness.Millis(0.5))
	b.record(loadedSend, results[0].Lateness.Millis(0.5))
	b.judge(d, probes, results, workErr)
	return nil
}

// within times work, and gives up on it at a limit.
func within(ctx context.Context, limit time.Duration, run work) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	start := time.Now()
	err := run(ctx)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("not done after %v", limit)
	}
	return time.Since(start), err
}

// judge records the probes' results, and checks them and the work's own outcome against the targets.
func (b *bench) judge(d disturbance, probes []probe.Probe, results []probe.Result, workErr error) {
	var worst, failures float64
	for i, result := range results {
		late := result.Lateness.Millis(1)
		b.record(probes[i].Name+", "+worstLateness, late)
		worst, failures = max(worst, late), failures+float64(len(result.Failures))
		if len(result.Failures) > 0 {
			b.table.Notes = append(b.table.Notes, fmt.Sprintf("%s: %d of %d %s probes failed, the first with `%.300v`",
				d.row, len(result.Failures), len(result.Lateness), probes[i].Name, result.Failures[0]))
		}
	}
	b.record(failedProbes, failures)
	if workErr != nil {
		failures++
		b.table.Notes = append(b.table.Notes, fmt.Sprintf("%s: the load itself failed with `%.300v`", d.row, workErr))
	}
	b.table.Check(d.row+": failures of the probes and the load", failures, report.AtMost(0))
	b.table.Check(d.row+": worst lateness, ms", worst, report.Under(1000))
	if d.brief {
		b.table.Check(d.row+": median send ÷ idle", b.table.Median(d.row, loadedSend)/b.table.Median(d.row, idleSend), report.AtMost(10))
	}
}
