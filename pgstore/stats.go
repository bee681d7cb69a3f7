package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Stats returns the last 60 minutes of a source or a topic, ending with the present one.
func (s *Monitor) Stats(ctx context.Context, path core.Path) ([]core.Minute, error) {
	source, err := s.source(ctx, path)
	if err != nil {
		return nil, err
	}
	var minutes []core.Minute
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		minutes = nil
		var m core.Minute
		// One statement, so that entries being moved from journal to minutes count once.
		db.ScanRows(b.Queue(`
			SELECT start, sum(arrived)::bigint, sum(acked)::bigint, sum(failed)::bigint FROM (
				SELECT start, arrived, acked, failed FROM postern_store.minutes WHERE source_id = $1
				UNION ALL
				SELECT date_bin('1 minute', at, 'epoch'), count * (event = 'arrived')::integer,
					count * (event = 'acked')::integer, count * (event = 'failed')::integer
				FROM postern_store.journal WHERE source_id = $1
				UNION ALL
				SELECT date_bin('1 minute', now(), 'epoch') - n * interval '1 minute', 0, 0, 0 FROM generate_series(0, 59) n
			) parts
			WHERE start > now() - interval '60 minutes' AND start <= now()
			GROUP BY start ORDER BY start`, source.ID),
			[]any{&m.Start, &m.Arrived, &m.Acked, &m.Failed}, func() error {
				m.Start = m.Start.UTC()
				minutes = append(minutes, m)
				return nil
			})
	})
	return minutes, err
}
