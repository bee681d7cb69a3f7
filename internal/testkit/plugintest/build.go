package plugintest

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// Example returns the module of a folder of examples/plugins: "json-filter", "redact" or "cloudevents".
func Example(tb testing.TB, name string) []byte {
	tb.Helper()
	dir := "examples/plugins/" + name
	files := sources(tb, dir)
	if source, ok := files[dir+"/index.ts"]; ok {
		return AssemblyScript(tb, source)
	}
	return Go(tb, files[dir+"/main.go"])
}

// Go builds a main.go against the Go kit.
func Go(tb testing.TB, source string) []byte {
	tb.Helper()
	files := sources(tb, "sdk/guest/go")
	files["go.mod"] = "module github.com/postern/postern\n\ngo 1.26.0\n"
	files["plugin/main.go"] = source
	return build(tb, files, "plugin", "plugin.wasm", "GOWORK=off GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o plugin.wasm")
}

// AssemblyScript builds an index.ts against the AssemblyScript kit, with the redact example's package files.
func AssemblyScript(tb testing.TB, source string) []byte {
	tb.Helper()
	const dir = "examples/plugins/redact"
	files := sources(tb, "sdk/guest/assemblyscript", dir)
	files[dir+"/index.ts"] = source
	return build(tb, files, dir, "redact.wasm", "npm ci --include=dev --prefer-offline --no-audit --no-fund && npm run build")
}

// sources reads the source files under some folders of the repository.
func sources(tb testing.TB, dirs ...string) map[string]string {
	tb.Helper()
	root, err := os.Getwd()
	check(tb, err)
	for ; ; root = filepath.Dir(root) {
		if _, err := os.Stat(filepath.Join(root, "sdk", "guest")); err == nil {
			break
		} else if root == filepath.Dir(root) {
			tb.Fatal("the working directory is outside the repository")
		}
	}
	repository, files := os.DirFS(root), map[string]string{}
	for _, dir := range dirs {
		check(tb, fs.WalkDir(repository, dir, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.Name() == "node_modules":
				return fs.SkipDir
			case entry.IsDir() || strings.HasSuffix(path, ".wasm"):
				return nil
			}
			content, err := fs.ReadFile(repository, path)
			files[path] = string(content)
			return err
		}))
	}
	return files
}

// building keeps parallel tests from building the same module side by side.
var building sync.Mutex

// build runs a script in a folder of a fresh copy of files, and returns the output file. Results are cached by content.
func build(tb testing.TB, files map[string]string, dir, output, script string) []byte {
	tb.Helper()
	inputs, err := json.Marshal([]any{files, script, runtime.Version()})
	check(tb, err)
	cache, err := os.UserCacheDir()
	check(tb, err)
	cache = filepath.Join(cache, "postern-test-plugins")
	cached := filepath.Join(cache, fmt.Sprintf("%x.wasm", sha256.Sum256(inputs)))

	building.Lock()
	defer building.Unlock()
	if module, err := os.ReadFile(cached); err == nil {
		return module
	}

	check(tb, os.MkdirAll(cache, 0o750))
	work, err := os.MkdirTemp(cache, "build") // beside the cache, so that the rename below is atomic
	check(tb, err)
	defer func() { check(tb, os.RemoveAll(work)) }()
	for path, content := range files {
		path = filepath.Join(work, path)
		check(tb, os.MkdirAll(filepath.Dir(path), 0o750))
		check(tb, os.WriteFile(path, []byte(content), 0o600))
	}
	cmd := exec.CommandContext(tb.Context(), "sh", "-c", script)
	cmd.Dir = filepath.Join(work, dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		tb.Fatalf("%s: %v\n%s", script, err, out)
	}
	check(tb, os.Rename(filepath.Join(cmd.Dir, output), cached))
	module, err := os.ReadFile(cached)
	check(tb, err)
	return module
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
