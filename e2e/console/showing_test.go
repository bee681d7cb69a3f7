package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/e2e/internal/browsertest"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func TestWhatIsShownIsTrue(t *testing.T) {
	t.Parallel()
	inChromium(t, desktop, map[string]func(*testing.T, opener){
		"a backlog among 300 queues":      manyQueues,
		"retries on a phone":              retriesOnPhone,
		"why a subscription missed":       whyMissed,
		"a deleted subscription":          deletedSubscription,
		"a hidden subscription":           hiddenSubscription,
		"a restart":                       restart,
		"a hang":                          hang,
		"rows while a selector loads":     rowsWhileLoading,
		"a push that fails":               failingPush,
		"a push of a paused source":       pushOfPausedSource,
		"a key that only looks":           lookOnlyKey,
		"a narrow key":                    narrowKey,
		"a plugin's test":                 pluginTrial,
		"the tail after Back":             tailAfterBack,
		"a stack trace":                   stackTrace,
		"what needs attention":            attention,
		"all that need attention":         allThatNeedAttention,
		"a download's bytes":              exactDownload,
		"the backlog's history, when new": backlogHistory,
	})
}

func manyQueues(t *testing.T, open opener) {
	g := start(t)
	for n := 1; n <= 300; n++ {
		g.Put(t, fmt.Sprintf("queues/q%03d", n), nil)
	}
	g.SendText(t, "queues/q257", make([]string, 42)...)
	p := open(g.URL)
	p.sees(".tiles", "Ready 42")
	p.fill("Filter by name", "257")
	p.counts("tbody tr", 1)
	p.sees("td.ready", "42")

	p.fill("Filter by name", "q2")
	p.counts("tbody tr", 25)
	p.fill("Sort by", "backlog")
	p.sees("tbody tr:first-child", "q257")
	p.press("Next")
	p.sees("tbody tr:first-child", "q224")
	p.is(`scrollTo(0, 600)`)
	p.press("q240")
	p.sees("h1", "q240")
	p.Await(`scrollY === 0`)
	p.back()
	p.sees("tbody tr:first-child", "q224")
	p.holds("Filter by name", "q2")
	p.holds("Sort by", "backlog")
	p.Await(`scrollY === 600`)
	p.press("Previous")
	p.sees("tbody tr:first-child", "q257")
}

func retriesOnPhone(t *testing.T, open opener) {
	g := start(t, "queues/q")
	g.SendText(t, "queues/q", make([]string, 17)...)
	g.Nack(t, `"delay_ms": 3600000`, apitest.Receipts(g.Receive(t, "queues/q", `{"max": 17}`))...)
	p := open(g.URL)
	p.use(phone)
	p.Await(`(e => e?.checkVisibility() && e.innerText === "17" && e.getBoundingClientRect().right <= innerWidth)(document.querySelector("td.scheduled"))`)
}

func whyMissed(t *testing.T, open opener) {
	g := start(t, "topics/t", "topics/t/subscriptions/all", "topics/t/subscriptions/changed")
	g.Put(t, "topics/t/subscriptions/big", `{"selector": "qty > 1 OR region IN ('qty')"}`)
	g.Put(t, "topics/t/subscriptions/changed", `{"selector": "false"}`)
	id := g.Send(t, "topics/t", `{"properties": {"qty": "2"}}`)[0].ID
	g.Put(t, "topics/t/subscriptions/changed", `{"selector": "true"}`)
	g.Put(t, "topics/t/subscriptions/late", nil)
	p := open(g.URL + "/#/messages/" + id)
	p.sees("main", "subscriptions/all Ready", "subscriptions/big Not delivered Its selector does not match: qty > 1",
		`qty is "2", which is a string. The selector compares it with a number`, "region is not set.",
		"changed Not delivered The reason is not known", "late Not delivered It was created after")
}

// unexplained opens a message that went to one subscription, which the console cannot see.
func unexplained(t *testing.T, open opener, hide func(gateway) (key string), truth string) {
	g := start(t, "topics/t", "topics/t/subscriptions/s")
	id := g.SendText(t, "topics/t", "delivered")[0].ID
	key := hide(g)
	p := open(g.URL + "/#/messages/" + id)
	if key != "" {
		p.signIn(key)
	}
	p.sees(".detail", "delivered")
	if p.is(shows("main", "selector")) {
		t.Fatalf("a selector is blamed: %s", browsertest.Eval[string](p.Page, `document.querySelector("main .card").innerText`))
	}
	p.sees("main", truth, "may have had it")
}

func deletedSubscription(t *testing.T, open opener) {
	unexplained(t, open, func(g gateway) string { g.Delete(t, "topics/t/subscriptions/s"); return "" }, "No subscription that exists now")
}

func hiddenSubscription(t *testing.T, open opener) {
	unexplained(t, open, func(g gateway) string { return g.key(t, "narrow", "browse:topics/t") }, "No subscription that you may browse")
}

func restart(t *testing.T, open opener) {
	g := start(t, "queues/q")
	g.upload(t, "keep", plugintest.Guest(t, plugintest.KeepAll))
	g.SendText(t, "queues/q", "still here")
	list, plugin := open(g.URL+"/#/queues/q"), open(g.URL+"/#/plugins")
	list.sees(".message", "still here")
	plugin.sees("tbody", "keep")
	g.process.Kill()
	list.press("Refresh")
	plugin.press("keep")
	for _, p := range []page{list, plugin} {
		p.sees("[role=alert]", "cannot be reached")
	}
	g.process.Restart()
	for p, text := range map[page]string{list: "still here", plugin: "SHA-256"} {
		p.counts("[role=alert]", 0)
		p.sees("main", text)
	}
}

func hang(t *testing.T, open opener) {
	g := start(t, "topics/t", "queues/q")
	home, tail := open(g.URL), open(g.URL+"/#/topics/t?tab=tail")
	home.sees(".tiles", "Ready 0")
	tail.sees("main", "Listening")
	g.process.Pause()
	for _, p := range []page{home, tail} {
		p.sees("[role=alert]", "The gateway has not responded", "What you see is from")
	}
	tail.lacks("main", "Listening")
	g.process.Resume()
	g.SendText(t, "queues/q", "after")
	g.SendText(t, "topics/t", "after")
	home.sees(".tiles", "Ready 1")
	tail.sees(".message", "after")
	for _, p := range []page{home, tail} {
		p.counts("[role=alert]", 0)
	}
}

func rowsWhileLoading(t *testing.T, open opener) {
	g := start(t, "queues/q")
	g.Send(t, "queues/q", `{"body": "wanted", "properties": {"n": 1}}`, `{"body": "other"}`)
	proxy := g.proxy(t)
	p := open(proxy.page("/queues/q"))
	p.counts(".message", 2)
	arrive, letGo := proxy.hold(t, "selector=")
	p.enter("Selector", "n = 1")
	arrive()
	if p.is(shows(".message", "other")) || p.is(control("Purge matching")) {
		t.Error("the old rows are shown as those of the selector")
	}
	letGo()
	p.sees(".message", "wanted")
	p.counts(".message", 1)
}

func failingPush(t *testing.T, open opener) {
	g := start(t)
	var status atomic.Int32
	status.Store(http.StatusInternalServerError)
	g.Put(t, "queues/q", `{"max_deliveries": 0, "backoff": {"min_ms": 200, "max_ms": 200}}`)
	g.Put(t, "queues/q/push", map[string]string{"url": service(t, func() int { return int(status.Load()) })})
	g.SendText(t, "queues/q", "one")
	p := open(g.URL + "/#/queues/q?tab=push")
	p.sees(".facts", "Last error", "500")
	p.sees(".padded .badge.dead", "Failing")
	p.visit("/")
	p.sees(".concern", "Failing pushes 1 source q for")
	p.sees("tbody", "q Push failing")
	p.back()
	status.Store(http.StatusTooManyRequests)
	p.sees(".facts", "for now, of 16")
	status.Store(http.StatusOK)
	p.Await(shows(".padded .badge", "Active") + " || " + shows(".padded .badge", "Slowed"))
}

func pushOfPausedSource(t *testing.T, open opener) {
	g := start(t)
	g.Put(t, "queues/q", `{"paused": true}`)
	g.Put(t, "queues/q/push", map[string]string{"url": service(t, func() int { return http.StatusOK })})
	p := open(g.URL + "/#/queues/q?tab=push")
	p.sees(".padded .badge", "Source paused")
	g.Put(t, "queues/q", `{"paused": false}`)
	p.sees(".padded .badge.good", "Active")
}

// offers fails unless the page has buttons, or tabs, with exactly these labels.
func (p page) offers(css, labels string) {
	p.t.Helper()
	list := `[...document.querySelectorAll(` + quote(css) + `)].map(e => e.firstChild.data).join(", ")`
	if got := browsertest.Eval[string](p.Page, list); got != labels {
		p.t.Errorf("%s offers %q, want %q", browsertest.Eval[string](p.Page, "location.hash"), got, labels)
	}
}

func lookOnlyKey(t *testing.T, open opener) {
	g := start(t, "queues/q", "topics/t")
	g.upload(t, "keep", plugintest.Guest(t, plugintest.KeepAll))
	id := g.SendText(t, "queues/q", "poison")[0].ID
	g.kill(t, "queues/q", 1, "bad")
	p := open(g.URL)
	p.signIn(g.key(t, "viewer", "browse:queues/*", "browse:topics/*"))
	for _, view := range [][3]string{
		{"/queues/q?tab=dead", "poison", "Apply, Refresh"},
		{"/queues/q?tab=settings", "Longest wait", ""},
		{"/", "Ready 0", ""},
		{"/messages/" + id, "poison", "Download"},
		{"/plugins/keep", "SHA-256", "Run test"},
		{"/topics/t", "No subscriptions yet", ""},
	} {
		p.visit(view[0])
		p.sees("main", view[1])
		p.offers("main button", view[2])
	}
	p.offers(".tabs a", "Subscriptions, Schedules, Settings")
	p.offers(".bar nav a", "Overview, Plugins, API")
	p.sees(".bar", "viewer")
	p.press("viewer")
	p.sees("main", "browse:queues/* Look at queues/*")
}

func narrowKey(t *testing.T, open opener) {
	g := start(t, "queues/shop.orders", "queues/shop.returns", "queues/inbox", "queues/payroll", "topics/secret")
	p := open(g.URL)
	p.signIn(g.key(t, "shop", "browse:queues/shop.*", "manage:queues/shop.o*", "send:queues/shop.orders", "send:queues/inbox"))
	p.sees("main", "shop.orders", "No topics that you may browse", "covers only what you may browse")
	p.lacks("main", "payroll", "No topics yet")
	p.offers("main button", "New queue")
	p.press("New queue")
	p.enter("Name", "other")
	p.sees("dialog [role=alert]", "manage:queues/other")
	p.visit("/queues/shop.orders")
	p.sees(".heading", "Send message")
	p.offers(".tabs a", "Ready, Leased, Scheduled, Dead, Consumers, Schedules, Intakes, Settings")
	p.visit("/queues/shop.returns")
	p.sees(".tiles", "Ready")
	p.offers(".heading button", "")

	p.press("shop")
	p.press("queues/inbox")
	p.sees("main", "need the scope browse:queues/inbox")
	p.press("Send message")
	p.submit("Send")
	p.sees(".toast", "Message sent.")
}

// logging is a transform that logs a line, and then goes on with the WAT instructions that it is given.
func logging(t *testing.T, then string) []byte {
	return plugintest.Guest(t, `(import "postern" "log" (func $log (param i32 i32 i32)))
		(data (i32.const 0) "looking at it") (data (i32.const 32) "\12\00\00\00{\"type\":\"stamped\"}new")
		(func (export "postern_transform") (param i32 i32) (result i64) (call $log (i32.const 1) (i32.const 0) (i32.const 13)) `+then+`)`)
}

func pluginTrial(t *testing.T, open opener) {
	g := start(t)
	g.upload(t, "stamp", logging(t, fmt.Sprint("i64.const ", 32<<32|25)))
	p := open(g.URL + "/#/plugins/stamp")
	p.fill("Body", "old")
	p.press("Run test")
	p.sees("[aria-label=Result]", "Kept", "new", "Changed headers Type none → stamped", "looking at it")
	g.upload(t, "stamp", logging(t, "unreachable"))
	p.sees("[aria-label=Result]", "No result yet")
	p.press("Run test")
	p.sees("[aria-label=Result]", "Failed", "unreachable", "Log info looking at it")
}

func tailAfterBack(t *testing.T, open opener) {
	g := start(t, "topics/t")
	p := open(g.URL + "/#/topics/t?tab=tail")
	p.enter("Selector", "n > 1")
	p.Await(`location.hash.includes("selector")`)
	p.sees("main", "Listening")
	g.Send(t, "topics/t", `{"body": "before", "properties": {"n": 2}}`)
	p.sees(".message", "before")
	p.visit("/")
	g.Send(t, "topics/t", `{"body": "meanwhile", "properties": {"n": 2}}`, `{"body": "unwanted"}`)
	p.back()
	p.sees(".message", "before", "meanwhile")
	p.press("Settings")
	p.holds("History", "1d")
	p.press("Live tail")
	p.holds("Selector", "n > 1")
	p.counts(".message", 2)
}

var trace = "java.lang.IllegalStateException: the oven is cold\n" + strings.Repeat("\tat com.example.kitchen.Oven.bake(Oven.java:42)\n", 60)

func stackTrace(t *testing.T, open opener) {
	g := start(t, "queues/q")
	g.SendText(t, "queues/q", "pizza")
	g.kill(t, "queues/q", 1, trace)
	p := open(g.URL + "/#/queues/q?tab=dead")
	p.sees(".message", "the oven is cold after 1 attempt")
	p.Await(`document.querySelector(".message").offsetHeight < 70`)
	p.press("pizza")
	p.sees(".detail pre", "Oven.java:42")
}

func attention(t *testing.T, open opener) {
	g := start(t, "queues/poisoned", "queues/forgotten", "queues/served")
	p := open(g.URL)
	p.sees("main", "Nothing needs attention")
	for _, queue := range []string{"poisoned", "forgotten", "served"} {
		g.SendText(t, "queues/"+queue, "a", "b")
	}
	g.kill(t, "queues/poisoned", 2, "bad")
	g.Receive(t, "queues/served", `{"lease_ms": 600000}`)
	g.sql(t, `UPDATE postern_store.deliveries SET available_at = now() - interval '150 minutes'
		WHERE source_id = (SELECT id FROM postern_store.sources WHERE path = 'queues/forgotten')`)
	p.sees(".concern", "Dead messages 1 source poisoned 2 dead", "Oldest backlogs 1 source forgotten 2h old", "No consumer 1 source forgotten 2 ready")
	p.press("poisoned")
	p.sees(".tabs [aria-current]", "Dead")
}

func allThatNeedAttention(t *testing.T, open opener) {
	g := start(t, "queues/empty", "topics/t")
	for n := 1; n <= 7; n++ {
		g.Put(t, fmt.Sprint("queues/q", n), nil)
		g.SendText(t, fmt.Sprint("queues/q", n), make([]string, n)...)
	}
	p := open(g.URL + "/#/?search=topics/t")
	p.sees("[aria-label=Topics] tbody th", "t")
	p.sees(".concern", "No consumer 5 of 7 sources")
	p.press("Show all: No consumer")
	p.counts(".sources tbody tr", 7)
	p.sees(".sources tbody tr:first-child", "q7")
	p.holds("Sort by", "only_unconsumed")
	p.fill("Sort by", "only_dead")
	p.sees("main", "None needs attention for this reason")
}

func exactDownload(t *testing.T, open opener) {
	const body = " { \"signed\" : 1 }\n"
	g := start(t, "queues/q")
	g.Do(t, "POST", "queues/q/messages", body, "Content-Type", "application/json").Want(t, http.StatusCreated)
	p := open(g.URL + "/#/messages/" + g.Browse(t, "queues/q", "")[0].ID)
	p.is(`URL.createObjectURL = blob => (blob.text().then(text => window.saved = text), ""), HTMLAnchorElement.prototype.click = () => {}`)
	p.press("Download")
	p.Await(`window.saved`)
	if saved := browsertest.Eval[string](p.Page, `window.saved`); saved != body {
		t.Errorf("the file holds %q, and the gateway %q", saved, body)
	}
}

func (g gateway) sql(t *testing.T, statement string) {
	t.Helper()
	if _, err := pgtest.Connect(t, g.database).Exec(t.Context(), statement); err != nil {
		t.Fatal(err)
	}
}

func backlogHistory(t *testing.T, open opener) {
	g := start(t, "queues/q")
	g.sql(t, `INSERT INTO postern_store.samples SELECT id, now() - interval '40 minutes', now() - interval '20 minutes', 1234, 56 FROM postern_store.sources`)
	p := open(g.URL + "/#/queues/q")
	p.sees(".chart + .chart", "Backlog0Dead0")
	// The legend shows the values under the pointer.
	p.Await(`(e => { const box = e.getBoundingClientRect(); for (const type of ["mouseenter", "mousemove"])
		e.dispatchEvent(new MouseEvent(type, {clientX: box.x + box.width / 2, clientY: box.y + 9, movementX: 1})); return true;
	})(document.querySelector(".chart + .chart .u-over")) && ` + shows(".chart + .chart", "Backlog1,234Dead56"))
}
