package console_test

import (
	"net/http"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/postern/postern/e2e/internal/browsertest"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

const finder = "Find a message by ID or correlation ID"

func TestEveryJobWorksByKeyboardOnAPhone(t *testing.T) {
	t.Parallel()
	inChromium(t, phoneByKeyboard, map[string]func(*testing.T, opener){
		"create, edit and delete":   createEditDelete,
		"send, browse and trace":    sendBrowseTrace,
		"redrive and purge":         redriveAndPurge,
		"replay":                    replay,
		"return, move and follow":   returnMoveFollow,
		"tail behind a prefix":      tailBehindPrefix,
		"upload, test and attach":   uploadAndTest,
		"push":                      push,
		"schedules and intakes":     schedulesAndIntakes,
		"consumers and connections": consumersAndConnections,
		"sign in, and audit":        signInAndAudit,
	})
}

func createEditDelete(t *testing.T, open opener) {
	g := start(t)
	p := open(g.URL)
	p.sees("main", "No queues yet", "curl -X PUT "+g.URL+"/v1/queues/orders")

	p.press("New queue")
	p.enter("Name", "two words")
	p.sees("dialog [role=alert]", "Name must start with a letter or digit")
	p.enter("Name", "größe")
	p.sees("h1", "größe")

	p.press("Settings")
	p.fill("Most bytes", "9007199254740993")
	p.fill("First retry after", "250ms")
	p.fill("State", "true")
	p.fill("Consumers", "true")
	p.fill("Most deliveries a second", "0.5")
	p.fill("Slow senders above, in messages", "100")
	p.fill("Starting rate", "20")
	p.enter("Lowest rate", "")
	p.sees("[role=alert]", "Lowest rate must be above 0")
	p.fill("Lowest rate", "2.5")
	p.enter("Lease", "90")
	p.sees("[role=alert]", "Lease needs a number and a unit")
	g.Put(t, "queues/größe", `{"max_deliveries": 3}`) // someone else's change, made while the form is open
	p.enter("Lease", "1.5m")
	p.sees(".heading", "Exclusive Paused")
	contains(t, g.Get(t, "queues/größe").Body,
		`"lease_ms":90000`, `"max_bytes":9007199254740993`, `"min_ms":250,"max_ms":60000`, `"max_deliveries":3`,
		`"exclusive":true`, `"max_rate":0.5`, `"flow_control":{"messages":{"high":100,"low":0},"min_rate":2.5,"max_rate":20}`)

	p.press("Overview")
	p.sees("tbody", "größe Paused")
	g.SendText(t, "queues/größe", "one", "two")
	p.sees("td.ready", "2")
	p.press("New queue")
	p.enter("Name", "größe")
	p.sees("dialog [role=alert]", "The name größe is taken")
	p.Do(chromedp.KeyEvent(kb.Escape))
	p.counts("dialog", 0)
	p.Await(`document.activeElement.innerText === "New queue"`)

	p.press("New topic")
	p.enter("Name", "events")
	p.press("New subscription")
	p.fill("Name", "eu")
	p.enter("Selector", "region == 'eu'")
	p.sees("dialog mark", "=")
	p.enter("Selector", "region = 'eu'")
	p.sees(".heading", "eu Subscription")
	contains(t, g.Get(t, "topics/events/subscriptions/eu").Body, `"selector":"region = 'eu'"`)

	p.press("Settings")
	p.press("Delete subscription")
	p.enter("Type its name to confirm", "us")
	p.sees("dialog [role=alert]", "type its name")
	p.enter("Type its name to confirm", "eu")
	p.sees("main", "No subscriptions yet")
}

func sendBrowseTrace(t *testing.T, open opener) {
	const markup = `<script>window.ran=1</script><img src=x onerror='window.ran=1'>`
	g := start(t, "queues/q")
	p := open(g.URL + "/#/queues/q")
	p.press("Send message")
	p.fill("Body type", "object")
	p.fill("Body", `{"big": 1,}`)
	p.press("Send")
	p.sees("dialog [role=alert]", "Body is not valid JSON")
	const body = `{"big":123456789012345678901234567890,"2":2.0,"1":[{},"],:\""],"__proto__":1e400}`
	p.fill("Body", body)
	p.fill("Properties", `{"id": 9007199254740993, "price": 2.0, "qty": 2}`)
	p.submit("Send")
	contains(t, g.Get(t, "queues/q/messages?typed=true").Body, body, `{"long":"9007199254740993"}`, `"price":{"double":2`, `"qty":{"long":"2"}`)
	p.press(body)
	p.sees(".detail pre", `{ "big": 123456789012345678901234567890, "2": 2.0, "1": [ {}, "],:\"" ], "__proto__": 1e400 }`)
	p.sees(".properties", "id 9007199254740993", "price 2.0")
	p.sees(".chart", "Arrived1Acked0")
	p.sees(".chart + .chart", "Backlog1Dead0")

	id := g.Send(t, "queues/q", `{"body": `+quote(markup)+`, "properties": {"region": "eu", `+quote(markup)+`: `+quote(markup)+`}}`)[0].ID
	p.enter("Selector", "note = '🍕' AND ) region")
	p.sees(".toolbar mark", ")")
	p.sees(".toolbar [role=alert]", "position 16")
	p.enter("Selector", "region = 'eu'")
	p.sees(".message", markup)
	p.counts(".message", 1)

	p.enter(finder, ` "`+id+`", `)
	p.sees("[aria-label=Deliveries]", "queues/q Ready")
	p.sees(".detail pre", markup)
	p.sees(".properties", markup+` "`+markup+`"`)
	p.Await(`window.ran === undefined && !document.querySelector("main script, main img")`)

	for _, view := range [][2]string{{"/queues/q", "Purge all"}, {"/", "No topics yet"}, {"/queues/q/stream", "no such page"}} {
		p.visit(view[0])
		p.sees("main", view[1])
		p.Await(fitsTheScreen)
	}
	messages := g.Receive(t, "queues/q", `{"max": 9}`)
	if len(messages) != 2 || messages[0].DeliveryCount != 1 || messages[1].DeliveryCount != 1 {
		t.Errorf("looking consumed something: a consumer got %+v", messages)
	}
}

func redriveAndPurge(t *testing.T, open opener) {
	g := start(t, "topics/t", "topics/t/subscriptions/s")
	const source = "topics/t/subscriptions/s"
	g.Send(t, "topics/t", `{"body": "a", "properties": {"n": 1}}`, `{"body": "b", "properties": {"n": 2}}`,
		`{"body": "c", "properties": {"n": 3}}`, `{"body": "d", "properties": {"n": 4}}`, `{"body": "e", "properties": {"n": 5}}`)
	g.Nack(t, `"dead_letter": true, "reason": "<b>card declined</b>"`, apitest.Receipts(g.Receive(t, source, `{"max": 5}`))...)
	p := open(g.URL + "/#/" + source)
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
	p.counts(".message", 2)
	p.press("Redrive all")
	p.sees("dialog h2", "Redrive 2 dead messages?")
	p.submit("Redrive")
	p.sees(".toast", "Redrove 2 messages")
	p.press("Ready")
	p.counts(".message", 3)
	p.press("Purge all")
	p.sees("dialog h2", "Purge 3 ready messages?")
	p.submit("Purge")
	g.AwaitCounts(t, source, core.Counts{})
}

func replay(t *testing.T, open opener) {
	g := start(t, "queues/q")
	g.Send(t, "queues/q", `{"body": "old", "properties": {"n": 1}}`, `{"body": "wanted", "properties": {"n": 1}}`, `{"body": "other"}`)
	g.Ack(t, apitest.Receipts(g.Receive(t, "queues/q", `{"max": 3}`))...)
	g.sql(t, `UPDATE postern_store.messages SET sent_at = sent_at - interval '3 hours' WHERE body = 'old'`)
	p := open(g.URL + "/#/queues/q")
	p.press("Replay")
	p.enter("Sent from", "2025-02-30")
	p.sees("dialog .field [role=alert]", "Sent from needs a time")
	p.fill("Sent from", "2h")
	p.enter("Sent until", "2020-01-31 09:00")
	p.sees("dialog .field [role=alert]", "Sent until must not be before the start")
	p.fill("Sent until", "")
	p.enter("Selector", "n == 1")
	p.sees("dialog mark", "=")
	p.enter("Selector", "n = 1")
	p.sees("dialog h2", "Replay 1 past message?")
	p.submit("Replay")
	p.sees(".message", "wanted")
	g.AwaitCounts(t, "queues/q", core.Counts{Ready: 1})
}

func tailBehindPrefix(t *testing.T, open opener) {
	g := start(t, "topics/t", "topics/t/subscriptions/s")
	proxy := g.proxy(t)
	p := open(proxy.page("/topics/t?tab=tail&selector=n+%3E"))
	p.sees(".toolbar", "Stopped", "invalid selector")
	p.enter("Selector", "n > 1")
	p.sees("main", "Listening", proxy.URL+"/mq/v1/topics/t/messages")
	g.Send(t, "topics/t", `{"body": "low", "properties": {"n": 1}}`, `{"body": "first", "properties": {"n": 2.0}}`)
	p.press("first")
	p.sees(".properties", "n 2.0")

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

func uploadAndTest(t *testing.T, open opener) {
	g := start(t, "queues/q")
	g.upload(t, "first", plugintest.Guest(t, plugintest.KeepAll))
	p := open(g.URL + "/#/plugins")
	upload := func(name string, module []byte) {
		p.choose(name, module)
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

	p.visit("/queues/q?tab=settings")
	p.press("Add plugin")
	p.press("Add plugin")
	p.fill("Plugin 2", "picky")
	p.fill("Config of plugin 2", `{"n": 2.0`)
	p.press("Save changes")
	p.sees(".use [role=alert]", "Config of plugin 2 is not valid JSON")
	p.fill("Config of plugin 2", `{"n": 2.0}`)
	p.press("Move up plugin 2")
	p.press("Save changes")
	p.sees(".toast", "Settings saved.")
	contains(t, g.Get(t, "queues/q").Body, `"plugins":[{"name":"picky","config":{"n":2.0}},{"name":"first"}]`)

	p.visit("/plugins/picky")
	p.sees("[aria-label='Used by'] tbody", "q")
	p.press("Delete plugin")
	p.sees("dialog", "in use by queues/q")
	p.submit("Cancel")
	p.press("q")
	p.press("Settings")
	p.press("Remove plugin 1")
	p.press("Save changes")
	p.lacks(".tabs", "unsaved")
	p.visit("/plugins/picky")
	p.press("Delete plugin")
	p.submit("Delete")
	p.sees("h1", "Plugins")
	g.Do(t, "GET", "plugins/picky", nil).Want(t, http.StatusNotFound)
}

func returnMoveFollow(t *testing.T, open opener) {
	g := start(t, "queues/failed", "queues/later")
	g.Put(t, "queues/q", `{"dead_letter_to": "queues/failed"}`)
	id := g.Send(t, "queues/q", `{"body": "a", "correlation_id": "order 17"}`, `{"body": "b"}`)[0].ID
	g.Nack(t, `"delay_ms": 0, "reason": "too hot"`, g.Receive(t, "queues/q", `{"consumer": "cook"}`)[0].Receipt)
	g.kill(t, "queues/q", 2, "too cold")
	deadCopy := g.Browse(t, "queues/failed", "")[0].ID
	g.SendText(t, "queues/failed", "never died")
	p := open(g.URL + "/#/queues/failed")
	p.press("Return all")
	p.sees("dialog", "Return 2 dead letters?", "1 stay in queues/failed")
	p.submit("Return")
	g.AwaitCounts(t, "queues/q", core.Counts{Ready: 2})

	p.press("Move all")
	p.enter("To", "queues/typo")
	p.sees("dialog .field [role=alert]", "To: there is no queue queues/typo")
	p.enter("To", "queues/later")
	p.sees("dialog h2", "Move 1 ready message?")
	p.submit("Move")
	g.AwaitCounts(t, "queues/later", core.Counts{Ready: 1})

	p.enter(finder, `"order 17"`)
	p.counts(".message", 3)
	p.press("a")
	p.press("Show timeline")
	p.Await(`/Sent to queues.q.*First taken.*Delivery 1 failed at cook.*too hot.*Last taken.*Delivery 2 failed.*too cold.*Forwarded to queues.failed/s
		.test(document.querySelector(".timeline")?.innerText)`)
	p.press(deadCopy)
	p.sees(".timeline", "as a copy of "+id+", which died in queues/q", "Forwarded to queues/q")
	returned := g.Browse(t, "queues/q", "")[0].ID
	p.press(returned)
	p.sees(".timeline", "Arrived in queues/q as a copy of "+deadCopy, "Waiting for a consumer")
	p.press("Delete message")
	p.submit("Delete")
	g.AwaitCounts(t, "queues/q", core.Counts{Ready: 1})
}

func push(t *testing.T, open opener) {
	g := start(t, "queues/q")
	p := open(g.URL + "/#/queues/q?tab=push")
	p.press("Set up push")
	p.fill("Each call holds", "raw")
	p.enter("URL", service(t, func() int { return http.StatusGone }))
	p.sees("main", "Active", "whsec_", "The raw body")
	g.SendText(t, "queues/q", "hello")
	p.sees(".padded", "Paused")
	p.sees(".padded .facts", "Last error", "410")

	p.press("Resume")
	g.Put(t, "queues/q/push", `{"concurrency": 3}`) // someone else's change, made while the dialog is open
	p.enter("URL", service(t, func() int { return http.StatusOK }))
	p.sees(".padded", "Active", "Calls at once 3", "The raw body")
	g.AwaitCounts(t, "queues/q", core.Counts{})
	p.press("Stop push")
	p.submit("Stop")
	p.sees("main", "Push is off")
}

func schedulesAndIntakes(t *testing.T, open opener) {
	g := start(t, "topics/t", "topics/t/subscriptions/s")
	p := open(g.URL + "/#/topics/t")
	p.press("Schedules")
	p.press("New schedule")
	p.fill("Name", "yearly")
	p.fill("Body", "report")
	p.enter("When", "61 * * * *")
	p.sees("dialog .field [role=alert]", "When")
	p.enter("When", "@yearly")
	p.sees("tbody", "yearly Active", "@yearly UTC")
	const schedule = "topics/t/schedules/yearly"
	contains(t, g.Get(t, schedule).Body, `"body":"report"`)

	g.Put(t, schedule, `{"time_zone": "Asia/Tokyo", "message": {"body": {"n": 2.0}, "content_type": "text/x-mine", "ttl_ms": 90000}}`)
	p.sees("tbody", "Asia/Tokyo")
	p.press("Edit yearly")
	p.holds("Body type", "object")
	p.fill("State", "true")
	p.press("Headers")
	p.holds("Time to live", "90s")
	p.enter("Type", "annual")
	p.sees("tbody", "yearly Paused")
	contains(t, g.Get(t, schedule).Body, `{"body":{"n":2.0},"content_type":"text/x-mine","ttl_ms":90000,"type":"annual"}`)
	p.press("Delete yearly")
	p.submit("Delete")
	p.sees("main", "No schedules")

	p.press("Intakes")
	p.press("New intake")
	p.enter("Name", "hook")
	p.sees("dialog .field [role=alert]", "Secret is needed")
	p.enter("Secret", "hush")
	p.sees("tbody", "hook", "GitHub")
	url := browsertest.Eval[string](p.Page, `new URL(document.querySelector("tbody code").innerText).pathname`)
	g.Do(t, "POST", url, "{}").Want(t, http.StatusUnauthorized)
	p.press("Edit hook")
	p.fill("Signature", "none")
	p.enter("Headers to keep", "X-One, X-Two")
	p.sees("tbody", "None")
	contains(t, g.Get(t, "topics/t/intakes/hook").Body, `"headers":["X-One","X-Two"]`)
	g.Post(t, url, "{}")
	p.press("Delete hook")
	p.submit("Delete")
	p.sees("main", "No intakes")
}

func consumersAndConnections(t *testing.T, open opener) {
	g := start(t)
	g.Put(t, "queues/q", `{"exclusive": true}`)
	g.SendText(t, "queues/q", "a", "b")
	id := apitest.Decode[core.Connection](t, g.Post(t, "connections", `{"timeout_ms": 300000, "label": "till 7"}`).Body).ID
	g.Receive(t, "queues/q", apitest.With(id, `"consumer": "billing"`, `"max": 2`, `"lease_ms": 600000`))
	g.Put(t, "queues/q/consumers/"+g.Connect(t), `{"consumer": "spare"}`)
	p := open(g.URL + "/#/queues/q")
	p.press("Consumers")
	p.sees("tbody tr", "billing Attached", id, "spare Attached Standby")
	p.sees("td.count", "2")
	p.press("Connections")
	p.sees("tbody tr", id+" till 7")
	p.press("End connection " + id)
	p.submit("End")
	p.lacks("main", id)
	g.AwaitCounts(t, "queues/q", core.Counts{Ready: 2})
}

func signInAndAudit(t *testing.T, open opener) {
	g := start(t, "queues/q", "topics/t")
	key := g.key(t, "ops", "admin")
	g.As(key).Put(t, "queues/q", `{"lease_ms": 90000}`)
	g.As(key).Put(t, "queues/q/push", map[string]string{"url": service(t, func() int { return http.StatusOK })})
	p := open(g.URL)
	p.signIn("wrong")
	p.counts(".sign-in [role=alert]", 1)
	p.signIn(" " + key + " ")
	p.press("Audit")
	p.sees("tbody", "ops Update queues/q lease_ms 30s → 90s", "keys/ops", "topics/t")
	p.fill("By a caller", "ops")
	p.counts("tbody tr", 2)
	p.fill("Under a path", "queues/q/push")
	p.counts("tbody tr", 1)
	p.press("queues/q/push")
	p.sees(".facts", "Set by ops")

	p.visit("/topics/t?tab=tail")
	p.Do(chromedp.Reload())
	p.sees("main", "Listening", "Bearer $POSTERN_KEY")
	p.press("Send message")
	p.fill("Body", "with a key")
	p.submit("Send")
	p.sees(".message", "with a key")

	p.press("Sign out")
	p.sees("h1", "Sign in")
	p.Await(`sessionStorage.length === 0`)
	p.signIn(key)
	p.sees("main", "Listening", "0 messages") // nothing passes from one session to the next
	apitest.RevokeKey(t, g.database, "ops")
	p.counts(".sign-in [role=alert]", 1)
}
