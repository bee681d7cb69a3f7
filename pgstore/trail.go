package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Trail returns a message and what has become of it on each source. A source
// that it was replayed to has an entry for each time, the oldest first.
func (s *Messages) Trail(ctx context.Context, id core.MessageID) (m *core.Message, deliveries []core.Delivery, err error) {
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		m, deliveries = nil, []core.Delivery{}
		var row messageRow
		var destination core.Path
		db.ScanRows(b.Queue(`
			SELECT `+headerColumns+`, m.body, d.path FROM postern_store.messages m,
				LATERAL (SELECT path FROM postern_store.destinations WHERE id = m.destination_id OFFSET 0) d
			WHERE fn.message_id(m.id) COLLATE "C" = $1`, id.String()),
			append(row.targets(), &destination), func() (err error) {
				m, err = row.message(destination)
				return err
			})
		var d core.Delivery
		db.ScanRows(b.Queue(`
			SELECT s.path, d.state, d.delivery_count, d.last_error FROM (
				SELECT source_id, outcome::text AS state, delivery_count, last_error, finished_at
				FROM postern_store.history WHERE message_id = $1
				UNION ALL
				SELECT source_id, CASE WHEN state IN ('leased', 'dead') THEN state::text WHEN expires_at <= now() THEN 'expired'
					WHEN state = 'ready' OR (state = 'parked' AND available_at <= now()) THEN 'ready' ELSE 'scheduled' END,
					delivery_count, last_error, NULL
				FROM postern_store.deliveries WHERE message_id = $1
				UNION ALL
				SELECT m.destination_id, r.state, 1, NULL, r.finished_at FROM postern_store.messages m, LATERAL (
					SELECT 'leased' AS state, NULL::timestamptz AS finished_at FROM fn.run_nonce(m.destination_id, $1)
					UNION ALL
					SELECT 'acked', finished_at FROM fn.run_acks(m.destination_id, $1)) r
				WHERE fn.message_id(m.id) COLLATE "C" = fn.message_id($1)
			) d, LATERAL (SELECT path FROM postern_store.sources WHERE id = d.source_id OFFSET 0) s
			ORDER BY s.path, d.finished_at`, int64(id)),
			[]any{&d.Source, &d.State, &d.DeliveryCount, (*zeronull.Text)(&d.LastError)}, func() error {
				if d.Source.Kind() != core.Topic { // a topic's own source only times its live streams
					deliveries = append(deliveries, d)
				}
				return nil
			})
	})
	if err == nil && m == nil {
		err = id.NotFound()
	}
	return m, deliveries, err
}

// MessageSize returns the bytes of a message's body and properties, or 0 if there is no such message.
func (s *Messages) MessageSize(ctx context.Context, id core.MessageID) (size int, err error) {
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT size FROM postern_store.messages WHERE fn.message_id(id) COLLATE "C" = $1`, id.String()), &size)
	})
	return size, err
}
