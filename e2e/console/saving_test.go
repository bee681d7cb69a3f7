package console_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func TestChangesAreWhatWasShown(t *testing.T) {
	t.Parallel()
	inChromium(t, desktop, map[string]func(*testing.T, opener){
		"a cleared retry wait":            clearedRetryWait,
		"a pause from elsewhere":          pauseFromElsewhere,
		"a save after a deletion":         saveAfterDeletion,
		"a name that is taken":            takenName,
		"a lost response to a send":       lostResponse,
		"an error is at its field":        errorAtField,
		"an error keeps a name's case":    errorKeepsCase,
		"a warning of an idle timeout":    idleWarning,
		"a warning of a plugin in use":    pluginWarning,
		"a warning of dead letters":       deadLetterWarning,
		"cancel during a request":         cancelDuringRequest,
		"a purge takes what it counted":   purgeAsCounted,
		"a number is never rounded":       unrounded,
		"a warning of an expiry":          expiryWarning,
		"a deletion says what goes":       deletionWarning,
		"a lost response to a purge":      lostPurge,
		"a response after signing out":    lateResponse,
		"edits and secrets outlast a tab": outlastingTabs,
	})
}

func clearedRetryWait(t *testing.T, open opener) {
	g := start(t, "queues/q")
	p := open(g.URL + "/#/queues/q?tab=settings")
	p.fill("First retry after", "3s")
	p.enter("Longest wait", "90s")
	p.sees(".toast", "Settings saved.")
	stored := func() []byte { return g.Get(t, "queues/q").Body }
	const saved = `"backoff":{"min_ms":3000,"max_ms":90000}`
	for _, attempt := range [][2]string{{"", "needs a number and a unit"}, {"1s", "must be at least the first, 3s"}} {
		p.enter("Longest wait", attempt[0])
		apitest.Eventually(t, func() bool {
			return p.is(shows("[role=alert]", "Longest wait "+attempt[1])) || !strings.Contains(string(stored()), saved)
		}, "a refusal or a change")
		if contains(t, stored(), saved); t.Failed() {
			return
		}
	}
	p.enter("Longest wait", "120s")
	p.holds("Longest wait", "2m") // as the gateway holds it, and not as it was typed
	p.holds("First retry after", "3s")
	contains(t, stored(), `"backoff":{"min_ms":3000,"max_ms":120000}`)
}

func pauseFromElsewhere(t *testing.T, open opener) {
	g := start(t, "queues/q")
	p := open(g.URL + "/#/queues/q?tab=settings")
	p.holds("State", "false")
	g.Put(t, "queues/q", `{"paused": true, "max_deliveries": 3}`)
	p.sees(".heading", "Paused")
	p.fill("State", "false")
	g.Put(t, "queues/q", `{"lease_ms": 5000}`)
	p.press("Save changes")
	p.sees(".toast", "Settings saved.")
	contains(t, g.Get(t, "queues/q").Body, `"paused":false`, `"max_deliveries":3`, `"lease_ms":5000`)
	p.holds("Most deliveries", "3")
	p.holds("Lease", "5s")
	g.Put(t, "queues/q", `{"paused": true}`)
	p.holds("State", "true")
}

func saveAfterDeletion(t *testing.T, open opener) {
	const path = "topics/t/subscriptions/s"
	g := start(t, "topics/t")
	g.Put(t, path, `{"selector": "n = 1"}`)
	proxy := g.proxy(t)
	p := open(proxy.page("/" + path + "?tab=settings"))
	saved := make(chan struct{})
	proxy.once("PUT ", func(w http.ResponseWriter, r *http.Request) {
		defer close(saved)
		_, _ = g.Try(r.Context(), "DELETE", path, nil)
		proxy.forward.ServeHTTP(w, r)
	})
	p.enter("Lease", "1m")
	p.Await(`document.querySelector("[role=alert], .toast")`)
	<-saved
	g.Do(t, "GET", path, nil).Want(t, http.StatusNotFound)
	p.sees("[role=alert]", "there is no subscription")
}

func takenName(t *testing.T, open opener) {
	const path = "topics/t/subscriptions/s"
	g := start(t, "topics/t")
	g.Put(t, path, `{"selector": "n = 1"}`)
	admin := g.As(g.key(t, "admin", "admin"))
	p := open(g.URL + "/#/topics/t")
	p.signIn(g.key(t, "maker", "browse:topics/t", "manage:topics/t/*")) // which cannot look whether it exists
	p.press("New subscription")
	p.fill("Name", "s")
	p.enter("Selector", "n = 2")
	p.Await(`document.querySelector("dialog [role=alert], .toast")`)
	contains(t, admin.Get(t, path).Body, `"selector":"n = 1"`)
	p.sees("dialog .field [role=alert]", "The name s is taken")
}

func lostResponse(t *testing.T, open opener) {
	g := start(t, "queues/q")
	proxy := g.proxy(t)
	p := open(proxy.page("/queues/q"))
	proxy.once("/send", func(w http.ResponseWriter, r *http.Request) {
		proxy.forward.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusGatewayTimeout)
	})
	p.press("Send message")
	p.fill("Body", "once")
	p.press("Send")
	p.counts("dialog [role=alert]", 1)
	p.submit("Send")
	if n := g.Counts(t, "queues/q").Ready; n != 1 {
		t.Fatalf("there are %d messages", n)
	}
	p.press("Send message") // once it is confirmed, the same again is another message
	p.fill("Body", "once")
	p.submit("Send")
	g.AwaitCounts(t, "queues/q", core.Counts{Ready: 2})
}

func errorAtField(t *testing.T, open opener) {
	g := start(t, "queues/q")
	p := open(g.URL + "/#/queues/q?tab=settings")
	p.enter("Lease", "1m")
	p.sees(".toast", "Settings saved.")
	atField := func(label, text string) {
		t.Helper()
		p.sees("[role=alert]", text)
		p.Await(`(e => e === document.activeElement && e.ariaInvalid === "true" && (a => {
			const box = a.getBoundingClientRect();
			return a.contains(document.elementFromPoint(box.x + box.width / 2, box.bottom - 3));
		})(e.closest(".field").querySelector("[role=alert]")))(` + field(label) + `)`)
	}
	p.enter("Lease", "13h")
	atField("Lease", "Lease must be from 100ms to 12h.")
	if p.is(`document.querySelector(".toast")`) {
		t.Error("the earlier toast is still there")
	}
	p.fill("Forward dead messages to", "queues/nowhere") // which only the gateway can refuse
	p.enter("Lease", "12h")
	atField("Forward dead messages to", "Forward dead messages to names queues/nowhere, which does not exist")
}

func errorKeepsCase(t *testing.T, open opener) {
	g := start(t, "queues/q")
	p := open(g.URL + "/#/queues/q")
	p.signIn(g.key(t, "shop", "browse:queues/other"))
	p.sees("main [role=alert]", "shop lacks the scope browse:queues/q")
}

func idleWarning(t *testing.T, open opener) {
	g := start(t, "queues/q")
	g.SendText(t, "queues/q", "a", "b", "c")
	p := open(g.URL + "/#/queues/q?tab=settings")
	p.enter("Delete when idle for", "10m")
	p.sees("dialog", "for 10m, it will be deleted with its 3 messages")
	p.submit("Cancel")
	contains(t, g.Get(t, "queues/q").Body, `"idle_timeout_ms":0`)
	p.enter("History", "1h")
	p.sees("dialog", "for 10m", "finished more than 1h ago will be removed")
	p.submit("Save")
	contains(t, g.Get(t, "queues/q").Body, `"idle_timeout_ms":600000`, `"history_ms":3600000`)
}

func pluginWarning(t *testing.T, open opener) {
	g := start(t)
	g.upload(t, "keep", plugintest.Guest(t, plugintest.KeepAll))
	g.Put(t, "queues/q", `{"plugins": [{"name": "keep"}]}`)
	p := open(g.URL + "/#/plugins")
	p.press("Upload plugin")
	p.choose("keep.wasm", plugintest.Guest(t, plugintest.Identity))
	p.press("Upload")
	p.sees("dialog", "Replace keep?", "module will be lost", "in use by queues/q")
	contains(t, g.Get(t, "plugins/keep").Body, `"filter":true`)
	p.submit("Replace")
	p.sees(".heading", "keep Transform")
}

func deadLetterWarning(t *testing.T, open opener) {
	g := start(t, "queues/failed")
	g.Put(t, "queues/q", `{"dead_letter_to": "queues/failed"}`)
	g.SendText(t, "queues/failed", "a", "b")
	p := open(g.URL + "/#/queues/failed?tab=settings")
	p.press("Delete queue")
	p.sees("dialog", "forwarded here from queues/q", "its 2 messages")
	p.enter("Type its name to confirm", "failed")
	p.sees(".toast", "Warning: queues/failed was the dead_letter_to of queues/q")
	p.press("Dismiss")
	p.counts(".toast", 0)
}

func cancelDuringRequest(t *testing.T, open opener) {
	g := start(t, "queues/q")
	proxy := g.proxy(t)
	p := open(proxy.page("/queues/q"))
	during := func(route, button, report string) {
		t.Helper()
		arrive, letGo := proxy.hold(t, route)
		p.press(button)
		arrive()
		if p.is(control("Cancel")) {
			t.Errorf("Cancel is offered during %s, which it cannot stop", route)
		}
		p.Do(chromedp.KeyEvent(kb.Escape + kb.Escape + kb.Escape))
		p.counts("dialog[open]", 1)
		letGo()
		p.sees(".toast", report)
		p.counts("dialog", 0)
	}
	p.press("Send message")
	during("/send", "Send", "Message sent.")
	p.press("Purge all")
	p.sees("dialog h2", "Purge 1 ready message?")
	during("/purge", "Purge", "Purged 1 message.")
}

func purgeAsCounted(t *testing.T, open opener) {
	g := start(t, "queues/q")
	g.SendText(t, "queues/q", make([]string, 38)...)
	first := g.Receive(t, "queues/q", `{"lease_ms": 3600000}`)[0]
	g.kill(t, "queues/q", 7, "early")
	p := open(g.URL + "/#/queues/q?tab=dead")
	p.press("Purge all")
	p.sees("dialog h2", "Purge 7 dead messages?")
	g.kill(t, "queues/q", 30, "late")
	p.submit("Purge")
	if dead := g.Counts(t, "queues/q").Dead; dead != 30 {
		t.Fatalf("%d are left, of the 30 that died later", dead)
	}

	// One that was sent before those that were counted cannot be told from them, so it asks again.
	p.press("Purge all")
	p.sees("dialog h2", "Purge 30 dead messages?")
	g.Nack(t, `"dead_letter": true`, first.Receipt)
	p.press("Purge")
	p.sees("dialog", "Nothing was changed", "Purge 31 dead messages?")
	g.AwaitCounts(t, "queues/q", core.Counts{Dead: 31})
	p.submit("Purge")
	g.AwaitCounts(t, "queues/q", core.Counts{})
}

func outlastingTabs(t *testing.T, open opener) {
	g := start(t, "queues/q")
	p := open(g.URL + "/#/queues/q?tab=settings")
	p.fill("Lease", "7s")
	p.press("Push")
	p.press("Set up push")
	p.enter("URL", service(t, func() int { return http.StatusOK }))
	p.sees("main", "whsec_")
	p.press("Settings")
	p.holds("Lease", "7s")
	p.sees(".tabs", "unsaved")
	p.press("Discard")
	p.holds("Lease", "30s")
	p.press("Push")
	p.sees("main", "whsec_")
	p.press("I have saved it")
	p.lacks("main", "whsec_")
}

func unrounded(t *testing.T, open opener) {
	g := start(t)
	g.Put(t, "queues/q", `{"default_ttl_ms": 60000, "max_rate": 5}`)
	p := open(g.URL + "/#/queues/q?tab=settings")
	// Rounded to 0, each would turn its limit off.
	for _, attempt := range [][3]string{
		{"Default time to live", "0.4ms", "must come to a whole number of milliseconds"},
		{"Most deliveries a second", "1e-999", "is too small"},
		{"Most deliveries a second", "1e999", "is too large"},
	} {
		p.enter(attempt[0], attempt[1])
		p.sees(".field [role=alert]", attempt[0]+" "+attempt[2])
		p.press("Discard")
	}
	p.enter("Lease", "1.1h")
	p.sees(".toast", "Settings saved.")
	contains(t, g.Get(t, "queues/q").Body, `"default_ttl_ms":60000`, `"max_rate":5`, `"lease_ms":3960000`)
}

func expiryWarning(t *testing.T, open opener) {
	g := start(t, "queues/q")
	p := open(g.URL + "/#/queues/q?tab=settings")
	p.enter("Default time to live", "5s")
	p.sees("dialog", "will expire if they wait for 5s")
	p.submit("Save")
	p.enter("Default time to live", "60m") // a longer one loses nothing more
	p.holds("Default time to live", "1h")
}

func deletionWarning(t *testing.T, open opener) {
	g := start(t, "topics/t", "topics/t/subscriptions/s")
	g.SendText(t, "topics/t", "a")
	p := open(g.URL + "/#/topics/t/subscriptions/s?tab=settings")
	p.press("Delete subscription")
	p.sees("dialog", "its 1 message (1 ready)")
	g.SendText(t, "topics/t", "b", "c")
	p.sees("dialog", "its 3 messages (3 ready)")
	p.counts("dialog [role=alert]", 0)
	p.visit("/topics/t?tab=settings")
	p.press("Delete topic")
	p.sees("dialog", "Its subscriptions are s (3 messages)")
}

func lostPurge(t *testing.T, open opener) {
	g := start(t, "queues/q")
	g.Send(t, "queues/q", `{"body": "unwanted", "properties": {"n": 1}}`, `{"body": "other"}`)
	proxy := g.proxy(t)
	p := open(proxy.page("/queues/q?selector=n+%3D+1"))
	p.press("Purge matching")
	p.sees("dialog h2", "Purge 1 ready message?")
	proxy.once("/purge", func(w http.ResponseWriter, r *http.Request) {
		proxy.forward.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusGatewayTimeout)
	})
	p.press("Purge")
	p.sees("dialog [role=alert]", "look before you try again")
	p.sees("main", "No ready message matches")
}

func lateResponse(t *testing.T, open opener) {
	g := start(t, "queues/q")
	first, second := g.key(t, "first", "admin"), g.key(t, "second", "browse:queues/*")
	proxy := g.proxy(t)
	p := open(proxy.page("/queues/q?tab=settings"))
	p.signIn(first)
	arrive, letGo := proxy.hold(t, "PUT ")
	p.enter("Lease", "7s")
	arrive()
	p.press("Sign out")
	p.signIn(second)
	p.holds("Lease", "30s")
	p.is(`new MutationObserver(() => window.reported = true).observe(document.querySelector("[role=status]"), {childList: true})`)
	letGo()
	p.holds("Lease", "7s")
	g.As(first).Put(t, "queues/q", `{"lease_ms": 8000}`) // by the next refresh, the response has long come
	p.holds("Lease", "8s")
	if p.is("window.reported") {
		t.Error("one caller was shown the response to another")
	}
}

// service returns the URL of a server that responds with a status.
func service(t *testing.T, status func() int) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status()) }))
	t.Cleanup(server.Close)
	return server.URL
}
