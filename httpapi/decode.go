package httpapi

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

// Requests that carry no messages get less room than those that do.
const maxDecodedBytes = 2 << 20

// decode reads a request that is off the hot path, as strictly as package wire
// reads the rest. Pass it to readJSON.
func decode[T any](data []byte) (value T, err error) {
	if len(data) > maxDecodedBytes {
		return value, errTooLarge(maxDecodedBytes)
	}
	if err := checkEntries(data); err != nil {
		return value, err
	}
	if err = json.Unmarshal(data, &value, json.RejectUnknownMembers(true)); err == nil {
		if jsontext.Value(data).Kind() != '{' {
			err = core.Errorf(core.Invalid, "the request must be an object")
		}
		return value, err
	}
	if syntax := wire.CheckSyntax(data); syntax != nil {
		return value, syntax
	}
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok && errors.Is(err, jsontext.ErrDuplicateName) {
		return value, core.Errorf(core.Invalid, "%.200s has %.100q twice", place(e.JSONPointer.Parent()), e.JSONPointer.LastToken())
	}
	e, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok:
		return value, err
	case errors.Is(err, json.ErrUnknownName):
		return value, core.Errorf(core.Invalid, "unknown field %.100q; the fields of %s are %s",
			e.JSONPointer.LastToken(), place(e.JSONPointer.Parent()), strings.Join(fieldNames(e.GoType), ", "))
	}
	return value, core.Errorf(core.Invalid, "%s must be %s", place(e.JSONPointer), shape(e.GoType))
}

// checkEntries counts what each field holds before any of it is decoded, since an
// entry takes far more memory than its two bytes of JSON. It leaves faults of syntax to the decoding.
func checkEntries(data []byte) error {
	d := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true))
	for _, err := d.ReadToken(); err == nil; _, err = d.ReadToken() {
		if d.StackDepth() != 2 {
			continue
		}
		kind, entries := d.StackIndex(2)
		if kind == '{' {
			entries /= 2 // names and values
		}
		if entries > core.MaxBatch {
			return core.Errorf(core.Invalid, "%.200s has more than %d entries; give fewer", place(d.StackPointer().Parent()), core.MaxBatch)
		}
	}
	return nil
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

func shape(t reflect.Type) string {
	if t == reflect.TypeFor[time.Time]() {
		return "an RFC 3339 time with its zone, such as 2030-01-31T09:00:00Z"
	}
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int64:
		return "a whole number that fits 64 bits"
	case reflect.Float64:
		return "a number"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "an array"
	}
	return "an object"
}
