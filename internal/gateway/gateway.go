// Package gateway puts a gateway's parts together, and takes them apart in the
// right order. The postern program and in-process tests both start here.
package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/postern/postern/httpapi"
	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
	"github.com/postern/postern/plugins"
)

const (
	drainTimeout      = 5 * time.Second
	readHeaderTimeout = 10 * time.Second
	idleTimeout       = 2 * time.Minute // longer than load balancers keep theirs, so they close first
)

// Config says what a gateway runs on. Everything logs to Store.Log.
type Config struct {
	Store   core.StoreConfig
	Plugins core.PluginLimits
}

// Gateway is a store, a broker and a plugin host behind an HTTP server.
type Gateway struct {
	Store  *pgstore.Store
	Broker *broker.Broker

	host   *plugins.Host
	server *http.Server
	log    *slog.Logger
}

// Open connects to a database that has been migrated. ctx bounds only the start.
func Open(ctx context.Context, config Config) (*Gateway, error) {
	store, err := pgstore.Open(ctx, config.Store)
	if err != nil {
		return nil, err
	}
	g := &Gateway{Store: store, host: plugins.NewHost(config.Plugins, store.Module), log: config.Store.Log}
	g.Broker = broker.New(store, g.host, g.log)
	// No ReadTimeout or WriteTimeout, which would cut streams and long polls.
	g.server = &http.Server{
		Handler:           httpapi.New(httpapi.Config{Store: store, Broker: g.Broker, Log: g.log}),
		ReadHeaderTimeout: readHeaderTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(g.log.Handler(), slog.LevelWarn),
	}
	return g, nil
}

// Serve answers requests until Close, and then returns nil.
func (g *Gateway) Serve(listener net.Listener) error {
	if err := g.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Close ends streams, answers long polls, gives the other requests under way a
// few seconds to finish, and frees everything.
func (g *Gateway) Close() {
	g.Broker.Drain()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if err := g.server.Shutdown(ctx); err != nil {
		g.log.Warn("closing the connections that are still busy", "waited", drainTimeout)
		_ = g.server.Close()
	}
	g.Broker.Close()
	g.host.Close()
	g.Store.Close()
}
