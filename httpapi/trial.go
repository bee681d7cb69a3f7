package httpapi

import (
	"net/http"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

var null = []byte("null")

// asIfSent reads a message that is only tried out, and fills in what a send would.
func (c *call) asIfSent(t core.MessageJSON) (*core.Message, error) {
	if !t.Given() {
		t.RawMessage = emptyObject
	}
	m, err := wire.ParseMessage(t.RawMessage)
	if err != nil {
		return nil, core.At("message", err)
	}
	m.Sender, m.Timestamp = c.caller.Name, time.Now()
	return m, nil
}

type selectorCheck struct {
	Selector string           `json:"selector,omitempty" example:"region = 'eu' AND qty > 1" doc:"A blank one matches every message."`
	Message  core.MessageJSON `json:"message,omitempty" example:"{\"properties\":{\"region\":\"eu\",\"qty\":2}}" doc:"The default is an empty message."`
}

type selectorCheckResult struct {
	Matches bool `json:"matches" example:"true" doc:"Whether a consumer with this selector would get the message."`
}

func (a *api) selectorRoutes() {
	register(a, route{
		id: "checkSelector", method: http.MethodPost, path: "/v1/selectors/check", tag: tagBrowsing, access: toTry,
		summary:   "Try a selector on a message, without sending it",
		largeBody: true,
	}, checkSelector)
}

func checkSelector(c *call, in *body[selectorCheck]) (*body[selectorCheckResult], error) {
	m, err := c.asIfSent(in.Body.Message)
	if err != nil {
		return nil, err
	}
	selector, err := parseSelector(in.Body.Selector)
	if err != nil {
		return nil, err
	}
	return &body[selectorCheckResult]{selectorCheckResult{selector.Matches(m.Lookup)}}, nil
}
