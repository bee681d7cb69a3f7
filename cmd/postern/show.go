package main

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
)

type showCommand struct {
	Path string `arg:"" help:"A queue, a topic, a subscription, or a message's id."`
	client
}

func (c *showCommand) Run(ctx context.Context) error {
	path := pathArgument("messages/" + c.Path)
	if !strings.HasPrefix(c.Path, "ID:") {
		if err := path.UnmarshalText([]byte(c.Path)); err != nil {
			return err
		}
	}
	var object json.RawMessage
	if err := c.conn.Call(ctx, http.MethodGet, string(path), nil, nil, &object); err != nil {
		return err
	}
	return c.printFields(object)
}
