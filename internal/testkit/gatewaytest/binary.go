package gatewaytest

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/postern/postern/internal/testkit/pgtest"
)

const module = "github.com/postern/postern"

var built struct {
	once sync.Once
	path string
	err  error
}

// Binary returns the path of the postern program: POSTERN_TEST_BINARY if that
// is set, or else a build that all tests in this binary share.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("POSTERN_TEST_BINARY"); path != "" {
		return path
	}
	dir, root := pgtest.ScratchDir(t), RepositoryRoot(t)
	built.once.Do(func() {
		watchSources(root)
		built.path = filepath.Join(dir, "bin", "postern")
		build := exec.Command("go", "build", "-o", built.path, "./cmd/postern")
		build.Dir = root
		if output, err := build.CombinedOutput(); err != nil {
			built.err = fmt.Errorf("build postern: %w\n%s", err, output)
		}
	})
	if built.err != nil {
		t.Fatal(built.err)
	}
	return built.path
}

var release struct {
	once sync.Once
	path string
	err  error
}

// ReleaseBinary returns the path of the latest release's postern program, which
// scripts/release builds from git history and keeps.
func ReleaseBinary(t testing.TB) string {
	t.Helper()
	root := RepositoryRoot(t)
	release.once.Do(func() {
		// This file names the release. Looking at it makes `go test` run again when it changes.
		_, _ = os.Stat(filepath.Join(root, "scripts", "lib.sh"))
		var complaints strings.Builder
		script := exec.Command(filepath.Join(root, "scripts", "release"))
		script.Stderr = &complaints
		output, err := script.Output()
		if err != nil {
			release.err = fmt.Errorf("scripts/release: %w\n%s", err, &complaints)
		}
		release.path = strings.TrimSpace(string(output))
	})
	if release.err != nil {
		t.Fatal(release.err)
	}
	return release.path
}

// watchSources lists every source directory. `go test` notes what a test reads,
// but not what its child processes do, and would otherwise reuse a result from
// before the program changed.
func watchSources(root string) {
	_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		return nil
	})
}

var repositoryRoot = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
})

// RepositoryRoot returns the directory of Postern's root module.
func RepositoryRoot(t testing.TB) string {
	t.Helper()
	dir, err := repositoryRoot()
	if err != nil {
		t.Fatalf("find module %s: %v", module, err)
	}
	return strings.TrimSpace(string(dir))
}
