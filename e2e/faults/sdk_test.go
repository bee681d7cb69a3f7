package faults

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/postern/postern/internal/testkit/apitest"
	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

// startSDK gives one connection of the Go SDK senders that overlap, so that it
// merges their calls, and two listeners. They send about rate messages a second.
func (w *workload) startSDK(rate int) {
	config := postern.Config{
		Timeout: 2 * time.Second, RetryFor: 5 * time.Second, Log: slog.New(slog.DiscardHandler),
		// A transport of our own would limit merging, so this hook counts the requests.
		HTTPClient: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16, Proxy: func(r *http.Request) (*url.URL, error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			if strings.HasSuffix(r.URL.Path, "/send") {
				w.history.sdkRequests++
			}
			return nil, nil
		}}},
	}
	for _, g := range w.gateways {
		config.URLs = append(config.URLs, g.URL)
	}
	conn, err := postern.Connect(config)
	if err != nil {
		w.t.Fatal(err)
	}
	const senders = 32
	period := senders * time.Second / time.Duration(rate)
	for range senders {
		random := w.newRandom()
		w.senders.Go(func() {
			// They all wake together.
			for w.rest(time.Until(time.Now().Add(period).Truncate(period))) && !w.finishing.Load() {
				w.sendThroughSDK(conn, random)
			}
		})
	}
	s := sourceAt(merged)
	for range 2 {
		w.consumers.Go(func() {
			if err := conn.Listen(w.ctx, s.path, postern.ListenOptions{}, w.handlerOf(s)); err != nil {
				w.surprise("the SDK's listener ended: %v", err)
			}
		})
	}
}

// sendThroughSDK makes one call. Some have a bad message, and some are cancelled.
func (w *workload) sendThroughSDK(conn *postern.Connection, random *rand.Rand) {
	d, c := w.newDraft(), content{priority: 4, size: random.IntN(200), dedup: random.IntN(10) == 0}
	for range pick(random, []int{1, 1, 1, 3}) {
		d.add(merged, c)
	}
	bad := random.IntN(200) == 0
	if bad {
		d.add(merged, content{priority: 10})
	}
	var messages []postern.Message
	for _, m := range d.sends[0].Messages {
		messages = append(messages, postern.Message{Body: m.Body, Priority: &m.Priority, DedupID: m.DedupID})
	}
	patience := time.Hour
	if random.IntN(20) == 0 {
		patience = between(random, 0, 20*time.Millisecond)
	}
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	results, err := conn.Send(ctx, merged, messages...)

	known := unknown
	switch code := postern.CodeOf(err); {
	case err == nil:
		known = confirmed
	case code == api.CodeUnavailable, code == api.CodeInvalid && bad:
		known = refused
	case code != api.CodeOutcomeUnknown:
		w.surprise("the SDK's send of message %d failed: %v", d.call.messages[0].key, err)
	}
	var sent []apitest.Sent
	for _, result := range results {
		sent = append(sent, apitest.Sent{ID: result.ID})
	}
	w.record(d, known, sent)
}

// handlerOf fails the first deliveries of a few messages. It cannot know which
// gateway gave a message, or whether its ack was confirmed.
func (w *workload) handlerOf(s *source) postern.Handler {
	c := &consumer{workload: w, gateway: w.gateways[0], source: s}
	return func(_ context.Context, received *postern.Received) error {
		var m apitest.Message
		if text, err := json.Marshal(received); err != nil || json.Unmarshal(text, &m) != nil {
			w.surprise("the SDK gave %+v", received)
		}
		h := c.take(m)
		if h.key%500 >= 3 || m.Redelivered {
			h.ack = unknown
			return nil
		}
		h.nackedAt = time.Now().Truncate(time.Microsecond)
		failure := errors.New("it failed")
		return []error{failure, postern.DeadLetter(failure), postern.RetryAfter(50*time.Millisecond, failure)}[h.key%500]
	}
}
