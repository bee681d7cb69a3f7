// Package console holds the web console's files. Its sources are in src, and
// `npm run generate` builds them into assets.
package console

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"path"
	"sync"
)

// Policy is the Content-Security-Policy of the console.
// It allows nothing inline and nothing from another origin, and its Trusted
// Types rule makes the browser refuse any string that is assigned as markup.
const Policy = "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// Page is the name of the asset that loads the others.
const Page = "index.html"

//go:embed assets
var files embed.FS

// Not mime.TypeByExtension, whose results depend on the host.
var contentTypes = map[string]string{
	".css":   "text/css; charset=utf-8",
	".html":  "text/html; charset=utf-8",
	".js":    "text/javascript; charset=utf-8",
	".svg":   "image/svg+xml",
	".txt":   "text/plain; charset=utf-8",
	".woff2": "font/woff2",
}

// Asset is one file, ready to serve.
type Asset struct {
	Body        []byte
	ContentType string
	ETag        string
}

// Assets returns every file by its name.
var Assets = sync.OnceValue(func() map[string]Asset { return ReadAssets(files) })

// ReadAssets returns each file of an embedded folder named assets, by its name.
func ReadAssets(files embed.FS) map[string]Asset {
	entries, _ := files.ReadDir("assets") // reading what was embedded cannot fail
	assets := map[string]Asset{}
	for _, entry := range entries {
		body, _ := files.ReadFile("assets/" + entry.Name())
		assets[entry.Name()] = Asset{
			Body:        body,
			ContentType: contentTypes[path.Ext(entry.Name())],
			ETag:        fmt.Sprintf(`"%.12x"`, sha256.Sum256(body)),
		}
	}
	return assets
}
