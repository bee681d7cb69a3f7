package e2e

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/postern/postern/e2e/internal/browsertest"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func tryPosternProgram(t *testing.T, args []string) (stdout, stderr string, err error) {
	t.Helper()
	binary := gatewaytest.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), apitest.Patience)
	defer cancel()
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env, cmd.Stderr = gatewaytest.Environ(), &complaints
	output, err := cmd.Output()
	return strings.TrimSuffix(string(output), "\n"), complaints.String(), err
}

func runPosternProgram(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, err := tryPosternProgram(t, args)
	if err != nil {
		t.Fatalf("postern %q: %v: %s", args, err, stderr)
	}
	return stdout
}

func wantPosternToRefuse(t *testing.T, words string, args ...string) {
	t.Helper()
	if stdout, stderr, err := tryPosternProgram(t, args); err == nil || stdout != "" || !strings.Contains(stderr, words) {
		t.Errorf("postern %q: %v: printed %q and %q, want a failure with %q", args, err, stdout, stderr, words)
	}
}

func TestKeyCommandOnThePrivateDatabase(t *testing.T) {
	t.Parallel()
	dir := "--data-dir=" + t.TempDir()
	wantPosternToRefuse(t, "no private PostgreSQL", "key", "ls", dir)
	wantPosternToRefuse(t, "no private PostgreSQL", "key", "revoke", "ops", dir)
	wantPosternToRefuse(t, "no private PostgreSQL", "migrate", dir)
	key, warning, err := tryPosternProgram(t, []string{"key", "create", "ops", "--scope", "manage:queues/*", "--scope", "metrics", dir})
	if err != nil || !strings.Contains(warning, "a new private PostgreSQL") {
		t.Fatalf("the first key, with no gateway running: %v: %s", err, warning)
	}
	client := serve(t, "", dir)
	if said := runPosternProgram(t, "migrate", dir); !strings.Contains(said, "up to date") {
		t.Errorf("migrate said %q", said)
	}
	client.As(key).Put(t, "queues/q", nil)
	client.As(key).Get(t, "/metrics")
	client.Do(t, "GET", "/metrics", nil).Problem(t, 401, core.Unauthenticated)

	brief := runPosternProgram(t, "key", "create", "brief", "--scope", "admin", "--expires-in", "1ms", dir)
	client.As(brief).Do(t, "GET", "queues", nil).Problem(t, 401, core.Unauthenticated, "expired")
	sender := runPosternProgram(t, "key", "create", "sender", "--scope", "send:*", dir)
	client.As(sender).Do(t, "GET", "/metrics", nil).Problem(t, 403, core.Forbidden, "metrics")

	wantPosternToRefuse(t, "postern key revoke ops", "key", "create", "ops", "--scope", "admin", dir)
	wantPosternToRefuse(t, "queues/NAME", "key", "create", "typo", "--scope", "send:orders", dir)
	wantPosternToRefuse(t, "postern key ls", "key", "revoke", "nobody", dir)
	runPosternProgram(t, "key", "revoke", "ops", dir)
	apitest.Eventually(t, func() bool { return client.As(key).Do(t, "PUT", "queues/q", nil).Status == 401 }, "the key to be refused")
	list := runPosternProgram(t, "key", "ls", dir)
	if !regexp.MustCompile(`(?m)^ops +\w+ +\S+Z +- +\S+Z +manage:queues/\* metrics +\S+$`).MatchString(list) || strings.Contains(list, key[len(key)-20:]) {
		t.Errorf("the list is:\n%s", list)
	}
	list = runPosternProgram(t, "key", "ls", "--json", dir)
	if !regexp.MustCompile(`(?m)^{"name":"sender","id":"\w+","created_at":"[^"]+Z","scopes":\["send:\*"\]}$`).MatchString(list) {
		t.Errorf("the list as JSON is:\n%s", list)
	}
}

func TestServeRefusesUnsafeAccessFlags(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	for flags, words := range map[string]string{
		"--listen=0.0.0.0:0":                             "postern key create",
		"--oidc-audience=postern":                        "give both",
		"--oidc-scope-claim=roles":                       "give both",
		"--oidc-audience=a --oidc-issuer=id.example.com": "is a URL",
		"--tls-cert=cert.pem":                            "give both",
		"--tls-cert=none --tls-key=none":                 "PEM files",
		"--cors-origin=*":                                "not an origin",
		"--cors-origin=app.example":                      "not an origin",
		"--cors-origin=https://app.example/ui":           "not an origin",
	} {
		wantPosternToRefuse(t, words, append([]string{"serve", "--listen=127.0.0.1:0", "--database-url", database}, strings.Fields(flags)...)...)
	}

	key, port := apitest.CreateKey(t, database, "first", "admin"), pgtest.FreePort(t)
	g := gatewaytest.New(t, database, "--listen", fmt.Sprintf("0.0.0.0:%d", port))
	g.URL = fmt.Sprintf("http://127.0.0.1:%d", port)
	g.Restart()
	client := apitest.NewClient(t, g.URL)
	client.As(key).Get(t, "queues")
	// Here, not even a database that is restored to before its first key opens the gateway.
	sqlExec(t, pgtest.Connect(t, database), `DELETE FROM postern_store.keys; UPDATE postern_store.keyring SET required = false`)
	apitest.Eventually(t, func() bool { return client.As(key).Do(t, "GET", "queues", nil).Status == 401 }, "the key to go")
	client.Do(t, "GET", "queues", nil).Want(t, 401)
}

func TestStreamsShareOneHTTP2Connection(t *testing.T) {
	t.Parallel()
	lender := httptest.NewUnstartedServer(nil) // of a certificate, and a client that trusts it
	lender.EnableHTTP2 = true
	lender.StartTLS()
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "both.pem")
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	if err := os.WriteFile(file, both, 0o600); err != nil {
		t.Fatal(err)
	}
	g := gatewaytest.New(t, pgtest.Database(t), "--tls-cert", file, "--tls-key", file, "--read-timeout", "3s")
	g.URL, g.Client = "https://"+g.Addr, lender.Client()
	g.Restart()
	client := apitest.NewClient(t, g.URL)
	transport := lender.Client().Transport.(*http.Transport).Clone()
	transport.MaxConnsPerHost = 1 // over HTTP/1.1, the first stream would block all the rest
	client.HTTP.Transport = transport

	client.Put(t, "topics/t", nil)
	var streams []*apitest.Stream
	for range 20 {
		streams = append(streams, client.Stream(t, "topics/t/stream"))
	}
	stalled, hangUp := io.Pipe()
	defer hangUp.Close()
	client.Do(t, "POST", "topics/t/messages", stalled).Problem(t, 400, core.Malformed, "too slowly")
	body := strings.Repeat("x", 300<<10)
	client.SendText(t, "topics/t", body)
	for _, stream := range streams {
		wantBodiesInOrder(t, stream.Messages(t, 1), body)
	}
}

func TestPagesOnOtherOriginsInChromium(t *testing.T) {
	t.Parallel()
	site := func() string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<!doctype html><body>") }))
		t.Cleanup(server.Close)
		return server.URL
	}
	listed, unlisted, database := site(), site(), pgtest.Database(t)
	g := gatewaytest.Start(t, database, "--cors-origin", strings.ToUpper(listed)+"/")
	client, browser := apitest.NewClient(t, g.URL), browsertest.Start(t)
	client.Put(t, "queues/q", nil)
	client.SendText(t, "queues/q", "one", "two")

	stranger := browser.Open(t, unlisted)
	wantNoEffect := func(stream string) {
		t.Helper()
		browsertest.Eval[bool](stranger, fmt.Sprintf(`Promise.allSettled([
			fetch(%[1]q + "/v1/queues/q/messages", {method: "POST", mode: "no-cors", body: "forged"}),
			fetch(%[1]q + "/v1/queues/q/receive", {method: "POST", mode: "no-cors"}),
			fetch(%[1]q + "/v1/queues/q", {method: "DELETE"}),
			fetch(%[2]q, {mode: "no-cors"}),
			new Promise(done => { const source = new EventSource(%[2]q); source.onerror = source.onmessage = done }),
			new Promise(done => { const image = new Image(); image.onerror = done; image.src = %[2]q }),
		]).then(() => true)`, g.URL, g.URL+stream))
		if counts := client.Counts(t, "queues/q"); counts != (core.Counts{Ready: 2}) {
			t.Fatalf("the unlisted page left %+v", counts)
		}
	}
	wantNoEffect("/v1/queues/q/stream?ack_mode=at_most_once")
	client = client.As(apitest.CreateKey(t, database, "backend", "consume:queues/q", "browse:queues/q"))
	ticket := newTicket(t, client, `{"path": "queues/q"}`)
	wantNoEffect(ticket)

	page := browser.Open(t, listed)
	browsertest.Eval[bool](page, fmt.Sprintf(`
		var seen = [], url = new URL(%q), source = new EventSource(url);
		source.addEventListener("closing", () => seen.push("closing"));
		source.onmessage = event => {
			const message = JSON.parse(event.data);
			seen.push(message.body);
			fetch(url.origin + "/v1/ack" + url.search, {
				method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify({receipts: [message.receipt]}),
			});
		};
		true`, g.URL+ticket))
	client.AwaitCounts(t, "queues/q", core.Counts{})
	apitest.RevokeKey(t, database, "backend")
	page.Await(`seen.join() === "one,two,closing" && source.readyState === EventSource.CLOSED`)
}
