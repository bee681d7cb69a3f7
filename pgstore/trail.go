package pgstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/selectors"
)

// maxFailures bounds the failed deliveries in a trail.
const maxFailures = 100

const messageByID = `fn.message_id(m.id) COLLATE "C" = fn.message_id($1)`

// Trail returns a message and what has become of it on each source. A source
// that it was replayed to has a delivery for each time, the oldest first.
func (s *Messages) Trail(ctx context.Context, id core.MessageID) (m *core.Message, trail core.Trail, err error) {
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		m, trail = nil, core.Trail{}
		var row messageRow
		var destination core.Path
		db.ScanRows(b.Queue(`
			SELECT `+headerColumns+`, m.body, d.path, coalesce(fn.message_id(m.copy_of), '') FROM postern_store.messages m,
				LATERAL (SELECT path FROM postern_store.destinations WHERE id = m.destination_id OFFSET 0) d
			WHERE `+messageByID, int64(id)),
			append(row.targets(), &destination, &trail.CopyOf), func() (err error) {
				m, err = row.message(destination)
				return err
			})
		queueDeliveries(b, id, &trail.Deliveries)
		queueFailures(b, id, &trail.Failures)
		queueUnmatched(b, id, &m, &trail)
	})
	if err == nil && m == nil {
		err = id.NotFound()
	}
	return m, trail, err
}

func queueDeliveries(b *pgx.Batch, id core.MessageID, deliveries *[]core.Delivery) {
	var d core.Delivery
	var copied core.Copy
	targets := []any{&d.Source, &d.State, &d.DeliveryCount, (*zeronull.Text)(&d.LastError), (*zeronull.Text)(&d.Consumer),
		(*zeronull.Text)(&copied.ID), (*zeronull.Text)(&copied.Destination)}
	for _, t := range []*time.Time{&d.AvailableAt, &d.FirstDeliveredAt, &d.LastDeliveredAt, &d.LeaseExpiresAt, &d.FinishedAt} {
		targets = append(targets, (*zeronull.Timestamptz)(t))
	}
	db.ScanRows(b.Queue(`
		SELECT s.path, d.state, d.delivery_count, d.last_error, d.consumer, fn.message_id(d.copy_id), d.copy_to,
			d.available_at, d.first_delivered_at, d.last_delivered_at, d.leased_until, d.finished_at
		FROM (
			SELECT source_id, outcome::text AS state, delivery_count, last_error, consumer, copy_id, copy_to,
				available_at, first_delivered_at, last_delivered_at, NULL::timestamptz AS leased_until, finished_at
			FROM postern_store.history WHERE message_id = $1
			UNION ALL
			SELECT source_id, CASE WHEN state IN ('leased', 'dead') THEN state::text WHEN expires_at <= now() THEN 'expired'
				WHEN state = 'ready' OR (state = 'parked' AND available_at <= now()) THEN 'ready' ELSE 'scheduled' END,
				delivery_count, last_error, consumer, NULL, NULL, available_at, first_delivered_at, last_delivered_at, leased_until, NULL
			FROM postern_store.deliveries WHERE message_id = $1
			UNION ALL
			SELECT m.destination_id, r.state, 1, NULL, r.consumer, NULL, NULL,
				coalesce(r.available_ats[array_position(r.message_ids, $1)], r.leased_at), r.leased_at, r.leased_at, r.leased_until, r.finished_at
			FROM postern_store.messages m, LATERAL (
				SELECT 'leased' AS state, consumer, message_ids, available_ats, leased_at, leased_until, NULL::timestamptz AS finished_at
				FROM postern_store.runs WHERE ctid = ANY (ARRAY(
					SELECT run FROM fn.runs_with(m.destination_id, $1) WHERE nonce IN (SELECT nonce FROM fn.run_nonce(m.destination_id, $1))))
				UNION ALL
				SELECT 'acked', consumer, message_ids, available_ats, leased_at, NULL, finished_at FROM postern_store.run_history
				WHERE source_id = m.destination_id AND fn.run_overlaps(first_id, last_id, $1, $1) AND $1 = ANY (message_ids)) r
			WHERE `+messageByID+`
		) d, LATERAL (SELECT path FROM postern_store.sources WHERE id = d.source_id OFFSET 0) s
		ORDER BY s.path, d.finished_at`, int64(id)), targets, func() error {
		if d.Copy = nil; copied.ID != "" {
			d.Copy = new(copied)
		}
		if d.Source.Kind() != core.Topic { // a topic's own source only times its live streams
			*deliveries = append(*deliveries, d)
		}
		return nil
	})
}

func queueFailures(b *pgx.Batch, id core.MessageID, failures *[]core.Failure) {
	var f core.Failure
	db.ScanRows(b.Queue(`
		SELECT s.path, f.failed_at, f.delivery_count, coalesce(f.consumer, ''), f.reason
		FROM (SELECT * FROM postern_store.failures WHERE message_id = $1 ORDER BY failed_at DESC LIMIT $2) f,
			LATERAL (SELECT path FROM postern_store.sources WHERE id = f.source_id OFFSET 0) s
		ORDER BY f.failed_at`, int64(id), maxFailures),
		[]any{&f.Source, &f.FailedAt, &f.DeliveryCount, &f.Consumer, &f.Reason}, func() error {
			*failures = append(*failures, f)
			return nil
		})
}

// queueUnmatched follows the statements that read the message and its deliveries. It blames
// a selector only if that has stood since before the send, and does not match.
func queueUnmatched(b *pgx.Batch, id core.MessageID, m **core.Message, trail *core.Trail) {
	var u core.Unmatched
	var createdLater, selectorStood bool
	db.ScanRows(b.Queue(`
		SELECT s.path, s.selector, coalesce(s.created_at > m.sent_at, false), s.selector_set_at <= m.sent_at AND m.only_source IS NULL
		FROM postern_store.messages m, LATERAL (
			SELECT * FROM postern_store.sources WHERE destination_id = m.destination_id AND id + 0 <> m.destination_id OFFSET 0) s
		WHERE `+messageByID+` ORDER BY s.path`, int64(id)), []any{&u.Source, &u.Selector, &createdLater, &selectorStood}, func() error {
		_, had := slices.BinarySearchFunc(trail.Deliveries, u.Source, func(d core.Delivery, path core.Path) int { return cmp.Compare(d.Source, path) })
		if had || *m == nil {
			return nil
		}
		if u.Reason = "unknown"; createdLater {
			u.Reason = "created_later"
		} else if selector, err := selectors.Parse(u.Selector); err == nil && selectorStood && !selector.Matches((*m).Lookup) {
			u.Reason = "selector"
		}
		trail.Unmatched = append(trail.Unmatched, u)
		return nil
	})
}

// MessageSize returns the bytes of a message's body and properties, or 0 if there is no such message.
func (s *Messages) MessageSize(ctx context.Context, id core.MessageID) (size int, err error) {
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT size FROM postern_store.messages m WHERE `+messageByID, int64(id)), &size)
	})
	return size, err
}
