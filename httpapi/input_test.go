package httpapi_test

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func list(n int, element string) string {
	return "[" + strings.Repeat(element+",", n-1) + element + "]"
}

// one is a send in which a good message comes before the given one.
func one(message string) string { return `{"messages": [{"body": "good"}, ` + message + `]}` }

type refusal struct {
	request, body string
	status        int
	code          core.Code
	word          string
}

var refusals = []refusal{
	{"POST queues/q/send", `{"messages": [{"body": 1}`, 400, core.Malformed, "line 1"},
	{"POST queues/q/send", one(`{}`) + "\n{}", 400, core.Malformed, "more follows"},
	{"POST queues/q/send", one(`{"body": "\ud800"}`), 400, core.Malformed, "surrogate"},
	{"POST queues/q/send", one(`{"body": ` + strings.Repeat("[", 20_000) + `}`), 400, core.Malformed, "depth"},
	{"POST queues/q/send", "\xff\xfe{\x00}\x00", 400, core.Malformed, "UTF-16"},
	{"POST queues/q/send", ``, 422, core.Invalid, "messages"},
	{"POST queues/q/send", `{"body": "x"}`, 422, core.Invalid, `"body"`},
	{"POST queues/q/send", one(`{"Body": 1}`), 422, core.Invalid, `messages[1]: unknown field "Body"`},
	{"POST queues/q/send", one(`{"type": "a", "type": "b"}`), 422, core.Invalid, `"type" twice`},
	{"POST queues/q/send", one(`{"priority": 10}`), 422, core.Invalid, "priority"},
	{"POST queues/q/send", one(`{"type": "\u0000"}`), 422, core.Invalid, "NUL"},
	{"POST queues/q/send", one(`{"group_id": "` + strings.Repeat("g", 1025) + `"}`), 422, core.Invalid, "1024"},
	{"POST queues/q/send", one(`{"properties": {"n": 9223372036854775808}}`), 422, core.Invalid, `"n"`},
	{"POST queues/q/send", one(`{"properties": {"s": "` + strings.Repeat("s", 64<<10) + `"}}`), 413, core.TooLarge, "65536"},
	{"POST queues/q/send", `{"messages": ` + list(1001, `{}`) + `}`, 422, core.Invalid, "1000"},
	{"POST queues/q/send?priority=1", one(`{}`), 422, core.Invalid, `"priority"`},
	{"POST queues/typo/send", one(`{}`), 404, core.NotFound, "PUT /v1/queues/typo"},
	{"POST queues/-q/send", one(`{}`), 422, core.Invalid, "name"},
	{"POST topics/t%2Fsubscriptions%2Fs/send", one(`{}`), 422, core.Invalid, "name"},
	{"POST queues/q/messages?prio=1", `1`, 422, core.Invalid, `"prio"`},
	{"POST queues/q/messages?priority=high", `1`, 422, core.Invalid, "priority"},
	{"POST queues/q/messages?type=a&type=b", `1`, 422, core.Invalid, "type"},
	{"POST queues/q/messages?type=%ff", `1`, 422, core.Invalid, "UTF-8"},
	{"POST queues/q/messages?type=%zz", `1`, 400, core.Malformed, "percent-encode"},
	{"POST queues/q/messages?deliver_at=2999-01-01T09:00:00+02:00", `1`, 422, core.Invalid, "%2B"},
	{"POST transactions", `{"send": [{"destination": "queues/q", "messages": [{}]}, {"destination": "queues/typo", "messages": [{}]}]}`, 404, core.NotFound, "queues/typo"},
	{"POST transactions", `{"send": [{"destination": "topics/t/subscriptions/s", "messages": [{}]}]}`, 422, core.Invalid, "send[0]: destination"},
	{"POST transactions", `{"send": ` + list(2, `{"destination": "queues/q", "messages": `+list(501, `{}`)+`}`) + `}`, 422, core.Invalid, "1000"},
	{"POST queues/q/request", `{"messages": [{}], "wait_ms": 60001}`, 422, core.Invalid, "wait_ms"},
	{"POST topics/t/request", `{"messages": [{}]}`, 422, core.Invalid, "replies"},
	{"POST queues/q/receive", `{"max": 0}`, 422, core.Invalid, "max"},
	{"POST queues/q/receive", `{"wait": null}`, 422, core.Invalid, `"wait"`},
	{"POST queues/q/receive", `{"ack_mode": "auto"}`, 422, core.Invalid, "at_most_once"},
	{"POST queues/q/receive", `{"ack_mode": "dups_ok"}`, 422, core.Invalid, "streams"},
	{"POST ack", `{}`, 422, core.Invalid, "receipts"},
	{"POST ack", `{"receipts": ` + list(1001, `"r"`) + `}`, 422, core.Invalid, "1000"},
	{"POST nack", `{"receipts": [], "release": true, "dead_letter": true}`, 422, core.Invalid, "release"},
	{"POST extend", `{"receipts": [], "lease_ms": 99}`, 422, core.Invalid, "lease_ms"},
	{"GET queues/q/stream?prefetch=10001", ``, 422, core.Invalid, "10000"},
	{"GET queues/q/stream?plugin=p:{", ``, 400, core.Malformed, "config"},
	{"GET queues/typo/stream", ``, 404, core.NotFound, "queues/typo"},
	{"GET topics/t/stream?ack_mode=client", ``, 422, core.Invalid, `"ack_mode"`},
	{"GET topics/t/stream?last_event_id=x%0Adata:1", ``, 422, core.Invalid, "last event id"},
	{"GET queues/q/messages?state=acked", ``, 422, core.Invalid, "dead"},
	{"GET queues/q/messages?selector=a!=1", ``, 422, core.InvalidSelector, "<>"},
	{"GET queues?limit=1001", ``, 422, core.Invalid, "limit"},
	{"GET messages/42", ``, 404, core.NotFound, "ID:"},
	{"PUT queues/q", `{"lease_ms": 1,}`, 400, core.Malformed, "line 1"},
	{"PUT queues/q", "\x00{\x00}", 400, core.Malformed, "UTF-16"},
	{"PUT queues/q", `{"Lease_ms": 500}`, 422, core.Invalid, "lease_ms"},
	{"PUT queues/q", `{"backoff": {"min": 1}}`, 422, core.Invalid, `"min"; the fields of backoff are min_ms, max_ms`},
	{"PUT queues/q", `{"paused": true, "paused": false}`, 422, core.Invalid, `"paused" twice`},
	{"PUT queues/q", `{"lease_ms": "5s"}`, 422, core.Invalid, "lease_ms must be a whole number"},
	{"PUT queues/q", `[]`, 422, core.Invalid, "an object"},
	{"PUT queues/q", `null`, 422, core.Invalid, "an object"},
	{"PUT queues/q", `{"plugins": [{"name": "p", "config": ` + strings.Repeat("[", 9997) + strings.Repeat("]", 9997) + `}]}`, 422, core.Invalid, "100 deep"},
	{"PUT topics/t", `{"lease_ms": 500}`, 422, core.Invalid, "subscriptions"},
	{"PUT topics/typo/subscriptions/s", ``, 404, core.NotFound, "topics/typo"},
	{"POST queues/q/purge", `{}`, 422, core.Invalid, "exactly one"},
	{"POST queues/q/purge", `{"selector": " "}`, 422, core.Invalid, "exactly one"},
	{"POST queues/q/purge", `{"ids": [], "all": true}`, 422, core.Invalid, "exactly one"},
	{"POST queues/q/redrive", `{"ids": ["7"]}`, 422, core.Invalid, "ids[0]"},
	{"POST queues/q/replay", `{"since": "yesterday"}`, 422, core.Invalid, "RFC 3339"},
	{"GET /v2/queues", ``, 404, core.NotFound, "/docs"},
	{"PUT queues//push", ``, 404, core.NotFound, "name missing"},
	{"DELETE topics/t/subscriptions/..", ``, 404, core.NotFound, "name missing"},
	{"POST topics/t/receive", ``, 404, core.NotFound, "use /v1/topics/t/subscriptions/NAME/receive"},
	{"GET topics/t/messages", ``, 405, core.MethodNotAllowed, "use /v1/topics/t/subscriptions/NAME/messages"},
	{"POST topics/t/subscriptions/s/send", `{}`, 404, core.NotFound, "use /v1/topics/t/send"},
	{"POST topics/t/subscriptions/s/messages", `x`, 405, core.MethodNotAllowed, "use /v1/topics/t/messages"},
	{"PATCH queues/q", `{}`, 405, core.MethodNotAllowed, "GET, HEAD, PUT, DELETE"},
}

func TestBadInputIsRefusedAndHarmsNobody(t *testing.T) {
	t.Parallel()
	g := start(t)

	// Good sends go on meanwhile, so that they share commits with the bad ones.
	var senders sync.WaitGroup
	var confirmed [4]int64
	done := make(chan struct{})
	for i := range confirmed {
		senders.Go(func() {
			for ; confirmed[i] < 2000; confirmed[i]++ {
				select {
				case <-done:
					return
				default:
				}
				if r, err := g.Try(t.Context(), "POST", "queues/q/messages", "1"); err != nil || r.Status != http.StatusCreated {
					t.Errorf("a good send failed: %v %v", r, err)
					return
				}
			}
		})
	}
	for _, tc := range refusals {
		t.Run(tc.word, func(t *testing.T) {
			method, path, _ := strings.Cut(tc.request, " ")
			p := g.Do(t, method, path, tc.body).Problem(t, tc.status, tc.code, tc.word)
			if !strings.HasSuffix(p.Type, "docs/errors.md#"+string(tc.code)) {
				t.Errorf("the type is %s", p.Type)
			}
		})
	}
	close(done)
	senders.Wait()
	g.AwaitCounts(t, "queues/q", core.Counts{Ready: confirmed[0] + confirmed[1] + confirmed[2] + confirmed[3]})
	equal(t, "the subscription", g.Counts(t, "topics/t/subscriptions/s"), core.Counts{})
	equal(t, "Allow", g.Do(t, "GET", "queues/q/send", nil).Want(t, 405).Header.Get("Allow"), "POST")
}

func TestJSONAsPeopleSendIt(t *testing.T) {
	t.Parallel()
	g := start(t)
	for _, contentType := range []string{"", "application/x-www-form-urlencoded", "application/json; charset=UTF-8", "Application/JSON", "application/json;"} {
		for _, bom := range []string{"", "\uFEFF"} {
			put := g.Put(t, "queues/é", bom+"{\r\n\t\"lease_ms\": 5000\r\n}\r\n", "Content-Type", contentType)
			equal(t, "lease_ms", field(t, put, "lease_ms"), "5000")
			g.Post(t, "queues/é/send", bom+"{\"messages\":\r\n[{\"body\": \"naïve\"}]}\r\n", "Content-Type", contentType)
			got := g.Post(t, "queues/é/receive", bom+"\r\n", "Content-Type", contentType)
			equal(t, "body", apitest.Decode[apitest.Batch](t, got.Body).Messages[0].Text(), "naïve")
		}
	}
	g.Post(t, "queues/q/receive", nil, "Content-Type", "text/plain")
	g.Do(t, "POST", "queues/q/send", one(`{}`), "Content-Type", "text/plain").Problem(t, 415, core.UnsupportedType, "application/json")
	g.Do(t, "POST", "queues/q/messages", "\x1f\x8b", "Content-Encoding", "br").Problem(t, 415, core.UnsupportedType, "uncompressed")
	g.Do(t, "POST", "queues/q/messages", "{}", "Content-Encoding", "gzip").Problem(t, 400, core.Malformed, "gzip, and the body is not")
}

func TestLimitsOnSize(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.Inspect = nil // the validator is slow on large responses
	largest := strings.Repeat("x", core.MaxBodyBytes)
	g.Post(t, "queues/q/messages", largest, "Content-Type", "text/plain")
	equal(t, "the largest body", g.Stream(t, "queues/q/stream?ack_mode=at_most_once").Message(t).Text(), largest)
	g.Do(t, "POST", "topics/t/send", one(`{"body": "`+largest+`x"}`)).Problem(t, 413, core.TooLarge, "messages[1]")
	g.Do(t, "POST", "topics/t/messages", io.MultiReader(strings.NewReader(largest+"x")), "Content-Type", "text/plain").Problem(t, 413, core.TooLarge, "8 MiB")
	g.Do(t, "POST", "topics/t/messages", "1", "Idempotency-Key", strings.Repeat("k", 1025)).Problem(t, 422, core.Invalid, "Idempotency-Key", "1024")

	// These bodies never come, so only a refusal by Content-Length can answer.
	for request, limit := range map[string]int{"POST /v1/topics/t/messages": core.MaxBodyBytes, "POST /v1/topics/t/send": core.MaxRequestBytes, "PUT /v1/plugins/p": core.MaxModuleBytes} {
		equal(t, request, statusOf(t, dial(t, g, request, limit+1, "")), http.StatusRequestEntityTooLarge)
	}
	cut := dial(t, g, "POST /v1/topics/t/messages", 100, "the first half")
	if err := cut.CloseWrite(); err != nil {
		t.Fatal(err)
	}
	equal(t, "a body that breaks off", statusOf(t, cut), http.StatusBadRequest)
	equal(t, "stored", g.Counts(t, "topics/t/subscriptions/s"), core.Counts{})
}

// dial writes a request by hand, with a length that need not be the body's.
func dial(t *testing.T, g *apitest.Gateway, request string, length int, body string) *net.TCPConn {
	t.Helper()
	host := strings.TrimPrefix(g.URL, "http://")
	conn := must(net.Dial("tcp", host)).(*net.TCPConn)
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(apitest.Patience))
	must(fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", request, host, length, body))
	return conn
}

func statusOf(t *testing.T, conn net.Conn) int {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // closing would read the body; dial closes the connection
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode
}

// Every answer is held to the document, and a 500 fails the test.
func TestEveryFieldAndParameterTakesOddValues(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.Put(t, "plugins/p", plugintest.Guest(t, plugintest.KeepAll), "Content-Type", "application/wasm")
	names := strings.NewReplacer("{queue}", "q", "{topic}", "t", "{subscription}", "s", "{name}", "p", "{id}", "ID:7fffffffffffffff", "{connection}", g.Connect(t))
	values := []string{`null`, `true`, `-1`, `9223372036854775807`, `1e400`, `""`, `"\u0000"`, `"0000-01-01T00:00:00Z"`, `[null]`, `{"":{}}`,
		`[{"name": "p", "config": "\u0000"}]`, `[{"name": "p", "config": 1e999999}]`}
	for _, pattern := range slices.Sorted(maps.Keys(spec().Paths)) {
		for method, op := range spec().Paths[pattern] {
			method, path := strings.ToUpper(method), names.Replace(pattern)
			if method == http.MethodDelete || strings.HasSuffix(path, "/stream") || strings.Contains(path, "/push") {
				continue
			}
			for _, p := range op.Parameters {
				for _, value := range []string{"", "\x00", "\xff", "-1", "99999999999999999999"} {
					if p.In == "query" {
						g.Do(t, method, path+"?"+p.Name+"="+url.QueryEscape(value), nil)
					}
				}
			}
			if op.RequestBody == nil || op.RequestBody.Content["application/json"].Schema == nil {
				continue
			}
			schema := strings.TrimPrefix(op.RequestBody.Content["application/json"].Schema.Ref, schemaRef)
			for name := range spec().Components.Schemas[schema].Properties {
				for _, value := range values {
					r := g.Do(t, method, path, fmt.Sprintf(`{%q: %s}`, name, value))
					if r.Status >= 500 || strings.Contains(string(r.Body), `unknown field \"`+name+`\"`) {
						t.Errorf("%s, for %s: %s", r, name, value)
					}
				}
			}
		}
	}
	for name := range spec().Components.Schemas["OutgoingMessage"].Properties {
		for _, value := range values {
			r := g.Do(t, "POST", "queues/q/send", one(fmt.Sprintf(`{%q: %s}`, name, value)))
			if r.Status >= 500 || strings.Contains(string(r.Body), `unknown field \"`+name+`\"`) {
				t.Errorf("%s, for %s: %s", r, name, value)
			}
		}
	}
}
