package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/settingsfile"
)

type dumpCommand struct {
	PluginDir string `placeholder:"DIR" help:"Write the plugins' modules here, and name those files. Give it from the folder that the settings file goes in."`
	client
}

func (c *dumpCommand) Run(ctx context.Context) error {
	var file struct {
		Plugins map[string]core.PluginEntry `json:"plugins,omitempty"`
		Queues  json.RawMessage             `json:"queues,omitempty"`
		Topics  json.RawMessage             `json:"topics,omitempty"`
	}
	if err := c.conn.Call(ctx, http.MethodGet, "settings", nil, nil, &file); err != nil {
		return err
	}
	for name := range file.Plugins {
		if c.PluginDir != "" {
			path := filepath.Join(c.PluginDir, name+".wasm")
			if err := c.saveModule(ctx, name, path); err != nil {
				return err
			}
			file.Plugins[name] = core.PluginEntry{File: filepath.ToSlash(path)}
		}
	}
	text, err := json.Marshal(file)
	if err != nil {
		return err
	}
	if text = settingsfile.Escape(text); c.JSON {
		return printJSON(json.RawMessage(text))
	}
	return settingsfile.WriteYAML(os.Stdout, text)
}

func (c *dumpCommand) saveModule(ctx context.Context, name, path string) error {
	if err := core.CheckName(name); err != nil { // it is about to be part of a path
		return err
	}
	body, err := c.open(ctx, http.MethodGet, "plugins/"+name+"/module", nil, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	module, err := io.ReadAll(body)
	if err == nil {
		err = os.MkdirAll(c.PluginDir, 0o777)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(path, module, 0o666)
}
