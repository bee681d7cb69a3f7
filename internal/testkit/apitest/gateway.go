// Package apitest runs real gateways inside a test's own process, and calls
// them over HTTP. A package that uses it calls pgtest.Main from its TestMain.
//
//	g := apitest.Start(t, pgtest.Database(t))
//	g.Put(t, "queues/q", `{"lease_ms": 100}`)
//	g.Send(t, "queues/q", `{"body": "one"}`, `{"body": "two"}`)
//	g.Ack(t, apitest.Receipts(g.Receive(t, "queues/q", `{"max": 2}`))...)
package apitest

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
)

// Patience is how long a test waits for anything before it fails.
const Patience = time.Minute

// Gateway is a running gateway and a client of it.
type Gateway struct {
	*Client
	*gateway.Gateway // for its Store and Broker

	// RepairsExpected is for a test that breaks a cursor on purpose.
	RepairsExpected bool

	stop func()
	log  *logBuffer
}

// Start runs a gateway on a migrated database and a loopback port, until Stop or
// the end of the test. The test fails if the gateway ever responds with 500,
// or if its recheck has to repair a cursor.
func Start(t testing.TB, databaseURL string, options ...func(*gateway.Config)) *Gateway {
	t.Helper()
	log := &logBuffer{}
	config := gateway.Config{Store: core.StoreConfig{URL: databaseURL, Log: slog.New(slog.NewTextHandler(log, nil))}}
	config.RecheckEvery = 500 * time.Millisecond
	for _, option := range options {
		option(&config)
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	inner, err := gateway.Open(ctx, config)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		inner.Close()
		t.Fatal(err)
	}
	served := make(chan error, 1)
	go func() { served <- inner.Serve(listener) }()

	g := &Gateway{Client: NewClient(t, "http://"+listener.Addr().String()), Gateway: inner, log: log}
	g.stop = sync.OnceFunc(func() {
		g.HTTP.CloseIdleConnections() // the drain would wait for those that were never used
		inner.Close()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		g.Stop()
		if strings.Contains(g.Logs(), "code=internal") {
			t.Error("the gateway had an internal error")
		}
		if strings.Contains(g.Logs(), "a cursor had passed over") && !g.RepairsExpected {
			t.Error("the recheck had to repair a cursor")
		}
		if t.Failed() {
			t.Logf("log of the gateway at %s:\n%.16000s", g.URL, g.Logs())
		}
	})
	return g
}

// Stop drains the gateway, as SIGTERM does.
func (g *Gateway) Stop() { g.stop() }

// Logs returns what the gateway has logged.
func (g *Gateway) Logs() string {
	g.log.mu.Lock()
	defer g.log.mu.Unlock()
	return g.log.text.String()
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

// Eventually repeats done until it is true, and fails the test after Patience.
// The format says what was awaited.
func Eventually(t testing.TB, done func() bool, format string, args ...any) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Patience, fmt.Sprintf(format, args...))
		}
		time.Sleep(pause)
	}
}
