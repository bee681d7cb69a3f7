package main

import (
	"context"
	"net/http"
	"net/url"
)

type deleteCommand struct {
	Path     pathArgument `arg:"" help:"The queue, topic or subscription."`
	IfUnused bool         `help:"Fail if it has a consumer, a lease or a push."`
	client
}

func (c *deleteCommand) Run(ctx context.Context) error {
	query := url.Values{}
	if c.IfUnused {
		query.Set("if_unused", "true")
	}
	return c.delete(ctx, string(c.Path), query)
}

func (c *client) delete(ctx context.Context, path string, query url.Values) error {
	if err := c.conn.Call(ctx, http.MethodDelete, path, query, nil, nil); err != nil {
		return err
	}
	return c.report(map[string]string{"deleted": path}, "Deleted %s.", path)
}
