package plugins

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/plugintest"
)

// example checks and stores a built plugin, which must export just one of the two functions.
func example(t *testing.T, module []byte, isFilter bool) (*testHost, core.PluginCall) {
	t.Helper()
	h := newHost(t, patient)
	filters, transforms, err := h.Check(t.Context(), module)
	if err != nil || filters != isFilter || transforms == isFilter {
		t.Fatalf("filters: %v, transforms: %v, %v", filters, transforms, err)
	}
	return h, h.store(module)
}

func wantRefusedConfigs(t *testing.T, h *testHost, call core.PluginCall, reasons map[string]string) {
	t.Helper()
	for config, reason := range reasons {
		call.Config = config
		wantError(t, h.Prepare(t.Context(), call), core.PluginFailed, reason)
	}
}

func TestJSONFilterExample(t *testing.T) {
	t.Parallel()
	h, call := example(t, plugintest.Example(t, "json-filter"), true)
	call.Config = `{"field":"a.1.b","in":["paid",9007199254740993,2,true,null]}`
	for body, want := range map[string]bool{
		`{"a":[0,{"b":"paid"}]}`:            true,
		`{"a":[0,{"b":"p\u0061id"}]}`:       true,
		"\ufeff" + `{"a":[0,{"b":"paid"}]}`: true,
		`{"a":{"1":{"b":true}}}`:            true,
		`{"a":[0,{"b":9007199254740993}]}`:  true,
		`{"a":[0,{"b":2.0}]}`:               true,
		`{"a":[0,{"b":null}]}`:              true,
		`{"a":[0,{"b":9007199254740992}]}`:  false,
		`{"a":[0,{"b":1e999999}]}`:          false,
		`{"a":[0,{"b":"2"}]}`:               false,
		`{"a":[0,{"b":["paid"]}]}`:          false,
		`{"a":[0,{}]}`:                      false,
		`{"a":[{"b":"paid"}]}`:              false,
		`two pizzas`:                        false,
		``:                                  false,
	} {
		if keep, err := h.Filter(t.Context(), call, message(core.BodyText, body)); err != nil || keep != want {
			t.Errorf("%s: got %v, %v", body, keep, err)
		}
	}
	wantRefusedConfigs(t, h, call, map[string]string{
		``:                        `needs "field" and "in"`,
		`{"field":"a","is":[1]}`:  `unknown field "is"`,
		`{"field":"a","in":[{}]}`: `takes strings`,
	})
}

func TestRedactExample(t *testing.T) {
	t.Parallel()
	h, call := example(t, plugintest.Example(t, "redact"), false)
	call.Config = `{"fields":["email","clé"]}`
	for body, want := range map[string]string{
		`{"id":9007199254740993,"x":2.0,"email":"a@b"}`:       `{"id":9007199254740993,"x":2.0,"email":"[redacted]"}`,
		`[{"a":{"email":{"email":["}"]},"clé":1e3}},"email"]`: `[{"a":{"email":"[redacted]","clé":"[redacted]"}},"email"]`,
		`{"\u0065mail":1,"cl\u00E9":2,"email":3}`:             `{"\u0065mail":"[redacted]","cl\u00E9":"[redacted]","email":"[redacted]"}`,
		`{"note":"\"email\":1\\","emails":"\u0000"}`:          `{"note":"\"email\":1\\","emails":"\u0000"}`,
		"\ufeff{ \"email\" :\r\n null }\r\n":                  "{ \"email\" :\r\n \"[redacted]\" }",
		``:                                                    ``,
	} {
		if got, err := h.Transform(t.Context(), call, message(core.BodyText, body)); err != nil || string(got.Body) != want {
			t.Errorf("%s: got %+v, %v", body, got, err)
		}
	}

	call.Config = `{"fields":["email"],"with":"*"}`
	large := `,{"pad":"` + strings.Repeat("x", 8_000_000) + `"}]`
	m := message(core.BodyObject, `[{"email":1}`+large)
	m.Properties = []core.Property{{Name: "email", Value: "a@b"}, {Name: "n", Value: int64(1<<53 + 1)}, {Name: "x", Value: 2.0, Type: "float"}}
	got, err := h.Transform(t.Context(), call, m)
	must(t, err)
	want := slices.Concat([]core.Property{{Name: "email", Value: "*"}}, m.Properties[1:])
	if !reflect.DeepEqual(got.Properties, want) || string(got.Body) != `[{"email":"*"}`+large {
		t.Errorf("got %v and %.40s", got.Properties, got.Body)
	}

	_, err = h.Transform(t.Context(), call, message(core.BodyText, "email: a@b"))
	wantError(t, err, core.PluginFailed, "the body is not JSON")
	wantRefusedConfigs(t, h, call, map[string]string{
		``:                   `needs "fields"`,
		`{"fields":"email"}`: `needs "fields"`,
		`{"fields":[1]}`:     `needs "fields"`,
		`{"field":["a"]}`:    `unknown setting "field"`,
	})
}

func TestCloudEventsExample(t *testing.T) {
	t.Parallel()
	h, call := example(t, plugintest.Example(t, "cloudevents"), false)
	const start = `{"specversion":"1.0","id":"ID:000000000000002a-1896080400000000","source":"/queues/orders","type":"postern.message","time":"2030-01-31T09:00:00Z"`
	labelled := func(contentType string, m *core.Message) *core.Message {
		m.ContentType = contentType
		return m
	}
	for m, want := range map[*core.Message]string{
		labelled("application/json", message(core.BodyText, `{"n": 1}`)): `,"datacontenttype":"application/json","data":{"n":1}}`,
		labelled("application/x+json", message(core.BodyText, `{`)):      `,"datacontenttype":"application/x+json","data_base64":"ew=="}`,
		labelled("text/plain", message(core.BodyObject, `[1]`)):          `,"datacontenttype":"text/plain","data":"[1]"}`,
		message(core.BodyObject, `{"n":9007199254740993,"x":2.0}`):       `,"datacontenttype":"application/json","data":{"n":9007199254740993,"x":2.0}}`,
		message(core.BodyText, "two pizzas"):                             `,"datacontenttype":"text/plain","data":"two pizzas"}`,
		message(core.BodyBytes, "\x00\xff"):                              `,"datacontenttype":"application/octet-stream","data_base64":"AP8="}`,
		message(core.BodyNone, ""):                                       `}`,
	} {
		m.Properties = []core.Property{{Name: "n", Value: int64(1), Type: "byte"}}
		got, err := h.Transform(t.Context(), call, m)
		must(t, err)
		if string(got.Body) != start+want || got.BodyType != core.BodyObject || got.ContentType != "application/cloudevents+json" ||
			!reflect.DeepEqual(got.Properties, m.Properties) {
			t.Errorf("%s: got %s in %+v", m.BodyType, got.Body, got)
		}
	}

	call.Config = `{"source":"urn:shop","type":"order"}`
	got, err := h.Transform(t.Context(), call, message(core.BodyText, strings.Repeat("x", 4<<20)))
	must(t, err)
	if !bytes.Contains(got.Body, []byte(`"source":"urn:shop","type":"order"`)) {
		t.Errorf("got %.200s", got.Body)
	}
}

func TestGoKit(t *testing.T) {
	t.Parallel()
	h, call := example(t, plugintest.Go(t, `package main

import (
	"errors"
	"os"
	"time"

	guest "github.com/postern/postern/sdk/guest/go"
	"github.com/postern/postern/sdk/guest/go/transform"
)

func init() {
	transform.Register(func(_ struct{}, m *guest.Message) error {
		switch string(m.Body) {
		case "error":
			return errors.New("out of pizza")
		case "panic":
			println("about to")
			panic("oven on fire")
		case "sleep":
			time.Sleep(time.Hour)
		}
		time.Sleep(time.Millisecond)
		guest.Log(guest.Debug, "logged")
		os.Stdout.WriteString("prin")
		os.Stdout.WriteString("ted")
		m.Header().Type, m.Header().Properties["seen"] = "stamped", true
		return nil
	})
}

func main() {}`), false)
	for body, reason := range map[string]string{"error": "returned -1: out of pizza", "panic": "panic: oven on fire", "sleep": overTime} {
		_, err := h.Transform(t.Context(), call, message(core.BodyText, body))
		wantError(t, err, core.PluginFailed, reason)
	}

	logs, m := record(&call), message(core.BodyText, "hi")
	m.Properties = []core.Property{{Name: "n", Value: int64(1<<53 + 1)}, {Name: "r", Value: 2.0}}
	got, err := h.Transform(t.Context(), call, m)
	must(t, err)
	if got.Type != "stamped" || !reflect.DeepEqual(got.Properties, append(m.Properties, core.Property{Name: "seen", Value: true})) {
		t.Errorf("got %+v", got)
	}
	if want := []core.PluginLog{{Level: "debug", Text: "logged"}, {Level: "info", Text: "printed"}}; !reflect.DeepEqual(*logs, want) {
		t.Errorf("logged %v", *logs)
	}
}

func TestGoProgramBuiltAsACommandIsRefused(t *testing.T) {
	t.Parallel()
	module := append(plugintest.Guest(t, plugintest.KeepAll+`(func (export "_start"))`), "\x00\x0b\x0ago:buildid"...)
	_, _, err := newHost(t, patient).Check(t.Context(), module)
	wantError(t, err, core.InvalidPlugin, "-buildmode=c-shared")
}

func TestAssemblyScriptKitReadsJSONAsGoDoes(t *testing.T) {
	t.Parallel()
	h, call := example(t, plugintest.AssemblyScript(t, `
		import { Json, JsonKind, Level, log, Message, onFilter } from "postern-guest/assembly";
		export * from "postern-guest/assembly/filter";

		function copy(json: Json): string {
			if (json.kind === JsonKind.String) return Json.quote(json.text()).toString();
			if (json.kind === JsonKind.Array) return "[" + json.elements().map<string>((e: Json): string => copy(e)).join(",") + "]";
			if (json.kind !== JsonKind.Object) return json.text();
			const members = json.members();
			const parts: string[] = [];
			for (let i = 0; i < members.length; i++) parts.push(Json.quote(members[i].name).toString() + ":" + copy(members[i].value));
			return "{" + parts.join(",") + "}";
		}

		onFilter((message: Message): bool => {
			const json = Json.parse(message.body);
			if (json) log(Level.Info, copy(json));
			return json !== null;
		});`), true)
	decode := func(text []byte) (value any) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		must(t, decoder.Decode(&value))
		return value
	}
	const seed, alphabet = ` {"a" : [0, -1.5e+10, true,false ,null, [], {}], "\n\"\\\/" :{"b":"x\u0041y"}} `, ` "\,:[]{}01-+.eEtun` + "\n"
	logs, random := record(&call), rand.New(rand.NewPCG(1, 2))
	for i := range 2000 {
		body := []byte(seed)
		switch at := random.IntN(len(body)); {
		case i == 0:
			body = []byte(`"é😀\ud83d\ude00"`)
		case i%3 == 0:
			body = slices.Delete(body, at, at+random.IntN(len(body)-at))
		default:
			body[at] = alphabet[random.IntN(len(alphabet))]
		}
		valid, err := h.Filter(t.Context(), call, message(core.BodyBytes, string(body)))
		if err != nil || valid != json.Valid(body) {
			t.Fatalf("%s: got %v, %v", body, valid, err)
		}
		if valid && !reflect.DeepEqual(decode([]byte((*logs)[0].Text)), decode(body)) {
			t.Fatalf("%s was read as %s", body, (*logs)[0].Text)
		}
		*logs = nil
	}
}
