package console_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/postern/postern/e2e/internal/browsertest"
	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/console"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/internal/testkit/plugintest"
	"github.com/postern/postern/pgstore"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func start(t *testing.T, paths ...string) *apitest.Gateway {
	t.Helper()
	g := apitest.Start(t, pgtest.Database(t), func(config *gateway.Config) {
		config.PushAllow = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
	})
	for _, path := range paths {
		g.Put(t, path, nil)
	}
	return g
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

func TestInChromium(t *testing.T) {
	t.Parallel()
	browser := browsertest.Start(t)
	for name, flow := range map[string]func(*testing.T, *browsertest.Browser){
		"create, edit and delete": createEditDelete,
		"send, browse and trace":  sendBrowseTrace,
		"redrive and purge":       redriveAndPurge,
		"tail behind a prefix":    tailBehindPrefix,
		"upload and test":         uploadAndTest,
		"push health":             pushHealth,
		"sign in":                 signIn,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flow(t, browser)
		})
	}
}

func createEditDelete(t *testing.T, browser *browsertest.Browser) {
	g := start(t)
	p := open(t, browser, g.URL)
	p.sees("main", "No queues yet", "curl -X PUT "+g.URL+"/v1/queues/orders")

	p.press("New queue")
	p.enter("Name", "two words")
	p.sees("dialog [role=alert]", "two words")
	p.enter("Name", "größe")
	p.sees("h1", "größe")

	p.press("Settings")
	p.fill("Most bytes", "9007199254740993")
	p.fill("First retry after", "250ms")
	p.fill("State", "true")
	p.enter("Lease", "90")
	p.sees("[role=alert]", "Lease needs a number and a unit")
	g.Put(t, "queues/größe", `{"max_deliveries": 3}`) // someone else's change, made while the form is open
	p.enter("Lease", "1.5m")
	p.sees(".heading", "Paused")
	contains(t, g.Get(t, "queues/größe").Body,
		`"lease_ms":90000`, `"max_bytes":9007199254740993`, `"min_ms":250,"max_ms":60000`, `"max_deliveries":3`)

	p.press("Destinations")
	p.sees("tbody", "größe Paused")
	g.SendText(t, "queues/größe", "one", "two")
	p.sees("td.ready", "2")
	p.press("New queue")
	p.enter("Name", "größe")
	p.sees("dialog [role=alert]", "already a queue")
	p.Do(chromedp.KeyEvent(kb.Escape))
	p.counts("dialog", 0)

	p.press("New topic")
	p.enter("Name", "events")
	p.press("New subscription")
	p.fill("Name", "eu")
	p.enter("Selector", "region == 'eu'")
	p.sees("dialog mark", "=")
	p.enter("Selector", "region = 'eu'")
	p.sees(".heading", "eu Subscription")
	contains(t, g.Get(t, "topics/events/subscriptions/eu").Body, `"selector":"region = 'eu'"`)

	p.Do(chromedp.EmulateViewport(390, 800))
	p.press("Destinations")
	p.Await(`new Set([...document.querySelectorAll("thead th:first-child")].map((th) => th.offsetWidth)).size === 1 &&
		document.querySelector(".nested th")?.offsetWidth > 150`)
	p.press("eu")

	p.press("Settings")
	p.enter("First retry after", "90s")
	p.sees(".toast", "Warning: backoff.max_ms has moved")
	p.press("Delete subscription")
	p.enter("Type its name to confirm", "us")
	p.sees("dialog [role=alert]", "type its name")
	p.enter("Type its name to confirm", "eu")
	p.sees("main", "No subscriptions yet")
}

func sendBrowseTrace(t *testing.T, browser *browsertest.Browser) {
	const markup = `<script>window.ran=1</script><img src=x onerror='window.ran=1'>`
	g := start(t, "queues/q")
	p := open(t, browser, g.URL+"/#/queues/q")
	p.press("Send message")
	p.fill("Body type", "object")
	p.fill("Body", `{"big": 1,}`)
	p.press("Send")
	p.sees("dialog [role=alert]", "The body is not valid JSON")
	const body = `{"big":123456789012345678901234567890,"2":2.0,"1":[{},"],:\""],"__proto__":1e400}`
	p.fill("Body", body)
	p.fill("Properties", `{"id": 9007199254740993, "price": 2.0, "qty": 2}`)
	p.submit("Send")
	contains(t, g.Get(t, "queues/q/messages?typed=true").Body, body, `{"long":"9007199254740993"}`, `"price":{"double":2`, `"qty":{"long":"2"}`)
	p.press(body)
	p.sees(".detail pre", `{ "big": 123456789012345678901234567890, "2": 2.0, "1": [ {}, "],:\"" ], "__proto__": 1e400 }`)
	p.sees(".properties", "id 9007199254740993", "price 2.0")
	p.sees(".chart", "Arrived1Acked0")
	p.sees(".chart + .chart", "Ready1Leased0")

	id := g.Send(t, "queues/q", `{"body": `+quote(markup)+`, "properties": {"region": "eu", `+quote(markup)+`: `+quote(markup)+`}}`)[0].ID
	p.enter("Selector", "note = '🍕' AND ) region")
	p.sees(".toolbar mark", ")")
	p.sees(".toolbar [role=alert]", "position 16")
	p.enter("Selector", "region = 'eu'")
	p.sees(".message", markup)
	p.counts(".message", 1)

	p.enter("Find a message by ID", " "+id+" ")
	p.sees("[aria-label=Deliveries]", "queues/q Ready 0")
	p.sees(".detail pre", markup)
	p.sees(".properties", markup+` "`+markup+`"`)
	p.Await(`window.ran === undefined && !document.querySelector("main script, main img")`)

	p.Do(chromedp.EmulateViewport(360, 700))
	for _, view := range [][2]string{{"/queues/q", "Purge all"}, {"/", "No topics yet"}, {"/queues/q/stream", "no such page"}} {
		p.visit(view[0])
		p.sees("main", view[1])
		p.Await(`document.documentElement.scrollWidth <= 360`)
	}
	messages := g.Receive(t, "queues/q", `{"max": 9}`)
	if len(messages) != 2 || messages[0].DeliveryCount != 1 || messages[1].DeliveryCount != 1 {
		t.Errorf("looking consumed something: a consumer got %+v", messages)
	}
}

func redriveAndPurge(t *testing.T, browser *browsertest.Browser) {
	g := start(t, "topics/t", "topics/t/subscriptions/s")
	const source = "topics/t/subscriptions/s"
	g.Send(t, "topics/t", `{"body": "a", "properties": {"n": 1}}`, `{"body": "b", "properties": {"n": 2}}`,
		`{"body": "c", "properties": {"n": 3}}`, `{"body": "d", "properties": {"n": 4}}`, `{"body": "e", "properties": {"n": 5}}`)
	g.Nack(t, `"dead_letter": true, "reason": "<b>card declined</b>"`, apitest.Receipts(g.Receive(t, source, `{"max": 5}`))...)
	p := open(t, browser, g.URL+"/#/"+source)
	p.press("Dead")
	p.sees(".message", "<b>card declined</b> after 1 attempt")

	p.press("a")
	p.press("Redrive")
	p.sees("dialog h2", "Redrive 1 dead message?")
	p.submit("Redrive")
	p.counts(".message", 4)

	p.enter("Selector", "n > 3")
	p.press("Purge matching")
	p.sees("dialog h2", "Purge 2 dead messages?")
	p.submit("Cancel")
	g.AwaitCounts(t, source, core.Counts{Ready: 1, Dead: 4})
	p.press("Purge matching")
	p.submit("Purge")
	p.sees("main", "No dead message matches")
	g.AwaitCounts(t, source, core.Counts{Ready: 1, Dead: 2})

	p.enter("Selector", "")
	p.press("Redrive all")
	p.sees("dialog h2", "Redrive 2 dead messages?")
	p.submit("Redrive")
	p.sees(".toast", "Redrove 2 messages")
	p.press("Ready")
	p.press("Purge all")
	p.sees("dialog h2", "Purge 3 ready messages?")
	p.submit("Purge")
	g.AwaitCounts(t, source, core.Counts{})
}

func tailBehindPrefix(t *testing.T, browser *browsertest.Browser) {
	g := start(t, "topics/t", "topics/t/subscriptions/s")
	target, _ := url.Parse(g.URL)
	proxy := httptest.NewServer(http.StripPrefix("/mq", &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) {},
	}))
	t.Cleanup(proxy.Close)
	p := open(t, browser, proxy.URL+"/mq/#/topics/t?tab=tail&selector=n+%3E")
	p.sees(".toolbar", "Stopped", "Invalid selector")
	p.enter("Selector", "n > 1")
	p.sees("main", "Listening", proxy.URL+"/mq/v1/topics/t/messages")
	g.Send(t, "topics/t", `{"body": "low", "properties": {"n": 1}}`, `{"body": "first", "properties": {"n": 2.0}}`)
	p.sees(".message", "first n=2.0")

	p.press("Pause")
	p.sees(".toolbar", "Paused")
	g.Send(t, "topics/t", `{"body": "second", "properties": {"n": 3}}`)
	p.press("Resume")
	p.sees(".message", "second")

	proxy.CloseClientConnections()
	g.Send(t, "topics/t", `{"body": "third", "properties": {"n": 4}}`)
	p.sees(".message", "third")
	p.counts(".message", 3)
	g.AwaitCounts(t, "topics/t/subscriptions/s", core.Counts{Ready: 4})
}

func uploadAndTest(t *testing.T, browser *browsertest.Browser) {
	g := start(t)
	p := open(t, browser, g.URL+"/#/plugins")
	upload := func(name string, module []byte) {
		file := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(file, module, 0o600); err != nil {
			t.Fatal(err)
		}
		p.Do(chromedp.SetUploadFiles(chromedp.CSS("input[type=file]"), []string{file}))
		p.press("Upload")
	}
	p.press("Upload plugin")
	upload("notes.wasm", []byte("not a module"))
	p.sees("dialog [role=alert]", "not a valid plugin")
	upload("picky.wasm", plugintest.Guest(t, plugintest.KeepEndingInY+plugintest.Identity))
	p.sees(".heading", "picky Filter Transform")

	p.fill("Body", "no")
	p.press("Run test")
	p.sees("[aria-label=Result]", "Filtered out")
	p.fill("Body", "okay")
	p.fill("Properties", `{"price": 2.0}`)
	p.press("Run test")
	p.sees("[aria-label=Result]", "Kept", "okay", "price 2.0")

	p.press("Delete plugin")
	p.submit("Delete")
	p.sees("main", "No plugins yet")
}

func pushHealth(t *testing.T, browser *browsertest.Browser) {
	g := start(t, "queues/q")
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/old" {
			w.WriteHeader(http.StatusGone)
		}
	}))
	t.Cleanup(service.Close)
	p := open(t, browser, g.URL+"/#/queues/q?tab=push")
	p.press("Set up push")
	p.enter("URL", service.URL+"/old")
	p.sees("main", "Active", "whsec_")
	g.SendText(t, "queues/q", "hello")
	p.sees(".padded", "Paused")
	p.sees(".padded .facts", "Last error", "410")

	p.press("Resume")
	p.enter("URL", service.URL+"/new")
	p.sees(".padded", "Active")
	g.AwaitCounts(t, "queues/q", core.Counts{})
	p.press("Stop push")
	p.submit("Stop")
	p.sees("main", "Push is off")
}

func signIn(t *testing.T, browser *browsertest.Browser) {
	database := pgtest.Database(t)
	g := apitest.Start(t, database)
	for _, path := range []string{"queues/shop.orders", "queues/payroll", "topics/shop.events"} {
		g.Put(t, path, nil)
	}
	keys, err := pgstore.OpenKeyTable(t.Context(), database)
	if err != nil {
		t.Fatal(err)
	}
	defer keys.Close()
	text, key, err := auth.NewKey("shop", []string{"browse:queues/shop.*", "browse:topics/shop.*", "send:topics/shop.*", "consume:topics/shop.*"})
	if err != nil {
		t.Fatal(err)
	}
	if err := keys.Create(t.Context(), key, 0); err != nil {
		t.Fatal(err)
	}

	p := open(t, browser, g.URL)
	p.enter("Key or access token", "wrong")
	p.counts(".sign-in [role=alert]", 1)
	p.enter("Key or access token", " "+text+" ")
	p.sees("main", "shop.orders", "shop.events")
	p.Await(`!document.body.innerText.includes("payroll")`)
	p.press("New queue")
	p.enter("Name", "shop.returns")
	p.sees("dialog [role=alert]", "manage:queues/shop.returns")

	p.visit("/topics/shop.events?tab=tail")
	p.Do(chromedp.Reload())
	p.sees("main", "Listening", "Bearer $POSTERN_KEY")
	p.press("Send message")
	p.fill("Body", "with a key")
	p.submit("Send")
	p.sees(".message", "with a key")

	p.press("Sign out")
	p.sees("h1", "Sign in")
	p.Await(`sessionStorage.length === 0`)
	p.enter("Key or access token", text)
	p.sees("main", "Listening")
	if err := keys.Revoke(t.Context(), "shop"); err != nil {
		t.Fatal(err)
	}
	p.counts(".sign-in [role=alert]", 1)
}
