package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/report"
)

// throttledService takes perSecond calls in each second, and asks the other callers to come back in one.
type throttledService struct {
	perSecond, wanted int
	done              chan struct{} // closed when it has taken as many calls as are wanted

	mu                     sync.Mutex
	second                 time.Time
	inSecond, taken, calls int
}

func (s *throttledService) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls++
	if time.Since(s.second) >= time.Second {
		s.second, s.inSecond = time.Now(), 0
	}
	if s.inSecond++; s.inSecond > s.perSecond {
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	} else if s.taken++; s.taken == s.wanted {
		close(s.done)
	}
}

// throttled fails if a message dies, since the service then never has them all.
func (b *bench) throttled(ctx context.Context) error {
	const messages, perSecond, patience = 200, 10, 2 * time.Minute
	const least = messages/perSecond - 1 // seconds: the last ten need not wait out theirs
	const calls, seconds = "calls", "seconds"
	rows := map[string]string{"The default concurrency": "", "Concurrency 64": `,"concurrency":64`}
	for _, row := range []string{"The default concurrency", "Concurrency 64"} {
		b.interleave(ctx, 1, b.posternTrial(ctx, row, postgres.TrackNone, func(q *gateway.Queue) error {
			service := &throttledService{perSecond: perSecond, wanted: messages, done: make(chan struct{})}
			server := httptest.NewServer(service)
			defer server.Close()
			if err := q.Repeat(ctx, `{"body":"throttled"}`, messages); err != nil {
				return err
			}
			start := time.Now()
			if _, err := q.In.Call(ctx, http.MethodPut, q.Sources[0]+"/push", fmt.Sprintf(`{"url":%q%s}`, server.URL, rows[row])); err != nil {
				return err
			}
			select {
			case <-service.done:
			case <-time.After(patience):
				return fmt.Errorf("the service did not have all %d messages after %v", messages, patience)
			}
			b.record(seconds, time.Since(start).Seconds())
			server.Close()
			b.record(calls, float64(service.calls))
			return nil
		}, "--push-allow", "127.0.0.1/32"))
		b.table.Check(row+": calls", b.table.Median(row, calls), report.AtMost(400))
		b.table.Check(row+": time ÷ the least possible", b.table.Median(row, seconds)/least, report.AtMost(1.5))
	}
	return nil
}
