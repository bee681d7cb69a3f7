// Package wire reads and writes the JSON form of messages. It is written by
// hand, over a strict tokenizer, because it is the gateway's hottest code and
// because numbers must keep their spelling: 2 and 2.0 are different types.
package wire

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
)

// A body may repeat a name, since it is carried and not read. Everywhere else
// scanner.object refuses repeats.
var lenient = jsontext.AllowDuplicateNames(true)

// scanner walks one JSON document. Its errors are *core.Error.
type scanner struct {
	decoder jsontext.Decoder
	input   bytes.Buffer
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

// scan has read consume data, which must be exactly one JSON value.
func scan(data []byte, read func(*scanner) error) error { return scanWith(lenient, data, read) }

func scanWith(options jsontext.Options, data []byte, read func(*scanner) error) error {
	s := scanners.Get().(*scanner)
	defer func() {
		s.input = bytes.Buffer{}
		s.decoder.Reset(&s.input)
		scanners.Put(s)
	}()
	s.input = *bytes.NewBuffer(data) // the decoder reads a Buffer in place
	s.decoder.Reset(&s.input, lenient, options)
	if err := read(s); err != nil {
		// A fault of syntax, even further on, is the one to name.
		if syntax := CheckSyntax(data); syntax != nil {
			return syntax
		}
		return err
	}
	if _, err := s.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return CheckSyntax(data)
	}
	return nil
}

// TrimBOM drops the byte-order mark that some editors put before JSON.
func TrimBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\uFEFF")) }

// CheckSyntax returns a core.Malformed error that names the place and the
// cause, unless data is one JSON value in UTF-8.
func CheckSyntax(data []byte) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), lenient)
	_, err := decoder.ReadValue()
	if errors.Is(err, io.EOF) {
		return core.Errorf(core.Malformed, "JSON was expected, and there is none")
	}
	if err == nil {
		end := decoder.InputOffset()
		if _, err := decoder.ReadToken(); errors.Is(err, io.EOF) {
			return nil
		}
		return core.Errorf(core.Malformed, "more follows the JSON value that ends on line %d; send one value", lineAt(data, end))
	}
	if core.LooksLikeUTF16(data) {
		return core.Errorf(core.Malformed, "the JSON looks like UTF-16 or UTF-32; save it as UTF-8")
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return core.Errorf(core.Malformed, "the JSON does not parse on line %d (byte %d): %v", lineAt(data, syntax.ByteOffset), syntax.ByteOffset, syntax.Err)
	}
	return core.Errorf(core.Malformed, "the JSON does not parse: %v", err)
}

func lineAt(data []byte, offset int64) int {
	return 1 + bytes.Count(data[:min(offset, int64(len(data)))], []byte("\n"))
}

// value returns the next value's text, which aliases the input.
func (s *scanner) value() (jsontext.Value, error) { return s.decoder.ReadValue() }

// null consumes the next value if it is null.
func (s *scanner) null() bool {
	if s.decoder.PeekKind() != 'n' {
		return false
	}
	_, err := s.decoder.ReadToken()
	return err == nil
}

func (s *scanner) open(kind jsontext.Kind, what, shape string) error {
	if s.decoder.PeekKind() != kind {
		return core.Errorf(core.Invalid, "%s must be %s", what, shape)
	}
	_, err := s.decoder.ReadToken()
	return err
}

// object calls member, which must consume a value, with each name in turn.
// Its callers all stop at a bounded number of names.
func (s *scanner) object(what string, member func(name string) error) error {
	if err := s.open('{', what, "an object"); err != nil {
		return err
	}
	seen := make([]string, 0, 16)
	for s.decoder.PeekKind() != '}' {
		token, err := s.decoder.ReadToken()
		if err != nil {
			return err
		}
		name := token.String()
		if slices.Contains(seen, name) {
			return core.Errorf(core.Invalid, "%s has %.100q twice", what, name)
		}
		seen = append(seen, name)
		if err := member(name); err != nil {
			return err
		}
	}
	_, err := s.decoder.ReadToken()
	return err
}

// array calls element, which must consume a value, for each element.
func (s *scanner) array(what string, element func() error) error {
	if err := s.open('[', what, "an array"); err != nil {
		return err
	}
	for i := 0; s.decoder.PeekKind() != ']'; i++ {
		if i == core.MaxBatch {
			return core.Errorf(core.Invalid, "%s has more than %d entries; split the call", what, core.MaxBatch)
		}
		if err := element(); err != nil {
			return core.At(what+"["+strconv.Itoa(i)+"]", err)
		}
	}
	_, err := s.decoder.ReadToken()
	return err
}

func (s *scanner) text(what string) (string, error) {
	if s.decoder.PeekKind() != '"' {
		return "", core.Errorf(core.Invalid, "%s must be a string", what)
	}
	token, err := s.decoder.ReadToken()
	if err != nil {
		return "", err
	}
	return token.String(), nil
}

func (s *scanner) integer(what string) (int64, error) {
	value, err := s.value()
	if err != nil {
		return 0, err
	}
	n, err := core.ParseInteger(string(value), 64)
	if err != nil {
		return 0, core.Errorf(core.Invalid, "%s must be a whole number that fits 64 bits, not %.40s", what, string(value))
	}
	return n, nil
}

func (s *scanner) integerIn(what string, low, high int64) (int64, error) {
	n, err := s.integer(what)
	if err != nil {
		return 0, err
	}
	return n, core.CheckRange(what, n, low, high)
}

func (s *scanner) boolean(what string) (bool, error) {
	kind := s.decoder.PeekKind()
	if kind != 't' && kind != 'f' {
		return false, core.Errorf(core.Invalid, "%s must be true or false", what)
	}
	return kind == 't', s.decoder.SkipValue()
}

func unknownField(name, known string) error {
	return core.Errorf(core.Invalid, "unknown field %.100q; the fields are %s", name, known)
}
