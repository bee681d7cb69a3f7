package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

type createCommand struct {
	Path     pathArgument `arg:"" help:"queues/NAME, topics/NAME or topics/NAME/subscriptions/NAME."`
	Settings []string     `arg:"" optional:"" sep:"none" help:"NAME=VALUE, such as lease_ms=60000."`
	client
}

func (c *createCommand) Run(ctx context.Context) error {
	settings := map[string]any{}
	for _, setting := range c.Settings {
		name, value, ok := strings.Cut(setting, "=")
		if !ok {
			return fmt.Errorf("%q is not a setting; write NAME=VALUE, such as lease_ms=60000", setting)
		}
		settings[name] = value
		if name != "selector" && name != "alias" && json.Valid([]byte(value)) {
			settings[name] = json.RawMessage(value)
		}
	}
	var created json.RawMessage
	if err := c.conn.Call(ctx, http.MethodPut, string(c.Path), nil, settings, &created); err != nil {
		return err
	}
	return c.report(created, "%s is ready.", c.Path)
}
