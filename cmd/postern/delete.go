package main

import (
	"context"
	"net/http"
)

type deleteCommand struct {
	Path pathArgument `arg:"" help:"The queue, topic or subscription."`
	client
}

func (c *deleteCommand) Run(ctx context.Context) error {
	return c.delete(ctx, string(c.Path))
}

func (c *client) delete(ctx context.Context, path string) error {
	if err := c.conn.Call(ctx, http.MethodDelete, path, nil, nil, nil); err != nil {
		return err
	}
	return c.report(map[string]string{"deleted": path}, "Deleted %s.", path)
}
