package httpapi_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"unicode/utf16"
)

// specSchema is what the generator reads of a JSON Schema.
type specSchema struct {
	Ref                                string `json:"$ref"`
	Type, Format, Description          string
	Properties                         map[string]*specSchema
	AdditionalProperties               json.RawMessage
	Required                           []string
	Items                              *specSchema
	AnyOf                              []*specSchema
	Enum                               []string
	Examples                           []json.RawMessage
	Minimum, Maximum                   json.Number
	MaxProperties, MaxItems, MaxLength int
}

func (s *specSchema) resolved() *specSchema {
	if s.Ref == "" {
		return s
	}
	return spec().Components.Schemas[strings.TrimPrefix(s.Ref, schemaRef)]
}

// node is JSON that can be written wrongly: a scalar's text, or what is between two brackets.
type node struct {
	name     string // inside an object
	text     string // a scalar, "{}" or "[]"
	children []*node
	schema   *specSchema
}

func (n *node) String() string {
	if n.children == nil {
		return n.text
	}
	parts := make([]string, len(n.children))
	for i, child := range n.children {
		if parts[i] = child.String(); n.text == "{}" {
			parts[i] = `"` + child.name + `":` + parts[i]
		}
	}
	return n.text[:1] + strings.Join(parts, ",") + n.text[1:]
}

func (n *node) all() []*node {
	nodes := []*node{n}
	for _, child := range n.children {
		nodes = append(nodes, child.all()...)
	}
	return nodes
}

// generator makes values that a schema allows, and then spoils them.
type generator struct {
	*rand.Rand
	// known holds JSON, by name, for strings that must mean something to get past the first check.
	known map[string][]string
}

func pick[T any](g *generator, from []T) T { return from[g.IntN(len(from))] }

func (g *generator) value(name string, s *specSchema) *node {
	s = s.resolved()
	n := &node{name: name, schema: s}
	switch {
	case s.Type == "array":
		n.text = "[]"
		for range 1 + g.IntN(2) {
			n.children = append(n.children, g.value(name, s.Items))
		}
	case g.known[name] != nil:
		n.text = pick(g, g.known[name])
	case s.AnyOf != nil:
		return g.value(name, pick(g, s.AnyOf))
	case s.Enum != nil:
		n.text = quote(pick(g, s.Enum))
	case s.Type == "object":
		n.text, n.children = "{}", g.members(s)
	case s.Type == "boolean":
		n.text = pick(g, []string{"true", "false"})
	case s.Minimum != "" && s.Maximum != "":
		n.text = string(pick(g, []json.Number{s.Minimum, s.Maximum}))
	case s.Type == "integer" || s.Type == "number":
		n.text = pick(g, []string{"60000", "2147483647"})
	case s.Format == "date-time":
		n.text = pick(g, []string{`"2001-02-03T04:05:06Z"`, `"2999-12-31T23:59:59.999999999+14:00"`})
	case s.Examples != nil:
		n.text = string(pick(g, s.Examples))
	default:
		n.text = pick(g, []string{`"a"`, `"żółć日本"`})
	}
	return n
}

func (g *generator) members(s *specSchema) (members []*node) {
	names := slices.Sorted(maps.Keys(s.Properties))
	if s.MaxProperties == 1 {
		name := pick(g, names)
		return []*node{g.value(name, s.Properties[name])}
	}
	for _, name := range names {
		if slices.Contains(s.Required, name) || name == waitField || g.IntN(len(names)+2) < 3 {
			members = append(members, g.value(name, s.Properties[name]))
		}
	}
	var other specSchema
	if json.Unmarshal(s.AdditionalProperties, &other) == nil {
		members = append(members, g.value("k", &other), g.value("other", &other))
	}
	return members
}

// waitField is always there and never large, since a request would wait that long.
const waitField = "wait_ms"

func nested(open, inner, end string, depth int) string {
	return strings.Repeat(open, depth) + inner + strings.Repeat(end, depth)
}

// None of these is a URL, so no push can be pointed away from the test's own service.
var (
	oddNumbers = []string{
		"0", "-0", "-1", "1", "1.5", "1e2", "1e-320", "1.7e308", "1e400", "32768", "2147483648", "3153600000000", "3153600000001",
		"9223372036854775807", "-9223372036854775808", "9223372036854775808", strings.Repeat("9", 400),
	}
	oddTexts = []string{
		"", " ", "\x00", "a\x00b", "\xff", "\xed\xa0\x80", "\uFEFFa", "\uFFFF", "\u202e", "😀", "a\r\nb: c", "%", "%s%n", `'`, `"`, `\`, "{", "a,b", "$1",
		"/", ".", "..", "queues/", "queues/missing", "topics/t/subscriptions/s", "queues/tmp.00000000000000000000000000000000",
		"ID:0000000000000000", "ID:7fffffffffffffff", "ID:ffffffffffffffff", "0-0", "7fffffffffffffff-9223372036854775807", "-1--1", "p:1e999999",
		"0000-01-01T00:00:00+23:59", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59-23:59", "2030-02-30T00:00:00Z",
		"a = '\x00'", "\"\x00\" = 1", "a LIKE '\x00%' ESCAPE '\x00'", "a = 1e999", "a / 0 > -9223372036854775808", "JMSTimestamp > 9223372036854775807",
		nested("(", "a", ")", 99), nested("NOT ", "a", "", 5000), strings.Repeat("é", 200), strings.Repeat("é", 512), strings.Repeat("x", 70_000),
	}
	oddShapes = []string{
		"null", "true", "[]", "{}", "[null]", "[[]]", "[{}]", `{"":{}}`, `{"\u0000":"\u0000"}`, `{"a":1,"a":2}`, `"\ud800"`, `"\udc00\ud800"`, "NaN", "01",
		nested("[", "", "]", 99), nested(`{"a":`, "1", "}", 9990), nested("[", "", "]", 10_001), list(1001, `""`), list(1001, `{}`),
	}
)

// quote leaves bad UTF-8 as it is.
func quote(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\x00", `\u0000`, "\r", `\r`, "\n", `\n`).Replace(text) + `"`
}

// oddValue prefers the type that is expected, which gets further.
func (g *generator) oddValue(s *specSchema) string {
	kind := s.Type
	if g.IntN(4) == 0 {
		kind = ""
	}
	if kind != "string" && kind != "integer" && kind != "number" {
		kind = pick(g, []string{"string", "integer", "", ""})
	}
	switch kind {
	case "string":
		return quote(pick(g, oddTexts))
	case "":
		return pick(g, oddShapes)
	}
	return pick(g, oddNumbers)
}

func (s *specSchema) hasLimits() bool {
	return s.Minimum+s.Maximum != "" || s.MaxLength+s.MaxItems+s.MaxProperties > 0
}

// edges returns values at the limits that a schema states, and just beyond them.
func (g *generator) edges(name string, s *specSchema) (texts []string) {
	for beyond := range 2 {
		if n, err := s.Minimum.Int64(); err == nil {
			texts = append(texts, fmt.Sprint(n-int64(beyond)))
		}
		if n, err := s.Maximum.Int64(); err == nil && (name != waitField || beyond == 1) {
			texts = append(texts, fmt.Sprint(n+int64(beyond)))
		}
		if s.MaxLength > 0 && name != "url" { // a push must not be pointed elsewhere
			texts = append(texts, quote(strings.Repeat("x", s.MaxLength+beyond)))
		}
		if s.MaxItems > 0 && (s.MaxItems < 100 || beyond == 1) { // the gateway would act on a thousand
			texts = append(texts, list(s.MaxItems+beyond, g.value(name, s.Items).String()))
		}
		if s.MaxProperties > 1 {
			members := make([]string, s.MaxProperties+beyond)
			for i := range members {
				members[i] = fmt.Sprintf(`"k%d":""`, i)
			}
			texts = append(texts, "{"+strings.Join(members, ",")+"}")
		}
	}
	return texts
}

// spoil returns a body with one thing wrong or odd, and whether it is sure to be refused.
func (g *generator) spoil(body *node) (text string, refused bool) {
	nodes := body.all()
	n := pick(g, nodes)
	closed := string(n.schema.AdditionalProperties) == "false" && n.text == "{}"
	switch how := g.IntN(12); {
	case how == 0:
		text = body.String()
		return text[:1+g.IntN(len(text)-1)], true
	case how == 1:
		return inUTF16(body.String()), true
	case how == 2 && closed:
		n.children = append(n.children, &node{name: "unheard-of", text: "1"})
		return body.String(), true
	case how < 5 && n.text == "{}" && n.children != nil:
		n.children = append(n.children, pick(g, n.children))
		return body.String(), true
	case how == 5 && n.name != waitField:
		name := quote(pick(g, oddTexts))
		n.name = name[1 : len(name)-1]
	case n.name == waitField:
		n.text = pick(g, []string{"-1", "60001", "1e400", `"1"`, "[]"})
		return body.String(), true
	default:
		n.text, n.children = g.oddValue(n.schema), nil
	}
	return body.String(), false
}

// inUTF16 is text as Notepad and PowerShell save it under the name Unicode.
func inUTF16(text string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		b = append(b, byte(unit), byte(unit>>8))
	}
	return string(b)
}
