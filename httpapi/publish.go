package httpapi

import (
	_ "embed"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"
)

// Spec returns the OpenAPI document of every route, as /openapi.json serves it.
func Spec() ([]byte, error) { return marshalSpec(publish()) }

func marshalSpec(spec *huma.OpenAPI) ([]byte, error) {
	text, err := json.MarshalIndent(spec, "", "  ")
	return append(text, '\n'), err
}

// constraints.json has the rules that handlers enforce in their own words, so that huma must
// not: keywords for each parameter of a name, the fields of bodies that have the same, and the
// combinations of fields that a schema, or an operation's request, refuses. A test holds the gateway to them.
//
//go:embed constraints.json
var constraintsJSON []byte

type publisher struct {
	registry
	Fields  map[string]map[string]any `json:"fields"`
	Bodies  map[string][]string       `json:"bodies"`
	Refused map[string][]any          `json:"refused"`
}

// publish returns the document that huma has built, with all that only its readers need.
// It is a copy of its own, so none of that changes how requests are validated.
func publish() *huma.OpenAPI {
	a := newAPI(Config{})
	spec, p := a.huma.OpenAPI(), publisher{registry: a.schemas()}
	if err := json.Unmarshal(constraintsJSON, &p); err != nil {
		panic(err)
	}
	for _, op := range operations(spec) {
		for _, parameter := range op.Parameters {
			p.publishParameter(parameter)
		}
		if op.RequestBody != nil {
			p.publishRequest(op)
		}
		for status, response := range op.Responses {
			if code, _ := strconv.Atoi(status); response.Ref != "" {
				spec.Components.Responses["Problem"+status] = problemResponse(p.registry, code)
			}
			for mediaType, media := range response.Content {
				p.illustrateResponse(op, mediaType, media)
				if mediaType == eventStreamType {
					// Generators take the schema for that of an event's data. This one is of a whole event.
					media.Extensions["x-event-schema"] = p.of(streamEvent{})
				}
			}
		}
	}
	return spec
}

// operations lists them by path, and then in the order of a resource's life.
func operations(spec *huma.OpenAPI) (all []*huma.Operation) {
	for _, path := range slices.Sorted(maps.Keys(spec.Paths)) {
		item := spec.Paths[path]
		all = append(all, item.Put, item.Post, item.Get, item.Delete)
	}
	return slices.DeleteFunc(all, func(op *huma.Operation) bool { return op == nil })
}

func (p publisher) publishParameter(parameter *huma.Param) {
	s := parameter.Schema
	if s.Examples != nil {
		parameter.Example = s.Examples[0]
	}
	parameter.Explode, s.Description, s.Examples = nil, "", nil
	p.constrain(parameter.Name, s)
	if parameter.Name == "last_event_id" {
		// Generators would give it the same field name as the header.
		parameter.Extensions = map[string]any{"x-go-name": "LastEventIDQuery"}
	}
}

func (p publisher) publishRequest(op *huma.Operation) {
	for mediaType, media := range op.RequestBody.Content {
		p.illustrateRequest(op, mediaType, media)
	}
	media := op.RequestBody.Content[jsonType[0]]
	if media == nil {
		return
	}
	op.RequestBody.Required = len(p.resolve(media.Schema).Required) > 0
	p.close(media.Schema)
	p.refuse(op.OperationID, media.Schema)
}

// close makes the objects in a request refuse unknown fields, and gives them their constraints.
func (p publisher) close(s *huma.Schema) {
	schemaName := strings.TrimPrefix(s.Ref, schemaPrefix)
	p.refuse(schemaName, p.resolve(s))
	if s = p.resolve(s); s.Items != nil {
		p.close(s.Items)
	}
	if values, ok := s.AdditionalProperties.(*huma.Schema); ok {
		p.close(values)
	}
	for _, choice := range s.AnyOf {
		p.close(choice)
	}
	if len(s.Properties) > 0 {
		s.AdditionalProperties = false
	}
	for name, field := range s.Properties {
		if slices.Contains(p.Bodies[schemaName], name) {
			p.constrain(name, field)
		}
		// Otherwise openapi-generator's Java client sends an empty one, which clears a setting or selects nothing.
		if (field.Type == huma.TypeArray || field.Type == huma.TypeObject) && !slices.Contains(s.Required, name) {
			extend(field, map[string]any{"x-nullable": true})
		}
		p.close(field)
	}
}

func (p publisher) constrain(name string, s *huma.Schema) {
	if s.Items != nil {
		s = s.Items
	}
	extend(s, p.Fields[name])
}

// refuse uses if and else, which validators obey and generators pass over. From not or oneOf
// they would make types, and openapi-generator drops the type of a schema that has a then.
func (p publisher) refuse(name string, s *huma.Schema) {
	cases := p.Refused[name]
	if cases == nil {
		return
	}
	refused := cases[0]
	if len(cases) > 1 {
		refused = map[string]any{"anyOf": cases}
	}
	extend(s, map[string]any{"if": map[string]any{"not": refused}, "else": map[string]any{"not": map[string]any{}}})
}

func extend(s *huma.Schema, keywords map[string]any) {
	if s.Extensions == nil {
		s.Extensions = map[string]any{}
	}
	maps.Copy(s.Extensions, keywords)
}
