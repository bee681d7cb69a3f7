package httpapi

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"maps"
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
		document := sync.OnceValues(func() ([]byte, error) { return render(a.spec()) })
		a.register(operation{method: http.MethodGet, path: path, anyQuery: true}, func(c *call) error {
			body, err := document()
			if err != nil {
				return err
			}
			c.w.Header().Set("Content-Security-Policy", console.Policy)
			return c.answerBytes(http.StatusOK, contentType, body)
		})
	}
	serve("/openapi.json", jsonType, marshalSpec)
	serve("/docs", htmlType, renderDocs)
	a.consoleRoutes()
}

func renderDocs(spec *huma.OpenAPI) ([]byte, error) {
	page, err := template.New("docs").Funcs(template.FuncMap{
		"operations": func(tag string) []*huma.Operation { return tagged(spec, tag) },
		"refName":    func(ref string) string { return strings.TrimPrefix(ref, schemaPrefix) },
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

func tagged(spec *huma.OpenAPI, tag string) (operations []*huma.Operation) {
	for _, path := range slices.Sorted(maps.Keys(spec.Paths)) {
		item := spec.Paths[path]
		for _, op := range []*huma.Operation{item.Put, item.Post, item.Get, item.Delete} {
			if op != nil && slices.Contains(op.Tags, tag) {
				operations = append(operations, op)
			}
		}
	}
	return operations
}
