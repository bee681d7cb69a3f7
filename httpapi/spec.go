package httpapi

import (
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern/postern/internal/core"
)

const (
	tagQueues        = "Queues"
	tagTopics        = "Topics"
	tagSubscriptions = "Subscriptions"
	tagSending       = "Sending"
	tagConsuming     = "Consuming"
	tagSettling      = "Settling"
	tagLooking       = "Looking"
	tagMending       = "Mending"
	tagPush          = "Push"
	tagPlugins       = "Plugins"
	tagHealth        = "Health"
)

var tags = []*huma.Tag{
	{Name: tagQueues, Description: "Each message sent to a queue goes to one consumer."},
	{Name: tagTopics, Description: "Each message sent to a topic goes to every subscription that exists at the time."},
	{Name: tagSubscriptions, Description: "A subscription keeps a topic's messages, and is consumed exactly like a queue."},
	{Name: tagSending, Description: "A 2xx means committed. Nothing is created by sending."},
	{Name: tagConsuming, Description: "By polling, by long polling or as Server-Sent Events."},
	{Name: tagSettling, Description: "What a consumer does with a receipt."},
	{Name: tagLooking, Description: "Nothing here consumes or changes a message."},
	{Name: tagMending, Description: "For when something has gone wrong."},
	{Name: tagPush, Description: "The gateways call a service for each message, signed as Standard Webhooks specifies."},
	{Name: tagPlugins, Description: "WebAssembly filters and transforms, run for consumers."},
	{Name: tagHealth, Description: "For load balancers and supervisors."},
}

var wildcards = map[string]struct{ doc, example string }{
	"queue":        {"The queue's name.", "orders"},
	"topic":        {"The topic's name.", "prices"},
	"subscription": {"The subscription's name.", "audit"},
	"name":         {"The plugin's name.", "redact"},
	"id":           {"The message's id.", "ID:000000000000002a"},
}

var wildcard = regexp.MustCompile(`{(\w+)}`)

// The problems that any route under /v1 can give, and any with a body.
var (
	commonProblems = []core.Code{core.Malformed, core.Unauthenticated, core.Forbidden, core.NotFound, core.Invalid, core.Internal, core.Unavailable}
	bodyProblems   = []core.Code{core.TooLarge, core.UnsupportedType}
)

// Spec returns the OpenAPI document of every route, as /openapi.json serves it.
func Spec() ([]byte, error) { return marshalSpec(newAPI(Config{}).spec()) }

func marshalSpec(spec *huma.OpenAPI) ([]byte, error) {
	text, err := json.MarshalIndent(spec, "", "  ")
	return append(text, '\n'), err
}

func (a *api) spec() *huma.OpenAPI {
	schemas := newRegistry()
	spec := &huma.OpenAPI{
		OpenAPI: "3.1.0",
		Info: &huma.Info{
			Title:   "Postern",
			Version: "1",
			Description: "Queues, topics and durable subscriptions over HTTP and Server-Sent Events, kept in PostgreSQL. " +
				"Errors are RFC 9457 problem documents with a stable code. Unknown fields and query parameters are refused by name.",
		},
		Tags:       tags,
		Components: &huma.Components{Schemas: schemas, SecuritySchemes: securitySchemes, Responses: map[string]*huma.Response{}},
	}
	for _, op := range a.operations {
		if op.id == "" {
			continue
		}
		described := op.describe(schemas)
		for _, code := range op.allProblems() {
			status := problemKinds[code].status
			name := "Problem" + strconv.Itoa(status)
			spec.Components.Responses[name] = problemResponse(schemas, status)
			described.Responses[strconv.Itoa(status)] = &huma.Response{Ref: "#/components/responses/" + name}
		}
		spec.AddOperation(described)
	}
	return spec
}

func (op *operation) allProblems() []core.Code {
	codes := op.problems
	if op.rule != nil {
		codes = slices.Concat(codes, commonProblems)
	}
	if op.request != nil || slices.ContainsFunc(op.query, func(p parameter) bool { return p.name == pluginParameter.name }) {
		codes = slices.Concat(codes, bodyProblems)
	}
	return codes
}

func (op *operation) describe(schemas registry) *huma.Operation {
	described := &huma.Operation{
		OperationID: op.id, Method: op.method, Path: op.path, Tags: []string{op.tag},
		Summary: op.summary, Description: op.description, Security: op.security(),
		RequestBody: describeRequest(schemas, op.request),
		Responses:   map[string]*huma.Response{},
	}
	for _, match := range wildcard.FindAllStringSubmatch(op.path, -1) {
		about := wildcards[match[1]]
		described.Parameters = append(described.Parameters, &huma.Param{
			Name: match[1], In: "path", Required: true, Description: about.doc, Example: about.example, Schema: schemas.of(""),
		})
	}
	for _, p := range op.query {
		described.Parameters = append(described.Parameters, p.describe(schemas, "query"))
	}
	for _, p := range op.headers {
		described.Parameters = append(described.Parameters, p.describe(schemas, "header"))
	}
	for status, body := range op.answers {
		response := &huma.Response{Description: http.StatusText(status)}
		switch body.(type) {
		case nil:
		case eventStream:
			response.Content = content("text/event-stream", schemas.of(body))
		default:
			response.Content = content(jsonType[0], schemas.of(body))
		}
		described.Responses[strconv.Itoa(status)] = response
	}
	return described
}

func (p parameter) describe(schemas registry, in string) *huma.Param {
	schema := schemas.of(p.value)
	if p.high != 0 {
		schema.Minimum, schema.Maximum = new(float64(p.low)), new(float64(p.high))
	}
	described := &huma.Param{Name: p.name, In: in, Description: p.doc, Schema: schema}
	if p.name == lastEventIDParameter.name {
		// Generators would give it the same field name as the header.
		described.Extensions = map[string]any{"x-go-name": "LastEventIDQuery"}
	}
	return described
}

func describeRequest(schemas registry, request any) *huma.RequestBody {
	switch request := request.(type) {
	case nil:
		return nil
	case rawBody:
		return &huma.RequestBody{Content: content(string(request), &huma.Schema{Type: huma.TypeString, Format: "binary"})}
	}
	schema := schemas.of(request)
	schemas.refuseUnknown(schema)
	return &huma.RequestBody{Required: len(schemas.resolve(schema).Required) > 0, Content: content(jsonType[0], schema)}
}

func problemResponse(schemas registry, status int) *huma.Response {
	var codes []string
	for _, code := range slices.Sorted(maps.Keys(problemKinds)) {
		if problemKinds[code].status == status {
			codes = append(codes, string(code))
		}
	}
	response := &huma.Response{
		Description: "A problem with the code " + strings.Join(codes, " or ") + ".",
		Content:     content(problemType[0], schemas.of(problem{})),
	}
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		response.Headers = map[string]*huma.Param{"Retry-After": {Description: "Seconds to wait.", Schema: schemas.of(int64(0))}}
	}
	return response
}

func content(mediaType string, schema *huma.Schema) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{mediaType: {Schema: schema}}
}
