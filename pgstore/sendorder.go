package pgstore

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// orderedWalk goes once through a source's unfinished messages in send order, whatever
// their states, a batch at a time and with no locks. Of its walk it uses no scans.
type orderedWalk struct {
	walk
	states  []core.State
	headers bool // it reads each message, but for its body
	after   int64
	over    bool
}

// unfinished is a delivery that an orderedWalk has chosen.
type unfinished struct {
	walked
	state   core.State
	group   *int64
	message *core.Message // nil without headers
}

var storedStates = map[core.State][]string{
	core.Ready: {"ready", "parked"}, core.Scheduled: {"scheduled", "retrying", "parked"}, core.Leased: {"leased"}, core.Dead: {"dead"},
}

// next returns those of the next batch that are in one of w's states, and that its selector matches.
func (s database) next(ctx context.Context, w *orderedWalk) (chosen []unfinished, err error) {
	var stored []string
	for _, state := range w.states {
		stored = append(stored, storedStates[state]...)
	}
	slices.Sort(stored)
	stored = slices.Compact(stored)
	var row unfinished
	var headers messageRow
	var state *core.State
	columns, targets := ``, []any{
		&row.id, &state, &row.group, &row.size, &row.deliveryCount, (*zeronull.Text)(&row.lastError),
		(*zeronull.Timestamptz)(&row.expiresAt), (*zeronull.Timestamptz)(&row.dueAt),
	}
	withHeaders := w.headers || w.selector != nil
	if withHeaders {
		columns, targets = `, `+headerColumns+`, NULL::bytea`, append(targets, headers.targets()...)
	}
	var read int
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		chosen, read = nil, 0
		// A leased message that has no row of its own is in a run.
		db.ScanRows(b.Queue(`
			SELECT u.id, CASE WHEN d.state IN ('leased', 'dead') THEN d.state::text
					WHEN d.state IS NULL THEN (SELECT 'leased' FROM fn.run_nonce($1, u.id) LIMIT 1)
					WHEN d.expires_at <= now() THEN NULL
					WHEN d.state = 'ready' OR (d.state = 'parked' AND d.available_at <= now()) THEN 'ready' ELSE 'scheduled' END,
				d.group_key, m.size, coalesce(d.delivery_count, 1), d.last_error, CASE WHEN d.state IS NULL THEN m.expires_at ELSE d.expires_at END, d.available_at`+columns+`
			FROM unnest(coalesce($5::bigint[], fn.in_send_order($1, $2, $3, $4))) u (id)
			CROSS JOIN LATERAL (SELECT * FROM postern_store.messages WHERE destination_id = $6 AND id = u.id OFFSET 0) m
			LEFT JOIN LATERAL (SELECT * FROM postern_store.deliveries WHERE message_id = u.id AND source_id = $1 OFFSET 0) d ON true
			ORDER BY u.id`, w.source.ID, w.after, stored, walkBatch, w.ids, w.source.destinationID), targets, func() (err error) {
			if read++; state == nil || !slices.Contains(w.states, *state) || row.id > w.newest {
				return nil
			}
			row.state = *state
			if withHeaders {
				row.message, err = headers.message(w.source.Path.Destination())
			}
			if err == nil && (w.selector == nil || w.selector.Matches(row.message.Lookup)) {
				chosen = append(chosen, row)
			}
			return err
		})
	})
	w.after, w.over = row.id, read == 0 || w.ids != nil || row.id >= w.newest
	return chosen, err
}
