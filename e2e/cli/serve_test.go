package cli

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestPrintedCommandsWorkAndTheMessageSurvivesRestarts(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t, "")
	var commands []string
	for _, line := range regexp.MustCompile(`(?m)^  (\S.*)$`).FindAllStringSubmatch(g.Logs(), -1) {
		commands = append(commands, line[1])
	}
	if len(commands) != 4 {
		t.Fatalf("want three curl commands and one for psql, got %q", commands)
	}
	run := func(command, want string) {
		t.Helper()
		if output, err := exec.Command("bash", "-c", command).CombinedOutput(); err != nil || !strings.Contains(string(output), want) {
			t.Fatalf("%s: %v: want %s in %s", command, err, want, output)
		}
	}
	run(commands[0], `"path":"queues/orders"`)
	run(commands[1], `"id":"ID:`)
	run(commands[3]+` -Atc "SELECT 'schema ' || to_regnamespace('postern_store')"`, "schema postern_store")

	g.Restart() // with SIGKILL
	if code := g.Terminate(); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	g.Restart()
	run(`grep -m1 'two pizzas' <(`+commands[2]+` -s --max-time 60); kill $!`, `"body_type":"text","body":"two pizzas"}`)
}

func TestSignalsDrain(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			database := pgtest.Database(t)
			g := gatewaytest.Start(t, database)
			client := apitest.NewClient(t, g.URL)
			client.Put(t, "queues/idle", nil)
			client.Put(t, "queues/q", nil)
			stream := client.Stream(t, "queues/idle/stream")
			poll := beginPost(t, g, "queues/idle/receive", `{"wait_ms": 60000}`)
			send := beginPost(t, g, "queues/q/messages", "under way")

			g.Signal(signal)
			stream.Expect(t, "closing")
			stream.End(t)
			if polled, sent := poll(), send(); polled != http.StatusOK || sent != http.StatusCreated {
				t.Errorf("the poll got %d and the send %d", polled, sent)
			}
			if code := g.Wait(); code != 0 {
				t.Errorf("exit code %d", code)
			}
			if got := apitest.Start(t, database).Counts(t, "queues/q").Ready; got != 1 {
				t.Errorf("%d messages are stored", got)
			}
		})
	}
}

// beginPost returns once the gateway is waiting for a request's body. finish
// sends the body, and returns the response's status.
func beginPost(t *testing.T, g *gatewaytest.Gateway, path, body string) (finish func() int) {
	t.Helper()
	conn, err := net.Dial("tcp", g.Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	answers := bufio.NewReader(conn)
	exchange := func(text string) int {
		if _, err := conn.Write([]byte(text)); err != nil {
			t.Fatal(err)
		}
		response, err := http.ReadResponse(answers, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return response.StatusCode
	}
	head := fmt.Sprintf("POST /v1/%s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n", path, g.Addr, len(body))
	if status := exchange(head); status != http.StatusContinue {
		t.Fatalf("%s responded with %d", path, status)
	}
	return func() int { return exchange(body) }
}

func TestServeSaysWhyItCannotStart(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	away := fmt.Sprintf("POSTERN_DATABASE_URL=postgres://postern:hunter2@127.0.0.1:%d/postern", pgtest.FreePort(t))
	for variable, want := range map[string]string{
		"POSTERN_LISTEN=127.0.0.1:0":              "check that the database is running",
		"POSTERN_LISTEN=" + taken.Addr().String(): "choose another address",
		"POSTERN_LISTEN=7470":                     "HOST:PORT",
		"POSTERN_HISTORY_MAX_BYTES=lots":          "10GiB",
		"POSTERN_PLUGIN_MEMORY=2GiB":              "--plugin-total-memory",
		"POSTERN_LOG_LEVEL=loud":                  "--log-level",
	} {
		serve := exec.Command(gatewaytest.Binary(t), "serve")
		serve.Env = append(gatewaytest.Environ(), away, "POSTERN_LISTEN=127.0.0.1:0", variable)
		output, err := serve.CombinedOutput()
		if err == nil || !strings.Contains(string(output), want) || strings.Contains(string(output), "hunter2") {
			t.Errorf("with %s: %v: want %q and no password in %s", variable, err, want, output)
		}
	}
}
