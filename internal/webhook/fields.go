package webhook

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

// FieldPrefix starts the name of each header that holds a field of a message.
const FieldPrefix = "Postern-"

// WriteFields adds a header for each field of a received message, such as Postern-Correlation-Id,
// except the body and the receipt. One that is an object, as properties is, stays JSON.
func WriteFields(h http.Header, m *core.Message) {
	var fields map[string]jsontext.Value
	_ = json.Unmarshal(wire.AppendFrameHeader(nil, m), &fields) // it is our own JSON
	for name, value := range fields {
		text := wire.ASCII(value)
		if unquoted, err := jsontext.AppendUnquote(nil, value); err == nil {
			text = escape(string(unquoted))
		}
		h.Set(FieldPrefix+strings.ReplaceAll(name, "_", "-"), text)
	}
}

// escape percent-encodes what a header cannot carry as it is. Spaces inside are safe, and stay readable.
func escape(text string) string {
	var escaped strings.Builder
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '%' || c == '"' || (c == ' ' && (i == 0 || i == len(text)-1)) {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}

// ContentType returns the header for a message's raw body. It is empty if there is neither a body nor a type.
func ContentType(m *core.Message) string {
	own := m.ContentType
	if strings.ContainsFunc(own, func(r rune) bool { return r < ' ' || r > '~' }) {
		own = ""
	}
	switch m.BodyType {
	case core.BodyNone:
		return own
	case core.BodyText:
		return cmp.Or(own, "text/plain; charset=utf-8")
	case core.BodyBytes:
		return cmp.Or(own, "application/octet-stream")
	}
	return cmp.Or(own, "application/json")
}
