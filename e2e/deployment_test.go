package e2e

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/internal/child"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// startDaemon runs a program in a directory that holds its config, as the file
// "config", and returns once it listens on addr.
func startDaemon(t *testing.T, addr, config, program string, args ...string) {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		path = "/usr/sbin/" + program // Debian's place, which is not on users' PATH
	}
	cmd, log := exec.Command(path, args...), filepath.Join(t.TempDir(), "log")
	output, err := os.Create(log)
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	cmd.Dir, cmd.Stderr = filepath.Dir(log), output
	if err := os.WriteFile(filepath.Join(cmd.Dir, "config"), []byte(config), 0o644); err != nil {
		t.Fatal(err)
	}
	if program == "pgbouncer" && os.Geteuid() == 0 { // it refuses to run as root
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		if err := os.Chmod(filepath.Dir(cmd.Dir), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	process, err := child.Start(cmd, syscall.SIGKILL)
	if err != nil {
		t.Fatalf("%v; scripts/setup installs %s", err, program)
	}
	t.Cleanup(func() {
		_ = process.Stop(syscall.SIGKILL)
		if text, _ := os.ReadFile(log); t.Failed() {
			t.Logf("log of %s:\n%.4000s", program, text)
		}
	})
	apitest.Eventually(t, func() bool {
		select {
		case <-process.Done():
			t.Fatalf("%s has exited", program)
		default:
		}
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	}, "%s to listen", program)
}

const nginxTemporaryPaths = "client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;\n"

// startNginx runs deploy/nginx.conf in front of two gateways, and returns its URL.
func startNginx(t *testing.T, a, b *gatewaytest.Gateway) string {
	t.Helper()
	site, err := os.ReadFile("../deploy/nginx.conf")
	if err != nil {
		t.Fatal(err)
	}
	addr := fmt.Sprintf("127.0.0.1:%d", pgtest.FreePort(t))
	local := strings.NewReplacer("gateway-1:7470", a.Addr, "gateway-2:7470", b.Addr, "listen 7470", "listen "+addr, "/dev/stdout", "access.log")
	startDaemon(t, addr, `daemon off; master_process off; pid pid; events {}
		http {
			access_log off;
			`+nginxTemporaryPaths+local.Replace(string(site))+`
		}`, "nginx", "-p", ".", "-c", "config", "-e", "stderr")
	return "http://" + addr
}

// transactionMode has far fewer server connections than its clients hold.
const transactionMode = "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1"

// startPgBouncer returns the URL of a database through PgBouncer.
func startPgBouncer(t *testing.T, database, settings string) string {
	t.Helper()
	u, err := url.Parse(database)
	if err != nil {
		t.Fatal(err)
	}
	server, port := u.Port(), pgtest.FreePort(t)
	u.Host = fmt.Sprintf("127.0.0.1:%d", port)
	startDaemon(t, u.Host, fmt.Sprintf(`[databases]
%s = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
%s
log_connections = 0
log_disconnections = 0
`, u.Path[1:], server, port, settings), "pgbouncer", "config")
	return u.String()
}

func TestRelayBehindNginx(t *testing.T) {
	t.Parallel()
	var front string
	var gateways []*gatewaytest.Gateway
	relay(t, githubPayloads(t)[:80], pgtest.Database(t), []string{"--no-auth"}, func(in, out *gatewaytest.Gateway) (string, string) {
		front, gateways = startNginx(t, in, out), []*gatewaytest.Gateway{in, out}
		return front, front
	})

	client := apitest.NewClient(t, front)
	client.Put(t, "queues/large", nil)
	client.Post(t, "queues/large/messages", make([]byte, core.MaxBodyBytes), "Content-Type", "")
	for _, g := range gateways {
		g.Kill()
	}
	client.Do(t, "GET", "queues/large", nil).Want(t, 502)
	stream := client.Open(t, "queues/large/stream", "Accept", "text/event-stream")
	if stream.End(t); stream.RetryMillis == 0 || stream.Header.Get("Content-Type") != "text/event-stream" {
		t.Errorf("with no gateway, EventSource is not told to retry: %v", stream.Header)
	}
}

func TestRelayThroughPgBouncer(t *testing.T) {
	t.Parallel()
	database := pgtest.EmptyDatabase(t)
	var gateway *gatewaytest.Gateway
	relay(t, githubPayloads(t)[:80], startPgBouncer(t, database, transactionMode), []string{"--direct-database-url", database}, func(in, out *gatewaytest.Gateway) (string, string) {
		gateway = out
		return in.URL, out.URL
	})
	if logs := gateway.Logs(); strings.Contains(logs, "polling") || strings.Contains(logs, "level=ERROR") {
		t.Errorf("the gateway logged:\n%s", logs)
	}
}

func TestPgBouncerAloneMeansPollingAndNoMigrations(t *testing.T) {
	t.Parallel()
	database := pgtest.EmptyDatabase(t)
	pooled := startPgBouncer(t, database, transactionMode)
	wantPosternToRefuse(t, "--direct-database-url", "serve", "--listen", "127.0.0.1:0", "--database-url", pooled)
	wantPosternToRefuse(t, "transaction mode", "migrate", "--direct-database-url", startPgBouncer(t, database, "pool_mode = transaction"))
	runPosternProgram(t, "migrate", "--database-url", database)

	key := runPosternProgram(t, "key", "create", "all", "--scope", "manage:*,send:*,consume:*,browse:*", "--database-url", pooled)
	a, b := gatewaytest.Start(t, pooled), gatewaytest.Start(t, pooled)
	sender, reader := apitest.NewClient(t, a.URL).As(key), apitest.NewClient(t, b.URL).As(key)
	stream := passMessagesBetween(t, sender, reader)
	runPosternProgram(t, "key", "revoke", "all", "--database-url", pooled)
	stream.Expect(t, "closing")
	if !strings.Contains(b.Logs(), "falls back to polling") {
		t.Errorf("the gateway does not say that it polls:\n%s", b.Logs())
	}
}

func TestPgBouncerInSessionModeMigratesAndListens(t *testing.T) {
	t.Parallel()
	pooled := startPgBouncer(t, pgtest.EmptyDatabase(t), "pool_mode = session\ndefault_pool_size = 40")
	a, b := serve(t, pooled, "--direct-database-url", pooled), serve(t, pooled)
	passMessagesBetween(t, a, b)
	for _, g := range []*apitest.Client{a, b} {
		apitest.Eventually(t, func() bool { return strings.Contains(string(g.Get(t, "/metrics").Body), "postern_listener_up 1") }, "the gateway to listen")
	}
}

// passMessagesBetween uses a subscription and a live stream, which it returns. It
// leaves the message "kept" in topics/t/subscriptions/s.
func passMessagesBetween(t *testing.T, sender, reader *apitest.Client) *apitest.Stream {
	t.Helper()
	const source = "topics/t/subscriptions/s"
	sender.Put(t, "topics/t", nil)
	sender.Put(t, source, `{"selector": "n > 0"}`)
	live := reader.Stream(t, "topics/t/stream")
	sender.Send(t, "topics/t", `{"body": "first", "group_id": "g", "dedup_id": "d", "properties": {"n": 1}}`, `{"body": "kept", "properties": {"n": 2}}`)
	wantBodiesInOrder(t, live.Messages(t, 2), "first", "kept")
	first := reader.Receive(t, source, `{"selector": "n = 1", "wait_ms": 60000}`)
	wantBodiesInOrder(t, first, "first")
	sender.Ack(t, first[0].Receipt)
	reader.Get(t, "topics/t/subscriptions")
	reader.AwaitCounts(t, source, core.Counts{Ready: 1})
	return live
}

func TestOrdinaryRoleRunsBacksUpAndRestores(t *testing.T) {
	t.Parallel()
	asOwner := func() string {
		database := pgtest.EmptyDatabase(t)
		u, err := url.Parse(database)
		if err != nil {
			t.Fatal(err)
		}
		name := u.Path[1:]
		sqlExec(t, pgtest.Connect(t, database), fmt.Sprintf(`CREATE ROLE %s LOGIN; GRANT CREATE ON DATABASE %[1]s TO %[1]s`, name))
		u.User = url.User(name)
		return u.String()
	}
	database, restored := asOwner(), asOwner()
	key := runPosternProgram(t, "key", "create", "admin", "--scope", "admin", "--database-url", database)
	g := gatewaytest.Start(t, database)
	client := apitest.NewClient(t, g.URL).As(key)
	passMessagesBetween(t, client, client)
	client.Get(t, "/metrics")

	dump := dumpDatabase(t, database, "--schema=postern", "--schema=postern_store")
	runPostgresProgram(t, "pg_restore", "--no-owner", "--single-transaction", "--dbname="+restored, dump)
	client = serve(t, restored).As(key)
	client.Send(t, "topics/t", `{"body": "new", "properties": {"n": 3}}`)
	wantBodiesInOrder(t, client.Receive(t, "topics/t/subscriptions/s", `{"max": 10}`), "kept", "new")
	if logs := g.Logs(); strings.Contains(logs, "permission denied") || strings.Contains(logs, "level=ERROR") {
		t.Errorf("the gateway logged:\n%s", logs)
	}
}

func TestRunningPageHasEveryFlagOfServe(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/running.md")
	if err != nil {
		t.Fatal(err)
	}
	flags := regexp.MustCompile(`(?m)^ +--([a-z-]+)`).FindAllStringSubmatch(runPosternProgram(t, "serve", "--help"), -1)
	names := map[string]bool{}
	for _, flag := range flags {
		if names[flag[1]] = true; !strings.Contains(string(page), "| `--"+flag[1]+"` |") {
			t.Errorf("docs/running.md has no row for --%s", flag[1])
		}
	}
	if rows := strings.Count(string(page), "\n| `--"); rows != len(names) || rows == 0 {
		t.Errorf("docs/running.md has %d flags, and serve %d", rows, len(names))
	}
}
