package conformance

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// These tests are here because they share the build of the TypeScript SDK.

func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	if err := buildTypeScript(); err != nil {
		t.Fatal(err)
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "bash", "-ec", script)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(append(gatewaytest.Environ(), "ROOT="+gatewaytest.RepositoryRoot(t)), env...)
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s%s", err, output, &stderr)
	}
	return string(output)
}

func TestTheGoPagesProgramRunsInAnEmptyProject(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/go.md")
	if err != nil {
		t.Fatal(err)
	}
	gateway, dir := gatewaytest.Start(t, pgtest.Database(t)), t.TempDir()
	var program string
	for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		program += block[1]
	}
	program = strings.NewReplacer(`"log"`, `"log"; "database/sql"; "errors"; "time"`, "localhost:7470", gateway.Addr).Replace(program)
	if err := os.WriteFile(filepath.Join(dir, "main.go"), []byte(program), 0o600); err != nil {
		t.Fatal(err)
	}
	// The copy of go.mod names versions that are in the module cache.
	got := shell(t, dir, `
		cp "$ROOT/go.mod" "$ROOT/go.sum" .
		go mod edit -module example.com/shop -require github.com/postern/postern@v0.0.0 -replace "github.com/postern/postern=$ROOT"
		go list -deps . >packages
		if grep -E 'pgx|huma|wazero|postern/internal' packages; then exit 1; fi
		go run .`)
	if got != "two pizzas eu\n" {
		t.Errorf("it printed %q", got)
	}
}

func TestPriceBusterAnswersWithOneSupplierDead(t *testing.T) {
	t.Parallel()
	output := shell(t, "../..", "examples/price-buster/run -deadline 4s",
		"POSTERN_TEST_BINARY="+gatewaytest.Binary(t), "POSTERN_DATABASE_URL="+pgtest.Database(t))
	answers := regexp.MustCompile(`(\d) quotes in ([\d.]+) s:(.*)`).FindAllStringSubmatch(output, -1)
	if len(answers) != 4 {
		t.Fatalf("want four answers:\n%s", output)
	}
	for i, answer := range answers {
		seconds, _ := strconv.ParseFloat(answer[2], 64)
		alive := i < 2
		if !strings.Contains(answer[3], "push 10.25") || !strings.Contains(answer[3], "go 9.50") ||
			strings.Contains(answer[3], "typescript 8.99") != alive || !alive && (seconds < 3.9 || seconds > 20) {
			t.Errorf("answer %d is wrong:\n%s", i+1, output)
		}
	}
}
