// Package postern is the Go client of Postern: producers, consumers, listener
// pools and JMS-style sessions, over any number of gateways.
//
// Destinations and sources are named by their paths, such as "queues/orders",
// "topics/prices" and "topics/prices/subscriptions/audit".
package postern

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/sdk/go/api"
)

// The gateway's limits on one call.
const (
	maxBatch = 1000
	maxWait  = time.Minute
)

// Config says where the gateways are. Only URLs is needed.
type Config struct {
	// URLs are gateways on the same database. The first is used until it fails.
	URLs []string
	// Key is an API key or an OIDC token.
	Key string
	// KeyFunc is in place of Key, for a token that expires. It is called at the
	// first request, and again whenever a gateway refuses what it returned.
	KeyFunc func(context.Context) (string, error)
	// RetryFor is how long a call keeps trying after its first failure. The default is 30 s.
	RetryFor time.Duration
	// Timeout is how long a gateway may take, beyond any wait that was asked for,
	// before a call that is safe to repeat goes to the next. The default is 30 s.
	Timeout time.Duration
	// HTTPClient must have no Timeout of its own, which would cut long waits short.
	// If its Transport is anything but an *http.Transport, it may read a call's
	// context, so only calls with the same context share a request.
	HTTPClient *http.Client
	// DisableMerging gives each send and each settlement a request of its own.
	DisableMerging bool
	// Log gets the failures that no call can return, such as a handler's. The default is slog's.
	Log *slog.Logger
}

// Connection is safe for concurrent use. Until Open it holds nothing on the gateways, and needs no closing.
type Connection struct {
	gateways *gateways
	log      *slog.Logger

	sends       *merger[sendKey, []byte, api.Sent]
	settlements *merger[settlement, string, bool]

	opening sync.Mutex
	keeper  atomic.Pointer[keeper] // nil until Open
}

var sharedClient = &http.Client{Transport: &http.Transport{
	Proxy:               http.ProxyFromEnvironment,
	ForceAttemptHTTP2:   true,
	MaxIdleConnsPerHost: 256,      // the default of 2 would have a listener pool dial for most acks
	WriteBufferSize:     32 << 10, // so that most merged requests are one write
	IdleConnTimeout:     30 * time.Second,
}}

// Connect checks config. It contacts no gateway.
func Connect(config Config) (*Connection, error) {
	if len(config.URLs) == 0 {
		return nil, errors.New("no gateway URL is given; name one, such as http://localhost:7470")
	}
	if config.Key != "" && config.KeyFunc != nil {
		return nil, errors.New("both Key and KeyFunc are given; keep one")
	}
	g := &gateways{
		keys:     newKeyCache(config),
		retryFor: cmp.Or(config.RetryFor, 30*time.Second),
		timeout:  cmp.Or(config.Timeout, 30*time.Second),
		client:   cmp.Or(config.HTTPClient, sharedClient),
	}
	for _, text := range config.URLs {
		u, err := url.Parse(strings.TrimRight(strings.TrimSpace(text), "/"))
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return nil, fmt.Errorf("%q is not a gateway URL; write it like http://localhost:7470", text)
		}
		g.urls = append(g.urls, u)
	}
	c := &Connection{gateways: g, log: cmp.Or(config.Log, slog.Default())}
	c.sends = &merger[sendKey, []byte, api.Sent]{rule: mergeRuleOf(config), request: c.postSend, mayBeHeld: func(k sendKey) bool { return k.deduplicated }}
	c.settlements = &merger[settlement, string, bool]{rule: mergeRuleOf(config), request: c.postSettlement, mayBeHeld: func(settlement) bool { return true }}
	return c, nil
}

// API returns the generated client, with this connection's key and failover.
func (c *Connection) API() *api.ClientWithResponses {
	return &api.ClientWithResponses{ClientInterface: &api.Client{Server: "http://gateway/", Client: c.gateways}}
}

// Call reaches a route by its path under /v1/, for code that treats queues,
// topics and subscriptions alike. It sends request as JSON and decodes the JSON
// response into result; either may be nil. Package api has their types.
func (c *Connection) Call(ctx context.Context, method, path string, query url.Values, request, result any) error {
	var body []byte
	if request != nil {
		var err error
		if body, err = marshal(request); err != nil {
			return invalid("%v", err)
		}
	}
	return c.exchange(ctx, method, path, query, body, result)
}

// exchange is Call for a body that is encoded already.
func (c *Connection) exchange(ctx context.Context, method, path string, query url.Values, body []byte, result any) error {
	r, err := newRequest(ctx, method, path, query, body)
	if err != nil {
		return err
	}
	tries := newTries(r, body)
	response, err := c.gateways.do(r, tries)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		problem := problemIn(response)
		problem.afterUnknown = tries.unknown
		return problem
	}
	if result == nil {
		return nil
	}
	content, ok := response.Body.(whole)
	if !ok {
		return invalid("%s is a stream, which Call cannot read; use Subscribe or Listen", path)
	}
	if err := unmarshal(content.Bytes(), result); err != nil {
		return fmt.Errorf("read the response to %s %s: %w", method, path, err)
	}
	return nil
}

func (c *Connection) post(ctx context.Context, path string, request, result any) error {
	return c.Call(ctx, http.MethodPost, path, nil, request, result)
}

func newRequest(ctx context.Context, method, path string, query url.Values, body []byte) (*http.Request, error) {
	for segment := range strings.SplitSeq(path, "/") {
		// A server or a proxy would resolve these to some other route.
		if segment == "" || segment == "." || segment == ".." {
			return nil, invalid("%q is not a path; write it like queues/orders", path)
		}
	}
	target := url.URL{Path: "/v1/" + path, RawQuery: query.Encode()}
	r, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err == nil && body != nil {
		r.Header.Set("Content-Type", "application/json")
	}
	return r, err
}

func typedQuery(typed bool) url.Values {
	if typed {
		return url.Values{"typed": {"true"}}
	}
	return url.Values{}
}

// marshal leaves <, > and & as they are.
func marshal(value any) ([]byte, error) {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return b.Bytes(), err
}

// unmarshal reads the two responses that come for every message with a faster library. Any
// other result may be of the application's own type, which is written for encoding/json.
func unmarshal(data []byte, into any) error {
	switch into.(type) {
	case *api.SendResult, *api.ReceiveResult:
		return jsonv2.Unmarshal(data, into, anyBody)
	}
	return json.Unmarshal(data, into)
}

// anyBody lets through whatever JSON a gateway has stored.
var anyBody = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// optional leaves a zero value out of a request.
func optional[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return new(value) // &value would be allocated for a zero value too
}

// millis rounds up, so that a short duration does not become 0, which often means never.
func millis(d time.Duration) int64 {
	if d > 0 && d%time.Millisecond != 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}

// until returns a context that ends with ctx, or with any of the others.
func until(ctx context.Context, others ...context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stops := make([]func() bool, len(others))
	for i, other := range others {
		stops[i] = context.AfterFunc(other, cancel)
	}
	return ctx, func() {
		cancel()
		for _, stop := range stops {
			stop()
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
