package pgstore

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

// headerColumns are the columns of a message m that messageRow scans, up to the
// body. A query adds m.body, or NULL::bytea if it has no use for it.
const headerColumns = `m.id, m.sent_at, m.deliver_at, m.expires_at, m.priority, NOT m.persistent, m.body_type,
	m.content_type, m.correlation_id, m.reply_to, m.type, m.group_id, m.dedup_id, m.sender, m.traceparent,
	m.dead_letter, m.properties, m.property_types`

// messageRow receives headerColumns and the body, row after row.
type messageRow struct {
	m                                     core.Message
	deadLetter, properties, propertyTypes []byte
}

func (r *messageRow) targets() []any {
	m := &r.m
	return []any{
		(*int64)(&m.ID), &m.Timestamp, (*zeronull.Timestamptz)(&m.DeliverAt), (*zeronull.Timestamptz)(&m.ExpiresAt),
		&m.Priority, &m.NonPersistent, (*string)(&m.BodyType),
		(*zeronull.Text)(&m.ContentType), (*zeronull.Text)(&m.CorrelationID), (*zeronull.Text)(&m.ReplyTo),
		(*zeronull.Text)(&m.Type), (*zeronull.Text)(&m.GroupID), (*zeronull.Text)(&m.DedupID),
		(*zeronull.Text)(&m.Sender), (*zeronull.Text)(&m.Traceparent),
		&r.deadLetter, &r.properties, &r.propertyTypes, &m.Body,
	}
}

// message returns a copy of the row that was last scanned.
func (r *messageRow) message(destination core.Path) (*core.Message, error) {
	m := r.m
	m.Destination = destination
	var err error
	if r.properties != nil {
		m.Properties, err = wire.ParseProperties(r.properties)
	}
	if err == nil && r.propertyTypes != nil {
		var types map[string]string
		err = json.Unmarshal(r.propertyTypes, &types)
		for i, p := range m.Properties {
			m.Properties[i].Type = types[p.Name]
		}
	}
	if err == nil && r.deadLetter != nil {
		err = json.Unmarshal(r.deadLetter, &m.DeadLetter)
	}
	if err != nil {
		return nil, fmt.Errorf("stored message %s is damaged: %v", m.ID, err) //nolint:errorlint // not the caller's fault, so it must lose its code
	}
	return &m, nil
}

// Load returns messages of a source's destination, in the order of ids, with nil
// for any that has been removed. The caller may change them.
func (s *Store) Load(ctx context.Context, source *Source, ids []int64) ([]*core.Message, error) {
	messages := s.recent.get(ids)
	var missing []int64
	var slots []int
	for i, m := range messages {
		if m == nil {
			missing, slots = append(missing, ids[i]), append(slots, i)
		}
	}
	if missing == nil {
		return messages, nil
	}
	var n int
	var row messageRow
	err := s.read(ctx, func(b *pgx.Batch) {
		scanRows(b.Queue(`
			SELECT `+headerColumns+`, m.body, u.n FROM unnest($2::bigint[]) WITH ORDINALITY u (id, n),
				LATERAL (SELECT * FROM postern_store.messages WHERE destination_id = $1 AND id = u.id OFFSET 0) m`,
			source.destinationID, missing), append(row.targets(), &n), func() (err error) {
			messages[slots[n-1]], err = row.message(source.Path.Destination())
			return err
		})
	})
	return messages, err
}
