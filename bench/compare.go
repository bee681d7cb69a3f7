package main

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"slices"

	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/report"
)

// idleRate leaves a system some milliseconds of rest between messages.
const idleRate = 200

var (
	small   = load.Small()
	singles = load.Workload{Senders: 64, Batch: 1, Consumers: 4, Bodies: small}
	batches = load.Workload{Senders: 4, Batch: 100, Consumers: 4, Bodies: small}
	// bulk is the quickest way to fill a queue.
	bulk = load.Workload{Senders: 3, Batch: 1000, Consumers: 4, Bodies: small}
)

// compare measures a new queue of each system in each round.
func (b *bench) compare(ctx context.Context, compared []system, shape load.Shape, measure func(target) error) {
	var trials []trial
	for _, s := range compared {
		if s.noTopics && shape.Subscriptions > 0 {
			continue
		}
		trials = append(trials, trial{s.row, func() error {
			t, err := s.open(b, ctx, shape)
			if err != nil {
				return err
			}
			return errors.Join(measure(t), t.Close())
		}})
	}
	b.interleave(ctx, b.rounds, trials...)
}

func (b *bench) compareFlows(ctx context.Context, workload load.Workload) {
	b.compare(ctx, b.chosenSystems(), workload.Shape, func(t target) error { return b.flow(ctx, t, workload) })
}

// fastestRival names the row with the highest rate among the brokers that flush before they confirm.
func fastestRival(t *report.Table) string {
	best, highest := "the fastest broker that flushes", 0.0
	for _, s := range systems {
		if median := t.Median(s.row, rate); s.rival && median > highest {
			best, highest = s.row, median
		}
	}
	return best
}

func (b *bench) checkMemory() {
	b.table.Check("Gateway's peak memory, MB", b.table.Median(postern, peakMemory), report.Under(200))
}

func (b *bench) single(ctx context.Context) error {
	b.compareFlows(ctx, singles)
	b.table.Ratio(postern, rabbitMQ, rate, report.AtLeast(0.8))
	b.table.Ratio(postern, release, rate, report.Target{})
	b.table.Ratio(postern, plainTable, rate, report.AtLeast(0.8))
	b.checkMemory()
	return nil
}

func (b *bench) batch(ctx context.Context) error {
	const keyed, described, headed = "Postern, with a key", "Postern, key and 3 properties", "RabbitMQ, 3 headers"
	var compared []system
	for _, s := range b.chosenSystems() {
		compared = append(compared, s)
		switch s.row {
		case postern:
			compared = append(compared,
				s.with(keyed, func(shape *load.Shape) { shape.Idempotent = true }),
				s.with(described, func(shape *load.Shape) { shape.Idempotent, shape.Properties = true, true }))
		case rabbitMQ:
			compared = append(compared, s.with(headed, func(shape *load.Shape) { shape.Properties = true }))
		}
	}
	b.compare(ctx, compared, batches.Shape, func(t target) error { return b.flow(ctx, t, batches) })
	b.table.Ratio(postern, rabbitMQ, rate, report.AtLeast(2))
	b.table.Ratio(keyed, rabbitMQ, rate, report.AtLeast(2))
	b.table.Ratio(described, headed, rate, report.AtLeast(2))
	b.table.Ratio(described, rabbitMQ, rate, report.Target{})
	b.table.Ratio(postern, release, rate, report.Target{})
	b.table.Ratio(postern, plainTable, rate, report.AtLeast(0.5))
	b.checkMemory()
	return nil
}

func (b *bench) github(ctx context.Context) (err error) {
	workload := singles
	workload.JSON = true
	workload.Bodies, err = load.GitHub(filepath.Join(b.tools, "node_modules/@octokit/webhooks-examples/api.github.com/index.json"))
	if err != nil {
		return err
	}
	b.compareFlows(ctx, workload)
	b.table.Ratio(postern, fastestRival(b.table), rate, report.Target{})
	b.checkMemory()
	return nil
}

func (b *bench) fanout(ctx context.Context) error {
	const queue, stored = "Postern, one queue", "bodies stored for each send"
	workload := batches
	workload.Subscriptions, workload.Consumers = 10, 10
	compared := b.chosenSystems()
	if slices.Contains(b.systems, "postern") {
		compared = append(compared, system{row: queue, open: func(b *bench, ctx context.Context, _ load.Shape) (target, error) {
			return b.openPostern(ctx, load.Shape{})
		}})
	}
	b.compare(ctx, compared, workload.Shape, func(t target) error {
		if b.trial == queue {
			return b.flow(ctx, t, batches)
		}
		return withSession(ctx, t.Queue, workload, func(s *load.Session) error {
			if err := b.timed(ctx, t, s.Flow); err != nil || t.gateway == nil {
				return err
			}
			bodies, err := t.database.Number(ctx, "SELECT count(*)::float8 FROM postern.messages")
			b.record(stored, bodies*float64(workload.Subscriptions)/float64(s.Delivered()))
			return err
		})
	})
	b.table.Ratio(postern, queue, rate, report.AtLeast(1))
	b.table.Ratio(postern, fastestRival(b.table), rate, report.Target{})
	b.table.Check("Bodies stored for each send", b.table.Median(postern, stored), report.AtMost(1))
	b.checkMemory()
	return nil
}

// pace records the latency of messages offered at a fixed rate.
func (b *bench) pace(s *load.Session, offered float64) error {
	if _, err := s.Pace(offered, b.warmUp); err != nil {
		return err
	}
	latencies, err := s.Pace(offered, b.duration)
	if err == nil {
		b.recordLatencies(latencies)
	}
	return err
}

func (b *bench) recordLatencies(latencies load.Latencies) {
	b.record(p50, latencies.Millis(0.5))
	b.record(p99, latencies.Millis(0.99))
}

func (b *bench) idleLatency(ctx context.Context) error {
	workload := load.Workload{Shape: load.Shape{Prompt: true}, Senders: 4, Batch: 1, Consumers: 1, Bodies: small}
	compared := b.chosenSystems()
	if slices.Contains(b.systems, "postern") {
		compared = slices.Insert(compared, 1, system{row: twoGateways, open: (*bench).openTwoGateways})
	}
	b.compare(ctx, compared, workload.Shape, func(t target) error {
		return withSession(ctx, t.Queue, workload, func(s *load.Session) error { return b.pace(s, idleRate) })
	})
	b.table.Ratio(postern, b.latencyRival(), p99, report.AtMost(3))
	b.table.Ratio(twoGateways, plainTable, p50, report.AtMost(3))
	return nil
}

// latencyRival is the broker that the single suite found fastest, or without
// that suite, the one with the lowest p99.
func (b *bench) latencyRival() string {
	if single, ran := b.finished["single"]; ran {
		return fastestRival(single)
	}
	best, lowest := fastestRival(b.table), math.Inf(1)
	for _, s := range systems {
		if median := b.table.Median(s.row, p99); s.rival && median < lowest {
			best, lowest = s.row, median
		}
	}
	return best
}

func (b *bench) loadedLatency(ctx context.Context) error {
	workload := singles
	workload.Prompt = true
	b.compare(ctx, b.chosenSystems(), workload.Shape, func(t target) error {
		return withSession(ctx, t.Queue, workload, func(s *load.Session) error {
			capacity, err := s.Flow(b.duration / 2)
			if err != nil {
				return err
			}
			b.record("offered/s", capacity.Rate()/2)
			return b.pace(s, capacity.Rate()/2)
		})
	})
	return nil
}
