package httpapi

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/core"
)

// warn tells of something that a call has done as asked, and that is unlikely to have been meant.
// It takes "" for nothing, and returns text. A header is the one place that a 204 has too.
func (c *call) warn(text string) string {
	if text != "" {
		c.w.Header().Add(core.WarningHeader, asciiJSON(text))
	}
	return text
}

// asciiJSON returns a JSON string that any client can read from a header.
func asciiJSON(text string) string {
	var quoted []byte
	for _, unit := range utf16.Encode([]rune(string(appendJSON(nil, text)))) {
		if unit <= '~' {
			quoted = append(quoted, byte(unit))
		} else {
			quoted = fmt.Appendf(quoted, `\u%04x`, unit)
		}
	}
	return string(quoted)
}

func (c *call) warnOfSents(sents []core.Sent) {
	if slices.ContainsFunc(sents, func(s core.Sent) bool { return s.ExpiresFirst }) {
		c.warn(core.ExpiresFirstWarning)
	}
}

// warnOfDeadLetters follows the deletion of a destination that sources have as their dead_letter_to.
// It names only those that the caller may browse.
func (a *api) warnOfDeadLetters(c *call, sources []core.Path) {
	if len(sources) == 0 {
		return
	}
	const maxNamed = 5
	var names []string
	for _, source := range sources {
		if visible, _ := a.may(c, auth.Browse, source); visible && len(names) < maxNamed { // the deletion stands, whatever fails here
			names = append(names, string(source))
		}
	}
	if len(names) < len(sources) {
		names = append(names, "other sources")
	}
	c.warn(fmt.Sprintf("%s was the dead_letter_to of %s; dead messages now stay there, until it is created again",
		c.path, strings.Join(names, ", ")))
}
