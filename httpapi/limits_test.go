package httpapi_test

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

// limit makes a request's body with n of whatever is limited.
type limit struct {
	name, request string
	most, status  int
	body          func(n int) string
}

func filled(format, unit string) func(int) string {
	return func(n int) string { return fmt.Sprintf(format, strings.Repeat(unit, n)) }
}

func entries(format, entry string) func(int) string {
	return func(n int) string { return fmt.Sprintf(format, list(n, entry)) }
}

func nestedSelector(n int) string {
	return `{"selector": "` + strings.Repeat("(", n) + "a" + strings.Repeat(")", n) + `"}`
}

func manyProperties(n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, `,"p%d":1`, i)
	}
	return one(`{"properties": {` + b.String()[1:] + `}}`)
}

var limits = []limit{
	{"correlation_id", "POST queues/q/send", 1024, 422, filled(one(`{"correlation_id": "%s"}`), "x")},
	{"type", "POST queues/q/send", 1024, 422, filled(one(`{"type": "%s"}`), "x")},
	{"group_id", "POST queues/q/send", 1024, 422, filled(one(`{"group_id": "%s"}`), "x")},
	{"dedup_id", "POST queues/q/send", 1024, 422, filled(one(`{"dedup_id": "%s"}`), "x")},
	{"consumer", "POST queues/q/receive", 1024, 422, filled(`{"consumer": "%s"}`, "x")},
	{"messages", "POST topics/t/send", 1000, 422, entries(`{"messages": %s}`, `{}`)},
	{"sends", "POST transactions", 1000, 422, entries(`{"send": %s}`, `{"destination":"topics/t","messages":[{}]}`)},
	{"acks", "POST ack", 1000, 422, entries(`{"receipts": %s}`, `""`)},
	{"nacks", "POST nack", 1000, 422, entries(`{"receipts": %s}`, `""`)},
	{"extensions", "POST extend", 1000, 422, entries(`{"receipts": %s}`, `""`)},
	{"acks in a receive", "POST queues/q/receive", 1000, 422, entries(`{"ack": %s}`, `""`)},
	{"ids", "POST queues/q/purge", 1000, 422, entries(`{"ids": %s}`, `"ID:7fffffffffffffff"`)},
	{"properties", "POST queues/q/send", 128, 422, manyProperties},
	{"bytes of properties", "POST queues/q/send", 65536, 413, func(n int) string { return filled(one(`{"properties": {"p": "%s"}}`), "x")(n - 1) }},
	{"bytes of a selector", "POST queues/q/receive", 65536, 422, func(n int) string { return filled(`{"selector": "a%s"}`, " ")(n - 1) }},
	{"bytes of a subscription's selector", "PUT topics/t/subscriptions/s", 65536, 422, func(n int) string { return filled(`{"selector": "a%s"}`, " ")(n - 1) }},
	{"depth of a selector", "POST queues/q/receive", 100, 422, nestedSelector},
}

func TestEachLimitIsExactAndNamed(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.Inspect = nil // the validator is slow on large responses
	for _, l := range limits {
		t.Run(l.name, func(t *testing.T) {
			method, path, _ := strings.Cut(l.request, " ")
			g.Do(t, method, path, l.body(l.most)).OK(t)
			r := g.Do(t, method, path, l.body(l.most+1)).Want(t, l.status)
			if detail := apitest.Decode[apitest.Problem](t, r.Body).Detail; !strings.Contains(detail, fmt.Sprint(l.most)) && !strings.Contains(detail, fmt.Sprint(l.most>>10, " KiB")) {
				t.Errorf("%q does not name the limit", detail)
			}
		})
	}
	g.Post(t, "queues/q/messages", "1", "Idempotency-Key", strings.Repeat("k", 1024))
	g.Post(t, "queues/q/receive", `{"wait_ms": 60000}`)
	g.Do(t, "POST", "queues/q/receive", `{"wait_ms": 60001}`).Problem(t, 422, core.Invalid, "60000")
	g.Stream(t, "queues/q/stream?prefetch=10000")
}

// It is not parallel, so that what the process allocates is the request's.
func TestBulkFarPastALimitCostsLittleMoreThanReadingTheRequest(t *testing.T) {
	g := start(t)
	g.Inspect = nil
	const size = 1 << 20
	for _, l := range append([]limit{
		{"empty ids", "POST queues/q/redrive", 1000, 422, entries(`{"ids": %s}`, `""`)},
		{"plugins", "PUT queues/q", 16, 422, entries(`{"plugins": %s}`, `{}`)},
		{"a consumer's plugins", "POST queues/q/receive", 16, 422, entries(`{"plugins": %s}`, `{}`)},
		{"depth of JSON", "POST queues/q/send", 10_000, 400, filled(one(`{"body": %s`), "[")},
	}, limits...) {
		method, path, _ := strings.Cut(l.request, " ")
		body := l.body(size / (len(l.body(101)) - len(l.body(100))))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		r := g.Do(t, method, path, body)
		runtime.ReadMemStats(&after)
		if allocated := int(after.TotalAlloc - before.TotalAlloc); r.Status != l.status || len(r.Body) > 1000 || allocated > 8*len(body) {
			t.Errorf("%s: %d KiB took %d KiB, and %s", l.name, len(body)>>10, allocated>>10, r)
		}
	}
}

func TestABodyWithNoEndIsRefusedAtTheLimit(t *testing.T) {
	t.Parallel()
	g := start(t)
	chunk := fmt.Sprintf("%x\r\n%s\r\n", 1<<20, strings.Repeat(" ", 1<<20))
	for request, most := range map[string]int{"POST /v1/queues/q/messages": core.MaxBodyBytes, "POST /v1/queues/q/send": core.MaxRequestBytes, "PUT /v1/plugins/p": core.MaxModuleBytes} {
		conn := dialAndWrite(t, g, request+" HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n")
		go func() {
			for range most>>20 + 1 {
				_, _ = io.WriteString(conn, chunk) // the gateway may hang up first
			}
		}()
		equal(t, request, statusOf(t, conn), http.StatusRequestEntityTooLarge)
	}
}

func TestAnAnswerStopsAddingMessagesAtItsLimit(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.Inspect = nil
	for range 5 {
		g.Post(t, "queues/q/messages", strings.Repeat("x", core.MaxBodyBytes), "Content-Type", "text/plain")
	}
	r := g.Post(t, "queues/q/receive", `{"max": 5, "lease_ms": 3600000}`)
	if counts := g.Counts(t, "queues/q"); counts.Leased == 0 || counts.Ready == 0 || len(r.Body) > core.MaxResponseBytes+4096 {
		t.Errorf("a response of %d bytes left %+v", len(r.Body), counts)
	}
}
