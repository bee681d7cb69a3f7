package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

func TestThePythonPagesProgramsRunInEmptyProjects(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/python.md")
	if err != nil {
		t.Fatal(err)
	}
	examples := regexp.MustCompile("(?s)```python\n(.*?)```\n```text\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if want := strings.Count(string(page), "```python"); len(examples) != want || want == 0 {
		t.Fatalf("%d of the %d programs show their output", len(examples), want)
	}
	for name, install := range map[string]string{
		"wheel": `
			pip wheel --no-deps --no-build-isolation "$ROOT/sdk/python"
			install postern_client-*.whl
			"$PYTHON" -m mypy --strict --python-executable venv/bin/python example*.py >&2`,
		// A repository of its own has the changes that the checkout has not committed.
		"git": `
			mkdir repository && tar -c --exclude __pycache__ --exclude .venv -C "$ROOT" sdk/python | tar -x -C repository
			git -C repository init -q && git -C repository add .
			git -C repository -c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false commit -qm SDK
			install "git+file://$PWD/repository#subdirectory=sdk/python"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			database, dir := pgtest.Database(t), t.TempDir()
			gateway := gatewaytest.Start(t, database)
			var want string
			for i, example := range examples {
				program := strings.ReplaceAll(example[1], "localhost:7470", gateway.Addr)
				if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("example%d.py", i)), []byte(program), 0o600); err != nil {
					t.Fatal(err)
				}
				want += example[2]
			}
			got := shell(t, dir, `
				pip() { "$PYTHON" -m pip -q --disable-pip-version-check "$@" >&2; }
				install() { pip --python venv/bin/python install --no-compile "$1" 'psycopg[binary]'; }
				"$PYTHON" -m venv --without-pip venv`+install+`
				for example in example*.py; do venv/bin/python -W error "$example" 2>&1; done`,
				"PYTHON="+python(t), "DATABASE_URL="+database, cacheBytecode)
			if got != want {
				t.Errorf("they printed %q, want %q", got, want)
			}
		})
	}
}
