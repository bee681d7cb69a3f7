package httpapi_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// Escaped, this is 12 MiB, which is more than the kernel takes from a blocked write.
var unswallowable = strings.Repeat("\x01", 2<<20)

func sendUnswallowable(t *testing.T, g *apitest.Client, destination string) {
	t.Helper()
	g.Post(t, destination+"/messages", unswallowable, "Content-Type", "text/plain")
}

func awaitStreams(t *testing.T, g *apitest.Client, operation string, want int) {
	t.Helper()
	line := fmt.Sprintf("postern_streams{operation=%q} %d\n", operation, want)
	apitest.Eventually(t, func() bool { return strings.Contains(string(g.Get(t, "/metrics").Body), line) }, "the metric %s", line)
}

// startWithRoomForOne has a budget for responses that holds one unswallowable message.
func startWithRoomForOne(t *testing.T) *apitest.Gateway {
	t.Helper()
	return apitest.Start(t, pgtest.Database(t), func(c *gateway.Config) { c.RequestMemory, c.WriteTimeout = 3<<20, time.Hour })
}

func TestConsumersThatStopReadingShareABudget(t *testing.T) {
	t.Parallel()
	g := startWithRoomForOne(t)
	g.Put(t, "queues/q", `{"lease_ms": 3600000}`)
	for range 2 {
		sendUnswallowable(t, g.Client, "queues/q")
		g.Stream(t, "queues/q/stream")
	}
	awaitStreams(t, g.Client, "streamQueue", 1)

	// A receive takes the room of the stream that is left, and is cut off in its turn.
	sendUnswallowable(t, g.Client, "queues/q")
	poll := dialAndWrite(t, g, uploadHead("queues/q/receive", 0))
	must(poll.Read(make([]byte, 1)))
	awaitStreams(t, g.Client, "streamQueue", 0)
	equal(t, "browsed", len(g.Browse(t, "queues/q", "state=leased&limit=1")), 1)
	g.AwaitCounts(t, "queues/q", core.Counts{Ready: 1, Leased: 2})
}

func TestAWaitForMemoryDoesNotCostALease(t *testing.T) {
	t.Parallel()
	g := startWithRoomForOne(t)
	for _, queue := range []string{"queues/stalled", "queues/q"} {
		g.Put(t, queue, nil)
		sendUnswallowable(t, g.Client, queue)
	}
	poll := dialAndWrite(t, g, uploadHead("queues/stalled/receive", 0))
	must(poll.Read(make([]byte, 1)))

	// The stalled client keeps its room for a second, which is longer than this lease.
	asked := time.Now()
	m := g.Receive(t, "queues/q", `{"lease_ms": 600}`)[0]
	if left := m.LeaseExpiresAt.Sub(asked); m.DeliveryCount != 1 || left < 750*time.Millisecond {
		t.Errorf("got delivery %d with a lease that ends %v after the request, want the first with a renewed lease", m.DeliveryCount, left)
	}
}

func TestListenersThatWaitForOneMessageCountOnce(t *testing.T) {
	t.Parallel()
	g := startWithRoomForOne(t)
	var listeners []*apitest.Stream
	for _, topic := range []string{"topics/a", "topics/b"} {
		g.Put(t, topic, nil)
		listeners = append(listeners, g.Stream(t, topic+"/stream"), g.Stream(t, topic+"/stream"))
		sendUnswallowable(t, g.Client, topic)
	}
	awaitStreams(t, g.Client, "streamTopic", 2)
	var served []bool
	for _, listener := range listeners {
		_, err := listener.Read()
		served = append(served, err == nil)
	}
	if got := fmt.Sprint(served); got != "[true true false false]" && got != "[false false true true]" {
		t.Errorf("served %s, want both listeners of one topic", got)
	}
}

// deafConn stops reading when told to, as a frozen process does.
type deafConn struct {
	net.Conn
	deaf *atomic.Bool
	end  <-chan struct{}
}

func (c deafConn) Read(p []byte) (int, error) {
	if c.deaf.Load() {
		<-c.end
		return 0, io.EOF
	}
	return c.Conn.Read(p)
}

func TestAClientThatStopsReadingIsCutOffAndAQuietStreamIsNot(t *testing.T) {
	t.Parallel()
	lender := httptest.NewUnstartedServer(nil) // of a certificate, and a client that trusts it
	lender.StartTLS()
	lender.Close()
	for _, http2 := range []bool{false, true} {
		t.Run(fmt.Sprint("HTTP2=", http2), func(t *testing.T) {
			t.Parallel()
			g := apitest.Start(t, pgtest.Database(t), func(c *gateway.Config) {
				c.TLS, c.WriteTimeout = &tls.Config{Certificates: lender.TLS.Certificates}, 2*time.Second
			})
			connect := func(deaf *atomic.Bool) *apitest.Client {
				transport := lender.Client().Transport.(*http.Transport).Clone()
				transport.ForceAttemptHTTP2, transport.TLSClientConfig.NextProtos = http2, nil
				transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 30}
				transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
					conn, err := new(net.Dialer).DialContext(ctx, network, address)
					return deafConn{conn, deaf, t.Context().Done()}, err
				}
				c := apitest.NewClient(t, strings.Replace(g.URL, "http:", "https:", 1))
				c.HTTP.Transport = transport
				return c
			}
			var deaf atomic.Bool
			healthy, frozen := connect(new(atomic.Bool)), connect(&deaf)
			healthy.Put(t, "queues/quiet", nil)
			healthy.Put(t, "topics/t", nil)
			quiet := healthy.Stream(t, "queues/quiet/stream")
			frozen.Stream(t, "topics/t/stream")
			deaf.Store(true)
			sendUnswallowable(t, healthy, "topics/t")
			awaitStreams(t, healthy, "streamTopic", 0)

			healthy.SendText(t, "queues/quiet", "after the timeout")
			equal(t, "streamed", quiet.Message(t).Text(), "after the timeout")
		})
	}
}
