// Postern gives any HTTP client queues, topics and durable subscriptions that
// are kept in PostgreSQL.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/postern/postern/internal/localpg"
	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

// commands has a field for each subcommand, whose Run method may take a
// context.Context that ends at SIGINT or SIGTERM.
type commands struct {
	Serve   serveCommand   `cmd:"" help:"Run a gateway."`
	Key     keyCommand     `cmd:"" help:"Manage the keys that callers need."`
	Migrate migrateCommand `cmd:"" help:"Bring a database's schema up to date, as serve does when it starts."`
	Version versionCommand `cmd:"" help:"Print this program's version."`

	Create    createCommand    `cmd:"" group:"Queues, topics and subscriptions" help:"Create one, or change its settings."`
	Delete    deleteCommand    `cmd:"" group:"Queues, topics and subscriptions" help:"Delete one, with its messages."`
	Ls        lsCommand        `cmd:"" group:"Queues, topics and subscriptions" help:"List them all, with their counts."`
	Show      showCommand      `cmd:"" group:"Queues, topics and subscriptions" help:"Print one's settings and counts, or what became of a message."`
	Consumers consumersCommand `cmd:"" group:"Queues, topics and subscriptions" help:"List who consumes from a queue or subscription."`

	Send    sendCommand    `cmd:"" group:"Messages" help:"Send a message, or one for each line."`
	Receive receiveCommand `cmd:"" group:"Messages" help:"Print one message, and then ack it."`
	Tail    tailCommand    `cmd:"" group:"Messages" help:"Print messages as they come. On a queue or subscription this consumes them."`
	Browse  browseCommand  `cmd:"" group:"Messages" help:"List messages without consuming them."`
	Find    findCommand    `cmd:"" group:"Messages" help:"List the messages that have a correlation id, history included."`
	Move    moveCommand    `cmd:"" group:"Messages" help:"Move messages to another destination, or dead letters back to where they died."`
	Redrive redriveCommand `cmd:"" group:"Messages" help:"Make dead messages ready again."`
	Purge   purgeCommand   `cmd:"" group:"Messages" help:"Remove messages."`
	Replay  replayCommand  `cmd:"" group:"Messages" help:"Deliver finished messages again."`

	Dump     dumpCommand     `cmd:"" group:"Operating" help:"Print all settings, as a file for apply."`
	Apply    applyCommand    `cmd:"" group:"Operating" help:"Make the gateway match a settings file."`
	Export   exportCommand   `cmd:"" group:"Operating" help:"Print every unfinished message as JSON Lines, without consuming any."`
	Import   importCommand   `cmd:"" group:"Operating" help:"Store the export on standard input. It is safe to run again."`
	Schedule scheduleCommand `cmd:"" group:"Operating" help:"Manage what is sent at set times."`
	Audit    auditCommand    `cmd:"" group:"Operating" help:"List who did what, the newest first."`

	Plugin pluginCommand `cmd:"" group:"Plugins" help:"Manage WebAssembly plugins."`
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
	args := arguments()
	command, err := parser.Parse(args)
	if err == nil {
		err = command.Run()
	} else if strings.HasPrefix(args[0], "-") {
		err = fmt.Errorf("%w; flags go after the command's name, as in postern ls --json", err)
	}
	if postern.CodeOf(err) == api.CodeUnauthenticated {
		err = fmt.Errorf("%w; this command takes the key in --key or POSTERN_KEY", err)
	}
	if err != nil {
		parser.FatalIfErrorf(printableError{err})
	}
}

// arguments respells the ways in which people ask other programs for help or a version.
func arguments() []string {
	args := os.Args[1:]
	switch {
	case len(args) == 0:
		return []string{"--help"}
	case args[0] == "help":
		return append(args[1:], "--help")
	case args[0] == "--version":
		args[0] = "version"
	}
	return args
}
