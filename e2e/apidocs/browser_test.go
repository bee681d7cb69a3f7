package apidocs_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/postern/postern/e2e/internal/browsertest"
)

func TestInChromium(t *testing.T) {
	t.Parallel()
	browser := browsertest.Start(t)
	for name, flow := range map[string]func(*testing.T, *site, *browsertest.Browser){
		"every request works": everyRequestWorks,
		"links":               links,
		"keyboard":            keyboard,
		"no other host":       noOtherHost,
		"axe":                 axe,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flow(t, start(t), browser)
		})
	}
}

func links(t *testing.T, s *site, browser *browsertest.Browser) {
	p := s.open(t, browser, "#redriveSubscription")
	p.awaitOperation("redriveSubscription")

	// The unknown anchor follows one that is far down its page.
	for _, link := range []struct{ anchor, heading string }{
		{"tag-Looking", "Browsing"}, {"tag-Queues", "Queues"}, {"schemas", "Schemas"}, {"Problem", "Problem"}, {"noSuchOperation", "Keys"},
	} {
		p.run(fmt.Sprintf(`location.hash = %q`, link.anchor))
		p.awaitHeading(link.heading)
	}

	p.run(`all("main a").find((a) => a.textContent === "Create a queue").click()`)
	p.awaitOperation("putQueue")
	p.run(`all("nav [role=link]").find((a) => a.innerText.trim() === "Extend leases").click()`)
	p.awaitOperation("extend")
	p.run(`history.back()`)
	p.awaitOperation("putQueue")
}

// noOtherHost shows that the policy stops such a call, and that open would have noticed one in any other test.
func noOtherHost(t *testing.T, s *site, browser *browsertest.Browser) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the page called another host") }))
	t.Cleanup(other.Close)
	p := s.open(t, browser, "")
	p.awaitHeading("Keys")
	p.run(fmt.Sprintf(`fetch(%[1]q, { mode: "no-cors" }).catch(() => {}); new Image().src = %[1]q`, other.URL))
	p.Await(`refused.length === 2`)
	p.run(`refused.length = 0; performance.clearResourceTimings()`)
}

// tabTo presses Tab until the focus is on something with that text or label.
func (p *reference) tabTo(name string) {
	p.t.Helper()
	for range 30 {
		p.Do(chromedp.KeyEvent(kb.Tab))
		if browsertest.Eval[string](p.Page, `focused().ariaLabel ?? focused().innerText.trim()`) == name {
			return
		}
	}
	p.t.Fatalf("Tab does not lead to %q", name)
}

// resize also makes the window tall, since axe passes over the contrast of what is scrolled out of view.
func (p *reference) resize(width int) {
	p.t.Helper()
	p.command("Emulation.setDeviceMetricsOverride", map[string]any{"width": width, "height": 2400, "deviceScaleFactor": 1, "mobile": false})
}

// keyboard is at a phone's width, where the list of operations has to be opened first.
func keyboard(t *testing.T, s *site, browser *browsertest.Browser) {
	p := s.open(t, browser, "")
	p.resize(360)
	p.awaitHeading("Keys")
	p.tabTo("Operations")
	p.Do(chromedp.KeyEvent(kb.Enter))
	p.tabTo(s.operations["putQueue"].Summary)
	p.Do(chromedp.KeyEvent(kb.Enter))
	p.awaitOperation("putQueue")

	p.run(`addEventListener("copy", (e) => { window.copied = e.target.value })`)
	p.tabTo("Copy")
	p.Do(chromedp.KeyEvent(kb.Enter))
	p.Await(fmt.Sprintf(`window.copied === %q && focused().textContent === "Copied"`, p.request()))
	p.tabTo("401")
	p.Do(chromedp.KeyEvent(kb.Enter))
	p.Await(`shown("json-tree")[0]?.data.code === "unauthenticated"`)
}

func axe(t *testing.T, s *site, browser *browsertest.Browser) {
	source, err := os.ReadFile("../../internal/apidocs/node_modules/axe-core/axe.min.js")
	if err != nil {
		t.Fatalf("%v; scripts/setup installs it", err)
	}
	p := s.open(t, browser, "")
	p.run(string(source))
	check := func(place string) {
		t.Helper()
		// The colours do not depend on the width, nor the layout on the colours.
		for scheme, width := range map[string]int{"light": 1400, "dark": 360} {
			p.resize(width)
			p.command("Emulation.setEmulatedMedia", map[string]any{"features": []any{map[string]any{"name": "prefers-color-scheme", "value": scheme}}})
			p.Await(fmt.Sprintf(`innerWidth === %d && all("*").every((e) => !e.shadowRoot?.getAnimations().length)`, width))
			faults := browsertest.Eval[[]string](p.Page, `axe.run({ resultTypes: ["violations"] }).then((result) => result.violations
				.filter((v) => v.impact === "serious" || v.impact === "critical").map((v) => v.id + ": " + v.nodes[0].html)
				.concat(all("html, main").filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.localName + " scrolls sideways")))`)
			if len(faults) > 0 {
				t.Errorf("%s, %s and %d wide:\n%s", place, scheme, width, strings.Join(faults, "\n"))
			}
		}
	}
	p.awaitHeading("Keys")
	check("the introduction")
	for _, id := range []string{"streamSubscription", "sendToQueue"} {
		p.show(id)
		check(id)
	}
	p.run(`shown("button[data-tab=schema]").forEach((tab) => tab.click())`)
	p.Await(`shown("schema-table").length === 2`)
	check("the schemas of sendToQueue")
}
