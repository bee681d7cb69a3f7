package httpapi

import (
	"net/http"

	"github.com/postern/postern/internal/console"
)

// consoleRoutes serves the console's files. They hold no data, so they need no key.
func (a *api) consoleRoutes() {
	a.serve("GET /{$}", public, func(c *call) error {
		return c.respondAsset(console.Assets()[console.Page])
	})
	for name, asset := range console.Assets() {
		if name != console.Page {
			a.serve("GET /assets/"+name, public, func(c *call) error {
				return c.respondAsset(asset)
			})
		}
	}
}

func (c *call) respondAsset(asset console.Asset) error {
	header := c.w.Header()
	header.Set("Content-Security-Policy", console.Policy)
	header.Set("Cache-Control", "no-cache") // names stay the same across upgrades
	header.Set("ETag", asset.ETag)
	if c.r.Header.Get("If-None-Match") == asset.ETag {
		c.begin(http.StatusNotModified)
		return nil
	}
	return c.respondBytes(http.StatusOK, []string{asset.ContentType}, asset.Body)
}
