package pgstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// SourceListing asks for a page of queues and subscriptions together. Empty fields leave none out.
type SourceListing struct {
	Search       string // part of its name or its topic's, or the start of its path, in any case
	Topic        core.Path
	Plugin       string
	DeadLetterTo core.Path
	Only         *core.Visibility

	Rank       core.Rank // among equals, and without one, the order is that of paths
	OnlyRanked bool      // leave out those whose rank is 0
	After      string    // the cursor that the previous page gave
	Limit      int
}

// summarized is the condition on sources s that takes SourceListing.arguments. "queues/" and "topics/" are equally long.
const summarized = `(s.id <> s.destination_id OR s.path ^@ 'queues/')
	AND ($1 = '' OR strpos($1, '/') > 0 AND lower(s.path COLLATE "default") ^@ lower($1) OR strpos(lower(CASE
		WHEN $2 = '' THEN replace(substr(s.path, 8), '/subscriptions/', '/') ELSE split_part(s.path, '/', 4) END COLLATE "default"), lower($1)) > 0)
	AND ($2 = '' OR s.path ^@ ($2 || '/')) AND ($3 = '' OR $3 = ANY (s.plugin_names)) AND $4 IN ('', s.dead_letter_to)
	AND (SELECT visible FROM fn.visible(s, $5, $6, $7))`

func (l SourceListing) arguments(more ...any) []any {
	return slices.Concat([]any{l.Search, l.Topic, l.Plugin, l.DeadLetterTo}, visibilityArguments(l.Only), more)
}

// occupiedOrFailing is the sources s that have messages, or a push that has failed. No other can have a rank.
const occupiedOrFailing = `(
	SELECT unnest(fn.occupied_sources()) UNION SELECT source_id FROM postern_store.pushes WHERE last_error_at IS NOT NULL
) o (id), LATERAL (SELECT * FROM postern_store.sources WHERE id = o.id OFFSET 0) s`

// summarize counts the sources s that the rest of a query picks, from its FROM on.
func (s *Monitor) summarize(ctx context.Context, rest string, args []any) (found []core.SourceSummary, err error) {
	var ids []int64
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		found, ids = nil, nil
		var id int64
		var f core.SourceSummary
		db.ScanRows(b.Queue(`
			SELECT s.id, s.path, s.paused, s.selector, c.ready, c.scheduled, c.leased, c.dead, `+consumerCount+`,
				CASE WHEN c.unfinished_since <= now() THEN c.unfinished_since END, coalesce(p.state, ''), `+failingSince+`
			FROM (SELECT s.id, s.path, s.paused, s.selector FROM `+rest+`) s CROSS JOIN fn.survey(s.id, `+exactCountsSQL+`) c
				LEFT JOIN LATERAL (SELECT * FROM postern_store.pushes WHERE source_id = s.id OFFSET 0) p ON true`, args...),
			[]any{
				&id, &f.Path, &f.Paused, &f.Selector, &f.Counts.Ready, &f.Counts.Scheduled, &f.Counts.Leased, &f.Counts.Dead, &f.Consumers,
				(*zeronull.Timestamptz)(&f.WaitingSince), &f.PushState, (*zeronull.Timestamptz)(&f.PushFailingSince),
			}, func() error {
				found, ids = append(found, f), append(ids, id)
				return nil
			})
	})
	for i := 0; err == nil && i < len(found); i++ {
		err = s.counts.complete(ctx, ids[i], &found[i].Counts)
	}
	return found, err
}

// occupied is the sources that can have a rank, and the database's time after they were counted.
type occupied struct {
	sources []core.SourceSummary
	at      time.Time
}

// countOccupied takes time for each source that holds a message, and every open console asks for it again and again.
// So a gateway runs one unfiltered count at a time, and callers who see the same sources share the next.
func (s *Monitor) countOccupied(ctx context.Context, l SourceListing) (occupied, error) {
	count := func(ctx context.Context) (o occupied, err error) {
		if o.sources, err = s.summarize(ctx, occupiedOrFailing+` WHERE `+summarized+` OFFSET 0`, l.arguments()); err != nil {
			return o, err
		}
		err = s.db.Read(ctx, func(b *pgx.Batch) { db.ScanRow(b.Queue(`SELECT now()`), &o.at) })
		return o, err
	}
	if l.Search != "" || l.Topic != "" || l.Plugin != "" || l.DeadLetterTo != "" {
		return count(ctx)
	}
	key := visibilityKey(l.Only)
	select {
	case shared := <-s.nextCount.DoChan(key, func() (any, error) {
		s.counting.Lock()
		defer s.counting.Unlock()
		s.nextCount.Forget(key) // whoever comes from now on may have made a change that this count will miss
		return count(context.WithoutCancel(ctx))
	}):
		return shared.Val.(occupied), shared.Err
	case <-ctx.Done():
		return occupied{}, ctx.Err()
	}
}

func visibilityKey(only *core.Visibility) string { return fmt.Sprintf("%#v", only) }

// Sources returns a page, and a cursor if more follow. To rank them it counts only those that have messages.
func (s *Monitor) Sources(ctx context.Context, l SourceListing) (items []core.SourceSummary, next string, err error) {
	lastRank, lastPath, err := parseSourceCursor(l.After)
	if err != nil {
		return nil, "", err
	}
	ranks, ranked := map[core.Path]int64{}, []core.Path{}
	if l.Rank != nil {
		occupied, err := s.countOccupied(ctx, l)
		if err != nil {
			return nil, "", err
		}
		for _, f := range occupied.sources {
			if rank := l.Rank(&f, occupied.at); rank > 0 {
				ranks[f.Path], ranked = rank, append(ranked, f.Path)
				if l.After == "" || rank < lastRank || rank == lastRank && f.Path > lastPath {
					items = append(items, f)
				}
			}
		}
	}
	if len(items) <= l.Limit && !l.OnlyRanked {
		if lastRank > 0 {
			lastPath = ""
		}
		others, err := s.summarize(ctx, `postern_store.sources s WHERE `+summarized+` AND s.path > greatest($8, $2) AND s.path < $9
			AND s.path NOT IN (SELECT unnest($10::text[])) ORDER BY s.path LIMIT $11`, l.arguments(lastPath, cmp.Or(l.Topic, "topics")+"0", ranked, l.Limit+1-len(items)))
		if err != nil {
			return nil, "", err
		}
		items = append(items, others...)
	}
	slices.SortFunc(items, func(a, b core.SourceSummary) int {
		return cmp.Or(cmp.Compare(ranks[b.Path], ranks[a.Path]), cmp.Compare(a.Path, b.Path))
	})
	if len(items) > l.Limit {
		items = items[:l.Limit]
		last := items[l.Limit-1].Path
		next = rankCursor(ranks[last], string(last))
	}
	return items, next, nil
}

func parseSourceCursor(cursor string) (rank int64, path core.Path, err error) {
	if cursor == "" {
		return 0, "", nil
	}
	rank, rest, err := parseRankCursor(cursor)
	path, pathErr := core.ParsePath(rest)
	if err != nil || pathErr != nil {
		return 0, "", errNoCursor
	}
	return rank, path, nil
}
