package httpapi

import (
	"github.com/postern/postern/internal/core"
)

// The two headers are described in words. As parameters they would change the signatures of generated clients.
const preconditionDoc = "With the header If-None-Match: * it only creates, and with If-Match: * it only changes."

// readPrecondition reads the conditions of a PUT. The API gives out no entity tags, so none can match.
func (c *call) readPrecondition() error {
	match := c.r.Header.Get("If-Match")
	if match != "" && match != "*" {
		return core.Errorf(core.PreconditionFailed, "If-Match names an entity tag, and this route has none; use If-Match: * to change only what exists")
	}
	c.precondition = core.Precondition{MustExist: match == "*", MustBeNew: c.r.Header.Get("If-None-Match") == "*"}
	return nil
}
