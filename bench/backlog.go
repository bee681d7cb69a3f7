package main

import (
	"context"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/report"
)

// backlog drains the larger backlog once, since that alone is longer than all the smaller one's rounds.
func (b *bench) backlog(ctx context.Context) error {
	drain := func(count int) trial {
		return b.posternTrial(ctx, whole(count)+" messages", postgres.TrackNone, func(q *gateway.Queue) error {
			return withSession(ctx, q, bulk, func(s *load.Session) error {
				err := b.inRow(b.trial+", filling", func() error {
					_, err := b.rated(targetOf(q), func() (load.Result, error) { return s.Fill(count) })
					return err
				})
				if err != nil {
					return err
				}
				if err := q.In.Database.Checkpoint(ctx); err != nil {
					return err
				}
				// A new process, so that its peak memory is the drain's.
				if err := q.In.Restart(ctx); err != nil {
					return err
				}
				return b.measure(ctx, targetOf(q), s.Drain)
			})
		})
	}
	shallow, deep := drain(b.scaled(300_000)), drain(10*b.scaled(300_000))
	b.interleave(ctx, b.rounds, shallow)
	b.interleave(ctx, 1, deep)
	b.table.Ratio(deep.row, shallow.row, rate, report.AtLeast(0.8))
	b.table.Ratio(deep.row, shallow.row, peakMemory, report.AtMost(1.25))
	return nil
}
