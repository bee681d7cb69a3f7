package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/report"
)

func (b *bench) briefSnapshot(ctx context.Context) error {
	shares, err := b.besideControl(ctx, b.snapshot, nil)
	b.checkShare(held, shares.held, 0.8)
	b.checkShare(lastStretch, shares.held[max(0, len(shares.held)-1):], 0.8)
	return err
}

func (b *bench) longReport(ctx context.Context) error { return b.holdReport(ctx, nil) }

func (b *bench) longReportWithGroups(ctx context.Context) error { return b.holdReport(ctx, inGroups) }

func (b *bench) holdReport(ctx context.Context, prepare func(*gateway.Queue) error) error {
	shares, err := b.besideControl(ctx, b.long, prepare)
	if err != nil {
		return err
	}
	count := len(shares.held)
	inMinute := min(count, int(time.Minute*time.Duration(count)/b.long))
	b.checkShare(held, shares.held, 0.9)
	b.checkShare(firstMinute, shares.held[:inMinute], 0.8)
	b.table.Check("Held, last minute ÷ control", report.Median(shares.held[count-inMinute:]), report.Target{})
	b.checkShare(worstStretch, []float64{slices.Min(shares.held)}, 0.5)
	b.checkShare(afterwards, shares.afterwards, 0.8)
	return nil
}

func (b *bench) checkShare(label string, shares []float64, atLeast float64) {
	b.table.Check(label+" ÷ control", report.Median(shares), report.AtLeast(atLeast))
}

// shares are the rates of stretches, each over the rate of the control's stretch next to it.
type shares struct{ held, afterwards []float64 }

// flowing is a queue with a database of its own, and the session that sends it batches.
type flowing struct {
	queue   *gateway.Queue
	session *load.Session
}

// besideControl sends batches for a time in a database that has a report open,
// and in turn for as long in one that has none. A drift in the machine's speed
// then touches both alike.
func (b *bench) besideControl(ctx context.Context, duration time.Duration, prepare func(*gateway.Queue) error) (s shares, err error) {
	parts := max(4, int(duration/(5*time.Second)))
	stretch := duration / time.Duration(parts)
	b.table.Notes = append(b.table.Notes, fmt.Sprintf("The report is open for %d stretches of %v, which alternate with as many in a control database. "+
		"Each ratio is the median over pairs of neighbouring stretches.", parts, stretch.Round(time.Millisecond)))
	err = b.endure(ctx, prepare, func(q *gateway.Queue, session *load.Session) error {
		subject := flowing{q, session}
		return b.endure(ctx, prepare, func(q *gateway.Queue, session *load.Session) error {
			control := flowing{q, session}
			err := withReport(ctx, subject.queue.In.Database.URL, func() (err error) {
				s.held, err = b.alternate(held, subject, control, stretch, parts)
				return err
			})
			if err != nil {
				return err
			}
			if _, err := subject.session.Flow(2 * stretch); err != nil { // time for vacuum to start
				return err
			}
			s.afterwards, err = b.alternate(afterwards, subject, control, b.duration, b.rounds)
			return err
		})
	})
	return s, err
}

// alternate runs pairs of stretches, with each side first in turn, and returns the subject's share in each.
func (b *bench) alternate(row string, subject, control flowing, stretch time.Duration, pairs int) ([]float64, error) {
	sides, rows := [2]flowing{subject, control}, [2]string{row, row + ", control"}
	var ratios []float64
	for b.round = range pairs {
		var rates [2]float64
		for turn := range sides {
			i := (b.round + turn) % len(sides)
			b.trial = rows[i]
			result, err := b.rated(targetOf(sides[i].queue), func() (load.Result, error) { return sides[i].session.Flow(stretch) })
			if err != nil {
				return nil, err
			}
			rates[i] = result.Rate()
		}
		ratios = append(ratios, rates[0]/rates[1])
	}
	return ratios, nil
}

// withReport holds a snapshot during work. Its transaction has no id, so it
// holds back vacuum in its own database and no other.
func withReport(ctx context.Context, url string, work func() error) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	return errors.Join(pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SELECT count(*) FROM postern.deliveries"); err != nil {
			return err
		}
		return work() // the commit fails if the transaction did not last
	}), conn.Close(ctx))
}
