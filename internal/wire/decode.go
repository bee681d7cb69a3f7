package wire

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
)

// The Parse functions return checked messages that share no memory with data.

// ParseMessage reads one message as a sender writes it.
func ParseMessage(data []byte) (m *core.Message, err error) {
	err = scan(TrimBOM(data), func(s *scanner) (err error) {
		m, err = s.message()
		return err
	})
	return m, err
}

var errNoMessages = core.Errorf(core.Invalid, "messages must hold at least one message")

func (s *scanner) messages() (messages []*core.Message, err error) {
	err = s.array("messages", func() error {
		m, err := s.message()
		messages = append(messages, m)
		return err
	})
	if err == nil && len(messages) == 0 {
		err = errNoMessages
	}
	return messages, err
}

func (s *scanner) message() (m *core.Message, err error) {
	m = &core.Message{Priority: core.DefaultPriority}
	body, err := s.messageFields(m, nil)
	if err == nil {
		err = setBody(m, body)
	}
	if err == nil {
		err = m.Check()
	}
	return m, err
}

// messageFields reads all of a message but its body, which it returns. further, unless it is nil, knows more fields than a sender's.
func (s *scanner) messageFields(m *core.Message, further func(name string) fieldReader) (body jsontext.Value, err error) {
	err = s.object("a message", func(name string) (err error) {
		if name == "body" {
			body, err = s.value()
			return err
		}
		read := fields[name]
		if read == nil && further != nil {
			read = further(name)
		}
		if read == nil {
			return unknownField(name, "body, "+strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		if s.null() {
			return nil
		}
		return read(s, name, m)
	})
	if err == nil && m.TTLMillis != nil && !m.ExpiresAt.IsZero() {
		err = core.Errorf(core.Invalid, "ttl_ms and expires_at are both set; give one of them")
	}
	return body, err
}

type fieldReader func(s *scanner, name string, m *core.Message) error

var fields = map[string]fieldReader{
	"body_type":      textField(func(m *core.Message, v string) error { m.BodyType = core.BodyType(v); return nil }),
	"content_type":   textField(func(m *core.Message, v string) error { m.ContentType = v; return nil }),
	"correlation_id": textField(func(m *core.Message, v string) error { m.CorrelationID = v; return nil }),
	"reply_to":       textField(func(m *core.Message, v string) error { m.ReplyTo = core.Path(v); return nil }),
	"type":           textField(func(m *core.Message, v string) error { m.Type = v; return nil }),
	"group_id":       textField(func(m *core.Message, v string) error { m.GroupID = v; return nil }),
	"dedup_id":       textField(func(m *core.Message, v string) error { m.DedupID = v; return nil }),
	"delivery_mode":  textField(setDeliveryMode),
	"deliver_at":     textField(setDeliverAt),
	"priority":       integerField(func(m *core.Message, v int64) { m.Priority = int(v) }),
	"ttl_ms":         integerField(func(m *core.Message, v int64) { m.TTLMillis = &v }),
	"delay_ms":       integerField(func(m *core.Message, v int64) { m.DelayMillis = v }),
	"expires_at": func(s *scanner, name string, m *core.Message) (err error) {
		m.ExpiresAt, err = s.epochTime(name)
		return err
	},
	"origin": readOrigin,
	"properties": func(s *scanner, _ string, m *core.Message) (err error) {
		m.Properties, err = s.properties()
		return err
	},
}

func textField(set func(*core.Message, string) error) fieldReader {
	return func(s *scanner, name string, m *core.Message) error {
		text, err := s.text(name)
		if err != nil {
			return err
		}
		return set(m, text)
	}
}

func integerField(set func(*core.Message, int64)) fieldReader {
	return func(s *scanner, name string, m *core.Message) error {
		n, err := s.integer(name)
		set(m, n)
		return err
	}
}

func setDeliveryMode(m *core.Message, mode string) error {
	if m.NonPersistent = mode == "non_persistent"; !m.NonPersistent && mode != "persistent" {
		return core.Errorf(core.Invalid, `delivery_mode is %.40q; it must be "persistent" or "non_persistent"`, mode)
	}
	return nil
}

func setDeliverAt(m *core.Message, text string) (err error) {
	m.DeliverAt, err = parseTime("deliver_at", text)
	return err
}

func parseTime(what, text string) (time.Time, error) {
	t, err := core.ParseTime(text)
	if err != nil {
		return t, core.Errorf(core.Invalid, "%s is %.60q; write %s", what, text, core.TimeForm)
	}
	return t, nil
}

// epochTime reads a time that JMS counts in milliseconds since 1970, as precisely as PostgreSQL keeps it.
func (s *scanner) epochTime(what string) (time.Time, error) {
	text, err := s.text(what)
	if err != nil {
		return time.Time{}, err
	}
	t, err := parseTime(what, text)
	if year := t.UTC().Year(); err == nil && (year < 1970 || year > 9999) {
		err = core.Errorf(core.Invalid, "%s must lie in the years 1970 to 9999", what)
	}
	return t.Truncate(time.Microsecond), err
}

func readOrigin(s *scanner, what string, m *core.Message) error {
	return s.object(what, func(name string) (err error) {
		switch {
		case name != "id" && name != "timestamp":
			err = core.At(what, unknownField(name, "id, timestamp"))
		case s.null():
		case name == "id":
			m.Origin.ID, err = s.text("origin.id")
		default:
			m.Origin.Timestamp, err = s.epochTime("origin.timestamp")
		}
		return err
	})
}
