package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
)

// parse reads a request over its defaults. The tags of its struct give the fields' names and
// ranges, here as in the OpenAPI document.
func parse[T any](options jsontext.Options, data []byte, request T) (T, error) {
	err := scanWith(options, TrimBOM(data), func(s *scanner) error { return s.record("the request", &request) })
	return request, err
}

// layout is what the tags of a struct say.
type layout struct {
	names  string
	fields map[string]field
}

type field struct {
	index     int
	low, high int64
}

var layouts sync.Map // by reflect.Type

func layoutOf(t reflect.Type) *layout {
	if known, ok := layouts.Load(t); ok {
		return known.(*layout)
	}
	l := &layout{fields: map[string]field{}}
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		low, _ := strconv.ParseInt(f.Tag.Get("minimum"), 10, 64)
		high, _ := strconv.ParseInt(f.Tag.Get("maximum"), 10, 64)
		l.names, l.fields[name] = strings.TrimPrefix(l.names+", "+name, ", "), field{f.Index[0], low, high}
	}
	layouts.Store(t, l)
	return l
}

// record reads an object into a struct. A field that is null is the same as one left out.
func (s *scanner) record(what string, into any) error {
	value := reflect.ValueOf(into).Elem()
	l := layoutOf(value.Type())
	return s.object(what, func(name string) error {
		f, known := l.fields[name]
		if !known {
			return unknownField(name, l.names)
		}
		if s.null() {
			return nil
		}
		return s.field(name, f, value.Field(f.index))
	})
}

func (s *scanner) field(name string, f field, value reflect.Value) (err error) {
	if value.Kind() == reflect.String {
		text, err := s.text(name)
		value.SetString(text)
		return err
	}
	switch into := value.Addr().Interface().(type) {
	case *bool:
		*into, err = s.boolean(name)
	case *int64:
		*into, err = s.integerIn(name, f.low, f.high)
	case **int64:
		*into = new(int64)
		**into, err = s.integerIn(name, f.low, f.high)
	case *json.RawMessage:
		var text jsontext.Value
		text, err = s.value()
		*into = json.RawMessage(bytes.Clone(text))
	case *[]string:
		*into, err = s.receipts(name)
	case *[]core.PluginRef:
		*into, err = s.plugins(name)
	case *[]*core.Message:
		*into, err = s.messages()
	case *[]TransactionSend:
		*into, err = s.sends(name)
	default:
		panic(fmt.Sprintf("wire cannot read a %s", value.Type()))
	}
	return err
}

func (s *scanner) receipts(what string) ([]string, error) {
	receipts := []string{}
	err := s.array(what, func() error {
		receipt, err := s.text("a receipt")
		receipts = append(receipts, receipt)
		return err
	})
	return receipts, err
}

func (s *scanner) plugins(what string) (refs []core.PluginRef, err error) {
	err = s.array(what, func() error {
		refs = append(refs, core.PluginRef{})
		return s.record("a plugin", &refs[len(refs)-1])
	})
	return refs, err
}
