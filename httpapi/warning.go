package httpapi

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/webhook"
	"github.com/postern/postern/internal/wire"
)

// warn tells of something that a call has done as asked, and that is unlikely to have been meant.
// It takes "" for nothing, and returns text. A header is the one place that a 204 has too.
func (c *call) warn(text string) string {
	if text != "" {
		c.w.Header().Add(core.WarningHeader, wire.ASCII(appendJSON(nil, text)))
	}
	return text
}

// warnOfUnreadHeaders tells a sender of headers that look like fields of a message, and are not read as such.
func (c *call) warnOfUnreadHeaders() {
	_, raw := c.route.reads.(rawBody)
	for name := range c.r.Header {
		switch {
		case raw && strings.HasPrefix(name, webhook.FieldPrefix) && name != wire.PropertiesHeader:
			c.warn(fmt.Sprintf("the header %.100s is not read; a raw send takes the message's fields in its query", name))
		case !raw && (strings.HasPrefix(name, webhook.FieldPrefix) || name == "Ce-Type"):
			c.warn(fmt.Sprintf("the header %.100s is not read; put it in each message, or post the body alone to /messages", name))
		default:
			continue
		}
		return
	}
}

// warnOfUnreadFields tells the caller of an intake who has taken it for a raw send.
func (c *call) warnOfUnreadFields(intake *core.Intake) {
	unread := func(header string) bool {
		return c.r.Header[header] != nil && !slices.ContainsFunc(intake.Headers, func(kept string) bool { return strings.EqualFold(kept, header) })
	}
	if c.r.URL.RawQuery != "" || unread(wire.PropertiesHeader) || unread("Idempotency-Key") {
		c.warn("an intake reads no query, Postern-Properties or Idempotency-Key; to set a message's fields, post to /messages with a key")
	}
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
