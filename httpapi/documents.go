package httpapi

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern/postern/internal/console"
)

//go:embed docs.html
var docsTemplate string

var htmlType = []string{"text/html; charset=utf-8"}

// documentRoutes serves the OpenAPI document, as JSON and as a page. Each is
// made when it is first asked for.
func (a *api) documentRoutes() {
	serve := func(path string, contentType []string, render func(*huma.OpenAPI) ([]byte, error)) {
		document := sync.OnceValues(func() ([]byte, error) { return render(publish()) })
		a.serve("GET "+path, public, func(c *call) error {
			body, err := document()
			if err != nil {
				return err
			}
			c.w.Header().Set("Content-Security-Policy", console.Policy)
			return c.respondBytes(http.StatusOK, contentType, body)
		})
	}
	serve("/openapi.json", jsonType, marshalSpec)
	serve("/settings.schema.json", jsonType, settingsSchema)
	serve("/docs", htmlType, renderDocs)
}

func renderDocs(spec *huma.OpenAPI) ([]byte, error) {
	page, err := template.New("docs").Funcs(template.FuncMap{
		"operations": func(tag string) []*huma.Operation { return tagged(spec, tag) },
		"refName":    func(ref string) string { return strings.TrimPrefix(ref, schemaPrefix) },
		"title":      func(tag *huma.Tag) any { return cmp.Or[any](tag.Extensions[displayName], tag.Name) },
		"json":       func(value any) (string, error) { text, err := json.Marshal(value); return string(text), err },
		"has":        slices.Contains[[]string],
		"isSchema":   func(value any) bool { _, ok := value.(*huma.Schema); return ok },
		"whole":      func(bound *float64) string { return fmt.Sprintf("%.0f", *bound) },
	}).Parse(docsTemplate)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = page.Execute(&out, spec)
	return out.Bytes(), err
}

func tagged(spec *huma.OpenAPI, tag string) []*huma.Operation {
	return slices.DeleteFunc(operations(spec), func(op *huma.Operation) bool { return !slices.Contains(op.Tags, tag) })
}
