package httpapi

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern/postern/internal/core"
)

// explain words huma's first reason for refusing a request so that it names the way out.
func (r registry) explain(op *huma.Operation, refusal *huma.ErrorModel) error {
	if len(refusal.Errors) == 0 {
		return refusal
	}
	fault := refusal.Errors[0]
	in, name, _ := strings.Cut(fault.Location, ".")
	if in != "body" {
		i := slices.IndexFunc(op.Parameters, func(p *huma.Param) bool { return p.In == in && strings.HasPrefix(name+"[", p.Name+"[") })
		return r.explainParameter(op.Parameters[i], fault.Value)
	}
	if _, fromUnmarshal := fault.Value.(string); fromUnmarshal && name == "" {
		return core.Errorf(core.Invalid, "%s", fault.Message)
	}
	return r.explainValue(name, r.schemaAt(op.RequestBody.Content[jsonType[0]].Schema, name), fault.Value)
}

func (r registry) explainParameter(p *huma.Param, value any) error {
	err := r.explainValue(p.Name, r.resolve(p.Schema), value)
	if p.Schema.Format == "date-time" {
		return core.Errorf(core.Invalid, "%v; in a query, a + is written %%2B", err)
	}
	return err
}

var locationStep = regexp.MustCompile(`[^.\[]+`)

// schemaAt follows a location such as plugins[2].name.
func (r registry) schemaAt(s *huma.Schema, location string) *huma.Schema {
	s = r.resolve(s)
	for _, step := range locationStep.FindAllString(location, -1) {
		if values, ok := s.AdditionalProperties.(*huma.Schema); ok {
			return r.resolve(values)
		}
		if s.Items != nil {
			s = r.resolve(s.Items)
		} else {
			s = r.resolve(s.Properties[step])
		}
	}
	return s
}

func unknownField(name, parent string, known []string) error {
	return fmt.Errorf("unknown field %.100q; the fields of %s are %s", name, parent, strings.Join(known, ", "))
}

// explainValue never quotes free text, which may be a credential.
func (r registry) explainValue(name string, s *huma.Schema, value any) error {
	wanted := r.expectation(s)
	switch value := value.(type) {
	case map[string]any:
		if i := slices.IndexFunc(s.Required, func(field string) bool { return value[field] == nil }); i >= 0 {
			for _, given := range slices.Sorted(maps.Keys(value)) {
				if s.Properties[given] == nil { // most likely the missing one, misspelt
					return core.Errorf(core.Invalid, "%s", unknownField(given, cmp.Or(name, "the request"), slices.Sorted(maps.Keys(s.Properties))))
				}
			}
			field := s.Required[i]
			return core.Errorf(core.Invalid, "%s is missing; it must be %s", strings.TrimPrefix(name+"."+field, "."), r.expectation(s.Properties[field]))
		}
	case float64:
		if s.Type == huma.TypeInteger || s.Type == huma.TypeNumber {
			return core.Errorf(core.Invalid, "%s is %.40s; it must be %s", name, strconv.FormatFloat(value, 'f', -1, 64), wanted)
		}
	case int64:
		return core.Errorf(core.Invalid, "%s is %d; it must be %s", name, value, wanted)
	case string:
		if s.Enum != nil {
			return core.Errorf(core.Invalid, "%s is %.40q; it must be %s", name, value, wanted)
		}
		if s.Type != huma.TypeString || s.Format != "" {
			return core.Errorf(core.Invalid, "%s must be %s, not %.40q", name, wanted, value)
		}
	}
	return core.Errorf(core.Invalid, "%.200s must be %s", name, wanted)
}

// expectation says in words what a schema allows.
func (r registry) expectation(s *huma.Schema) string {
	switch s = r.resolve(s); {
	case s.Enum != nil:
		return fmt.Sprintf("one of %q", s.Enum)
	case s.Format == "date-time":
		return core.TimeForm
	case s.Type == huma.TypeBoolean:
		return "true or false"
	case s.Type == huma.TypeInteger && s.Maximum == nil:
		return "a whole number" + bounds(s) + " that fits 64 bits"
	case s.Type == huma.TypeInteger:
		return "a whole number" + bounds(s)
	case s.Type == huma.TypeNumber:
		return "a number" + bounds(s)
	case s.Type == huma.TypeString:
		text := "a string" + size(s.MinLength, s.MaxLength, "characters")
		if s.Pattern != "" {
			text += " that matches " + s.Pattern
		}
		return text
	case s.Type == huma.TypeArray:
		return "an array" + size(s.MinItems, s.MaxItems, "entries")
	}
	return "an object" + size(s.MinProperties, s.MaxProperties, "entries")
}

func bounds(s *huma.Schema) string {
	switch {
	case s.Minimum != nil && s.Maximum != nil:
		return fmt.Sprintf(" from %.0f to %.0f", *s.Minimum, *s.Maximum)
	case s.Minimum != nil:
		return fmt.Sprintf(" from %.0f up", *s.Minimum)
	}
	return ""
}

func size(least, most *int, unit string) string {
	switch {
	case least != nil && most != nil:
		return fmt.Sprintf(" of %d to %d %s", *least, *most, unit)
	case least != nil:
		return fmt.Sprintf(" of at least %d %s", *least, unit)
	case most != nil:
		return fmt.Sprintf(" of at most %d %s", *most, unit)
	}
	return ""
}
