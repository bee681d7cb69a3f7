package conformance

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

func connect(t *testing.T, config postern.Config) *postern.Connection {
	t.Helper()
	config.Log = slog.New(slog.DiscardHandler)
	conn, err := postern.Connect(config)
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestGoConfig(t *testing.T) {
	t.Parallel()
	gateway := gatewaytest.Start(t, pgtest.Database(t))
	observer := apitest.NewClient(t, gateway.URL)

	// overlap holds every request until each of four callers has made its own, so it fails if any two are merged.
	type caller struct{}
	overlap := func(t *testing.T, queue string, config postern.Config, contextOf func(context.Context, int) context.Context) {
		observer.Put(t, queue, nil)
		ctx, cancel := context.WithTimeout(t.Context(), apitest.Patience)
		defer cancel()
		const callers = 4
		arrived, all := make(chan struct{}), make(chan struct{})
		config.URLs = []string{gateway.URL}
		config.HTTPClient = &http.Client{Transport: transport(func(r *http.Request) (*http.Response, error) {
			select {
			case arrived <- struct{}{}:
				<-all
			case <-all:
			}
			return http.DefaultTransport.RoundTrip(r)
		})}
		conn := connect(t, config)
		var sends sync.WaitGroup
		defer sends.Wait()
		defer close(all)
		for i := range callers {
			sends.Go(func() {
				if _, err := conn.Send(contextOf(ctx, i), queue, postern.Message{}); err != nil {
					t.Error(err)
				}
			})
		}
		for i := range callers {
			select {
			case <-arrived:
			case <-ctx.Done():
				t.Fatalf("only %d requests were made", i)
			}
		}
	}
	t.Run("a transport of one's own gets a request for each context", func(t *testing.T) {
		overlap(t, "queues/traced", postern.Config{}, func(ctx context.Context, i int) context.Context { return context.WithValue(ctx, caller{}, i) })
	})
	t.Run("merging can be turned off", func(t *testing.T) {
		overlap(t, "queues/unmerged", postern.Config{DisableMerging: true}, func(ctx context.Context, _ int) context.Context { return ctx })
	})

	t.Run("a send that is cancelled while it waits is never made", func(t *testing.T) {
		observer.Put(t, "queues/cancelled", nil)
		inFlight, proceed := make(chan struct{}), make(chan struct{})
		conn := connect(t, postern.Config{URLs: []string{gateway.URL}, KeyFunc: func(context.Context) (string, error) {
			close(inFlight)
			<-proceed
			return "", nil
		}})
		first := make(chan error)
		go func() {
			_, err := conn.Send(t.Context(), "queues/cancelled", postern.Message{Body: "first"})
			first <- err
		}()
		<-inFlight
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := conn.Send(cancelled, "queues/cancelled", postern.Message{Body: "cancelled"}); postern.CodeOf(err) != api.CodeUnavailable || !errors.Is(err, context.Canceled) {
			t.Errorf("the cancelled send gave %v", err)
		}
		close(proceed)
		err := <-first
		if _, lastErr := conn.Send(t.Context(), "queues/cancelled", postern.Message{Body: "last"}); err != nil || lastErr != nil {
			t.Fatal(err, lastErr)
		}
		if got := apitest.Texts(observer.Browse(t, "queues/cancelled", "")); !slices.Equal(got, []string{"first", "last"}) {
			t.Errorf("the queue has %q", got)
		}
	})

	t.Run("a key function's failure reaches the caller", func(t *testing.T) {
		down := errors.New("the issuer is down")
		conn := connect(t, postern.Config{
			URLs: []string{gateway.URL}, RetryFor: time.Millisecond,
			KeyFunc: func(context.Context) (string, error) { return "", down },
		})
		if _, err := conn.Send(t.Context(), "queues/q", postern.Message{}); !errors.Is(err, down) || postern.CodeOf(err) != api.CodeUnavailable {
			t.Errorf("got %v", err)
		}
	})
}
