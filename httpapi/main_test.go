package httpapi_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/postern/postern/httpapi"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// start runs a gateway that has queues/q, topics/t and its subscription s, and
// holds every response to the OpenAPI document.
func start(t *testing.T) *apitest.Gateway {
	t.Helper()
	g := apitest.Start(t, pgtest.Database(t))
	g.Inspect = conforms
	for _, path := range []string{"queues/q", "topics/t", "topics/t/subscriptions/s"} {
		g.Put(t, path, nil)
	}
	return g
}

type specContent map[string]struct {
	Schema  *specSchema
	Example json.RawMessage
}

type specResponse struct {
	Ref     string `json:"$ref"`
	Content specContent
}

type specOperation struct {
	OperationID string
	Parameters  []struct {
		Name, In, Description string
		Required              bool
		Schema                *specSchema
	}
	RequestBody *struct{ Content specContent }
	Responses   map[string]specResponse
}

type document struct {
	Paths      map[string]map[string]*specOperation
	Components struct {
		Responses map[string]specResponse
		Schemas   map[string]*specSchema
	}

	routes     http.ServeMux
	validators map[string]*jsonschema.Schema
}

var spec = sync.OnceValue(func() *document {
	text := must(httpapi.Spec())
	d := &document{validators: map[string]*jsonschema.Schema{}}
	if err := json.Unmarshal(text, d); err != nil {
		panic(err)
	}
	for path, methods := range d.Paths {
		for method := range methods {
			d.routes.Handle(strings.ToUpper(method)+" "+path, http.NotFoundHandler())
		}
	}
	// Closing every object makes a field that the document lacks a failure.
	tree := must(jsonschema.UnmarshalJSON(bytes.NewReader(text))).(map[string]any)
	for _, schema := range tree["components"].(map[string]any)["schemas"].(map[string]any) {
		if schema := schema.(map[string]any); schema["properties"] != nil {
			schema["additionalProperties"] = false
		}
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	if err := compiler.AddResource("urn:spec", tree); err != nil {
		panic(err)
	}
	for name := range d.Components.Schemas {
		d.validators[schemaRef+name] = must(compiler.Compile("urn:spec" + schemaRef + name))
	}
	return d
})

const schemaRef = "#/components/schemas/"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func validate(ref string, text []byte) error {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return err
	}
	return spec().validators[ref].Validate(value)
}

func conforms(t testing.TB, r *apitest.Response) {
	t.Helper()
	if r.Header.Get("X-Content-Type-Options") != "nosniff" {
		t.Errorf("%s: nosniff is missing", r)
	}
	_, pattern := spec().routes.Handler(r.Request)
	method, path, found := strings.Cut(pattern, " ")
	if !found || r.Request.Method == http.MethodHead {
		return
	}
	if err := spec().Paths[path][strings.ToLower(method)].describes(r); err != nil {
		t.Errorf("%s: %.2000v", r, err)
	}
}

func (op *specOperation) describes(r *apitest.Response) error {
	response, ok := op.Responses[strconv.Itoa(r.Status)]
	if response.Ref != "" {
		response = spec().Components.Responses[strings.TrimPrefix(response.Ref, "#/components/responses/")]
	}
	if ok && response.Content == nil && len(r.Body) == 0 {
		return nil
	}
	content, ok := response.Content[r.Header.Get("Content-Type")]
	if _, anything := response.Content["*/*"]; anything {
		return nil
	} else if !ok {
		return errors.New("the document has no such response")
	}
	if r.Header.Get("Content-Type") == "application/x-ndjson" {
		var faults []error
		for line := range bytes.Lines(r.Body) {
			faults = append(faults, validate("#/components/schemas/Message", regexp.MustCompile(`,"state":"\w+"`).ReplaceAll(line, nil)))
		}
		return errors.Join(faults...)
	}
	if length := r.Header.Get("Content-Length"); length != strconv.Itoa(len(r.Body)) {
		return fmt.Errorf("its Content-Length is %q", length)
	}
	return validate(content.Schema.Ref, r.Body)
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.500s, want %.500s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// field returns the JSON of one field of a response.
func field(t testing.TB, r *apitest.Response, name string) string {
	t.Helper()
	return string(apitest.Decode[map[string]json.RawMessage](t, r.Body)[name])
}

const takeAll = `{"max": 1000, "ack_mode": "at_most_once"}`
