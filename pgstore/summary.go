package pgstore

import (
	"cmp"
	"context"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// SourceListing asks for a page of queues and subscriptions together. Empty fields leave none out.
type SourceListing struct {
	Search       string // part of its name or its topic's, in any case
	Topic        core.Path
	Plugin       string
	DeadLetterTo core.Path
	Only         *core.Visibility

	Rank  func(core.Counts) int64 // the greatest goes first, and then the order is that of paths
	After string                  // the cursor that the previous page gave
	Limit int
}

// summarized is the condition on sources s that takes SourceListing.arguments. "queues/" and "topics/" are equally long.
const summarized = `(s.id <> s.destination_id OR s.path ^@ 'queues/')
	AND ($1 = '' OR strpos(lower(replace(substr(s.path, 8), '/subscriptions/', '/') COLLATE "default"), lower($1)) > 0)
	AND ($2 = '' OR s.path ^@ ($2 || '/')) AND ($3 = '' OR $3 = ANY (s.plugin_names)) AND $4 IN ('', s.dead_letter_to)
	AND (SELECT visible FROM fn.visible(s, $5, $6, $7))`

func (l SourceListing) arguments(more ...any) []any {
	return slices.Concat([]any{l.Search, l.Topic, l.Plugin, l.DeadLetterTo}, visibilityArguments(l.Only), more)
}

// troubled is the sources that have messages, or a push that is failing.
const troubled = `(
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

// Sources returns a page, and a cursor if more follow. To rank them it counts only those that have messages.
func (s *Monitor) Sources(ctx context.Context, l SourceListing) (items []core.SourceSummary, next string, err error) {
	lastRank, lastPath, err := parseSourceCursor(l.After)
	if err != nil {
		return nil, "", err
	}
	ranks, ranked := map[core.Path]int64{}, []core.Path{}
	if l.Rank != nil {
		occupied, err := s.summarize(ctx, troubled+` WHERE `+summarized+` OFFSET 0`, l.arguments())
		if err != nil {
			return nil, "", err
		}
		for _, f := range occupied {
			if rank := l.Rank(f.Counts); rank > 0 {
				ranks[f.Path], ranked = rank, append(ranked, f.Path)
				if l.After == "" || rank < lastRank || rank == lastRank && f.Path > lastPath {
					items = append(items, f)
				}
			}
		}
	}
	if len(items) <= l.Limit {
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
		next = nameCursor(strconv.FormatInt(ranks[last], 10) + " " + string(last))
	}
	return items, next, nil
}

func parseSourceCursor(cursor string) (rank int64, path core.Path, err error) {
	if cursor == "" {
		return 0, "", nil
	}
	text, _ := base64.RawURLEncoding.DecodeString(cursor) // what follows finds any fault
	number, rest, _ := strings.Cut(string(text), " ")
	rank, err = strconv.ParseInt(number, 10, 64)
	path, pathErr := core.ParsePath(rest)
	if err != nil || pathErr != nil {
		return 0, "", errNoCursor
	}
	return rank, path, nil
}

const (
	longWait     = time.Minute
	worstSources = 5
)

// Overview sums up all the sources, or those that a caller may see.
func (s *Monitor) Overview(ctx context.Context, only *core.Visibility) (o core.Overview, err error) {
	var now time.Time
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`
			SELECT now(), count(*) FILTER (WHERE path ^@ 'queues/'), count(*) FILTER (WHERE path ^@ 'topics/' AND id = destination_id),
				count(*) FILTER (WHERE id <> destination_id)
			FROM postern_store.sources s WHERE (SELECT visible FROM fn.visible(s, $1, $2, $3))`, visibilityArguments(only)...),
			&now, &o.Queues, &o.Topics, &o.Subscriptions)
	})
	if err != nil {
		return o, err
	}
	sources, err := s.summarize(ctx, troubled+` WHERE `+summarized+` OFFSET 0`, SourceListing{Only: only}.arguments())
	for _, f := range sources {
		o.Counts.Ready += f.Counts.Ready
		o.Counts.Scheduled += f.Counts.Scheduled
		o.Counts.Leased += f.Counts.Leased
		o.Counts.Dead += f.Counts.Dead
	}
	lasted := func(since time.Time, least time.Duration) int64 {
		if since.IsZero() {
			return 0
		}
		return int64(now.Sub(since) - least)
	}
	o.Dead = concern(sources, func(f *core.SourceSummary) int64 { return f.Counts.Dead })
	o.Waiting = concern(sources, func(f *core.SourceSummary) int64 { return lasted(f.WaitingSince, longWait) })
	o.FailingPushes = concern(sources, func(f *core.SourceSummary) int64 { return lasted(f.PushFailingSince, 0) })
	o.Unconsumed = concern(sources, func(f *core.SourceSummary) int64 {
		if f.Consumers > 0 {
			return 0
		}
		return f.Counts.Ready
	})
	return o, err
}

// concern picks the sources whose severity is above 0.
func concern(sources []core.SourceSummary, severity func(*core.SourceSummary) int64) core.Concern {
	var found []*core.SourceSummary
	for i := range sources {
		if severity(&sources[i]) > 0 {
			found = append(found, &sources[i])
		}
	}
	slices.SortFunc(found, func(a, b *core.SourceSummary) int {
		return cmp.Or(cmp.Compare(severity(b), severity(a)), cmp.Compare(a.Path, b.Path))
	})
	c := core.Concern{Count: len(found)}
	for _, f := range found[:min(len(found), worstSources)] {
		c.Worst = append(c.Worst, *f)
	}
	return c
}
