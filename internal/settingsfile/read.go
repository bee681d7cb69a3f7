// Package settingsfile turns a settings file, as people write it, into the JSON
// that a gateway applies, and a gateway's JSON back into such a file.
package settingsfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/postern/postern/internal/core"
)

// File is a settings file that has been read.
type File struct {
	JSON []byte

	lines     map[jsontext.Pointer]int
	variables map[string]string // those that it uses
	lookup    func(string) string
}

// YAML would take the braces of ${NAME} for its own inside {...}. So until the
// file is parsed, two characters that Unicode keeps for such uses stand in for them.
var (
	variable = regexp.MustCompile(`\$\$\{|\$\{\w+\}`)
	standIn  = regexp.MustCompile("\ufdd0\\w*\ufdd1")
)

// Read takes YAML or JSON, and gets the value of each ${NAME} from lookup. Its errors begin with a line.
func Read(data []byte, lookup func(name string) string) (*File, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(data) || core.LooksLikeUTF16(data) {
		return nil, errors.New("the file is not UTF-8; save it as that")
	}
	data = variable.ReplaceAllFunc(data, func(match []byte) []byte { return fmt.Appendf(nil, "\ufdd0%s\ufdd1", bytes.Trim(match, "${}")) })
	root, err := parse(data)
	if err != nil {
		return nil, err
	}
	f := &File{lines: map[jsontext.Pointer]int{}, variables: map[string]string{}, lookup: lookup}
	return f, f.encode("", root)
}

func parse(data []byte) (*yaml.Node, error) {
	if jsontext.Value(data).IsValid(lenient) { // JSON has escapes that YAML lacks
		return nodeOf(data)
	}
	var first *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && first == nil:
			return nil, errors.New("the file is empty")
		case errors.Is(err, io.EOF):
			return first, nil
		case err != nil:
			return nil, explain(err, data)
		case document.Content[0].ShortTag() == "!!null":
		case first != nil:
			return nil, errorAt(&document, "a second document begins here; make one of them, without the ---")
		default:
			first = document.Content[0]
		}
	}
}

// pitfalls are what people write that YAML refuses, in words that do not say why.
var pitfalls = []struct {
	line  *regexp.Regexp
	cause string
}{
	{regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`), "it is indented with a tab, which YAML does not allow; use spaces"},
	{regexp.MustCompile(`(?m)^[^#\n]*: +(@|\*[/ ])`), "YAML does not let a value begin with @ or *; put it in quotes"},
	{regexp.MustCompile(`(?m)^[ \t]*//`), "a comment begins with #, and not with //"},
}

func explain(err error, data []byte) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	for _, pitfall := range pitfalls {
		if at := pitfall.line.FindIndex(data); at != nil {
			return fmt.Errorf("line %d: %s (%s)", 1+bytes.Count(data[:at[0]], []byte("\n")), pitfall.cause, text)
		}
	}
	return errors.New(text)
}

func errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", n.Line, fmt.Sprintf(format, args...))
}

// Line returns the line of a JSON Pointer, or of the nearest thing around it. It is 0 for what is not in the file.
func (f *File) Line(pointer string) int {
	at := jsontext.Pointer(pointer)
	for f.lines[at] == 0 && strings.Count(string(at), "/") > 2 {
		at = at.Parent()
	}
	return f.lines[at]
}

// Conceal puts ${NAME} back wherever text has such a variable's value, which may be a secret.
func (f *File) Conceal(text string) string {
	const tooShortToTell = 4
	for name, value := range f.variables {
		if len(value) > tooShortToTell {
			quoted, _ := jsontext.AppendQuote(nil, value) // if it is not UTF-8, encode has refused it
			text = strings.NewReplacer(value, "${"+name+"}", string(quoted[1:len(quoted)-1]), "${"+name+"}").Replace(text)
		}
	}
	return text
}
