package wire_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

func TestMessageRefusals(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		message string
		code    core.Code
		word    string
	}{
		{``, core.Malformed, "none"},
		{`{"priority": "high", oops}`, core.Malformed, "line 1"},
		{"{\n\"body\": \"\xff\"}", core.Malformed, "line 2"},
		{`[]`, core.Invalid, "an object"},
		{`{"colour": null}`, core.Invalid, `"colour"`},
		{`{"priority": 1.5}`, core.Invalid, "whole number"},
		{`{"delivery_mode": "PERSISTENT"}`, core.Invalid, "non_persistent"},
		{`{"deliver_at": "2030-01-31"}`, core.Invalid, "RFC 3339"},
		{`{"deliver_at": "2030-01-31T09:00:00Z", "delay_ms": 1}`, core.Invalid, "both"},
		{`{"body_type": "none", "body": 1}`, core.Invalid, "none"},
		{`{"body_type": "text", "body": 1}`, core.Invalid, "a string"},
		{`{"body_type": "bytes", "body": "a-b_"}`, core.Invalid, "base64"},
		{`{"body_type": "map", "body": {"a": []}}`, core.Invalid, "flat object"},
		{`{"body_type": "stream", "body": {}}`, core.Invalid, "flat array"},
		{`{"body_type": "xml"}`, core.Invalid, "body_type"},
		{`{"properties": {"a": 1, "\u0061": 2}}`, core.Invalid, "twice"},
		{`{"properties": {"a": [1]}}`, core.Invalid, "body"},
		{`{"properties": {"a": {}}}`, core.Invalid, `{"int": 1}`},
		{`{"properties": {"a": {"int": 1, "long": 1}}}`, core.Invalid, `{"int": 1}`},
		{`{"properties": {"a": {"byte": 128}}}`, core.Invalid, "byte"},
		{`{"properties": {"a": {"float": 1e39}}}`, core.Invalid, "float"},
		{`{"properties": {"a": {"double": "NaN"}}}`, core.Invalid, "double"},
		{`{"properties": {"a": 1e999}}`, core.Invalid, "double"},
		{`{"properties": {"JMSType": "x"}}`, core.Invalid, "reserved"},
	} {
		_, err := wire.ParseMessage([]byte(tc.message))
		if core.CodeOf(err) != tc.code || !strings.Contains(err.Error(), tc.word) {
			t.Errorf("%s: got %s (%v), want %s with %q", tc.message, core.CodeOf(err), err, tc.code, tc.word)
		}
	}
}

func TestParsedRequestsShareNothingWithTheirInput(t *testing.T) {
	t.Parallel()
	const text = `{"ack": ["r"], "send": [{"destination": "queues/q", "messages": [{"body": "text", "type": "t", "properties": {"a": "b"}}, {"body": {"a": 1, "a": 2}}]}]}`
	data := []byte(text)
	got, err := wire.ParseTransaction(data)
	clear(data)
	want, _ := wire.ParseTransaction([]byte(text))
	if err != nil || !reflect.DeepEqual(got, want) || string(got.Send[0].Messages[1].Body) != `{"a":1,"a":2}` {
		t.Errorf("got %+v, %v", got, err)
	}

	data = []byte(`{"plugins": [{"name": "p", "config": {"a": 1}}], "selector": null}`)
	receive, err := wire.ParseReceive(data)
	clear(data)
	if err != nil || receive.Max != 1 || string(receive.Plugins[0].Config) != `{"a": 1}` {
		t.Errorf("got %+v, %v", receive, err)
	}
}

func TestTypedPropertiesReadBackAsWritten(t *testing.T) {
	t.Parallel()
	property := func(jmsType string, value *rapid.Generator[any]) *rapid.Generator[core.Property] {
		return rapid.Map(value, func(v any) core.Property { return core.Property{Name: "p", Value: v, Type: jmsType} })
	}
	properties := rapid.OneOf(
		property("", rapid.OneOf(rapid.String().AsAny(), rapid.Bool().AsAny(), rapid.Int64().AsAny(), rapid.Float64().AsAny())),
		property("byte", rapid.Int64Range(math.MinInt8, math.MaxInt8).AsAny()),
		property("short", rapid.Int64Range(math.MinInt16, math.MaxInt16).AsAny()),
		property("int", rapid.Int64Range(math.MinInt32, math.MaxInt32).AsAny()),
		property("float", rapid.Float64Range(-math.MaxFloat32, math.MaxFloat32).AsAny()),
	)
	for seed := range 2000 {
		want := properties.Example(seed)
		for _, typed := range []bool{true, false} {
			text := wire.AppendProperties(nil, []core.Property{want}, typed)
			if !typed {
				want.Type = ""
			}
			if got, err := wire.ParseProperties(text); err != nil || len(got) != 1 || got[0] != want {
				t.Fatalf("%#v became %s and then %#v, %v", want, text, got, err)
			}
		}
	}
}

func TestApplyFrame(t *testing.T) {
	t.Parallel()
	m, err := wire.ParseMessage([]byte(`{"body": "old", "type": "t", "content_type": "c", "priority": 7, "properties": {"same": {"byte": 1}, "changed": {"byte": 1}}}`))
	if err != nil {
		t.Fatal(err)
	}
	if same, err := wire.ApplyFrame(m, wire.AppendFrameHeader(nil, m), m.Body); err != nil || !reflect.DeepEqual(same, m) {
		t.Errorf("its own frame made it %+v, %v", same, err)
	}
	out, err := wire.ApplyFrame(m, []byte(`{"body_type": "object", "type": null, "priority": 0, "properties": {"same": 1, "changed": 300}}`), []byte("[ 1 ]"))
	if err != nil {
		t.Fatal(err)
	}
	const want = `"priority":7,"delivery_mode":"persistent","properties":{"same":{"byte":1},"changed":{"long":"300"}},"content_type":"c","body_type":"object","body":[1]}`
	if got := string(wire.AppendMessage(nil, out, true)); !strings.HasSuffix(got, want) || string(m.Body) != "old" {
		t.Errorf("got %s from a body that is now %s", got, m.Body)
	}
	if _, err := wire.ApplyFrame(m, nil, []byte("\xff")); core.CodeOf(err) != core.Malformed {
		t.Errorf("text that is not UTF-8 gave %v", err)
	}
}

// Whatever the input, an error is one for the client, and a message is written
// as one line of JSON.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"messages": [{"body": {"a": [1,` + "\n" + `2.0]}, "properties": {"n": {"int": "1"}}}], "replies": 1}`,
		`{"messages": [{"body_type": "bytes", "body": "AP8=", "deliver_at": "2030-01-31T09:00:00+01:00"}]}`,
		`{"receipts": ["r", null], "reason": "\ud800"}`, `{"plugins": [{"name": "p", "config": 1}], "typed": true}`,
		`{"send": [{"destination": "queues/q", "messages": [{}]}], "ack": []}`, `{"message": {"body": "\r"}, "selector": "a"}`, `{"max"`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		messages, err := wire.ParseSend(data)
		if err == nil {
			if text := wire.AppendMessages(nil, messages, true, func(b []byte) ([]byte, bool) { return b, true }); !json.Valid(text) || bytes.ContainsAny(text, "\r\n") {
				t.Errorf("wrote %q", text)
			}
		}
		for i, err := range []error{
			err, errorOf(wire.ParseRequest(data)), errorOf(wire.ParseTransaction(data)), errorOf(wire.ParseReceive(data)), errorOf(wire.ParseAck(data)),
			errorOf(wire.ParseNack(data)), errorOf(wire.ParseExtend(data)),
		} {
			if _, ok := errors.AsType[*core.Error](err); err != nil && !ok {
				t.Errorf("parser %d gave %v", i, err)
			}
		}
	})
}

func errorOf[T any](_ T, err error) error { return err }

func TestBodiesInPiecesReadBackWhole(t *testing.T) {
	t.Parallel()
	for shift := range 4 { // a character lies across the end of a piece in each way
		text := strings.Repeat("x", shift) + strings.Repeat("😀\"\n\x00é€", 10_000)
		quoted, _ := json.Marshal(text)
		for bodyType, body := range map[core.BodyType][]byte{core.BodyText: []byte(text), core.BodyBytes: []byte(text), core.BodyObject: quoted} {
			var written []byte
			rest := wire.AppendMessageInPieces(nil, &core.Message{BodyType: bodyType, Body: body}, false, func(b []byte) ([]byte, bool) {
				if written = append(written, b...); len(b) > len(body)/4 {
					t.Errorf("%s: a piece has %d of %d bytes", bodyType, len(b), len(body))
				}
				return b[:0], true
			})
			var asText struct{ Body string }
			var asBytes struct{ Body []byte }
			err := json.Unmarshal(append(written, rest...), &asText)
			if bodyType == core.BodyBytes {
				err = json.Unmarshal(append(written, rest...), &asBytes)
				asText.Body = string(asBytes.Body)
			}
			if err != nil || asText.Body != text {
				t.Errorf("%s, shifted by %d, came back changed: %v", bodyType, shift, err)
			}
		}
	}
}
