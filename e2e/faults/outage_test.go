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

var timed = flag.Bool("timed", false, "hold a gateway to its deadlines during an outage, which takes an idle machine")

const (
	refuseWithin = 8 * time.Second
	returnWithin = 5 * time.Second
)

func TestWhileTheDatabaseIsAway(t *testing.T) {
	t.Parallel()
	outages := map[string]func(*rig) (end func()){
		"stopped": func(r *rig) func() {
			r.primary.Crash(r.t)
			return func() {
				r.primary.Start(r.t)
				r.awaitStandby()
			}
		},
		"silent": func(r *rig) func() {
			host := r.gateways[0].hosts[r.host]
			host.darken()
			return func() { host.setDark(false) }
		},
		"failing over": func(r *rig) func() {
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

// A firewall forgets the connections that there are. New ones work, which says nothing about those.
func TestSilentConnectionsAreReplacedWhileNewOnesWork(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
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

func sitOut(t *testing.T, begin func(*rig) (end func())) {
	r := newRig(t, 1)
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
