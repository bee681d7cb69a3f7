// Package faults breaks gateways, their network and their database while clients
// work, and checks what the clients were told against docs/guarantees.md.
package faults

import (
	"flag"
	"math/rand/v2"
	"testing"

	"github.com/postern/postern/internal/testkit/pgtest"
)

var (
	seed         = flag.Uint64("seed", 1, "what chooses the faults and the clients' actions")
	wantMessages = flag.Int64("messages", 2000, "go on until this many persistent messages are confirmed")
	wantFaults   = flag.Int("faults", 0, "go on until there have been this many faults, and one of each kind")
	rate         = flag.Int("rate", 300, "the most messages to send in a second")
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestFaults(t *testing.T) {
	t.Parallel()
	r := newPair(t, 3)
	killed := killMigrations(r, rand.New(rand.NewPCG(*seed, 0)), max(2, *wantFaults/20))
	r.launch()
	startWorkload(r.rig, *seed, *rate, max(5, *rate/40)).run(plan{
		deck: r.faults(), faults: *wantFaults, messages: *wantMessages, earlier: map[string]int{killInMigration: killed},
	})
}
