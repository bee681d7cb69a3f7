package push_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestACallIsSignedAndItsIDSurvivesRetries(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t, `{"backoff": {"min_ms": 1, "max_ms": 1}}`)
	s := startService(t)
	s.subscribe(a.Client, queue, `, "headers": {"Authorization": "Bearer hush-hush"}`)
	b.Send(t, queue, `{"body": "one", "type": "x\r\nForged: 1", "properties": {"Forged": "1"}}`)

	first := s.expect("one", 1)
	if h := first.header; h.Get("Authorization") != "Bearer hush-hush" || h.Get("Content-Type") != "application/json" || h["Forged"] != nil || h["Idempotency-Key"] != nil {
		t.Errorf("the headers are %v", h)
	}
	first.reply(http.StatusInternalServerError, "I was sent hush-hush")
	second := s.expect("one", 2)
	if first.header.Get("Webhook-Id") != second.header.Get("Webhook-Id") {
		t.Errorf("webhook-id changed: %v, then %v", first.header, second.header)
	}
	second.ok()
	a.AwaitCounts(t, queue, core.Counts{})

	awaitPush(t, b.Client, "the last error", func(p core.Push) bool { return strings.Contains(p.LastError, "500") })
	shown := fmt.Sprint(b.Get(t, queue+"/push"), b.Get(t, queue), b.Get(t, "messages/"+first.ID), b.Put(t, queue+"/push", nil), a.Logs(), b.Logs())
	if strings.Contains(shown, "hush-hush") || strings.Contains(shown, strings.TrimPrefix(s.secret, "whsec_")) {
		t.Errorf("a secret shows in %s", shown)
	}
}

func TestSubscriptionsPushOneMessageUnderTwoIDs(t *testing.T) {
	t.Parallel()
	a, _ := twoGateways(t, nil)
	a.Put(t, "topics/t", nil)
	one, two := startService(t), startService(t)
	for source, s := range map[string]*service{"topics/t/subscriptions/one": one, "topics/t/subscriptions/two": two} {
		a.Put(t, source, nil)
		s.subscribe(a.Client, source, "")
	}
	a.SendText(t, "topics/t", "news")
	if id := one.expect("news", 1).header.Get("Webhook-Id"); id == two.expect("news", 1).header.Get("Webhook-Id") {
		t.Errorf("both have the id %s", id)
	}
}

func TestTheAnswerIsTheReply(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t, nil)
	a.Put(t, "queues/answers", nil)
	s := startService(t)
	s.subscribe(a.Client, queue, "")

	b.Send(t, queue, `{"body": "price?", "reply_to": "queues/answers", "correlation_id": "c-17"}`)
	s.next().reply(http.StatusOK, `{"price": 9.0}`, "Content-Type", "application/json", "Postern-Properties", `{"shop": "north"}`)
	got := string(b.Post(t, "queues/answers/receive", `{"wait_ms": 60000, "selector": "shop = 'north'"}`).Body)
	if !strings.Contains(got, `"body":{"price":9.0}`) || !strings.Contains(got, `"correlation_id":"c-17"`) {
		t.Errorf("the reply is %s", got)
	}
	if counts := b.Counts(t, queue); counts != (core.Counts{}) {
		t.Errorf("the reply came before the ack: %+v", counts)
	}

	sent := b.Send(t, queue, `{"body": "again?", "reply_to": "queues/answers"}`)
	s.next().reply(http.StatusOK, "ten", "Content-Type", "text/plain")
	if reply := b.Take(t, "queues/answers"); reply.Text() != "ten" || reply.CorrelationID != sent[0].ID {
		t.Errorf("the reply to %s is %+v", sent[0].ID, reply)
	}

	b.Send(t, queue, `{"body": "no response", "reply_to": "queues/answers"}`)
	s.next().ok()
	b.AwaitCounts(t, queue, core.Counts{})
	if counts := b.Counts(t, "queues/answers"); counts.Ready != 0 {
		t.Errorf("an empty response was sent on: %+v", counts)
	}
}

func endless(w http.ResponseWriter, _ *http.Request) {
	for chunk := make([]byte, 64<<10); ; {
		if _, err := w.Write(chunk); err != nil {
			return
		}
	}
}

func TestFailuresNameTheirCause(t *testing.T) {
	t.Parallel()
	g := apitest.Start(t, pgtest.Database(t), allowLoopback)
	g.Put(t, "queues/answers", nil)
	for name, test := range map[string]struct {
		replyTo, settings, want string
		answer                  func(*call)
	}{
		"status":     {want: "404 Not Found", answer: func(c *call) { c.reply(http.StatusNotFound, "") }},
		"redirect":   {want: "not followed", answer: func(c *call) { c.reply(http.StatusTemporaryRedirect, "", "Location", "/elsewhere") }},
		"timeout":    {want: "timeout_ms", settings: `, "timeout_ms": 1000`, answer: func(*call) {}},
		"hang-up":    {want: "hung up", answer: func(c *call) { c.answer <- func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) } }},
		"endless":    {want: "8 MiB", replyTo: "queues/answers", answer: func(c *call) { c.answer <- endless }},
		"json":       {want: "cannot be a reply", replyTo: "queues/answers", answer: func(c *call) { c.reply(http.StatusOK, "{", "Content-Type", "application/json") }},
		"properties": {want: "JMSXUserID", replyTo: "queues/answers", answer: func(c *call) { c.reply(http.StatusOK, "x", "Postern-Properties", `{"JMSXUserID": "root"}`) }},
		"reply_to":   {want: "no queue queues/typo", replyTo: "queues/typo", answer: func(c *call) { c.reply(http.StatusOK, "x") }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, s := "queues/"+name, startService(t)
			g.Put(t, source, `{"max_deliveries": 1}`)
			s.subscribe(g.Client, source, test.settings)
			g.Send(t, source, fmt.Sprintf(`{"reply_to": %q}`, test.replyTo))
			test.answer(s.next())
			g.AwaitCounts(t, source, core.Counts{Dead: 1})
			if got := g.Browse(t, source, "state=dead")[0].LastError; !strings.Contains(got, test.want) {
				t.Errorf("want %q in %q", test.want, got)
			}
			if got := g.Counts(t, "queues/answers"); got != (core.Counts{}) {
				t.Errorf("a reply was sent: %+v", got)
			}
			s.expectNoMore()
		})
	}
}

func TestAnEndlessAnswerAcksIfNoReplyIsDue(t *testing.T) {
	t.Parallel()
	a, _ := twoGateways(t, nil)
	s := startService(t)
	s.subscribe(a.Client, queue, `, "timeout_ms": 3600000`)
	a.SendText(t, queue, "one")
	s.next().answer <- endless
	a.AwaitCounts(t, queue, core.Counts{})
}

func TestGonePausesUntilTheNextPut(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t, `{"max_deliveries": 1}`)
	s := startService(t)
	s.subscribe(a.Client, queue, `, "concurrency": 1`)
	a.SendText(t, queue, "one", "two")
	s.expect("one", 1).reply(http.StatusGone, "")
	if p := awaitState(t, b.Client, core.PushPaused); !strings.Contains(p.LastError, "410") {
		t.Errorf("the push is %+v", p)
	}
	b.AwaitCounts(t, queue, core.Counts{Ready: 2})
	s.expectNoMore()

	b.Put(t, queue+"/push", nil).Want(t, http.StatusOK)
	s.expect("one", 1).ok()
	s.expect("two", 1).ok()
	b.AwaitCounts(t, queue, core.Counts{})
}

func TestAServiceThatIsDownUsesUpNoDeliveries(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t, `{"max_deliveries": 1}`)
	address := fmt.Sprintf("127.0.0.1:%d", pgtest.FreePort(t))
	s := startServiceAt(t, address)
	s.subscribe(a.Client, queue, `, "concurrency": 4`)
	a.SendText(t, queue, "leaves a kept connection")
	s.next().ok()
	a.AwaitCounts(t, queue, core.Counts{})
	s.Close()

	a.SendText(t, queue, strings.Fields("a b c d e f g h")...)
	first := awaitState(t, b.Client, core.PushUnreachable)
	later := awaitPush(t, b.Client, "another try", func(p core.Push) bool { return p.RetryAt.After(first.RetryAt) })
	if later.LastErrorAt.Before(first.RetryAt) || !strings.Contains(later.LastError, "refused") {
		t.Errorf("first %+v, and then %+v", first, later)
	}

	back := startServiceAt(t, address)
	back.secret = s.secret
	back.next().ok()
	// Four at once show that the whole concurrency is back.
	for _, c := range []*call{back.next(), back.next(), back.next(), back.next()} {
		c.ok()
	}
	for range 3 {
		back.next().ok()
	}
	b.AwaitCounts(t, queue, core.Counts{})
	awaitState(t, b.Client, core.PushActive)
}

func TestLoopbackIsRefusedUnlessAllowed(t *testing.T) {
	t.Parallel()
	g, s := apitest.Start(t, pgtest.Database(t)), startService(t)
	g.Put(t, queue, `{"max_deliveries": 1}`)
	g.SendText(t, queue, "one")
	for _, url := range []string{s.URL, strings.Replace(s.URL, "127.0.0.1", "[::ffff:127.0.0.1]", 1)} {
		g.Put(t, queue+"/push", map[string]string{"url": url + "/?token=hush-hush"})
		if p := awaitState(t, g.Client, core.PushUnreachable); !strings.Contains(p.LastError, "--push-allow 127.0.0.1/32") {
			t.Errorf("the push is %+v", p)
		}
	}
	g.AwaitCounts(t, queue, core.Counts{Ready: 1})
	s.expectNoMore()
	g.Do(t, http.MethodDelete, queue+"/push", nil).Want(t, http.StatusNoContent)
	g.Stop()
	if log := g.Logs(); strings.Contains(log, "hush-hush") || strings.Count(log, "push is now") != strings.Count(log, `"push is now unreachable" source=`+queue) {
		t.Error("the log should tell only that the push became unreachable, and not its URL")
	}
}

func TestMessagesCannotForgeHeaders(t *testing.T) {
	t.Parallel()
	g, s := apitest.Start(t, pgtest.Database(t), allowLoopback), startService(t)
	g.Put(t, queue, nil)
	s.subscribe(g.Client, queue, "")
	const forged = "forged\r\nX-Forged: 1\r\n\r\nPOST /forged HTTP/1.1\r\n"
	g.Post(t, queue+"/send", map[string]any{"messages": []any{map[string]any{
		"body": forged, "type": forged, "correlation_id": forged, "content_type": forged, "group_id": forged, "dedup_id": forged,
		"properties": map[string]string{forged: forged, "X-Forged": "1", "traceparent": forged},
	}}}, "Traceparent", "forged", "X-Forged", "1")
	c := s.expect(forged, 1)
	if head := fmt.Sprint(c.header); strings.Contains(strings.ToLower(head), "forged") || c.Type != forged || c.ContentType != forged {
		t.Errorf("the call has the headers %s and the body %s", head, c.body)
	}
	c.ok()
	g.AwaitCounts(t, queue, core.Counts{})
	s.expectNoMore()
}
