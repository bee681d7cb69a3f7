package pgstore

import (
	"context"
	"encoding/base64"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Correlated returns a page of the stored messages that have a correlation id, in send order, and a cursor
// if more follow. A message is visible if its destination is, or a source that has had it. reserve is as for Browse.
func (s *Messages) Correlated(ctx context.Context, correlationID string, only *core.Visibility, cursor string, limit int, reserve func(messages, bytes int) error) (items []*core.Message, next string, err error) {
	text, _ := base64.RawURLEncoding.DecodeString(cursor) // what follows finds any fault
	after, ok := core.ParseMessageID(string(text))
	if cursor != "" && !ok {
		return nil, "", errNoCursor
	}
	var loads []*load
	var bytes int
	err = s.db.Read(ctx, func(b *pgx.Batch) {
		loads, bytes, next = nil, 0, ""
		var id, last int64
		var size int
		var destination Source
		db.ScanRows(b.Queue(`
			SELECT m.id, m.size, s.id, s.path FROM postern_store.messages m,
				LATERAL (SELECT * FROM postern_store.sources WHERE id = m.destination_id OFFSET 0) s
			WHERE m.correlation_id = $4 AND m.id + 0 > $5 AND (SELECT true FROM (
					SELECT s.id
					UNION ALL SELECT source_id FROM postern_store.deliveries WHERE message_id = m.id
					UNION ALL SELECT source_id FROM postern_store.history WHERE message_id = m.id
				) had, LATERAL (SELECT v.visible FROM postern_store.sources own, fn.visible(own, $1, $2, $3) v WHERE own.id = had.id OFFSET 0) v
				WHERE v.visible LIMIT 1)
			ORDER BY m.id + 0 LIMIT $6`, append(visibilityArguments(only), correlationID, int64(after), limit+1)...),
			[]any{&id, &size, &destination.destinationID, &destination.Path}, func() error {
				if next != "" || len(loads) == limit || (loads != nil && bytes+size > pageBytes) {
					next = nameCursor(core.MessageID(last).String())
					return nil
				}
				loads = append(loads, &load{source: new(destination), ids: []int64{id}, messages: make([]*core.Message, 1)})
				bytes, last = bytes+size, id
				return nil
			})
	})
	if err == nil {
		err = reserve(len(loads), bytes)
	}
	if err != nil {
		return nil, "", err
	}
	s.read(ctx, loads)
	for _, l := range loads {
		if l.err != nil {
			return nil, "", l.err
		} else if l.messages[0] != nil {
			items = append(items, l.messages[0])
		}
	}
	return items, next, nil
}
