package pgstore

import (
	"encoding/json"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

// messageColumns is the twin of fn.message_columns.
type messageColumns struct {
	bodies     [][]byte
	bodyTypes  []string
	sizes      []int32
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

func (c *messageColumns) grow(rows int) {
	c.bodies, c.bodyTypes, c.sizes = make([][]byte, 0, rows), make([]string, 0, rows), make([]int32, 0, rows)
	c.priorities, c.persistent = make([]int16, 0, rows), make([]bool, 0, rows)
}

func (c *messageColumns) add(m *core.Message) {
	row := len(c.bodies)
	c.sizes = append(c.sizes, int32(len(m.Body)))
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
		c.sizes[row] += int32(len(properties))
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
		c.bodies, c.bodyTypes, c.sizes, c.priorities, c.persistent, c.ttls, c.delays, c.deliverAts,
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

// messageKeys returns fn.message_keys as an array literal, or nothing.
func messageKeys(m *core.Message) string {
	keys := make([]int64, 0, 8)
	for _, p := range m.Properties {
		keys = append(keys, indexKey(p.Name, p.Value))
	}
	for _, header := range [...]string{"JMSCorrelationID", "JMSType", "JMSXGroupID"} {
		if value := m.Lookup(header); value != nil {
			keys = append(keys, indexKey(header, value))
		}
	}
	if len(keys) == 0 {
		return ""
	}
	return arrayLiteral(keys)
}
