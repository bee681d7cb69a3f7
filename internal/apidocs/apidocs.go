// Package apidocs holds the API reference: RapiDoc, and a page that shows /openapi.json in it.
// The page's sources are in src, and `npm run generate` builds them into assets.
package apidocs

import (
	"embed"
	"sync"

	"github.com/postern/postern/internal/console"
)

// Policy is the page's Content-Security-Policy. It allows no inline script, no eval and nothing from
// another origin. Unlike the console's, it allows style attributes and asks for no Trusted Types:
// RapiDoc's templates have the former, and it cleans Markdown with DOMParser in some browsers.
const Policy = "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; img-src 'self' data:; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// Page is the HTML of /docs. Its links are relative, so it works behind a path prefix.
//
//go:embed src/index.html
var Page []byte

//go:embed assets
var files embed.FS

// Assets returns what Page loads from docs/, by name.
var Assets = sync.OnceValue(func() map[string]console.Asset { return console.ReadAssets(files) })
