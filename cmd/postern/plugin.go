package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/postern/postern/sdk/go/api"
)

type pluginCommand struct {
	Put  pluginPutCommand  `cmd:"" help:"Upload a WebAssembly module, or replace one."`
	Ls   pluginLsCommand   `cmd:"" help:"List the plugins."`
	Test pluginTestCommand `cmd:"" help:"Run a plugin on a message that is not sent."`
	Rm   pluginRmCommand   `cmd:"" help:"Delete a plugin."`
}

type pluginPutCommand struct {
	Name nameArgument `arg:"" help:"The plugin's name."`
	File string       `arg:"" help:"Its .wasm file."`
	client
}

func (c *pluginPutCommand) Run(ctx context.Context) error {
	module, err := os.ReadFile(c.File)
	if err != nil {
		return err
	}
	body, err := c.open(ctx, http.MethodPut, "plugins/"+string(c.Name), nil, module)
	if err != nil {
		return err
	}
	defer body.Close()
	var plugin api.Plugin
	if err := json.NewDecoder(body).Decode(&plugin); err != nil {
		return err
	}
	return c.report(plugin, "Stored %s, with SHA-256 %s.", plugin.Name, plugin.Sha256)
}

type pluginLsCommand struct{ client }

func (c *pluginLsCommand) Run(ctx context.Context) error {
	t := c.table("NAME", "FILTER", "TRANSFORM", "SIZE", "UPDATED", "SHA-256")
	return eachItem(ctx, &c.client, t, "plugins", nil, func(p api.Plugin) []any {
		return []any{p.Name, p.Filter, p.Transform, humanize.IBytes(uint64(p.Size)), localTime(p.UpdatedAt), fmt.Sprintf("%.12s", p.Sha256)}
	})
}

type pluginTestCommand struct {
	Name   nameArgument `arg:"" help:"The plugin's name."`
	Body   *string      `arg:"" optional:"" help:"The message's body. The default is standard input."`
	Config string       `placeholder:"JSON" help:"The plugin's config."`
	content
	client
}

func (c *pluginTestCommand) Run(ctx context.Context) error {
	m, err := c.message()
	if err != nil {
		return err
	}
	if m.Body, err = c.wholeBody(ctx, c.Body); err != nil {
		return err
	}
	request := map[string]any{"message": map[string]any{"body": m.Body, "body_type": m.BodyType, "type": m.Type, "properties": m.Properties}}
	if c.Config != "" {
		if !json.Valid([]byte(c.Config)) {
			return fmt.Errorf(`--config %q is not JSON; write it like '{"field": "card"}'`, c.Config)
		}
		request["config"] = json.RawMessage(c.Config)
	}
	var result api.PluginTestResult
	if err := c.conn.Call(ctx, http.MethodPost, "plugins/"+string(c.Name)+"/test", nil, request, &result); err != nil {
		return err
	}
	if c.JSON {
		return printJSON(result)
	}
	for _, log := range result.Logs {
		fmt.Fprintf(os.Stderr, "%s: %s\n", log.Level, printable(log.Text))
	}
	if result.Message == nil {
		_, err = fmt.Println("The filter skipped the message.")
		return err
	}
	message, err := json.Marshal(result.Message)
	if err != nil {
		return err
	}
	return c.printFields(message)
}

type pluginRmCommand struct {
	Name nameArgument `arg:"" help:"The plugin's name."`
	client
}

func (c *pluginRmCommand) Run(ctx context.Context) error {
	return c.delete(ctx, "plugins/"+string(c.Name), nil)
}
