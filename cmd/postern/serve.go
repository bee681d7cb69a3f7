package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"os"
	"runtime"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/gateway"
	"github.com/postern/postern/internal/localpg"
	"github.com/postern/postern/internal/migrate"
)

type serveCommand struct {
	Listen string `default:"127.0.0.1:7470" help:"The address to serve on."`

	DatabaseURL       string        `group:"Database" placeholder:"URL" help:"The PostgreSQL to keep messages in. Without it, a private one runs in --data-dir."`
	DirectDatabaseURL string        `group:"Database" placeholder:"URL" help:"The same database without a pooler, for LISTEN and migrations."`
	DataDir           string        `group:"Database" default:"${dataDir}" help:"Where the private PostgreSQL keeps its data."`
	HistoryMaxBytes   byteSize      `group:"Database" default:"10GiB" help:"Trim the oldest finished messages once they take more than this. 0 is no bound."`
	AuditRetention    time.Duration `group:"Database" default:"2160h" help:"How long the audit trail is kept: 90 days by default. 0 is for ever."`
	MaxConnections    int           `group:"Database" default:"100000" help:"Refuse POST /v1/connections while clients have this many open, over all gateways."`

	accessFlags

	PluginTimeout     time.Duration `group:"Plugins" default:"1s" help:"How long a plugin may take over one message."`
	PluginMemory      byteSize      `group:"Plugins" default:"64MiB" help:"The memory of one plugin instance."`
	PluginTotalMemory byteSize      `group:"Plugins" default:"1GiB" help:"The memory of all plugin instances together."`

	PushAllow []netip.Prefix `group:"Push" placeholder:"CIDR" help:"Private or loopback addresses that push may call, such as 10.0.0.0/8,127.0.0.1/32."`

	LogLevel  slog.Level `group:"Log" default:"info" help:"debug, info, warn or error."`
	LogFormat string     `group:"Log" default:"text" enum:"text,json" help:"text or json."`

	PprofListen string `group:"Log" placeholder:"ADDR" help:"Serve Go's profiles under /debug/pprof/ on this loopback address."`
}

// Validate is called by kong.
func (s *serveCommand) Validate() error {
	switch {
	case s.DirectDatabaseURL != "" && s.DatabaseURL == "":
		return errors.New("--direct-database-url goes with --database-url; give both, or only the second")
	case s.AuditRetention < 0:
		return errors.New("--audit-retention cannot be negative")
	case s.MaxConnections < 1:
		return errors.New("--max-connections must be at least 1")
	case s.PluginTimeout <= 0 || s.PluginMemory == 0:
		return errors.New("--plugin-timeout and --plugin-memory must be above 0")
	case s.PluginTotalMemory < s.PluginMemory:
		return errors.New("--plugin-total-memory must be at least --plugin-memory")
	}
	return nil
}

func (s *serveCommand) Run(ctx context.Context) (err error) {
	// A busy gateway keeps little, so Go would collect many times a second. This block,
	// never touched, spaces that out without multiplying a large heap as GOGC would.
	defer runtime.KeepAlive(make([]byte, 32<<20))
	log := s.logger()
	slog.SetDefault(log)
	listener, err := s.listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	stopPprof, err := servePprof(s.PprofListen)
	if err != nil {
		return err
	}
	defer stopPprof()

	config := s.config(log)
	if err := s.apply(&config); err != nil {
		return err
	}
	exposed := !listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	config.Auth.Required = exposed && !s.NoAuth
	var private *localpg.Server
	var privateDone <-chan struct{}
	if s.DatabaseURL == "" {
		if private, err = localpg.Start(ctx, localpg.Config{DataDir: s.DataDir}); err != nil {
			return unlessStopped(ctx, err)
		}
		defer func() { err = errors.Join(err, private.Stop()) }()
		config.Store.URL, privateDone = private.URL(), private.Done()
	}
	if err := migrate.Up(ctx, cmp.Or(config.Store.DirectURL, config.Store.URL)); err != nil {
		return unlessStopped(ctx, fmt.Errorf("%w\ncheck that the database is running and that its URL is right", err))
	}
	g, err := gateway.Open(ctx, config)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	defer g.Close()

	if config.Auth.Required && s.OIDCIssuer == "" && !g.Store.Access.LastKeyring().Required {
		return fmt.Errorf("--listen %s would let other machines in, and there is no key yet; first run postern key create NAME --scope admin, "+
			"or give --oidc-issuer and --oidc-audience, or --no-auth", s.Listen)
	}
	if s.NoAuth && g.Guard.Open() {
		log.Warn("whoever can reach this gateway may do everything, until the first key is made")
	}
	s.greet(s.scheme()+listener.Addr().String(), g.Guard.Open(), private)
	failed := make(chan error, 1)
	go func() { failed <- g.Serve(listener) }()
	select {
	case <-ctx.Done():
		log.Info("draining")
		return nil
	case <-privateDone:
		return errors.New("the private PostgreSQL has stopped; start the gateway again")
	case err := <-failed:
		return err
	}
}

// unlessStopped drops the error of a start that a signal cut short.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *serveCommand) config(log *slog.Logger) gateway.Config {
	return gateway.Config{
		Store: core.StoreConfig{
			URL: s.DatabaseURL, DirectURL: s.DirectDatabaseURL, Log: log,
			HistoryMaxBytes: int64(s.HistoryMaxBytes), AuditRetention: s.AuditRetention, MaxConnections: s.MaxConnections,
		},
		Plugins: core.PluginLimits{Time: s.PluginTimeout, Memory: int64(s.PluginMemory), TotalMemory: int64(s.PluginTotalMemory)},

		PushAllow: s.PushAllow,
	}
}

func (s *serveCommand) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: s.LogLevel}
	if s.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

func (s *serveCommand) listen() (net.Listener, error) {
	address, err := net.ResolveTCPAddr("tcp", s.Listen)
	if err != nil {
		return nil, fmt.Errorf("--listen takes HOST:PORT, such as 127.0.0.1:7470: %w", err)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	return listener, nil
}

// greet tells a person how to begin. Where a program reads the log, it logs the address instead.
func (s *serveCommand) greet(url string, open bool, private *localpg.Server) {
	if s.LogFormat == "json" {
		slog.Info("listening", "url", url)
		return
	}
	fmt.Printf("Postern is listening on %[1]s, with a console there and its routes listed at %[1]s/docs\n\n", url)
	if !open {
		fmt.Print("Calls need the header Authorization: Bearer KEY.\n\n")
	} else {
		fmt.Printf(`Try:

  curl -X PUT %[1]s/v1/queues/orders
  curl -d 'two pizzas' %[1]s/v1/queues/orders/messages
  curl -N '%[1]s/v1/queues/orders/stream?ack_mode=at_most_once'

`, url)
	}
	if private != nil {
		fmt.Printf("Messages are kept in a private PostgreSQL under %s. To query it:\n\n  %s\n\n", s.DataDir, private.PsqlCommand())
	}
}

// byteSize is a flag such as 512MB or 10GiB.
type byteSize int64

func (b *byteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a size; write it like 512MB or 10GiB", text)
	}
	*b = byteSize(n)
	return nil
}
