package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// TestDocs runs each page's sh and sql blocks in order, in one shell, against a
// gateway of the page's own. A block marked "sh norun" is left out.
func TestDocs(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob("../docs/*.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, page := range append(pages, "../README.md") {
		t.Run(filepath.Base(page), func(t *testing.T) {
			t.Parallel()
			markdown, err := os.ReadFile(page)
			if err != nil {
				t.Fatal(err)
			}
			if err := runDocsPage(t, string(markdown)); err != nil {
				t.Errorf("%s:%v", page, err)
			}
		})
	}
}

func TestDocsCheckCatchesWrongExamples(t *testing.T) {
	t.Parallel()
	const missing = "~~~sh\ncurl localhost:7470/v1/queues/missing\n~~~\n"
	for name, tc := range map[string]struct{ page, want string }{
		"failing command": {"~~~sh\nx=1\n~~~\n~~~sh\ntest $x = 2\n~~~\n", "4: exit status 1"},
		"failing SQL":     {"~~~sql\nSELECT nothing;\nSELECT 1;\n~~~\n", `"nothing" does not exist`},
		"HTTP error":      {missing, "HTTP 404"},
		"wrong code":      {missing + "\n~~~json\n{\"code\": \"wrong\"}\n~~~\n", "lacks"},
		"missing field":   {"~~~sh\necho '{\"a\": [{\"b\": 1}]}'\n~~~\n~~~json\n{\"a\": [{\"c\": 1}]}\n~~~\n", "lacks"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			err := runDocsPage(t, strings.ReplaceAll(tc.page, "~~~", "```"))
			if err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("got %v, want an error with %q", err, tc.want)
			}
		})
	}
}

// docsExample is a block to run, with the JSON answer shown under it, if any.
type docsExample struct {
	line                   int
	language, code, answer string
}

var fencedBlock = regexp.MustCompile("(?ms)^( *)```([^\n]*)\n(.*?)^ *```$")

func docsExamples(markdown string) []docsExample {
	var examples []docsExample
	exampleEnd := -1
	for _, at := range fencedBlock.FindAllStringSubmatchIndex(markdown, -1) {
		indent, language := markdown[at[2]:at[3]], strings.TrimSpace(markdown[at[4]:at[5]])
		code := strings.ReplaceAll("\n"+markdown[at[6]:at[7]], "\n"+indent, "\n")[1:]
		switch {
		case language == "sh" || language == "sql":
			examples = append(examples, docsExample{line: 1 + strings.Count(markdown[:at[0]], "\n"), language: language, code: code})
			exampleEnd = at[1]
		case language == "json" && exampleEnd >= 0 && strings.TrimSpace(markdown[exampleEnd:at[0]]) == "":
			examples[len(examples)-1].answer = code
		}
	}
	return examples
}

// docsPrelude makes curl keep its response headers beside the example's output.
const docsPrelude = `
example() { export EXAMPLE="$EXAMPLES/$1"; exec >"$EXAMPLE.out" 2>"$EXAMPLE.err"; }
curl() { command curl --no-progress-meter --dump-header "$(mktemp "$EXAMPLE.headers.XXXXXX")" "$@"; }
export -f curl
`

// runDocsPage returns the first example's failure, starting with its line number.
func runDocsPage(t *testing.T, markdown string) error {
	examples := docsExamples(markdown)
	if len(examples) == 0 {
		return nil
	}
	database, dir := pgtest.Database(t), t.TempDir()
	gateway := gatewaytest.Start(t, database)

	script := docsPrelude
	for _, e := range examples {
		code := strings.NewReplacer("localhost:7470", gateway.Addr, "127.0.0.1:7470", gateway.Addr).Replace(e.code)
		if e.language == "sql" {
			code = "psql -X -v ON_ERROR_STOP=1 \"$DATABASE_URL\" <<'END_OF_SQL'\n" + code + "END_OF_SQL\n"
		}
		script += fmt.Sprintf("example %d\n%s\n", e.line, code)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	shell := exec.CommandContext(ctx, "bash", "-e", "-c", script+"example end")
	shell.Dir = ".."
	shell.Env = append(gatewaytest.Environ(),
		"PATH="+filepath.Dir(gatewaytest.Binary(t))+":"+os.Getenv("PATH")+":"+pgtest.BinDir(t),
		"EXAMPLES="+dir, "DATABASE_URL="+database, "POSTERN_DATABASE_URL="+database, "POSTERN_URL="+gateway.URL)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	exit := shell.Wait()
	_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) // whatever the page left in the background

	for i, e := range examples {
		prefix, next := filepath.Join(dir, fmt.Sprint(e.line)), "end"
		if i+1 < len(examples) {
			next = fmt.Sprint(examples[i+1].line)
		}
		stdout, _ := os.ReadFile(prefix + ".out")
		stderr, _ := os.ReadFile(prefix + ".err")
		err := e.check(prefix, string(stdout))
		if _, notReached := os.Stat(filepath.Join(dir, next+".out")); notReached != nil {
			err = errors.Join(exit, ctx.Err(), errors.New("the shell ended here"))
		}
		if err != nil {
			return fmt.Errorf("%d: %w\n%s--- printed:\n%.4000s\n%.4000s", e.line, err, e.code, stdout, stderr)
		}
	}
	return nil
}

var httpErrorStatus = regexp.MustCompile(`(?m)^HTTP/\S+ ([45]\d\d)`)

// check compares what an example did with what the page shows.
func (e docsExample) check(prefix, stdout string) error {
	printed, showsProblem := jsonWithin(stdout), false
	for answers := json.NewDecoder(strings.NewReader(e.answer)); ; {
		var shown any
		if err := answers.Decode(&shown); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("the answer shown is not JSON: %w", err)
		}
		if !slices.ContainsFunc(printed, func(actual any) bool { return hasFieldsShown(actual, shown) }) {
			return fmt.Errorf("the real answer lacks a field or the code of the one shown:\n%s", e.answer)
		}
		if object, ok := shown.(map[string]any); ok && object["code"] != nil {
			showsProblem = true
		}
	}
	responses, err := filepath.Glob(prefix + ".headers.*")
	for _, path := range responses {
		headers, _ := os.ReadFile(path)
		if status := httpErrorStatus.FindSubmatch(headers); status != nil && !showsProblem {
			return fmt.Errorf("curl got HTTP %s, and the page shows no problem document", status[1])
		}
	}
	return err
}

// jsonWithin returns the JSON values in output, passing over any other text.
func jsonWithin(output string) []any {
	var values []any
	for output != "" {
		var value any
		decoder := json.NewDecoder(strings.NewReader(output))
		if decoder.Decode(&value) == nil {
			values, output = append(values, value), output[decoder.InputOffset():]
		} else if next := strings.IndexAny(output[1:], "{["); next >= 0 {
			output = output[1+next:]
		} else {
			break
		}
	}
	return values
}

// hasFieldsShown ignores values, since ids and times differ, except that of "code".
func hasFieldsShown(actual, shown any) bool {
	switch shown := shown.(type) {
	case map[string]any:
		object, ok := actual.(map[string]any)
		for name, want := range shown {
			got, present := object[name]
			if !present || !hasFieldsShown(got, want) || name == "code" && fmt.Sprint(got) != fmt.Sprint(want) {
				return false
			}
		}
		return ok
	case []any:
		items, ok := actual.([]any)
		for _, want := range shown {
			if !slices.ContainsFunc(items, func(got any) bool { return hasFieldsShown(got, want) }) {
				return false
			}
		}
		return ok
	}
	return true
}
