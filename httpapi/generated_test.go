package httpapi_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"hash/fnv"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

var (
	inputSeed   = flag.Uint64("input.seed", 1, "the seed of the generated requests")
	inputRounds = flag.Int("input.rounds", 5, "how many requests an operation gets for each of its fields and parameters")
)

// Each operation gets requests that are sound, and others that are sound but for one thing. What the
// document forbids must be refused, and what it allows accepted, unless no schema could say why not.
func TestBulkTheGatewayAndItsDocumentAgreeOnGeneratedRequests(t *testing.T) {
	t.Parallel()
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer service.Close()
	g := apitest.Start(t, pgtest.Database(t), func(c *gateway.Config) {
		c.PushAllow = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
	})
	g.HTTP.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	module := plugintest.Guest(t, plugintest.KeepAll+plugintest.Identity)
	g.Put(t, "plugins/p", module, "Content-Type", "application/wasm")
	g.Put(t, "queues/elsewhere", nil)

	for _, pattern := range slices.Sorted(maps.Keys(spec().Paths)) {
		for _, method := range slices.Sorted(maps.Keys(spec().Paths[pattern])) {
			op := spec().Paths[pattern][method]
			if op.OperationID == "applySettings" { // its entries refer to each other, and are tested with the command line
				continue
			}
			t.Run(op.OperationID, func(t *testing.T) {
				trial := &trial{t: t, client: g.Client, op: op, method: strings.ToUpper(method), pattern: pattern, module: module}
				trial.prepare(service.URL)
				trial.run()
			})
		}
	}
	if logs := g.Logs(); strings.Contains(logs, "level=ERROR") {
		t.Error("the gateway logged an error")
	}
}

// trial is one operation's share of the generated requests.
type trial struct {
	generator
	t               *testing.T
	client          *apitest.Client
	op              *specOperation
	method, pattern string
	module          []byte
	names           map[string]string // for the path's parameters
}

// prepare makes paths of the operation's own, with ready, leased and dead messages.
func (tr *trial) prepare(serviceURL string) {
	t, c, name := tr.t, tr.client, tr.op.OperationID
	queue, topic := "queues/"+name, "topics/"+name
	c.Put(t, "plugins/"+name, tr.module, "Content-Type", "application/wasm")
	c.Put(t, topic, nil)
	var receipts, ids []string
	for _, source := range []string{topic + "/subscriptions/s", queue} {
		c.Put(t, source, nil)
		c.Send(t, strings.TrimSuffix(source, "/subscriptions/s"), slices.Repeat([]string{`{"body": "x", "properties": {"a": "b"}}`}, 6)...)
		taken := c.Receive(t, source, `{"max": 4}`)
		c.Nack(t, `"dead_letter": true`, taken[0].Receipt)
		for _, m := range taken {
			receipts, ids = append(receipts, quote(m.Receipt)), append(ids, quote(m.ID))
		}
		if strings.HasSuffix(tr.pattern, "/push") {
			c.Put(t, source+"/push", map[string]string{"url": serviceURL})
		}
	}
	for _, destination := range []string{queue, topic} {
		c.Put(t, destination+"/intakes/"+name, `{"verify": "github", "secret": "s"}`)
		c.Put(t, destination+"/schedules/"+name, `{"cron": "@yearly"}`)
	}
	tr.names = map[string]string{"queue": name, "topic": name, "subscription": "s", "name": name, "id": strings.Trim(ids[0], `"`), "connection": c.Connect(t)}

	// Seeded by name, so that -run can repeat one operation's requests.
	hash := fnv.New64a()
	hash.Write([]byte(name))
	tr.Rand = rand.New(rand.NewPCG(*inputSeed, hash.Sum64()))
	elsewhere := []string{`"queues/elsewhere"`}
	tr.known = map[string][]string{
		"receipts": receipts, "ack": receipts, "ids": ids, "url": {quote(serviceURL)}, "name": {`"p"`}, "plugin": {`"p"`, `"p:{}"`},
		"destination": {quote(queue), quote(topic)}, "path": {quote(queue), quote(topic)}, "reply_to": elsewhere, "to": elsewhere, "dead_letter_to": elsewhere,
		"selector": {`"a = 'b'"`, `"a LIKE '_%' OR JMSPriority > 3"`}, waitField: {"0", "1"}, "ticket": {`""`}, "after": {`""`},
		"connection": {quote(tr.names["connection"])}, "client_id": {quote(name)}, "follow": receipts,
		"secret": {`"whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3"`},
		"cron":   {`"@yearly"`, `"0 0 1 1 *"`}, "time_zone": {`"UTC"`, `"Europe/Berlin"`},
		"last_event_id": {`"0-0"`}, "Last-Event-ID": {`"0-0"`},
		"Postern-Properties": {quote(`{"a": 1}`)}, "traceparent": {`"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"`},
	}
}

func (tr *trial) run() {
	// Unless sound requests succeed, the spoilt ones show nothing.
	const sound = 20
	accepted := 0
	for allowed := 0; allowed < sound; {
		r := tr.sound()
		if tr.forbids(r) == nil { // fields that are sound alone may not go together
			allowed++
		}
		if tr.try(r) {
			accepted++
		}
	}
	if tr.method != http.MethodDelete && accepted < sound/4 || accepted == 0 {
		tr.t.Errorf("%d of %d sound requests succeeded; give the generator a known value for the field that is refused", accepted, sound)
	}
	tr.tryEdges()
	for range *inputRounds * len(tr.op.Parameters) {
		tr.try(tr.withOddParameter(tr.sound()))
	}
	if schema := tr.bodySchema(); schema != nil {
		for range *inputRounds * schema.fields() {
			r, refused := tr.sound(), false
			if r.body, refused = tr.spoil(tr.value("", schema)); tr.try(r) && refused {
				tr.t.Errorf("it accepted the body %.500q", r.body)
			}
		}
	}
}

// tryEdges takes each parameter and field to its limits, and one step beyond.
func (tr *trial) tryEdges() {
	for _, p := range tr.op.Parameters {
		for _, text := range tr.edges(p.Name, p.Schema.resolved()) {
			if r := tr.sound(); p.In != "path" && p.Schema.Type != "array" {
				r.parameters[p.In].Set(p.Name, strings.Trim(text, `"`))
				tr.try(r)
			}
		}
	}
	tried := map[*specSchema]bool{}
	for i := 0; tr.bodySchema() != nil && i < 200; i++ {
		body := tr.value("", tr.bodySchema())
		nodes := body.all()
		n := slices.IndexFunc(nodes, func(n *node) bool { return !tried[n.schema] && n.schema.hasLimits() })
		if n < 0 {
			continue
		}
		r := tr.sound()
		if r.body = body.String(); tr.forbids(r) != nil {
			continue
		}
		tried[nodes[n].schema] = true
		for _, text := range tr.edges(nodes[n].name, nodes[n].schema) {
			nodes[n].text, nodes[n].children = text, nil
			r.body = body.String()
			tr.try(r)
		}
	}
}

// try holds the gateway's verdict on a request to the document's, and reports whether it was accepted.
func (tr *trial) try(r generatedRequest) bool {
	response, reason := tr.send(r), tr.forbids(r)
	accepted := response.Status/100 == 2
	switch {
	case accepted && reason != nil:
		tr.t.Errorf("the gateway accepts what the document forbids: %.500v\n%.500q\n%.500q", reason, r.parameters, r.body)
	case !accepted && reason == nil && !beyondAnySchema(r, response.Body):
		tr.t.Errorf("the gateway refuses what the document allows: %.500s\n%.500q\n%.500q", response.Body, r.parameters, r.body)
	}
	return accepted
}

// fields counts the places in a request of this shape, itself included.
func (s *specSchema) fields() int {
	s = s.resolved()
	if s.Items != nil {
		return s.Items.fields()
	}
	n := 1
	for _, field := range s.Properties {
		n += field.fields()
	}
	return n
}

func (tr *trial) bodySchema() *specSchema {
	if tr.op.RequestBody == nil {
		return nil
	}
	return tr.op.RequestBody.Content["application/json"].Schema
}

type generatedRequest struct {
	parameters map[string]url.Values // by where they go
	body       string
}

// headers are as they arrive, without the white space around them.
func (r generatedRequest) headers() http.Header {
	headers := http.Header{}
	for name, values := range r.parameters["header"] {
		headers.Set(name, strings.Trim(values[0], " "))
	}
	return headers
}

func (tr *trial) sound() generatedRequest {
	r := generatedRequest{parameters: map[string]url.Values{"path": {}, "query": {}, "header": {}}}
	for _, p := range tr.op.Parameters {
		if p.In == "path" {
			r.parameters[p.In].Set(p.Name, tr.names[p.Name])
		} else if p.Name == "Idempotency-Key" && tr.IntN(2) == 0 {
			r.parameters[p.In].Set(p.Name, fmt.Sprint(tr.Uint64()))
		} else if p.Required || tr.IntN(4) == 0 {
			nodes := tr.value(p.Name, p.Schema).all()
			text := nodes[len(nodes)-1].text
			_ = json.Unmarshal([]byte(text), &text) // numbers and booleans stay as they are
			r.parameters[p.In].Set(p.Name, text)
		}
	}
	switch schema := tr.bodySchema(); {
	case schema != nil:
		r.body = tr.value("", schema).String()
	case strings.HasSuffix(tr.pattern, "/import"):
		r.body = `{"id": "ID:0000000000000001", "timestamp": "2027-01-01T00:00:00Z"}`
	case tr.op.RequestBody != nil:
		r.body = string(tr.module)
		if tr.IntN(5) == 0 {
			r.body = pick(&tr.generator, []string{r.body[:tr.IntN(len(r.body))], tr.oddValue(&specSchema{})})
		}
		r.parameters["header"].Set("Content-Type", pick(&tr.generator, []string{"application/wasm", "application/wasm", "text/plain", "application/json", "é;;="}))
	}
	return r
}

func (tr *trial) withOddParameter(r generatedRequest) generatedRequest {
	p, odd := pick(&tr.generator, tr.op.Parameters), oddTexts
	if p.Schema.Type == "integer" || tr.IntN(8) == 0 {
		odd = pick(&tr.generator, [][]string{oddNumbers, oddNumbers, oddShapes})
	}
	value := pick(&tr.generator, odd)
	switch p.In {
	case "path":
		r.parameters[p.In].Set(p.Name, value)
	case "header": // which HTTP keeps free of control characters
		r.parameters[p.In].Set(p.Name, strings.Join(strings.FieldsFunc(value, unicode.IsControl), ""))
	default:
		r.parameters[p.In].Add(p.Name, value)
	}
	return r
}

func (tr *trial) send(r generatedRequest) *apitest.Response {
	t, path := tr.t, tr.pattern
	for name, values := range r.parameters["path"] {
		path = strings.Replace(path, "{"+name+"}", url.PathEscape(values[0]), 1)
	}
	request := must(http.NewRequestWithContext(t.Context(), tr.method, tr.client.URL+path+"?"+r.parameters["query"].Encode(), strings.NewReader(r.body)))
	request.Header = r.headers()
	response, err := tr.client.HTTP.Do(request)
	if err != nil {
		t.Fatalf("%.500v", err)
	}
	defer response.Body.Close()
	got := &apitest.Response{Request: request, Status: response.StatusCode, Header: response.Header}
	if response.Header.Get("Content-Type") == "text/event-stream" {
		first := make([]byte, len("retry: 1000\n\nevent: ready\n"))
		if _, err := io.ReadFull(response.Body, first); err != nil || !strings.HasSuffix(string(first), "event: ready\n") {
			t.Errorf("%s: the stream begins %q, %v", got, first, err)
		}
		return got
	}
	got.Body = must(io.ReadAll(response.Body))
	if err := tr.op.describes(got); err != nil || got.Status >= 500 {
		t.Errorf("%s: %.500v\nfor the headers %.500q and the body %.1000q", got, err, request.Header, r.body)
	}
	return got
}
