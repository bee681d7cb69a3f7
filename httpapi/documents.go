package httpapi

import (
	"net/http"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern/postern/internal/apidocs"
	"github.com/postern/postern/internal/console"
)

var htmlType = []string{"text/html; charset=utf-8"}

// documentRoutes serves the OpenAPI document, the schema of a settings file, and the API
// reference. Each document is made when it is first asked for.
func (a *api) documentRoutes() {
	serveJSON := func(path string, render func(*huma.OpenAPI) ([]byte, error)) {
		document := sync.OnceValues(func() ([]byte, error) { return render(publish()) })
		a.serve("GET "+path, public, func(c *call) error {
			body, err := document()
			if err != nil {
				return err
			}
			c.w.Header().Set("Content-Security-Policy", console.Policy)
			return c.respondBytes(http.StatusOK, jsonType, body)
		})
	}
	serveJSON("/openapi.json", marshalSpec)
	serveJSON("/settings.schema.json", settingsSchema)

	a.serve("GET /docs", public, func(c *call) error {
		c.w.Header().Set("Content-Security-Policy", apidocs.Policy)
		return c.respondBytes(http.StatusOK, htmlType, apidocs.Page)
	})
	for name, asset := range apidocs.Assets() {
		a.serve("GET /docs/"+name, public, func(c *call) error { return c.respondAsset(asset) })
	}
}
