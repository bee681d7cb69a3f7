package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	postern "github.com/postern/postern/sdk/go"
)

type tailCommand struct {
	Path  pathArgument `arg:"" help:"A topic to watch, or a queue or subscription to consume."`
	Count uint         `short:"n" help:"Stop after this many messages."`
	consumer
}

func (c *tailCommand) Run(ctx context.Context) error {
	if c.Path.isTopic() {
		return c.watch(ctx)
	}
	if err := c.receive(ctx, string(c.Path), c.Count, forever); !errors.Is(err, errInterrupted) {
		return err
	}
	return nil
}

func (c *tailCommand) watch(ctx context.Context) error {
	options := postern.SubscribeOptions{Selector: c.Selector, Plugins: c.plugins(), Ready: func() {
		fmt.Fprintf(os.Stderr, "Watching %s.\n", c.Path)
	}}
	var n uint
	for m, err := range c.conn.Subscribe(ctx, string(c.Path), options) {
		if errors.Is(err, postern.ErrGap) {
			notify("warning: %v", err)
			continue
		}
		if err == nil {
			err = c.printMessage(m)
		}
		if n++; err != nil || n == c.Count {
			return err
		}
	}
	return nil
}
