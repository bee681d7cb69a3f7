// Package apidocs_test reads /docs in a real browser, and runs what it offers to copy.
package apidocs_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/postern/postern/e2e/internal/browsertest"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// site is a gateway that needs a key, behind a proxy that adds a path prefix.
type site struct {
	*apitest.Client // has the key
	key, address    string
	operations      map[string]operation // by id
}

type operation struct {
	OperationID, Summary string
	Responses            map[string]struct {
		Content map[string]struct {
			Example json.RawMessage
			File    string `json:"x-example-file"`
			Stream  string `json:"x-example-stream"`
		}
	}
}

func start(t *testing.T) *site {
	t.Helper()
	database := pgtest.Database(t)
	key := apitest.CreateKey(t, database, "ops", "admin")
	g := apitest.Start(t, database, func(config *gateway.Config) {
		config.PushAllow = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
	})
	target, err := url.Parse(g.URL)
	if err != nil {
		t.Fatal(err)
	}
	proxy := httptest.NewServer(http.StripPrefix("/mq", httputil.NewSingleHostReverseProxy(target)))
	t.Cleanup(proxy.Close)
	s := &site{Client: g.As(key), key: key, address: proxy.URL + "/mq", operations: map[string]operation{}}
	spec := apitest.Decode[struct {
		Paths map[string]map[string]operation
	}](t, g.Get(t, "/openapi.json").Body)
	for _, methods := range spec.Paths {
		for _, op := range methods {
			s.operations[op.OperationID] = op
		}
	}
	return s
}

// helpers runs before the page's own scripts. all finds elements inside shadow roots too.
const helpers = `
	window.refused = [];
	addEventListener("securitypolicyviolation", (e) => refused.push(e.effectiveDirective + " " + e.blockedURI));
	addEventListener("error", (e) => refused.push(e.message));
	addEventListener("unhandledrejection", (e) => refused.push(String(e.reason)));
	window.all = (selector, root = document) => [
		...root.querySelectorAll(selector),
		...[...root.querySelectorAll("*")].flatMap((e) => (e.shadowRoot ? all(selector, e.shadowRoot) : [])),
	];
	window.shown = (selector) => all(selector).filter((e) => e.checkVisibility());
	window.focused = (e = document.activeElement) => (e.shadowRoot?.activeElement ? focused(e.shadowRoot.activeElement) : e);`

type reference struct {
	*browsertest.Page
	*site
	t *testing.T
}

// open loads /docs at an anchor. The test fails if the page has an error, loads anything but
// the gateway's files, or tries anything that its policy forbids, such as calling another host.
func (s *site) open(t *testing.T, browser *browsertest.Browser, anchor string) *reference {
	t.Helper()
	p := &reference{browser.Open(t, "about:blank"), s, t}
	p.command("Page.addScriptToEvaluateOnNewDocument", map[string]any{"source": helpers})
	p.Do(chromedp.Navigate(s.address + "/docs" + anchor))
	t.Cleanup(func() {
		faults := browsertest.Eval[[]string](p.Page, fmt.Sprintf(`refused.concat(performance.getEntriesByType("resource")
			.filter((r) => !r.name.startsWith(%q) || r.responseStatus !== 200).map((r) => r.name))`, s.address+"/"))
		if len(faults) > 0 {
			t.Errorf("the page met with:\n%s", strings.Join(faults, "\n"))
		}
	})
	return p
}

// command sends one of the DevTools protocol's commands.
func (p *reference) command(method string, parameters map[string]any) {
	p.t.Helper()
	p.Do(chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		return target.Call(ctx, method, parameters, nil)
	}))
}

// awaitHeading returns once the content has a heading in view that starts with text.
func (p *reference) awaitHeading(text string) {
	p.t.Helper()
	p.Await(fmt.Sprintf(`shown("main :is(h1, h2, h3)").some((h) => {
		const { top } = h.getBoundingClientRect();
		return h.textContent.trim().startsWith(%q) && top >= 0 && top < innerHeight;
	})`, text))
}

func (p *reference) awaitOperation(id string) {
	p.t.Helper()
	summary := p.operations[id].Summary
	p.Await(fmt.Sprintf(`location.hash === %q && document.title === %q`, "#"+id, summary+" · Postern API"))
	p.awaitHeading(summary)
}

func (p *reference) show(id string) {
	p.t.Helper()
	p.run(fmt.Sprintf(`location.hash = %q`, id))
	p.awaitOperation(id)
}

func (p *reference) run(script string) {
	p.t.Helper()
	browsertest.Eval[bool](p.Page, script+"; true")
}
