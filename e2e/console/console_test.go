// Package console_test uses the web console in Chromium, against the real program.
package console_test

import (
	"flag"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/e2e/internal/browsertest"
	"github.com/postern/postern/internal/console"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

var release = flag.Bool("release", false, "use the latest release's program, to see that a test of a fault finds it there")

func TestMain(m *testing.M) { pgtest.Main(m) }

type gateway struct {
	*apitest.Client
	process  *gatewaytest.Gateway
	database string
}

func newGateway(t *testing.T, flags ...string) gateway {
	t.Helper()
	database, binary := pgtest.Database, gatewaytest.Binary
	if *release {
		database, binary = pgtest.EmptyDatabase, gatewaytest.ReleaseBinary
	}
	g := gateway{database: database(t)}
	g.process = gatewaytest.New(t, g.database, append(flags, "--push-allow", "127.0.0.1/32")...)
	g.process.Binary, g.Client = binary(t), apitest.NewClient(t, g.process.URL)
	return g
}

// start runs a gateway that has these queues, topics and subscriptions.
func start(t *testing.T, paths ...string) gateway {
	t.Helper()
	g := newGateway(t)
	g.process.Restart()
	for _, path := range paths {
		g.Put(t, path, nil)
	}
	return g
}

// key makes a key, after which the gateway needs one.
func (g gateway) key(t *testing.T, name string, scopes ...string) string {
	t.Helper()
	arguments := []string{"key", "create", name, "--database-url", g.database}
	for _, scope := range scopes {
		arguments = append(arguments, "--scope", scope)
	}
	output, err := exec.CommandContext(t.Context(), g.process.Binary, arguments...).Output()
	if err != nil {
		t.Fatal(err)
	}
	key := strings.TrimSpace(string(output))
	apitest.Eventually(t, func() bool { return g.Do(t, "GET", "queues", nil).Status == 401 }, "the gateway to need a key")
	return key
}

// kill takes up to n messages, and rejects them.
func (g gateway) kill(t *testing.T, source string, n int, reason string) {
	t.Helper()
	g.Nack(t, `"dead_letter": true, "reason": `+quote(reason), apitest.Receipts(g.Receive(t, source, map[string]int{"max": n}))...)
}

func (g gateway) upload(t *testing.T, name string, module []byte) {
	t.Helper()
	g.Put(t, "plugins/"+name, module, "Content-Type", "application/wasm")
}

// proxy serves a gateway under the prefix /mq, and can meddle with one kind of request.
type proxy struct {
	*httptest.Server
	forward http.Handler
	meddler atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
}

func (g gateway) proxy(t *testing.T) *proxy {
	target, _ := url.Parse(g.URL)
	p := &proxy{forward: &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}}
	p.Server = httptest.NewServer(http.StripPrefix("/mq", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if meddle := p.meddler.Load(); meddle == nil || !(*meddle)(w, r) {
			p.forward.ServeHTTP(w, r)
		}
	})))
	t.Cleanup(func() { p.CloseClientConnections(); p.Close() })
	return p
}

func (p *proxy) page(fragment string) string { return p.URL + "/mq/#" + fragment }

// once gives handle the next request whose method and URL have text in them.
func (p *proxy) once(text string, handle http.HandlerFunc) {
	var used atomic.Bool
	p.meddler.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		taken := strings.Contains(r.Method+" "+r.URL.RequestURI(), text) && !used.Swap(true)
		if taken {
			handle(w, r)
		}
		return taken
	}))
}

// hold keeps the next such request from the gateway. arrive waits for it, and letGo lets it through.
func (p *proxy) hold(t *testing.T, text string) (arrive, letGo func()) {
	var arrived atomic.Bool
	free := make(chan struct{})
	p.once(text, func(w http.ResponseWriter, r *http.Request) {
		arrived.Store(true)
		select {
		case <-free:
			p.forward.ServeHTTP(w, r)
		case <-t.Context().Done():
		}
	})
	return func() { apitest.Eventually(t, arrived.Load, "a request with %s", text) }, func() { close(free) }
}

// opener opens the console at a URL.
type opener func(url string) page

// inChromium runs flows side by side in one browser.
func inChromium(t *testing.T, device device, flows map[string]func(*testing.T, opener)) {
	browser := browsertest.Start(t)
	for name, flow := range flows {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flow(t, func(url string) page { return open(t, browser, device, url) })
		})
	}
}

func TestAssetsAreServedUnderThePolicy(t *testing.T) {
	t.Parallel()
	g := start(t)
	for name, asset := range console.Assets() {
		path := "/assets/" + name
		if name == console.Page {
			path = "/"
		}
		header := g.Get(t, path).Header
		if header.Get("Content-Type") == "" || header.Get("Content-Security-Policy") != console.Policy {
			t.Errorf("%s has the headers %v", path, header)
		}
		g.Do(t, http.MethodGet, path, nil, "If-None-Match", asset.ETag).Want(t, http.StatusNotModified)
	}
	g.Do(t, http.MethodGet, "/assets/other.js", nil).Problem(t, http.StatusNotFound, core.NotFound)
}
