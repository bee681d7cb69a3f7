package selectors

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/postern/postern/internal/testkit/selectortest"
)

func always(v any) func(string) any { return func(string) any { return v } }

// The cases are model-written from the specification and were compared with
// ActiveMQ 5.17.2; activemq_differs marks those where that broker departs.
func TestCases(t *testing.T) {
	t.Parallel()
	for _, c := range selectortest.Cases(t, "testdata/cases.jsonl") {
		got := "no-match"
		s, err := Parse(c.Selector)
		if err != nil {
			got = "invalid"
		} else if s.Matches(c.Message.Lookup) {
			got = "match"
		}
		if got != c.Expect {
			t.Errorf("%q on %v: got %s (%v), want %s", c.Selector, c.Message, got, err, c.Expect)
		}
	}
}

func TestNilAndZeroSelectorsMatchEverything(t *testing.T) {
	t.Parallel()
	for _, s := range []*Selector{nil, {}} {
		if !s.Matches(always(nil)) || s.String() != "" {
			t.Errorf("%#v is not blank", s)
		}
	}
}

func TestOtherGoTypes(t *testing.T) {
	t.Parallel()
	type name string
	type flag bool
	for text, values := range map[string][]any{
		"v / 2 = 3":   {7, int8(7), uint16(7), uint64(7), time.Duration(7), json.Number("7")},
		"v / 2 = 3.5": {float32(7), json.Number("7.0")},
		"v > 1e19":    {uint64(math.MaxUint64)},
		"v = 'x'":     {name("x")},
		"v":           {flag(true)},
		"v IS NOT NULL AND NOT (v = v OR v <> v)": {[]byte("x"), struct{}{}, json.Number("x")},
	} {
		for _, v := range values {
			if !mustParse(t, text).Matches(always(v)) {
				t.Errorf("%q does not match %#v", text, v)
			}
		}
	}
}

func TestLongSelectors(t *testing.T) {
	t.Parallel()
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
		{chain(2000, "(v <> %d)", " AND "), 2000, 1999},
		{"v = " + chain(2000, "%d", " + "), 1999000, 0},
		{"v IN (" + chain(5000, "'id-%d'", ", ") + ")", "id-4999", "id-5000"},
		{"v LIKE '" + strings.Repeat("%a", 30000) + "%b'", many + "b", many},
		{"v LIKE '%" + many[:30000] + "b%'", many + "b", many},
		{"v LIKE '%" + strings.Repeat("a_", 2000) + "b%'", many + "b", many},
	} {
		if s := mustParse(t, c.text); !s.Matches(always(c.hit)) || s.Matches(always(c.miss)) {
			t.Errorf("%.40q gives a wrong answer", c.text)
		}
	}
}

func TestLikeAgreesWithRegularExpressions(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		// The pattern is the subject with some characters blanked or changed, so that near misses are common.
		subject := rapid.SliceOfN(rapid.SampledFrom([]rune("aaaé\n")), rapid.SampledFrom([]int{0, 150, 400}).Draw(t, "least"), 500).Draw(t, "subject")
		pattern := append([]rune{}, subject...)
		for range rapid.IntRange(0, min(len(pattern), 8)).Draw(t, "edits") {
			at := rapid.IntRange(0, len(pattern)-1).Draw(t, "at")
			pattern[at] = rapid.SampledFrom([]rune("_%_é")).Draw(t, "with")
		}
		for _, like := range []string{string(pattern), "%" + string(pattern) + "%", "%" + string(pattern[len(pattern)/2:])} {
			expression := regexp.MustCompile("(?s)^" + strings.NewReplacer("%", ".*", "_", ".").Replace(like) + "$")
			for _, v := range []string{string(subject), "é" + string(subject) + "a", string(subject[len(subject)/4:])} {
				if got := mustParse(t, "v LIKE '"+like+"'").Matches(always(v)); got != expression.MatchString(v) {
					t.Fatalf("%q LIKE %q: got %v", v, like, got)
				}
			}
		}
	})
}

//nolint:paralleltest // AllocsPerRun counts the whole process.
func TestMatchesDoesNotAllocate(t *testing.T) {
	s := mustParse(t, "s IN ('abc') AND s LIKE 'a%_c%' AND -n * 1.5 BETWEEN -2000 AND 0 AND (n > 1) = TRUE AND gone IS NULL")
	m := selectortest.Message{Properties: selectortest.Fields{"s": "abc", "n": int64(1000)}}
	allocations := testing.AllocsPerRun(100, func() {
		if !s.Matches(m.Lookup) {
			t.Error("no match")
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations a call", allocations)
	}
}
