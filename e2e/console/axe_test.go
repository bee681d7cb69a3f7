package console_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/postern/postern/e2e/internal/browsertest"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

const violations = `axe.run({preload: false, resultTypes: ["violations"]}).then(({violations}) => violations
	.filter(v => v.impact === "serious" || v.impact === "critical")
	.flatMap(v => v.nodes.slice(0, 3).map(n => v.id + " at " + n.target + ": " + n.failureSummary)).join("\n"))`

// audit has axe judge what is shown, in dark and in light. It must also fit a phone.
func (p page) audit(name string) {
	p.t.Helper()
	if !p.is("window.axe") {
		axe, err := os.ReadFile(filepath.Join(gatewaytest.RepositoryRoot(p.t), "internal/console/node_modules/axe-core/axe.min.js"))
		if err != nil {
			p.t.Fatalf("scripts/setup installs axe: %v", err)
		}
		browsertest.Eval[bool](p.Page, string(axe)+"\n;true")
	}
	p.use(phone)
	p.Await(fitsTheScreen)
	p.use(desktop)
	for _, scheme := range []string{"dark", "light"} {
		p.devtools(func(ctx context.Context) error {
			_, err := chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
			})
			return err
		})
		p.Await(fitsTheScreen + ` && !document.querySelector("[aria-busy=true]")`)
		if found := browsertest.Eval[string](p.Page, violations); found != "" {
			p.t.Errorf("%s, in %s:\n%s", name, scheme, found)
		}
	}
}

func TestEveryPageIsAccessible(t *testing.T) {
	t.Parallel()
	long := "queues/" + strings.Repeat("long", 50)
	g := start(t, "queues/failed", "queues/hooks", "topics/t", "topics/t/subscriptions/all", long)
	g.upload(t, "keep", plugintest.Guest(t, plugintest.KeepAll))
	g.Put(t, "queues/q", `{"plugins": [{"name": "keep"}]}`)
	g.Put(t, "topics/t/subscriptions/big", `{"selector": "qty > 1", "paused": true, "dead_letter_to": "queues/failed"}`)
	g.Put(t, "queues/q/schedules/yearly", `{"cron": "@yearly"}`)
	g.Put(t, "queues/q/intakes/hook", `{"verify": "none"}`)
	g.Put(t, "queues/hooks/push", map[string]string{"url": service(t, func() int { return http.StatusGone })})
	g.SendText(t, "queues/hooks", "refused")
	g.SendText(t, long, "waiting")
	g.Send(t, "queues/q", `{"body": "dead"}`, `{"body": "leased"}`, `{"body": "ready", "properties": {"n": 1}}`, `{"body": "later", "delay_ms": 3600000}`)
	g.kill(t, "queues/q", 1, trace)
	g.Receive(t, "queues/q", apitest.With(g.Connect(t), `"lease_ms": 600000`))
	id := g.Send(t, "topics/t", `{"body": "missed", "correlation_id": "c", "properties": {"qty": "2"}}`)[0].ID
	g.kill(t, "topics/t/subscriptions/all", 1, trace)

	p := open(t, browsertest.Start(t), desktop, g.URL)
	key := g.key(t, "ops", "admin")
	p.sees("h1", "Sign in")
	p.audit("signing in")
	p.signIn(key)
	p.sees("h1", "Overview")
	// Each view is an address, then what to press there, then what it shows.
	for _, view := range [][]string{
		{"/connections", "End"},
		{"/queues/q?tab=consumers", "Receive"},
		{"/queues/q?tab=leased", "Send message", "Headers", "Dedup ID"},
		{"/", "Failing pushes"},
		{"/?search=none", "New queue", "Letters, digits"},
		{"/queues/q", "ready", "Headers"},
		{"/queues/q?tab=ready", "Replay", "Sent until"},
		{"/queues/q?tab=scheduled", "Move all", "Take"},
		{"/queues/q?tab=dead", "dead", "Last error"},
		{"/queues/q?tab=dead&selector=true", "Purge matching", "Purge 1 dead message?"},
		{"/queues/q?selector=n+%3E", "position"},
		{"/queues/q?tab=push", "Set up push", "Signing secret"},
		{"/queues/hooks?tab=push", "Last error"},
		{"/queues/q?tab=schedules", "yearly Active"},
		{"/queues/q?tab=intakes", "/v1/intakes/"},
		{"/queues/q?tab=settings", "Add plugin", "Plugin 2"},
		{"/queues/q?tab=audit", "queues/q/intakes/hook"},
		{"/queues/failed?tab=settings", "Delete queue", "forwarded here"},
		{"/queues/failed?tab=schedules", "New schedule", "Time zone"},
		{"/queues/failed?tab=intakes", "New intake", "Headers to keep"},
		{"/" + long, "waiting"},
		{"/topics/t", "qty > 1"},
		{"/topics/t?tab=tail", "Listening"},
		{"/topics/t?tab=settings", "Save changes", "Nothing to save"},
		{"/topics/t/subscriptions/big", "No ready messages"},
		{"/messages/" + id, "different types"},
		{"/messages?correlation_id=c", "missed"},
		{"/plugins", "Filter"},
		{"/plugins/keep", "Run test", "Kept"},
		{"/audit", "keys/ops"},
		{"/caller", "Do everything"},
		{"/queues/none", "there is no queue"},
		{"/nowhere", "no such page"},
	} {
		p.visit(view[0])
		for _, label := range view[1 : len(view)-1] {
			p.press(label)
		}
		p.sees("body", view[len(view)-1])
		p.audit(view[0])
	}
	g.process.Kill()
	p.sees("[role=alert]", "cannot be reached")
	p.audit("an outage")
}
