package faults

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/testkit/apitest"
)

// repairLog is what a gateway logs when its slow, full look finds a message that the
// fast path had missed. Such a repair could hide the fault from the rules.
const repairLog = "a cursor had passed over"

// fault is a kind of fault. One that concerns a single gateway takes the one given.
type fault struct {
	name   string
	share  int // of a long run's faults
	inject func(*injector, *gateway)
}

// plan says which faults a run has, and when it may end.
type plan struct {
	deck     []fault        // each comes at least once
	faults   int            // the fewest in all
	messages int64          // the fewest persistent ones to confirm
	earlier  map[string]int // faults that came before the run, by name
}

// run injects faults while the clients work. It then stops the clients, checks
// their history, and logs a summary.
func (w *workload) run(p plan) {
	t, began := w.t, time.Now()
	in := &injector{workload: w, random: rand.New(rand.NewPCG(w.seed, 0))}
	injected, total := map[string]int{}, 0
	for name, n := range p.earlier {
		injected[name], total = n, total+n
	}
	in.awaitCalm()
	w.awaitUnbrokenWork()
	for deck, dealt := shuffled(in.random, p.deck), 0; !t.Failed(); deck, dealt = deck[1:], dealt+1 {
		if dealt >= len(p.deck) && total >= p.faults && w.confirmed.Load() >= p.messages {
			break
		}
		if len(deck) == 0 {
			for _, f := range p.deck {
				deck = append(deck, slices.Repeat([]fault{f}, f.share)...)
			}
			deck = shuffled(in.random, deck)
		}
		f, g := deck[0], pick(in.random, w.gateways)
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

	for _, g := range w.gateways {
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
		w.seed, time.Since(began).Round(time.Second), w.confirmed.Load(), total, violations)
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
