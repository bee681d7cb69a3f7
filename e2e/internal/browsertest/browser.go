// Package browsertest drives a real Chromium from tests. Starting one is costly,
// so a test starts one Browser and its subtests each open a Page.
//
//	page := browsertest.Start(t).Open(t, server.URL)
//	page.Await(`document.title === "ready"`)
package browsertest

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

const patience = time.Minute

// Browser is a headless Chromium.
type Browser struct{ ctx context.Context }

// Start runs Chromium or Chrome from its usual place until the end of the test.
func Start(t testing.TB) *Browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.DisableGPU,
		chromedp.IgnoreCertErrors, // tests make their own certificates
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // as root it will not start otherwise
		chromedp.WSURLReadTimeout(patience),
	)
	allocator, free := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(free)
	ctx, stop := chromedp.NewContext(allocator)
	t.Cleanup(stop)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("starting Chromium, which scripts/setup installs: %v", err)
	}
	return &Browser{ctx}
}

// Page is a tab with storage of its own. Its methods fail the test that opened it.
type Page struct {
	// Context is for chromedp's own functions.
	Context context.Context
	// Patience is how long any one step may take before the test fails.
	Patience time.Duration
	t        testing.TB
}

// Open loads url in a new tab, which closes at the end of the test.
func (b *Browser) Open(t testing.TB, url string) *Page {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(b.ctx, chromedp.WithNewBrowserContext())
	t.Cleanup(closeTab)
	// The tab lasts as long as the context of its first action, so that one has no deadline.
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	p := &Page{Context: ctx, Patience: patience, t: t}
	p.Do(chromedp.Navigate(url))
	return p
}

// Do runs chromedp's actions in order.
func (p *Page) Do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	Run(p, chromedp.Steps(steps...))
}

// Run returns the result of one of chromedp's actions.
func Run[T any](p *Page, action chromedp.Action[T]) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.Context, p.Patience)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	if err != nil {
		p.t.Fatal(err)
	}
	return value
}

// Eval returns the value of a JavaScript expression, awaited if it is a promise.
func Eval[T any](p *Page, expression string) T {
	p.t.Helper()
	return Run(p, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// Await returns once a JavaScript expression is truthy.
func (p *Page) Await(expression string) {
	p.t.Helper()
	deadline := time.Now().Add(p.Patience)
	for !Eval[bool](p, "Boolean("+expression+")") {
		if time.Now().After(deadline) {
			p.t.Fatalf("waited %v for %s\nThe page reads:\n%s", p.Patience, expression, Eval[string](p, "document.body.innerText"))
		}
		time.Sleep(20 * time.Millisecond)
	}
}
