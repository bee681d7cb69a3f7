package pgstore

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/selectors"
)

// walkBatch is how many rows one statement of a browse or a repair reads or changes.
const walkBatch = 1000

// scan is the deliveries of a source that one index holds in one stored state.
// They are read in the order of key and message id, from beyond $2 and $3.
type scan struct{ state, key, where, order string }

const runMembers = `postern_store.run_members`

const unexpired = ` AND (expires_at IS NULL OR expires_at > now())`

var (
	readyScan  = scan{"ready", `place`, `place > $2` + unexpired, `place`}
	leasedScan = scan{
		"leased", `(extract(epoch FROM leased_until) * 1000000)::bigint`,
		`leased_until >= timestamptz 'epoch' + $2::bigint * interval '1 microsecond'`, `leased_until, message_id`,
	}

	// stateScans are the scans behind each state that users see.
	stateScans = map[core.State][]scan{
		core.Ready: {readyScan, asideScan("parked", ` AND available_at <= now()`+unexpired)},
		core.Scheduled: {
			asideScan("retrying", unexpired), asideScan("scheduled", unexpired),
			asideScan("parked", ` AND available_at > now()`+unexpired),
		},
		core.Leased: {leasedScan},
		core.Dead:   {asideScan("dead", ``)},
	}
)

// asideScan gives the state as a range, since with an equality the primary key
// would serve the order as well as deliveries_aside does.
func asideScan(state, condition string) scan {
	return scan{state, `0`, `state IN ('scheduled', 'retrying', 'dead', 'parked')
		AND (state, message_id) > ('` + state + `', $3) AND state <= '` + state + `'` + condition, `state, message_id`}
}

func scansOf(state core.State) ([]scan, error) {
	scans, ok := stateScans[state]
	if !ok {
		return nil, core.Errorf(core.Invalid, "state is %.40q; it must be ready, scheduled, leased or dead", state)
	}
	return scans, nil
}

// step is where a walk stands: just after this row of this scan.
type step struct {
	scan    int
	key, id int64
}

// walked is a delivery that a walk has chosen.
type walked struct {
	step
	size, deliveryCount    int
	lastError              string
	expiresAt, leasedUntil time.Time
	dueAt                  time.Time // matters only if it is scheduled
}

// describe adds to a loaded message what its delivery says.
func (d walked) describe(m *core.Message, source core.Path, state core.State) {
	m.Source, m.DeliveryCount, m.LastError = source, d.deliveryCount, d.lastError
	m.ExpiresAt, m.LeaseExpiresAt, m.State = d.expiresAt, d.leasedUntil, state
	if state == core.Scheduled {
		m.DueAt = d.dueAt
	}
}

// walk goes once through some scans of a source, a batch at a time and with no locks.
type walk struct {
	source   *Source
	scans    []scan
	ids      []int64 // nil for no restriction
	selector *selectors.Selector
	newest   int64 // later messages are left out, so that it ends however fast they come

	at    step
	keyed []int64 // the only ready messages that the selector can match, if the key index knows
	asked bool    // whether the key index has been asked
}

func (w *walk) done() bool { return w.at.scan == len(w.scans) }

// advance reads up to limit more rows, and returns those that the selector matches.
func (s database) advance(ctx context.Context, w *walk, limit int) ([]walked, error) {
	l, keys, among := w.scans[w.at.scan], KeysOf(w.selector), w.ids
	if among == nil && keys != nil && l == readyScan {
		if !w.asked {
			if err := s.db.Read(ctx, func(b *pgx.Batch) { keys.queueLookup(b, w.source.ID, "message_id", &w.keyed) }); err != nil {
				return nil, err
			}
			w.asked = true
		}
		if len(w.keyed) <= sparseRows {
			among = append([]int64{}, w.keyed...)
		}
	}

	condition, args := keys.condition(w.source.ID, []any{w.source.ID, w.at.key, w.at.id, w.newest, limit, among})
	order := ` ORDER BY ` + l.order + ` LIMIT $5`
	selectFrom := func(table string) string {
		from := table + ` WHERE $6::bigint[] IS NULL AND source_id = $1`
		if among != nil && table == runMembers {
			from = table + ` WHERE source_id = $1 AND message_id = ANY ($6)`
		} else if among != nil {
			from = `unnest($6::bigint[]) u (id), LATERAL (SELECT * FROM ` + table + ` WHERE message_id = u.id AND source_id = $1 OFFSET 0) d WHERE true`
		}
		return `SELECT ` + l.key + `::bigint, message_id, size, delivery_count, last_error, expires_at, leased_until,
				available_at, destination_id
			FROM ` + from + ` AND ` + l.where + ` AND (` + l.key + `, message_id + 0) > ($2::bigint, $3::bigint)
				AND message_id + 0 <= $4` + condition + order
	}
	query := selectFrom(`postern_store.deliveries`)
	if l == leasedScan {
		query = `(` + query + `) UNION ALL (` + selectFrom(runMembers) + `)` + order
	}
	row := walked{step: w.at}
	targets := []any{
		&row.key, &row.id, &row.size, &row.deliveryCount, (*zeronull.Text)(&row.lastError),
		(*zeronull.Timestamptz)(&row.expiresAt), (*zeronull.Timestamptz)(&row.leasedUntil), (*zeronull.Timestamptz)(&row.dueAt), nil,
	}
	var headers messageRow
	if w.selector != nil {
		query = `SELECT d.*, ` + headerColumns + `, NULL::bytea FROM (` + query + `) d, LATERAL (
			SELECT * FROM postern_store.messages WHERE destination_id = d.destination_id AND id = d.message_id OFFSET 0) m`
		targets = append(targets, headers.targets()...)
	}

	var chosen []walked
	var read int
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		chosen, read = nil, 0
		db.ScanRows(b.Queue(query, args...), targets, func() error {
			read++
			ok, err := headers.meets(w.selector)
			if ok {
				chosen = append(chosen, row)
			}
			return err
		})
	})
	if w.at = row.step; read < limit {
		w.at = step{scan: w.at.scan + 1}
	}
	return chosen, err
}

// meets reports whether the row that was last scanned matches every selector.
// It does not look at the row if all of them are nil.
func (r *messageRow) meets(all ...*selectors.Selector) (bool, error) {
	if !slices.ContainsFunc(all, func(s *selectors.Selector) bool { return s != nil }) {
		return true, nil
	}
	m, err := r.message("")
	return err == nil && !slices.ContainsFunc(all, func(s *selectors.Selector) bool { return !s.Matches(m.Lookup) }), err
}
