package pgstore

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/selectors"
)

const (
	// Reading this many rows in order costs about as much as asking the key index.
	worthIndex = 5000
	// A selector whose keys are on more ready rows than this is served in order.
	sparseRows = 5000
	// maxClauses bounds the variants of each statement. Further clauses would only
	// narrow further; the selector itself decides.
	maxClauses = 8

	peekBytes = 16 << 20
)

// Keys are conditions on a message's index keys that a selector implies: it has at
// least one key of every clause. No clauses means that keys cannot narrow it.
type Keys [][]int64

// KeysOf returns the conditions that a selector, which may be nil, implies.
func KeysOf(selector *selectors.Selector) Keys { return selectorKeys(selector) }

// Within reports whether present holds a key of every clause.
func (k Keys) Within(present map[int64]struct{}) bool {
	for _, clause := range k {
		if !slices.ContainsFunc(clause, func(key int64) bool { _, ok := present[key]; return ok }) {
			return false
		}
	}
	return true
}

// condition returns SQL that tests the keys of a source's deliveries, and args
// with its parameters added.
func (k Keys) condition(source int64, args []any) (string, []any) {
	var sql strings.Builder
	var required []int64
	choices := 0
	for _, clause := range k {
		salted := make([]int64, len(clause))
		for i, key := range clause {
			salted[i] = key ^ source
		}
		if len(salted) == 1 {
			required = append(required, salted[0])
		} else if choices++; choices <= maxClauses {
			args = append(args, salted)
			fmt.Fprintf(&sql, " AND keys && $%d", len(args))
		}
	}
	if required != nil {
		args = append(args, required)
		fmt.Fprintf(&sql, " AND keys @> $%d", len(args))
	}
	return sql.String(), args
}

// queueLookup asks the key index for a column of the ready deliveries that meet k.
// It finds sparseRows+1 if there are too many for the index to help.
func (k Keys) queueLookup(b *pgx.Batch, source int64, column string, found *[]int64) {
	condition, args := k.condition(source, []any{source, sparseRows + 1})
	b.Queue(`SET LOCAL enable_bitmapscan = on`)
	// The + 0 keeps the planner from the indexes that start with source_id.
	db.ScanRow(b.Queue(`
		SELECT ARRAY(SELECT `+column+` FROM postern_store.deliveries
			WHERE state = 'ready' AND keys IS NOT NULL AND source_id + 0 = $1`+condition+` LIMIT $2)`, args...), found)
	b.Queue(`SET LOCAL enable_bitmapscan = off`)
}

// Search is a selective consumer's way through a source: the places that it has yet
// to look at. What it has passed over is not read again unless it comes back.
type Search struct {
	keys     Keys
	seen     *string // a snapshot, under which every other place was passed over or not ready
	unread   spans
	peekedTo int64
	dense    bool // the index was no help for what is in unread
}

// NewSearch starts a search over all of a source's ready deliveries.
func NewSearch(keys Keys) *Search { return &Search{keys: keys} }

// Exhausted reports whether it has looked at all that was ready at the last CatchUp.
func (q *Search) Exhausted() bool { return len(q.unread) == 0 }

// Unread returns a copy of the search that stays as it is while q goes on. It has no keys,
// so a CatchUp adds to it every place that has become ready.
func (q *Search) Unread() *Search { return &Search{seen: q.seen, unread: slices.Clone(q.unread)} }

// Covers reports whether the search has yet to look at a place.
func (q *Search) Covers(place int64) bool { return q.unread.contains(place) }

// Cursor is the cursor for a Claim of places that the search found.
func (q *Search) Cursor() Cursor { return Cursor{seen: q.seen} }

// CatchUp adds to a search whatever has become ready since it was last caught up.
func (s *Engine) CatchUp(ctx context.Context, source *Source, q *Search) (Status, error) {
	fresh := q.seen == nil
	status := Stale
	var seen string
	var firsts, lasts, found []int64
	var rows int
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`
			SELECT CASE WHEN s.paused THEN 'paused' ELSE 'ok' END, fn.snapshot()::text, j.*
			FROM postern_store.sources s, (
				SELECT array_agg(first_place), array_agg(last_place), coalesce(sum(count), 0)
				FROM fn.readied($1, $3::text::pg_snapshot)) j
			WHERE s.id = $1 AND s.version = $2`,
			source.ID, source.version, q.seen), &status, &seen, &firsts, &lasts, &rows)
		if fresh && q.keys != nil {
			q.keys.queueLookup(b, source.ID, "place", &found)
		}
	})
	if err != nil || status != Drained {
		return status, err
	}
	added := spans{{0, lastPlace}}
	if !fresh {
		added = make(spans, len(firsts))
		for i := range added {
			added[i] = span{firsts[i], lasts[i]}
		}
		added = spans{}.union(added).after(0)
	}
	q.dense = q.dense && !q.Exhausted()
	if q.keys != nil && !q.dense && (fresh || rows > worthIndex) {
		if !fresh {
			if err := s.db.Read(ctx, func(b *pgx.Batch) { q.keys.queueLookup(b, source.ID, "place", &found) }); err != nil {
				return status, err
			}
		}
		if q.dense = len(found) > sparseRows; !q.dense {
			added = pointSpans(slices.DeleteFunc(found, func(place int64) bool { return !added.contains(place) }))
		}
	}
	q.seen, q.unread = &seen, q.unread.union(added)
	return Drained, nil
}

// Candidate is a ready delivery that a search came upon.
type Candidate struct {
	Place   int64
	Message *core.Message // as it would be handed out, but with no lease
}

// Peek returns the search's next candidates in order, without locking them. It
// may return none although the search is not exhausted. Pass must follow.
func (s *Engine) Peek(ctx context.Context, source *Source, q *Search, limit int, bodies bool) ([]Candidate, error) {
	covered := q.unread[:min(len(q.unread), max(limit, 100))]
	firsts, lasts := covered.columns()
	condition, args := q.keys.condition(source.ID, []any{source.ID, source.destinationID, firsts, lasts, limit, bodies, peekBytes})
	var candidates []Candidate
	var row messageRow
	var place, bytes int64
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		candidates = nil
		db.ScanRows(b.Queue(`
			SELECT `+headerColumns+`, CASE WHEN $6 THEN m.body END, d.place, d.delivery_count + 1, d.bytes
			FROM (
				SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes FROM (
					SELECT d.* FROM unnest($3::bigint[], $4::bigint[]) span (first, last), LATERAL (
						SELECT place, message_id, delivery_count,
							CASE WHEN $6 THEN size ELSE least(size, 65536) END AS size
						FROM postern_store.deliveries
						WHERE source_id = $1 AND place BETWEEN span.first AND span.last
							AND (expires_at IS NULL OR expires_at > now())`+condition+`
						ORDER BY place OFFSET 0) d
					LIMIT $5) d
			) d, LATERAL (SELECT * FROM postern_store.messages WHERE destination_id = $2 AND id = d.message_id OFFSET 0) m
			WHERE d.bytes - d.size < $7`, args...),
			append(row.targets(), &place, &row.m.DeliveryCount, &bytes), func() error {
				row.m.Source = source.Path
				m, err := row.message(source.Path.Destination())
				candidates = append(candidates, Candidate{place, m})
				return err
			})
	})
	if q.peekedTo = covered[len(covered)-1].last; len(candidates) == limit || bytes >= peekBytes {
		q.peekedTo = place
	}
	return candidates, err
}

// Pass moves the search beyond what Peek covered, except for the places to keep.
// It reports whether Peek had reached the end.
func (q *Search) Pass(keep []int64) bool {
	beyond := q.unread.after(q.peekedTo)
	q.unread = beyond.union(pointSpans(keep))
	return len(beyond) == 0
}

// KeyWatch follows the keys of what becomes ready on a source, so that one
// statement can tell which of many searches are worth catching up.
type KeyWatch struct{ seen *string }

// ReadiedKeys returns the keys on deliveries that have become ready since w was
// last here, or nil if it cannot tell and every search should look.
func (s *Engine) ReadiedKeys(ctx context.Context, source int64, w *KeyWatch) (map[int64]struct{}, error) {
	var seen string
	var listed bool
	var keys []int64
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`
			WITH j AS (SELECT * FROM fn.readied($1, $2::text::pg_snapshot)),
				verdict AS (SELECT coalesce(sum(count) <= $3 AND min(first_place) > 0, true) AS listed FROM j)
			SELECT fn.snapshot()::text, listed, CASE WHEN listed THEN ARRAY(
				SELECT unnest(d.keys) # $1 FROM j, LATERAL (
					SELECT keys FROM postern_store.deliveries
					WHERE source_id = $1 AND place BETWEEN j.first_place AND j.last_place ORDER BY place OFFSET 0) d) END
			FROM verdict`, source, w.seen, 4*worthIndex), &seen, &listed, &keys)
	})
	if err != nil {
		w.seen = nil
		return nil, err
	}
	listed, w.seen = listed && w.seen != nil, &seen
	if !listed {
		return nil, nil
	}
	present := make(map[int64]struct{}, len(keys))
	for _, key := range keys {
		present[key] = struct{}{}
	}
	return present, nil
}
