package pgstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"
	"golang.org/x/sync/singleflight"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Monitor reports on the database and on the sources' traffic.
type Monitor struct {
	database
	listening *atomic.Bool
	counts    *counter
	deep      deepCounts

	counting  sync.Mutex // held by countOccupied
	nextCount singleflight.Group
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
	Expired                       int64
	Paused                        bool
	Consumers                     int64
	Push                          core.PushState // empty if it has none

	id int64
}

// Survey is all that a scrape reads. It leaves out temporary destinations, and subscriptions with auto_delete.
type Survey struct {
	Sources   []Figures
	Unmatched map[core.Path]int64 // for each topic, the messages that no subscription has taken
	Schedules []*core.Schedule    // with only their names, next ticks and errors
	Plugins   []string
}

// consumerCount is the number of consumers of a source s that has the counts c. Most sources have none, and cost no look-up.
const consumerCount = `CASE WHEN c.leased > 0 OR s.id IN (
	SELECT source_id FROM postern_store.presence UNION SELECT source_id FROM postern_store.attachments UNION SELECT source_id FROM postern_store.pushes
) THEN (SELECT count(*) FROM fn.consumers(s.id)) ELSE 0 END`

// Survey reads one.
func (s *Monitor) Survey(ctx context.Context) (all Survey, err error) {
	var sources []Figures
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		sources, all = nil, Survey{Unmatched: map[core.Path]int64{}}
		var f Figures
		db.ScanRows(b.Queue(`
			SELECT s.id, s.path, s.paused, c.ready, c.scheduled, c.leased, c.dead, t.*,
				coalesce((SELECT state FROM postern_store.pushes WHERE source_id = s.id), ''),
				greatest(now() - c.ready_since, '0'), greatest(now() - c.unfinished_since, '0'),
				`+consumerCount+`
			FROM (
				SELECT id, path, paused FROM postern_store.sources s
				WHERE NOT auto_delete AND (SELECT owner IS NULL AND NOT (topic AND id = s.id) FROM postern_store.destinations WHERE id = s.destination_id)
				OFFSET 0
			) s, fn.survey(s.id, `+exactCountsSQL+`) c, LATERAL (
				SELECT coalesce(sum(arrived), 0)::bigint, coalesce(sum(acked), 0)::bigint, coalesce(sum(failed), 0)::bigint, coalesce(sum(expired), 0)::bigint FROM (
					SELECT arrived, acked, failed, expired FROM postern_store.minutes WHERE source_id = s.id
					UNION ALL
					SELECT sum(count) FILTER (WHERE event = 'arrived'), sum(count) FILTER (WHERE event = 'acked'),
						sum(count) FILTER (WHERE event = 'failed'), sum(count) FILTER (WHERE event = 'expired')
					FROM postern_store.journal WHERE source_id = s.id) parts
			) t`),
			[]any{
				&f.id, &f.Path, &f.Paused, &f.Counts.Ready, &f.Counts.Scheduled, &f.Counts.Leased, &f.Counts.Dead,
				&f.Arrived, &f.Acked, &f.Failed, &f.Expired, &f.Push, &f.OldestReady, &f.OldestUnfinished, &f.Consumers,
			}, func() error {
				sources = append(sources, f)
				return nil
			})
		db.ScanRow(b.Queue(`SELECT ARRAY(SELECT name FROM postern_store.plugins)`), &all.Plugins)
		var topic core.Path
		var unmatched int64
		db.ScanRows(b.Queue(`
			SELECT path, (coalesce((SELECT sum(unmatched) FROM postern_store.minutes WHERE source_id = d.id), 0)
				+ coalesce((SELECT sum(count) FROM postern_store.journal WHERE source_id = d.id AND event = 'unmatched'), 0))::bigint
			FROM postern_store.destinations d WHERE path > 'topics/' AND owner IS NULL`), []any{&topic, &unmatched}, func() error {
			all.Unmatched[topic] = unmatched
			return nil
		})
		var schedule core.Schedule
		db.ScanRows(b.Queue(`
			SELECT d.path, s.name, s.next_at IS NULL, s.next_at, coalesce(s.last_error, '') FROM postern_store.schedules s,
				LATERAL (SELECT path FROM postern_store.destinations WHERE id = s.destination_id AND owner IS NULL OFFSET 0) d
			ORDER BY 1, 2`),
			[]any{&schedule.Destination, &schedule.Name, &schedule.Paused, (*zeronull.Timestamptz)(&schedule.NextAt), &schedule.LastError}, func() error {
				all.Schedules = append(all.Schedules, new(schedule))
				return nil
			})
	})
	if err != nil {
		return Survey{}, err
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
	all.Sources = sources
	return all, nil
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
	c.counts, c.next, c.done = counts, time.Now().Add(max(countsLife, core.RestAfter(time.Since(start)))), nil
}
