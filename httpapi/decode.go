package httpapi

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

const (
	// Requests that carry no messages get less room than those that do.
	maxDecodedBytes = 2 << 20
	// A decoded value takes far more memory than its two bytes of JSON.
	maxDecodedValues = 10 * core.MaxBatch
)

// screen checks that a request's JSON is fit for huma, which would decode any amount of it,
// and has one status for all faults.
func (c *call) screen(data []byte) error {
	if len(data) > maxDecodedBytes && !c.route.largeBody {
		return errTooLarge(maxDecodedBytes)
	}
	if err := wire.CheckSyntax(data); err != nil {
		return err
	}
	if jsontext.Value(data).Kind() != '{' {
		return core.Errorf(core.Invalid, "the request must be an object")
	}
	_, err := outline(data, false)
	return err
}

// unmarshal is called twice for each request: for a tree to validate, and for the handler's input.
func unmarshal(data []byte, into any) (err error) {
	if tree, ok := into.(*any); ok {
		*tree, err = outline(data, true)
		return err
	}
	err = json.Unmarshal(data, into, json.RejectUnknownMembers(true), jsontext.AllowDuplicateNames(true), otherSpellings)
	e, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, json.ErrUnknownName):
		return unknownField(e.JSONPointer.LastToken(), place(e.JSONPointer.Parent()), fieldNames(e.GoType))
	}
	schemas := newRegistry()
	return fmt.Errorf("%.200s must be %s", place(e.JSONPointer), schemas.expectation(schemas.Schema(e.GoType, true, "")))
}

// otherSpellings reads times and whole numbers as a send does.
var otherSpellings = json.WithUnmarshalers(json.JoinUnmarshalers(
	json.UnmarshalFunc(func(data []byte, t *time.Time) (err error) {
		var text *string
		if err = json.Unmarshal(data, &text); text != nil {
			*t, err = core.ParseTime(*text)
		}
		return err
	}),
	json.UnmarshalFunc(func(data []byte, n *int64) (err error) {
		if !bytes.Equal(data, null) {
			*n, err = core.ParseInteger(string(data), 64)
		}
		return err
	}),
))

// outline decodes as much of sound JSON as a schema has to judge. It leaves out the fields that
// stand for none, and the insides of a plugin's config and of a message,
// which others read. Without withText it leaves out all strings too, and so only checks the shape.
func outline(data []byte, withText bool) (any, error) {
	o := outliner{withText: withText, decoder: jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true))}
	return o.value("")
}

var emptyIsDefault = map[string]bool{"ack_mode": true, "state": true}

type outliner struct {
	decoder  *jsontext.Decoder
	values   int
	withText bool
}

func (o *outliner) value(name string) (any, error) {
	if o.values++; o.values > maxDecodedValues {
		return nil, core.Errorf(core.Invalid, "the request has more than %d values; give fewer", maxDecodedValues)
	}
	kind := o.decoder.PeekKind()
	if kind == '"' && !o.withText {
		return nil, o.decoder.SkipValue()
	}
	if (name == "config" && kind == '[') || (name == "config" || name == "message") && kind == '{' {
		return map[string]any{}, o.decoder.SkipValue()
	}
	token, err := o.decoder.ReadToken()
	switch token.Kind() {
	case '{':
		return o.object()
	case '[':
		return o.array()
	case '"':
		return core.RespellTime(token.String()), nil
	case 't', 'f':
		return token.Bool(), nil
	case '0':
		number, _ := strconv.ParseFloat(token.String(), 64) // out of range, it is infinite
		return number, nil
	}
	return nil, err
}

func (o *outliner) array() (any, error) {
	items := []any{}
	for o.decoder.PeekKind() != ']' {
		item, err := o.value("")
		if err != nil {
			return nil, err
		}
		if items = append(items, item); len(items) > core.MaxBatch {
			return nil, core.Errorf(core.Invalid, "%.200s has more than %d entries; give fewer", place(o.decoder.StackPointer().Parent()), core.MaxBatch)
		}
	}
	_, err := o.decoder.ReadToken()
	return items, err
}

func (o *outliner) object() (any, error) {
	fields, seen := map[string]any{}, map[string]bool{}
	for o.decoder.PeekKind() != '}' {
		token, err := o.decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		name := token.String()
		if seen[name] {
			return nil, core.Errorf(core.Invalid, "%.200s has %.100q twice", place(o.decoder.StackPointer().Parent()), name)
		}
		seen[name] = true
		value, err := o.value(name)
		if err != nil {
			return nil, err
		}
		if value != nil && (value != "" || !emptyIsDefault[name]) {
			fields[name] = value
		}
	}
	_, err := o.decoder.ReadToken()
	return fields, err
}

func place(pointer jsontext.Pointer) string {
	if pointer == "" {
		return "the request"
	}
	return strings.ReplaceAll(string(pointer[1:]), "/", ".")
}

func fieldNames(t reflect.Type) (names []string) {
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			names = append(names, name)
		}
	}
	return names
}
