package pgstore

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// defaultHistoryGrace lets live streams read a message, and a retried ack find
// out that it is gone, even where history_ms is 0.
const defaultHistoryGrace = 15 * time.Second

func (s *Store) historyGrace() time.Duration {
	return cmp.Or(s.config.HistoryGrace, defaultHistoryGrace)
}

// trimHistory books newly finished messages and removes those whose time is up.
// When there are none it takes one transaction.
func (s *Store) trimHistory(ctx context.Context) error {
	for booking, trimming := true, true; booking || trimming; {
		// Nobody needs waking, and a crash that undoes this only puts it off.
		err := s.read(ctx, func(b *pgx.Batch) {
			scanRow(b.Queue(`SELECT CASE WHEN $1 THEN postern_store.book_endings() ELSE false END, postern_store.trim_history($2, $3)`,
				booking, s.historyGrace().Milliseconds(), s.config.HistoryMaxBytes), &booking, &trimming)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
