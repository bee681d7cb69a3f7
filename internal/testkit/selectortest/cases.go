// Package selectortest holds what the tests of both selector evaluators share:
// the table of cases, and generators of selectors and messages.
package selectortest

import (
	"bytes"
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"testing"
)

// Fields maps identifiers to a string, bool, int64 or float64.
type Fields map[string]any

// Message is a message as a selector sees it.
type Message struct{ Headers, Properties Fields }

// Lookup returns the value of an identifier.
func (m Message) Lookup(name string) any {
	if v, ok := m.Headers[name]; ok {
		return v
	}
	return m.Properties[name]
}

// MarshalJSON keeps 2.0 apart from 2.
func (f Fields) MarshalJSON() ([]byte, error) {
	spelled := make(map[string]any, len(f))
	for name, v := range f {
		if double, ok := v.(float64); ok {
			v = json.Number(strconv.FormatFloat(double, 'e', -1, 64))
		}
		spelled[name] = v
	}
	return json.Marshal(spelled)
}

// Case is a selector, a message and what to expect: match, no-match or invalid.
type Case struct {
	Selector, Expect string
	Message          Message
}

// Cases reads a file of cases, one JSON object a line.
func Cases(tb testing.TB, path string) []Case {
	tb.Helper()
	data, err := os.ReadFile(path) //nolint:gosec // Tests name their own data.
	if err != nil {
		tb.Fatal(err)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var cases []Case
	for decoder.More() {
		var line struct {
			Selector, Expect string
			Message          map[string]any
		}
		if err := decoder.Decode(&line); err != nil {
			tb.Fatal(err)
		}
		m := Message{Headers: Fields{"JMSPriority": int64(4), "JMSDeliveryMode": "PERSISTENT"}, Properties: Fields{}}
		for field, header := range map[string]string{"priority": "JMSPriority", "type": "JMSType", "correlation_id": "JMSCorrelationID"} {
			if v, ok := line.Message[field]; ok {
				m.Headers[header] = typed(tb, v)
			}
		}
		if mode, ok := line.Message["delivery_mode"].(string); ok {
			m.Headers["JMSDeliveryMode"] = strings.ToUpper(mode)
		}
		properties, _ := line.Message["properties"].(map[string]any)
		for name, v := range properties {
			m.Properties[name] = typed(tb, v)
		}
		cases = append(cases, Case{Selector: line.Selector, Expect: line.Expect, Message: m})
	}
	if len(cases) == 0 {
		tb.Fatalf("%s holds no cases", path)
	}
	return cases
}

func typed(tb testing.TB, v any) any {
	tb.Helper()
	number, ok := v.(json.Number)
	if !ok {
		return v
	}
	if long, err := number.Int64(); err == nil {
		return long
	}
	double, err := number.Float64()
	if err != nil {
		tb.Fatal(err)
	}
	return double
}
