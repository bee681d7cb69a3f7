package pgstore

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

// columnParameters is where messageColumns.arguments go in a call to enqueue.
const columnParameters = `$1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19`

// messageColumns is messages as enqueue takes them, one array a column.
type messageColumns struct {
	bytes      int
	to         []int32
	bodies     [][]byte
	bodyTypes  []string
	priorities []int16
	persistent []bool

	ttls, delays                    sparse[int64]
	deliverAts                      sparse[time.Time]
	properties, propertyTypes, keys sparse[string]
	contentTypes, correlationIDs    sparse[string]
	replyTos, types, groupIDs       sparse[string]
	dedupIDs, senders, traceparents sparse[string]
}

// sparse is a column that ends at its last value, so that one which no message
// uses costs nothing.
type sparse[T any] []*T

func (s *sparse[T]) set(row int, value T) {
	*s = append(append(*s, make([]*T, row-len(*s))...), &value)
}

func setText(s *sparse[string], row int, text string) {
	if text != "" {
		s.set(row, text)
	}
}

// add appends a message for the destination at an index of the admission.
func (c *messageColumns) add(destination int, m *core.Message) {
	row := len(c.to)
	c.bytes += len(m.Body)
	c.to = append(c.to, int32(destination+1))
	if m.Body == nil {
		c.bodies = append(c.bodies, []byte{}) // nil would be NULL
	} else {
		c.bodies = append(c.bodies, m.Body)
	}
	c.bodyTypes = append(c.bodyTypes, string(m.BodyType))
	c.priorities = append(c.priorities, int16(m.Priority))
	c.persistent = append(c.persistent, !m.NonPersistent)
	if m.TTLMillis != nil {
		c.ttls.set(row, *m.TTLMillis)
	}
	if m.DelayMillis != 0 {
		c.delays.set(row, m.DelayMillis)
	}
	if !m.DeliverAt.IsZero() {
		c.deliverAts.set(row, m.DeliverAt)
	}
	if len(m.Properties) > 0 {
		properties := wire.AppendProperties(nil, m.Properties, false)
		c.bytes += len(properties)
		c.properties.set(row, string(properties))
		setText(&c.propertyTypes, row, propertyTypes(m.Properties))
	}
	if m.CorrelationID != "" || m.CorrelateToSelf {
		c.correlationIDs.set(row, m.CorrelationID)
	}
	setText(&c.keys, row, messageKeys(m))
	setText(&c.contentTypes, row, m.ContentType)
	setText(&c.replyTos, row, string(m.ReplyTo))
	setText(&c.types, row, m.Type)
	setText(&c.groupIDs, row, m.GroupID)
	setText(&c.dedupIDs, row, m.DedupID)
	setText(&c.senders, row, m.Sender)
	setText(&c.traceparents, row, m.Traceparent)
}

func (c *messageColumns) arguments() []any {
	return []any{
		c.to, c.bodies, c.bodyTypes, c.priorities, c.persistent, c.ttls, c.delays, c.deliverAts,
		c.properties, c.propertyTypes, c.keys, c.contentTypes, c.correlationIDs, c.replyTos, c.types,
		c.groupIDs, c.dedupIDs, c.senders, c.traceparents,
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

// messageKeys returns postern_store.message_keys as an array literal, or nothing.
func messageKeys(m *core.Message) string {
	var literal []byte
	add := func(name string, value any) {
		literal = strconv.AppendInt(append(literal, ','), indexKey(name, value), 10)
	}
	for _, p := range m.Properties {
		add(p.Name, p.Value)
	}
	for _, header := range [...]string{"JMSCorrelationID", "JMSType", "JMSXGroupID"} {
		if value := m.Lookup(header); value != nil {
			add(header, value)
		}
	}
	if literal == nil {
		return ""
	}
	return "{" + string(literal[1:]) + "}"
}
