package conformance

import (
	"cmp"
	"encoding/pem"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// cacheBytecode undoes a setting, common in containers, that would have every process compile all that it imports.
const cacheBytecode = "PYTHONDONTWRITEBYTECODE="

// python returns the interpreter that scripts/setup has given the tests' packages.
func python(t *testing.T) string {
	t.Helper()
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	path := cmp.Or(os.Getenv("POSTERN_TEST_PYTHON"), filepath.Join(cache, "postern", "python", "bin", "python"))
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("run scripts/setup first: %v", err)
	}
	return path
}

// startPython takes the SDK's face: threads or asyncio.
func startPython(face string) func(*testing.T, []string) driver {
	return func(t *testing.T, urls []string) driver {
		// As a module, the driver is compiled only once.
		cmd := exec.Command(python(t), append([]string{"-m", "driver", face}, urls...)...)
		cmd.Dir = "../python/tests"
		cmd.Env = append(gatewaytest.Environ(), "PYTHONPATH=../src", cacheBytecode)
		return startProcess(t, cmd)
	}
}

// TestPython gives a gateway and its database to the tests of what is particular to Python.
func TestPython(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	gateway := gatewaytest.Start(t, database, "--no-auth") // without keys it would refuse a proxy
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: gateway.Addr}))
	front.Config.ErrorLog = log.New(t.Output(), "", 0)
	front.StartTLS()
	defer front.Close()
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
	t.Log(shell(t, "../python", `"$PYTHON" -m pytest -q -p no:cacheprovider`,
		"PYTHON="+python(t), "POSTERN_URL="+gateway.URL, "DATABASE_URL="+database, cacheBytecode,
		"HTTPS_URL="+front.URL, "HTTPS_CERTIFICATE="+string(certificate)))
}
