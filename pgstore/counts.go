package pgstore

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/singleflight"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Counts are exact up to exactCounts. Above that, counting is slow enough that a
// result is reused for countsLife.
const (
	exactCounts    = 10_000
	exactCountsSQL = "10001"
	countsLife     = 10 * time.Second
)

// counter counts the deliveries of deep sources.
type counter struct {
	database
	counting singleflight.Group
	recent   sync.Map // source id to core.Counts
}

// complete replaces the counts that stopped at the limit.
func (s *counter) complete(ctx context.Context, source int64, c *core.Counts) error {
	if c == nil || !capped(*c) {
		return nil
	}
	full, err := s.full(ctx, source)
	uncap(c, full)
	return err
}

// Parked rows count as ready or scheduled under one limit, hence the sum.
func capped(c core.Counts) bool { return max(c.Ready+c.Scheduled, c.Leased, c.Dead) > exactCounts }

func uncap(c *core.Counts, full core.Counts) {
	if c.Ready+c.Scheduled > exactCounts {
		c.Ready, c.Scheduled = max(c.Ready, full.Ready), max(c.Scheduled, full.Scheduled)
	}
	if c.Leased > exactCounts {
		c.Leased = max(c.Leased, full.Leased)
	}
	if c.Dead > exactCounts {
		c.Dead = max(c.Dead, full.Dead)
	}
}

func (s *counter) full(ctx context.Context, source int64) (core.Counts, error) {
	if recent, ok := s.recent.Load(source); ok {
		return recent.(core.Counts), nil
	}
	result, err, _ := s.counting.Do(strconv.FormatInt(source, 10), func() (any, error) {
		var c core.Counts
		start := time.Now()
		err := s.db.Read(context.WithoutCancel(ctx), func(b *pgx.Batch) {
			db.ScanRow(b.Queue(`SELECT * FROM fn.count_deliveries($1, NULL)`, source), &c.Ready, &c.Scheduled, &c.Leased, &c.Dead)
		})
		if err == nil {
			s.recent.Store(source, c)
			time.AfterFunc(countsLife-time.Since(start), func() { s.recent.Delete(source) })
		}
		return c, err
	})
	return result.(core.Counts), err
}
