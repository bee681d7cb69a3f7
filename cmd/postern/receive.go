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
	return c.receive(ctx, string(c.Path), wait)
}

// receive acks a message only once it has been written out.
func (c *consumer) receive(ctx context.Context, source string, wait time.Duration) (err error) {
	session, settling := c.conn.Session(postern.ClientAck), context.WithoutCancel(ctx)
	defer func() { err = errors.Join(err, session.Close(settling)) }()
	m, err := session.Consumer(source, postern.ConsumerOptions{Selector: c.Selector, Plugins: c.plugins()}).ReceiveTimeout(ctx, wait)
	switch {
	case err != nil && ctx.Err() != nil:
		return errInterrupted
	case err != nil:
		return err
	case m == nil:
		return fmt.Errorf("no message came from %s within %v", source, wait)
	}
	if err := c.printMessage(m); err != nil {
		return err
	}
	return session.Acknowledge(settling)
}

func (c *consumer) plugins() (plugins []api.PluginRef) {
	for _, plugin := range c.Plugin {
		name, config, _ := strings.Cut(plugin, ":")
		plugins = append(plugins, api.PluginRef{Name: name, Config: []byte(config)})
	}
	return plugins
}
