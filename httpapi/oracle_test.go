package httpapi_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/postern/postern/httpapi"
)

// published compiles parts of the document just as it is served. The validator is not the gateway's.
var published = sync.OnceValue(func() *jsonschema.Compiler {
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	compiler.RegisterFormat(numberFormat("int64", func(exact *big.Rat) bool { return exact.Num().IsInt64() }))
	compiler.RegisterFormat(numberFormat("double", func(exact *big.Rat) bool {
		nearest, _ := exact.Float64()
		return !math.IsInf(nearest, 0)
	}))
	if err := compiler.AddResource("urn:published", must(jsonschema.UnmarshalJSON(bytes.NewReader(must(httpapi.Spec()))))); err != nil {
		panic(err)
	}
	return compiler
})

// numberFormat is one of OpenAPI's formats, which JSON Schema does not know.
func numberFormat(name string, fits func(*big.Rat) bool) *jsonschema.Format {
	return &jsonschema.Format{Name: name, Validate: func(value any) error {
		if exact, ok := new(big.Rat).SetString(fmt.Sprint(value)); ok && !fits(exact) {
			return errors.New("it is out of range")
		}
		return nil
	}}
}

var compiling sync.Mutex

// schemaAt returns the schema at a place in the document.
func schemaAt(steps ...any) *jsonschema.Schema {
	location := "urn:published#"
	for _, step := range steps {
		location += "/" + url.PathEscape(strings.ReplaceAll(fmt.Sprint(step), "/", "~1"))
	}
	compiling.Lock()
	defer compiling.Unlock()
	return must(published().Compile(location))
}

// forbids returns the document's reason against a request, or nil if it allows it.
func (tr *trial) forbids(r generatedRequest) error {
	method := strings.ToLower(tr.method)
	for i, p := range tr.op.Parameters {
		texts := r.parameters[p.In][p.Name]
		if p.In == "header" {
			texts = r.headers().Values(p.Name)
		}
		value, err := parameterValue(p.Schema.resolved(), texts)
		mustHaveText := p.Required || p.In == "query" && texts != nil && (p.Schema.Type == "boolean" || p.Schema.Format != "" || p.Schema.resolved().Enum != nil && !emptyIsDefault[p.Name])
		if err == nil && (value != "" || mustHaveText) {
			err = schemaAt("paths", tr.pattern, method, "parameters", i, "schema").Validate(value)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p.Name, err)
		}
	}
	if tr.bodySchema() == nil {
		// A raw send's description allows any type.
		if tr.op.OperationID == "putPlugin" && r.headers().Get("Content-Type") != "application/wasm" {
			return errors.New("the document has no such type of body")
		}
		return nil
	}
	if !json.Valid([]byte(r.body)) {
		return errors.New("the body is not JSON")
	}
	body := must(jsonschema.UnmarshalJSON(strings.NewReader(r.body)))
	return schemaAt("paths", tr.pattern, method, "requestBody", "content", "application/json", "schema").Validate(usualForm(body, tr.bodySchema()))
}

// parameterValue returns "" for one that is absent or empty.
func parameterValue(s *specSchema, texts []string) (any, error) {
	switch {
	case texts == nil:
		return "", nil
	case s.Type == "array":
		items := make([]any, len(texts))
		for i, text := range texts {
			items[i] = text
		}
		return items, nil
	case len(texts) > 1:
		return nil, errors.New("it is repeated")
	case s.Type == "boolean" && (texts[0] == "0" || texts[0] == "1"):
		return texts[0] == "1", nil
	case s.Type == "integer" && wholeNumber.MatchString(texts[0]):
		return json.Number(texts[0]), nil
	case s.Type != "string" && jsontext.Value(texts[0]).IsValid():
		return jsonschema.UnmarshalJSON(strings.NewReader(texts[0]))
	}
	return texts[0], nil
}

var wholeNumber = regexp.MustCompile(`^-?\d+$`)

// usualForm rewrites the other spellings that the document's descriptions allow. Its schemas
// leave them out, since generators would make every such field nullable or a union.
func usualForm(value any, s *specSchema) any {
	if s == nil {
		return value
	}
	switch s = s.resolved(); value := value.(type) {
	case []any:
		for i := range value {
			value[i] = usualForm(value[i], s.Items)
		}
	case map[string]any:
		if s.AnyOf != nil {
			return usualNumber(value)
		}
		var others *specSchema
		_ = json.Unmarshal(s.AdditionalProperties, &others) // it may be false
		for _, name := range slices.Collect(maps.Keys(value)) {
			field := s.Properties[name]
			if field == nil && string(s.AdditionalProperties) != "false" {
				field = others
			}
			if value[name] = usualForm(value[name], field); field != nil && (value[name] == nil || value[name] == "" && emptyIsDefault[name]) {
				delete(value, name)
			}
		}
	}
	return value
}

var emptyIsDefault = map[string]bool{"ack_mode": true, "body_type": true, "state": true}

// usualNumber quotes a long, and no other type of number.
func usualNumber(typed map[string]any) any {
	for jmsType, value := range typed {
		switch text := fmt.Sprint(value); {
		case !json.Valid([]byte(text)) || jsontext.Value(text).Kind() != '0':
		case jmsType == "long":
			typed[jmsType] = text
		default:
			typed[jmsType] = json.Number(text)
		}
	}
	return typed
}

// beyondSchemas are the refusals that no JSON Schema can foresee, by what their problem documents say.
var beyondSchemas = map[string]*regexp.Regexp{
	"what is stored":           regexp.MustCompile(`"code":"(not_found|conflict|lease_lost|in_use|connection_lost)"|which cannot change|is exclusive, so|a plugin that is a filter|was first used with another request|there is no plugin|which does not exist|has no push yet|has no subscription|is needed"|would check nothing|secret must be whsec_`),
	"an opaque token":          regexp.MustCompile(`is not a cursor of|the ticket was not made|last event id is not one`),
	"a language of its own":    regexp.MustCompile(`"code":"(invalid_selector|invalid_plugin)"|Postern-Properties: |config of plugin .* is not JSON|to carry it unread|cron is |time_zone .* is not known|to is origin, or|cannot be the same for every tick`),
	"how text is spelled":      regexp.MustCompile(`has .* twice|invalid UTF-8|not valid UTF-8|invalid surrogate pair|looks like UTF-16`),
	"a number inside a string": regexp.MustCompile(`\d{19} does not fit the type long`),
	"a sum of bytes":           regexp.MustCompile(`(take more than|is over) \d+ bytes`),
	"the depth of any JSON":    regexp.MustCompile(`is nested more than \d+ deep`),
	"what is a letter":         regexp.MustCompile(`cannot have '(\\\\u[0-9a-f]{4}|[^ -~])' there`), // \p{L} is not in every generator's regular expressions
	"two values, compared":     regexp.MustCompile(`since is after until|is above backoff.max_ms|low must not be above high|a max_rate at or above it|two of them would be the property|must lie in the years`),
	"two parameters, or more":  regexp.MustCompile(`"detail":"delay_ms and deliver_at are both set|idle_timeout_ms is for queues, subscriptions and temporary topics`),
}

var tooManyBytes = regexp.MustCompile(`is \d+ bytes long`)

func beyondAnySchema(r generatedRequest, problem []byte) bool {
	// A schema counts characters.
	if tooManyBytes.Match(problem) && strings.ContainsFunc(fmt.Sprint(r), func(r rune) bool { return r > '~' }) {
		return true
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(beyondSchemas)), func(reason *regexp.Regexp) bool { return reason.Match(problem) })
}
