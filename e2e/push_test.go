package e2e

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestPushOverHTTPS(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("SSL_CERT_FILE is how the gateway is given the test's certificate, and only Linux reads it")
	}
	service := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	service.EnableHTTP2 = true
	service.StartTLS()
	t.Cleanup(service.Close)
	roots := filepath.Join(t.TempDir(), "roots.pem")
	if err := os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: service.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	g := gatewaytest.Start(t, pgtest.Database(t), "--push-allow", "127.0.0.0/8,::1/128")
	c := apitest.NewClient(t, g.URL)
	c.Put(t, "queues/q", `{"max_deliveries": 1}`)
	c.SendText(t, "queues/q", "one")
	refused := func(url, why string) {
		t.Helper()
		c.Put(t, "queues/q/push", map[string]string{"url": url})
		apitest.Eventually(t, func() bool {
			push := apitest.Decode[core.Push](t, c.Get(t, "queues/q/push").Body)
			return push.State == core.PushUnreachable && strings.Contains(push.LastError, why)
		}, "push to fail with %q", why)
	}
	refused(service.URL, "unknown authority")
	c.Delete(t, "queues/q/push")
	c.AwaitCounts(t, "queues/q", core.Counts{Ready: 1})

	g.Terminate()
	g.Env = []string{"SSL_CERT_FILE=" + roots}
	g.Restart()
	refused(strings.Replace(service.URL, "127.0.0.1", "localhost", 1), "not localhost")
	c.Put(t, "queues/q/push", map[string]string{"url": service.URL})
	c.AwaitCounts(t, "queues/q", core.Counts{})
}

func TestRevokingAKeyListsWhatItSetUp(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	keys := []string{apitest.CreateKey(t, database, "leaver", "admin"), apitest.CreateKey(t, database, "ops", "admin")}
	g := apitest.Start(t, database, allowLoopback)
	leaver, ops := g.As(keys[0]), g.As(keys[1])
	service, next := recordPushes(t)
	leaver.Put(t, "queues/q", nil)
	leaver.Put(t, "queues/q/push", map[string]string{"url": service, "format": "raw"})
	intake := putIntake(t, leaver, "queues/q/intakes/theirs", `{"verify": "none"}`)
	putIntake(t, ops, "queues/q/intakes/ours", `{"verify": "none"}`)

	out, err := exec.CommandContext(t.Context(), gatewaytest.Binary(t), "key", "revoke", "leaver", "--database-url", database).Output()
	if err != nil || !strings.HasSuffix(string(out), "\nqueues/q/intakes/theirs\nqueues/q/push\n") {
		t.Fatalf("it printed %q: %v", out, err)
	}
	g.Post(t, intake, "[ 1 ]")
	if call, push := next(), apitest.Decode[core.Push](t, ops.Get(t, "queues/q/push").Body); call.body != "[ 1 ]" || push.SetBy != "leaver" {
		t.Errorf("afterwards %+v made the call %+v", push, call)
	}
}
