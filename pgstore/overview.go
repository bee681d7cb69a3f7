package pgstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

const worstSources = 5

// Overview sums up all the sources, or those that a caller may see.
func (s *Monitor) Overview(ctx context.Context, only *core.Visibility) (o core.Overview, err error) {
	occupied, err := s.countOccupied(ctx, SourceListing{Only: only})
	if err != nil {
		return o, err
	}
	for _, f := range occupied.sources {
		o.Counts.Ready += f.Counts.Ready
		o.Counts.Scheduled += f.Counts.Scheduled
		o.Counts.Leased += f.Counts.Leased
		o.Counts.Dead += f.Counts.Dead
	}
	o.Dead, o.Waiting = occupied.concern("dead"), occupied.concern("waiting")
	o.Unconsumed, o.FailingPushes = occupied.concern("unconsumed"), occupied.concern("failing_pushes")
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`
			SELECT count(*) FILTER (WHERE path ^@ 'queues/'), count(*) FILTER (WHERE path ^@ 'topics/' AND id = destination_id),
				count(*) FILTER (WHERE id <> destination_id)
			FROM postern_store.sources s WHERE (SELECT visible FROM fn.visible(s, $1, $2, $3))`, visibilityArguments(only)...),
			&o.Queues, &o.Topics, &o.Subscriptions)
	})
	return o, err
}

// concern picks the sources that have one of core.Concerns.
func (o occupied) concern(name string) core.Concern {
	rank := core.Concerns[name]
	var found []*core.SourceSummary
	for i := range o.sources {
		if rank(&o.sources[i], o.at) > 0 {
			found = append(found, &o.sources[i])
		}
	}
	slices.SortFunc(found, func(a, b *core.SourceSummary) int {
		return cmp.Or(cmp.Compare(rank(b, o.at), rank(a, o.at)), cmp.Compare(a.Path, b.Path))
	})
	c := core.Concern{Count: len(found)}
	for _, f := range found[:min(len(found), worstSources)] {
		c.Worst = append(c.Worst, *f)
	}
	return c
}
