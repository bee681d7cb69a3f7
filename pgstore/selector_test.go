package pgstore

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"github.com/postern/postern/internal/functions"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/selectortest"
	"github.com/postern/postern/selectors"
)

func init() { selectortest.Seeded() }

// selectorDatabase is a session whose settings are as unhelpful as they can be.
type selectorDatabase struct{ conn *pgx.Conn }

func newSelectorDatabase(t *testing.T) selectorDatabase {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), pgtest.Database(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	if _, err := conn.Exec(t.Context(), `
		CREATE SCHEMA decoy;
		CREATE FUNCTION decoy.substr(text, integer) RETURNS text RETURN 'decoy';
		SET search_path = decoy, pg_catalog;
		SET extra_float_digits = -10;
		SET standard_conforming_strings = off;
		SET max_stack_depth = '200kB'`); err != nil {
		t.Fatal(err)
	}
	return selectorDatabase{conn}
}

func (d selectorDatabase) matches(t rapid.TB, s *selectors.Selector, properties, headers any) bool {
	t.Helper()
	var matches bool
	if err := d.conn.QueryRow(context.Background(), functions.Qualify(`SELECT fn.selector_matches($1, $2, $3)`),
		compileSelector(s), properties, headers).Scan(&matches); err != nil {
		t.Fatalf("%.200q on %.200v: %v", s, properties, err)
	}
	return matches
}

func (d selectorDatabase) keys(t rapid.TB, properties any, headers selectortest.Fields) []int64 {
	t.Helper()
	var keys []int64
	if err := d.conn.QueryRow(context.Background(), functions.Qualify(`SELECT fn.message_keys($1, $2, $3, $4)`),
		properties, headers["JMSCorrelationID"], headers["JMSType"], headers["JMSXGroupID"]).Scan(&keys); err != nil {
		t.Fatal(err)
	}
	slices.Sort(keys)
	return keys
}

func parsedSelector(t rapid.TB, text string) *selectors.Selector {
	t.Helper()
	s, err := selectors.Parse(text)
	if err != nil {
		t.Fatalf("%.200q: %v", text, err)
	}
	return s
}

func indexKeysOf(m selectortest.Message) []int64 {
	var keys []int64
	for name, value := range m.Properties {
		keys = append(keys, indexKey(name, value))
	}
	for _, name := range []string{"JMSCorrelationID", "JMSType", "JMSXGroupID"} {
		if value, ok := m.Headers[name]; ok {
			keys = append(keys, indexKey(name, value))
		}
	}
	slices.Sort(keys)
	return keys
}

func requireSelectorKeysAdmit(t rapid.TB, s *selectors.Selector, m selectortest.Message) {
	t.Helper()
	held := indexKeysOf(m)
	for _, clause := range selectorKeys(s) {
		if !slices.ContainsFunc(clause, func(key int64) bool { return slices.Contains(held, key) }) {
			t.Fatalf("the keys of %q exclude %v, which matches", s, m)
		}
	}
}

func TestSelectorCasesInPostgreSQL(t *testing.T) {
	t.Parallel()
	db := newSelectorDatabase(t)
	for _, c := range selectortest.Cases(t, "../selectors/testdata/cases.jsonl") {
		if c.Expect == "invalid" {
			continue
		}
		s := parsedSelector(t, c.Selector)
		if got := db.matches(t, s, c.Message.Properties, c.Message.Headers); got != (c.Expect == "match") {
			t.Errorf("%q on %v: got %v, want %s", c.Selector, c.Message, got, c.Expect)
		}
		if c.Expect == "match" {
			requireSelectorKeysAdmit(t, s, c.Message)
		}
	}
}

func TestSelectorEvaluatorsAgree(t *testing.T) {
	t.Parallel()
	db := newSelectorDatabase(t)
	rapid.Check(t, func(t *rapid.T) {
		m := selectortest.AnyMessage(t)
		for range 10 {
			text := selectortest.Selector(t, m)
			// The negation tells FALSE from UNKNOWN.
			for _, s := range []*selectors.Selector{parsedSelector(t, text), parsedSelector(t, "NOT ("+text+")")} {
				if got := db.matches(t, s, m.Properties, m.Headers); got != s.Matches(m.Lookup) {
					t.Fatalf("%q on %v: PostgreSQL says %v and Go does not", s, m, got)
				}
			}
		}
	})
}

func TestSelectorArithmeticInPostgreSQLIsExact(t *testing.T) {
	t.Parallel()
	db := newSelectorDatabase(t)
	check := func(expression string, a, b, want any) {
		text := fmt.Sprintf("%s = %s", expression, selectortest.Literal(want))
		if f, ok := want.(float64); ok {
			switch {
			case math.IsNaN(f):
				text = fmt.Sprintf("%[1]s <> %[1]s AND NOT (%[1]s >= 0 OR %[1]s < 0)", expression)
			case math.IsInf(f, 0):
				text = fmt.Sprintf("%s = %v / 0.0", expression, math.Copysign(1, f))
			case f == 0:
				text = fmt.Sprintf("1 / (%s) = 1 / %s", expression, selectortest.Literal(f))
			}
		}
		if !db.matches(t, parsedSelector(t, text), selectortest.Fields{"a": a, "b": b}, nil) {
			t.Errorf("%s does not hold for a = %v, b = %v", text, a, b)
		}
	}
	doubles := []float64{0, math.SmallestNonzeroFloat64, 1e-200, 0.1, 1, 3, 1e150, math.MaxFloat64}
	for _, f := range doubles {
		doubles = append(doubles, -f)
	}
	for _, a := range doubles {
		for _, b := range doubles {
			for expression, want := range map[string]float64{
				"a + b": a + b, "a - b": a - b, "a * b": a * b, "a / b": a / b, "a / 0 * b": a / doubles[0] * b, "a / (b / 0)": a / (b / doubles[0]),
			} {
				check(expression, a, b, want)
			}
		}
	}
	longs := []int64{1, -1, 2, -7, 1<<53 + 1, math.MaxInt64, math.MinInt64}
	for _, a := range longs {
		for _, b := range longs {
			for expression, want := range map[string]int64{"a + b": a + b, "a - b": a - b, "a * b": a * b, "a / b": a / b, "-a": -a} {
				check(expression, a, b, want)
			}
		}
	}
}

func TestLongSelectorsInPostgreSQL(t *testing.T) {
	t.Parallel()
	db := newSelectorDatabase(t)
	chain := func(n int, format, separator string) string {
		parts := make([]string, n)
		for i := range parts {
			parts[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(parts, separator)
	}
	many := strings.Repeat("a", 60000)
	for _, c := range []struct {
		text      string
		hit, miss any
	}{
		{chain(2000, "v = %d", " OR "), 1999, 2000},
		{chain(2000, "v <> %d", " AND "), 2000, 1999},
		{"v = " + chain(2000, "%d", " + "), 1999000, 0},
		{"v IN (" + chain(5000, "'id-%d'", ", ") + ")", "id-4999", "id-5000"},
		{strings.Repeat("gone OR TRUE AND NOT FALSE = (", 100) + "v" + strings.Repeat(")", 100), true, false},
		{"v LIKE '" + strings.Repeat("%a", 30000) + "%b'", many + "b", many},
		{"v LIKE '" + strings.Repeat("é%_%", 500) + "'", strings.Repeat("é", 1000), strings.Repeat("é", 999)},
		{"v LIKE 'a\x00%' OR v IN ('\x00', 'b') OR v = 'a\x00'", "b", "a"},
		{"v <> '\x00' AND v NOT LIKE '\x00' AND v LIKE 'a\x00%' ESCAPE '\x00'", "a%", "ab"},
	} {
		s := parsedSelector(t, c.text)
		if !db.matches(t, s, selectortest.Fields{"v": c.hit}, nil) || db.matches(t, s, selectortest.Fields{"v": c.miss}, nil) {
			t.Errorf("%.40q gives a wrong answer", c.text)
		}
	}
}

func TestSelectorReadsAnySpellingOfJSON(t *testing.T) {
	t.Parallel()
	db := newSelectorDatabase(t)
	properties := json.RawMessage(`{ "\u0061" : "\ud83d\ude00\/" , "zero": -0, "big": 1E+2 , "huge": 1e999, "none": null,
		"wide": 18446744073709551616, "JMSType": "property", "JMSXGroupID": "property" }`)
	headers := json.RawMessage(`{"JMSType": "header", "JMSXGroupID": null}`)
	for _, text := range []string{
		"a = '😀/'", "1.0 / zero > 0", "big / 8 = 12.5", "huge IS NULL", "none IS NULL", "wide > 1e19", "JMSType = 'header'", "JMSXGroupID = 'property'",
	} {
		// A program reads its first few identifiers in one way and the rest in another.
		for _, prefix := range []string{"", strings.Repeat("gone OR ", 10)} {
			if !db.matches(t, parsedSelector(t, prefix+text), properties, headers) {
				t.Errorf("%s%s does not match", prefix, text)
			}
		}
	}
	if !db.matches(t, parsedSelector(t, strings.Repeat("gone OR ", 10)+"gone IS NULL"), nil, nil) || !db.matches(t, nil, nil, nil) {
		t.Error("a message with nothing set does not match")
	}
	keys := db.keys(t, properties, nil)
	for name, value := range map[string]any{"a": "😀/", "zero": 0.0, "big": int64(100)} {
		if !slices.Contains(keys, indexKey(name, value)) {
			t.Errorf("no key for %s = %v", name, value)
		}
	}
}

// Stored programs and keys outlive the code that made them.
func TestSelectorStoredFormsAreStable(t *testing.T) {
	t.Parallel()
	const program = `{"version":1,"code":[["push","b:false"],["get","kind"],["push","s:a"],["="],["or",9],["get","n"],["push","l:1"],["\u003e"],["or",9]]}`
	if got := compileSelector(parsedSelector(t, "kind = 'a' OR n > 1")); string(got) != program {
		t.Errorf("got %s", got)
	}
	// The first 8 bytes, signed, of: printf 'kind\0sa' | sha256sum
	if got := indexKey("kind", "a"); got != -6924704493405223080 {
		t.Errorf("got %d", got)
	}
}

func TestIndexKeysAgreeWithPostgreSQL(t *testing.T) {
	t.Parallel()
	db := newSelectorDatabase(t)
	for _, properties := range []any{nil, selectortest.Fields{}} {
		if keys := db.keys(t, properties, nil); keys != nil {
			t.Errorf("a message with nothing to index has the keys %v, not NULL", keys)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		m := selectortest.AnyMessage(t)
		m.Headers["JMSCorrelationID"] = selectortest.Text(t)
		m.Properties[selectortest.Text(t)] = selectortest.Number(t)
		m.Properties["negative zero"] = math.Copysign(0, -1)
		if got, want := db.keys(t, m.Properties, m.Headers), indexKeysOf(m); !slices.Equal(got, want) {
			t.Fatalf("%v: PostgreSQL gives %v and Go %v", m, got, want)
		}
	})
}

func TestSelectorKeysNeverExcludeAMatch(t *testing.T) {
	t.Parallel()
	narrowed := 0
	rapid.Check(t, func(t *rapid.T) {
		m := selectortest.AnyMessage(t)
		for range 30 {
			if s := parsedSelector(t, selectortest.Selector(t, m)); s.Matches(m.Lookup) && selectorKeys(s) != nil {
				narrowed++
				requireSelectorKeysAdmit(t, s, m)
			}
		}
	})
	if narrowed == 0 {
		t.Error("no generated selector both matched and had keys")
	}
}

func TestSelectorKeys(t *testing.T) {
	t.Parallel()
	clause := func(keys ...int64) []int64 { return slices.Sorted(slices.Values(keys)) }
	x, y, one, two := indexKey("s", "x"), indexKey("s", "y"), indexKey("n", int64(1)), indexKey("n", int64(2))
	for text, want := range map[string][][]int64{
		"s = 'x'":                        {{x}},
		"2.0 = n":                        {{two}},
		"n = -0.0":                       {{indexKey("n", int64(0))}},
		"n = 9007199254740993":           {{indexKey("n", 9007199254740992.0)}},
		"ok":                             {{indexKey("ok", true)}},
		"JMSType = 'x'":                  {{indexKey("JMSType", "x")}},
		"s LIKE 'x!%' ESCAPE '!'":        {{indexKey("s", "x%")}},
		"s = 'x' OR n = 1 OR s LIKE 'x'": {clause(x, one)},
		"s IN ('x', 'y') AND (a > b OR c) AND n = 1": {{one}, clause(x, y)},
		"s = 'x' AND n = 1 OR s = 'x' AND n = 2":     {{x}, clause(one, two)},

		"": nil, "TRUE": nil, "s <> 'x'": nil, "NOT ok": nil, "s NOT IN ('x')": nil, "s LIKE 'x%'": nil, "s LIKE '_'": nil,
		"s NOT LIKE 'x'": nil, "s = t": nil, "n + 1 = 2": nil, "s = 'x' OR n > 1": nil, "s IS NULL": nil,
		"JMSPriority = 4": nil, "JMSTimestamp = 1": nil, "JMSMessageID = 'ID:1'": nil, "JMSDeliveryMode IN ('PERSISTENT')": nil,
		"JMSXUserID = 'x'": nil, "JMSXDeliveryCount = 1": nil,
	} {
		if got := selectorKeys(parsedSelector(t, text)); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}
