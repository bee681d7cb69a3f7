package httpapi

import (
	"cmp"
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
	tagConnections   = "Connections"
	tagBrowsing      = "Looking"
	tagRepair        = "Mending"
	tagOperating     = "Operating"
	tagSchedules     = "Schedules"
	tagIntakes       = "Intakes"
	tagPush          = "Push"
	tagPlugins       = "Plugins"
	tagHealth        = "Health"
)

// Generators name classes after the tags, so a tag can only be shown under another name.
var tags = []*huma.Tag{
	{Name: tagQueues, Description: "Each message sent to a queue goes to one consumer."},
	{Name: tagTopics, Description: "Each message sent to a topic goes to every subscription that exists at the time."},
	{Name: tagSubscriptions, Description: "A subscription keeps a topic's messages, and is consumed exactly like a queue."},
	{Name: tagSending, Description: "A 2xx means committed. Nothing is created by sending."},
	{Name: tagConsuming, Description: "By polling, by long polling or as Server-Sent Events."},
	{Name: tagSettling, Description: "What a consumer does with a receipt."},
	{Name: tagConnections, Description: "A connection is a row that a client keeps alive. When it ends, its messages go to others at once."},
	{Name: tagBrowsing, Description: "Nothing here consumes or changes a message.", Extensions: map[string]any{displayName: "Browsing"}},
	{Name: tagRepair, Description: "Redriving dead letters, moving, purging and replaying.", Extensions: map[string]any{displayName: "Repair"}},
	{Name: tagOperating, Description: "Settings files, exports and imports, and the audit trail."},
	{Name: tagSchedules, Description: "Each tick of a schedule sends exactly one message, however many gateways run."},
	{Name: tagIntakes, Description: "URLs at which GitHub, Stripe and others deliver their webhooks, with a signature in place of a key."},
	{Name: tagPush, Description: "The gateways call a service for each message, signed as Standard Webhooks specifies."},
	{Name: tagPlugins, Description: "WebAssembly filters and transforms, run for consumers."},
	{Name: tagHealth, Description: "For load balancers and supervisors."},
}

const displayName = "x-displayName"

func newDocument() *huma.OpenAPI {
	return &huma.OpenAPI{
		Info: &huma.Info{
			Title:   "Postern",
			Version: "1",
			Description: "Queues, topics and durable subscriptions over HTTP and Server-Sent Events, kept in PostgreSQL. " +
				"Errors are RFC 9457 problem documents with a stable code. Unknown fields and query parameters are refused by name. " +
				"An optional field that is null counts as left out. A limit on the length of text counts its bytes in UTF-8, except in names.",
		},
		Servers: []*huma.Server{{URL: "/", Description: "The gateway that serves this document. One that has just been started is at http://localhost:7470."}},
		Tags:    tags,
		Components: &huma.Components{
			Schemas: newRegistry(), SecuritySchemes: securitySchemes, Responses: map[string]*huma.Response{},
		},
	}
}

var pathParameters = map[string]struct{ doc, example string }{
	"queue":        {"The queue's name.", "orders"},
	"topic":        {"The topic's name.", "prices"},
	"subscription": {"The subscription's name.", "audit"},
}

var wildcard = regexp.MustCompile(`{(\w+)}`)

const routeKey = "route"

// operation is the route as huma.Register takes it.
func (r *route) operation() huma.Operation {
	op := huma.Operation{
		OperationID: r.id, Method: r.method, Path: r.path, Tags: []string{r.tag},
		Summary: r.summary, Description: r.description, Security: r.access.security(),
		DefaultStatus: r.status, Responses: map[string]*huma.Response{}, Metadata: map[string]any{routeKey: r},
		MaxBodyBytes: -1, // the call has its own limits
	}
	for _, match := range wildcard.FindAllStringSubmatch(kindRoutes[r.kind], -1) {
		about := pathParameters[match[1]]
		op.Parameters = append(op.Parameters, &huma.Param{
			Name: match[1], In: "path", Required: true, Description: about.doc, Example: about.example, Schema: &huma.Schema{Type: huma.TypeString},
		})
	}
	return op
}

var parameterOrder = map[string]int{"path": 1, "query": 2, "header": 3}

// The problems that any route with a caller can give, and any with a body.
var (
	commonProblems = []core.Code{core.Malformed, core.Unauthenticated, core.Forbidden, core.NotFound, core.Invalid, core.Internal, core.Unavailable}
	bodyProblems   = []core.Code{core.TooLarge, core.UnsupportedType}
)

// complete adds to op what huma should describe and not handle, and notes op's query parameters.
func (r *route) complete(op *huma.Operation, schemas registry) {
	if r.access.ticket {
		op.Parameters = append(op.Parameters, &huma.Param{
			Name: ticketParameter, In: "query", Schema: schemas.of(""),
			Description: "Stands in for the Authorization header. POST /v1/tickets gives a URL that has it.",
		})
	}
	slices.SortStableFunc(op.Parameters, func(a, b *huma.Param) int { return cmp.Compare(parameterOrder[a.In], parameterOrder[b.In]) })
	r.parameters = slices.DeleteFunc(slices.Clone(op.Parameters), func(p *huma.Param) bool { return p.In != "query" })

	switch request := r.reads.(type) {
	case nil:
	case rawBody:
		op.RequestBody = &huma.RequestBody{Content: content(string(request), &huma.Schema{Type: huma.TypeString, Format: "binary"})}
	default:
		op.RequestBody = &huma.RequestBody{Content: content(jsonType[0], schemas.of(request))}
	}

	codes := r.problems
	if !r.access.public {
		codes = slices.Concat(codes, commonProblems)
	}
	if op.RequestBody != nil || r.streams {
		codes = slices.Concat(codes, bodyProblems)
	}
	delete(op.Responses, "default")
	for _, code := range codes {
		status := strconv.Itoa(problemKinds[code].status)
		op.Responses[status] = &huma.Response{Ref: problemPrefix + status}
	}
}

const problemPrefix = "#/components/responses/Problem"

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
	response.Content[problemType[0]].Example = problemOf(exampleProblems[status])
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		response.Headers = map[string]*huma.Param{"Retry-After": {Description: "Seconds to wait.", Schema: schemas.of(int64(0))}}
	}
	return response
}

func content(mediaType string, schema *huma.Schema) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{mediaType: {Schema: schema}}
}
