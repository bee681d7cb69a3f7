package push_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const queue = "queues/q"

func allowLoopback(c *gateway.Config) {
	c.PushAllow = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
}

// twoGateways share a database that has the queue, with these settings.
func twoGateways(t *testing.T, settings any) (a, b *apitest.Gateway) {
	t.Helper()
	database := pgtest.Database(t)
	a, b = apitest.Start(t, database, allowLoopback), apitest.Start(t, database, allowLoopback)
	a.Put(t, queue, settings)
	return a, b
}

// service is a receiver whose calls the test answers one by one. It works on after
// the caller has hung up, as many services do.
type service struct {
	*httptest.Server
	t      *testing.T
	calls  chan *call
	secret string
	raw    bool // its calls are not messages as JSON

	mu            sync.Mutex
	running, peak int
}

type call struct {
	apitest.Message
	header http.Header
	body   []byte
	answer chan http.HandlerFunc
}

func startService(t *testing.T) *service { return startServiceAt(t, "127.0.0.1:0") }

func startServiceAt(t *testing.T, address string) *service {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	s := &service{t: t, calls: make(chan *call, 1000)}
	s.Server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: s}}
	s.Start()
	t.Cleanup(s.Close)
	return s
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	c := &call{header: r.Header, body: body, answer: make(chan http.HandlerFunc, 1)}
	if err := json.Unmarshal(body, &c.Message); err != nil && !s.raw {
		s.t.Errorf("%s %s: %v", r.Method, r.URL, err)
	}
	s.count(1)
	defer s.count(-1)
	s.calls <- c
	select {
	case answer := <-c.answer:
		answer(w, r)
	case <-s.t.Context().Done():
	}
}

func (s *service) count(change int) (peak int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running += change
	s.peak = max(s.peak, s.running)
	return s.peak
}

// subscribe starts a push to the service. more is empty, or JSON members after a comma.
func (s *service) subscribe(g *apitest.Client, source, more string) {
	s.t.Helper()
	answer := g.Put(s.t, source+"/push", fmt.Sprintf(`{"url": %q%s}`, s.URL, more)).Want(s.t, http.StatusCreated)
	s.secret = apitest.Decode[core.Push](s.t, answer.Body).Secret
}

// next returns the next call, once the Standard Webhooks library has verified it.
func (s *service) next() *call {
	s.t.Helper()
	select {
	case c := <-s.calls:
		verifier, err := standardwebhooks.NewWebhook(s.secret)
		if err == nil {
			err = verifier.Verify(c.body, c.header)
		}
		if err != nil {
			s.t.Fatalf("%v: %v", err, c.header)
		}
		return c
	case <-time.After(apitest.Patience):
		s.t.Fatal("no call came")
		return nil
	}
}

func (s *service) expect(text string, deliveryCount int) *call {
	s.t.Helper()
	c := s.next()
	if c.Text() != text || c.DeliveryCount != deliveryCount {
		s.t.Fatalf("want delivery %d of %q, got %s", deliveryCount, text, c.body)
	}
	return c
}

func (s *service) expectNoMore() {
	s.t.Helper()
	if len(s.calls) > 0 {
		s.t.Fatalf("an unexpected call: %s", (<-s.calls).body)
	}
}

// reply takes headers as pairs of a name and a value.
func (c *call) reply(status int, body string, headers ...string) {
	c.answer <- func(w http.ResponseWriter, _ *http.Request) {
		for ; len(headers) > 0; headers = headers[2:] {
			w.Header().Set(headers[0], headers[1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func (c *call) ok() { c.reply(http.StatusNoContent, "") }

func awaitPush(t *testing.T, g *apitest.Client, what string, done func(core.Push) bool) (p core.Push) {
	t.Helper()
	apitest.Eventually(t, func() bool {
		p = apitest.Decode[core.Push](t, g.Get(t, queue+"/push").Body)
		return done(p)
	}, "%s", what)
	return p
}

func awaitState(t *testing.T, g *apitest.Client, state core.PushState) core.Push {
	t.Helper()
	return awaitPush(t, g, "the state "+string(state), func(p core.Push) bool { return p.State == state })
}
