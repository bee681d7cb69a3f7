package migrate

import (
	"context"
	"io/fs"
)

// pgtest imports this package, so the tests live outside it.
var CheckServer = checkServer

// UpFrom applies other migrations than Postern's, and no functions.
func UpFrom(ctx context.Context, url string, files fs.FS) error {
	return UpWith(ctx, url, files, "SELECT true", func(bool) string { return "" })
}

// UpWith is UpFrom with functions.
func UpWith(ctx context.Context, url string, files fs.FS, installed string, functions func(bool) string) error {
	return up(ctx, url, release{files, installed, functions})
}
