package httpapi_test

import (
	"bytes"
	"log/slog"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/postern/postern/httpapi"
	"github.com/postern/postern/internal/apidocs"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/telemetry"
	"github.com/postern/postern/internal/testkit/apitest"
)

func TestDocumentsAreServed(t *testing.T) {
	t.Parallel()
	g := start(t)
	equal(t, "/openapi.json", string(g.Get(t, "/openapi.json").Body), string(must(httpapi.Spec())))
	equal(t, "the policy of /docs", g.Get(t, "/docs").Header.Get("Content-Security-Policy"), apidocs.Policy)
	for name := range apidocs.Assets() {
		if len(g.Get(t, "/docs/"+name).Body) == 0 {
			t.Errorf("/docs/%s is empty", name)
		}
	}
}

func TestEveryFieldAndParameterIsDescribed(t *testing.T) {
	t.Parallel()
	for name, schema := range spec().Components.Schemas {
		for field, s := range schema.Properties {
			if s.Description == "" {
				t.Errorf("%s.%s has no doc tag", name, field)
			}
		}
	}
	for _, methods := range spec().Paths {
		for _, op := range methods {
			for _, p := range op.Parameters {
				if p.Description == "" {
					t.Errorf("%s's parameter %s has no doc tag", op.OperationID, p.Name)
				}
			}
		}
	}
}

func TestEveryJSONBodyHasAnExampleThatFitsItsSchema(t *testing.T) {
	t.Parallel()
	check := func(content specContent, place ...any) {
		if media, ok := content["application/json"]; ok {
			example, err := jsonschema.UnmarshalJSON(bytes.NewReader(media.Example))
			if err == nil {
				err = schemaAt(append(place, "content", "application/json", "schema")...).Validate(example)
			}
			if err != nil {
				t.Errorf("%v: %v", place, err)
			}
		}
	}
	for path, methods := range spec().Paths {
		for method, op := range methods {
			if op.RequestBody != nil {
				check(op.RequestBody.Content, "paths", path, method, "requestBody")
			}
			for status, response := range op.Responses {
				check(response.Content, "paths", path, method, "responses", status)
			}
		}
	}
}

func TestEveryProblemResponseHasAnExampleOfItsStatus(t *testing.T) {
	t.Parallel()
	type content map[string]struct{ Example apitest.Problem }
	responses := apitest.Decode[struct {
		Components struct {
			Responses map[string]struct{ Content content }
		}
	}](t, must(httpapi.Spec())).Components.Responses
	for name, response := range responses {
		equal(t, "the example's status", "Problem"+strconv.Itoa(response.Content["application/problem+json"].Example.Status), name)
	}
}

func TestEveryProblemTypeHasItsAnchor(t *testing.T) {
	t.Parallel()
	page := string(must(os.ReadFile("../docs/errors.md")))
	codes := spec().Components.Schemas["ProblemCode"].Enum
	equal(t, "anchors", strings.Count(page, `<a id="`), len(codes))
	for _, code := range codes {
		if !strings.Contains(page, `<a id="`+code+`">`) {
			t.Errorf("docs/errors.md lacks %s", code)
		}
	}
}

func TestPanicIsALogged500(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	// With no store, any route that needs one panics.
	logger := slog.New(slog.NewTextHandler(&log, nil))
	server := httptest.NewServer(httpapi.New(httpapi.Config{WriteTimeout: apitest.Patience, Log: logger, Telemetry: telemetry.New(nil, logger)}))
	p := apitest.NewClient(t, server.URL).Do(t, "GET", "/readyz", nil).Problem(t, 500, core.Internal)
	server.Close()
	if strings.Contains(p.Detail, "nil pointer") || !strings.Contains(log.String(), "nil pointer") {
		t.Errorf("the client was told %q, and the log holds %q", p.Detail, log.String())
	}
}
