package selectortest

import (
	"flag"
	"fmt"
	"math"
	"strconv"
	"strings"

	"pgregory.net/rapid"
)

// The pools are small so that selectors and messages often meet.
var (
	names   = []string{"a", "b", "c", "é$", "JMSType", "JMSXGroupID", "JMSPriority"}
	longs   = []int64{0, 1, -1, 2, 7, -7, 1 << 32, 1 << 53, 1<<53 + 1, math.MaxInt64, math.MinInt64}
	doubles = []float64{
		0, math.Copysign(0, -1), 1, -1, 2, 0.1, 0.5, -0.5, 1 << 53, 1 << 63, 1e150, 1e-150, 1e200, -1e-200,
		math.MaxFloat64, -math.MaxFloat64, math.SmallestNonzeroFloat64, -math.SmallestNonzeroFloat64,
	}
	characters = []rune("aab%%_\\!'\"\né😀")
)

// Seeded gives rapid a fixed seed unless the command line names one. Call it from init.
func Seeded() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

func pick[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "choice") }

func below(t *rapid.T, n int) int { return rapid.IntRange(0, n-1).Draw(t, "form") }

// Number draws an int64 or a finite float64, often an extreme one.
func Number(t *rapid.T) any {
	switch below(t, 6) {
	case 0, 2:
		return pick(t, longs...)
	case 1, 3:
		return pick(t, doubles...)
	case 4:
		return rapid.Int64().Draw(t, "long")
	}
	return rapid.Float64().Draw(t, "double")
}

// Text draws a short string, rich in characters that mean something to LIKE, SQL or JSON.
func Text(t *rapid.T) string {
	return rapid.StringOfN(rapid.SampledFrom(characters), 0, pick(t, 1, 2, 6), -1).Draw(t, "text")
}

// Value draws the value of a property.
func Value(t *rapid.T) any {
	switch below(t, 5) {
	case 0, 3:
		return Number(t)
	case 1, 4:
		return Text(t)
	}
	return rapid.Bool().Draw(t, "bool")
}

// AnyMessage draws a message with some of the names that Selector uses.
func AnyMessage(t *rapid.T) Message {
	m := Message{Headers: Fields{"JMSPriority": int64(below(t, 10))}, Properties: Fields{}}
	for _, name := range names[:len(names)-1] {
		switch {
		case below(t, 5) == 4:
		case strings.HasPrefix(name, "JMS"):
			m.Headers[name] = Text(t)
		default:
			m.Properties[name] = Value(t)
		}
	}
	return m
}

// Literal spells a value as a selector does.
func Literal(v any) string {
	switch v := v.(type) {
	case string:
		return "'" + strings.ReplaceAll(v, "'", "''") + "'"
	case float64:
		return strconv.FormatFloat(v, 'e', -1, 64)
	}
	return fmt.Sprint(v)
}

// Selector draws the text of a valid selector, many of whose literals are m's values.
func Selector(t *rapid.T, m Message) string { return generator{t, m}.condition(3) }

type generator struct {
	t       *rapid.T
	message Message
}

func (g generator) condition(depth int) string {
	if depth == 0 {
		return g.predicate()
	}
	switch below(g.t, 7) {
	case 0, 3:
		text := g.condition(depth - 1)
		for range 1 + below(g.t, 3) {
			text += pick(g.t, " AND ", " or ") + g.condition(depth-1)
		}
		return text
	case 2:
		return "(" + g.condition(depth-1) + ")"
	case 4:
		return "NOT " + g.condition(depth-1)
	case 5:
		return "(" + g.condition(depth-1) + ")" + pick(g.t, " = ", " <> ") + "(" + g.condition(depth-1) + ")"
	}
	return g.predicate()
}

func (g generator) predicate() string {
	name, not := pick(g.t, names...), pick(g.t, "", " NOT")
	own := g.message.Lookup(name)
	if own == nil || below(g.t, 3) == 2 {
		own = Value(g.t)
	}
	text, ok := own.(string)
	if !ok {
		text = Text(g.t)
	}
	other := Text(g.t) + pick(g.t, "", "", "", "\x00")
	switch below(g.t, 10) {
	case 0:
		return name + pick(g.t, " = ", " <> ") + Literal(own)
	case 1:
		return g.sum(2) + pick(g.t, "=", "<>", "<", "<=", ">", ">=") + g.sum(2)
	case 2:
		return name + not + " LIKE " + Literal(pick(g.t, text, other, "%"+other, text+"%")) + pick(g.t, "", " ESCAPE '!'", ` ESCAPE '\'`, " ESCAPE '%'")
	case 3:
		return name + not + " IN (" + Literal(text) + "," + Literal(other) + ")"
	case 4:
		return g.sum(1) + not + " BETWEEN " + g.sum(1) + " AND " + g.sum(1)
	case 5:
		return name + " IS" + not + " NULL"
	case 6:
		return Literal(own) + " = " + name
	case 7:
		return pick(g.t, name, Literal(text), Literal(other)) + pick(g.t, " = ", " <> ") + pick(g.t, Literal(other), pick(g.t, names...))
	}
	return pick(g.t, name, name, "TRUE", "false")
}

func (g generator) sum(depth int) string {
	switch form := below(g.t, 6); {
	case depth == 0 || form == 1:
		return pick(g.t, Literal(Number(g.t)), pick(g.t, names...))
	case form == 2:
		return pick(g.t, "-", "+") + g.sum(depth-1)
	case form == 3:
		return "(" + g.sum(depth) + ")"
	}
	return g.sum(depth-1) + pick(g.t, "+", "-", "*", "/") + g.sum(depth-1)
}
