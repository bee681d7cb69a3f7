package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// BenchmarkScale runs each job at its usual size and at ten times that, each on a new gateway. It needs Linux.
func BenchmarkScale(b *testing.B) {
	for _, times := range []int{1, 10} {
		database, dir := pgtest.Database(b), b.TempDir()
		write := func(name, content string) {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
				b.Fatal(err)
			}
		}
		write("lines", strings.Repeat(strings.Repeat("x", 256)+"\n", times*100_000))
		write("base.yaml", "queues: {q: , copy: , moved: }")
		var file strings.Builder
		file.WriteString("topics:\n")
		for i := range times * 200 {
			fmt.Fprintf(&file, "  t%d:\n    schedules: {s: {cron: '@yearly'}}\n    subscriptions: {a: {lease_ms: 1000}, b: {selector: n = %[1]d}, c: }\n", i)
		}
		write("many.yaml", file.String())

		for _, job := range [][2]string{
			{"prepare", "apply -f base.yaml"}, {"send", "send queues/q --lines <lines"}, {"export", "export queues/q >export"}, {"import", "import queues/copy <export"},
			{"move", "move queues/q --to queues/moved --all"}, {"apply", "apply -f many.yaml"}, {"reapply", "apply -f many.yaml"}, {"dump", "dump"},
		} {
			gateway := gatewaytest.Start(b, database)
			cmd := exec.CommandContext(b.Context(), "sh", "-c", `exec "$0" `+job[1], gatewaytest.Binary(b))
			cmd.Dir, cmd.Env = dir, append(gatewaytest.Environ(), "POSTERN_URL="+gateway.URL)
			began := time.Now()
			if err := cmd.Start(); err != nil {
				b.Fatal(err)
			}
			ended, own := make(chan error), 0
			go func() { ended <- cmd.Wait() }()
			for running := true; running; {
				select {
				case err := <-ended:
					if running = false; err != nil {
						b.Fatalf("%s: %v", job[1], err)
					}
				case <-time.After(10 * time.Millisecond):
					own = max(own, peakMB(cmd.Process.Pid))
				}
			}
			took, peak := time.Since(began), peakMB(gateway.PID())
			gateway.Terminate()
			fmt.Printf("%2d× %-8s %6.2f s; the command %4d MB, the gateway %4d MB\n", times, job[0], took.Seconds(), own, peak)
		}
	}
}

// peakMB returns 0 for a process that has ended.
func peakMB(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kB int
	_, _ = fmt.Sscan(peak, &kB)
	return kB >> 10
}
