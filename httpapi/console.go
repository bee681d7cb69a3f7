package httpapi

import (
	"net/http"

	"github.com/postern/postern/internal/console"
)

// consoleRoutes serves the console's files. They hold no data, so they need no key.
func (a *api) consoleRoutes() {
	a.register(operation{method: http.MethodGet, path: "/{$}", anyQuery: true}, func(c *call) error {
		return c.answerAsset(console.Assets()[console.Page])
	})
	for name, asset := range console.Assets() {
		if name != console.Page {
			a.register(operation{method: http.MethodGet, path: "/assets/" + name, anyQuery: true}, func(c *call) error {
				return c.answerAsset(asset)
			})
		}
	}
}

func (c *call) answerAsset(asset console.Asset) error {
	header := c.w.Header()
	header.Set("Content-Security-Policy", console.Policy)
	header.Set("Cache-Control", "no-cache") // names stay the same across upgrades
	header.Set("ETag", asset.ETag)
	if c.r.Header.Get("If-None-Match") == asset.ETag {
		c.begin(http.StatusNotModified)
		return nil
	}
	return c.answerBytes(http.StatusOK, []string{asset.ContentType}, asset.Body)
}
