// Postern gives any HTTP client queues, topics and durable subscriptions that
// are kept in PostgreSQL.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/postern/postern/internal/localpg"
)

// commands has a field for each subcommand, whose Run method may take a
// context.Context that ends at SIGINT or SIGTERM.
type commands struct {
	Serve serveCommand `cmd:"" help:"Run a gateway."`
	Key   keyCommand   `cmd:"" help:"Manage the keys that callers need."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	parser := kong.Must(&commands{},
		kong.Name("postern"),
		kong.Description("Queues and topics over HTTP and Server-Sent Events, kept in PostgreSQL."),
		kong.DefaultEnvars("POSTERN"),
		kong.Vars{"dataDir": localpg.DefaultDataDir()},
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
	)
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	parser.FatalIfErrorf(err)
	parser.FatalIfErrorf(command.Run())
}
