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
		// A minute without a sample was empty, unless the source is older than the sampling.
		db.ScanRows(b.Queue(`
			SELECT start, arrived, acked, failed, coalesce(sample.backlog, blank), coalesce(sample.dead, blank) FROM (
				SELECT start, start + interval '1 minute' AS ended, sum(arrived)::bigint AS arrived, sum(acked)::bigint AS acked, sum(failed)::bigint AS failed FROM (
					SELECT start, arrived, acked, failed FROM postern_store.minutes WHERE source_id = $1
					UNION ALL
					SELECT date_bin('1 minute', at, 'epoch'), count * (event = 'arrived')::integer,
						count * (event = 'acked')::integer, count * (event = 'failed')::integer
					FROM postern_store.journal WHERE source_id = $1
					UNION ALL
					SELECT date_bin('1 minute', now(), 'epoch') - n * interval '1 minute', 0, 0, 0 FROM generate_series(0, 59) n
				) parts
				WHERE start > now() - interval '60 minutes' AND start <= now()
				GROUP BY start
			) m LEFT JOIN LATERAL (
				SELECT * FROM postern_store.samples WHERE source_id = $1 AND since < m.ended ORDER BY since DESC LIMIT 1
			) sample ON coalesce(sample.until >= m.ended, true), LATERAL (
				SELECT CASE WHEN m.ended > (SELECT first_at FROM postern_store.sampling)
					OR m.ended <= (SELECT created_at FROM postern_store.sources WHERE id = $1) THEN 0 END AS blank
			) unsampled
			ORDER BY start`, source.ID),
			[]any{&m.Start, &m.Arrived, &m.Acked, &m.Failed, &m.Backlog, &m.Dead}, func() error {
				m.Start = m.Start.UTC()
				minutes = append(minutes, m)
				return nil
			})
	})
	return minutes, err
}
