package webhook

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

// Message makes a checked message of a call to an intake. It shares no memory with body.
func Message(intake *core.Intake, h http.Header, body []byte) (*core.Message, error) {
	m := &core.Message{Priority: core.DefaultPriority, Sender: "intake:" + intake.Name}
	contentType := h.Get("Content-Type")
	if mediaType, _ := wire.MediaType(contentType); intake.Verify == core.GitHub && mediaType == wire.FormType {
		if form, err := url.ParseQuery(string(body)); err == nil && len(form) == 1 && len(form["payload"]) == 1 {
			contentType, body = "application/json", []byte(form.Get("payload"))
		}
	}
	// The sender could do nothing about a refusal, so a body that is not what it claims to be is kept as bytes.
	if wire.SetContent(m, contentType, body) != nil {
		_ = wire.SetRawBody(m, core.BodyBytes, body) // takes anything
	}
	m.ContentType = contentType

	if err := ReadCloudEvent(m, h); err != nil {
		return nil, err
	}
	for _, name := range intake.Headers {
		property := core.HeaderProperty(name)
		if values := h.Values(name); values != nil && !slices.ContainsFunc(m.Properties, func(p core.Property) bool { return p.Name == property }) {
			m.Properties = append(m.Properties, core.Property{Name: property, Value: strings.Join(values, ", ")})
		}
	}
	switch intake.Verify {
	case core.GitHub:
		m.Type, m.DedupID = h.Get("X-Github-Event"), h.Get("X-Github-Delivery")
	case core.Stripe:
		m.Type, m.DedupID = typeAndID(m)
	case core.Standard:
		eventType, _ := typeAndID(m)
		m.Type, m.DedupID = cmp.Or(eventType, m.Type), h.Get("Webhook-Id")
	case core.Unsigned:
	}
	return m, m.Check()
}

// typeAndID returns those members of a JSON body that are strings.
func typeAndID(m *core.Message) (eventType, id string) {
	var event struct {
		Type any `json:"type"`
		ID   any `json:"id"`
	}
	_ = json.Unmarshal(wire.TrimBOM(m.Body), &event, jsontext.AllowDuplicateNames(true)) // any other body has neither
	eventType, _ = event.Type.(string)
	id, _ = event.ID.(string)
	return eventType, id
}
