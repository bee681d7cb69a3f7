package selectors

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/postern/postern/internal/testkit/selectortest"
)

func init() { selectortest.Seeded() }

func mustParse(t rapid.TB, text string) *Selector {
	t.Helper()
	s, err := Parse(text)
	if err != nil {
		t.Fatalf("%.200q: %v", text, err)
	}
	return s
}

func TestErrorsNameThePlaceAndTheWayOut(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		text     string
		position int
		says     string
	}{
		{"n != 1", 3, "write <>"},
		{"n == 1", 3, "single ="},
		{"n => 1", 3, "write >="},
		{"a && b", 3, "write AND"},
		{"a || b", 3, "write OR"},
		{"!ok", 1, "write NOT"},
		{`s = "x"`, 5, "single quotes"},
		{`s IN ("x")`, 7, "names take none"},
		{"'😀é' = ‘x’", 8, "typographic quote"},
		{"n = NULL", 5, "IS NULL"},
		{"n NOT NULL", 7, "IS NOT NULL"},
		{"n =\u00a01", 4, "U+00A0"},
		{"\ufeffn = 1", 1, "byte order mark"},
		{"n = \x1b[0m", 5, "U+001B"},
		{"s = 'caf\xe9'", 9, "UTF-8"},
		{"s = 'it", 5, "closing quote"},
		{"order.id = 1", 6, "dot"},
		{"n IN (1, 2)", 7, "n = 1 OR n = 2"},
		{"1 < n < 5", 7, "BETWEEN"},
		{"lower(s) = 'a'", 1, "function"},
		{"day > '2026-01-01'", 7, "only on numbers"},
		{"ok AND 1", 8, "not a condition"},
		{"1 != n", 3, "write <>"},
		{"n = 1 AND", 10, "ends"},
		{"(n = 1", 7, ")"},
		{"in = 1", 1, "reserved word IN"},
		{"(s) IS NULL", 1, "bare name"},
		{"s lıke 'x'", 3, "expected AND"},
		{"s iſ NULL", 3, "expected AND"},
		{"s LIKE 'x' ESCAPE ''", 19, "one character"},
		{"JMSReplyTo = 'q'", 1, "cannot be selected"},
		{"n = 08", 5, "octal"},
		{"n = 1_", 5, "not a number"},
		{"n = 0b12", 5, "not a number"},
		{"n = 1.5L", 5, "not a number"},
		{"n = 1e", 5, "not a number"},
		{"n = 0x1.8", 5, "exponent"},
		{"n = 1 - 9223372036854775808", 9, "64-bit"},
		{"n = -(9223372036854775808)", 7, "64-bit"},
		{strings.Repeat("(", 101) + "a" + strings.Repeat(")", 101), 101, "100 deep"},
		{strings.Repeat("(", 60000), 101, "100 deep"},
		{strings.Repeat("NOT ", 101) + "a", 401, "100 deep"},
		{strings.Repeat("-", 60000) + "a = 1", 101, "100 deep"},
		{strings.Repeat("a", 65537), 65537, "64 KiB"},
	} {
		_, err := Parse(c.text)
		invalid, ok := errors.AsType[*Error](err)
		if !ok || invalid.Position != c.position || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%.40q: got %v, want position %d and %q", c.text, err, c.position, c.says)
		}
	}
}

func TestString(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		" \t\r\n\f":                            "",
		"n=2_6or n=0x1_Al or n=0_32":           "n = 26 OR n = 26 OR n = 26",
		"n=0xFFFFFFFFFFFFFFFF+-(0b11)":         "n = -1 + -3",
		"n=2.f*08d/0x.8p1 - -0.":               "n = 2.0 * 8.0 / 1.0 - -0.0",
		"((a)) and (not (b or c))":             "a AND NOT (b OR c)",
		"a-(b-c)>(a*b)+-(c*a)":                 "a - (b - c) > a * b + -(c * a)",
		"s not in('b','it''s','b')":            "s NOT IN ('b', 'it''s')",
		"s like'a!%'escape'!'or s is not null": "s LIKE 'a!%' ESCAPE '!' OR s IS NOT NULL",
	} {
		if got := mustParse(t, text).String(); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func requireRoundTrip(t rapid.TB, s *Selector) {
	t.Helper()
	printed := s.String()
	again := mustParse(t, printed)
	if !reflect.DeepEqual(again.root(), s.root()) || again.String() != printed {
		t.Fatalf("%.200q parses to another tree, %.200q", printed, again)
	}
}

func TestPrintedSelectorsParseBack(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			requireRoundTrip(t, mustParse(t, selectortest.Selector(t, selectortest.Message{})))
		}
	})
}

func TestSelectorsAtTheLimitsParseBack(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		strings.Repeat("1+", 32766) + "1=10",
		strings.Repeat("NOT (a OR ", 100) + "n = 0xFFFFFFFFFFFFFFFF" + strings.Repeat(")", 100),
	} {
		requireRoundTrip(t, mustParse(t, text))
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range selectortest.Cases(f, "testdata/cases.jsonl") {
		f.Add(c.Selector)
	}
	values := []any{nil, "a%", true, int64(-7), 0.5}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Parse(text)
		if err != nil {
			invalid, ok := errors.AsType[*Error](err)
			if !ok || invalid.Position < 1 || invalid.Position > utf8.RuneCountInString(text)+1 {
				t.Fatalf("%q: no position within the text: %v", text, err)
			}
			return
		}
		requireRoundTrip(t, s)
		lookup := func(name string) any { return values[int(name[0])%len(values)] }
		if negated, err := Parse("NOT (" + text + ")"); err == nil && s.Matches(lookup) && negated.Matches(lookup) {
			t.Fatalf("%q and its negation both match", text)
		}
	})
}
