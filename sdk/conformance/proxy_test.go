package conformance

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// proxy stands between an SDK and a gateway, counts the requests, and fails as it is told to.
type proxy struct {
	loseAnswer atomic.Int64 // 1 hangs up instead of passing back the next response, 2 the one after
	thenRefuse atomic.Int64 // the status of the responses that follow the lost one
	cutOff     atomic.Bool  // hangs up on every new request
	delay      atomic.Int64 // milliseconds that each response is held back

	mu       sync.Mutex
	requests map[string]int // by the last segment of the path
}

// start returns the proxy's URL.
func (p *proxy) start(t *testing.T, gateway string) string {
	target, err := url.Parse(gateway)
	if err != nil {
		t.Fatal(err)
	}
	p.requests = map[string]int{}
	server := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			if p.cutOff.Load() {
				panic(http.ErrAbortHandler)
			}
			p.mu.Lock()
			defer p.mu.Unlock()
			p.requests[path.Base(request.In.URL.Path)]++
			request.SetURL(target)
		},
		ModifyResponse: func(response *http.Response) error {
			time.Sleep(time.Duration(p.delay.Load()) * time.Millisecond)
			if p.loseAnswer.Add(-1) == 0 {
				return http.ErrAbortHandler
			}
			if status := p.thenRefuse.Load(); status != 0 {
				response.StatusCode = int(status)
			}
			return nil
		},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	})
	t.Cleanup(server.Close)
	return server.URL
}

func (p *proxy) seen() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.requests)
}
