package core

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// BodyType is the kind of a message's body.
type BodyType string

// The body types of JMS.
const (
	BodyNone   BodyType = "none"
	BodyText   BodyType = "text"
	BodyBytes  BodyType = "bytes"
	BodyMap    BodyType = "map"
	BodyStream BodyType = "stream"
	BodyObject BodyType = "object"
)

// DefaultPriority is the priority of a message that names none.
const DefaultPriority = 4

// MessageID identifies a message. Within one destination, ids rise in send order.
type MessageID int64

// String must agree with fn.message_id.
func (id MessageID) String() string { return string(id.Append(make([]byte, 0, 19))) }

// NotFound is the error for an id that names nothing.
func (id MessageID) NotFound() error {
	return Errorf(NotFound, "there is no message %s; it has been removed, its history_ms has passed, or the id is wrong", id)
}

// Append appends what String returns.
func (id MessageID) Append(b []byte) []byte {
	b = append(b, "ID:"...)
	for shift := 60; shift >= 0; shift -= 4 {
		b = append(b, "0123456789abcdef"[id>>shift&15])
	}
	return b
}

// ParseMessageID reverses String.
func ParseMessageID(text string) (MessageID, bool) {
	n, err := strconv.ParseUint(strings.TrimPrefix(text, "ID:"), 16, 63)
	return MessageID(n), err == nil && MessageID(n).String() == text
}

// Message is a message on its way in, as stored, or as handed out. Its slices
// may be shared between copies, so they are replaced and never changed.
type Message struct {
	Body          []byte // UTF-8 for text, the bytes for bytes, JSON for the rest; compact, unless it is an object from a raw send
	BodyType      BodyType
	ContentType   string
	Properties    []Property
	Priority      int
	NonPersistent bool
	CorrelationID string
	ReplyTo       Path
	Type          string
	GroupID       string
	DedupID       string
	DeliverAt     time.Time
	ExpiresAt     time.Time // from the sender, or else from the time to live
	Origin        Origin
	ItemTypes     string // a letter for each item of a map or stream body, if any named its type; see wire/items.go

	// Read by a send only.
	TTLMillis       *int64 // nil takes the destination's default
	DelayMillis     int64
	CorrelateToSelf bool // an empty CorrelationID becomes the message's own id

	// Set by the gateway.
	ID          MessageID
	Destination Path
	Timestamp   time.Time
	Sender      string
	Traceparent string
	DeadLetter  *DeadLetter

	// Set when it is handed out or browsed.
	Source         Path
	DeliveryCount  int
	Receipt        Receipt
	LeaseExpiresAt time.Time
	LastError      string
	DueAt          time.Time // while it is scheduled
	State          State     // only an export shows it
}

// Origin is the id and the time that a sender gave a message before Postern had it.
type Origin struct {
	ID        string    `json:"id,omitempty" example:"ID:billing-17" doc:"Selectors see it as JMSMessageID."`
	Timestamp time.Time `json:"timestamp,omitzero" doc:"Selectors see it as JMSTimestamp."`
}

// DeadLetter says where a forwarded dead message came from.
type DeadLetter struct {
	ID     string `json:"id" doc:"The id of the message that died."`
	Source Path   `json:"source" doc:"The source where it died."`
	Reason string `json:"reason" doc:"Its last error."`
}

// Property is one of a message's named values.
type Property struct {
	Name  string
	Value any    // string, bool, int64 or float64
	Type  string // "byte", "short", "int" or "float"; empty where Value's own type says it all
}

// DeliveryMode is the name of the message's mode.
func (m *Message) DeliveryMode() string {
	if m.NonPersistent {
		return "non_persistent"
	}
	return "persistent"
}

// Delayed reports whether a message that is being sent may not be due at once.
func (m *Message) Delayed() bool { return m.DelayMillis != 0 || !m.DeliverAt.IsZero() }

// Footprint is about the memory that the message takes.
func (m *Message) Footprint() int {
	bytes := 512 + len(m.Body) + len(m.ContentType) + len(m.CorrelationID) + len(m.Type) + len(m.GroupID) + len(m.DedupID) +
		len(m.Origin.ID) + len(m.ItemTypes)
	for _, p := range m.Properties {
		text, _ := p.Value.(string)
		bytes += 64 + len(p.Name) + len(text)
	}
	return bytes
}

// Lookup returns what a selector sees under a name, or nil.
func (m *Message) Lookup(name string) any {
	switch name {
	case "JMSPriority":
		return int64(m.Priority)
	case "JMSDeliveryMode":
		if m.NonPersistent {
			return "NON_PERSISTENT"
		}
		return "PERSISTENT"
	case "JMSTimestamp":
		return cmp.Or(m.Origin.Timestamp, m.Timestamp).UnixMilli()
	case "JMSMessageID":
		return cmp.Or(m.Origin.ID, m.ID.String())
	case "JMSCorrelationID":
		return unlessEmpty(m.CorrelationID)
	case "JMSType":
		return unlessEmpty(m.Type)
	case "JMSXGroupID":
		return unlessEmpty(m.GroupID)
	case "JMSXUserID":
		return unlessEmpty(m.Sender)
	}
	for i := range m.Properties {
		if m.Properties[i].Name == name {
			return m.Properties[i].Value
		}
	}
	return nil
}

func unlessEmpty(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// Check refuses a message that cannot be sent, and moves a JMSXGroupID property
// to GroupID. It takes the body's agreement with its type for granted.
func (m *Message) Check() error {
	if len(m.Body) > MaxBodyBytes {
		return Errorf(TooLarge, "the body is %d bytes long and the limit is %d; store it elsewhere and send a reference", len(m.Body), MaxBodyBytes)
	}
	if err := m.checkProperties(); err != nil {
		return err
	}
	for _, field := range [...]struct{ name, value string }{
		{"content_type", m.ContentType}, {"correlation_id", m.CorrelationID}, {"type", m.Type},
		{"group_id", m.GroupID}, {"dedup_id", m.DedupID}, {"origin.id", m.Origin.ID},
	} {
		if err := CheckField(field.name, field.value); err != nil {
			return err
		}
	}
	if m.ReplyTo != "" {
		if _, err := ParseDestination(string(m.ReplyTo)); err != nil {
			return At("reply_to", err)
		}
	}
	if m.TTLMillis != nil {
		if err := CheckRange("ttl_ms", *m.TTLMillis, 0, MaxMillis); err != nil {
			return err
		}
	}
	if err := CheckRange("delay_ms", m.DelayMillis, 0, MaxMillis); err != nil {
		return err
	}
	if m.DelayMillis != 0 && !m.DeliverAt.IsZero() {
		return Errorf(Invalid, "delay_ms and deliver_at are both set; give one of them")
	}
	if year := m.DeliverAt.UTC().Year(); year < 1 || year > 9999 {
		return Errorf(Invalid, "deliver_at must lie in the years 1 to 9999")
	}
	return CheckRange("priority", int64(m.Priority), 0, 9)
}

func (m *Message) checkProperties() error {
	if len(m.Properties) > MaxProperties {
		return Errorf(Invalid, "there are more than %d properties; move some to the body", MaxProperties)
	}
	size, group := 0, -1
	for i, p := range m.Properties {
		text, isText := p.Value.(string)
		if size += len(p.Name) + len(text); !isText {
			size += 8
		}
		if size > MaxPropertiesBytes {
			return Errorf(TooLarge, "the properties take more than %d bytes; move some to the body", MaxPropertiesBytes)
		}
		err := checkText("its name", p.Name)
		if err == nil {
			err = checkText("its value", text)
		}
		switch {
		case err != nil:
		case p.Name == "JMSXUserID":
			err = Errorf(Invalid, "the gateway sets it, from the caller's name")
		case p.Name == "JMSXGroupID" && !isText:
			err = Errorf(Invalid, "it must be a string")
		case p.Name == "JMSXGroupID" && m.GroupID != "" && m.GroupID != text:
			err = Errorf(Invalid, "it is another spelling of group_id, and the two differ")
		case p.Name == "JMSXGroupID":
			m.GroupID, group = text, i
		case strings.HasPrefix(p.Name, "JMS") && !strings.HasPrefix(p.Name, "JMSX"):
			err = Errorf(Invalid, "names that start with JMS are reserved; use the message's own field, or another name")
		}
		if err != nil {
			return At(fmt.Sprintf("property %.100q", p.Name), err)
		}
	}
	if group >= 0 {
		m.Properties = append(m.Properties[:group:group], m.Properties[group+1:]...)
	}
	return nil
}
