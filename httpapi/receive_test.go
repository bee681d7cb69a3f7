package httpapi_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

func TestReceiveAcksFirstUnlessItIsRefused(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.Put(t, "queues/q", `{"max_in_flight": 1}`)
	g.SendText(t, "queues/q", "one", "two")
	ack := `"ack": ["` + g.Take(t, "queues/q").Receipt + `", "nonsense"]`

	for _, bad := range []string{`"max": 0`, `"selector": "a =="`, `"ack_mode": "dups_ok"`, `"plugins": [{"name": "missing"}]`, `"consumer": "\u0000"`} {
		if r := g.Do(t, "POST", "queues/q/receive", "{"+ack+","+bad+"}"); r.Status/100 != 4 {
			t.Errorf("%s, for %s", r, bad)
		}
	}
	g.Do(t, "POST", "queues/typo/receive", "{"+ack+"}").Want(t, http.StatusNotFound)

	batch := apitest.Decode[apitest.Batch](t, g.Post(t, "queues/q/receive", "{"+ack+"}").Body)
	equal(t, "next", fmt.Sprint(apitest.Texts(batch.Messages)), "[two]")
	equal(t, "ack_failed", fmt.Sprint(batch.AckFailed), "[{nonsense lease_lost}]")
}

func TestSettling(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.SendText(t, "queues/q", "one")
	m := g.Take(t, "queues/q")
	equal(t, "extend", g.Settle(t, "extend", `"lease_ms": 3600000`, m.Receipt).Settled, 1)
	if leased := g.Browse(t, "queues/q", "state=leased")[0]; leased.LeaseExpiresAt.Sub(m.LeaseExpiresAt).Minutes() < 59 || leased.Receipt != "" {
		t.Errorf("browsed %+v", leased)
	}
	g.Nack(t, `"release": true`, m.Receipt)
	m = g.Take(t, "queues/q")
	equal(t, "deliveries after a release", m.DeliveryCount, 1)
	g.Nack(t, `"delay_ms": 0`, m.Receipt)
	m = g.Take(t, "queues/q")
	equal(t, "redelivered", m.Redelivered, true)
	g.Nack(t, "\"dead_letter\": true, \"reason\": \"cut \\u0000 \\ud83d \xff\"", m.Receipt)
	equal(t, "reason", g.Browse(t, "queues/q", "state=dead")[0].LastError, "cut \uFFFD \uFFFD \uFFFD")

	g.SendText(t, "queues/q", "two")
	receipt := g.Take(t, "queues/q").Receipt
	g.Ack(t, receipt)
	equal(t, "a second ack", fmt.Sprint(g.Settle(t, "ack", "", receipt, `"`)), `{0 [{`+receipt+` gone} {" lease_lost}]}`)
	g.Ack(t)
}

func TestBatchOfAClientThatHangsUpIsReleased(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.Inspect = nil
	g.Put(t, "queues/q", `{"lease_ms": 3600000}`)
	// More than the sockets' buffers hold, so that the write is still under way.
	for range 3 {
		g.Post(t, "queues/q/messages", strings.Repeat("x", 6<<20), "Content-Type", "application/octet-stream")
	}
	const request = `{"max": 3}`
	conn := dial(t, g, "POST /v1/queues/q/receive", len(request), request)
	equal(t, "status", statusOf(t, conn), http.StatusOK)
	_ = conn.Close()
	g.AwaitCounts(t, "queues/q", core.Counts{Ready: 3})
	equal(t, "deliveries", g.Take(t, "queues/q").DeliveryCount, 1)
}
