package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

const forever = time.Duration(math.MaxInt64)

// consumer is the flags that receive and tail share.
type consumer struct {
	Selector string   `help:"Take only the messages that match, such as \"region = 'eu'\"."`
	Plugin   []string `sep:"none" placeholder:"NAME[:JSON]" help:"Run them through a plugin, with its config."`
	Raw      bool     `help:"Add no line end, so that a pipe or a file gets exactly the body."`
	client
}

type receiveCommand struct {
	Path sourceArgument `arg:"" help:"The queue or subscription."`
	Wait *time.Duration `help:"Fail if no message comes within this, such as 0 or 10s. The default is to wait for ever."`
	consumer
}

func (c *receiveCommand) Run(ctx context.Context) error {
	wait := forever
	if c.Wait != nil {
		wait = *c.Wait
	}
	return c.receive(ctx, string(c.Path), 1, wait)
}

// receive prints count messages, or with 0 all that come, and waits up to wait for each.
// It opens a connection if the source is exclusive.
func (c *consumer) receive(ctx context.Context, source string, count uint, wait time.Duration) (err error) {
	// Reading the source's settings would need more than the scope consume. If something
	// else was invalid, the second try fails in the same way.
	printed, err := c.receiveInSession(ctx, source, count, wait)
	if postern.CodeOf(err) != api.CodeInvalid {
		return err
	}
	if err := c.conn.Open(ctx, postern.OpenOptions{Label: "postern command"}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.conn.Close(context.WithoutCancel(ctx))) }()
	if count > 0 {
		count -= printed
	}
	_, err = c.receiveInSession(ctx, source, count, wait)
	return err
}

// receiveInSession acks a message only once it has been written out.
func (c *consumer) receiveInSession(ctx context.Context, source string, count uint, wait time.Duration) (printed uint, err error) {
	session, settling := c.conn.Session(postern.ClientAck), context.WithoutCancel(ctx)
	defer func() { err = errors.Join(err, session.Close(settling)) }()
	from := session.Consumer(source, postern.ConsumerOptions{Selector: c.Selector, Plugins: c.plugins()})
	for ; count == 0 || printed < count; printed++ {
		m, err := from.ReceiveTimeout(ctx, wait)
		switch {
		case err != nil && ctx.Err() != nil:
			return printed, errInterrupted
		case err != nil:
			return printed, err
		case m == nil:
			return printed, fmt.Errorf("no message came from %s within %v", source, wait)
		}
		if err := c.printMessage(m); err != nil {
			return printed, err
		}
		if err := session.Acknowledge(settling); err != nil {
			return printed, err
		}
	}
	return printed, nil
}

func (c *consumer) plugins() (plugins []api.PluginRef) {
	for _, plugin := range c.Plugin {
		name, config, _ := strings.Cut(plugin, ":")
		plugins = append(plugins, api.PluginRef{Name: name, Config: []byte(config)})
	}
	return plugins
}
