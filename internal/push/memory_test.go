package push_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// Escaped, this is 12 MiB, which is more than the kernel takes from a blocked write.
var largeText = strings.Repeat("\x01", 2<<20)

// startWithRoomForOne has a budget for responses that holds one largeText.
func startWithRoomForOne(t *testing.T) *apitest.Gateway {
	t.Helper()
	g := apitest.Start(t, pgtest.Database(t), allowLoopback, func(c *gateway.Config) { c.RequestMemory = 3 << 20 })
	g.Put(t, queue, `{"max_deliveries": 1}`)
	return g
}

func TestAServiceThatIsSlowToRespondHoldsNoMemory(t *testing.T) {
	t.Parallel()
	g, s := startWithRoomForOne(t), startService(t)
	g.Put(t, queue, `{"max_deliveries": 0}`) // on a busy machine, the service may be rightly cut off for reading slowly
	s.subscribe(g.Client, queue, `, "concurrency": 2, "timeout_ms": 60000`)
	var calls []*call
	for range 2 {
		g.Post(t, queue+"/messages", largeText, "Content-Type", "text/plain")
		calls = append(calls, s.next())
	}
	for _, c := range calls {
		if c.Text() != largeText {
			t.Errorf("got a text of %d bytes", len(c.Text()))
		}
		c.answer <- func(http.ResponseWriter, *http.Request) {}
	}
	g.AwaitCounts(t, queue, core.Counts{})
}

func TestAServiceThatStopsReadingIsCutOffWhenItsMemoryIsNeeded(t *testing.T) {
	t.Parallel()
	g, called := startWithRoomForOne(t), make(chan struct{}, 1)
	deaf := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		called <- struct{}{}
		<-t.Context().Done()
	}))
	t.Cleanup(deaf.Close)
	g.Put(t, queue+"/push", fmt.Sprintf(`{"url": %q, "timeout_ms": 60000}`, deaf.URL))
	g.Post(t, queue+"/messages", largeText, "Content-Type", "text/plain")
	<-called

	g.Browse(t, queue, "state=leased")
	g.AwaitCounts(t, queue, core.Counts{Dead: 1})
	if got := g.Browse(t, queue, "state=dead")[0].LastError; !strings.Contains(got, "stopped reading") {
		t.Errorf("the delivery failed with %q", got)
	}
}
