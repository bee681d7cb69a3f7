package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

type selectorCase struct {
	Selector, Expect string
	Message          json.RawMessage
}

func TestBulkEverySelectorCaseFourWays(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../selectors/testdata/cases.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var cases []selectorCase
	for line := range strings.Lines(string(text)) {
		cases = append(cases, apitest.Decode[selectorCase](t, []byte(line)))
	}
	if len(cases) != 587 {
		t.Fatalf("found %d cases", len(cases))
	}
	g := apitest.Start(t, pgtest.Database(t))
	for part := range slices.Chunk(cases, 150) {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			queue, topic := "queues/"+strings.ReplaceAll(t.Name(), "/#", "-"), "topics/"+strings.ReplaceAll(t.Name(), "/#", "-")
			g.Put(t, queue, nil)
			g.Put(t, topic, nil)
			for _, c := range part {
				c.run(t, g, queue, topic)
			}
		})
	}
}

func (c selectorCase) run(t *testing.T, g *apitest.Gateway, queue, topic string) {
	selector := map[string]any{"selector": c.Selector}
	check := map[string]any{"selector": c.Selector, "message": c.Message}
	subscription, live := topic+"/subscriptions/s", topic+"/stream?selector="+url.QueryEscape(c.Selector)
	if c.Expect == "invalid" {
		for _, r := range []*apitest.Response{
			g.Do(t, http.MethodPost, "selectors/check", check), g.Do(t, http.MethodPost, queue+"/receive", selector),
			g.Do(t, http.MethodPut, subscription, selector), g.Do(t, http.MethodGet, live, nil),
		} {
			if r.Problem(t, http.StatusUnprocessableEntity, core.InvalidSelector).Position < 1 {
				t.Errorf("%q has no position: %v", c.Selector, r)
			}
		}
		return
	}
	matched := map[string]bool{"check": apitest.Decode[struct{ Matches bool }](t, g.Post(t, "selectors/check", check).Body).Matches}

	g.Send(t, queue, string(c.Message))
	selector["ack_mode"] = "at_most_once"
	if matched["receive"] = len(g.Receive(t, queue, selector)) == 1; !matched["receive"] {
		if rest := g.Receive(t, queue, `{"ack_mode":"at_most_once"}`); len(rest) != 1 || rest[0].DeliveryCount != 1 {
			t.Fatalf("%q did not leave the message untouched: %+v", c.Selector, rest)
		}
	}

	g.Put(t, subscription, map[string]any{"selector": c.Selector})
	stream := g.Stream(t, live)
	defer stream.Close()
	start := stream.LastID
	g.Send(t, topic, string(c.Message))
	matched["subscription"] = len(g.Receive(t, subscription, `{"ack_mode":"at_most_once"}`)) == 1
	if c.Expect == "match" {
		matched["live"] = stream.Message(t).ID != ""
	} else {
		// Silence proves nothing, so resume with a selector that also takes a marker.
		g.Delete(t, subscription)
		marker := g.Send(t, topic, `{"properties":{"marker":true}}`)[0]
		resumed := g.Stream(t, topic+"/stream?selector="+url.QueryEscape("("+c.Selector+") OR marker"), "Last-Event-ID", start)
		defer resumed.Close()
		matched["live"] = resumed.Message(t).ID != marker.ID
	}
	for way, got := range matched {
		if got != (c.Expect == "match") {
			t.Errorf("through %s, %q on %s: want %s", way, c.Selector, c.Message, c.Expect)
		}
	}
}

func TestSelectorsReachBeyondAnyWindowAndKeepOrder(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	for range 6 { // more than the key index serves
		a.Post(t, "queues/q/send", `{"messages":[`+strings.Repeat(`{"properties":{"kind":"bulk"}},`, 999)+`{"body":"edge","properties":{"kind":"bulk","n":1}}]}`)
	}
	a.Send(t, "queues/q", `{"body":"last","correlation_id":"c","properties":{"kind":"bulk","n":2}}`,
		`{"body":"urgent","priority":9,"properties":{"kind":"bulk","n":3}}`)

	var ors, ins []string
	for n := range 5000 {
		ors, ins = append(ors, "n = "+strconv.Itoa(n+2)), append(ins, fmt.Sprintf("'v%d'", n))
	}
	for selector, want := range map[string][]string{
		"kind = 'bulk' AND JMSCorrelationID = 'c'": {"last"},
		"kind = 'bulk' AND n > 1":                  {"urgent", "last"},
		"n + 0 > 0":                                {"urgent", "edge", "edge", "edge", "edge", "edge", "edge", "last"},
		"kind = 'other'":                           nil,
		strings.Join(ors[:2000], " OR "):           {"urgent", "last"},
		"JMSCorrelationID IN (" + strings.Join(ins, ",") + ", 'c')": {"last"},
	} {
		for range 2 { // afresh, and from what the gateway remembers
			got := b.Receive(t, "queues/q", map[string]any{"selector": selector, "max": 100})
			for len(got) < len(want) {
				got = append(got, b.Receive(t, "queues/q", map[string]any{"selector": selector, "max": 100, "wait_ms": 60000})...)
			}
			wantBodiesInOrder(t, got, want...)
			if len(got) > 0 {
				a.Nack(t, `"release":true`, apitest.Receipts(got)...)
			}
		}
	}
}

func TestManyConsumersEachWaitForTheirOwnKey(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	a.Put(t, "queues/q", nil)
	var streams []*apitest.Stream
	for n := range 40 {
		streams = append(streams, a.Stream(t, "queues/q/stream?prefetch=9&selector="+url.QueryEscape(fmt.Sprintf("KEY = 'k%d'", n))))
	}
	for round := range 3 {
		for n := range streams {
			b.Send(t, "queues/q", `{"body":"unrelated"}`, fmt.Sprintf(`{"body":"%d %d","properties":{"KEY":"k%[2]d"}}`, round, n))
		}
		for n, stream := range streams {
			wantBodiesInOrder(t, stream.Messages(t, 1), fmt.Sprint(round, n))
		}
	}
	if counts := a.Counts(t, "queues/q"); counts != (core.Counts{Ready: 120, Leased: 120}) {
		t.Fatalf("counts are %+v", counts)
	}
}

func TestASelectorStepsOverARowThatATransactionHolds(t *testing.T) {
	t.Parallel()
	a, _, database := startTwins(t)
	a.Put(t, "queues/q", nil)
	a.Send(t, "queues/q", messageList(5, `{"body":"%d","type":"x"}`))
	holder := beginWith(t, database, `SELECT FROM postern_store.deliveries ORDER BY message_id LIMIT 4 FOR UPDATE`)
	wantBodiesInOrder(t, a.Receive(t, "queues/q", `{"selector":"JMSType = 'x'"}`), "4")
	choosy, plain := a.Stream(t, "queues/q/stream?selector=JMSType%3D'x'"), a.Stream(t, "queues/q/stream")
	endTransaction(t, holder, false) // which wakes nobody
	if got := []string{choosy.Message(t).Text(), plain.Message(t).Text()}; !slices.Contains(got, "0") {
		t.Fatalf("got %q", got)
	}
}

func TestChangingASubscriptionsSelectorKeepsItsBacklog(t *testing.T) {
	t.Parallel()
	a, b, _ := startTwins(t)
	const subscription = "topics/t/subscriptions/s"
	a.Put(t, "topics/t", nil)
	for _, selector := range []string{"region = 'eu'", "region IN ('us', 'asia') AND JMSXGroupID IS NULL", ""} {
		a.Put(t, subscription, map[string]any{"selector": selector})
		b.Send(t, "topics/t", `{"body":"eu","properties":{"region":"eu"}}`, `{"body":"us","properties":{"region":"us"}}`)
	}
	wantBodiesInOrder(t, a.Receive(t, subscription, `{"max":9}`), "eu", "us", "eu", "us")
}
