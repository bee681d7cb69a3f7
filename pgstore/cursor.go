package pgstore

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/pgstore/internal/db"
)

// lastPlace is the highest of the sort keys that order a source's ready deliveries. See fn.place_of.
const lastPlace = 10<<59 - 1

// Cursor is where a source's next claim may start. See fn.first_places.
type Cursor struct {
	seen   *string // a snapshot
	floors []int64 // under seen, no ready row lay below its priority's floor, or had a priority without one
}

// Fresh reports whether c is the zero Cursor, or has only been lowered.
func (c Cursor) Fresh() bool { return c.seen == nil }

// Lower returns a cursor that starts no later than the given places. The gateway has no
// use for it, but other programs may call it (see internal/apicheck).
func (c Cursor) Lower(places ...int64) Cursor {
	return Cursor{c.seen, slices.Concat(c.floors, places)}
}

// Seek finds a source's cursor from the very beginning. That may be a long walk over dead
// rows, so it is never part of a batch.
func (e *Engine) Seek(ctx context.Context, source *Source) (c Cursor, err error) {
	err = e.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT seen::text, floors FROM fn.seek($1)`, source.ID), &c.seen, &c.floors)
	})
	return c, err
}

// Rechecked is what a look from the very beginning has shown of a source and its cursor.
type Rechecked struct {
	Ready      bool // it has a message to hand out
	PassedOver bool // a claim with the cursor would miss one
}

// Recheck checks each source's cursor against a look from the very beginning.
func (e *Engine) Recheck(ctx context.Context, sources []int64, cursors []Cursor) (results []Rechecked, err error) {
	seens, floors := make([]*string, len(cursors)), make([]string, len(cursors))
	for i, c := range cursors {
		seens[i], floors[i] = c.seen, arrayLiteral(c.floors)
	}
	err = e.db.Read(ctx, func(b *pgx.Batch) {
		results = nil
		var a Rechecked
		db.ScanRows(b.Queue(`
			SELECT truth.floors IS NOT NULL AND (SELECT NOT paused FROM postern_store.sources WHERE id = c.source_id) IS TRUE,
				truth.floors IS DISTINCT FROM known.places
			FROM unnest($1::bigint[], $2::text[], $3::text[]) c (source_id, seen, floors),
				fn.seek(c.source_id) truth, fn.first_places(c.source_id, c.seen::pg_snapshot, c.floors::bigint[], now()) known`,
			sources, seens, floors), []any{&a.Ready, &a.PassedOver}, func() error {
			results = append(results, a)
			return nil
		})
	})
	return results, err
}

// arrayLiteral is for an array of arrays, whose rows PostgreSQL would want equally long.
func arrayLiteral(numbers []int64) string {
	literal := append(make([]byte, 0, 256), '{')
	for i, n := range numbers {
		if i > 0 {
			literal = append(literal, ',')
		}
		literal = strconv.AppendInt(literal, n, 10)
	}
	return string(append(literal, '}'))
}

func parseArrayLiteral(literal string) (numbers []int64) {
	for text := range strings.SplitSeq(strings.Trim(literal, "{}"), ",") {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
