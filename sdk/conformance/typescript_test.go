package conformance

import (
	"fmt"
	"os/exec"
	"sync"
	"testing"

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
	return startProcess(t, exec.Command("node", append([]string{"../typescript/dist/test/driver.js"}, urls...)...))
}

func TestWhatOnlyTheTypeScriptSDKDoes(t *testing.T) {
	t.Parallel()
	shell(t, "../typescript", "node dist/test/connection.test.js", "POSTERN_URL="+gatewaytest.Start(t, pgtest.Database(t)).URL)
}
