// Package hosttest gives a test hosts, a network and disks of its own. It needs Linux and root.
//
//	func TestCluster(t *testing.T) {
//		hosttest.Isolate(t, func() {
//			hosts := hosttest.NewNetwork(t, "a", "b")
//			...
//		})
//	}
package hosttest

import (
	"flag"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/internal/child"
)

const isolatedVariable = "POSTERN_TEST_ISOLATED"

// enter runs in the new namespaces. Temporary files go to memory, and so go with them.
const enter = `
mount -t tmpfs -o size=75% tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mkdir -m 1777 /run/tmp
ip link set lo up
TMPDIR=/run/tmp exec "$@"`

// Isolate runs a top-level test again in a process with its own network, mounts and process
// ids, and calls body there. The kernel removes all that body made when that process ends,
// whatever ends it, and the machine's own network and firewall are out of its reach.
func Isolate(t *testing.T, body func()) {
	t.Helper()
	if isolated() {
		body()
		return
	}
	if os.Geteuid() != 0 {
		t.Fatal("this test makes namespaces, which takes root")
	}
	args := []string{"--net", "--ipc", "--pid", "--mount-proc", "--kill-child", "setsid", "sh", "-ec", enter, "sh", os.Args[0]}
	flag.Visit(func(f *flag.Flag) {
		if f.Name != "test.testlogfile" { // which go test reads, and two writers would spoil
			args = append(args, "-"+f.Name+"="+f.Value.String())
		}
	})
	cmd := exec.Command("unshare", append(args, "-test.count=1", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")...)
	cmd.Env = append(os.Environ(), isolatedVariable+"=1", "NO_PROXY=*", "no_proxy=*") // no proxy can be reached from there
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	process, err := child.Start(cmd, syscall.SIGKILL)
	if err == nil {
		err = process.Wait()
	}
	if err != nil {
		t.Fatalf("in its own namespaces: %v", err)
	}
}

func isolated() bool { return os.Getenv(isolatedVariable) != "" && os.Getpid() == 1 }

// run returns the output of a command that changes the network or the mounts.
func run(t *testing.T, command ...string) string {
	t.Helper()
	if !isolated() {
		t.Fatalf("%s may run only inside hosttest.Isolate", command[0])
	}
	output, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", strings.Join(command, " "), err, output)
	}
	return string(output)
}
