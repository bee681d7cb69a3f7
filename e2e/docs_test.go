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
	shows := func(printed, shown string) string {
		return "~~~sh\necho '" + printed + "'\n~~~\n~~~json\n" + shown + "\n~~~\n"
	}
	for name, tc := range map[string]struct{ page, want string }{
		"failing command": {"~~~sh\nx=1\n~~~\n~~~sh\ntest $x = 2\n~~~\n", "4: exit status 1"},
		"failing SQL":     {"~~~sql\nSELECT nothing;\nSELECT 1;\n~~~\n", `"nothing" does not exist`},
		"HTTP error":      {missing, "HTTP 404"},
		"wrong value":     {shows(`{"a": [{"b": 1}]}`, `{"a": [{"b": 2}]}`), "differs"},
		"wrong order":     {shows(`{"a": [1, 2]}`, `{"a": [2, 1]}`), "differs"},
		"extra item":      {shows(`{"a": [1, 2]}`, `{"a": [1]}`), "differs"},
		"id that is none": {shows(`{"id": "17"}`, `{"id": "ID:0000000000000001"}`), "differs"},
		"wrong text":      {"~~~sh\necho one\n~~~\n~~~text\ntwo\n~~~\n", "differs"},
		"wrong code":      {missing + "\n~~~json\n{\"code\": \"wrong\"}\n~~~\n", "differs"},
		"missing field":   {shows(`{"a": [{"b": 1}]}`, `{"a": [{"c": 1}]}`), "differs"},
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

// docsExample is a block to run, with any output that is shown under it.
type docsExample struct {
	line           int
	language, code string
	json, text     string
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
		case exampleEnd < 0 || strings.TrimSpace(markdown[exampleEnd:at[0]]) != "":
		case language == "json":
			examples[len(examples)-1].json = code
		case language == "text":
			examples[len(examples)-1].text = code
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

// docsGateway starts a gateway for a page, or chooses an address for the one that it starts itself.
func docsGateway(t *testing.T, examples []docsExample) (address string, environment []string) {
	if strings.Contains(examples[0].code, " serve ") {
		address = fmt.Sprint("127.0.0.1:", pgtest.FreePort(t))
		return address, []string{"POSTERN_LISTEN=" + address}
	}
	database := pgtest.Database(t)
	gateway := gatewaytest.Start(t, database)
	return gateway.Addr, []string{"DATABASE_URL=" + database, "POSTERN_DATABASE_URL=" + database, "POSTERN_URL=" + gateway.URL}
}

// runDocsPage returns the first example's failure, starting with its line number.
func runDocsPage(t *testing.T, markdown string) error {
	examples := docsExamples(markdown)
	if len(examples) == 0 {
		return nil
	}
	dir := t.TempDir()
	address, environment := docsGateway(t, examples)

	script := docsPrelude
	for _, e := range examples {
		code := strings.NewReplacer("localhost:7470", address, "127.0.0.1:7470", address).Replace(e.code)
		if e.language == "sql" {
			code = "psql -X -v ON_ERROR_STOP=1 \"$DATABASE_URL\" <<'END_OF_SQL'\n" + code + "END_OF_SQL\n"
		}
		script += fmt.Sprintf("example %d\n%s\n", e.line, code)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	shell := exec.CommandContext(ctx, "bash", "-e", "-c", script+"example end")
	shell.Dir = ".."
	shell.Env = slices.Concat(gatewaytest.Environ(), environment, []string{
		"EXAMPLES=" + dir, "PATH=" + filepath.Dir(gatewaytest.Binary(t)) + ":" + pgtest.BinDir(t) + ":" + os.Getenv("PATH"),
	})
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
	if e.text != "" && !slices.Equal(strings.Fields(stdout), strings.Fields(e.text)) {
		return fmt.Errorf("the output differs from the one shown:\n%s", e.text)
	}
	printed, showsProblem := jsonWithin(stdout), false
	for values := json.NewDecoder(strings.NewReader(e.json)); ; {
		var shown any
		if err := values.Decode(&shown); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("the response shown is not JSON: %w", err)
		}
		if !slices.ContainsFunc(printed, func(actual any) bool { return matchesShown(actual, shown) }) {
			return fmt.Errorf("the response differs from the one shown:\n%s", e.json)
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

// varying are the kinds of string that differ from run to run: a message's id, a receipt, a time and a temporary path.
var varying = []*regexp.Regexp{
	regexp.MustCompile(`^ID:[0-9a-f]{16}$`),
	regexp.MustCompile(`^A[\w-]{31}$`),
	regexp.MustCompile(`^\d{4}-\d\d-\d\dT[\d:.]+Z$`),
	regexp.MustCompile(`^queues/tmp\.[0-9a-f]{32}$`),
}

// matchesShown lets a page leave out fields, but no item of an array.
func matchesShown(actual, shown any) bool {
	switch shown := shown.(type) {
	case map[string]any:
		object, ok := actual.(map[string]any)
		for name, want := range shown {
			if got, present := object[name]; !present || !matchesShown(got, want) {
				return false
			}
		}
		return ok
	case []any:
		items, ok := actual.([]any)
		return ok && slices.EqualFunc(items, shown, matchesShown)
	case string:
		text, _ := actual.(string)
		if slices.ContainsFunc(varying, func(kind *regexp.Regexp) bool { return kind.MatchString(shown) && kind.MatchString(text) }) {
			return true
		}
	}
	return actual == shown
}
