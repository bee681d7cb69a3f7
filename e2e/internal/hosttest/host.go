package hosttest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/internal/child"
)

const shownLogBytes = 24 << 10

// Host is a machine on a test's network, which runs one service. Its methods fail the test that made it.
type Host struct {
	Name, Address string

	t       *testing.T
	dir     string
	service Service
	process *child.Process
}

// Service is a program that a host runs from when it boots.
type Service struct {
	User    string
	Dirs    []string // the user's, under /var/lib and /run
	Env     []string
	Command []string
	Routine string // what marks the lines of its log that a failed test need not show
}

// boot gives a service its host's own /var/lib, which lasts, and /run, which does not.
const boot = `
user=$1 dirs=$2
mount --bind "$0/lib" /var/lib
mount -t tmpfs tmpfs /run
install -d -o "$user" $dirs
shift 2
exec setpriv --reuid "$user" --regid "$user" --clear-groups --pdeathsig KILL "$@"`

// Wrapper is the start of a command that runs a program on the host's network. Linux may share the
// processors out by session, and each of PostgreSQL's processes has its own, so the program gets one too.
func (h *Host) Wrapper() []string { return []string{"setsid", "nsenter", "--net=/run/netns/" + h.Name} }

func (h *Host) run(command ...string) {
	h.t.Helper()
	run(h.t, append(h.Wrapper(), command...)...)
}

// WriteFile puts a file under the host's /var/lib, and returns its path there.
func (h *Host) WriteFile(name, text string) string {
	h.t.Helper()
	if err := os.WriteFile(filepath.Join(h.dir, "lib", name), []byte(text), 0o644); err != nil {
		h.t.Fatal(err)
	}
	return filepath.Join("/var/lib", name)
}

// Serve gives the host its service, and boots it.
func (h *Host) Serve(s Service) {
	h.t.Helper()
	h.service = s
	h.Boot()
}

// Boot starts the service again after PowerOff, and does not wait for it.
func (h *Host) Boot() {
	h.t.Helper()
	h.run("nft", "add table ip off; delete table ip off")
	log, err := os.OpenFile(filepath.Join(h.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		h.t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	s := h.service
	args := slices.Concat(h.Wrapper(), []string{"unshare", "--ipc", "--pid", "--mount-proc", "--kill-child"},
		[]string{"sh", "-ec", boot, h.dir, s.User, strings.Join(s.Dirs, " ")}, s.Command)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append([]string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8", "HOME=" + s.Dirs[0]}, s.Env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	if h.process, err = child.Start(cmd, syscall.SIGKILL); err != nil {
		h.t.Fatal(err)
	}
}

// PowerOff kills the service, and tells nobody: no packet leaves the host until Boot.
// Its files keep all that was written to them.
func (h *Host) PowerOff() {
	h.t.Helper()
	h.run("nft", "add table ip off; add chain ip off output { type filter hook output priority 0; policy drop; }")
	_ = h.process.Stop(syscall.SIGKILL)
	for len(h.processes()) > 0 {
		time.Sleep(10 * time.Millisecond)
	}
}

// Signal signals the host's processes that run a program.
func (h *Host) Signal(program string, signal syscall.Signal) {
	h.t.Helper()
	found := false
	for _, pid := range h.processes() {
		if name, _ := os.ReadFile(filepath.Join("/proc", strconv.Itoa(pid), "comm")); string(name) == program+"\n" {
			found, _ = true, syscall.Kill(pid, signal) // it may have just exited
		}
	}
	if !found {
		h.t.Fatalf("%s does not run %s", h.Name, program)
	}
}

func (h *Host) processes() (pids []int) {
	for field := range strings.FieldsSeq(run(h.t, "ip", "netns", "pids", h.Name)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (h *Host) end() {
	if h.process == nil {
		return
	}
	_ = h.process.Stop(syscall.SIGKILL)
	if log, _ := os.ReadFile(filepath.Join(h.dir, "log")); h.t.Failed() {
		text := strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(string(log))), func(line string) bool {
			return h.service.Routine != "" && strings.Contains(line, h.service.Routine)
		}), "")
		h.t.Logf("log of %s:\n%s", h.Name, text[max(0, len(text)-shownLogBytes):])
	}
}
