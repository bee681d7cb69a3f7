package httpapi_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func startWithLimits(t *testing.T, memory int64, readTimeout time.Duration) *apitest.Gateway {
	t.Helper()
	g := apitest.Start(t, pgtest.Database(t), func(c *gateway.Config) { c.RequestMemory, c.ReadTimeout = memory, readTimeout })
	g.Put(t, "queues/q", nil)
	return g
}

func dialAndWrite(t *testing.T, g *apitest.Gateway, text string) net.Conn {
	t.Helper()
	conn := must(net.Dial("tcp", strings.TrimPrefix(g.URL, "http://")))
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(apitest.Patience))
	must(io.WriteString(conn, text))
	return conn
}

func uploadHead(path string, size int) string {
	return fmt.Sprintf("POST /v1/%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", path, size)
}

func TestBurstOverTheBudgetTakesTurns(t *testing.T) {
	t.Parallel()
	g := startWithLimits(t, 1<<20, apitest.Patience)
	body := bytes.Repeat([]byte("0123456789"), 150_000)
	var senders sync.WaitGroup
	for i := range 8 {
		senders.Go(func() {
			var reader io.Reader = bytes.NewReader(body)
			if i%2 == 0 {
				reader = io.MultiReader(reader) // of unknown length
			}
			if r, err := g.Try(t.Context(), "POST", "queues/q/messages", reader, "Content-Type", "text/plain"); err != nil || r.Status != 201 {
				t.Errorf("got %v, %v", r, err)
			}
		})
	}
	senders.Wait()
	for range 8 {
		equal(t, "body", g.Take(t, "queues/q").Text(), string(body))
	}
}

func TestAnnouncedBodiesHoldNoMemory(t *testing.T) {
	t.Parallel()
	g := startWithLimits(t, 1<<20, 10*apitest.Patience)
	for range 10 {
		// The server says 100 Continue when the handler begins to read, which is after it has reserved memory.
		conn := dialAndWrite(t, g, strings.Replace(uploadHead("queues/q/messages", core.MaxBodyBytes), "\r\n", "\r\nExpect: 100-continue\r\n", 1))
		equal(t, "the first line", must(bufio.NewReader(conn).ReadString('\n')), "HTTP/1.1 100 Continue\r\n")
		must(io.WriteString(conn, "a slow start"))
	}
	g.Post(t, "queues/q/messages", make([]byte, 2<<20), "Content-Type", "")
}

func TestFullBudgetRefusesLargeBodiesAndServesSmallOnes(t *testing.T) {
	t.Parallel()
	g := startWithLimits(t, 1, 2*time.Second)
	g.Put(t, "queues/slow", nil)
	large := `{"wait_ms": 60000, "replies": 1, "messages": [{"body": "` + strings.Repeat("x", 70<<10) + `"}]}`
	dialAndWrite(t, g, uploadHead("queues/slow/request", len(large))+large)
	held := g.Take(t, "queues/slow") // its request holds the budget until the reply

	g.Do(t, "POST", "queues/q/messages", large).Problem(t, 503, core.Unavailable, "--request-memory")
	g.SendText(t, "queues/q", "small")
	g.SendText(t, held.ReplyTo, "reply")
	apitest.Eventually(t, func() bool { return g.Do(t, "POST", "queues/q/messages", large).Status == 201 }, "room for a large body")
	equal(t, "ready", g.Counts(t, "queues/q").Ready, 2)
}

func TestSlowClientsAreCutOffAndWaitingOnesAreNot(t *testing.T) {
	t.Parallel()
	g := startWithLimits(t, 0, 2*time.Second)
	g.Put(t, "queues/polled", nil)
	stream := g.Stream(t, "queues/q/stream")
	poll := `{"wait_ms": 60000}`
	poll += strings.Repeat(" ", 128<<10-len(poll)) // two whole pieces, so the deadline has been renewed
	polls := []net.Conn{
		dialAndWrite(t, g, uploadHead("queues/polled/receive", len(poll))+poll),
		dialAndWrite(t, g, fmt.Sprintf("POST /v1/queues/polled/receive HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(poll), poll)),
	}

	slow := map[net.Conn]string{
		dialAndWrite(t, g, "GET /healthz HTTP/1.1\r\nHost: local"):                              "",
		dialAndWrite(t, g, uploadHead("queues/q/messages", 100)+"half"):                         "too slowly",
		dialAndWrite(t, g, uploadHead("queues/q/messages", 1<<20)+strings.Repeat("x", 100<<10)): "too slowly",
		dialAndWrite(t, g, uploadHead("nowhere", 100)+"a body that no handler reads"):           "not_found",
	}
	for conn, want := range slow {
		if answer, err := io.ReadAll(conn); err != nil || !strings.Contains(string(answer), want) {
			t.Errorf("got %q and %v, want %q and a hang-up", answer, err, want)
		}
	}

	g.SendText(t, "queues/q", "late")
	equal(t, "streamed", stream.Message(t).Text(), "late")
	g.SendText(t, "queues/polled", "late", "late")
	for _, conn := range polls {
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatal(err)
		}
		if body := must(io.ReadAll(response.Body)); !bytes.Contains(body, []byte("late")) {
			t.Errorf("the poll got %s", body)
		}
		_ = response.Body.Close()
	}
}
