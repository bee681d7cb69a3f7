package wire

import (
	"bytes"
	"encoding/base64"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
)

// setBody fills in m's body, and its type if that is empty, from the JSON value
// of a "body" field. A nil value is a missing field.
func setBody(m *core.Message, value jsontext.Value) error {
	absent := value == nil || value.Kind() == 'n'
	if m.BodyType == "" {
		switch {
		case absent:
			m.BodyType = core.BodyNone
		case value.Kind() == '"':
			m.BodyType = core.BodyText
		default:
			m.BodyType = core.BodyObject
		}
	}
	switch m.BodyType {
	case core.BodyNone:
		if !absent {
			return errBodyOfNone
		}
		return nil
	case core.BodyText, core.BodyBytes:
		if value.Kind() != '"' {
			return core.Errorf(core.Invalid, "body must be a string when body_type is %s", m.BodyType)
		}
		text, err := jsontext.AppendUnquote(make([]byte, 0, len(value)), value)
		if m.Body = text; err != nil || m.BodyType == core.BodyText {
			return err
		}
		if m.Body, err = decodeBase64(text); err != nil {
			return core.Errorf(core.Invalid, "body must be standard base64 when body_type is bytes: %v", err)
		}
		return nil
	}
	if value == nil {
		value = jsontext.Value("null")
	}
	return SetRawBody(m, m.BodyType, value)
}

func decodeBase64(text []byte) ([]byte, error) {
	return base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(text, "=\r\n"))
}

var errBodyOfNone = core.Errorf(core.Invalid, "body_type is none, and there is a body; leave one of them out")

// SetRawBody gives m a copy of raw, which is UTF-8 for text, the bytes for
// bytes and JSON for the other types. Only the white space in JSON is changed, and typed items.
func SetRawBody(m *core.Message, bodyType core.BodyType, raw []byte) error {
	switch bodyType {
	case core.BodyNone:
		if len(raw) > 0 {
			return errBodyOfNone
		}
	case core.BodyBytes:
	case core.BodyText:
		if !utf8.Valid(raw) {
			fault := "is not valid UTF-8"
			if core.LooksLikeUTF16(raw) {
				fault = "looks like UTF-16, not UTF-8"
			}
			return core.Errorf(core.Malformed, "the text %s; convert it, or send it as bytes (Content-Type: application/octet-stream)", fault)
		}
	case core.BodyObject, core.BodyMap, core.BodyStream:
		raw = TrimBOM(raw)
		body, err := jsontext.AppendFormat(make([]byte, 0, len(raw)), raw, lenient, jsontext.PreserveRawStrings(true))
		if err != nil {
			return CheckSyntax(raw)
		}
		if m.BodyType, m.Body = bodyType, body; bodyType == core.BodyObject {
			return nil
		}
		return separateItemTypes(m)
	default:
		return core.Errorf(core.Invalid, "body_type is %.40q; it must be none, text, bytes, map, stream or object", bodyType)
	}
	m.BodyType, m.Body = bodyType, bytes.Clone(raw)
	return nil
}

// pieceBytes is a multiple of 3, so that base64 pads only the last piece.
const pieceBytes = 12 << 10

func appendBody(b []byte, m *core.Message, typed bool, spill Spill) []byte {
	if m.BodyType == core.BodyNone {
		return b
	}
	if typed && m.ItemTypes != "" {
		return appendTypedItems(append(b, `,"body":`...), m, spill)
	}
	quote := ""
	if m.BodyType == core.BodyText || m.BodyType == core.BodyBytes {
		quote = `"`
	}
	b = append(append(b, `,"body":`...), quote...)
	var json compactor
	rest := m.Body
	if m.BodyType == core.BodyObject {
		rest = TrimBOM(rest)
	}
	for more := true; more; b, more = spill(b) {
		n := min(len(rest), pieceBytes)
		switch m.BodyType {
		case core.BodyText:
			for n < len(rest) && !utf8.RuneStart(rest[n]) {
				n++
			}
			start := len(b)
			b = appendString(b, rest[:n])
			b = append(b[:start], b[start+1:len(b)-1]...) // without its own quotes
		case core.BodyBytes:
			b = base64.StdEncoding.AppendEncode(b, rest[:n])
		default:
			b = json.append(b, rest[:n])
		}
		if rest = rest[n:]; len(rest) == 0 {
			break
		}
	}
	return append(b, quote...)
}
