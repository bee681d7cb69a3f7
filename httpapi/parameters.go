package httpapi

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/selectors"
)

// polyfillEventID is how event-source-polyfill passes Last-Event-ID.
const polyfillEventID = "lastEventId"

// parseURL reads what admission needs before huma sees the request: the path that the URL
// names, and a query that has only the route's parameters, each as often as it may.
func (c *call) parseURL() (err error) {
	// Names are checked one by one, since %2F can hide a slash in any of them.
	switch c.route.kind {
	case core.Queue:
		c.path, err = c.appendName("queues/", "queue")
	case core.Topic, core.Subscription:
		c.path, err = c.appendName("topics/", "topic")
		if err == nil && c.route.kind == core.Subscription {
			c.path, err = c.appendName(c.path+"/subscriptions/", "subscription")
		}
	}
	if err != nil || c.r.URL.RawQuery == "" || c.route.access.public || c.route.id == "" {
		return err
	}
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return core.Errorf(core.Malformed, "the query does not parse (%v); percent-encode each value, as curl --url-query does", err)
	}
	// A polyfill adds this to the URL that it was first given, so it is the newer.
	if c.route.streams {
		if id := c.query.Get(polyfillEventID); id != "" {
			c.query.Set("last_event_id", id)
		}
		c.query.Del(polyfillEventID)
	}
	known := c.route.parameters
	for _, name := range slices.Sorted(maps.Keys(c.query)) {
		i, values := slices.IndexFunc(known, func(p *huma.Param) bool { return p.Name == name }), c.query[name]
		switch {
		case i < 0:
			return unknownParameter(name, known)
		case known[i].Schema.Type == huma.TypeArray:
		case len(values) > 1:
			return core.Errorf(core.Invalid, "the query has %s %d times; give it once", name, len(values))
		case values[0] == "" && (known[i].Schema.Type == huma.TypeBoolean || known[i].Schema.Format != ""): // huma would take it for absent
			return c.api.schemas().explainParameter(known[i], "")
		case known[i].Schema.Type == huma.TypeInteger:
			values[0] = core.RespellInteger(values[0])
		case known[i].Schema.Format == "date-time":
			values[0] = core.RespellTime(values[0])
		}
	}
	return nil
}

func (c *call) appendName(prefix core.Path, wildcard string) (core.Path, error) {
	name := c.r.PathValue(wildcard)
	return prefix + core.Path(name), core.CheckName(name)
}

func unknownParameter(name string, known []*huma.Param) error {
	names := make([]string, len(known))
	for i, p := range known {
		names[i] = p.Name
	}
	return core.Errorf(core.Invalid, "unknown query parameter %.100q; this route takes %s", name, cmp.Or(strings.Join(names, ", "), "none"))
}

const defaultPageLimit = 100

type pageInput struct {
	Limit int    `query:"limit" minimum:"1" maximum:"1000" doc:"The most items on the page. The default is 100."`
	After string `query:"after" doc:"The next of the page before."`
}

func (p pageInput) checked() (after string, limit int, err error) {
	return p.After, cmp.Or(p.Limit, defaultPageLimit), core.CheckField("after", p.After)
}

// page is one page of a list.
type page[T any] struct {
	Items []T    `json:"items" doc:"Those on this page, in order."`
	Next  string `json:"next,omitempty" doc:"Pass it as after to get the next page. The last page has none."`
}

// parseSelector returns nil for blank text.
func parseSelector(text string) (*selectors.Selector, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	return selectors.Parse(text)
}
