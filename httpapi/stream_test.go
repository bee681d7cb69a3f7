package httpapi_test

import (
	"encoding/json"
	"net/http"
	"net/url"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// expect reads an event, and holds it to the document.
func expect(t *testing.T, s *apitest.Stream, name string) apitest.Event {
	t.Helper()
	event := s.Expect(t, name)
	if name == "" {
		name = "message"
	}
	fields := map[string]any{"event": name, "data": json.RawMessage(event.Data)}
	if event.ID != "" {
		fields["id"] = event.ID
	}
	if err := validate(schemaRef+"StreamEvent", must(json.Marshal(fields))); err != nil {
		t.Error(err)
	}
	return event
}

func TestMessagesCannotForgeEvents(t *testing.T) {
	t.Parallel()
	g := start(t)
	live := g.Stream(t, "topics/t/stream")
	const forged = "x\n\nevent: closing\r\nid: 1\rretry: 7\ndata: {}\n\n"
	g.Post(t, "topics/t/send", map[string]any{"messages": []any{map[string]any{
		"body": forged, "type": forged, "correlation_id": forged, "content_type": forged, "properties": map[string]string{forged: forged},
	}}})
	g.Post(t, "topics/t/messages", "[\n\n1,\r\n\r\n2\r]")

	for _, s := range []*apitest.Stream{live, g.Stream(t, "topics/t/subscriptions/s/stream?prefetch=2")} {
		m := apitest.Decode[apitest.Message](t, expect(t, s, "").Data)
		equal(t, "fields", m.Text()+m.Type+m.CorrelationID+m.ContentType, forged+forged+forged+forged)
		equal(t, "JSON with line breaks", s.Message(t).Text(), "[1,2]")
		equal(t, "retry", s.RetryMillis, 1000)
	}
}

func TestStreamOpensAtOnceAndClosesOnDrain(t *testing.T) {
	t.Parallel()
	g := start(t)
	streams := []*apitest.Stream{g.Open(t, "queues/q/stream"), g.Open(t, "topics/t/stream")}
	for _, s := range streams {
		expect(t, s, "ready")
		equal(t, "headers", s.Header.Get("Content-Type")+"|"+s.Header.Get("Cache-Control")+"|"+s.Header.Get("X-Accel-Buffering"),
			"text/event-stream|no-store, no-transform|no")
	}
	g.Broker.Drain()
	g.Live.Drain()
	for _, s := range streams {
		expect(t, s, "closing")
		s.End(t)
	}

	late := g.Open(t, "queues/q/stream")
	equal(t, "code", apitest.Decode[apitest.Problem](t, expect(t, late, "problem").Data).Code, core.Unavailable)
	equal(t, "retry", late.RetryMillis, 1000)
	late.End(t)
}

func TestStreamOfADeletedSourceEndsWithAProblem(t *testing.T) {
	t.Parallel()
	g := start(t)
	s := g.Stream(t, "queues/q/stream")
	g.Delete(t, "queues/q")
	equal(t, "code", apitest.Decode[apitest.Problem](t, expect(t, s, "problem").Data).Code, core.NotFound)
	s.End(t)
}

func TestLastEventID(t *testing.T) {
	t.Parallel()
	g := start(t)
	live := g.Stream(t, "topics/t/stream")
	before := live.LastID
	g.SendText(t, "topics/t", "one", "two")
	live.Message(t)
	query := "topics/t/stream?last_event_id=" + url.QueryEscape(before)
	equal(t, "from the query", g.Stream(t, query).Message(t).Text(), "one")
	equal(t, "from the header", g.Stream(t, query, "Last-Event-ID", live.LastID).Message(t).Text(), "two")

	g.SendText(t, "queues/q", "acked by the reconnect")
	window := g.Stream(t, "queues/q/stream?ack_mode=dups_ok")
	window.Message(t)
	window.End(t)
	equal(t, "retry after a window", window.RetryMillis, 50)
	next := g.Stream(t, "queues/q/stream?ack_mode=dups_ok", "Last-Event-ID", window.LastID)
	equal(t, "retry after the reconnect", next.RetryMillis, 1000)
	g.AwaitCounts(t, "queues/q", core.Counts{})
}

func TestForeignLastEventIDStillOpensTheStream(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.Stream(t, "queues/q/stream?ack_mode=dups_ok", "Last-Event-ID", "42")
	expect(t, g.Stream(t, "topics/t/stream", "Last-Event-ID", "42"), "gap")
}

func TestHeadNeverConsumes(t *testing.T) {
	t.Parallel()
	g := start(t)
	g.SendText(t, "queues/q", "stays")
	for _, path := range []string{"queues/q/stream?ack_mode=at_most_once", "topics/t/stream"} {
		equal(t, path, g.Do(t, "HEAD", path, nil).Want(t, http.StatusOK).Header.Get("Content-Type"), "text/event-stream")
	}
	g.Do(t, "HEAD", "queues/typo/stream", nil).Want(t, http.StatusNotFound)
	g.Do(t, "HEAD", "queues/q/receive", nil).Want(t, http.StatusMethodNotAllowed)
	equal(t, "counts", g.Counts(t, "queues/q"), core.Counts{Ready: 1})
}

func TestWhileTheDatabaseIsAway(t *testing.T) {
	t.Parallel()
	cluster := pgtest.NewCluster(t, map[string]string{"fsync": "off"})
	g := apitest.Start(t, cluster.Database(t))
	g.Inspect = conforms
	g.Get(t, "/readyz")
	cluster.Stop(t)

	g.Get(t, "/healthz")
	g.Do(t, "GET", "/readyz", nil).Problem(t, 503, core.Unavailable)
	if r := g.Do(t, "POST", "queues/q/messages", "1").Want(t, 503); r.Header.Get("Retry-After") == "" {
		t.Errorf("%s: Retry-After is missing", r)
	}
	s := g.Open(t, "queues/q/stream")
	equal(t, "status", apitest.Decode[apitest.Problem](t, expect(t, s, "problem").Data).Status, 503)
	equal(t, "retry", s.RetryMillis, 1000)
	s.End(t)
}
