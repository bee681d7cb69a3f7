package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/report"
)

// Rows of the suites that keep a transaction open.
const (
	undisturbed, firstMinute, lastStretch = "Undisturbed", "Held, first minute", "Held, last stretch"
	held, worstStretch, afterwards        = "Held", "Held, worst stretch", "Afterwards"
)

// endure runs batches on one queue, which prepare may change first, after a warm-up.
func (b *bench) endure(ctx context.Context, prepare func(*gateway.Queue) error, run func(*gateway.Queue, *load.Session) error) error {
	return b.posternTrial(ctx, "", postgres.TrackNone, func(q *gateway.Queue) error {
		if prepare != nil {
			if err := prepare(q); err != nil {
				return err
			}
		}
		return withSession(ctx, q, batches, func(s *load.Session) error {
			if _, err := s.Flow(b.duration); err != nil {
				return err
			}
			return run(q, s)
		})
	}).run()
}

// stretches runs the flow for a total time, in equal parts, and returns the rate of each.
func (b *bench) stretches(q *gateway.Queue, s *load.Session, row string, total time.Duration, parts int) ([]float64, error) {
	b.trial = row
	rates := make([]float64, parts)
	for b.round = range parts {
		result, err := b.rated(targetOf(q), func() (load.Result, error) { return s.Flow(total / time.Duration(parts)) })
		if err != nil {
			return nil, err
		}
		rates[b.round] = result.Rate()
	}
	return rates, nil
}

func (b *bench) openWriter(ctx context.Context) error {
	err := b.holdWrite(ctx, b.long)
	b.table.Ratio(firstMinute, undisturbed, rate, report.AtLeast(0.8))
	b.table.Ratio(worstStretch, undisturbed, rate, report.AtLeast(0.5))
	b.table.Ratio(afterwards, undisturbed, rate, report.AtLeast(0.8))
	return err
}

// holdWrite measures before, during and after an open transaction that has written.
// Such a transaction holds back snapshots in every database, so none can serve as a control.
func (b *bench) holdWrite(ctx context.Context, duration time.Duration) error {
	parts := max(4, int(duration/(10*time.Second)))
	stretch := duration / time.Duration(parts)
	b.table.Notes = append(b.table.Notes, fmt.Sprintf("Held for %v, in stretches of %v.", duration, stretch.Round(time.Millisecond)))
	return b.endure(ctx, nil, func(q *gateway.Queue, s *load.Session) error {
		rounds := time.Duration(b.rounds) * b.duration
		if _, err := b.stretches(q, s, undisturbed, rounds, b.rounds); err != nil {
			return err
		}
		conn, err := pgx.Connect(ctx, q.In.Database.URL)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close(ctx) }()
		if _, err := conn.Exec(ctx, "BEGIN; CREATE TABLE unrelated AS SELECT 1 AS n"); err != nil {
			return err
		}
		rates, err := b.stretches(q, s, held, duration, parts)
		if err != nil {
			return err
		}
		// The commit fails if the transaction did not last.
		if _, err := conn.Exec(ctx, "COMMIT"); err != nil {
			return err
		}
		for _, r := range rates[:min(parts, int(time.Minute/stretch))] {
			b.table.Add(firstMinute, report.Figure{Column: rate, Value: r})
		}
		b.table.Add(lastStretch, report.Figure{Column: rate, Value: rates[parts-1]})
		b.table.Add(worstStretch, report.Figure{Column: rate, Value: slices.Min(rates)})
		if _, err := s.Flow(stretch); err != nil { // time for vacuum to start
			return err
		}
		_, err = b.stretches(q, s, afterwards, rounds, b.rounds)
		return err
	})
}
