// Package conformance holds the Go, TypeScript and Python SDKs to one list of scenarios.
package conformance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// step is a line of scenarios.json. In a path, $ stands for a prefix of the run's
// own. In a list, "1..3" stands for "1", "2", "3". A message is named by its body,
// and a redelivered one by its body and count: "a#2".
//
// A handler fails the first delivery of "fail" and of "panic", waits for
// open_gate on a body that starts with "hold", and replies where it is asked to.
// It dead-letters "dead", and asks for the first delivery of "retry" again in a second.
//
// send_each makes a call for each body, all at once. The gateway refuses "bad", and
// "impatient" is cancelled after 50 ms. With dedup, a body is also its message's dedup_id.
//
// sql_send and sql_ack work in a transaction, which stays open until sql_commit. A message
// from send_deepest is named by its type, "object".
//
// Steps that name no connection share one. What a named one's handlers hear starts
// with its name: "x: a". The path "temporary" is the last temporary destination.
type step struct {
	Do          string   `json:"do"`
	Session     string   `json:"session,omitempty"`
	Mode        string   `json:"mode,omitempty"`
	Path        string   `json:"path,omitempty"`
	Bodies      []string `json:"bodies,omitempty"`
	Selector    string   `json:"selector,omitempty"`
	WaitMillis  *int     `json:"wait_ms,omitempty"`
	WorkMillis  int      `json:"work_ms,omitempty"`
	Concurrency int      `json:"concurrency,omitempty"`
	Replies     int      `json:"replies,omitempty"`
	AtMost      int      `json:"at_most,omitempty"`
	Skip        int      `json:"skip,omitempty"`
	ThenStatus  int64    `json:"then_status,omitempty"`

	Connection    string `json:"connection,omitempty"`
	Consumer      string `json:"consumer,omitempty"` // a receive that names none makes its own
	ClientID      string `json:"client_id,omitempty"`
	TimeoutMillis int    `json:"timeout_ms,omitempty"`
	Group         string `json:"group,omitempty"`
	Dedup         bool   `json:"dedup,omitempty"`

	Settings json.RawMessage `json:"settings,omitempty"`
	Counts   core.Counts     `json:"counts,omitzero"`
	Want     []string        `json:"want,omitempty"`
	AnyOrder bool            `json:"any_order,omitempty"`
	Error    string          `json:"error,omitempty"`
}

type outcome struct {
	Got   []string `json:"got"`
	Error string   `json:"error"`
}

// driver carries out a step with one of the SDKs.
type driver func(step) outcome

var drivers = map[string]func(*testing.T, []string) driver{
	"go":             startGo,
	"python-asyncio": startPython("asyncio"),
	"python-threads": startPython("threads"),
	"typescript":     startTypeScript,
}

func TestScenarios(t *testing.T) {
	t.Parallel()
	var scenarios []struct {
		Name  string
		Steps []step
	}
	text, err := os.ReadFile("scenarios.json")
	if err != nil {
		t.Fatal(err)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&scenarios); err != nil {
		t.Fatal(err)
	}
	database := pgtest.Database(t)
	first, second := gatewaytest.Start(t, database), gatewaytest.Start(t, database)

	for sdk, start := range drivers {
		for i, scenario := range scenarios {
			t.Run(sdk+"/"+scenario.Name, func(t *testing.T) {
				t.Parallel()
				has := func(names ...string) bool {
					return slices.ContainsFunc(scenario.Steps, func(s step) bool { return slices.Contains(names, s.Do) })
				}
				r := &run{t: t, database: database, observer: apitest.NewClient(t, second.URL)}
				urls := []string{first.URL, second.URL}
				switch {
				case has("kill", "pause", "kill_all"):
					r.victim = gatewaytest.Start(t, database)
					if urls[0] = r.victim.URL; has("kill_all") {
						urls = urls[:1]
					}
				case has("new_key"):
					r.database = pgtest.Database(t)
					urls = []string{gatewaytest.Start(t, r.database).URL}
					r.observer = apitest.NewClient(t, urls[0]).As(apitest.CreateKey(t, r.database, "observer", "admin"))
				case has("lose_next_answer"):
					urls[0] = r.start(t, first.URL)
					if slices.ContainsFunc(scenario.Steps, func(s step) bool { return s.ThenStatus != 0 }) {
						urls = urls[:1] // so that the repeat goes through the proxy too
					}
				case has("database_outage"):
					r.cluster = pgtest.NewCluster(t, nil)
					urls = []string{gatewaytest.Start(t, r.cluster.URL()).URL}
					r.observer = apitest.NewClient(t, urls[0])
				case has("cut_off", "routes", "requests", "slow_answers"):
					urls = []string{r.start(t, first.URL)}
				}
				r.drive = start(t, urls)
				for n, s := range scenario.Steps {
					own := strings.NewReplacer("$", fmt.Sprint(sdk, i, "."), "temporary", r.temporary)
					s.Path, s.ClientID = own.Replace(s.Path), own.Replace(s.ClientID)
					s.Bodies, s.Want = expand(s.Bodies), expand(s.Want)
					if s.Do == "get" && len(s.Want) > 0 {
						s.Want[0] = own.Replace(s.Want[0])
					}
					t.Logf("step %d: %s %s", n+1, s.Do, s.Path)
					r.do(s)
				}
				if r.loseAnswer.Load() > 0 {
					t.Error("no response was lost")
				}
			})
		}
	}
}

type run struct {
	proxy
	t         *testing.T
	drive     driver
	observer  *apitest.Client
	cluster   *pgtest.Cluster
	victim    *gatewaytest.Gateway
	temporary string
	database  string
	sql       transaction
	keys      int
}

func (r *run) do(s step) {
	t := r.t
	switch s.Do {
	case "create":
		r.observer.Put(t, "/v1/"+s.Path, string(s.Settings)).OK(t)
	case "purge":
		r.observer.Post(t, "/v1/"+s.Path+"/purge", `{"all": true}`).OK(t)
	case "send_later":
		r.observer.Send(t, s.Path, `{"body": "later", "delay_ms": 300}`)
	case "send_largest":
		r.observer.Post(t, s.Path+"/messages", largest, "Content-Type", "text/plain")
	case "send_deepest":
		const depth = 9996 // and one for the object
		body := strings.Repeat("[", depth) + `{"twice": 1, "twice": 9007199254740993}` + strings.Repeat("]", depth)
		r.observer.Post(t, s.Path+"/send", `{"messages": [{"body": "before"}, {"body": `+body+`}, {"body": "after"}]}`).OK(t)
	case "sql_send":
		r.sql.exec(t, r.database, `SELECT postern.send($1, json_build_object('body', $2::text, 'dedup_id', $2::text))`, s.Path, s.Bodies[0])
	case "sql_ack":
		r.sql.exec(t, r.database, `SELECT postern.ack($1)`, r.drive(step{Do: "receipt", Bodies: s.Bodies}).Got[0])
	case "sql_commit":
		r.sql.commitAfter(t, time.Duration(*s.WaitMillis)*time.Millisecond)
	case "counts":
		if got := r.observer.Counts(t, s.Path); got != s.Counts {
			t.Fatalf("the counts are %+v, want %+v", got, s.Counts)
		}
	case "await_counts":
		r.observer.AwaitCounts(t, s.Path, s.Counts)
	case "stays_empty":
		if got := r.observer.Receive(t, s.Path, fmt.Sprintf(`{"wait_ms": %d}`, *s.WaitMillis)); len(got) > 0 {
			t.Fatalf("another consumer got %q", apitest.Texts(got))
		}
	case "kill", "kill_all":
		r.victim.Kill()
	case "database_outage":
		r.cluster.Crash(t)
		time.Sleep(time.Duration(*s.WaitMillis) * time.Millisecond)
		r.cluster.Start(t)
		apitest.Eventually(t, func() bool { return r.observer.Do(t, http.MethodGet, "queues", nil).Status == http.StatusOK }, "the gateway is not back")
	case "pause":
		r.victim.Pause()
	case "lose_next_answer":
		r.loseAnswer.Store(int64(1 + s.Skip))
		r.thenRefuse.Store(s.ThenStatus)
	case "cut_off", "restore":
		r.cutOff.Store(s.Do == "cut_off")
	case "slow_answers":
		r.delay.Store(int64(*s.WaitMillis))
	case "routes":
		r.compare(s, outcome{Got: slices.Collect(maps.Keys(r.seen()))})
	case "requests":
		if n := r.seen()[s.Path]; n > s.AtMost {
			t.Fatalf("there were %d requests to %s, want at most %d", n, s.Path, s.AtMost)
		}
	case "send_each":
		r.sendEach(s)
	case "new_key":
		r.keys++
		r.drive(step{Do: "key", Bodies: []string{apitest.CreateKey(t, r.database, fmt.Sprint("key", r.keys), "admin")}})
	case "revoke_old_key":
		apitest.RevokeKey(t, r.database, fmt.Sprint("key", r.keys-1))
	case "relay_typed":
		r.relayTyped(s)
	case "dead_because":
		dead := r.observer.Browse(t, s.Path, "state=dead")
		if len(dead) != 1 || !strings.Contains(dead[0].LastError, s.Want[0]) || dead[0].DeliveryCount != 1 {
			t.Fatalf("the dead are %+v, want one that died at once because %s", dead, s.Want[0])
		}
	case "dead_is_reported":
		id := r.observer.Browse(t, s.Path, "state=dead")[0].ID
		apitest.Eventually(t, func() bool { return r.drive(step{Do: "reported", Bodies: []string{id}}).Got[0] == "true" }, "no report names %s", id)
	case "temporary_queue", "temporary_topic":
		o := r.drive(s)
		if o.Error != "" {
			t.Fatal(o.Error)
		}
		r.temporary = o.Got[0]
	case "await_gone":
		apitest.Eventually(t, func() bool { return r.observer.Do(t, http.MethodGet, s.Path, nil).Status == http.StatusNotFound }, "%s is still there", s.Path)
	case "end_connection":
		r.observer.Delete(t, "connections/"+r.drive(step{Do: "id", Connection: s.Connection}).Got[0])
	case "take_client_id":
		request := fmt.Sprintf(`{"client_id": %q, "timeout_ms": %d}`, s.ClientID, s.TimeoutMillis)
		apitest.Eventually(t, func() bool {
			return r.observer.Do(t, http.MethodPost, "connections", request).Status == http.StatusCreated
		}, "%s is never free", s.ClientID)
	case "attached":
		if got := r.attached(s.Path); !slices.Equal(got, s.Want) {
			t.Fatalf("the attachments are %q, want %q", got, s.Want)
		}
	case "await_attached":
		var got []string
		apitest.Eventually(t, func() bool { got = r.attached(s.Path); return slices.Equal(got, s.Want) }, "the attachments are %q", &got)
	case "await_loss":
		apitest.Eventually(t, func() bool { return r.drive(step{Do: "reported_loss"}).Got[0] == "true" }, "no loss was reported")
	case "heard":
		var got []string
		apitest.Eventually(t, func() bool { got = r.drive(s).Got; return len(got) >= len(s.Want) }, "heard only %q", &got)
		r.compare(s, outcome{Got: got})
	case "heard_at_least":
		var missing []string
		apitest.Eventually(t, func() bool {
			heard := map[string]bool{}
			for _, label := range r.drive(step{Do: "heard"}).Got {
				body, _, _ := strings.Cut(label, "#")
				heard[body] = true
			}
			missing = slices.DeleteFunc(slices.Clone(s.Want), func(body string) bool { return heard[body] })
			return len(missing) == 0
		}, "never heard %q", &missing)
	default:
		r.compare(s, r.drive(s))
	}
}

// sendEach names each id that a caller got by the body that is stored under it.
func (r *run) sendEach(s step) {
	o := r.drive(s)
	for i, id := range o.Got {
		if strings.HasPrefix(id, "ID:") {
			o.Got[i] = apitest.Decode[apitest.Message](r.t, r.observer.Get(r.t, "messages/"+id).OK(r.t).Body).Text()
		}
	}
	r.compare(s, o)
}

// relayTyped has the SDK receive a number of each type, and send it on.
func (r *run) relayTyped(s step) {
	const properties = `{"b":{"byte":1},"d":{"double":2.0},"f":{"float":0.1},"i":{"int":3},"l":{"long":"9007199254740993"},"m":{"long":"5"},"s":{"short":4},"t":"text"}`
	r.observer.Send(r.t, s.Path, `{"properties": `+properties+`}`)
	r.compare(s, r.drive(s))
	got := r.observer.Receive(r.t, s.Path, `{"typed": true}`)
	if len(got) != 1 || got[0].Text() != "relayed" {
		r.t.Fatalf("got %q, want the relayed message", apitest.Texts(got))
	}
	if string(got[0].Properties) != properties {
		r.t.Fatalf("got %s, want %s", got[0].Properties, properties)
	}
}

// attached returns "active" or "standby" for each connection that is attached to a source.
func (r *run) attached(source string) []string {
	states := map[string]string{}
	for _, c := range r.observer.Consumers(r.t, source) {
		if c.Attached && c.Standby {
			states[c.Connection] = "standby"
		} else if c.Attached {
			states[c.Connection] = "active"
		}
	}
	return slices.Sorted(maps.Values(states))
}

func (r *run) compare(s step, o outcome) {
	if s.AnyOrder {
		slices.Sort(o.Got)
		slices.Sort(s.Want)
	}
	if !slices.Equal(o.Got, s.Want) || o.Error != s.Error {
		r.t.Fatalf("got %.200q and the error %q, want %.200q and the error %q", o.Got, o.Error, s.Want, s.Error)
	}
}

// largest is the body that "largest" stands for. Escaping doubles it.
var largest = strings.Repeat(`"`, core.MaxBodyBytes)

func expand(list []string) (all []string) {
	for _, item := range list {
		if item == "largest" {
			all = append(all, largest)
			continue
		}
		var from, to int
		if _, err := fmt.Sscanf(item, "%d..%d", &from, &to); err != nil {
			all = append(all, item)
			continue
		}
		for n := from; n <= to; n++ {
			all = append(all, strconv.Itoa(n))
		}
	}
	return all
}
