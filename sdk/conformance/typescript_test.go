package conformance

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/internal/child"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

var buildTypeScript = sync.OnceValue(func() error {
	build := exec.Command("npm", "run", "build")
	build.Dir = "../typescript"
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the TypeScript SDK, after scripts/setup: %w\n%s", err, output)
	}
	return nil
})

func startTypeScript(t *testing.T, urls []string) driver {
	if err := buildTypeScript(); err != nil {
		t.Fatal(err)
	}
	node := exec.Command("node", append([]string{"../typescript/dist/test/driver.js"}, urls...)...)
	node.Stderr = os.Stderr
	in, err := node.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	out, err := node.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	process, err := child.Start(node, syscall.SIGKILL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = process.Stop(syscall.SIGKILL) })
	steps, outcomes := json.NewEncoder(in), json.NewDecoder(out)
	return func(s step) (o outcome) {
		defer time.AfterFunc(patience, func() { process.Signal(syscall.SIGKILL) }).Stop()
		if err := steps.Encode(s); err != nil {
			t.Fatal(err)
		}
		if err := outcomes.Decode(&o); err != nil {
			t.Fatalf("node died, or took longer than %v: %v", patience, err)
		}
		return o
	}
}

func TestWhatOnlyTheTypeScriptSDKDoes(t *testing.T) {
	t.Parallel()
	if err := buildTypeScript(); err != nil {
		t.Fatal(err)
	}
	shell(t, "../typescript", "node dist/test/connection.test.js", "POSTERN_URL="+gatewaytest.Start(t, pgtest.Database(t)).URL)
}
