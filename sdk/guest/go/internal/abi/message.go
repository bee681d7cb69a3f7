package abi

import (
	"encoding/binary"
	"encoding/json"
	"maps"
	"reflect"
	"time"
)

// A Message is one frame, taken apart.
type Message struct {
	// Body is UTF-8 for the body type text, the bytes for bytes, empty for none, and JSON for the rest.
	Body []byte

	encoded        []byte
	header, before *Header
}

// A Header is a message without its body. A transform may change the first four fields.
type Header struct {
	BodyType    string `json:"body_type"`
	ContentType string `json:"content_type"`
	Type        string `json:"type"`
	// Properties is never nil. Its numbers are [json.Number], so none is rounded.
	Properties map[string]any `json:"properties"`

	ID            string    `json:"id"`
	Destination   string    `json:"destination"`
	Source        string    `json:"source"`
	Timestamp     time.Time `json:"timestamp"`
	ExpiresAt     time.Time `json:"expires_at"`
	Priority      int       `json:"priority"`
	DeliveryMode  string    `json:"delivery_mode"`
	DeliveryCount int       `json:"delivery_count"`
	Redelivered   bool      `json:"redelivered"`
	CorrelationID string    `json:"correlation_id"`
	ReplyTo       string    `json:"reply_to"`
	GroupID       string    `json:"group_id"`
	Sender        string    `json:"sender"`
	Traceparent   string    `json:"traceparent"`
}

// Header returns the rest of the message. It is decoded on the first call, so a plugin that reads only the body does not pay for it.
func (m *Message) Header() *Header {
	if m.header == nil {
		m.header = &Header{Properties: map[string]any{}}
		if m.encoded != nil { // a test's literal has no header
			if err := decoder(m.encoded).Decode(m.header); err != nil {
				panic(err) // the host or NewMessage wrote it
			}
		}
		before := *m.header
		before.Properties = maps.Clone(before.Properties)
		m.before = &before
	}
	return m.header
}

// NewMessage passes header through JSON, so that a plugin sees the types that the host would give it.
func NewMessage(header Header, body []byte) *Message {
	if header.Properties == nil {
		header.Properties = map[string]any{}
	}
	encoded, err := json.Marshal(header)
	if err != nil {
		panic(err)
	}
	return &Message{encoded: encoded, Body: body}
}

// ParseFrame returns the message in a frame that the host wrote.
func ParseFrame(frame []byte) *Message {
	body := 4 + binary.LittleEndian.Uint32(frame)
	return &Message{encoded: frame[4:body], Body: frame[body:]}
}

// AppendFrame appends m's body under a header that names only what was changed.
func AppendFrame(out []byte, m *Message) ([]byte, error) {
	changed := map[string]any{}
	if now, was := m.header, m.before; now != nil {
		if now.BodyType != was.BodyType {
			changed["body_type"] = now.BodyType
		}
		if now.ContentType != was.ContentType {
			changed["content_type"] = now.ContentType
		}
		if now.Type != was.Type {
			changed["type"] = now.Type
		}
		if !reflect.DeepEqual(now.Properties, was.Properties) {
			changed["properties"] = now.Properties
		}
	}
	header, err := json.Marshal(changed)
	if err != nil {
		return nil, err
	}
	out = binary.LittleEndian.AppendUint32(out, uint32(len(header)))
	return append(append(out, header...), m.Body...), nil
}
