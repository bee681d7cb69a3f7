package postern

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/sdk/go/api"
)

// Message is a message to send. Every field is optional.
type Message struct {
	// Body is sent as text if it is a string, as bytes if it is a []byte, and otherwise as JSON.
	Body any
	// BodyType is needed only for api.BodyTypeMap and api.BodyTypeStream.
	BodyType    api.BodyType
	ContentType string
	// Properties are strings, booleans and numbers. An int8, int16, int32,
	// float32 or float64 keeps its JMS type.
	Properties map[string]any
	// Priority is 0 to 9, and 4 if nil.
	Priority      *int
	NonPersistent bool
	// TTL is the destination's default if nil. 0 is for ever.
	TTL *time.Duration
	// ExpiresAt is in place of TTL.
	ExpiresAt time.Time
	Delay     time.Duration
	DeliverAt time.Time

	CorrelationID, ReplyTo, Type, GroupID, DedupID string
	// Origin is the id and the time that the message had before this send.
	Origin *api.Origin
}

// Received is a message that was consumed or browsed.
type Received struct{ api.Message }

// Text returns a text or bytes body as it was sent, and any other as JSON.
func (m *Received) Text() string {
	if text, ok := m.plainText(); ok {
		return string(text)
	}
	return string(m.Bytes())
}

// plainText returns a text body in place, if it has no escapes.
func (m *Received) plainText() ([]byte, bool) {
	if m.BodyType != api.BodyTypeText || len(m.Body) < 2 || m.Body[0] != '"' || bytes.Contains(m.Body, []byte(`\`)) {
		return nil, false
	}
	return m.Body[1 : len(m.Body)-1], true
}

// Bytes is like Text.
func (m *Received) Bytes() []byte {
	if text, ok := m.plainText(); ok {
		return bytes.Clone(text)
	}
	var text string
	var data []byte
	switch {
	case m.BodyType == api.BodyTypeText && m.Decode(&text) == nil:
		return []byte(text)
	case m.BodyType == api.BodyTypeBytes && m.Decode(&data) == nil:
		return data
	}
	return m.Body
}

// Decode is the reverse of setting Message.Body: into points to a value of the type that was sent.
func (m *Received) Decode(into any) error { return json.Unmarshal(m.Body, into) }

// Property returns a string, a bool, an int64 or a float64, or nil if there is no such property.
// With the option Typed, a number may also be an int8, an int16, an int32 or a float32.
func (m *Received) Property(name string) any {
	property, ok := m.Properties[name]
	if !ok {
		return nil
	}
	text, _ := property.MarshalJSON()
	var integer int64
	if json.Unmarshal(text, &integer) == nil {
		return integer
	}
	if text[0] == '{' {
		return typedNumber(text)
	}
	var value any
	_ = json.Unmarshal(text, &value) // it came out of valid JSON
	return value
}

// typedNumber is the reverse of typed.
func typedNumber(text []byte) any {
	var n struct {
		Byte   *int8
		Short  *int16
		Int    *int32
		Long   json.Number
		Float  *float32
		Double float64
	}
	_ = json.Unmarshal(text, &n) // the gateway has checked the ranges
	switch {
	case n.Byte != nil:
		return *n.Byte
	case n.Short != nil:
		return *n.Short
	case n.Int != nil:
		return *n.Int
	case n.Long != "":
		long, _ := n.Long.Int64()
		return long
	case n.Float != nil:
		return *n.Float
	}
	return n.Double
}

func received(messages []api.Message) []*Received {
	all := make([]*Received, len(messages))
	for i := range messages {
		all[i] = &Received{messages[i]}
	}
	return all
}

func encodeAll(messages []Message) ([]api.OutgoingMessage, error) {
	all := make([]api.OutgoingMessage, len(messages))
	for i, m := range messages {
		var err error
		if all[i], err = m.encode(); err != nil {
			return nil, invalid("messages[%d]: %v", i, err)
		}
	}
	return all, nil
}

func marshalAll(messages []Message) ([][]byte, error) {
	all := make([][]byte, len(messages))
	for i := range messages {
		var err error
		if all[i], err = messages[i].marshal(); err != nil {
			return nil, invalid("messages[%d]: %v", i, err)
		}
	}
	return all, nil
}

// marshal adds the body itself, since encoding/json would read it through once more.
func (m Message) marshal() ([]byte, error) {
	out, err := m.encode()
	if err != nil {
		return nil, err
	}
	body := out.Body
	out.Body = nil
	fields, err := marshal(&out)
	if err != nil || body == nil {
		return fields, err
	}
	if fields[1] == '}' {
		return slices.Concat([]byte(`{"body":`), body, fields[1:]), nil
	}
	return slices.Concat([]byte(`{"body":`), body, []byte(","), fields[1:]), nil
}

func (m Message) encode() (out api.OutgoingMessage, err error) {
	if _, ok := m.Body.([]byte); ok && m.BodyType == "" {
		m.BodyType = api.BodyTypeBytes
	}
	out = api.OutgoingMessage{
		BodyType: optional(m.BodyType), ContentType: optional(m.ContentType),
		DelayMs: optional(millis(m.Delay)), DeliverAt: optional(m.DeliverAt), ExpiresAt: optional(m.ExpiresAt), Origin: m.Origin,
		CorrelationID: optional(m.CorrelationID), ReplyTo: optional(m.ReplyTo),
		Type: optional(m.Type), GroupID: optional(m.GroupID), DedupID: optional(m.DedupID),
		Properties: make(api.Properties, len(m.Properties)),
	}
	texts := []string{m.ContentType, m.CorrelationID, m.Type, m.GroupID, m.DedupID}
	if m.Origin != nil && m.Origin.ID != nil {
		texts = append(texts, *m.Origin.ID)
	}
	for _, text := range texts {
		if err := checkText(text); err != nil {
			return out, err
		}
	}
	if m.Priority != nil {
		out.Priority = new(int64(*m.Priority))
	}
	if m.TTL != nil {
		out.TTLMs = new(millis(*m.TTL))
	}
	if m.NonPersistent {
		out.DeliveryMode = new(api.DeliveryModeNonPersistent)
	}
	if m.Body != nil {
		if out.Body, err = encodeValue(m.Body); err != nil {
			return out, fmt.Errorf("body: %w", err)
		}
	}
	for name, value := range m.Properties {
		var property api.PropertyValue
		text, err := encodeValue(typed(value))
		if err == nil {
			err = property.UnmarshalJSON(text)
		}
		if err != nil {
			return out, fmt.Errorf("property %q: %w", name, err)
		}
		out.Properties[name] = property
	}
	return out, nil
}

func encodeValue(value any) ([]byte, error) {
	switch value := value.(type) {
	case string:
		if err := checkText(value); err != nil {
			return nil, err
		}
		return jsontext.AppendQuote(make([]byte, 0, len(value)+2), value)
	case []byte:
		if value == nil {
			return []byte(`""`), nil // not null
		}
	}
	return marshal(value)
}

// checkText refuses what encoding/json would silently alter.
func checkText(text string) error {
	if !utf8.ValidString(text) {
		return fmt.Errorf("%.40q is not UTF-8; convert it, or send it as a []byte body", text)
	}
	return nil
}

// typed names a number's JMS type, without which the float 2 would arrive as an integer.
func typed(value any) any {
	switch value.(type) {
	case int8:
		return map[string]any{"byte": value}
	case int16:
		return map[string]any{"short": value}
	case int32:
		return map[string]any{"int": value}
	case float32:
		return map[string]any{"float": value}
	case float64:
		return map[string]any{"double": value}
	}
	return value
}
