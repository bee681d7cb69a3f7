package postern

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/postern/postern/sdk/go/api"
)

// gateways sends each request to the gateway in use, and moves on when that one fails.
type gateways struct {
	urls              []*url.URL
	keys              *keyCache
	retryFor, timeout time.Duration
	client            *http.Client
	current           atomic.Int64
}

var (
	sendRoute     = regexp.MustCompile(`^/v1/(transactions|(queues|topics)/[^/]+/(send|messages))$`)
	harmlessRoute = regexp.MustCompile(`^/v1/(ack|nack|extend|.+/receive|.+/import)$`)
	streamTypes   = []string{"text/event-stream", "application/x-ndjson"}
)

const firstPause = 50 * time.Millisecond

// timeoutKey is the context key of a time limit that replaces Config.Timeout.
type timeoutKey struct{}

// withTimeoutPerTry also declares the call safe to repeat, and limits the pause between its tries to d.
func withTimeoutPerTry(ctx context.Context, d time.Duration) context.Context {
	return context.WithValue(ctx, timeoutKey{}, d)
}

// Do ignores the scheme and host of r.
func (g *gateways) Do(r *http.Request) (*http.Response, error) {
	response, _, err := g.do(r)
	return response, err
}

// do also reports whether an earlier try may have taken effect.
func (g *gateways) do(r *http.Request) (response *http.Response, afterUnknown bool, err error) {
	var body []byte
	if r.Body != nil {
		if body, err = io.ReadAll(r.Body); err != nil {
			return nil, false, err
		}
	}
	keyed := r.Method == http.MethodPost && sendRoute.MatchString(r.URL.Path)
	if keyed && r.Header.Get("Idempotency-Key") == "" {
		r.Header.Set("Idempotency-Key", rand.Text())
	}
	for renewed := false; ; renewed = true {
		key, err := g.keys.get(r.Context(), g.timeout)
		if err != nil {
			return nil, afterUnknown, newError(unanswered(afterUnknown), err, "cannot get a key: %v", err)
		}
		if *key != "" {
			r.Header.Set("Authorization", "Bearer "+*key)
		}
		start := time.Now()
		response, unknown, failure := g.failOver(r, body, keyed)
		afterUnknown = afterUnknown || unknown
		if failure != nil {
			failure.Code = unanswered(afterUnknown)
			return nil, afterUnknown, failure
		}
		renewable := response.StatusCode == http.StatusUnauthorized && g.keys.forget(key)
		// A new key would not tell either: an Idempotency-Key is its caller's, and that may be another caller.
		if keyed && afterUnknown && turnedAway(response.StatusCode) {
			problem := problemIn(response)
			return nil, true, newError(api.CodeOutcomeUnknown, problem, "a response was lost, and the call was refused when it was repeated: %v", problem)
		}
		// A new key that was refused only after a while was good, and has expired during a wait.
		if !renewable || renewed && time.Since(start) < time.Second {
			return response, afterUnknown, nil
		}
	}
}

// turnedAway reports whether a refusal may have come before the Idempotency-Key was looked up.
func turnedAway(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
}

// unanswered is the code of a call that no gateway has answered.
func unanswered(mayHaveHappened bool) api.ProblemCode {
	if mayHaveHappened {
		return api.CodeOutcomeUnknown
	}
	return api.CodeUnavailable
}

// failOver tries the gateways in turn, and reports whether a failed try may have taken effect.
func (g *gateways) failOver(r *http.Request, body []byte, keyed bool) (_ *http.Response, unknown bool, _ *Error) {
	ctx := r.Context()
	longestPause := time.Second
	timeout, timed := ctx.Value(timeoutKey{}).(time.Duration)
	if timed {
		longestPause = min(max(timeout, firstPause), longestPause)
	}
	// An apply may take long, and a repeat would not tell what the first try has changed.
	repeatable := timed || keyed || harmlessRoute.MatchString(r.URL.Path) ||
		r.Method != http.MethodPost && (r.Method != http.MethodPut || r.URL.Path != "/v1/settings")

	var giveUp time.Time
	for try, pause := 1, firstPause; ; try++ {
		current := g.current.Load()
		response, failure := g.try(r, g.urls[current%int64(len(g.urls))], body, repeatable)
		if failure == nil {
			return response, unknown, nil
		}
		if ctx.Err() == nil {
			g.current.CompareAndSwap(current, current+1)
		}
		if try == 1 {
			giveUp = time.Now().Add(g.retryFor)
		}
		unknown = unknown || failure.Code == api.CodeOutcomeUnknown && r.Method != http.MethodGet
		allTried := try%len(g.urls) == 0
		stop := unknown && !repeatable || allTried && time.Now().After(giveUp)
		if !stop && allTried {
			sleep(ctx, pause/2+mathrand.N(pause/2))
			pause = min(2*pause, longestPause)
		}
		if stop || ctx.Err() != nil {
			failure.cause = errors.Join(ctx.Err(), failure.cause)
			return nil, unknown, failure
		}
	}
}

// try returns a response that another gateway would not better, or else the failure.
func (g *gateways) try(r *http.Request, gateway *url.URL, body []byte, repeatable bool) (*http.Response, *Error) {
	var connections atomic.Int32 // more than one if net/http has itself repeated the request
	ctx, cancel := context.WithCancelCause(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connections.Add(1) },
	}))
	timeout, ok := ctx.Value(timeoutKey{}).(time.Duration)
	if !ok {
		timeout = g.timeout
	}
	timer := time.AfterFunc(timeout, func() {
		if repeatable || connections.Load() == 0 {
			cancel(errors.New("it took longer than " + timeout.String()))
		}
	})
	defer timer.Stop()

	var response *http.Response
	request, err := http.NewRequestWithContext(ctx, r.Method, gateway.String()+r.URL.RequestURI(), bytes.NewReader(body))
	if err == nil {
		request.Header = r.Header.Clone()
		response, err = g.client.Do(request)
	}
	if err == nil && slices.Contains(streamTypes, response.Header.Get("Content-Type")) {
		response.Body = stream{response.Body, cancel}
		return response, nil
	}
	defer cancel(nil)
	var content bytes.Buffer
	if err == nil {
		// Reading it here makes a response that is cut short count as a failure.
		content.Grow(int(min(response.ContentLength, 1<<20)) + 1 + bytes.MinRead)
		_, err = content.ReadFrom(response.Body)
		_ = response.Body.Close()
	}
	if err != nil {
		if e, ok := errors.AsType[*url.Error](err); ok {
			err = e.Err
		}
		if connections.Load() == 0 {
			return nil, newError(api.CodeUnavailable, err, "cannot reach %s: %v; check the URL, and that a gateway is running", gateway.Redacted(), err)
		}
		return nil, newError(api.CodeOutcomeUnknown, err, "no response came from %s: %v", gateway.Redacted(), err)
	}
	if response.StatusCode >= http.StatusBadRequest {
		response.Body = io.NopCloser(bytes.NewReader(content.Bytes()))
		problem := problemIn(response)
		if problem.Code == api.CodeConflict && r.Header.Get("Idempotency-Key") != "" {
			problem.Code = api.CodeOutcomeUnknown // an earlier try is still running
		}
		if connections.Load() > 1 && r.Header.Get("Idempotency-Key") != "" && turnedAway(response.StatusCode) {
			problem.Code = api.CodeOutcomeUnknown // the request that net/http gave up on may have taken effect
		}
		if passing(problem) {
			return nil, problem
		}
	}
	response.Body = whole{&content}
	return response, nil
}

// whole is a body that has been read to its end.
type whole struct{ *bytes.Buffer }

func (whole) Close() error { return nil }

// stream is a body that outlives the try that opened it.
type stream struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (s stream) Close() error {
	defer s.cancel(nil)
	return s.ReadCloser.Close()
}
