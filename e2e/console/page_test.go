package console_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/postern/postern/e2e/internal/browsertest"
)

// device is what a page is used on.
type device struct {
	width, height int64
	// keyboard reaches everything by the Tab key, and works it by keys. Each time, nothing may be wider than the screen.
	keyboard bool
}

var (
	desktop         = device{width: 1200, height: 800}
	phone           = device{width: 360, height: 700}
	phoneByKeyboard = device{width: 360, height: 700, keyboard: true}
)

// page uses the console as a person does: by what things say.
type page struct {
	*browsertest.Page
	device
	t *testing.T
}

// open loads the console. The test fails if the page throws or breaks its security policy.
func open(t *testing.T, browser *browsertest.Browser, device device, url string) page {
	t.Helper()
	p := page{browser.Open(t, "about:blank"), device, t}
	if *release {
		p.Patience = 15 * time.Second // there, most waits are in vain
	}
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
	p.devtools(func(ctx context.Context) error {
		_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
		return err
	})
	p.use(device)
	p.Do(chromedp.Navigate(url))
	return p
}

func (p page) devtools(call func(context.Context) error) {
	p.t.Helper()
	p.Do(chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error { return call(ctx) }))
}

func (p page) use(d device) { p.Do(chromedp.EmulateViewport(d.width, d.height)) }

func quote(text string) string {
	literal, _ := json.Marshal(text)
	return string(literal)
}

func (p page) is(expression string) bool {
	return browsertest.Eval[bool](p.Page, "Boolean("+expression+")")
}

// front is what can be used: the dialog if one is open, or else the page.
const front = `(document.querySelector("dialog") ?? document.body)`

func shows(css, text string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%s)].some(e => e.innerText.replace(/\s+/g, " ").includes(%s))`, quote(css), quote(text))
}

// sees waits for an element that matches css to show each text, however it is spaced.
func (p page) sees(css string, texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		p.Await(shows(css, text))
	}
}

// lacks waits until none does.
func (p page) lacks(css string, texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		p.Await("!" + shows(css, text))
	}
}

func (p page) counts(css string, n int) {
	p.t.Helper()
	p.Await(fmt.Sprintf(`document.querySelectorAll(%s).length === %d`, quote(css), n))
}

// control is the first enabled button, link or summary that has the label as its name, or as a line of its text.
func control(label string) string {
	return fmt.Sprintf(`[...%s.querySelectorAll("button:enabled, a, summary")].find(e => e.checkVisibility() &&
		(e.ariaLabel === %[2]s || e.innerText.split("\n").includes(%[2]s) || e.firstChild?.data === %[2]s))`, front, quote(label))
}

func field(label string) string {
	return fmt.Sprintf(`[...%s.querySelectorAll("input, select, textarea")].find(e => e.checkVisibility() &&
		(e.labels[0]?.textContent ?? e.ariaLabel) === %s)`, front, quote(label))
}

const fitsTheScreen = `[document.documentElement, ...document.querySelectorAll("dialog, .card")].every(e => e.scrollWidth <= e.clientWidth + 1)`

// reach presses Tab, or Shift and Tab, until an element has the focus.
func (p page) reach(element string) {
	p.t.Helper()
	p.Await(element)
	p.Await(fitsTheScreen)
	for range 200 {
		switch browsertest.Eval[string](p.Page, `(e => !e ? "gone" : e === document.activeElement ? "here" :
			document.activeElement.compareDocumentPosition(e) & Node.DOCUMENT_POSITION_FOLLOWING ? "on" : "back")(`+element+`)`) {
		case "here":
			return
		case "on":
			p.Do(chromedp.KeyEvent(kb.Tab))
		case "back":
			p.Do(chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(chromedp.ModifierShift)))
		default:
			p.Await(element)
		}
	}
	p.t.Fatalf("the Tab key does not lead to %s", element)
}

func (p page) press(label string) {
	p.t.Helper()
	if p.keyboard {
		p.reach(control(label))
		p.Do(chromedp.KeyEvent(kb.Enter))
	} else {
		p.Await(`(e => (e?.click(), e))(` + control(label) + `)`)
	}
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
	if !p.keyboard {
		p.Await(fmt.Sprintf(`(e => e && (e.focus(), e.value = %s, e.dispatchEvent(new Event("input"))))(%s)`, quote(value), field(label)))
		return
	}
	p.reach(field(label))
	if p.is(`document.activeElement.options`) {
		index := browsertest.Eval[int](p.Page, `[...document.activeElement.options].findIndex(o => o.value === `+quote(value)+`)`)
		p.Do(chromedp.KeyEvent(kb.Home + strings.Repeat(kb.ArrowDown, index)))
		return
	}
	p.is(`document.activeElement.select()`)
	p.Do(chromedp.KeyEvent(kb.Backspace))
	p.devtools(func(ctx context.Context) error {
		_, err := chromedp.Call(ctx, input.InsertText, input.InsertTextParams{Text: value})
		return err
	})
}

// enter fills a field and presses the Enter key.
func (p page) enter(label, value string) {
	p.t.Helper()
	p.fill(label, value)
	p.Do(chromedp.KeyEvent(kb.Enter))
}

// holds waits for a field to have a value.
func (p page) holds(label, value string) {
	p.t.Helper()
	p.Await(field(label) + "?.value === " + quote(value))
}

// choose picks a file in the dialog.
func (p page) choose(name string, content []byte) {
	p.t.Helper()
	file := filepath.Join(p.t.TempDir(), name)
	if err := os.WriteFile(file, content, 0o600); err != nil {
		p.t.Fatal(err)
	}
	if p.keyboard {
		p.reach(field("WebAssembly module"))
	}
	p.Do(chromedp.SetUploadFiles(chromedp.CSS("input[type=file]"), []string{file}))
}

// visit returns once the console has taken up the new address.
func (p page) visit(fragment string) { p.navigate("location.hash = " + quote(fragment)) }

func (p page) back() { p.navigate("history.back()") }

func (p page) navigate(statement string) {
	p.t.Helper()
	browsertest.Eval[bool](p.Page, `new Promise(resolve => { addEventListener("hashchange", () => setTimeout(resolve, 0, true), {once: true}); `+statement+` })`)
}

func (p page) signIn(key string) { p.enter("Key or access token", key) }

func contains(t *testing.T, body []byte, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(string(body), part) {
			t.Errorf("%s lacks %s", body, part)
		}
	}
}
