package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func promtool(t *testing.T, args ...string) {
	t.Helper()
	if output, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput(); err != nil {
		t.Errorf("promtool, which scripts/setup installs: %v\n%s", err, output)
	}
}

func TestTheAlertsFireAndTheDashboardAsksForWhatThereIs(t *testing.T) {
	t.Parallel()
	promtool(t, "test", "rules", "../deploy/alerts_test.yml")

	alerts, dashboard := string(readTestdata(t, "../deploy", "alerts.yml")), readTestdata(t, "../deploy", "grafana.json")
	var rules []map[string]string
	for _, panel := range apitest.Decode[struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}](t, dashboard).Panels {
		for _, target := range panel.Targets {
			rules = append(rules, map[string]string{"record": "panel", "expr": strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")})
		}
	}
	text, _ := json.Marshal(map[string]any{"groups": []any{map[string]any{"name": "panels", "rules": rules}}})
	file := filepath.Join(t.TempDir(), "panels.yml")
	if err := os.WriteFile(file, text, 0o600); err != nil || len(rules) == 0 {
		t.Fatal(err, rules)
	}
	promtool(t, "check", "rules", "--lint=none", file)

	g := apitest.Start(t, pgtest.Database(t))
	g.Put(t, "settings", `{"queues": {"q": {"schedules": {"s": {"cron": "@yearly"}}}}, "topics": {"t": {"subscriptions": {"s": {"push": {"url": "http://127.0.0.1:1"}}}}}}`)
	g.Do(t, http.MethodGet, "queues/none", nil)
	metrics := string(g.Get(t, "/metrics").Body)
	for _, name := range regexp.MustCompile(`postern_\w+`).FindAllString(alerts+string(dashboard), -1) {
		if !regexp.MustCompile(`(?m)^` + name + `\b`).MatchString(metrics) {
			t.Errorf("no gateway has the metric %s", name)
		}
	}
}
