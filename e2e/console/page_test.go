package console_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/postern/postern/e2e/internal/browsertest"
)

// page uses the console as a person does: by what things say.
type page struct {
	*browsertest.Page
	t *testing.T
}

// open loads the console. The test fails if the page throws or breaks its security policy.
func open(t *testing.T, browser *browsertest.Browser, url string) page {
	t.Helper()
	p := page{browser.Open(t, "about:blank"), t}
	ctx, stop := context.WithCancel(p.Context)
	messages, stopped := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(stopped)
		for m, err := range messages {
			// The browser logs every refusal by the API, too.
			if err == nil && (m.Type == chromedp.ConsoleException || m.Type == "error" && !strings.HasPrefix(m.Text, "Failed to load resource")) {
				t.Errorf("the browser logged: %s", m.Text)
			}
		}
	}()
	t.Cleanup(func() { stop(); <-stopped })
	p.Do(chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
		return err
	}), chromedp.EmulateViewport(1000, 800), chromedp.Navigate(url))
	return p
}

func quote(text string) string {
	literal, _ := json.Marshal(text)
	return string(literal)
}

// front is what can be used: the dialog if one is open, or else the page.
const front = `(document.querySelector("dialog") ?? document.body)`

// sees waits for the first element that matches css to show each text, however it is spaced.
func (p page) sees(css string, texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		p.Await(fmt.Sprintf(`document.querySelector(%s)?.innerText.replace(/\s+/g, " ").includes(%s)`, quote(css), quote(text)))
	}
}

func (p page) counts(css string, n int) {
	p.t.Helper()
	p.Await(fmt.Sprintf(`document.querySelectorAll(%s).length === %d`, quote(css), n))
}

// press clicks the first enabled button, link or summary that has the label as a line of its text.
func (p page) press(label string) {
	p.t.Helper()
	p.Await(fmt.Sprintf(`(e => (e?.click(), e))([...%s.querySelectorAll("button:enabled, a, summary")]
		.find(e => e.innerText.split("\n").includes(%[2]s) || e.firstChild?.data === %[2]s))`, front, quote(label)))
}

// submit presses a dialog's button and waits for the dialog to go.
func (p page) submit(label string) {
	p.t.Helper()
	p.press(label)
	p.counts("dialog", 0)
}

// fill sets the field that has the label, and leaves the focus there.
func (p page) fill(label, value string) {
	p.t.Helper()
	p.Await(fmt.Sprintf(`(e => e && (e.focus(), e.value = %[3]s, e.dispatchEvent(new Event("input"))))(
		[...%[1]s.querySelectorAll("input, select, textarea")].find(e => (e.labels[0]?.textContent ?? e.ariaLabel) === %[2]s))`,
		front, quote(label), quote(value)))
}

// enter fills a field and presses the Enter key.
func (p page) enter(label, value string) {
	p.t.Helper()
	p.fill(label, value)
	p.Do(chromedp.KeyEvent("\r"))
}

func (p page) visit(fragment string) {
	p.t.Helper()
	browsertest.Eval[string](p.Page, "location.hash = "+quote(fragment))
}

func contains(t *testing.T, body []byte, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(string(body), part) {
			t.Errorf("%s lacks %s", body, part)
		}
	}
}
