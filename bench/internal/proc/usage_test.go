package proc

import (
	"os"
	"os/exec"
	"testing"
)

func TestTreeCPUCountsChildrenThatHaveEnded(t *testing.T) {
	before, err := TreeCPU(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	busy := exec.Command("sh", "-c", "i=0; while [ $i -lt 300000 ]; do i=$((i+1)); done")
	if err := busy.Run(); err != nil {
		t.Fatal(err)
	}
	after, err := TreeCPU(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	// User and system time are each rounded down to a tick.
	if used := busy.ProcessState.UserTime() + busy.ProcessState.SystemTime(); after-before < used-2*tick {
		t.Errorf("the child used %v, and the tree gained only %v", used, after-before)
	}
}
