package conformance

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/internal/child"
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
		cmd.Dir, cmd.Stderr = "../python/tests", os.Stderr
		cmd.Env = append(gatewaytest.Environ(), "PYTHONPATH=../src", cacheBytecode)
		in, err := cmd.StdinPipe()
		if err != nil {
			t.Fatal(err)
		}
		out, err := cmd.StdoutPipe()
		if err != nil {
			t.Fatal(err)
		}
		process, err := child.Start(cmd, syscall.SIGKILL)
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
				t.Fatalf("python died, or took longer than %v: %v", patience, err)
			}
			return o
		}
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
