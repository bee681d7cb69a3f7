package wire

import (
	"bytes"
	"fmt"
	"unicode/utf16"

	"github.com/postern/postern/internal/core"
)

// compactor drops the white space between the tokens of valid JSON. Unlike a library's, it
// works piece by piece, so that a large body is never in memory twice.
type compactor struct{ inString, escaped bool }

func (c *compactor) append(b, piece []byte) []byte {
	start := 0
	for i, char := range piece {
		switch {
		case c.escaped:
			c.escaped = false
		case char == '"':
			c.inString = !c.inString
		case c.inString:
			c.escaped = char == '\\'
		case char <= ' ':
			b, start = append(b, piece[start:i]...), i+1
		}
	}
	return append(b, piece[start:]...)
}

// PlainBody returns m's body as plugins see it. A raw send stores JSON as it was written, and this makes it compact.
func PlainBody(m *core.Message) []byte {
	if m.BodyType != core.BodyObject {
		return m.Body
	}
	body := TrimBOM(m.Body)
	if !bytes.ContainsAny(body, " \t\r\n") {
		return body
	}
	return new(compactor).append(make([]byte, 0, len(body)), body)
}

// ASCII returns JSON with escapes for all that is not ASCII, so that any client can read it from a header.
func ASCII(json []byte) string {
	var escaped []byte
	for _, unit := range utf16.Encode([]rune(string(json))) {
		if unit <= '~' {
			escaped = append(escaped, byte(unit))
		} else {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return string(escaped)
}
