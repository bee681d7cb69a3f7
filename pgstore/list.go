package pgstore

import (
	"cmp"
	"context"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Listing asks for a page of queues, of topics, or of one topic's subscriptions.
type Listing struct {
	Kind      core.Kind
	Topic     core.Path
	Search    string // part of the name, in any case
	ByBacklog bool   // the largest first, in place of the order of names
	After     string // the cursor that the previous page gave
	Limit     int
	Only      *core.Visibility // nil for all
}

// listed is the condition on sources s that takes Listing.arguments. "0" follows "/", so the range holds every path with the prefix.
const listed = `s.path > $1 || $2 AND s.path < left($1, -1) || '0' AND (s.id <> s.destination_id) = $3
	AND ($4 = '' OR strpos(lower(substr(s.path, length($1) + 1) COLLATE "default"), lower($4)) > 0) AND (SELECT visible FROM fn.visible(s, $5, $6, $7))`

func (l Listing) prefix() string {
	if l.Kind == core.Subscription {
		return string(l.Topic) + "/subscriptions/"
	}
	return string(l.Kind) + "s/"
}

func (l Listing) arguments(after string) []any {
	return append([]any{l.prefix(), after, l.Kind == core.Subscription, l.Search}, visibilityArguments(l.Only)...)
}

// visibilityArguments are the last three of fn.visible.
func visibilityArguments(only *core.Visibility) []any {
	if only == nil {
		return []any{nil, nil, nil}
	}
	return []any{only.Owner, only.Paths, only.Prefixes}
}

// List returns a page, and a cursor if more follow.
func (s *Catalog) List(ctx context.Context, l Listing) (items []core.Description, next string, err error) {
	if l.Kind == core.Subscription {
		if _, err := s.Source(ctx, l.Topic); err != nil {
			return nil, "", err
		}
	}
	if l.ByBacklog {
		return s.listByBacklog(ctx, l)
	}
	after, err := parsePage(l.After, l.Limit)
	if err != nil {
		return nil, "", err
	}
	items, err = s.describe(ctx, listed+` ORDER BY s.path LIMIT $8`, append(l.arguments(after), l.Limit+1)...)
	if len(items) > l.Limit {
		items = items[:l.Limit]
		next = nameCursor(string(items[l.Limit-1].Path[len(l.prefix()):]))
	}
	return items, next, err
}

// ranked is a source's place in a list by backlog.
type ranked struct {
	id     int64
	path   core.Path
	counts core.Counts
}

func (a ranked) compare(b ranked) int {
	return cmp.Or(cmp.Compare(b.counts.Backlog(), a.counts.Backlog()), cmp.Compare(a.path, b.path))
}

// listByBacklog counts every source for each page.
func (s *Catalog) listByBacklog(ctx context.Context, l Listing) (items []core.Description, next string, err error) {
	var all []ranked
	var after ranked
	if l.After != "" {
		backlog, name, err := parseRankCursor(l.After)
		if err != nil || core.CheckName(name) != nil {
			return nil, "", errNoCursor
		}
		after.counts.Ready, after.path = backlog, core.Path(l.prefix()+name)
	}
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		all = nil
		var r ranked
		db.ScanRows(b.Queue(`
			SELECT s.id, s.path, c.ready, c.scheduled, c.leased, c.dead
			FROM (SELECT id, path FROM postern_store.sources s WHERE `+listed+` OFFSET 0) s, fn.survey(s.id, `+exactCountsSQL+`) c`, l.arguments("")...),
			[]any{&r.id, &r.path, &r.counts.Ready, &r.counts.Scheduled, &r.counts.Leased, &r.counts.Dead}, func() error {
				all = append(all, r)
				return nil
			})
	})
	for i := 0; err == nil && i < len(all); i++ {
		err = s.counts.complete(ctx, all[i].id, &all[i].counts)
	}
	if err != nil {
		return nil, "", err
	}
	all = slices.DeleteFunc(all, func(r ranked) bool { return l.After != "" && r.compare(after) <= 0 })
	if slices.SortFunc(all, ranked.compare); len(all) > l.Limit {
		all = all[:l.Limit]
		last := all[l.Limit-1]
		next = rankCursor(last.counts.Backlog(), string(last.path[len(l.prefix()):]))
	}
	ids, places := make([]int64, len(all)), map[core.Path]int{}
	for i, r := range all {
		ids[i], places[r.path] = r.id, i
	}
	items, err = s.describe(ctx, `s.id = ANY ($1)`, ids)
	for _, d := range items {
		*d.Counts = all[places[d.Path]].counts // so that the page is in the order that it shows
	}
	slices.SortFunc(items, func(a, b core.Description) int { return places[a.Path] - places[b.Path] })
	return items, next, err
}

func nameCursor(name string) string { return base64.RawURLEncoding.EncodeToString([]byte(name)) }

// rankCursor is for a list that is ordered by a number, and then by name.
func rankCursor(rank int64, name string) string {
	return nameCursor(strconv.FormatInt(rank, 10) + " " + name)
}

// parseRankCursor reverses rankCursor. The caller must check the name, which finds any fault in the encoding.
func parseRankCursor(cursor string) (rank int64, name string, err error) {
	text, _ := base64.RawURLEncoding.DecodeString(cursor)
	number, name, _ := strings.Cut(string(text), " ")
	rank, err = strconv.ParseInt(number, 10, 64)
	return rank, name, err
}

var errNoCursor = core.Errorf(core.Invalid, `after is not a cursor of this list; pass the "next" of the previous page`)

// parsePage returns the name in a cursor from nameCursor.
func parsePage(cursor string, limit int) (after string, err error) {
	name, err := base64.RawURLEncoding.DecodeString(cursor)
	if cursor != "" && (err != nil || core.CheckName(string(name)) != nil) {
		return "", errNoCursor
	}
	return string(name), core.CheckRange("limit", int64(limit), 1, core.MaxBatch)
}
