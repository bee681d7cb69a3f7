package settingsfile

import (
	"bytes"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

var lenient = jsontext.AllowDuplicateNames(true)

// Escape keeps Read from taking ${ in a gateway's JSON for a variable.
func Escape(json []byte) []byte { return bytes.ReplaceAll(json, []byte("${"), []byte("$${")) }

// WriteYAML writes JSON as YAML, in the same order.
func WriteYAML(w io.Writer, json []byte) error {
	root, err := nodeOf(json)
	if err != nil {
		return err
	}
	unquote(root)
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		return err
	}
	return encoder.Close()
}

// unquote leaves it to the encoder to quote the strings that need it, but for those that it gets wrong.
func unquote(n *yaml.Node) {
	if n.Value != "<<" && !isNumber(n.Value) && !strings.Contains(n.Value, "\n") {
		n.Style = 0
	}
	for _, inner := range n.Content {
		unquote(inner)
	}
}

// isNumber is also true of those that are too large for the YAML library, which takes them for strings.
func isNumber(text string) bool {
	return jsontext.Value(text).Kind() == '0' && jsontext.Value(text).IsValid()
}

// nodeOf reads JSON as the YAML parser would, with lines.
func nodeOf(json []byte) (*yaml.Node, error) {
	decoder, line, counted := jsontext.NewDecoder(bytes.NewBuffer(json), lenient), 1, int64(0)
	open := []*yaml.Node{{}}
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		line, counted = line+bytes.Count(json[counted:decoder.InputOffset()], []byte("\n")), decoder.InputOffset()
		n, parent := &yaml.Node{Kind: yaml.ScalarNode, Value: token.String(), Line: line}, open[len(open)-1]
		switch token.Kind() {
		case '{':
			n.Kind, n.Value, open = yaml.MappingNode, "", append(open, n)
		case '[':
			n.Kind, n.Value, open = yaml.SequenceNode, "", append(open, n)
		case '}', ']':
			n, open = nil, open[:len(open)-1]
		case '"':
			n.Tag, n.Style = "!!str", yaml.DoubleQuotedStyle
		}
		if n != nil {
			parent.Content = append(parent.Content, n)
		}
		if len(open) == 1 {
			return open[0].Content[0], nil
		}
	}
}
