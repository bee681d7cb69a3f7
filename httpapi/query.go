package httpapi

import (
	"cmp"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/selectors"
)

// parameter is a query parameter or a header.
type parameter struct {
	name      string
	value     any   // a value of its type; a slice may be repeated, and an int64 or a bool is checked
	low, high int64 // of an int64
	doc       string
}

const defaultPageLimit = 100

var (
	limitParameter    = parameter{name: "limit", value: int64(0), low: 1, high: core.MaxBatch, doc: "The most items on the page. The default is 100."}
	afterParameter    = parameter{name: "after", value: "", doc: "The next of the page before."}
	selectorParameter = parameter{name: "selector", value: "", doc: "Only the messages that match this selector."}
	typedParameter    = parameter{name: "typed", value: false, doc: "Give every number among the properties with its JMS type."}

	pageParameters = []parameter{limitParameter, afterParameter}
)

func parseQuery(raw string, known []parameter) (url.Values, error) {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return nil, core.Errorf(core.Malformed, "the query does not parse (%v); percent-encode each value, as curl --url-query does", err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		i := slices.IndexFunc(known, func(p parameter) bool { return p.name == name })
		if i < 0 {
			return nil, unknownParameter(name, known)
		}
		if err := known[i].check(query[name]); err != nil {
			return nil, err
		}
	}
	return query, nil
}

func unknownParameter(name string, known []parameter) error {
	names := make([]string, len(known))
	for i, p := range known {
		names[i] = p.name
	}
	return core.Errorf(core.Invalid, "unknown query parameter %.100q; this route takes %s", name, cmp.Or(strings.Join(names, ", "), "none"))
}

func (p parameter) check(values []string) error {
	if len(values) > 1 && reflect.TypeOf(p.value).Kind() != reflect.Slice {
		return core.Errorf(core.Invalid, "the query has %s %d times; give it once", p.name, len(values))
	}
	switch text := values[0]; p.value.(type) {
	case int64:
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return core.Errorf(core.Invalid, "%s is %.40q; it must be a whole number from %d to %d", p.name, text, p.low, p.high)
		}
		return core.CheckRange(p.name, n, p.low, p.high)
	case bool:
		if _, err := strconv.ParseBool(text); err != nil {
			return core.Errorf(core.Invalid, "%s is %.40q; it must be true or false", p.name, text)
		}
	}
	return nil
}

// integer returns a checked int64 parameter, or fallback if it was left out.
func (c *call) integer(name string, fallback int64) int64 {
	if !c.query.Has(name) {
		return fallback
	}
	n, _ := strconv.ParseInt(c.query.Get(name), 10, 64)
	return n
}

func (c *call) typed() bool {
	typed, _ := strconv.ParseBool(c.query.Get("typed"))
	return typed
}

func (c *call) page() (after string, limit int, err error) {
	after = c.query.Get("after")
	return after, int(c.integer("limit", defaultPageLimit)), core.CheckField("after", after)
}

// parseSelector returns nil for blank text.
func parseSelector(text string) (*selectors.Selector, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	return selectors.Parse(text)
}

// checkOneOf lets the empty value through, as one that was left out.
func checkOneOf[T ~string](name string, value T, allowed []T) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return core.Errorf(core.Invalid, "%s is %.40q; it must be one of %q", name, value, allowed)
}
