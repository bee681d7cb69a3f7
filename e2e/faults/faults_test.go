// Package faults breaks gateways, their network and their database while clients
// work, and checks what the clients were told against docs/guarantees.md.
package faults

import (
	"flag"
	"math/rand/v2"
	"testing"

	"github.com/postern/postern/e2e/internal/hosttest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

var (
	seed         = flag.Uint64("seed", 1, "what chooses the faults and the clients' actions")
	wantMessages = flag.Int64("messages", 2000, "go on until this many persistent messages are confirmed")
	wantFaults   = flag.Int("faults", 0, "go on until there have been this many faults, and one of each kind")
	rate         = flag.Int("rate", 300, "the most messages to send in a second")
	privileged   = flag.Bool("root", false, "also run the cluster and the power cuts, which need root and what scripts/faults prepares")
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// asRoot runs a test that needs root, in namespaces of its own.
func asRoot(t *testing.T, body func()) {
	t.Helper()
	if !*privileged {
		t.Skip("scripts/faults runs this, as root")
	}
	t.Parallel()
	hosttest.Isolate(t, body)
}

// startFullWorkload goes at the rate that the flags ask for.
func startFullWorkload(r *rig) *workload { return startWorkload(r, *seed, *rate, max(5, *rate/40)) }

func TestFaults(t *testing.T) {
	t.Parallel()
	r := newPair(t, 3)
	killed := killMigrations(r, rand.New(rand.NewPCG(*seed, 0)), max(2, *wantFaults/20))
	r.launch()
	startFullWorkload(r.rig).run(plan{
		deck: r.faults(), faults: *wantFaults, messages: *wantMessages, earlier: map[string]int{killInMigration: killed},
	})
}
