package wire

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"math"

	"github.com/postern/postern/internal/core"
)

// maxEscapedText is the longest text that is sure to fit a request as a JSON string, where a byte can take six.
const maxEscapedText = 5 << 20

// AppendExported appends a line of an export: the message with its types, its state, and
// its body's exact bytes if "body" cannot give them.
func AppendExported(b []byte, m *core.Message, spill Spill) []byte {
	b = appendText(appendHeaders(b, m, true), `,"state":`, string(m.State))
	long := m.BodyType == core.BodyText && len(m.Body) > maxEscapedText
	if !long {
		b = appendBody(b, m, true, spill)
	}
	if long || len(PlainBody(m)) != len(m.Body) {
		b = append(base64.StdEncoding.AppendEncode(append(b, `,"exact_body":"`...), m.Body), '"')
	}
	return append(b, "}\n"...)
}

// ParseExported reads such a line.
func ParseExported(line []byte) (m *core.Message, err error) {
	m = &core.Message{Priority: core.DefaultPriority}
	var exact []byte
	err = scan(line, func(s *scanner) error {
		body, err := s.messageFields(m, func(name string) fieldReader {
			if name == "exact_body" {
				return textField(func(_ *core.Message, text string) (err error) {
					if exact, err = decodeBase64([]byte(text)); err != nil {
						return core.Errorf(core.Invalid, "exact_body must be standard base64: %v", err)
					}
					return nil
				})
			}
			return exportedFields[name]
		})
		switch {
		case err != nil:
			return err
		case body == nil && exact != nil:
			return SetRawBody(m, m.BodyType, exact)
		}
		return setBody(m, body)
	})
	if err != nil {
		return nil, err
	}
	if m.ID == 0 || m.Timestamp.IsZero() {
		return nil, core.Errorf(core.Invalid, `it has no "id" or no "timestamp", by which a repeat is known, so it is not from an export; use a send for new messages`)
	}
	// If they differ in more than white space, somebody has edited the body.
	if exact != nil && m.BodyType == core.BodyObject && CheckSyntax(TrimBOM(exact)) == nil && bytes.Equal(PlainBody(&core.Message{BodyType: m.BodyType, Body: exact}), m.Body) {
		m.Body = exact
	}
	return m, m.Check()
}

func skipField(s *scanner, _ string, _ *core.Message) error {
	_, err := s.value()
	return err
}

// exportedFields are those that an export has beside a sender's.
var exportedFields = map[string]fieldReader{
	"destination": skipField, "source": skipField, "sender": skipField, "redelivered": skipField, "lease_expires_at": skipField,
	"id": textField(func(m *core.Message, v string) error {
		var ok bool
		if m.ID, ok = core.ParseMessageID(v); !ok {
			return core.Errorf(core.Invalid, "id is %.60q; an id looks like %s", v, core.MessageID(42))
		}
		return nil
	}),
	"timestamp":   textField(func(m *core.Message, v string) (err error) { m.Timestamp, err = parseTime("timestamp", v); return err }),
	"traceparent": textField(func(m *core.Message, v string) error { m.Traceparent = v; return nil }),
	"last_error":  textField(func(m *core.Message, v string) error { m.LastError = core.CleanText(v); return nil }),
	"state": textField(func(m *core.Message, v string) error {
		if m.State = core.State(v); m.State != core.Ready && m.State != core.Scheduled && m.State != core.Leased && m.State != core.Dead {
			return core.Errorf(core.Invalid, "state is %.40q; it must be ready, scheduled, leased or dead", v)
		}
		return nil
	}),
	"due_at": func(s *scanner, name string, m *core.Message) (err error) {
		m.DueAt, err = s.epochTime(name)
		return err
	},
	"delivery_count": func(s *scanner, name string, m *core.Message) error {
		n, err := s.integerIn(name, 0, math.MaxInt32/2)
		m.DeliveryCount = int(n)
		return err
	},
	"dead_letter": func(s *scanner, name string, m *core.Message) error {
		var d core.DeadLetter
		if err := s.record(name, &d); err != nil {
			return err
		}
		_, err := core.ParsePath(string(d.Source))
		d.Reason, m.DeadLetter = core.CleanText(d.Reason), &d
		return core.At(name, cmp.Or(err, core.CheckField("id", d.ID)))
	},
}
