package pgstore

import (
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

// headerColumns are the columns of a message m that messageRow scans, up to the
// body. A query adds m.body, or NULL::bytea if it has no use for it.
const headerColumns = `m.id, m.sent_at, m.deliver_at, m.expires_at, m.priority, NOT m.persistent, m.body_type,
	m.content_type, m.correlation_id, m.reply_to, m.type, m.group_id, m.dedup_id, m.sender, m.traceparent,
	m.origin_id, m.origin_at, m.item_types, m.dead_letter, m.properties, m.property_types`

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
		(*zeronull.Text)(&m.Origin.ID), (*zeronull.Timestamptz)(&m.Origin.Timestamp), (*zeronull.Text)(&m.ItemTypes),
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
