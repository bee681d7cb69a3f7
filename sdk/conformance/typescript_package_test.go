package conformance

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// The page's examples make one program. A comment after a console.log is what it prints.
func TestTheTypeScriptPackageRunsItsManualInAnEmptyProject(t *testing.T) {
	t.Parallel()
	if err := buildTypeScript(); err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile("../../docs/typescript.md")
	if err != nil {
		t.Fatal(err)
	}
	gateway, dir := gatewaytest.Start(t, pgtest.Database(t)), t.TempDir()
	program := strings.ReplaceAll(captured("(?s)```ts\n(.*?)```", string(page)), "localhost:7470", gateway.Addr)
	if err := os.WriteFile(filepath.Join(dir, "main.mts"), []byte(program), 0o600); err != nil {
		t.Fatal(err)
	}
	got := shell(t, dir, `
		echo '{}' >package.json
		npm install --silent --prefer-offline --no-audit "./$(npm pack --silent "$ROOT/sdk/typescript")"
		"$ROOT/sdk/typescript/node_modules/.bin/tsc" --strict --module nodenext --target es2022 main.mts
		node main.mjs`)
	if want := captured(`console\.log\(.*; // (.*\n)`, program); got != want || want == "" {
		t.Errorf("it printed %q, want %q", got, want)
	}
}

// captured joins the first group of every match.
func captured(pattern, text string) string {
	var all strings.Builder
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all.WriteString(match[1])
	}
	return all.String()
}
