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

// tally counts what the rules had to judge, and fails a run that gave one nothing.
func tally(t *testing.T, checked *checker) map[string]int {
	h := checked.history
	counts := map[string]int{
		"receives judged for order": checked.judgedForOrder,
		"empty receives judged":     checked.judgedForWaiting,
	}
	count := func(name string, holds bool) {
		if counts[name] += 0; holds {
			counts[name]++
		}
	}
	for _, c := range h.calls {
		count("calls refused", c.outcome == refused)
		count("calls with an unknown outcome", c.outcome == unknown)
		count("SDK sends", c.messages[0].destination == merged)
		count("transactions confirmed", c.outcome == confirmed && len(c.acks) > 0)
	}
	for _, l := range h.leases {
		count("deliveries", true)
		count("deliveries repeated", l.count > 1)
		count("acks confirmed", l.ack == confirmed)
		count("followers", l.source.followed && len(l.leaders) > 0)
		count("followers repeated", l.source.followed && len(l.leaders) > 0 && l.count > 1)
	}
	for _, k := range h.connections {
		count("connections", true)
		count("connections that got the client ID", k.clientID != "")
		for _, b := range k.beats {
			count("heartbeats that failed", b.outcome != confirmed)
		}
	}
	for _, k := range checked.takenFrom {
		count("takeovers after a close", !k.closed.IsZero() && k.detached.IsZero())
		count("takeovers after a detach", !k.detached.IsZero())
		count("takeovers after a timeout", k.closed.IsZero())
	}
	for d, e := range h.ends {
		m := h.message(d.key)
		count("ended acked", e.state == "acked")
		count("ended acked in a group", e.state == "acked" && m != nil && m.group != "")
		count("ended dead", e.state == "dead")
	}
	for _, l := range h.listeners {
		for i, stretch := range l.stretches {
			counts["live messages"] += len(stretch.sightings)
			count("live gaps", i > 0)
		}
	}
	counts["SDK sends that needed no request of their own"] = max(counts["SDK sends"]-h.sdkRequests, 0)
	for name, n := range counts {
		if n == 0 {
			t.Errorf("the run had no %s", name)
		}
	}
	if counts["ended dead"] > counts["ended acked"]/4 {
		t.Error("too many messages died for the run to show much")
	}
	counts["lost connections that were excused"] = checked.excusedEnds
	return counts
}
