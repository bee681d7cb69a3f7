package settingsfile

import (
	"bytes"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/postern/postern/internal/testkit/selectortest"
)

func init() { selectortest.Seeded() }

func environment(name string) string { return map[string]string{"TOKEN": `s3cr"et: {x}`}[name] }

func TestFilesAsPeopleSaveThemGiveTheSameJSON(t *testing.T) {
	const clean = "queues:\n  2024: {lease_ms: 60000, push: {secret: ${TOKEN}}}\n  größe:\n"
	const want = `{"queues":{"2024":{"lease_ms":60000,"push":{"secret":"s3cr\"et: {x}"}},"größe":null}}`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"),
		"a byte-order mark": "\ufeff" + clean, "UTF-16": utf16, "no last line end": strings.TrimSpace(clean),
		"comments":          "# uses ${UNSET}\n---\n" + strings.ReplaceAll(clean, "\n", " # note\n") + "---\n",
		"tabs after colons": strings.ReplaceAll(clean, ": ", ":\t"),
		"JSON with tabs":    "{\r\n\t\"queues\": {\"2024\": {\"lease_ms\": 60000, \"push\": {\"secret\": \"${TOKEN}\"}},\r\n\t\"gr\\u00f6\\u00dfe\": null}}",
		"anchors":           "x-slow: &slow {lease_ms: 1, push: {secret: '${TOKEN}'}}\nqueues:\n  2024: {<<: *slow, lease_ms: 60_000}\n  größe: ~\n",
	} {
		if f, err := Read([]byte(text), environment); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if string(f.JSON) != want {
			t.Errorf("%s: got %s", name, f.JSON)
		}
	}
}

func TestARefusalNamesItsLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"queues:\n\torders: {}\n":           "line 2: it is indented with a tab",
		"a:\n  b:\n    cron: */5 * * * *\n": "line 3: YAML does not let a value begin",
		"a:\n  cron: @every 1s\n":           "line 2: YAML does not let a value begin",
		"{\n  // mine\n  \"a\": {}\n}":      "line 2: a comment begins with #",
		"a:\n  b: 1\n  b: 2\n":              `line 3: "b" is on line 2 already`,
		"{\"a\": 1,\n\"a\": 2}":             `line 2: "a" is on line 1 already`,
		"a:\n  b: 010\n":                    "line 2: 010 can be read in more than one way",
		"a: 1\nb: ${UNSET}\n":               "line 2: the environment has no value for ${UNSET}",
		"a: ${TOKEN:?unset}\n":              "line 1: a variable is written", "a: ${{ secrets.X }}\n": "line 1: a variable is written", "secret: $TOKEN\n": "line 1: a variable is written",
		"a:\n  b: 1\n c: 2\n\n\n\nd: |\n  // text\n": "did not find expected key",
		"a: !env TOKEN\n":   "line 1: the tag !env",
		"a: 1\n---\nb: 2\n": "line 2: a second document",
		"a: &a [*a]\n":      "levels deep",
		"a: &a {<<: *a}\n":  "<< takes",
		"# nothing\n":       "empty",
		"a: gr\xf6\xdfe\n":  "not UTF-8",
	} {
		if _, err := Read([]byte(text), environment); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %s", text, err, want)
		}
	}
}

func TestWhatIsWrittenIsReadBack(t *testing.T) {
	odd := rapid.SampledFrom([]string{"${TOKEN}", "$${TOKEN}", "$", "${", "{", "<<", "true", "010", "1e3", "1e400", "~", "\n", " ", "\t", "#", ": ", "@", "*", "\x00", "\u0085", "😀", "2027-01-01", "\r", "'"})
	rapid.Check(t, func(t *rapid.T) {
		text, _ := jsontext.AppendQuote(nil, strings.Join(rapid.SliceOfN(odd, 0, 4).Draw(t, "parts"), ""))
		json := `{"a":{` + string(text) + `:[` + string(text) + `,2.0,1e400,123456789012345678901234567890,null,true,{},[]]}}`
		var written bytes.Buffer
		if err := WriteYAML(&written, Escape([]byte(json))); err != nil {
			t.Fatal(err)
		}
		for _, file := range [][]byte{written.Bytes(), Escape([]byte(json))} {
			if f, err := Read(file, environment); err != nil {
				t.Fatalf("%v in\n%s", err, file)
			} else if string(f.JSON) != json {
				t.Fatalf("%s came back as %s from\n%s", json, f.JSON, file)
			}
		}
	})
}

func TestValuesAreConcealedWhole(t *testing.T) {
	f, err := Read([]byte("a: {b: ['${A}/${B}'], c: x}"), func(name string) string { return map[string]string{"A": "production", "B": "production-9f8e"}[name] })
	if err != nil {
		t.Fatal(err)
	}
	if got := f.Conceal("production/production-9f8e"); got != "${A}/${B}" || !f.Expanded("/a/b") || f.Expanded("/a/c") {
		t.Errorf("got %s, and %v", got, f.expanded)
	}
}
