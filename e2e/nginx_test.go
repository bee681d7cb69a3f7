package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// startResolver stands in for Docker's DNS. Every name is 127.0.0.HOST.
func startResolver(t *testing.T, host *atomic.Uint32) (addr string) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for packet := make([]byte, 512); ; {
			var m dnsmessage.Message
			n, from, err := socket.ReadFrom(packet)
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			m.Response, m.Answers = true, []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET, TTL: 600},
				Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, byte(host.Load())}},
			}}
			answer, _ := m.Pack() // a faulty one leaves nginx without an address, which fails the test
			_, _ = socket.WriteTo(answer, from)
		}
	}()
	return socket.LocalAddr().String()
}

// It runs what compose.yaml gives the container, with this machine's paths and addresses.
func TestComposesNginxTakesManyStreamsAndFollowsAGatewayThatMoves(t *testing.T) {
	t.Parallel()
	nginx := os.Getenv("POSTERN_TEST_NEW_NGINX")
	if nginx == "" {
		t.Skip("set POSTERN_TEST_NEW_NGINX to an nginx of version 1.27.3 or later, as scripts/test does if it has micromamba")
	}
	var host atomic.Uint32
	host.Store(1)
	database, dir := pgtest.Database(t), t.TempDir()
	front, port := fmt.Sprintf("127.0.0.1:%d", pgtest.FreePort(t)), pgtest.FreePort(t)
	startGateway := func() *gatewaytest.Gateway {
		addr := fmt.Sprintf("127.0.0.%d:%d", host.Load(), port)
		g := gatewaytest.New(t, database, "--no-auth", "--listen", addr)
		g.URL = "http://" + addr
		g.Restart()
		return g
	}
	first := startGateway()

	here := strings.NewReplacer("/etc/nginx/conf.d", dir, "/postern.conf", "../deploy/nginx.conf", "127.0.0.11", startResolver(t, &host),
		"listen 7470", "listen "+front, ":7470 ", fmt.Sprintf(":%d ", port), "/dev/stdout", "access.log", "user nginx;", "daemon off; master_process off; pid pid; user daemon;",
		"worker_rlimit_nofile 65536;", "", "http {", "http {"+nginxTemporaryPaths)
	command := regexp.MustCompile(`- (sed .*) && exec nginx`).FindSubmatch(readTestdata(t, "..", "compose.yaml"))
	if output, err := exec.Command("sh", "-c", here.Replace(string(command[1]))).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if err := os.WriteFile(filepath.Join(dir, "default.conf"), []byte(here.Replace(string(readTestdata(t, dir, "default.conf")))), 0o644); err != nil {
		t.Fatal(err)
	}
	startDaemon(t, front, here.Replace(string(readTestdata(t, "../deploy", "nginx-main.conf"))), nginx, "-p", ".", "-c", "config", "-e", "stderr")

	g := apitest.NewClient(t, "http://"+front)
	awaitGateway := func() {
		apitest.Eventually(t, func() bool { return g.Do(t, "GET", "/readyz", nil).Status == 200 }, "nginx to find the gateway")
	}
	awaitGateway()
	g.Put(t, "topics/t", nil)
	streams := make([]*apitest.Stream, 600)
	for i := range streams {
		streams[i] = g.Stream(t, "topics/t/stream")
	}
	g.SendText(t, "topics/t", "news")
	for _, stream := range streams {
		wantBodiesInOrder(t, stream.Messages(t, 1), "news")
	}

	first.Kill()
	host.Store(2)
	startGateway()
	awaitGateway()
}
