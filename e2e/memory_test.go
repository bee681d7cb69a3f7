package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

// peakMiB is all the memory that the process has ever asked the system for.
func (w *watchedGateway) peakMiB() int { return w.metric("go_memstats_sys_bytes") >> 20 }

// sendLarge sends a text of so many bytes, which is mostly padding after its label, and returns its id.
func sendLarge(t *testing.T, g *apitest.Client, destination string, label, bytes int) string {
	t.Helper()
	response := g.Post(t, destination+"/messages", fmt.Sprintf("%-10d", label)+strings.Repeat("x", bytes-10), "Content-Type", "text/plain")
	return apitest.Decode[apitest.Sent](t, response.Body).ID
}

func wantLarge(t *testing.T, m apitest.Message, label, bytes int) {
	t.Helper()
	if text := m.Text(); len(text) != bytes || !strings.HasPrefix(text, fmt.Sprintf("%-10d", label)) {
		t.Fatalf("got %d bytes that begin %.10q, want message %d of %d bytes", len(text), text, label, bytes)
	}
}

func TestBulkStalledReadersOfLargeBodiesStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	const readers = 67
	for name, request := range map[string]string{
		"receive": "POST {subscription}/receive",
		"stream":  "GET {subscription}/stream",
		"browse":  "GET {subscription}/messages",
		"message": "GET messages/{id}",
		"resume":  "GET topics/t/stream?last_event_id={event}",
	} {
		t.Run(name, func(t *testing.T) {
			g := startWatched(t, "--request-memory", "64MiB")
			sender := apitest.Start(t, g.database) // so that the watched gateway has no cached copy to share
			subscription := func(i int) string { return fmt.Sprint("topics/t/subscriptions/s", i) }
			for i := range readers + 1 {
				sender.Put(t, subscription(i), nil)
			}
			before := sender.Stream(t, "topics/t/stream")
			before.Close()
			id := sendLarge(t, sender.Client, "topics/t", 0, core.MaxBodyBytes)
			requestOf := func(i int) string {
				return strings.NewReplacer("{subscription}", subscription(i), "{id}", id, "{event}", url.QueryEscape(before.LastID)).Replace(request)
			}
			for i := range readers {
				g.stall(1, requestOf(i), "", "")
			}
			g.wantOthersServed()

			start := time.Now()
			switch method, path, _ := strings.Cut(requestOf(readers), " "); name {
			case "stream", "resume":
				wantLarge(t, g.Stream(t, path).Message(t), 0, core.MaxBodyBytes)
			default:
				if got := len(g.Do(t, method, path, nil).Want(t, http.StatusOK).Body); got < core.MaxBodyBytes {
					t.Errorf("a client that reads got only %d bytes", got)
				}
			}
			peak := g.peakMiB()
			t.Logf("a client that reads was served in %v, and the gateway took %d MiB", time.Since(start), peak)
			if peak > 450 { // one copy for each would be 536 MiB
				t.Errorf("%d stalled readers took the gateway to %d MiB", readers, peak)
			}
		})
	}
}

func TestBulkLiveTopicsShareOneTotal(t *testing.T) {
	t.Parallel()
	const topics, messages, size = 8, 24, 1 << 20
	g := startWatched(t, "--request-memory", "64MiB")
	sender := apitest.Start(t, g.database)
	var stalled, reading [topics]*apitest.Stream
	start := time.Now()
	for i := range topics {
		topic := fmt.Sprint("topics/t", i)
		g.Put(t, topic, nil)
		stalled[i], reading[i] = g.Stream(t, topic+"/stream"), g.Stream(t, topic+"/stream?selector=last")
		for n := range messages {
			sendLarge(t, sender.Client, topic, n, size)
		}
		sender.Send(t, topic, `{"properties": {"last": true}}`)
	}
	for _, listener := range reading {
		listener.Message(t)
	}
	heap := g.heapMiB()
	if t.Logf("they keep %d MiB", heap); heap > 90 {
		t.Errorf("%d topics with a stalled listener each keep %d MiB", topics, heap)
	}

	// What a feed has given up, its listener reads from the database.
	for n := range messages {
		event, err := stalled[0].Read()
		if err != nil || event.Name != "" {
			// On a slow machine, the listener is rightly cut off for the age of its events.
			if time.Since(start) < 9*time.Second {
				t.Errorf("got the event %q %.200s and the error %v, want message %d", event.Name, event.Data, err, n)
			}
			return
		}
		wantLarge(t, apitest.Decode[apitest.Message](t, event.Data), n, size)
	}
}

func TestBulkALiveTopicKeepsNothingThatEveryListenerHasRead(t *testing.T) {
	t.Parallel()
	g := startWatched(t)
	sender := apitest.Start(t, g.database)
	listener := g.Stream(t, "topics/t/stream")
	for n := range 30 {
		sendLarge(t, sender.Client, "topics/t", n, 1<<20)
		wantLarge(t, listener.Message(t), n, 1<<20)
	}
	if heap := g.heapMiB(); heap > 15 {
		t.Errorf("the topic keeps %d MiB", heap)
	}
}

func TestRepliesThatAreTogetherLargerThanTheBudgetAllArrive(t *testing.T) {
	t.Parallel()
	g := startWatched(t, "--request-memory", "1MiB")
	sizes := []int{100, 2 << 20, 2 << 20}
	responses := make(chan *apitest.Response, 1)
	go func() {
		response, err := g.Try(t.Context(), "POST", "queues/q/request", `{"messages": [{"body": "ask"}], "replies": 3, "wait_ms": 60000}`)
		if err != nil {
			t.Error(err)
		}
		responses <- response
	}()
	replyTo := g.Take(t, "queues/q").ReplyTo
	for n, size := range sizes {
		sendLarge(t, g.Client, replyTo, n, size)
	}
	response := <-responses
	if response == nil {
		return
	}
	replies := apitest.Decode[struct{ Messages []apitest.Message }](t, response.OK(t).Body).Messages
	if len(replies) != len(sizes) {
		t.Fatalf("got %d replies", len(replies))
	}
	for n, size := range sizes {
		wantLarge(t, replies[n], n, size)
	}
}
