package faults

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/postern/postern/internal/testkit/apitest"
)

// injector starts each fault while the last one's effects may still be felt.
type injector struct {
	*workload
	random   *rand.Rand
	summary  *summary
	silenced []*link // that a gateway may still be waiting on
}

// withStopped waits for the others to serve every source, for as long as they may take.
func (in *injector) withStopped(g *gateway) {
	began := time.Now()
	in.awaitService(slices.Delete(slices.Clone(in.gateways), g.number, g.number+1), serveWithin)
	in.history.stops = append(in.history.stops, stop{span{began, time.Now()}, g.number})
}

// awaitCalm waits until earlier faults are over, so that the next is the only one.
func (in *injector) awaitCalm() {
	for _, l := range in.silenced {
		receive(in.t, l.abandoned, "a gateway to give up on a silent connection")
	}
	in.silenced = nil
	if !in.awaitService(in.gateways, apitest.Patience) {
		in.t.Errorf("the gateways did not serve every source within %v of a fault", apitest.Patience)
	}
}

func (in *injector) rollingRestart(*gateway) {
	for _, g := range in.gateways {
		began := time.Now()
		if code := g.Terminate(); code != 0 {
			in.t.Errorf("gateway %d exited with code %d on SIGTERM", g.number, code)
		}
		in.breaks.add(began) // a gateway that shuts down ends its waiting receives without another look
		g.Restart()
	}
}

// sleepThrough may stop a gateway, so that it misses what happens to the database.
func (in *injector) sleepThrough(g *gateway) (wake func()) {
	if in.random.IntN(2) == 0 {
		g.Pause()
	}
	return g.Resume
}
