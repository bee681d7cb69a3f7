package e2e

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

const (
	githubSecret   = "It's a Secret to Everybody"
	standardSecret = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3"
)

// byOwner has the library of a scheme's owner do something. node/owners.mjs has the actions.
func byOwner[T any](t *testing.T, action string, input map[string]any) T {
	t.Helper()
	text, _ := json.Marshal(input)
	node := exec.CommandContext(t.Context(), "node", "node/owners.mjs", action)
	node.Stdin, node.Stderr = bytes.NewReader(text), os.Stderr
	out, err := node.Output()
	if err != nil {
		t.Fatalf("%s: %v", action, err)
	}
	return apitest.Decode[T](t, out)
}

func allowLoopback(c *gateway.Config) {
	c.PushAllow = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
}

type pushedCall struct {
	header http.Header
	body   string
}

// recordPushes starts a service that takes every call.
func recordPushes(t *testing.T) (serviceURL string, next func() pushedCall) {
	calls := make(chan pushedCall, 1000)
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		calls <- pushedCall{r.Header, string(body)}
	}))
	t.Cleanup(service.Close)
	return service.URL, func() (call pushedCall) {
		t.Helper()
		select {
		case call = <-calls:
		case <-time.After(apitest.Patience):
			t.Fatal("no call came")
		}
		return call
	}
}

func putIntake(t *testing.T, c *apitest.Client, path string, settings any) string {
	t.Helper()
	return apitest.Decode[core.Intake](t, c.Put(t, path, settings).Body).URL
}

func TestBulkGitHubsPayloadsGoInByAnIntakeAndOutByteForByte(t *testing.T) {
	t.Parallel()
	var events, bodies []string
	for _, event := range githubEvents(t) {
		for _, payload := range event.Examples {
			var indented bytes.Buffer
			_ = json.Indent(&indented, payload, "", "  ")
			events, bodies = append(events, event.Name), append(bodies, indented.String()+"\n")
		}
	}
	signatures := byOwner[[]string](t, "githubSign", map[string]any{"secret": githubSecret, "bodies": bodies})

	database := pgtest.Database(t)
	key := apitest.CreateKey(t, database, "ops", "admin")
	gateways := []*apitest.Gateway{apitest.Start(t, database, allowLoopback), apitest.Start(t, database, allowLoopback)}
	ops := gateways[0].As(key)
	ops.Put(t, "topics/github", `{"dedup_window_ms": 1}`) // an intake remembers for longer
	service, next := recordPushes(t)
	for name, selector := range map[string]string{"issues": "JMSType = 'issues'", "rest": "JMSType <> 'issues'"} {
		source := "topics/github/subscriptions/" + name
		ops.Put(t, source, map[string]string{"selector": selector})
		ops.Put(t, source+"/push", map[string]string{"url": service, "format": "raw"})
	}
	intake := putIntake(t, ops, "topics/github/intakes/hub", map[string]string{"verify": "github", "secret": githubSecret})
	for round, every := range []int{1, 5} {
		for n := 0; n < len(bodies); n += every {
			response := gateways[(n+round)%2].Post(t, intake, bodies[n], "X-Hub-Signature-256", signatures[n], "X-GitHub-Event", events[n], "X-GitHub-Delivery", fmt.Sprint(n))
			if duplicate := apitest.Decode[apitest.Sent](t, response.Body).Duplicate; duplicate != (round == 1) {
				t.Fatalf("in round %d, payload %d has duplicate: %v", round, n, duplicate)
			}
		}
	}

	got, gotSignatures := make([]string, len(bodies)), make([]string, len(bodies))
	for range bodies {
		call := next()
		n := apitest.Decode[int](t, []byte(call.header.Get("Postern-Dedup-Id")))
		if routed := strings.HasSuffix(call.header.Get("Postern-Source"), "/issues"); routed != (events[n] == "issues") || call.header.Get("Postern-Type") != events[n] {
			t.Fatalf("a %s event came with %v", events[n], call.header)
		}
		got[n], gotSignatures[n] = call.body, apitest.Decode[map[string]string](t, []byte(call.header.Get("Postern-Properties")))["x_hub_signature_256"]
	}
	verified := byOwner[[]bool](t, "githubVerify", map[string]any{"secret": githubSecret, "bodies": got, "signatures": gotSignatures})
	if stored := countRows(t, pgtest.Connect(t, database), `postern.messages`); !slices.Equal(got, bodies) || slices.Contains(verified, false) || stored != 329 {
		t.Fatalf("%d are stored; the bytes are the same: %v; the signatures verify: %v", stored, slices.Equal(got, bodies), !slices.Contains(verified, false))
	}
}

func TestGitHubsFormModeAndItsPing(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t))
	g.Put(t, "queues/q", nil)
	intake := putIntake(t, g.Client, "queues/q/intakes/hub", map[string]any{"verify": "github", "secret": githubSecret, "headers": []string{"X-GitHub-Hook-ID"}})
	const ping = `{"zen":"Keep it + simple & é.","hook_id":7}`
	bodies := []string{"payload=" + url.QueryEscape(ping), "Hello, World!"}
	signatures := byOwner[[]string](t, "githubSign", map[string]any{"secret": githubSecret, "bodies": bodies})
	g.Post(t, intake, bodies[0], "Content-Type", "application/x-www-form-urlencoded", "X-Hub-Signature-256", signatures[0], "X-GitHub-Event", "ping", "X-GitHub-Hook-ID", "7")
	m := g.Take(t, "queues/q")
	if m.Text() != ping || m.BodyType != "object" || m.Type != "ping" || string(m.Properties) != `{"x_github_hook_id":"7"}` || m.Sender != "intake:hub" {
		t.Errorf("the ping is %+v", m)
	}
	g.Post(t, intake, bodies[1], "X-Hub-Signature-256", signatures[1]) // it claims to be JSON
	if m := g.Take(t, "queues/q"); m.BodyType != "bytes" || string(g.Get(t, "messages/"+m.ID+"/body").Body) != bodies[1] {
		t.Errorf("a signed body that is no JSON became %+v", m)
	}
}

func standardHeaders(t *testing.T, secret, id string, at time.Time, body string) []string {
	signer, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		t.Fatal(err)
	}
	signature, _ := signer.Sign(id, at, []byte(body))
	return []string{"Webhook-Id", id, "Webhook-Timestamp", fmt.Sprint(at.Unix()), "Webhook-Signature", "v1a,AAAA " + signature}
}

func TestIntakesRefuseBadAndStaleSignatures(t *testing.T) {
	t.Parallel()
	const event, otherSecret = `{"id": "evt_1", "type": "invoice.paid"}`, "whsec_b3RoZXIgb3RoZXIgb3RoZXIgb3RoZXIh"
	for scheme, sign := range map[string]func(t *testing.T, secret string, at time.Time) []string{
		"stripe": func(t *testing.T, secret string, at time.Time) []string {
			header := byOwner[string](t, "stripeSign", map[string]any{"secret": secret, "payload": event, "timestamp": at.Unix()})
			return []string{"Stripe-Signature", strings.Replace(header, ",", ",v1=00,v0=11,", 1)}
		},
		"standard": func(t *testing.T, secret string, at time.Time) []string {
			return standardHeaders(t, secret, "evt_1", at, event)
		},
	} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			a, b, _ := startTwins(t)
			a.Put(t, "queues/q", nil)
			const path = "queues/q/intakes/i"
			intake := putIntake(t, a.Client, path, map[string]string{"verify": scheme, "secret": standardSecret})
			refused := func(body string, headers []string, word string) {
				t.Helper()
				b.Do(t, http.MethodPost, intake, body, headers...).Problem(t, http.StatusUnauthorized, core.Unauthenticated, word)
			}
			first, second := sign(t, standardSecret, time.Now()), sign(t, otherSecret, time.Now())
			refused(event, nil, "no signature")
			refused(event+" ", first, "does not match")
			refused(event, second, "does not match")
			refused(event, sign(t, standardSecret, time.Now().Add(-6*time.Minute)), "5 minutes")
			refused(event, sign(t, standardSecret, time.Now().Add(time.Hour)), "5 minutes")
			b.Do(t, http.MethodPost, intake, strings.Repeat("x", core.MaxBodyBytes+1), first...).Problem(t, http.StatusRequestEntityTooLarge, core.TooLarge)
			b.Do(t, http.MethodPost, intake+"x", event, first...).Problem(t, http.StatusNotFound, core.NotFound)
			metrics := string(b.Get(t, "/metrics").Body)
			for _, series := range []string{path + `",reason="signature"} 3`, path + `",reason="stale"} 2`, path + `",reason="too_large"} 1`, `",reason="not_found"} 1`} {
				if !strings.Contains(metrics, `postern_intake_refusals_total{intake="`+series) {
					t.Errorf("the metrics lack %s", series)
				}
			}
			wantHandedOut(t, a, "queues/q")

			b.Post(t, intake, event, first...)
			for range 2 { // giving the same secret again must not push the old one out
				if putIntake(t, a.Client, path, map[string]string{"secret": otherSecret}) != intake {
					t.Fatal("a PUT has changed the URL")
				}
			}
			a.Post(t, intake, event, first...)
			a.Post(t, intake, event, second...)
			a.Put(t, path, `{"overlap_ms": 0}`)
			a.Do(t, http.MethodPost, intake, event, first...).Want(t, http.StatusUnauthorized)
			apitest.Eventually(t, func() bool {
				return b.Do(t, http.MethodPost, intake, event, first...).Status == http.StatusUnauthorized
			}, "the other gateway to drop the old secret")
			if m := wantHandedOut(t, a, "queues/q", `{"id":"evt_1","type":"invoice.paid"}`)[0]; m.Type != "invoice.paid" || m.DedupID != "evt_1" {
				t.Errorf("the message is %+v", m)
			}
			if shown := fmt.Sprint(a.Get(t, path), a.Get(t, "queues/q/intakes"), a.Logs(), b.Logs()); strings.Contains(shown, otherSecret[6:]) {
				t.Errorf("the secret shows in %s", shown)
			}
		})
	}
}

func TestABadSignatureIsRefusedWithoutTheDatabase(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	g := apitest.Start(t, database)
	g.Put(t, "queues/q", nil)
	intake := putIntake(t, g.Client, "queues/q/intakes/i", map[string]string{"verify": "standard", "secret": standardSecret})
	// The poll goes on, since it reads none of these.
	beginWith(t, database, `LOCK intakes, keys, dedup, messages`)
	g.Do(t, http.MethodPost, intake, "two", standardHeaders(t, standardSecret, "1", time.Now(), "one")...).Problem(t, http.StatusUnauthorized, core.Unauthenticated)
}

func TestIntakeSettings(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "topics/t", nil)
	const path = "topics/t/intakes/i"
	for settings, word := range map[string]string{
		`{}`: `"verify" is needed`, `{"verify": "github"}`: `"secret" is needed`, `{"verify": "gitlab"}`: "github",
		`{"verify": "github", "secret": "s\n"}`: "white space", `{"verify": "standard", "secret": "short"}`: "base64",
		`{"verify": "none", "secret": "s"}`: "check nothing", `{"verify": "none", "headers": ["Authorization"]}`: "credential",
		`{"verify": "none", "headers": ["A-B", "a_b"]}`: "a_b", `{"verify": "none", "headers": ["a b"]}`: "not the name",
		`{"verify": "none", "headers": ["Host"]}`: "connection",
	} {
		a.Do(t, http.MethodPut, path, settings).Problem(t, http.StatusUnprocessableEntity, core.Invalid, word)
	}
	a.Do(t, http.MethodPut, "topics/missing/intakes/i", `{"verify": "none"}`).Problem(t, http.StatusNotFound, core.NotFound)

	shown := a.Put(t, path, `{"verify": "none"}`).Want(t, http.StatusCreated).Body
	if again := b.Put(t, path, shown).Want(t, http.StatusOK).Body; !bytes.Equal(again, shown) {
		t.Errorf("a PUT of %s gave %s", shown, again)
	}
	first := apitest.Decode[core.Intake](t, shown).URL
	b.Post(t, first, "a=1", "Content-Type", "application/x-www-form-urlencoded", "X-Forwarded-For", "192.0.2.1", "Origin", "https://elsewhere.example")
	a.Delete(t, path)
	a.Do(t, http.MethodPost, first, "x").Problem(t, http.StatusNotFound, core.NotFound)
	second := putIntake(t, a.Client, path, `{"verify": "none"}`)
	a.Delete(t, "topics/t")
	a.Put(t, "topics/t", nil)
	for _, ended := range []string{first, second} {
		apitest.Eventually(t, func() bool { return b.Do(t, http.MethodPost, ended, "{}").Status == http.StatusNotFound }, "the URL to end with its intake")
	}
}

func TestIntakesDoNotTakeEachOthersIDsForRedeliveries(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.Send(t, "queues/q", `{"dedup_id": "1"}`)
	a.Put(t, "queues/q", `{"dedup_window_ms": 0}`) // an intake has a window of its own
	signature := hmac.New(sha256.New, []byte("s"))
	signature.Write([]byte("{}"))
	for _, name := range []string{"x", "y", "x"} {
		address := putIntake(t, a.Client, "queues/q/intakes/"+name, `{"verify": "github", "secret": "s"}`)
		got := b.Post(t, address+"?type=unread", "{}", "X-Hub-Signature-256", fmt.Sprintf("sha256=%x", signature.Sum(nil)), "X-GitHub-Delivery", "1")
		if warning := got.Header.Get(core.WarningHeader); !strings.Contains(warning, "query") {
			t.Errorf("the warning is %q", warning)
		}
	}
	a.AwaitCounts(t, "queues/q", core.Counts{Ready: 3})
}

func TestTheCloudEventsSDKSendsAndReadsAPush(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t), allowLoopback)
	g.Put(t, "queues/q", nil)
	event := map[string]any{
		"specversion": "1.0", "id": "e-1", "source": "https://shop.example.com/a%2Fb?q=c%26d", "type": "com.example.order", "subject": "two pizzas",
		"time": "2030-01-31T09:00:00.000Z", "tenant": "north", "datacontenttype": "application/json", "data": map[string]any{"item": "pizza"},
	}
	if status := byOwner[int](t, "sendEvent", map[string]any{"url": g.URL + "/v1/queues/q/messages", "event": event}); status != http.StatusCreated {
		t.Fatalf("the SDK got %d", status)
	}
	if found := g.Browse(t, "queues/q", "selector="+url.QueryEscape("JMSType = 'com.example.order' AND ce_tenant = 'north' AND ce_id = 'e-1'")); len(found) != 1 {
		t.Fatalf("the attributes select %+v", found)
	}
	g.Send(t, "queues/q", `{"body": "plain"}`)

	service, next := recordPushes(t)
	g.Put(t, "queues/q/push", map[string]any{"url": service, "format": "cloudevents", "concurrency": 1})
	for _, want := range []map[string]any{event, {"type": "postern.message", "source": "/queues/q", "data": "plain"}} {
		call, headers := next(), map[string]string{}
		for name := range call.header {
			headers[strings.ToLower(name)] = call.header.Get(name)
		}
		if got := byOwner[map[string]any](t, "readEvent", map[string]any{"headers": headers, "body": call.body}); !matchesShown(got, any(want)) || got["time"] == "" {
			t.Errorf("the SDK read %v, want %v", got, want)
		}
	}
}
