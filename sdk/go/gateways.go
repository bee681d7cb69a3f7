package postern

import (
	"bytes"
	"cmp"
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

// policy is how a call's tries differ from the usual. It travels in the call's context.
type policy struct {
	// timeout replaces Config.Timeout. It also declares the call safe to repeat, and limits the pause between tries.
	timeout time.Duration
	// retryFor replaces Config.RetryFor.
	retryFor time.Duration
	// deduplicated makes a conflict a refusal, unless an earlier try can be its cause.
	deduplicated bool
}

type policyKey struct{}

func withPolicy(ctx context.Context, p policy) context.Context {
	return context.WithValue(ctx, policyKey{}, p)
}

func withTimeoutPerTry(ctx context.Context, d time.Duration) context.Context {
	return withPolicy(ctx, policy{timeout: d})
}

// tries is what the tries of one call have in common.
type tries struct {
	policy
	body       []byte
	keyed      bool // they share an Idempotency-Key
	repeatable bool
	unknown    bool // one whose response was not seen may have taken effect
}

func newTries(r *http.Request, body []byte) *tries {
	t := &tries{body: body, keyed: r.Method == http.MethodPost && sendRoute.MatchString(r.URL.Path)}
	t.policy, _ = r.Context().Value(policyKey{}).(policy)
	// An apply may take long, and a repeat would not tell what the first try has changed.
	t.repeatable = t.timeout > 0 || t.keyed || harmlessRoute.MatchString(r.URL.Path) ||
		r.Method != http.MethodPost && (r.Method != http.MethodPut || r.URL.Path != "/v1/settings")
	return t
}

// Do ignores the scheme and host of r.
func (g *gateways) Do(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		var err error
		if body, err = io.ReadAll(r.Body); err != nil {
			return nil, err
		}
	}
	return g.do(r, newTries(r, body))
}

func (g *gateways) do(r *http.Request, t *tries) (*http.Response, error) {
	if t.keyed && r.Header.Get("Idempotency-Key") == "" {
		r.Header.Set("Idempotency-Key", rand.Text())
	}
	for renewed := false; ; renewed = true {
		key, err := g.keys.get(r.Context(), g.timeout)
		if err != nil {
			return nil, newError(unanswered(t.unknown), err, "cannot get a key: %v", err)
		}
		if *key != "" {
			r.Header.Set("Authorization", "Bearer "+*key)
		}
		start := time.Now()
		response, failure := g.failOver(r, t)
		if failure != nil {
			failure.Code = unanswered(t.unknown)
			return nil, failure
		}
		renewable := response.StatusCode == http.StatusUnauthorized && g.keys.forget(key)
		// A new key would not tell either: an Idempotency-Key is its caller's, and that may be another caller.
		if t.keyed && t.unknown && turnedAway(response.StatusCode) {
			problem := problemIn(response)
			return nil, newError(api.CodeOutcomeUnknown, problem, "a response was lost, and the call was refused when it was repeated: %v", problem)
		}
		// A new key that was refused only after a while was good, and has expired during a wait.
		if !renewable || renewed && time.Since(start) < time.Second {
			return response, nil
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

// failOver tries the gateways in turn.
func (g *gateways) failOver(r *http.Request, t *tries) (*http.Response, *Error) {
	ctx := r.Context()
	longestPause := min(max(cmp.Or(t.timeout, time.Second), firstPause), time.Second)
	var giveUp time.Time
	for try, pause := 1, firstPause; ; try++ {
		current := g.current.Load()
		response, failure := g.try(r, g.urls[current%int64(len(g.urls))], t)
		if failure == nil {
			return response, nil
		}
		if ctx.Err() == nil {
			g.current.CompareAndSwap(current, current+1)
		}
		if try == 1 {
			giveUp = time.Now().Add(cmp.Or(t.retryFor, g.retryFor))
		}
		t.unknown = t.unknown || failure.Code == api.CodeOutcomeUnknown && r.Method != http.MethodGet
		allTried := try%len(g.urls) == 0
		stop := t.unknown && !t.repeatable || allTried && time.Now().After(giveUp)
		if !stop && allTried {
			sleep(ctx, pause/2+mathrand.N(pause/2))
			pause = min(2*pause, longestPause)
		}
		if stop || ctx.Err() != nil {
			failure.cause = errors.Join(ctx.Err(), failure.cause)
			return nil, failure
		}
	}
}

// try returns a response that another gateway would not better, or else the failure.
func (g *gateways) try(r *http.Request, gateway *url.URL, t *tries) (*http.Response, *Error) {
	var connections atomic.Int32
	ctx, cancel := context.WithCancelCause(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connections.Add(1) },
	}))
	timeout := cmp.Or(t.timeout, g.timeout)
	timer := time.AfterFunc(timeout, func() {
		if t.repeatable || connections.Load() == 0 {
			cancel(errors.New("it took longer than " + timeout.String()))
		}
	})
	defer timer.Stop()

	var response *http.Response
	request, err := http.NewRequestWithContext(ctx, r.Method, gateway.String()+r.URL.RequestURI(), bytes.NewReader(t.body))
	if err == nil {
		request.Header = r.Header.Clone()
		response, err = g.client.Do(request)
	}
	// net/http silently repeats a request that has an Idempotency-Key, and the one that it gave up on may have taken effect.
	t.unknown = t.unknown || t.keyed && connections.Load() > 1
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
		if problem.Code == api.CodeConflict && t.keyed && (t.unknown || !t.deduplicated) {
			problem.Code = api.CodeOutcomeUnknown // an earlier try may still be running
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
