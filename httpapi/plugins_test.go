package httpapi_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func TestPluginRoutes(t *testing.T) {
	t.Parallel()
	g := start(t)
	wasm := []string{"Content-Type", "application/wasm"}
	module := plugintest.Guest(t, plugintest.KeepEndingInY)
	g.Put(t, "plugins/y", module, wasm...).Want(t, http.StatusCreated)
	g.Put(t, "plugins/y", module, "Content-Type", "application/x-www-form-urlencoded").Want(t, http.StatusOK)
	g.Put(t, "plugins/trap", plugintest.Guest(t, plugintest.TrappingFilter), wasm...)
	equal(t, "sha256", field(t, g.Get(t, "plugins/y"), "sha256"), fmt.Sprintf(`"%x"`, sha256.Sum256(module)))
	g.Do(t, "PUT", "plugins/y", module).Problem(t, 415, core.UnsupportedType, "application/wasm")
	g.Do(t, "PUT", "plugins/y", "(module)", wasm...).Problem(t, 422, core.InvalidPlugin)

	kept := g.Post(t, "plugins/y/test", `{"message": {"body": "yay"}, "config": {"a": 1}}`)
	equal(t, "kept", apitest.Decode[struct{ Message apitest.Message }](t, kept.Body).Message.Text(), "yay")
	equal(t, "keep", field(t, g.Post(t, "plugins/y/test", `{"message": {"body": "no"}}`), "keep"), "false")
	g.Do(t, "POST", "plugins/trap/test", nil).Problem(t, 422, core.PluginFailed)

	g.SendText(t, "queues/q", "no", "yay")
	equal(t, "streamed", g.Stream(t, "queues/q/stream?plugin=y&plugin="+url.QueryEscape(`y:{"a":"b:c"}`)).Message(t).Text(), "yay")
	batch := apitest.Decode[apitest.Batch](t, g.Post(t, "queues/q/receive", `{"plugins": [{"name": "trap"}]}`).Body)
	if len(batch.Messages) != 0 || len(batch.Problems) != 1 || batch.Problems[0].Code != core.PluginFailed {
		t.Errorf("received %+v", batch)
	}

	g.Put(t, "topics/t/subscriptions/s", `{"plugins": [{"name": "y", "config": {"n": 9007199254740993}}]}`)
	equal(t, "plugins", field(t, g.Get(t, "topics/t/subscriptions/s"), "plugins"), `[{"name":"y","config":{"n":9007199254740993}}]`)
	g.Do(t, "DELETE", "plugins/y", nil).Problem(t, 409, core.Conflict)
	g.Delete(t, "plugins/trap")
	g.Do(t, "GET", "plugins/trap", nil).Problem(t, 404, core.NotFound)
}
