package upkeep

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

const (
	sampleEvery = 30 * time.Second
	sampleStep  = 100 // sources in one transaction
	// longestRound is how long the others wait for a gateway that has begun a round, and may have died.
	longestRound = 5 * time.Minute
)

// sampleBacklogs counts the sources in which something has happened, if no gateway has lately. The next
// round waits a hundred times as long as this one took, so that watching a backlog does not slow its draining.
func (u *Upkeep) sampleBacklogs(ctx context.Context) error {
	var began time.Time
	var sources []int64
	_, err := u.db.Write(ctx, db.Background, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`
			UPDATE postern_store.sampling SET next_at = now() + $1::interval
			WHERE single = (SELECT single FROM postern_store.sampling WHERE next_at <= now() FOR UPDATE SKIP LOCKED)
			RETURNING now(), fn.changed_sources(last_at)`, longestRound), &began, &sources)
	})
	if err != nil || began.IsZero() {
		return err
	}
	start := time.Now()
	for step := range slices.Chunk(sources, sampleStep) {
		if _, err := u.db.Write(ctx, db.Background, func(b *pgx.Batch) { b.Queue(`SELECT fn.sample($1)`, step) }); err != nil {
			return err
		}
	}
	rest := max(sampleEvery-time.Second, core.RestAfter(time.Since(start)))
	_, err = u.db.Write(ctx, db.Background, func(b *pgx.Batch) {
		b.Queue(`UPDATE postern_store.sampling SET first_at = coalesce(first_at, $1), last_at = $1, next_at = $1 + $2::interval`, began, rest)
	})
	if err != nil {
		return err
	}
	return u.repeat(`SELECT fn.trim_samples()`)(ctx)
}
