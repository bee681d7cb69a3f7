package httpapi

import (
	"net/http"
	"strconv"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

const wasmType = "application/wasm"

func (a *api) pluginRoutes() {
	const path = "/v1/plugins/{name}"
	a.register(operation{
		id: "putPlugin", method: http.MethodPut, path: path, tag: tagPlugins,
		summary:     "Upload or replace a plugin",
		description: "A replacement takes effect on every gateway, with no stream dropped.",
		request:     rawBody(wasmType),
		answers:     answers{http.StatusOK: core.Plugin{}, http.StatusCreated: core.Plugin{}},
	}, withPluginName(a.putPlugin))
	a.register(operation{
		id: "getPlugin", method: http.MethodGet, path: path, tag: tagPlugins,
		summary: "Show a plugin",
		answers: answers{http.StatusOK: core.Plugin{}},
	}, withPluginName(a.getPlugin))
	a.register(operation{
		id: "deletePlugin", method: http.MethodDelete, path: path, tag: tagPlugins,
		summary:  "Delete a plugin that no source names",
		answers:  answers{http.StatusNoContent: nil},
		problems: []core.Code{core.Conflict},
	}, withPluginName(func(c *call, name string) error { return c.answerEmpty(a.Store.Plugins.DeletePlugin(c.ctx(), name)) }))
	a.register(operation{
		id: "listPlugins", method: http.MethodGet, path: "/v1/plugins", tag: tagPlugins,
		summary: "List plugins by name",
		query:   pageParameters,
		answers: answers{http.StatusOK: page[core.Plugin]{}},
	}, a.listPlugins)
	a.register(operation{
		id: "testPlugin", method: http.MethodPost, path: path + "/test", tag: tagPlugins,
		summary: "Run a message through a plugin, without sending it",
		query:   []parameter{typedParameter},
		request: wire.PluginTest{},
		answers: answers{http.StatusOK: pluginTestResult{}},
	}, withPluginName(a.testPlugin))
}

func withPluginName(serve func(c *call, name string) error) func(*call) error {
	return func(c *call) error {
		name := c.r.PathValue("name")
		if err := core.CheckName(name); err != nil {
			return err
		}
		return serve(c, name)
	}
}

func (a *api) putPlugin(c *call, name string) error {
	switch mediaType, _ := wire.MediaType(c.r.Header.Get("Content-Type")); mediaType {
	case wasmType, "application/octet-stream", wire.FormType, "":
	default:
		return core.Errorf(core.UnsupportedType, "a plugin is not %.100q; send the module as it is, with Content-Type: %s", mediaType, wasmType)
	}
	module, err := c.readBody(core.MaxModuleBytes) // not freed: the plugin host may keep it
	if err != nil {
		return err
	}
	plugin, created, err := a.Plugins.Put(c.ctx(), name, module.bytes)
	if err != nil {
		return err
	}
	return c.answer(putStatus(created), plugin)
}

func (a *api) getPlugin(c *call, name string) error {
	plugin, err := a.Store.Plugins.GetPlugin(c.ctx(), name)
	if err != nil {
		return err
	}
	return c.answer(http.StatusOK, plugin)
}

func (a *api) listPlugins(c *call) error {
	after, limit, err := c.page()
	if err != nil {
		return err
	}
	items, next, err := a.Store.Plugins.ListPlugins(c.ctx(), after, limit)
	if err != nil {
		return err
	}
	return c.answer(http.StatusOK, page[core.Plugin]{items, next})
}

func (a *api) testPlugin(c *call, name string) error {
	request, err := readJSON(c, wire.ParsePluginTest)
	if err != nil {
		return err
	}
	ref := core.PluginRef{Name: name, Config: request.Config}
	if err := core.CheckPluginRefs([]core.PluginRef{ref}); err != nil {
		return err
	}
	keep, out, logs, err := a.Plugins.Test(c.ctx(), ref, c.asIfSent(request.Message))
	if err != nil {
		return err
	}
	if keep {
		c.memory.Add(out.Footprint())
	}
	return c.answerInPieces(http.StatusOK, func(b []byte, spill wire.Spill) []byte {
		b = strconv.AppendBool(append(b, `{"keep":`...), keep)
		if keep {
			b = wire.AppendMessageInPieces(append(b, `,"message":`...), out, c.typed(), spill)
		}
		return append(appendJSON(append(b, `,"logs":`...), logs), '}')
	})
}
