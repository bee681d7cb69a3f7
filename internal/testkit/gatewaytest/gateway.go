// Package gatewaytest runs the real postern program for end-to-end tests and
// benchmarks. A package that uses it calls [pgtest.Main] from its TestMain.
package gatewaytest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/internal/child"
	"github.com/postern/postern/internal/testkit/pgtest"
)

const (
	patience      = time.Minute
	shownLogBytes = 16 << 10
)

// Gateway is a `postern serve` process. Its methods fail the test that made it,
// and are for one goroutine at a time.
type Gateway struct {
	// URL is http://127.0.0.1:PORT, and Addr the same without the scheme.
	// Restarts keep them. A test that serves TLS changes URL before Launch.
	URL, Addr string
	// Env holds extra NAME=value variables for the next launch.
	Env []string
	// Binary is the program for the next launch. Empty means this checkout's.
	Binary string
	// Client is what asks /readyz.
	Client *http.Client

	t       testing.TB
	wrapper []string
	args    []string
	logPath string
	process *child.Process
}

// Start runs a gateway and returns once /readyz responds with 200. The gateway is
// killed when the test ends, and its log is shown if the test failed. With an
// empty databaseURL it runs a private PostgreSQL in a temporary directory,
// unless flags has a --data-dir.
func Start(t testing.TB, databaseURL string, flags ...string) *Gateway {
	t.Helper()
	g := New(t, databaseURL, flags...)
	g.Restart()
	return g
}

// StartRelease is like [Start], but runs the latest release's program.
func StartRelease(t testing.TB, databaseURL string, flags ...string) *Gateway {
	t.Helper()
	g := New(t, databaseURL, flags...)
	g.Binary = ReleaseBinary(t)
	g.Restart()
	return g
}

// New is like [Start], but leaves it to the caller to launch the gateway.
func New(t testing.TB, databaseURL string, flags ...string) *Gateway {
	t.Helper()
	addr := fmt.Sprintf("127.0.0.1:%d", pgtest.FreePort(t))
	args := []string{"serve", "--listen", addr}
	if databaseURL != "" {
		args = append(args, "--database-url", databaseURL)
	} else if !slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--data-dir") }) {
		args = append(args, "--data-dir", t.TempDir())
	}
	return newGateway(t, addr, append(args, flags...), databaseURL == "")
}

// NewOnHost is like [New], for a gateway that takes all its settings from Env and is reached
// at addr. wrapper is the start of a command that turns into the program on that host.
func NewOnHost(t testing.TB, addr string, wrapper []string) *Gateway {
	g := newGateway(t, addr, []string{"serve"}, false)
	g.wrapper = wrapper
	return g
}

func newGateway(t testing.TB, addr string, args []string, privateDatabase bool) *Gateway {
	g := &Gateway{
		URL:     "http://" + addr,
		Addr:    addr,
		Client:  &http.Client{Timeout: 10 * time.Second},
		t:       t,
		args:    args,
		logPath: filepath.Join(t.TempDir(), "gateway.log"),
	}
	t.Cleanup(func() {
		if g.process == nil {
			return
		}
		if privateDatabase {
			// Its PostgreSQL has to stop before the directory can go.
			g.Resume()
			g.Terminate()
		}
		g.Kill()
		logs := g.Logs()
		if strings.Contains(logs, "WARNING: DATA RACE") {
			t.Errorf("the gateway at %s has a data race", g.Addr)
		}
		if t.Failed() {
			t.Logf("log of the gateway at %s:\n%s", g.Addr, logs[max(0, len(logs)-shownLogBytes):])
		}
	})
	return g
}

// Environ returns this process's environment without the POSTERN_* variables,
// so that a developer's own settings stay out of tests.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "POSTERN_") })
}

// Launch kills the process if there is one, and starts another without waiting for it.
func (g *Gateway) Launch() {
	g.t.Helper()
	g.Kill()
	log, err := os.OpenFile(g.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		g.t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	binary := g.Binary
	if binary == "" {
		binary = Binary(g.t)
	}
	command := slices.Concat(g.wrapper, []string{binary}, g.args)
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(Environ(), g.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	if g.process, err = child.Start(cmd, syscall.SIGKILL); err != nil {
		g.t.Fatal(err)
	}
}

// Restart is Launch followed by AwaitReady.
func (g *Gateway) Restart() {
	g.t.Helper()
	g.Launch()
	g.AwaitReady()
}

// AwaitReady returns once /readyz responds with 200.
func (g *Gateway) AwaitReady() {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		err := g.ready()
		if err == nil {
			return
		}
		select {
		case <-g.process.Done():
			g.t.Fatalf("the gateway exited with code %d before it was ready", g.Wait())
		case <-ctx.Done():
			g.t.Fatalf("the gateway is not ready after %v: %v", patience, err)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (g *Gateway) ready() error {
	request, err := http.NewRequest(http.MethodGet, g.URL+"/readyz", nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := g.Client.Do(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

// Kill sends SIGKILL and waits for the process to go.
func (g *Gateway) Kill() {
	if g.process != nil {
		_ = g.process.Stop(syscall.SIGKILL)
	}
}

// Terminate sends SIGTERM and returns the exit code.
func (g *Gateway) Terminate() int {
	g.t.Helper()
	g.Signal(syscall.SIGTERM)
	return g.Wait()
}

// Wait waits for the process to exit and returns its code, or -1 if a signal ended it.
func (g *Gateway) Wait() int {
	g.t.Helper()
	select {
	case <-g.process.Done():
	case <-time.After(patience):
		g.t.Errorf("the gateway did not exit within %v", patience)
		g.Signal(syscall.SIGQUIT) // logs its goroutines
		g.Resume()
	}
	if exit, ok := errors.AsType[*exec.ExitError](g.process.Wait()); ok {
		return exit.ExitCode()
	}
	return 0
}

// Pause freezes the process with SIGSTOP, leaving its connections open.
func (g *Gateway) Pause() { g.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (g *Gateway) Resume() { g.Signal(syscall.SIGCONT) }

// Signal sends a signal and does not wait.
func (g *Gateway) Signal(signal syscall.Signal) { g.process.Signal(signal) }

// PID returns the id of the latest process.
func (g *Gateway) PID() int { return g.process.PID() }

// Logs returns what the gateway has printed, over all its launches.
func (g *Gateway) Logs() string {
	g.t.Helper()
	text, err := os.ReadFile(g.logPath)
	if err != nil {
		g.t.Error(err)
	}
	return string(text)
}
