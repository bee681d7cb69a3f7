package pgstore

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
)

// Trail returns a message and what has become of it on each source. A source
// that it was replayed to has an entry for each time, the oldest first.
func (s *Store) Trail(ctx context.Context, id core.MessageID) (m *core.Message, deliveries []core.Delivery, err error) {
	err = s.read(ctx, func(b *pgx.Batch) {
		m, deliveries = nil, []core.Delivery{}
		var row messageRow
		var destination core.Path
		scanRows(b.Queue(`
			SELECT `+headerColumns+`, m.body, d.path FROM postern_store.messages m,
				LATERAL (SELECT path FROM postern_store.destinations WHERE id = m.destination_id OFFSET 0) d
			WHERE postern_store.message_id(m.id) COLLATE "C" = $1`, id.String()),
			append(row.targets(), &destination), func() (err error) {
				m, err = row.message(destination)
				return err
			})
		var d core.Delivery
		scanRows(b.Queue(`
			SELECT s.path, d.state, d.delivery_count, d.last_error FROM (
				SELECT source_id, outcome::text AS state, delivery_count, last_error, finished_at
				FROM postern_store.history WHERE message_id = $1
				UNION ALL
				SELECT source_id, CASE WHEN state IN ('leased', 'dead') THEN state::text WHEN expires_at <= now() THEN 'expired'
					WHEN state = 'ready' OR (state = 'parked' AND available_at <= now()) THEN 'ready' ELSE 'scheduled' END,
					delivery_count, last_error, NULL
				FROM postern_store.deliveries WHERE message_id = $1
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

// DeleteMessage removes a message from every source and from history.
func (s *Store) DeleteMessage(ctx context.Context, id core.MessageID) error {
	var status string
	err := s.write(ctx, flushed, func(b *pgx.Batch) {
		scanRow(b.Queue(`SELECT postern_store.delete_message($1)`, int64(id)), &status)
	})
	switch {
	case err != nil:
		return err
	case status == "missing":
		return id.NotFound()
	case status == "busy":
		return core.Errorf(core.Conflict, "an open database transaction has acked %s; try again when that has ended", id)
	}
	return nil
}
