package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

// Each part names something that comes after it, and two dead-letter queues name each other.
const everyKind = `
topics:
  prices:
    history_ms: 1000
    intakes:
      stripe: {verify: stripe, secret: ${SECRET}, headers: []}
    subscriptions:
      eu: {selector: "region = 'eu' AND note <> '$${x}'", alias: eu, dead_letter_to: queues/failed}
      hook:
        push: {url: "http://127.0.0.1:1/${SECRET}", format: raw, headers: {Authorization: "Bearer ${SECRET}"}}
queues:
  q:
  orders:
    lease_ms: 60000
    backoff: {min_ms: 120000}
    flow_control: {messages: {high: 10}, min_rate: 0.5, max_rate: 100}
    plugins: [{name: keep, config: {n: 2.0}}]
    dead_letter_to: queues/failed
    schedules:
      yearly: {cron: "@yearly", time_zone: Europe/Berlin, message: {body: {big: 12345678901234567890}, properties: {d: 2.0}}}
  failed: {dead_letter_to: queues/parked}
  parked: {dead_letter_to: queues/failed, paused: true}
%s
plugins:
  keep: {file: keep.wasm}
`

const secret = "s3cret-value"

func (u user) write(name, content string) {
	u.t.Helper()
	if err := os.WriteFile(filepath.Join(u.dir, name), []byte(content), 0o600); err != nil {
		u.t.Fatal(err)
	}
}

// another is a user with the same files, and a database of their own.
func (u user) another() user {
	u.url = gatewaytest.Start(u.t, pgtest.Database(u.t)).URL
	u.http = apitest.NewClient(u.t, u.url)
	return u
}

func TestAFileOfFortyIsAppliedDumpedAndAppliedAgain(t *testing.T) {
	u := newUser(t)
	u.env = []string{"SECRET=" + secret}
	var more string
	for i := range 29 {
		more += fmt.Sprintf("  w%d: {max_deliveries: %[1]d}\n", i)
	}
	file := fmt.Sprintf(everyKind, more)
	u.write("all.yaml", file)
	u.write("keep.wasm", string(plugintest.Guest(t, plugintest.KeepAll)))

	plan := u.sees("apply -f all.yaml --dry-run", "+ queues/orders\n", "    lease_ms: 60000\n", "    secret: (not shown)", "    url: (not shown)", "Would create 39, update 0 and delete 0.")
	if strings.Contains(plan, secret) {
		t.Errorf("the plan shows the secret:\n%s", plan)
	}
	u.sees("dump", "queues:\n  q: {}\n")
	other := u.another()
	other.sees("apply -f all.yaml", "Created 40,")
	u.sees("apply -f all.yaml", "Created 39,")
	u.sees("show queues/orders", `{"min_ms":120000,"max_ms":120000}`, `{"n":2.0}`)
	u.sees("ls", "paused", "push active", "1 schedule")
	dump, trail := u.sees("dump"), u.sees("audit -n 0")
	if got := other.sees("dump"); got != dump {
		t.Errorf("the two databases differ:\n%s\n%s", dump, got)
	}

	u.write("dump.yaml", dump)
	u.write("dump.json", u.sees("dump --json"))
	for _, name := range []string{"all.yaml", "dump.yaml", "dump.json"} {
		u.sees("apply --prune -f "+name, "No changes.")
	}
	if u.sees("dump") != dump || u.sees("audit -n 0") != trail {
		t.Error("a second run has changed something")
	}
	u.conformsToSchema(u.sees("dump --json"))

	u.write("all.yaml", strings.NewReplacer("    lease_ms: 60000\n", "", "format: raw, ", "", "time_zone: Europe/Berlin, ", "", ", headers: []", "").Replace(file))
	u.env = []string{"SECRET=another-secret"}
	if plan := u.sees("apply -f all.yaml --dry-run"); strings.Contains(plan, secret) {
		t.Errorf("the plan shows the old secret:\n%s", plan)
	}
	u.sees("apply -f all.yaml", "~ queues/orders\n    lease_ms: 60000 -> 30000\n", `format: "raw" -> "message"`, `time_zone: "Europe/Berlin" -> "UTC"`,
		`headers: [] -> ["Stripe-Signature"]`, "secret: (not shown)", "updated 4 ")
	u.sees("apply -f all.yaml", "No changes.")

	// A dump has no secrets, so an empty database needs them put in.
	third := u.another()
	third.fails("apply -f dump.yaml", "plugins/keep", "--plugin-dir")
	u.write("whole.yaml", u.sees("dump --plugin-dir modules"))
	third.fails("apply -f whole.yaml", "no value of Authorization is stored")
	u.write("whole.yaml", strings.NewReplacer(core.KeptHeader, "${SECRET}", "verify: stripe", "{verify: stripe, secret: ${SECRET}}").Replace(u.sees("dump --plugin-dir modules")))
	third.sees("apply -f whole.yaml", "Created 40,")
}

func (u user) conformsToSchema(document string) {
	u.t.Helper()
	schema, err := jsonschema.UnmarshalJSON(bytes.NewReader(u.http.Get(u.t, "/settings.schema.json").Body))
	compiler := jsonschema.NewCompiler()
	if err := errors.Join(err, compiler.AddResource("settings.json", schema)); err != nil {
		u.t.Fatal(err)
	}
	compiled := compiler.MustCompile("settings.json")
	for text, valid := range map[string]bool{
		document: true, `{"queues": {"q": null}, "x-a": 1}`: true, `{"queues": {"q": {"lease": 1}}}`: false, `{"queues": {"q": {"lease_ms": 1}}}`: false,
	} {
		var value any
		if err := errors.Join(json.Unmarshal([]byte(text), &value), compiled.Validate(value)); (err == nil) != valid {
			u.t.Errorf("the schema says %v of %s", err, text)
		}
	}
}

func TestAFaultAnywhereInTheFileChangesNothingAndHasItsLine(t *testing.T) {
	u := newUser(t)
	u.write("bad.wasm", "text")
	u.write("picky.wasm", string(plugintest.Guest(t, plugintest.KeepAll+`(func (export "postern_configure") (param i32 i32) (result i32) (i32.const 1))`)))
	u.sees("send queues/q kept")
	for fault, want := range map[string]string{
		"  z:\n    paused: true\n    lease: 1":      `line 5: queues/z/lease: unknown field "lease"`,
		"  z:\n    lease_ms: 5":                     "line 4: queues/z/lease_ms: lease_ms is 5; it must be",
		"  z:\n    paused: yes":                     "line 4: queues/z/paused: paused must be true or false",
		"  z:\n    backoff: {min_ms: 2, max_ms: 1}": "line 4: queues/z/backoff:",
		"  z:\n    dead_letter_to: queues/typo":     "line 4: queues/z/dead_letter_to: queues/typo does not exist",
		"  z: [1]":                                  "line 3: queues/z: it must be an object",
		"  a/b:":                                    "line 3: queues/a/b: the name",
		"  z:\n    exclusive: true\n    push: {url: 'http://127.0.0.1:1'}":        "line 4: queues/z/exclusive:",
		"  z:\n    push:\n      url: nowhere":                                     "line 5: queues/z/push/url:",
		"  z:\n    intakes:\n      i: {verify: github}":                           `line 5: queues/z/intakes/i: to verify github signatures, "secret" is needed`,
		"  z:\n    schedules:\n      s:\n        cron: 61 * * * *":                "line 6: queues/z/schedules/s/cron:",
		"  z:\n    plugins: [{name: none}]":                                       "line 4: queues/z/plugins: plugins: there is no plugin none",
		"  z:\n    plugins: [{name: p}]\nplugins:\n  p: {file: picky.wasm}":       "line 4: queues/z/plugins:",
		"plugins:\n  p: {file: bad.wasm}":                                         "line 4: plugins/p:",
		"plugins:\n  p:\n    file: none.wasm":                                     "line 5: open none.wasm",
		"topics:\n  t:\n    subscriptions:\n      s: {selector: 'a =='}":          "line 6: topics/t/subscriptions/s/selector:",
		"topics:\n  t:\n    subscriptions: {r: {alias: a},\n      s: {alias: a}}": "line 6: topics/t/subscriptions/s/alias:",
		"queus:": `line 3: queus: unknown field`,
	} {
		u.write("f.yaml", "queues:\n  a:\n"+fault+"\n")
		u.fails("apply -f f.yaml", "f.yaml: "+want)
	}
	if got := u.sees("dump"); got != "queues:\n  q: {}\n" {
		t.Errorf("now there is\n%s", got)
	}
}

func TestPruningSparesMessagesAndWhatIsTemporary(t *testing.T) {
	u := newUser(t)
	u.run("apply -f -", "topics: {t: {subscriptions: {a: {alias: x}, b: {alias: y}, c: }, schedules: {s: {cron: '@yearly'}}}}", true, "Created 5", "1 more")
	temporary := apitest.Decode[struct{ Path string }](t, u.http.Post(t, "queues", nil).Body).Path
	u.http.Put(t, "topics/t/subscriptions/mine", map[string]any{"auto_delete": true, "connection": u.http.Connect(t)})
	u.run("apply -f - --prune", "queues: {q: }", false, "topics/t is not in the file, and a subscription that would stay needs it")
	u.sees("send topics/t kept")
	const swapped = "topics: {t: {subscriptions: {a: {alias: y}, b: {alias: x}}}}"
	u.run("apply -f - --prune", swapped, false, "topics/t/subscriptions/c is not in the file, and has messages", "--force")
	u.run("apply -f - --prune --force", "{}", false, "names nothing")
	u.sees("show queues/q")
	u.run("apply -f - --prune --force", swapped, true, "- queues/q\n", "- topics/t/schedules/s\n", "- topics/t/subscriptions/c\n", "updated 2 and deleted 3.")
	u.sees("ls", temporary, "subscriptions/mine")
	u.fails("show queues/q")
}

func TestATeamAppliesAndPrunesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	admin, team := apitest.CreateKey(t, database, "admin", "admin"), apitest.CreateKey(t, database, "team", "manage:queues/team.*", "browse:queues/*")
	g := apitest.Start(t, database)
	g.As(admin).Put(t, "settings", `{"queues": {"theirs": {}, "team.old": {}}}`)
	for file, scope := range map[string]string{
		`{"queues": {"theirs": {}}}`: "manage:queues/theirs", `{"queues": {"team.a": {"dead_letter_to": "queues/theirs"}}}`: "send:queues/theirs",
		`{"queues": {"team.a": {"push": {"url": "http://127.0.0.1:1"}}}}`: "consume:queues/team.a", `{"queues": {"team.a": {"schedules": {"s": {"cron": "@daily"}}}}}`: "send:queues/team.a",
		`{"plugins": {"p": {"module": "AA=="}}}`: "admin",
	} {
		g.As(team).Do(t, http.MethodPut, "settings", file).Problem(t, 403, core.Forbidden, scope)
	}
	g.As(team).Put(t, "settings?prune=true", `{"queues": {"team.new": {}}}`)
	for key, want := range map[string]string{team: `{"queues":{"team.new":{}}}`, admin: `{"queues":{"team.new":{},"theirs":{}}}`} {
		if got := strings.TrimSpace(string(g.As(key).Get(t, "settings").Body)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
