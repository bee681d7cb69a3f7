package settingsfile

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/postern/postern/internal/core"
)

// maxDepth stops an alias that names something around it.
const maxDepth = 200

// encode appends a node to f.JSON. Numbers keep their spelling, since 2.0 is a double and 2 is not.
func (f *File) encode(at jsontext.Pointer, n *yaml.Node) (err error) {
	if len(f.JSON) > core.MaxRequestBytes || strings.Count(string(at), "/") > maxDepth {
		return errorAt(n, "with its aliases written out, the file is over %d MiB or %d levels deep", core.MaxRequestBytes>>20, maxDepth)
	}
	switch tag := n.ShortTag(); {
	case n.Kind == yaml.AliasNode:
		return f.encode(at, n.Alias)
	case n.Kind == yaml.MappingNode:
		return f.encodeMapping(at, n)
	case n.Kind == yaml.SequenceNode:
		f.JSON = append(f.JSON, '[')
		for i := 0; err == nil && i < len(n.Content); i++ {
			f.comma()
			err = f.encode(at+"/-", n.Content[i])
		}
		f.JSON = append(f.JSON, ']')
	case tag == "!!null":
		f.JSON = append(f.JSON, "null"...)
	case tag == "!!bool":
		f.JSON = append(f.JSON, strings.ToLower(n.Value)...)
	case tag == "!!int" || tag == "!!float" || n.Style == 0 && isNumber(n.Value):
		number := strings.ReplaceAll(strings.TrimPrefix(n.Value, "+"), "_", "")
		if !jsontext.Value(number).IsValid() {
			return errorAt(n, "%.40s can be read in more than one way; write a plain decimal number, or put it in quotes", n.Value)
		}
		f.JSON = append(f.JSON, number...)
	case tag == "!!str" || tag == "!!timestamp":
		return f.encodeText(at, n)
	default:
		return errorAt(n, "the tag %.40s is not read; for a value from the environment, write ${NAME}", tag)
	}
	return err
}

func (f *File) comma() {
	if last := f.JSON[len(f.JSON)-1]; last != '[' && last != '{' {
		f.JSON = append(f.JSON, ',')
	}
}

func (f *File) encodeText(at jsontext.Pointer, n *yaml.Node) (err error) {
	if strings.Contains(n.Value, "${") || at.LastToken() == "secret" && bareVariable.MatchString(n.Value) {
		return errorAt(n, "a variable is written ${NAME}, with only letters, digits and _ in it; write $${ to mean ${ itself")
	}
	text := standIn.ReplaceAllStringFunc(n.Value, func(match string) string {
		name := strings.Trim(match, "\ufdd0\ufdd1")
		if name == "" {
			return "${"
		}
		for around := at; around != ""; around = around.Parent() {
			f.expanded[around] = true
		}
		if f.variables[name] = f.lookup(name); f.variables[name] == "" {
			err = errorAt(n, "the environment has no value for ${%s}; export it, or write $${ to mean ${ itself", name)
		}
		return f.variables[name]
	})
	if err != nil {
		return err
	}
	if f.JSON, err = jsontext.AppendQuote(f.JSON, text); err != nil {
		return errorAt(n, "a variable's value is not UTF-8")
	}
	return nil
}

func (f *File) encodeMapping(at jsontext.Pointer, n *yaml.Node) error {
	pairs, err := pairsOf(n, 0)
	if err != nil {
		return err
	}
	f.JSON = append(f.JSON, '{')
	for pair := range slices.Chunk(pairs, 2) {
		if at == "" && strings.HasPrefix(pair[0].Value, "x-") { // a home for anchors
			continue
		}
		f.comma()
		start := len(f.JSON)
		if err := f.encodeText("", pair[0]); err != nil {
			return err
		}
		name, _ := jsontext.AppendUnquote(nil, f.JSON[start:]) // it has just been quoted
		place := at.AppendToken(string(name))
		f.lines[place], f.JSON = pair[0].Line, append(f.JSON, ':')
		if err := f.encode(place, pair[1]); err != nil {
			return err
		}
	}
	f.JSON = append(f.JSON, '}')
	return nil
}

// pairsOf returns a mapping's keys and values in turn, with those that << brings in and it does not have itself.
func pairsOf(n *yaml.Node, depth int) (pairs []*yaml.Node, err error) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Kind != yaml.MappingNode || depth > maxDepth {
		return nil, errorAt(n, "<< takes the alias of a mapping that does not hold it")
	}
	seen := map[string]int{}
	var merged []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		switch key, value := pair[0], pair[1]; {
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.ShortTag() == "!!merge":
			merged = append(merged, value)
		case key.Kind != yaml.ScalarNode:
			return nil, errorAt(key, "a name must be plain text")
		case seen[key.Value] > 0:
			return nil, errorAt(key, "%.200q is on line %d already; keep one", key.Value, seen[key.Value])
		default:
			seen[key.Value], pairs = key.Line, append(pairs, key, value)
		}
	}
	for _, other := range merged {
		more, err := pairsOf(other, depth+1)
		if err != nil {
			return nil, err
		}
		for pair := range slices.Chunk(more, 2) {
			if seen[pair[0].Value] == 0 {
				seen[pair[0].Value], pairs = pair[0].Line, append(pairs, pair...)
			}
		}
	}
	return pairs, nil
}
