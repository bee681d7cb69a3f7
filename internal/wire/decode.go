package wire

import (
	"maps"
	"slices"
	"strings"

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

func (s *scanner) message() (*core.Message, error) {
	m := &core.Message{Priority: core.DefaultPriority}
	var body jsontext.Value
	err := s.object("a message", func(name string) (err error) {
		if name == "body" {
			body, err = s.value()
			return err
		}
		read, ok := fields[name]
		if !ok {
			return unknownField(name, "body, "+strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		if s.null() {
			return nil
		}
		return read(s, name, m)
	})
	if err == nil {
		err = setBody(m, body)
	}
	if err == nil {
		err = m.Check()
	}
	return m, err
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
	if m.DeliverAt, err = core.ParseTime(text); err != nil {
		return core.Errorf(core.Invalid, "deliver_at is %.60q; write %s", text, core.TimeForm)
	}
	return nil
}
