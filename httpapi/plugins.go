package httpapi

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

const wasmType = "application/wasm"

type pluginInput struct {
	Name string `path:"name" example:"redact" doc:"The plugin's name."`
}

type pluginTestInput struct {
	Name  string `path:"name" example:"redact" doc:"The plugin's name."`
	Typed bool   `query:"typed" doc:"Give every number among the properties with its JMS type."`
	Body  pluginTest
}

type pluginTest struct {
	Message core.MessageJSON `json:"message,omitempty" example:"{\"body\":{\"item\":\"pizza\"}}" doc:"The default is an empty message."`
	Config  json.RawMessage  `json:"config,omitempty" doc:"Any JSON, handed to the plugin first."`
}

func (a *api) pluginRoutes() {
	const path = "/v1/plugins/{name}"
	register(a, route{
		id: "putPlugin", method: http.MethodPut, path: path, tag: tagPlugins, access: toAdmin,
		summary:     "Upload or replace a plugin",
		description: "A replacement takes effect on every gateway, with no stream dropped.",
		reads:       rawBody(wasmType),
	}, a.putPlugin)
	register(a, route{
		id: "getPlugin", method: http.MethodGet, path: path, tag: tagPlugins, access: toTry,
		summary: "Show a plugin",
	}, a.getPlugin)
	register(a, route{
		id: "getPluginModule", method: http.MethodGet, path: path + "/module", tag: tagPlugins, access: toAdmin,
		summary: "Download a plugin's module",
	}, a.getModule)
	register(a, route{
		id: "deletePlugin", method: http.MethodDelete, path: path, tag: tagPlugins, access: toAdmin,
		summary:  "Delete a plugin that no source names",
		problems: []core.Code{core.Conflict},
	}, a.deletePlugin)
	register(a, route{
		id: "listPlugins", method: http.MethodGet, path: "/v1/plugins", tag: tagPlugins, access: toTry,
		summary: "List plugins by name",
	}, a.listPlugins)
	register(a, route{
		id: "testPlugin", method: http.MethodPost, path: path + "/test", tag: tagPlugins, access: toTry,
		summary:   "Run a message through a plugin, without sending it",
		largeBody: true,
	}, a.testPlugin)
}

func (a *api) putPlugin(c *call, in *pluginInput) (*upserted[core.Plugin], error) {
	if err := core.CheckName(in.Name); err != nil {
		return nil, err
	}
	switch mediaType, _ := wire.MediaType(c.r.Header.Get("Content-Type")); mediaType {
	case wasmType, bytesType, wire.FormType, "":
	default:
		return nil, core.Errorf(core.UnsupportedType, "a plugin is not %.100q; send the module as it is, with Content-Type: %s", mediaType, wasmType)
	}
	module, err := c.readBody(core.MaxModuleBytes) // not freed: the plugin host may keep it
	if err != nil {
		return nil, err
	}
	plugin, created, err := a.Plugins.Put(c.ctx(), in.Name, module.bytes, c.precondition, c.caller.Name)
	if err == nil && !created {
		plugin.Warning = c.warn(a.Plugins.CheckUses(c.ctx(), in.Name, c.caller.Name))
	}
	return upsert(plugin, created), err
}

func (a *api) getPlugin(c *call, in *pluginInput) (*body[core.Plugin], error) {
	if err := core.CheckName(in.Name); err != nil {
		return nil, err
	}
	plugin, err := a.Store.Plugins.GetPlugin(c.ctx(), in.Name)
	return &body[core.Plugin]{plugin}, err
}

func (a *api) getModule(c *call, in *pluginInput) (*body[rawContent], error) {
	plugin, err := a.getPlugin(c, in)
	if err == nil {
		err = c.reserve(1, int(plugin.Body.Size))
	}
	if err != nil {
		return nil, err
	}
	module, err := a.Store.Plugins.Module(c.ctx(), plugin.Body.SHA256)
	if err != nil {
		return nil, err
	}
	c.beginWithLength(http.StatusOK, []string{wasmType}, len(module))
	return nil, c.write(module)
}

func (a *api) deletePlugin(c *call, in *pluginInput) (*none, error) {
	if err := core.CheckName(in.Name); err != nil {
		return nil, err
	}
	return nil, a.Store.Plugins.DeletePlugin(c.ctx(), in.Name, c.caller.Name)
}

func (a *api) listPlugins(c *call, in *pageInput) (*body[page[core.Plugin]], error) {
	after, limit, err := in.checked()
	if err != nil {
		return nil, err
	}
	items, next, err := a.Store.Plugins.ListPlugins(c.ctx(), after, limit)
	return &body[page[core.Plugin]]{page[core.Plugin]{items, next}}, err
}

// loggedError is the failure of a test, with what the plugin logged before it.
type loggedError struct {
	error
	logs []core.PluginLog
}

func (e loggedError) Unwrap() error { return e.error }

func (a *api) testPlugin(c *call, in *pluginTestInput) (*body[pluginTestResult], error) {
	ref := core.PluginRef{Name: in.Name}
	if !bytes.Equal(in.Body.Config, null) {
		ref.Config = in.Body.Config
	}
	if err := core.CheckPluginRefs([]core.PluginRef{ref}); err != nil {
		return nil, err
	}
	m, err := c.asIfSent(in.Body.Message)
	if err != nil {
		return nil, err
	}
	keep, out, logs, err := a.Plugins.Test(c.ctx(), ref, m)
	if err != nil {
		return nil, loggedError{err, logs}
	}
	if keep {
		c.memory.Add(out.Footprint())
	}
	return nil, c.respondInPieces(http.StatusOK, func(b []byte, spill wire.Spill) []byte {
		b = strconv.AppendBool(append(b, `{"keep":`...), keep)
		if keep {
			b = wire.AppendMessageInPieces(append(b, `,"message":`...), out, in.Typed, spill)
		}
		return append(appendJSON(append(b, `,"logs":`...), logs), '}')
	})
}
