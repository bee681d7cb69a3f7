package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// It builds a gateway with the page's code added to httpapi, and the one line that the page asks for.
func TestTheContributorsRouteWorks(t *testing.T) {
	t.Parallel()
	root, dir := gatewaytest.RepositoryRoot(t), t.TempDir()
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(root, name))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	code := pageBlock(t, "contributing.md", "greetRoutes")
	overlay, _ := json.Marshal(map[string]map[string]string{"Replace": {
		"httpapi/greet.go": write("greet.go", "package httpapi\nimport \"net/http\"\n"+code),
		"httpapi/api.go":   write("api.go", strings.Replace(read("httpapi/api.go"), "a.sendRoutes()", "a.sendRoutes(); a.greetRoutes()", 1)),
	}})
	gateway := gatewaytest.New(t, pgtest.Database(t))
	gateway.Binary = filepath.Join(dir, "postern")
	build := exec.CommandContext(t.Context(), "go", "build", "-C", root, "-overlay", write("overlay.json", string(overlay)), "-ldflags=-s", "-o", gateway.Binary, "./cmd/postern")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	gateway.Restart()

	c := apitest.NewClient(t, gateway.URL)
	if got := string(c.Post(t, "queues/orders/greet", `{"name": "Ada"}`).Body); got != `{"text":"Hello, Ada, from queues/orders"}`+"\n" {
		t.Errorf("the greeting is %s", got)
	}
	c.Do(t, "POST", "topics/t/subscriptions/s/greet", `{}`).Problem(t, 422, core.Invalid, "name is missing", "at most 20 characters")
	c.Do(t, "POST", "queues/orders/greet", `{"nome": "Ada"}`).Problem(t, 422, core.Invalid, `unknown field "nome"`)
	spec := c.Get(t, "/openapi.json").Body
	published := apitest.Decode[struct {
		Components struct {
			Schemas struct {
				GreetRequest struct{ Properties struct{ Name map[string]any } }
			}
		}
	}](t, spec).Components.Schemas.GreetRequest.Properties.Name
	if !strings.Contains(string(spec), `"greetFromSubscription"`) || published["maxLength"] != json.Number("20") || published["pattern"] != nil {
		t.Errorf("the OpenAPI document lacks the route, or misdescribes its name as %v", published)
	}
}
