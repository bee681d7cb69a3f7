package faults

import (
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/postern/postern/e2e/internal/clustertest"
	"github.com/postern/postern/e2e/internal/hosttest"
	"github.com/postern/postern/internal/testkit/apitest"
)

// leaderTTL is deploy/cluster/patroni.yml's ttl.
const leaderTTL = 10 * time.Second

func TestCluster(t *testing.T) {
	asRoot(t, func() {
		c := newCluster(t)
		c.launch()
		c.onlookers = startOnlookers(c.rig, c.balancer)
		startFullWorkload(c.rig).run(plan{deck: c.faults(), faults: *wantFaults, messages: *wantMessages})
	})
}

// cluster is the rig that deploy/cluster describes.
type cluster struct {
	*rig
	*clustertest.Cluster
	roles     clustertest.Roles // as they were when the cluster was last whole
	primary   atomic.Pointer[hosttest.Host]
	balancer  *gateway // a client of HAProxy's, with no process
	onlookers *onlookers
}

// routes are the gateways' ways to the primary.
var routes = []struct{ name, environment string }{
	{"a multi-host URL", "gateway.env"},
	{"a multi-host URL", "gateway.env"},
	{"HAProxy", "gateway-haproxy.env"},
}

const behindHAProxy = 2 // an index of routes

func newCluster(t *testing.T) *cluster {
	c := &cluster{rig: &rig{t: t}, Cluster: clustertest.Start(t), balancer: &gateway{client: apitest.NewClient(t, clustertest.BalancerURL)}}
	c.awaitWhole()
	c.databaseURL = func() string { return clustertest.URL(c.primary.Load()) }
	for i, h := range c.Gateways {
		c.addGateway(c.Gateway(h, routes[i].environment))
	}
	return c
}

func (c *cluster) awaitWhole() {
	c.roles = c.AwaitWhole()
	c.primary.Store(c.roles.Primary)
}

// clusterInjector has the faults that need the cluster's hosts.
type clusterInjector struct {
	*injector
	*cluster
}

// Each fault starts on a whole cluster, and ends when any old primary has rejoined it.
func (c *cluster) faults() []fault {
	on := func(inject func(clusterInjector, *gateway)) func(*injector, *gateway) {
		return func(in *injector, g *gateway) {
			c.onlookers.send(in.workload)
			inject(clusterInjector{in, c}, g)
			c.awaitWhole()
			c.onlookers.send(in.workload)
			c.onlookers.await()
		}
	}
	return []fault{
		{"cluster: switchover", 4, on(clusterInjector.switchOver)},
		{"cluster: kill -9 of the primary's PostgreSQL", 3, on(clusterInjector.killPrimary)},
		{"cluster: the primary's host dies", 2, on(clusterInjector.losePrimary)},
		{"cluster: the primary cut off from etcd and its standbys", 2, on(clusterInjector.isolatePrimary)},
		{"cluster: Patroni stalls, and there are two primaries", 1, on(clusterInjector.splitBrain)},
		{"cluster: an old primary rejoins and takes over again", 1, on(clusterInjector.failBack)},
		{"cluster: a gateway cut off", 4, on(clusterInjector.cutGateway)},
		{"cluster: every gateway cut off", 2, on(clusterInjector.cutGateways)},
		{"cluster: etcd loses its quorum", 1, on(clusterInjector.loseQuorum)},
	}
}

func (in clusterInjector) switchOver(*gateway) {
	roles, responded := in.roles, make(chan error, 1)
	in.failOver(func() {
		go func() { responded <- clustertest.SwitchOver(in.t.Context(), roles) }()
	})
	// Patroni stops waiting after two rounds of its loop, and then responds with an error though all is well.
	if err := receive(in.t, responded, "Patroni's response"); err != nil {
		in.t.Logf("Patroni said of the switchover: %v", err)
	}
}

func (in clusterInjector) killPrimary(*gateway) {
	in.failOver(func() { in.roles.Primary.Signal("postgres", syscall.SIGKILL) })
}

func (in clusterInjector) losePrimary(*gateway) {
	in.failOver(in.roles.Primary.PowerOff)
	in.roles.Primary.Boot()
}

// isolatePrimary leaves the primary taking gateways' commits, which no standby gets, until Patroni demotes it.
func (in clusterInjector) isolatePrimary(*gateway) {
	var heal func()
	in.failOver(func() {
		heal = hosttest.Cut([]*hosttest.Host{in.roles.Primary}, append(in.standbys(), in.Etcd...))
	})
	heal()
}

// splitBrain leaves the old primary running beside the new one, with the gateways that find it by its URL.
// It has no standby, so it can confirm nothing, and they can move only once Patroni has stopped it.
func (in clusterInjector) splitBrain(*gateway) {
	began := time.Now()
	p := in.awaitPromotion(func() { in.roles.Primary.Signal("patroni", syscall.SIGSTOP) })
	in.awaitConfirmations(p.committed, in.gateways[behindHAProxy])
	in.rest(between(in.random, time.Second, 3*time.Second))
	in.roles.Primary.Signal("patroni", syscall.SIGCONT)
	in.awaitEach()
	in.noteFailover(began, p)
	split := span{began, time.Now()}
	toOldPrimary := func(b *beat) bool {
		return b.outcome == confirmed && b.gateway != behindHAProxy && b.began.After(split.began) && b.began.Before(split.ended)
	}

	// Heartbeats wait for no standby, so the old primary confirmed some that the new one never saw.
	// docs/cluster.md says that such a connection can end. Its client has learned of that within a timeout.
	in.rest(connectionTimeout)
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, k := range in.history.connections {
		if k.lost.After(p.promoted) && slices.ContainsFunc(k.beats, toOldPrimary) {
			k.abandoned, k.lost = k.lost, time.Time{}
			in.summary.Tally["connections lost beside a second primary, which were excused"]++
		}
	}
}

// failBack makes a primary that had commits of its own to drop the primary again, so that all later checks read its files.
func (in clusterInjector) failBack(g *gateway) {
	old := in.roles.Primary
	for try := 0; in.roles.Primary == old; try++ { // Patroni may start it again, and promote that
		if try == 5 {
			in.t.Fatalf("%s stayed the primary through %d crashes", old.Name, try)
		}
		in.failOver(func() {
			heal := hosttest.Cut([]*hosttest.Host{old}, in.standbys())
			in.rest(500 * time.Millisecond)
			old.Signal("postgres", syscall.SIGKILL)
			heal()
		})
		in.awaitWhole()
	}
	if in.roles.Synchronous != old {
		began := time.Now()
		in.roles.Synchronous.PowerOff()
		in.AwaitSynchronous(old)
		in.breaks.add(began) // commits were held up, and gateways may have given up on some
		in.roles.Synchronous.Boot()
		in.awaitWhole()
	}
	in.switchOver(g)
}

func (in clusterInjector) standbys() []*hosttest.Host {
	return []*hosttest.Host{in.roles.Synchronous, in.roles.Asynchronous}
}

// cutOff cuts gateways off from the database, for at least as long as during takes.
func (in clusterInjector) cutOff(hosts []*hosttest.Host, during func()) {
	began, least := time.Now(), time.After(between(in.random, time.Second, 8*time.Second))
	from := slices.Clone(in.Databases)
	if slices.Contains(hosts, in.Gateways[behindHAProxy]) {
		from = append(from, in.Balancer)
	}
	heal := hosttest.Cut(hosts, from)
	during()
	<-least
	heal()
	in.awaitEach()
	in.breaks.add(began)
}

func (in clusterInjector) cutGateway(g *gateway) {
	in.awaitCalm()
	in.cutOff(in.Gateways[g.number:g.number+1], func() { in.withStopped(g) })
}

func (in clusterInjector) cutGateways(*gateway) { in.cutOff(in.Gateways, func() {}) }

// awaitEach waits until each gateway confirms a send, and every source is served.
func (in clusterInjector) awaitEach() {
	for _, g := range in.gateways {
		receive(in.t, in.firstConfirmation(g), fmt.Sprintf("gateway %d to confirm a send", g.number))
	}
	in.awaitCalm()
}

// loseQuorum lasts longer than the leader's key would. The primary must carry on.
func (in clusterInjector) loseQuorum(*gateway) {
	survivor := in.random.IntN(len(in.Etcd))
	lost := slices.Delete(slices.Clone(in.Etcd), survivor, survivor+1)
	for _, h := range lost {
		h.PowerOff()
	}
	in.rest(leaderTTL + time.Second)
	in.awaitEach()
	for _, h := range lost {
		h.Boot()
	}
	in.AwaitEtcd()
}
