package conformance

import (
	"encoding/json"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/internal/child"
)

// startProcess starts a driver that reads steps and writes outcomes, as lines of JSON.
func startProcess(t *testing.T, cmd *exec.Cmd) driver {
	cmd.Stderr = os.Stderr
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
			t.Fatalf("%s died, or took longer than %v: %v", cmd.Path, patience, err)
		}
		return o
	}
}
