// Package faults breaks gateways, their network and their database while clients
// work, and checks what the clients were told against docs/guarantees.md.
package faults

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

var (
	seed         = flag.Uint64("seed", 1, "what chooses the faults and the clients' actions")
	wantMessages = flag.Int64("messages", 2000, "go on until this many persistent messages are confirmed")
	wantFaults   = flag.Int("faults", 0, "go on until there have been this many faults, and one of each kind")
	rate         = flag.Int("rate", 300, "the most messages to send in a second")
)

// repairLog is what a gateway logs when its slow, full look finds a message that the
// fast path had missed. Such a repair could hide the fault from the rules.
const repairLog = "a cursor had passed over"

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestFaults(t *testing.T) {
	t.Parallel()
	began, random := time.Now(), rand.New(rand.NewPCG(*seed, 0))
	r := newRig(t, 3)
	total := killMigrations(r, random, max(2, *wantFaults/20))
	injected := map[string]int{killInMigration: total}
	for _, g := range r.gateways {
		g.Launch()
	}
	for _, g := range r.gateways {
		g.AwaitReady()
	}

	w := startWorkload(r, *seed, *rate, max(5, *rate/40))
	in := &injector{workload: w, random: random}
	in.awaitCalm()
	w.awaitUnbrokenWork()
	for deck := shuffled(random, faults); !t.Failed(); deck = deck[1:] {
		if len(injected) > len(faults) && total >= *wantFaults && w.confirmed.Load() >= *wantMessages {
			break
		}
		if len(deck) == 0 {
			for _, f := range faults {
				deck = append(deck, slices.Repeat([]fault{f}, f.share)...)
			}
			deck = shuffled(random, deck)
		}
		f, g := deck[0], pick(random, r.gateways)
		t.Logf("%s %7d confirmed; %s (%d)", clock(time.Now()), w.confirmed.Load(), f.name, g.number)
		f.inject(in, g)
		injected[f.name]++
		total++
		// Each fault must meet traffic.
		next := w.confirmed.Load() + int64(*rate/2)
		apitest.Eventually(t, func() bool { return w.confirmed.Load() >= next }, "sends to be confirmed after: %s", f.name)
	}
	t.Logf("%s %7d confirmed; draining", clock(time.Now()), w.confirmed.Load())
	in.awaitCalm()
	h := w.finish()
	t.Logf("%s %7d confirmed; checking", clock(time.Now()), w.confirmed.Load())

	for _, g := range r.gateways {
		for line := range strings.Lines(g.Logs()) {
			if strings.Contains(line, repairLog) {
				t.Errorf("gateway %d had to repair a cursor: %s", g.number, line)
			}
		}
	}
	violations, c := 0, newChecker(h)
	for rule, found := range c.check() {
		violations += len(found)
		t.Errorf("%d violations of %q:\n%s", len(found), rule, strings.Join(found[:min(len(found), 10)], "\n"))
	}
	var summary strings.Builder
	fmt.Fprintf(&summary, "Seed %d, %v: %d confirmed persistent messages, %d faults, %d violations.\n",
		*seed, time.Since(began).Round(time.Second), w.confirmed.Load(), total, violations)
	for _, counts := range []map[string]int{injected, tally(t, c)} {
		summary.WriteString("\n")
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			fmt.Fprintf(&summary, "%9d  %s\n", counts[name], name)
		}
	}
	t.Log("\n" + summary.String())
}

func shuffled(random *rand.Rand, deck []fault) []fault {
	deck = slices.Clone(deck)
	random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}
