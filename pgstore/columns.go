package pgstore

import (
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

// messageColumns is the twin of fn.message_columns.
type messageColumns struct {
	bodies            []byte
	bodyStarts, sizes []int32
	keys              []int64
	keyStarts         []int32

	bodyTypes, senders usual[string]
	priorities         usual[int16]
	persistent         usual[bool]

	ttls, delays                 sparse[int64]
	deliverAts                   sparse[time.Time]
	properties, propertyTypes    sparseText
	contentTypes, correlationIDs sparseText
	replyTos, types, groupIDs    sparseText
	dedupIDs, traceparents       sparseText
	originIDs, itemTypes         sparseText
	originAts, expiresAts        sparse[time.Time]

	scratch []byte
}

// sparse is a column that ends at its last value, so that one which no message
// uses costs nothing.
type sparse[T any] []*T

func (s *sparse[T]) set(row int, value T) {
	*s = append(append(*s, make([]*T, row-len(*s))...), &value)
}

// usual is a sparse column in which NULL stands for the first row's value.
type usual[T comparable] struct{ sparse[T] }

func (u *usual[T]) set(row int, value T) {
	if row == 0 || value != *u.sparse[0] {
		u.sparse.set(row, value)
	}
}

// sparseText is a sparse column that pgx encodes without reflection.
type sparseText pgtype.FlatArray[pgtype.Text]

func (s *sparseText) set(row int, text string) {
	*s = append(append(*s, make([]pgtype.Text, row-len(*s))...), pgtype.Text{String: text, Valid: true})
}

func (s sparseText) array() pgtype.FlatArray[pgtype.Text] { return pgtype.FlatArray[pgtype.Text](s) }

func (s *sparseText) setUnlessEmpty(row int, text string) {
	if text != "" {
		s.set(row, text)
	}
}

func (c *messageColumns) grow(rows, bytes int) {
	c.bodies, c.bodyStarts, c.sizes = make([]byte, 0, bytes), make([]int32, 0, rows), make([]int32, 0, rows)
}

func (c *messageColumns) add(m *core.Message) {
	row := len(c.sizes)
	c.bodyStarts, c.sizes = append(c.bodyStarts, int32(len(c.bodies)+1)), append(c.sizes, int32(len(m.Body)))
	c.bodies = append(c.bodies, m.Body...)
	c.bodyTypes.set(row, string(m.BodyType))
	c.senders.set(row, m.Sender)
	c.priorities.set(row, int16(m.Priority))
	c.persistent.set(row, !m.NonPersistent)
	if m.TTLMillis != nil {
		c.ttls.set(row, *m.TTLMillis)
	}
	if m.DelayMillis != 0 {
		c.delays.set(row, m.DelayMillis)
	}
	if !m.DeliverAt.IsZero() {
		c.deliverAts.set(row, m.DeliverAt)
	}
	if !m.ExpiresAt.IsZero() {
		c.expiresAts.set(row, m.ExpiresAt)
	}
	if !m.Origin.Timestamp.IsZero() {
		c.originAts.set(row, m.Origin.Timestamp)
	}
	if len(m.Properties) > 0 {
		c.scratch = wire.AppendProperties(c.scratch[:0], m.Properties, false)
		c.sizes[row] += int32(len(c.scratch))
		c.properties.set(row, string(c.scratch))
		c.propertyTypes.setUnlessEmpty(row, propertyTypes(m.Properties))
	}
	if m.CorrelationID != "" || m.CorrelateToSelf {
		c.correlationIDs.set(row, m.CorrelationID)
	}
	c.addKeys(row, m)
	c.contentTypes.setUnlessEmpty(row, m.ContentType)
	c.replyTos.setUnlessEmpty(row, string(m.ReplyTo))
	c.types.setUnlessEmpty(row, m.Type)
	c.groupIDs.setUnlessEmpty(row, m.GroupID)
	c.dedupIDs.setUnlessEmpty(row, m.DedupID)
	c.traceparents.setUnlessEmpty(row, m.Traceparent)
	c.originIDs.setUnlessEmpty(row, m.Origin.ID)
	c.itemTypes.setUnlessEmpty(row, m.ItemTypes)
}

// messageColumnsFirst is for a statement whose arguments begin with those of a messageColumns.
const messageColumnsFirst = `ROW($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25)::fn.message_columns`

func (c *messageColumns) arguments() []any {
	return []any{
		c.bodies, c.bodyStarts, c.sizes, c.bodyTypes.sparse, c.senders.sparse, c.priorities.sparse, c.persistent.sparse,
		c.ttls, c.delays, c.deliverAts, c.properties.array(), c.propertyTypes.array(), c.keys, c.keyStarts,
		c.contentTypes.array(), c.correlationIDs.array(), c.replyTos.array(), c.types.array(), c.groupIDs.array(), c.dedupIDs.array(),
		c.traceparents.array(), c.originIDs.array(), c.itemTypes.array(), c.originAts, c.expiresAts,
	}
}

func propertyTypes(properties []core.Property) string {
	var types map[string]string
	for _, p := range properties {
		if p.Type != "" {
			if types == nil {
				types = map[string]string{}
			}
			types[p.Name] = p.Type
		}
	}
	if types == nil {
		return ""
	}
	text, _ := json.Marshal(types) // a map of strings cannot fail
	return string(text)
}

// addKeys adds what fn.message_keys gives for a message. Like a sparse column, keyStarts ends at the last message that has any.
func (c *messageColumns) addKeys(row int, m *core.Message) {
	start := len(c.keys)
	for _, p := range m.Properties {
		c.keys = append(c.keys, indexKey(p.Name, p.Value))
	}
	for _, header := range [...]string{"JMSCorrelationID", "JMSType", "JMSXGroupID"} {
		if value := m.Lookup(header); value != nil {
			c.keys = append(c.keys, indexKey(header, value))
		}
	}
	if len(c.keys) == start {
		return
	}
	for len(c.keyStarts) <= row {
		c.keyStarts = append(c.keyStarts, int32(start+1))
	}
	c.keyStarts = append(c.keyStarts, int32(len(c.keys)+1))
}
