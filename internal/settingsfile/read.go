// Package settingsfile turns a settings file, as people write it, into the JSON
// that a gateway applies, and a gateway's JSON back into such a file.
package settingsfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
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
	variables map[string]string         // those that it uses
	expanded  map[jsontext.Pointer]bool // the values that have one somewhere in them
	lookup    func(string) string
}

// YAML would take the braces of ${NAME} for its own inside {...}. So until the
// file is parsed, two characters that Unicode keeps for such uses stand in for them.
var (
	variable = regexp.MustCompile(`\$\$\{|\$\{\w+\}`)
	// Nobody means this as a secret's own text.
	bareVariable = regexp.MustCompile(`^\$[A-Z_]\w*$`)
	standIn      = regexp.MustCompile("\ufdd0\\w*\ufdd1")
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
	f := &File{lines: map[jsontext.Pointer]int{}, variables: map[string]string{}, expanded: map[jsontext.Pointer]bool{}, lookup: lookup}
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
	{regexp.MustCompile(`^ *\t[ \t]*[^\s#]`), "it is indented with a tab, which YAML does not allow; use spaces"},
	{regexp.MustCompile(`^[^#\n]*: +(@|\*[/ ])`), "YAML does not let a value begin with @ or *; put it in quotes"},
	{regexp.MustCompile(`^[ \t]*//`), "a comment begins with #, and not with //"},
}

func explain(err error, data []byte) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	var near int
	_, _ = fmt.Sscanf(text, "line %d", &near) // some errors have none
	for i, line := range bytes.Split(data, []byte("\n")) {
		for _, pitfall := range pitfalls {
			// The parser may name the line where the mapping around the fault begins.
			if (near == 0 || i+1 >= near && i+1 <= near+2) && pitfall.line.Match(line) {
				return fmt.Errorf("line %d: %s (%s)", i+1, pitfall.cause, text)
			}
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

// Expanded reports whether the value at a JSON Pointer has a variable in it, and so may be a secret.
func (f *File) Expanded(pointer string) bool { return f.expanded[jsontext.Pointer(pointer)] }

// Conceal puts ${NAME} back wherever an error's text quotes such a variable's value.
func (f *File) Conceal(text string) string {
	const tooShortToTell = 4
	var pairs []string
	// One value may be a part of another.
	for _, name := range slices.SortedFunc(maps.Keys(f.variables), func(a, b string) int { return len(f.variables[b]) - len(f.variables[a]) }) {
		if value := f.variables[name]; len(value) > tooShortToTell {
			quoted := strconv.Quote(value)
			pairs = append(pairs, value, "${"+name+"}", quoted[1:len(quoted)-1], "${"+name+"}")
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
