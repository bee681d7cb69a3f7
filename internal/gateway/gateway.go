// Package gateway puts a gateway's parts together, and takes them apart in the
// right order. The postern program and in-process tests both start here.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/postern/postern/httpapi"
	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/live"
	"github.com/postern/postern/internal/memory"
	"github.com/postern/postern/internal/push"
	"github.com/postern/postern/internal/telemetry"
	"github.com/postern/postern/pgstore"
	"github.com/postern/postern/plugins"
)

const (
	drainTimeout = 5 * time.Second
	idleTimeout  = 2 * time.Minute // longer than load balancers keep theirs, so they close first

	defaultReadTimeout   = 10 * time.Second
	defaultWriteTimeout  = 30 * time.Second
	defaultRequestMemory = 256 << 20
)

// Config says what a gateway runs on. Everything logs to Store.Log.
type Config struct {
	Store   core.StoreConfig
	Plugins core.PluginLimits

	Auth          auth.Config
	Access        httpapi.Access
	TLS           *tls.Config   // nil serves plain HTTP
	ReadTimeout   time.Duration // 0 takes the default, here and below
	WriteTimeout  time.Duration
	RequestMemory int64

	PushAllow []netip.Prefix // addresses that push may call although they are not public

	RecheckEvery time.Duration // see broker.Config
}

// Gateway is a store, a broker and a plugin host behind an HTTP server.
type Gateway struct {
	Store  *pgstore.Store
	Broker *broker.Broker
	Live   *live.Hub
	Guard  *auth.Guard

	host   *plugins.Host
	pusher *push.Pusher
	server *http.Server
	log    *slog.Logger

	responses *memory.Budget
	telemetry *telemetry.Telemetry
}

// Open connects to a database that has been migrated. ctx bounds only the start.
func Open(ctx context.Context, config Config) (*Gateway, error) {
	store, err := pgstore.Open(ctx, config.Store)
	if err != nil {
		return nil, err
	}
	guard, err := auth.New(ctx, store.Access, config.Auth, config.Store.Log)
	if err != nil {
		store.Close()
		return nil, err
	}
	g := &Gateway{Store: store, Guard: guard, host: plugins.NewHost(config.Plugins, store.Plugins.Module), log: config.Store.Log}
	g.telemetry = telemetry.New(store, g.log)
	requestMemory := cmp.Or(config.RequestMemory, defaultRequestMemory)
	g.responses = memory.NewBudget(requestMemory)
	registry := chain.NewRegistry(store.Plugins, g.host, g.telemetry)
	g.Broker = broker.New(broker.Config{
		Engine: store.Engine, Catalog: store.Catalog, Messages: store.Messages, Connections: store.Connections, Consumers: store.Consumers,
		Plugins: registry, Telemetry: g.telemetry, Log: g.log, RecheckEvery: config.RecheckEvery,
	})
	store.Watch(g.Broker.HandleChanges)
	g.Live = live.New(live.Config{Catalog: store.Catalog, Topics: store.Topics, Plugins: registry, Telemetry: g.telemetry, Log: g.log, FeedMemory: requestMemory / 2})
	store.Watch(g.Live.HandleChanges)
	g.pusher = push.New(push.Config{Store: store, Broker: g.Broker, Responses: g.responses, Telemetry: g.telemetry, Log: g.log, Allow: config.PushAllow})
	// The server's ReadTimeout ends with a request's body. Its WriteTimeout would cut streams and long polls.
	readTimeout, writeTimeout := cmp.Or(config.ReadTimeout, defaultReadTimeout), cmp.Or(config.WriteTimeout, defaultWriteTimeout)
	g.server = &http.Server{
		Handler: httpapi.New(httpapi.Config{
			Store: store, Broker: g.Broker, Live: g.Live, Plugins: registry, Guard: guard, Telemetry: g.telemetry, Log: g.log,
			Access: config.Access, ReadTimeout: readTimeout, WriteTimeout: writeTimeout,
			RequestMemory: requestMemory, Responses: g.responses,
		}),
		// A stream's own deadline ends it by a frame, which a connection that is not read cannot take.
		HTTP2:       &http.HTTP2Config{WriteByteTimeout: writeTimeout},
		TLSConfig:   config.TLS,
		ReadTimeout: readTimeout,
		IdleTimeout: idleTimeout,
		ErrorLog:    slog.NewLogLogger(g.log.Handler(), slog.LevelWarn),
	}
	return g, nil
}

// Serve answers requests until Close, and then returns nil.
func (g *Gateway) Serve(listener net.Listener) error {
	serve := g.server.Serve
	if g.server.TLSConfig != nil {
		serve = func(listener net.Listener) error { return g.server.ServeTLS(listener, "", "") }
	}
	if err := serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Close ends streams, answers long polls, gives the other requests and push calls
// under way a few seconds to finish, and frees everything.
func (g *Gateway) Close() {
	g.pusher.Drain()
	g.Broker.Drain()
	g.Live.Drain()
	g.responses.Drain()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if err := g.server.Shutdown(ctx); err != nil {
		g.log.Warn("closing the connections that are still busy", "waited", drainTimeout)
		_ = g.server.Close()
	}
	g.pusher.Close(ctx)
	g.Broker.Close()
	g.Live.Close()
	g.host.Close()
	g.telemetry.Close()
	g.Guard.Close()
	g.Store.Close()
}
