package webhook

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/core"
)

// In CloudEvents' binary mode each attribute is a header. As a property, it has this prefix instead.
const attributeHeader, attributeProperty = "Ce-", "ce_"

// CloudEventHeaders returns the names of the headers that ReadCloudEvent reads, in order.
func CloudEventHeaders(h http.Header) (names []string) {
	for name := range h {
		if strings.HasPrefix(name, attributeHeader) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// ReadCloudEvent adds the attributes of an event in binary mode to m. A type that m has already stays.
func ReadCloudEvent(m *core.Message, h http.Header) error {
	for _, name := range CloudEventHeaders(h) {
		property := core.HeaderProperty(name)
		if len(h[name]) > 1 || slices.ContainsFunc(m.Properties, func(p core.Property) bool { return p.Name == property }) {
			return core.Errorf(core.Invalid, "the property %.100s is given twice, by the header %.100s and by another; give it once", property, name)
		}
		value := h[name][0]
		if unquoted, err := strconv.Unquote(value); err == nil && value[0] == '"' { // as early versions of the binding wrote it
			value = unquoted
		}
		// The official SDKs encode nothing, so a % that starts no escape is itself.
		if decoded, err := url.PathUnescape(value); err == nil && core.CheckField("", decoded) == nil && !isURI(property) {
			value = decoded
		}
		if m.Properties = append(m.Properties, core.Property{Name: property, Value: value}); name == "Ce-Type" {
			m.Type = cmp.Or(m.Type, value)
		}
	}
	return nil
}

// isURI reports whether a property has escapes of its own, so that it would be another URI without them.
func isURI(property string) bool { return property == "ce_source" || property == "ce_dataschema" }

var attributeName = regexp.MustCompile(`^[a-z0-9]+$`)

// WriteCloudEvent adds the headers of binary mode. The attributes that m came with stand before those that Postern would give it.
func WriteCloudEvent(h http.Header, m *core.Message, id string) {
	attributes := map[string]string{"specversion": "1.0", "id": id, "source": (&url.URL{Path: "/" + string(m.Destination)}).String(), "type": cmp.Or(m.Type, "postern.message")}
	if !slices.ContainsFunc(m.Properties, func(p core.Property) bool { return p.Name == "ce_specversion" }) {
		attributes["time"] = cmp.Or(m.Origin.Timestamp, m.Timestamp).UTC().Format(time.RFC3339Nano)
	}
	for _, p := range m.Properties {
		// The content type has a header of its own, and the binding forbids a second.
		if name, ok := strings.CutPrefix(p.Name, attributeProperty); ok && attributeName.MatchString(name) && name != "datacontenttype" {
			attributes[name] = fmt.Sprint(p.Value)
		}
	}
	for name, value := range attributes {
		if value = escape(value); isURI(attributeProperty + name) {
			value = strings.NewReplacer("%25", "%", " ", "%20").Replace(value)
		}
		h.Set(attributeHeader+name, value)
	}
}
