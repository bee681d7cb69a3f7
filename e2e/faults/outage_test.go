package faults

import (
	"flag"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

var (
	timed      = flag.Bool("timed", false, "hold a gateway to its deadlines during an outage, which takes an idle machine")
	outageTime = flag.Duration("outage", 5*time.Second, "how long connections must sit out an outage; their timeout is 0.6 of it, or the default if that is less")
)

const (
	refuseWithin = 8 * time.Second
	returnWithin = 5 * time.Second
)

func (r *pair) stopDatabase() (end func()) {
	r.primary.Crash(r.t)
	return func() {
		r.primary.Start(r.t)
		r.awaitStandby()
	}
}

func (r *pair) silenceDatabase() (end func()) {
	for _, g := range r.gateways {
		g.hosts[r.host].darken()
	}
	return func() {
		for _, g := range r.gateways {
			g.hosts[r.host].setDark(false)
		}
	}
}

func TestWhileTheDatabaseIsAway(t *testing.T) {
	t.Parallel()
	outages := map[string]func(*pair) (end func()){
		"stopped": (*pair).stopDatabase,
		"silent":  (*pair).silenceDatabase,
		"failing over": func(r *pair) func() {
			r.primary.Crash(r.t)
			return r.promote
		},
	}
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sitOut(t, begin)
		})
	}
}

func TestAnOutageEndsNoConnectionWhoseClientKeepsTrying(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*pair) (end func()){
		"stopped database": (*pair).stopDatabase,
		"silent database":  (*pair).silenceDatabase,
		"killed gateway": func(r *pair) func() {
			r.gateways[0].Kill()
			return r.gateways[0].Restart
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			keepConnections(t, begin)
		})
	}
}

func keepConnections(t *testing.T, begin func(*pair) (end func())) {
	r := newPair(t, 2)
	for _, g := range r.gateways {
		g.Restart()
	}
	w, timeout := newWorkload(r.rig, *seed), min(*outageTime*6/10, core.DefaultConnectionTimeout)
	w.retryAfter = timeout / 8 // slow enough that the gateways may look for expired connections first
	connect := func(g *gateway) (k *connection) {
		apitest.Eventually(t, func() bool { k = w.connect(g, timeout, ""); return k != nil }, "a connection")
		return k
	}
	const count = 6
	var kept []*connection
	for i := range count {
		kept = append(kept, connect(r.gateways[i%len(r.gateways)]))
		w.rest(timeout / 3 / count) // so that the outage finds each at another point between its heartbeats
	}
	c, dead := r.gateways[1].client, connect(r.gateways[1])
	c.Put(t, jobs, nil)
	c.SendText(t, jobs, "held")
	c.Receive(t, jobs, apitest.With(dead.id, `"lease_ms": 3600000`))
	w.abandon(dead)

	end := begin(r)
	w.rest(*outageTime)
	end()

	// Once the dead worker's message is back, the gateways are ending connections again.
	apitest.Eventually(t, func() bool {
		var batch apitest.Batch
		w.post(r.gateways[1], jobs+"/receive", `{"wait_ms": 1000, "lease_ms": 1000}`, &batch, nil)
		return len(batch.Messages) > 0
	}, "the dead worker's message")
	for _, k := range kept {
		apitest.Eventually(t, func() bool { return w.beat(k, r.gateways[1], "") == confirmed || !w.keeps(k) }, "a heartbeat")
	}
	w.stop()
	checked := newChecker(&w.history)
	for rule, found := range checked.check() {
		t.Errorf("violations of %q:\n%s", rule, strings.Join(found, "\n"))
	}
	t.Logf("%d of %d connections were lost with an excuse", checked.excusedEnds, count)
}

// A firewall forgets the connections that there are. New ones work, which says nothing about those.
func TestSilentConnectionsAreReplacedWhileNewOnesWork(t *testing.T) {
	t.Parallel()
	r := newPair(t, 1)
	g := r.gateways[0]
	g.Restart()
	g.client.Put(t, plain, nil)
	g.hosts[r.host].each((*link).silence)

	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	apitest.Eventually(t, func() bool {
		readers.Go(func() { _, _ = g.client.Try(t.Context(), "GET", plain, nil) }) // those on old connections hang
		return strings.Contains(g.Logs(), "all are replaced")
	}, "the gateway to replace its connections")
	g.client.SendText(t, plain, "served")
}

// The old primary's host has died, and comes first in the URL. Nothing may wait for it.
func TestASilentHostDoesNotHideTheNewPrimary(t *testing.T) {
	t.Parallel()
	r := newPair(t, 1)
	g := r.gateways[0]
	g.Env = append(g.Env, "PGCONNECT_TIMEOUT=3600")
	g.Restart()
	g.client.Put(t, plain, nil)

	r.silenceDatabase()
	r.primary.Crash(t)
	apitest.Eventually(t, func() bool { return strings.Contains(g.Logs(), "not listening") }, "the gateway to start looking")
	r.promote()
	r.await(`SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = 'postern listener'`)
	apitest.Eventually(t, func() bool { return g.client.Do(t, "POST", plain+"/messages", "1").Status/100 == 2 }, "a send to be confirmed")
}

func sitOut(t *testing.T, begin func(*pair) (end func())) {
	r := newPair(t, 1)
	r.gateways[0].Restart()
	c := r.gateways[0].client
	for _, path := range []string{plain, jobs, events} {
		c.Put(t, path, nil)
	}
	c.SendText(t, jobs, "leased", "waiting")
	leased := c.Take(t, jobs)
	streams := []*apitest.Stream{c.Stream(t, plain+"/stream"), c.Stream(t, events+"/stream")}

	end := begin(r)
	within(t, refuseWithin, "refusing", func() {
		c.Do(t, "POST", plain+"/messages", "1").Want(t, http.StatusServiceUnavailable)
		c.Do(t, "POST", jobs+"/receive", nil).Want(t, http.StatusServiceUnavailable)
		c.Do(t, "GET", "/readyz", nil).Problem(t, http.StatusServiceUnavailable, core.Unavailable)
	})
	c.Get(t, "/healthz")
	for _, s := range append(streams, c.Open(t, plain+"/stream"), c.Open(t, events+"/stream")) {
		problem := apitest.Decode[apitest.Problem](t, s.Expect(t, "problem").Data)
		if problem.Code != core.Unavailable || s.RetryMillis == 0 {
			t.Errorf("a stream was told %+v, with a retry of %d ms", problem, s.RetryMillis)
		}
		s.End(t)
	}

	end()
	within(t, returnWithin, "returning", func() {
		apitest.Eventually(t, func() bool { return c.Do(t, "GET", "/readyz", nil).Status == http.StatusOK }, "the gateway to be ready")
		c.SendText(t, jobs, "new")
	})
	c.Ack(t, leased.Receipt)
	if got := apitest.Texts(c.Receive(t, jobs, `{"max": 5}`)); !slices.Equal(got, []string{"waiting", "new"}) {
		t.Errorf("after the outage the queue held %q", got)
	}
}

func within(t *testing.T, limit time.Duration, what string, f func()) {
	t.Helper()
	began := time.Now()
	f()
	took := time.Since(began).Round(time.Millisecond)
	if t.Logf("%s took %v", what, took); *timed && took > limit {
		t.Errorf("%s may take %v", what, limit)
	}
}
