package pgstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
)

// Upkeep has no leader. Every gateway runs every chore, in small batches that
// skip what another is working on.
func (s *Store) startUpkeep() {
	s.startChore("find overdue deliveries", 5*time.Second, 100, nil, s.findOverdue)
	s.startChore("end stalled transactions", 2*time.Second, 0, nil, s.endStalled)
	s.startChore("sweep", 3*time.Second, 0, s.sweepNow, s.sweeper())
	s.startChore("trim the journal", CursorLife/3, 0, nil, s.journalTrimmer())
	s.startChore("trim history", s.historyGrace()/3, 0, nil, s.trimHistory)
	s.running.Go(s.runTallies)
}

// startChore runs a chore now and again after each rest. It rests for at least
// ease times as long as the chore took, which bounds its share of the database
// where an old snapshot makes it slow.
func (s *Store) startChore(name string, rest time.Duration, ease int, sooner signal, chore func(context.Context) error) {
	s.running.Go(func() {
		for wait := time.Duration(0); s.pause(wait, sooner); {
			start := time.Now()
			err := chore(s.closing)
			s.report(name, err)
			if wait = rest; err == nil {
				wait = max(rest, min(time.Duration(ease)*time.Since(start), 5*time.Minute))
			}
		}
	})
}

// report logs a failure of background work, unless the poller speaks for it.
func (s *Store) report(task string, err error) {
	if err == nil || s.health.current().Err() != nil {
		return
	}
	if core.CodeOf(err) == core.Internal {
		s.log.Error("could not "+task, "error", err)
	} else {
		s.log.Warn("could not "+task, "error", err)
	}
}

// repeat runs a query that does one batch until it says that no more is left.
func (s *Store) repeat(ctx context.Context, query string, args ...any) error {
	for more := true; more; {
		if err := s.write(ctx, unflushed, func(b *pgx.Batch) { scanRow(b.Queue(query, args...), &more) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) endStalled(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, pollTimeout, errSlow)
	defer cancel()
	var ended int
	err := s.read(ctx, func(b *pgx.Batch) { scanRow(b.Queue(`SELECT postern_store.end_stalled()`), &ended) })
	if ended > 0 {
		s.log.Warn("ended transactions that a gateway had left half sent", "count", ended)
	}
	return err
}

func (s *Store) sweeper() func(context.Context) error {
	var spell context.Context
	var since time.Time
	return func(ctx context.Context) error {
		if current := s.health.current(); current != spell {
			spell, since = current, time.Now()
		}
		// After a start or an outage, consumers get time to come back before
		// their sources count as idle. | runs all three, where OR might not.
		return s.repeat(ctx, `
			SELECT (CASE WHEN $1 THEN postern_store.delete_idle()::integer ELSE 0 END
				| postern_store.sweep_tombstones()::integer | postern_store.trim_dedup()::integer)::boolean`,
			time.Since(since) > 2500*time.Millisecond)
	}
}

// journalTrimmer goes by snapshots and not by the entries' own times, since an
// entry from a long transaction is old by the time anyone can see it.
func (s *Store) journalTrimmer() func(context.Context) error {
	type mark struct {
		seen, lineage string
		at            time.Time
	}
	var marks []mark
	return func(ctx context.Context) error {
		var now mark
		err := s.read(ctx, func(b *pgx.Batch) {
			scanRow(b.Queue(`SELECT pg_current_snapshot()::text, postern_store.lineage()::text`), &now.seen, &now.lineage)
		})
		if err != nil {
			return err
		}
		now.at = time.Now()
		if len(marks) > 0 && marks[0].lineage != now.lineage {
			marks = nil
		}
		if marks = append(marks, now); time.Since(marks[0].at) < 2*CursorLife {
			return nil
		}
		oldest := marks[0]
		marks = marks[1:]
		return s.repeat(ctx, `SELECT postern_store.trim_journal($1::text::pg_snapshot)`, oldest.seen)
	}
}

// Touch notes that sources are in use, which holds off their idle timeouts.
func (s *Store) Touch(ctx context.Context, sources []int64) error {
	return s.read(ctx, func(b *pgx.Batch) { b.Queue(`SELECT postern_store.touch($1)`, sources) })
}
