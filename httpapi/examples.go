package httpapi

import (
	"net/http"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern/postern/internal/core"
)

// exampleFile names the file that stands for a body which is not text.
const exampleFile = "x-example-file"

// illustrate gives a request's or a response's body its example. That of a JSON body comes from the
// example tags of its fields, and any other is the text that goes over the wire.
func (p publisher) illustrate(op *huma.Operation, mediaType string, media *huma.MediaType) {
	switch {
	case mediaType == jsonType[0] || mediaType == eventStreamType:
		media.Example = p.example(media.Schema)
	case mediaType == jsonLinesType:
		media.Example = exampleLines(p.example(p.of(message{})).(map[string]any), examplePath(op))
	case op.Tags[0] == tagPlugins:
		media.Example, media.Extensions = nil, map[string]any{exampleFile: "redact.wasm"}
	default:
		media.Example = "two pizzas"
	}
}

func (p publisher) illustrateRequest(op *huma.Operation, mediaType string, media *huma.MediaType) {
	p.illustrate(op, mediaType, media)
	// An example tag would put an intake's secret in the responses too, which never have it.
	if fields, _ := media.Example.(map[string]any); fields["verify"] != nil {
		fields["secret"] = "the secret that GitHub was given"
	}
}

func (p publisher) illustrateResponse(op *huma.Operation, mediaType string, media *huma.MediaType) {
	p.illustrate(op, mediaType, media)
	path := examplePath(op)
	if op.Tags[0] != tagSending { // replies do not come from where the request went
		relocate(media.Example, path)
	}
	live := mediaType == eventStreamType && path.Kind() == core.Topic
	if op.Tags[0] == tagConsuming && !live {
		addReceipts(media.Example)
	}
	if mediaType == eventStreamType {
		// The schema, and so the example, is of one event's data.
		media.Extensions = map[string]any{"x-example-stream": exampleStream(media.Example.(map[string]any), live)}
	}
}

// example builds a value from the examples of its fields. It has the fields that are required or have one.
func (p publisher) example(s *huma.Schema) any {
	if s.Examples != nil {
		return s.Examples[0]
	}
	switch s = p.resolve(s); {
	case s.Examples != nil:
		return s.Examples[0]
	case s.AnyOf != nil:
		return p.example(s.AnyOf[0])
	case s.Enum != nil:
		return s.Enum[0]
	case s.Format == "date-time":
		return "2030-01-31T09:00:00Z"
	case s.Type == huma.TypeArray:
		return []any{p.example(s.Items)}
	case s.Type == huma.TypeObject:
		fields := map[string]any{}
		for name, field := range s.Properties {
			if field.Examples != nil || slices.Contains(s.Required, name) {
				fields[name] = p.example(field)
			}
		}
		return fields
	}
	return map[string]any{huma.TypeString: "", huma.TypeBoolean: false, huma.TypeInteger: 0, huma.TypeNumber: 0}[s.Type]
}

// examplePath is the queue, topic or subscription in an operation's example URL, if it has one.
func examplePath(op *huma.Operation) core.Path {
	pattern := strings.TrimPrefix(kindRoutes[op.Metadata[routeKey].(*route).kind], "/v1/")
	return core.Path(wildcard.ReplaceAllStringFunc(pattern, func(name string) string {
		return pathParameters[strings.Trim(name, "{}")].example
	}))
}

// relocate makes an example, whose type several routes share, speak of one route's path.
func relocate(example any, path core.Path) {
	switch example := example.(type) {
	case []any:
		for _, item := range example {
			relocate(item, path)
		}
	case map[string]any:
		for name, value := range example {
			switch {
			case path == "":
			case name == "source" && path.Kind() != core.Topic:
				example[name] = path
			case name == "destination":
				example[name] = path.Destination()
			default:
				relocate(value, path)
			}
		}
	}
}

// addReceipts is for the examples of messages that come with a lease.
func addReceipts(example any) {
	fields, _ := example.(map[string]any)
	if messages, ok := fields["messages"].([]any); ok {
		addReceipts(messages[0])
	} else if fields["delivery_count"] != nil {
		fields["receipt"] = "AAAAAAAAAAEAAAAAAAAAKkv5Ly0PZ3ri"
	}
}

// exampleLines is an export of two messages.
func exampleLines(message map[string]any, path core.Path) string {
	relocate(message, path)
	message["state"], message["delivery_count"] = core.Ready, 0
	first := string(appendJSON(nil, message))
	message["id"] = "ID:000000000000002b"
	return first + "\n" + string(appendJSON(nil, message)) + "\n"
}

// exampleStream is the start of a stream that has one message.
func exampleStream(message map[string]any, live bool) string {
	var readyID, messageID string
	if live {
		readyID, messageID = "AqpuhUtxfRzsAQAAAAAA", "AqpuhUtxfRzsAQAAkwa7oZefxf2YAwA"
		delete(message, "source")
		delete(message, "delivery_count")
	}
	events := eventWriter{pending: newBuffer()}
	defer events.pending.free()
	events.Ready(readyID)
	text := append(appendEventID(slices.Clone(events.pending.bytes), messageID), "data: "...)
	return string(appendJSON(text, message)) + "\n\n"
}

// exampleProblems has a typical refusal for each status.
var exampleProblems = map[int]error{
	http.StatusBadRequest:            core.Errorf(core.Malformed, "the JSON does not parse on line 1 (byte 1): unexpected EOF"),
	http.StatusUnauthorized:          core.Errorf(core.Unauthenticated, "the key is wrong or has been revoked; check it, or make another with postern key create"),
	http.StatusForbidden:             core.Errorf(core.Forbidden, "shop lacks the scope consume:queues/orders; use a key or token that has it"),
	http.StatusNotFound:              core.Errorf(core.NotFound, "there is no queue queues/ordres; check the name, or create it with PUT /v1/queues/ordres"),
	http.StatusConflict:              core.Errorf(core.InUse, "queues/orders has leased messages, so nothing has been deleted"),
	http.StatusPreconditionFailed:    core.Errorf(core.PreconditionFailed, "queues/orders exists, and If-None-Match says that it must not"),
	http.StatusRequestEntityTooLarge: core.Errorf(core.TooLarge, "the body is over this route's limit of 8 MiB"),
	http.StatusUnsupportedMediaType:  core.Errorf(core.UnsupportedType, `the Content-Encoding "br" is not read; send the body with gzip, or uncompressed`),
	http.StatusUnprocessableEntity:   core.Errorf(core.Invalid, "max is 0; it must be from 1 to 1000"),
	http.StatusTooManyRequests:       core.Errorf(core.QuotaExceeded, "queues/orders has reached its quota of 1000 unfinished messages (max_messages)"),
	http.StatusInternalServerError:   core.Errorf(core.Internal, "the gateway failed; its log has the cause"),
	http.StatusServiceUnavailable:    core.Errorf(core.Unavailable, "the request was cut short; try again"),
}
