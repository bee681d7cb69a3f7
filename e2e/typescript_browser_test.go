package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"testing"

	"github.com/postern/postern/e2e/internal/browsertest"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

const typeScriptPage = `<!doctype html>
<script type="importmap">{"imports": {
	"postern-client": "/sdk/src/index.js",
	"eventsource-parser": "/node_modules/eventsource-parser/dist/index.js",
	"lossless-json": "/node_modules/lossless-json/lib/esm/index.js",
	"openapi-fetch": "/node_modules/openapi-fetch/dist/index.mjs"
}}</script>
<script type="module">
	import * as sdk from "postern-client";
	const hear = (text) => document.body.append(text + ";");
	Object.assign(window, sdk, {hear, heard: () => document.body.textContent});
</script>
<body>`

// typeScriptSite serves a page that loads the SDK as modules, with no bundler.
func typeScriptSite(t *testing.T) (*http.ServeMux, string) {
	const sdk = "../sdk/typescript"
	// Other tests build into the SDK's own folder meanwhile, and check its types.
	built := t.TempDir()
	tsc := exec.CommandContext(t.Context(), sdk+"/node_modules/.bin/tsc",
		"--project", sdk, "--outDir", built, "--noCheck", "--incremental", "false", "--declaration", "false")
	if output, err := tsc.CombinedOutput(); err != nil {
		t.Fatalf("build the TypeScript SDK, after scripts/setup: %v\n%s", err, output)
	}
	site := http.NewServeMux()
	site.Handle("/sdk/", http.StripPrefix("/sdk/", http.FileServer(http.Dir(built))))
	site.Handle("/node_modules/", http.FileServer(http.Dir(sdk)))
	site.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, typeScriptPage) })
	server := httptest.NewServer(site)
	t.Cleanup(server.Close)
	return site, server.URL
}

func TestTheTypeScriptSDKInChromium(t *testing.T) {
	t.Parallel()
	site, origin := typeScriptSite(t)
	database := pgtest.Database(t)
	first, second := gatewaytest.Start(t, database, "--cors-origin", origin), gatewaytest.Start(t, database, "--cors-origin", origin)
	admin := apitest.NewClient(t, second.URL).As(apitest.CreateKey(t, database, "admin", "admin"))
	urls, browser := fmt.Sprintf("[%q, %q]", first.URL, second.URL), browsertest.Start(t)

	t.Run("a ticket is renewed with nothing missed", func(t *testing.T) {
		admin.Put(t, "topics/t", nil)
		// The backend holds each request for a ticket until the test gives it one.
		asked, tickets := make(chan string), make(chan string)
		site.HandleFunc("/ticket", func(w http.ResponseWriter, r *http.Request) {
			select {
			case asked <- r.URL.Query().Get("after"):
				_, _ = io.WriteString(w, <-tickets)
			case <-r.Context().Done():
			}
		})
		defer close(tickets)
		page := browser.Open(t, origin)
		browsertest.Eval[bool](page, fmt.Sprintf(`
			var calls = 0;
			(async () => {
				const ticket = async (after = "") => {
					if (++calls === 2) throw new Error("the backend is down");
					hear("asked");
					return (await fetch("/ticket?" + new URLSearchParams({after}))).text();
				};
				const postern = new Connection({urls: %s, onError: (error) => hear(error.message)});
				for await (const message of postern.subscribe("topics/t", {ticket, onReady: () => hear("ready")})) hear(message.body);
			})().catch((error) => hear(error.code));
			true`, urls))
		want := ""
		hears := func(more string) {
			t.Helper()
			want += more
			page.Await(fmt.Sprintf("heard() === %q", want))
		}
		issue := func(key string) {
			backend := admin.As(apitest.CreateKey(t, database, key, "consume:topics/t"))
			tickets <- newTicket(t, backend, map[string]string{"path": "topics/t", "last_event_id": <-asked})
		}

		hears("asked;")
		issue("old")
		hears("ready;")
		admin.SendText(t, "topics/t", "before")
		hears("before;")
		apitest.RevokeKey(t, database, "old")
		hears("cannot get a ticket: the backend is down;asked;")
		admin.SendText(t, "topics/t", "between")
		issue("new")
		admin.SendText(t, "topics/t", "after")
		hears("between;after;")
	})

	t.Run("it sends and listens, and outlasts a gateway", func(t *testing.T) {
		page := browser.Open(t, origin)
		key := apitest.CreateKey(t, database, "page", "manage:queues/q", "send:queues/q", "consume:queues/q")
		browsertest.Eval[bool](page, fmt.Sprintf(`
			var postern = new Connection({urls: %s, key: async () => %q, onError: (error) => hear(error.message)});
			var send = (count) => Promise.all(Array.from({length: count}, (_, n) => postern.send("queues/q", {body: Uint8Array.of(n)})));
			postern.put("queues/q").then(() => send(100)).then(() => true)`, urls, key))
		page.Await(`performance.getEntriesByType("resource").filter(({name}) => name.endsWith("/send")).length === 2`)
		first.Kill()
		browsertest.Eval[bool](page, `
			var sum = 0, stopping = new AbortController();
			var listening = postern.listen("queues/q", ({body}) => {
				if (body === "bad") throw new DeadLetter("it is bad");
				sum += body[0];
			}, {signal: stopping.signal});
			send(100).then(() => postern.send("queues/q", {body: "bad"})).then(() => true)`)
		admin.AwaitCounts(t, "queues/q", core.Counts{Dead: 1})
		if got := browsertest.Eval[string](page, `stopping.abort(); listening.then(() => heard() + sum)`); got != "it is bad;9900" {
			t.Errorf("the page has %q, want the handler's error and twice the sum of 0 to 99", got)
		}
	})
}
