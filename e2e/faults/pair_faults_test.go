package faults

import (
	"io/fs"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/postern/postern/internal/functions"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/migrations"
)

const killInMigration = "kill -9 during a migration"

// pairInjector has the faults that need a pair's servers and proxies.
type pairInjector struct {
	*injector
	*pair
}

func (r *pair) faults() []fault {
	on := func(inject func(pairInjector, *gateway)) func(*injector, *gateway) {
		return func(in *injector, g *gateway) { inject(pairInjector{in, r}, g) }
	}
	return []fault{
		{"kill -9 of a gateway", 6, on(pairInjector.kill)},
		{"SIGSTOP of a gateway", 3, on(pairInjector.pause)},
		{"rolling restart", 2, (*injector).rollingRestart},
		{"immediate stop of PostgreSQL", 2, on(pairInjector.crash)},
		{"promotion of the standby", 1, on(pairInjector.failOver)},
		{"listeners terminated", 3, func(*injector, *gateway) { r.terminate("postern listener") }},
		{"pools terminated", 4, func(*injector, *gateway) { r.terminate("postern") }},
		{"connections cut", 4, func(_ *injector, g *gateway) { g.hosts[r.host].each((*link).cut) }},
		{"connections black-holed", 1, on(pairInjector.blackHole)},
		{"cut between a commit and its response", 6, on(pairInjector.cutAnswer)},
		{"black hole between a commit and its response", 1, on(pairInjector.swallowAnswer)},
		{"black hole just before a commit", 1, on(pairInjector.swallowCommit)},
	}
}

// writes are parts of the statements that faults aim at.
var writes = []string{
	functions.Qualify("fn.apply("), functions.Qualify("fn.settle("), functions.Qualify("fn.finish("), functions.Qualify("fn.promote("),
	functions.Qualify("fn.end_connections("), heartbeatStatement,
}

const heartbeatStatement = "UPDATE postern_store.connections"

// killMigrations kills a gateway in each of n migrations, before the database has
// the file or while it runs it.
func killMigrations(r *pair, random *rand.Rand, n int) (killed int) {
	names, err := fs.Glob(migrations.FS, "*.up.sql")
	if err != nil {
		r.t.Fatal(err)
	}
	chosen := random.Perm(len(names))[:min(n, len(names))]
	slices.Sort(chosen)
	for turn, i := range chosen {
		text, err := fs.ReadFile(migrations.FS, names[i])
		if err != nil {
			r.t.Fatal(err)
		}
		g := pick(random, r.gateways)
		sprung := r.setTrap(g, trap{statement: string(text), spring: []func(*link){(*link).mute, (*link).silence}[turn%2]})
		g.Launch()
		l := sprung()
		g.Kill()
		<-l.abandoned
		l.cut()
	}
	return len(chosen)
}

// kill comes as a commit goes out, when the gateway has the most to lose.
func (in pairInjector) kill(g *gateway) {
	in.setTrap(g, trap{statement: pick(in.random, writes), atCommit: true, spring: func(*link) {}})()
	g.Kill()
	in.rest(between(in.random, 0, 500*time.Millisecond))
	g.Restart()
}

// pause comes as the gateway takes locks that it holds until its next round trip.
func (in pairInjector) pause(g *gateway) {
	in.awaitCalm()
	in.setTrap(g, trap{statement: functions.Qualify("fn.lock_receipts("), spring: func(*link) { g.Pause() }})()
	least := time.After(between(in.random, leaseTime/2, 2*leaseTime))
	in.withStopped(g)
	<-least
	g.Resume()
}

func (in pairInjector) crash(g *gateway) {
	defer in.sleepThrough(g)()
	began := time.Now()
	in.primary.Crash(in.t)
	in.history.crashes = append(in.history.crashes, span{began, time.Now()})
	in.rest(between(in.random, 0, time.Second))
	in.primary.Start(in.t)
	in.awaitStandby()
}

// failOver first cuts the standby off and ends the commits that wait for it. Those
// are then visible on the primary alone, where clients' retries find them.
func (in pairInjector) failOver(g *gateway) {
	in.awaitCalm()
	began := time.Now()
	in.standby.Detach(in.t)
	for range 4 {
		in.rest(250 * time.Millisecond)
		in.await(`SELECT count(pg_terminate_backend(pid)) >= 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
	}
	in.rest(250 * time.Millisecond)
	wake := in.sleepThrough(g)
	in.primary.Crash(in.t)
	in.promote()
	in.history.failovers = append(in.history.failovers, span{began, time.Now()})
	wake()
	in.replaceStandby()
}

// blackHole is a firewall that forgets a gateway's connections, and lets new ones through.
func (in pairInjector) blackHole(g *gateway) {
	links := g.hosts[in.host].each((*link).silence)
	if !in.awaitService([]*gateway{g}, apitest.Patience/2) {
		in.t.Errorf("gateway %d did not serve again within %v of losing its connections", g.number, apitest.Patience/2)
	}
	for _, l := range links {
		l.cut()
	}
}

func (in pairInjector) loseAnswer(g *gateway) *link {
	l := in.setTrap(g, trap{statement: pick(in.random, writes), atCommit: true, spring: (*link).mute})()
	receive(in.t, l.answered, "the response to a commit")
	return l
}

func (in pairInjector) cutAnswer(g *gateway) { in.loseAnswer(g).cut() }

func (in pairInjector) swallowAnswer(g *gateway) {
	l := in.loseAnswer(g)
	l.silence()
	in.silenced = append(in.silenced, l)
}

// swallowCommit leaves the database with a transaction that has its locks, and
// whose gateway it never hears from again.
func (in pairInjector) swallowCommit(g *gateway) {
	in.awaitCalm()
	l := in.setTrap(g, trap{statement: pick(in.random, writes), atCommit: true, spring: (*link).silence})()
	in.silenced = append(in.silenced, l)
	in.withStopped(g)
}
