package e2e

import (
	"bufio"
	"cmp"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// watchedGateway is a process of its own, so that its memory and goroutines are its alone.
type watchedGateway struct {
	*apitest.Client
	t        *testing.T
	addr     string
	database string
	profiles *apitest.Client
	idleMiB  int
}

func startWatched(t *testing.T, flags ...string) *watchedGateway {
	t.Helper()
	profiles := fmt.Sprintf("127.0.0.1:%d", pgtest.FreePort(t))
	database := pgtest.Database(t)
	g := gatewaytest.Start(t, database, append(flags, "--pprof-listen", profiles)...)
	w := &watchedGateway{Client: apitest.NewClient(t, g.URL), t: t, addr: g.Addr, database: database, profiles: apitest.NewClient(t, "http://"+profiles)}
	for _, path := range []string{"queues/q", "queues/other", "topics/t"} {
		w.Put(t, path, nil)
	}
	w.idleMiB = w.heapMiB()
	return w
}

// sum adds up the numbers at the ends of the lines that begin with a prefix.
func (w *watchedGateway) sum(r *apitest.Response, prefix string) (total int) {
	w.t.Helper()
	lines := regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(prefix)+`.* (\S+)$`).FindAllSubmatch(r.Body, -1)
	if lines == nil {
		w.t.Fatalf("%s: no line begins with %s", r, prefix)
	}
	for _, line := range lines {
		n, err := strconv.ParseFloat(string(line[1]), 64)
		if err != nil {
			w.t.Fatal(err)
		}
		total += int(n)
	}
	return total
}

func (w *watchedGateway) metric(name string) int { return w.sum(w.Get(w.t, "/metrics"), name) }

// heapMiB is what is in use beyond that at the start, once two collections have emptied the pools.
func (w *watchedGateway) heapMiB() int {
	w.profiles.Get(w.t, "/debug/pprof/heap?gc=1")
	return w.sum(w.profiles.Get(w.t, "/debug/pprof/heap?gc=1&debug=1"), "# HeapAlloc")>>20 - w.idleMiB
}

// remember returns a function that waits until the gateway holds about as much as it does now.
func (w *watchedGateway) remember() (awaitAsBefore func()) {
	const slack = 40 // the pool of database connections may have grown
	goroutines, files := w.metric("go_goroutines"), w.metric("process_open_fds")
	return func() {
		w.t.Helper()
		var now [3]int
		apitest.Eventually(w.t, func() bool {
			now = [3]int{w.metric("postern_streams"), w.metric("go_goroutines"), w.metric("process_open_fds")}
			return now[0] == 0 && now[1] < goroutines+slack && now[2] < files+slack
		}, "streams, goroutines and files to go from %v back to [0 %d %d]", &now, goroutines, files)
	}
}

func (w *watchedGateway) wantOthersServed() {
	w.t.Helper()
	w.SendText(w.t, "queues/other", "served")
	w.Ack(w.t, w.Take(w.t, "queues/other").Receipt)
}

// Loopback's own packets are so large that the kernel would take megabytes for each connection.
var narrowDialer = net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
	failed := raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1000) })
	return cmp.Or(failed, err)
}}

// ask writes a request such as "GET queues/q/stream", and reads the response up to a line, if one is given.
func (w *watchedGateway) ask(request, body, upTo string) (*net.TCPConn, error) {
	conn, err := narrowDialer.Dial("tcp", w.addr)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(apitest.Patience))
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", strings.Replace(request, " ", " /v1/", 1), len(body), body)
	for lines, line := bufio.NewReaderSize(conn, 512), ""; err == nil && strings.TrimSpace(line) != upTo; {
		line, err = lines.ReadString('\n')
	}
	return conn.(*net.TCPConn), err
}

// stall opens connections that are never read again, and returns a function that closes them.
func (w *watchedGateway) stall(count int, request, body, upTo string) (hangUp func()) {
	w.t.Helper()
	var conns []net.Conn
	hangUp = func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
	w.t.Cleanup(hangUp)
	for range count {
		conn, err := w.ask(request, body, upTo)
		if err != nil {
			w.t.Fatal(err)
		}
		conns = append(conns, conn)
	}
	return hangUp
}

func TestBulkAThousandListenersThatNeverRead(t *testing.T) {
	t.Parallel()
	g := startWatched(t)
	reader := g.Stream(t, "topics/t/stream")
	awaitAsBefore := g.remember()
	hangUp := g.stall(1000, "GET topics/t/stream", "", "event: ready")

	large := strings.Repeat("é\n", 1<<20)
	for _, body := range []string{large, "after it"} {
		g.Post(t, "topics/t/messages", body, "Content-Type", "text/plain")
		wantBodiesInOrder(t, reader.Messages(t, 1), body)
		g.wantOthersServed()
	}
	// A copy for each would be 4,000 MiB.
	if heap := g.heapMiB(); heap > 250 {
		t.Errorf("1,000 listeners that stopped in a message of 3 MiB hold %d MiB", heap)
	} else {
		t.Logf("they hold %d MiB", heap)
	}
	hangUp()
	reader.Close()
	awaitAsBefore()
}

func TestBulkAThousandConsumersThatNeverRead(t *testing.T) {
	t.Parallel()
	g := startWatched(t)
	awaitAsBefore := g.remember()
	hangUp := g.stall(1000, "GET queues/q/stream?lease_ms=3600000", "", "event: ready")
	for range 2 {
		g.Send(t, "queues/q", messageList(core.MaxBatch, `{"body": %d}`))
	}
	g.AwaitCounts(t, "queues/q", core.Counts{Ready: 1000, Leased: 1000})
	g.wantOthersServed()
	if got := g.Receive(t, "queues/q", `{"max": 1000}`); len(got) != 1000 {
		t.Errorf("a consumer that reads got %d of the 1,000 messages beyond the others' prefetch", len(got))
	}
	if heap := g.heapMiB(); heap > 50 {
		t.Errorf("1,000 streams hold %d MiB", heap)
	} else {
		t.Logf("they hold %d MiB", heap)
	}
	hangUp()
	awaitAsBefore()
}

func TestBulkTenThousandClientsThatConnectAndDrop(t *testing.T) {
	t.Parallel()
	g := startWatched(t)
	g.Put(t, "queues/busy", `{"max_deliveries": 0, "lease_ms": 100}`)
	g.Send(t, "queues/busy", messageList(20, `{"body": %d}`))
	g.Stream(t, "topics/t/stream").Close()
	awaitAsBefore, heap := g.remember(), g.heapMiB()

	kinds := [][3]string{
		{"GET topics/t/stream", "", "event: ready"},
		{"GET topics/t/stream?selector=n=%d", "", ""},
		{"GET queues/q/stream", "", "event: ready"},
		{"GET queues/q/stream?ack_mode=dups_ok&selector=n=%d", "", ""},
		{"GET queues/busy/stream", "", "event: ready"},
		{"POST queues/q/receive", `{"wait_ms": 60000}`, ""},
		{"POST queues/busy/receive", `{"wait_ms": 60000}`, ""},
	}
	var clients errgroup.Group
	clients.SetLimit(32)
	for i := range 10_000 {
		clients.Go(func() error {
			kind := kinds[i%len(kinds)]
			conn, err := g.ask(strings.Replace(kind[0], "%d", strconv.Itoa(i), 1), kind[1], kind[2])
			if err != nil {
				return err
			}
			if i%4 != 0 { // a reset, which also spares the machine's ports
				_ = conn.SetLinger(0)
			}
			return conn.Close()
		})
		if i%1000 == 0 {
			g.wantOthersServed()
		}
	}
	if err := clients.Wait(); err != nil {
		t.Fatal(err)
	}
	awaitAsBefore()
	if after := g.heapMiB(); after > heap+10 {
		t.Errorf("the heap grew from %d to %d MiB", heap, after)
	}
	g.AwaitCounts(t, "queues/busy", core.Counts{Ready: 20})
	g.SendText(t, "queues/q", "for the living")
	if m := g.Take(t, "queues/q"); m.DeliveryCount != 1 {
		t.Errorf("a client that had gone was given %+v", m)
	}
}
