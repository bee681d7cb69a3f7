package wire

import (
	"bytes"
	"cmp"

	"github.com/postern/postern/internal/core"
)

// AppendFrameHeader appends the header of a plugin's frame: the message's JSON
// without its body and receipt.
func AppendFrameHeader(b []byte, m *core.Message) []byte {
	return append(appendHeaders(b, m, false), '}')
}

// ApplyFrame returns m as a transform's frame changes it, checked as a send is.
// The result shares no memory with header or body.
func ApplyFrame(m *core.Message, header, body []byte) (*core.Message, error) {
	out := *m
	out.ItemTypes = ""
	if len(header) > 0 {
		names := 0
		err := scan(header, func(s *scanner) error {
			return s.object("the frame's header", func(name string) error {
				if names++; names > core.MaxProperties {
					return core.Errorf(core.Invalid, "the frame's header has more than %d fields", core.MaxProperties)
				}
				return applyField(s, name, &out)
			})
		})
		if err != nil {
			return nil, err
		}
	}
	if err := SetRawBody(&out, cmp.Or(out.BodyType, m.BodyType), body); err != nil {
		return nil, err
	}
	keepTypes(out.Properties, m.Properties)
	if out.BodyType == m.BodyType && bytes.Equal(out.Body, PlainBody(m)) {
		out.Body, out.ItemTypes = m.Body, m.ItemTypes
	}
	return &out, out.Check()
}

func applyField(s *scanner, name string, m *core.Message) error {
	switch name {
	case "body_type":
		m.BodyType = ""
	case "content_type":
		m.ContentType = ""
	case "type":
		m.Type = ""
	case "properties":
		m.Properties = nil
	default:
		return s.decoder.SkipValue()
	}
	if s.null() {
		return nil
	}
	return fields[name](s, name, m)
}

// keepTypes restores the JMS types, which a frame does not show, of the
// properties that a transform left as they were.
func keepTypes(after, before []core.Property) {
	for _, old := range before {
		if old.Type == "" {
			continue
		}
		for i, p := range after {
			if p.Type == "" && p.Name == old.Name && p.Value == old.Value {
				after[i].Type = old.Type
			}
		}
	}
}
