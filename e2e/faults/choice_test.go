package faults

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/postern/postern/internal/testkit/plugintest"
)

// choice is a selector, a filter plugin or both. A nil one takes every message.
type choice struct {
	selector, filter string
	wants            func(*message) bool
}

// The first selector uses the index, and the other has to scan. Each message is for exactly one of the first three.
var (
	marked           = &choice{"marked = true", "", func(m *message) bool { return m.marked }}
	unmarkedWithY    = &choice{"marked IS NULL", "with-y", func(m *message) bool { return !m.marked && m.endsInY }}
	unmarkedWithoutY = &choice{"marked IS NULL", "without-y", func(m *message) bool { return !m.marked && !m.endsInY }}
	withY            = &choice{"", "with-y", func(m *message) bool { return m.endsInY }}

	choices = []*choice{marked, marked, unmarkedWithY, withY}
)

func (w *workload) uploadFilters() {
	for name, code := range map[string]string{
		"with-y":    plugintest.KeepEndingInY,
		"without-y": strings.Replace(plugintest.KeepEndingInY, "i32.eq", "i32.ne", 1),
	} {
		w.gateways[0].client.Put(w.t, "plugins/"+name, plugintest.Guest(w.t, code), "Content-Type", "application/wasm")
	}
}

func (c *choice) takes(m *message) bool { return c == nil || c.wants(m) }

// addTo completes a receive's request, or a source's settings.
func (c *choice) addTo(fields map[string]any) map[string]any {
	if c != nil && c.selector != "" {
		fields["selector"] = c.selector
	}
	if c != nil && c.filter != "" {
		fields["plugins"] = []map[string]string{{"name": c.filter}}
	}
	return fields
}

// query is the choice as a stream takes it.
func (c *choice) query() string {
	query := url.Values{}
	if c != nil && c.selector != "" {
		query.Set("selector", c.selector)
	}
	if c != nil && c.filter != "" {
		query.Set("plugin", c.filter)
	}
	return query.Encode()
}

func (c *choice) String() string {
	return fmt.Sprintf("selector %q and filter %q", c.selector, c.filter)
}
