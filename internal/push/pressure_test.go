package push_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

// pushTo starts a service that decides one call at a time, and returns how many it has had.
func pushTo(t *testing.T, g *apitest.Gateway, respond func(w http.ResponseWriter, r *http.Request)) (calls func() int) {
	var mu sync.Mutex
	count := 0
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		count++
		respond(w, r)
	}))
	t.Cleanup(service.Close)
	g.Put(t, queue+"/push", map[string]string{"url": service.URL, "format": "raw"})
	return func() int {
		mu.Lock()
		defer mu.Unlock()
		return count
	}
}

func sendMany(t *testing.T, g *apitest.Gateway, count int, message string) {
	g.Send(t, queue, slices.Repeat([]string{message}, count)...)
}

func TestAThrottledServiceGetsEverythingInFewCalls(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t, `{"max_deliveries": 1}`)
	sendMany(t, b, 200, `{}`)
	var second time.Time
	taken := 0
	calls := pushTo(t, a, func(w http.ResponseWriter, _ *http.Request) {
		if time.Since(second) >= time.Second {
			second, taken = time.Now(), 0
		}
		if taken++; taken > 50 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	a.AwaitCounts(t, queue, core.Counts{})
	if calls() > 300 {
		t.Errorf("200 messages took %d calls", calls())
	}
}

func TestA429PausesTheWholePushAndSuccessesSpeedItUp(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t, `{"max_deliveries": 1}`)
	s := startService(t)
	s.subscribe(a.Client, queue, `, "concurrency": 4`)
	a.SendText(t, queue, "one")
	s.expect("one", 1).reply(http.StatusTooManyRequests, "", "Retry-After", "3600")
	p := awaitPush(t, b.Client, "the pause", func(p core.Push) bool { return p.SlowedTo == 2 })
	if time.Until(p.RetryAt) < 50*time.Minute || !strings.Contains(p.LastError, "429") {
		t.Fatalf("the push is %+v", p)
	}
	a.SendText(t, queue, "two")
	b.AwaitCounts(t, queue, core.Counts{Ready: 2})
	s.expectNoMore()

	b.Put(t, queue+"/push", `{"concurrency": 2}`)
	for _, c := range []*call{s.next(), s.next()} {
		c.reply(http.StatusTooManyRequests, "") // with no Retry-After, the pause is short
	}
	s.next().ok()
	s.next().ok()
	awaitPush(t, b.Client, "full speed", func(p core.Push) bool { return p.SlowedTo == 0 && p.RetryAt.IsZero() })
	b.AwaitCounts(t, queue, core.Counts{})
}

// A send has both gateways look for work, so the one that gets none is waiting when the message comes back.
func TestAPauseHoldsForTheOtherGatewayAtOnce(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusGone} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			a, b := twoGateways(t, `{"max_deliveries": 1}`)
			s := startService(t)
			s.subscribe(a.Client, queue, "")
			for range 8 {
				a.SendText(t, queue, "refused")
				s.expect("refused", 1).reply(status, "", "Retry-After", "3600")
				awaitPush(t, a.Client, "the pause", func(p core.Push) bool { return p.LastError != "" })
				b.SendText(t, queue, "later")
				apitest.Eventually(t, func() bool { return len(s.calls) > 0 || a.Counts(t, queue).Ready == 2 }, "both messages to wait")
				s.expectNoMore()
				a.Put(t, queue+"/push", nil)
				s.next().ok()
				s.next().ok()
				a.AwaitCounts(t, queue, core.Counts{})
			}
		})
	}
}

func TestAServiceThatIsDownBehindItsProxyGetsFewerCalls(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, 522} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			a, b := twoGateways(t, nil)
			sendMany(t, b, 200, `{}`)
			calls := pushTo(t, a, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
			first := awaitPush(t, b.Client, "a pause", func(p core.Push) bool { return p.SlowedTo == 1 && !p.RetryAt.IsZero() })
			awaitPush(t, b.Client, "a later one", func(p core.Push) bool { return p.RetryAt.Sub(first.RetryAt) > time.Second })
			if calls() > 100 {
				t.Errorf("it got %d calls", calls())
			}
		})
	}
}

func TestMessagesThatAlwaysFailDoNotStarveTheRest(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusGatewayTimeout} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			a, b := twoGateways(t, `{"max_deliveries": 0, "backoff": {"min_ms": 200, "max_ms": 200}}`)
			sendMany(t, b, 2, `{"type": "bad"}`)
			var good atomic.Int32
			pushTo(t, a, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Postern-Type") == "bad" {
					w.WriteHeader(status)
				} else {
					good.Add(1)
				}
			})
			a.Put(t, queue+"/push", `{"concurrency": 1}`)
			awaitPush(t, b.Client, "a pause", func(p core.Push) bool { return !p.RetryAt.IsZero() })
			sendMany(t, b, 20, `{}`)
			apitest.Eventually(t, func() bool { return good.Load() == 20 }, "the good messages")
		})
	}
}

func TestAMessageThatIsSetAsideComesBackUncounted(t *testing.T) {
	t.Parallel()
	a, _ := twoGateways(t, `{"max_deliveries": 1}`)
	s := startService(t)
	s.subscribe(a.Client, queue, `, "concurrency": 1`)
	a.SendText(t, queue, "one")
	for a.Counts(t, queue).Scheduled == 0 {
		s.expect("one", 1).reply(http.StatusTooManyRequests, "")
		apitest.Eventually(t, func() bool { return a.Counts(t, queue).Leased == 0 }, "its return")
	}
	s.expect("one", 1).ok()
	a.AwaitCounts(t, queue, core.Counts{})
}

func TestRetryAfterOnlyLengthensTheBackoff(t *testing.T) {
	t.Parallel()
	for backoff, retryAfter := range map[int]string{1: "3600", 3_600_000: "0", 3_600_001: "Mon, 01 Jan 2001 00:00:00 GMT"} {
		a, _ := twoGateways(t, fmt.Sprintf(`{"backoff": {"min_ms": %d, "max_ms": %[1]d}}`, backoff))
		s := startService(t)
		s.subscribe(a.Client, queue, `, "concurrency": 1`)
		a.SendText(t, queue, "one", "two")
		s.expect("one", 1).reply(http.StatusInternalServerError, "", "Retry-After", retryAfter)
		s.expect("two", 1).ok()
		a.AwaitCounts(t, queue, core.Counts{Scheduled: 1})
	}
}
