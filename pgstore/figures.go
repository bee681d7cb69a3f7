package pgstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Monitor reports on the database and on the sources' traffic.
type Monitor struct {
	database
	listening *atomic.Bool
	counts    *counter
	deep      deepCounts
}

// Ping reports whether the database responds and can be written to.
func (s *Monitor) Ping(ctx context.Context) error { return s.db.Ping(ctx) }

// Vitals is how one gateway's connections fare. It costs no statement.
type Vitals struct {
	Up, Listening    bool
	InUse, Idle, Max int32 // pooled connections
	Waits            int64 // times that none was free
	Waited           time.Duration
}

// Vitals returns the present ones.
func (s *Monitor) Vitals() Vitals {
	pool := s.db.Stat()
	return Vitals{
		Up: s.db.Up().Err() == nil, Listening: s.listening.Load(),
		InUse: pool.AcquiredConns(), Idle: pool.IdleConns(), Max: pool.MaxConns(),
		Waits: pool.EmptyAcquireCount(), Waited: pool.EmptyAcquireWaitTime(),
	}
}

// Figures is a source's state and traffic, over all gateways and SQL.
type Figures struct {
	Path                          core.Path
	Counts                        core.Counts
	OldestReady, OldestUnfinished time.Duration
	Arrived, Acked, Failed        int64 // since it was created
	Consumers                     int64
	Push                          core.PushState // empty if it has none

	id int64
}

// Figures returns those of every source that is not temporary and has no auto_delete, and the plugins' names.
func (s *Monitor) Figures(ctx context.Context) (sources []Figures, plugins []string, err error) {
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		sources = nil
		var f Figures
		db.ScanRows(b.Queue(`
			SELECT s.id, s.path, c.ready, c.scheduled, c.leased, c.dead, t.*,
				coalesce((SELECT state FROM postern_store.pushes WHERE source_id = s.id), ''),
				greatest(now() - c.ready_since, '0'), greatest(now() - c.unfinished_since, '0'),
				CASE WHEN c.leased > 0 OR s.id IN (
					SELECT source_id FROM postern_store.presence UNION SELECT source_id FROM postern_store.attachments
					UNION SELECT source_id FROM postern_store.pushes
				) THEN (SELECT count(*) FROM fn.consumers(s.id)) ELSE 0 END
			FROM (
				SELECT id, path FROM postern_store.sources s
				WHERE NOT auto_delete AND (SELECT owner IS NULL AND NOT (topic AND id = s.id) FROM postern_store.destinations WHERE id = s.destination_id)
				OFFSET 0
			) s, fn.survey(s.id, `+exactCountsSQL+`) c, LATERAL (
				SELECT coalesce(sum(arrived), 0)::bigint, coalesce(sum(acked), 0)::bigint, coalesce(sum(failed), 0)::bigint FROM (
					SELECT arrived, acked, failed FROM postern_store.minutes WHERE source_id = s.id
					UNION ALL
					SELECT sum(count) FILTER (WHERE event = 'arrived'), sum(count) FILTER (WHERE event = 'acked'),
						sum(count) FILTER (WHERE event = 'failed')
					FROM postern_store.journal WHERE source_id = s.id) parts
			) t`),
			[]any{
				&f.id, &f.Path, &f.Counts.Ready, &f.Counts.Scheduled, &f.Counts.Leased, &f.Counts.Dead,
				&f.Arrived, &f.Acked, &f.Failed, &f.Push, &f.OldestReady, &f.OldestUnfinished, &f.Consumers,
			}, func() error {
				sources = append(sources, f)
				return nil
			})
		db.ScanRow(b.Queue(`SELECT ARRAY(SELECT name FROM postern_store.plugins)`), &plugins)
	})
	if err != nil {
		return nil, nil, err
	}
	var deep []int64
	for _, f := range sources {
		if capped(f.Counts) {
			deep = append(deep, f.id)
		}
	}
	if deep != nil {
		full := s.countDeep(deep)
		for i := range sources {
			uncap(&sources[i].Counts, full[sources[i].id])
		}
	}
	return sources, plugins, nil
}

// deepCounts is the last full count of the deep sources. The next waits a hundred times
// as long as that one took, so that watching a backlog does not slow its draining.
type deepCounts struct {
	mu     sync.Mutex
	counts map[int64]core.Counts
	next   time.Time
	done   chan struct{} // nil unless one is under way
}

// countDeep waits only briefly for a new count, and otherwise returns the last.
func (s *Monitor) countDeep(sources []int64) map[int64]core.Counts {
	c := &s.deep
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.done == nil && time.Now().After(c.next) {
		done := make(chan struct{})
		c.done = done
		s.db.Go(func() {
			defer close(done)
			s.recountDeep(sources)
		})
		c.mu.Unlock()
		s.db.Pause(2*time.Second, done)
		c.mu.Lock()
	}
	return c.counts
}

func (s *Monitor) recountDeep(sources []int64) {
	start, counts := time.Now(), map[int64]core.Counts{}
	for _, id := range sources {
		var err error
		counts[id], err = s.counts.full(s.db.Closing, id)
		s.db.Report("count a deep source", err)
	}
	c := &s.deep
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts, c.next, c.done = counts, time.Now().Add(max(countsLife, 100*time.Since(start))), nil
}
