package telemetry_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

const (
	traceID = "0af7651916cd43dd8448eb211c80319c"
	caller  = "00-" + traceID + "-b7ad6b7169203331-01"
)

// span has its own and its parent's ids in the form of a traceparent.
type span struct{ service, self, parent string }

// receiver is an OTLP endpoint. It keeps spans by name.
type receiver struct {
	t          *testing.T
	mu         sync.Mutex
	spans      map[string][]span
	attributes map[string][]string // by the span's name, as key=value
}

func (c *receiver) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	var export collector.ExportTraceServiceRequest
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = proto.Unmarshal(body, &export)
	}
	if err != nil || r.URL.Path != "/v1/traces" {
		c.t.Errorf("%s: %v", r.URL, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range export.ResourceSpans {
		var service string
		for _, attribute := range resource.Resource.Attributes {
			if attribute.Key == "service.name" {
				service = attribute.Value.GetStringValue()
			}
		}
		for _, scope := range resource.ScopeSpans {
			for _, s := range scope.Spans {
				id := func(span []byte) string { return fmt.Sprintf("00-%x-%x-01", s.TraceId, span) }
				c.spans[s.Name] = append(c.spans[s.Name], span{service, id(s.SpanId), id(s.ParentSpanId)})
				for _, a := range s.Attributes {
					c.attributes[s.Name] = append(c.attributes[s.Name], a.Key+"="+cmp.Or(a.Value.GetStringValue(), strconv.FormatBool(a.Value.GetBoolValue())))
				}
			}
		}
	}
}

func TestOneTraceSpansTwoGateways(t *testing.T) {
	t.Parallel()
	received := &receiver{t: t, spans: map[string][]span{}, attributes: map[string][]string{}}
	endpoint := httptest.NewServer(received)
	defer endpoint.Close()
	pushed := make(chan string, 1)
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pushed <- r.Header.Get("Traceparent")
		_, _ = io.WriteString(w, "a reply")
	}))
	defer service.Close()

	database := pgtest.Database(t)
	start := func(name string) (*gatewaytest.Gateway, *apitest.Client) {
		g := gatewaytest.New(t, database, "--push-allow", "127.0.0.1/32")
		g.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint.URL, "OTEL_SERVICE_NAME=" + name}
		g.Restart()
		return g, apitest.NewClient(t, g.URL)
	}
	north, a := start("north")
	south, b := start("south")
	for _, path := range []string{"queues/q", "queues/unsampled", "queues/pushed"} {
		a.Put(t, path, nil)
	}
	a.Put(t, "queues/pushed/push", map[string]string{"url": service.URL})

	a.Post(t, "queues/q/send", `{"messages": [{}]}`, "Traceparent", caller)
	traced := b.Take(t, "queues/q")
	unsampled := strings.TrimSuffix(caller, "01") + "00"
	a.Post(t, "queues/unsampled/send", `{"messages": [{}]}`, "Traceparent", unsampled)
	if got := b.Take(t, "queues/unsampled").Traceparent; got != unsampled {
		t.Errorf("an unsampled trace became %q", got)
	}
	replies := apitest.Decode[apitest.Batch](t, a.Post(t, "queues/pushed/request", `{"messages": [{}], "wait_ms": 60000}`, "Traceparent", caller).Body)
	if len(replies.Messages) != 1 || !strings.Contains(replies.Messages[0].Traceparent, traceID) {
		t.Fatalf("the replies are %+v", replies)
	}
	north.Terminate() // exports what is left
	south.Terminate()

	received.mu.Lock()
	defer received.mu.Unlock()
	one := func(name string) span {
		t.Helper()
		if len(received.spans[name]) != 1 {
			t.Fatalf("want one span %q in %v", name, received.spans)
		}
		return received.spans[name][0]
	}
	if send := one("send queues/q"); send != (span{"north", traced.Traceparent, caller}) {
		t.Errorf("the send is %+v, and the message has %s", send, traced.Traceparent)
	}
	if deliver := one("deliver queues/q"); deliver.service != "south" || deliver.parent != traced.Traceparent {
		t.Errorf("the delivery is %+v, and the message has %s", deliver, traced.Traceparent)
	}
	request := one("send queues/pushed").self
	if push, header := one("push queues/pushed"), <-pushed; push.parent != request || push.self != header {
		t.Errorf("the push is %+v, the send %s and the call's header %s", push, request, header)
	}
	if reply := one("send (temporary)"); reply.parent != request {
		t.Errorf("the reply is %+v, and the request %s", reply, request)
	}
	if spans := received.spans["send queues/unsampled"]; spans != nil {
		t.Errorf("an unsampled trace has the spans %v", spans)
	}
}

func TestSpansFollowTheMessagingConventions(t *testing.T) {
	t.Parallel()
	received := &receiver{t: t, spans: map[string][]span{}, attributes: map[string][]string{}}
	endpoint, service := httptest.NewServer(received), httptest.NewServer(http.NotFoundHandler())
	defer endpoint.Close()
	defer service.Close()
	process := gatewaytest.New(t, pgtest.EmptyDatabase(t), "--push-allow", "127.0.0.1/32")
	process.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint.URL}
	process.Restart()
	g := apitest.NewClient(t, process.URL)
	const subscription = "topics/t/subscriptions/s"
	g.Put(t, "topics/t", nil)
	g.Put(t, subscription, `{"max_deliveries": 1}`)
	g.Put(t, subscription+"/push", map[string]string{"url": service.URL})
	g.SendText(t, "topics/t", "fails")
	g.AwaitCounts(t, subscription, core.Counts{Dead: 1})
	g.Do(t, http.MethodPost, "queues/typo/messages", "1").Want(t, http.StatusNotFound)
	g.SendText(t, apitest.Decode[struct{ Path string }](t, g.Post(t, "queues", nil).Body).Path, "a reply")
	process.Terminate()

	received.mu.Lock()
	defer received.mu.Unlock()
	for name, want := range map[string][]string{
		"send topics/t":           {"messaging.operation.type=send"},
		"deliver " + subscription: {"messaging.operation.type=process", "messaging.destination.name=topics/t", "messaging.destination.subscription.name=s"},
		"push " + subscription:    {"messaging.operation.type=send", "error.type=failed"},
		"send queues/typo":        {"error.type=not_found"},
		"send (temporary)":        {"messaging.destination.temporary=true", "messaging.destination.anonymous=true"},
	} {
		for _, attribute := range want {
			if !slices.Contains(received.attributes[name], attribute) {
				t.Errorf("%q has %q, without %s", name, received.attributes[name], attribute)
			}
		}
	}
	if got := fmt.Sprint(received.attributes["send topics/t"]); strings.Contains(got, "error.type") || strings.Contains(got, "temporary") {
		t.Errorf("a plain send has %s", got)
	}
}

func TestWithoutTracingTheTraceparentPassesUnchanged(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t))
	g.Put(t, "queues/q", nil)
	for _, header := range []string{caller, ""} {
		g.Post(t, "queues/q/send", `{"messages": [{}]}`, "Traceparent", header)
		if got := g.Take(t, "queues/q").Traceparent; got != header {
			t.Errorf("%q became %q", header, got)
		}
	}
}
