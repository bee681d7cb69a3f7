package upkeep

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/pgstore/internal/wake"
)

const (
	sweepEvery       = 3 * time.Second
	journalTrimEvery = wake.CursorLife / 3

	// defaultHistoryGrace lets live streams read a message, and a retried ack find
	// out that it is gone, even where history_ms is 0.
	defaultHistoryGrace = 15 * time.Second
)

func (u *Upkeep) endStalled(ctx context.Context) error {
	ctx, cancel := db.WithPatience(ctx, db.ProbeTimeout)
	defer cancel()
	var ended int
	_, err := u.db.Write(ctx, db.Background, func(b *pgx.Batch) { db.ScanRow(b.Queue(`SELECT fn.end_stalled()`), &ended) })
	if ended > 0 {
		u.db.Log.Warn("ended transactions that a gateway had left half sent", "count", ended)
	}
	return err
}

// CheckSequences makes sure that no id which is in the tables will be given out again.
func (u *Upkeep) CheckSequences(ctx context.Context) error {
	var advanced bool
	_, err := u.db.Write(ctx, db.Background, func(b *pgx.Batch) { db.ScanRow(b.Queue(`SELECT fn.advance_sequences()`), &advanced) })
	if advanced {
		u.db.Log.Warn("the sequences were behind the tables, as they are after logical replication, and have been moved ahead")
	}
	return err
}

// idleDeleter gives consumers time to come back after a start or an outage, before their
// sources count as idle.
func (u *Upkeep) idleDeleter() chore {
	var last context.Context
	return func(ctx context.Context) error {
		if period := u.db.Up(); period != last {
			last = period
			return nil
		}
		return u.repeat(`SELECT fn.delete_idle()`)(ctx)
	}
}

// journalTrimmer goes by snapshots and not by the entries' own times, since an
// entry from a long transaction is old by the time anyone can see it.
func (u *Upkeep) journalTrimmer() chore {
	type mark struct {
		seen, lineage string
		at            time.Time
	}
	var marks []mark
	return func(ctx context.Context) error {
		var now mark
		err := u.db.Read(ctx, func(b *pgx.Batch) {
			db.ScanRow(b.Queue(`SELECT fn.snapshot()::text, fn.lineage()::text`), &now.seen, &now.lineage)
		})
		if err != nil {
			return err
		}
		now.at = time.Now()
		if len(marks) > 0 && marks[0].lineage != now.lineage {
			marks = nil
		}
		if marks = append(marks, now); time.Since(marks[0].at) < 2*wake.CursorLife {
			return nil
		}
		oldest := marks[0]
		marks = marks[1:]
		return u.repeat(`SELECT fn.trim_journal($1::text::pg_snapshot)`, oldest.seen)(ctx)
	}
}

func (u *Upkeep) historyGrace() time.Duration {
	return cmp.Or(u.config.HistoryGrace, defaultHistoryGrace)
}

// restPerDestination is about fifty times what trimming takes to ask one destination for its oldest lot.
const restPerDestination = 300 * time.Microsecond

// historyTrimmer gathers newly finished messages into lots, and removes the lots whose time
// is up. When there are none it takes one transaction.
func (u *Upkeep) historyTrimmer() chore {
	var nextTrim time.Time
	return func(ctx context.Context) error {
		due := time.Now().After(nextTrim)
		var destinations int64
		for gathering, trimming := true, due; gathering || trimming; {
			_, err := u.db.Write(ctx, db.Background, func(b *pgx.Batch) {
				db.ScanRow(b.Queue(`
					SELECT CASE WHEN $1 THEN fn.gather_lots() ELSE false END, CASE WHEN $2 THEN fn.trim_history($3, $4) ELSE false END,
						(SELECT reltuples::bigint FROM pg_class WHERE oid = 'postern_store.destinations'::regclass)`,
					gathering, due, u.historyGrace().Milliseconds(), u.config.HistoryMaxBytes), &gathering, &trimming, &destinations)
			})
			if err != nil {
				return err
			}
		}
		if due {
			nextTrim = time.Now().Add(time.Duration(destinations) * restPerDestination)
		}
		return nil
	}
}
