package faults

import (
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
	s := w.inject(p)
	h := w.finish()
	t.Logf("%s %7d confirmed; checking", clock(time.Now()), w.confirmed.Load())

	for _, g := range w.gateways {
		for line := range strings.Lines(g.Logs()) {
			if strings.Contains(line, repairLog) {
				t.Errorf("gateway %d had to repair a cursor: %s", g.number, line)
			}
		}
	}
	c := newChecker(h)
	for rule, found := range c.check() {
		s.Violations += len(found)
		t.Errorf("%d violations of %q:\n%s", len(found), rule, strings.Join(found[:min(len(found), 10)], "\n"))
	}
	s.Seed, s.Messages, s.Seconds = w.seed, w.confirmed.Load(), time.Since(began).Seconds()
	maps.Copy(s.Tally, tally(t, c))
	s.report(t)
}

// inject returns once the plan is fulfilled and its faults are over.
func (w *workload) inject(p plan) *summary {
	t := w.t
	in := &injector{workload: w, random: rand.New(rand.NewPCG(w.seed, 0)), summary: newSummary()}
	for name, n := range p.earlier {
		in.summary.Faults[name] = faultTotal{Times: n}
	}
	in.awaitCalm()
	w.awaitUnbrokenWork()
	for deck, dealt := shuffled(in.random, p.deck), 0; !t.Failed(); deck, dealt = deck[1:], dealt+1 {
		if dealt >= len(p.deck) && in.summary.faults() >= p.faults {
			break
		}
		if len(deck) == 0 {
			for _, f := range p.deck {
				deck = append(deck, slices.Repeat([]fault{f}, f.share)...)
			}
			deck = shuffled(in.random, deck)
		}
		f, g, began := deck[0], pick(in.random, w.gateways), time.Now()
		t.Logf("%s %7d confirmed; %s (%d)", clock(began), w.confirmed.Load(), f.name, g.number)
		f.inject(in, g)
		in.summary.addFault(f.name, time.Since(began))
		// Each fault must meet traffic, and the messages are spread over the faults.
		share := p.messages * int64(in.summary.faults()) / int64(max(p.faults, len(p.deck), in.summary.faults()))
		w.awaitConfirmed(max(share, w.confirmed.Load()+int64(*rate/2)), f.name)
	}
	if !t.Failed() {
		w.awaitConfirmed(p.messages, "the last fault")
	}
	t.Logf("%s %7d confirmed; draining", clock(time.Now()), w.confirmed.Load())
	in.awaitCalm()
	return in.summary
}

// awaitConfirmed waits for a total, for as long as sends are being confirmed at some pace.
func (w *workload) awaitConfirmed(total int64, after string) {
	for w.confirmed.Load() < total {
		next := min(total, w.confirmed.Load()+int64(*rate/2))
		apitest.Eventually(w.t, func() bool { return w.confirmed.Load() >= next }, "sends to be confirmed after: %s", after)
	}
}

func shuffled(random *rand.Rand, deck []fault) []fault {
	deck = slices.Clone(deck)
	random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}
