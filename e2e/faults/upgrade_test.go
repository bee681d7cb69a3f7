package faults

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
	"github.com/postern/postern/migrations"
)

const (
	crossing = "queues/crossing"
	// crossingTime is the length of that queue's delays and leases, which must be running when the schema changes.
	crossingTime = 10 * time.Second
)

// TestUpgrade starts a run on the latest release, and upgrades after half of its faults. One history covers both halves.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	r := newPair(t, 3)
	for _, g := range r.gateways {
		g.Binary = gatewaytest.ReleaseBinary(t)
	}
	gatewaytest.Binary(t) // it may need building, which should not happen under load
	r.launch()
	w := startReleasedClients(r.rig, *seed, *rate, max(5, *rate/40))
	in := pairInjector{&injector{workload: w, random: w.newRandom()}, r}
	injected := in.troubleRelease(*wantFaults / 2)
	t.Logf("%s %7d confirmed; upgrading", clock(time.Now()), w.confirmed.Load())
	injected["kill -9 during the upgrade"] = in.upgrade()
	w.startNewerClients()

	deck := r.faults()
	if *wantFaults == 0 { // TestFaults has one of each
		deck = []fault{{"immediate stop of PostgreSQL", 1, func(_ *injector, g *gateway) { in.crash(g) }}}
	}
	w.run(plan{deck: deck, faults: *wantFaults, messages: *wantMessages, earlier: injected})
}

// troubleRelease injects at least n faults, and one of each kind. Its traps take any commit, since the release has other statements.
func (in pairInjector) troubleRelease(n int) (injected map[string]int) {
	kinds := []struct {
		name   string
		inject func(*gateway)
	}{
		{"promotion of the standby", in.failOver},
		{"kill -9 of a gateway", func(g *gateway) {
			in.setTrap(g, trap{atCommit: true, spring: func(*link) {}})()
			g.Restart()
		}},
		{"immediate stop of PostgreSQL", in.crash},
		{"pools terminated", func(*gateway) { in.terminate("postern") }},
		{"connections cut", func(g *gateway) { g.hosts[in.host].each((*link).cut) }},
	}
	injected = map[string]int{}
	for i := range max(n, len(kinds)) {
		kind := pick(in.random, kinds)
		if i < len(kinds) {
			kind = kinds[i]
		}
		next := in.confirmed.Load() + int64(*rate/2)
		apitest.Eventually(in.t, func() bool { return in.confirmed.Load() >= next }, "the release to confirm sends")
		kind.inject(pick(in.random, in.gateways))
		injected[kind.name+", on the release"]++
	}
	in.awaitCalm()
	return injected
}

// upgrade takes the steps of docs/running.md, but the first new gateway is killed in each migration.
func (in pairInjector) upgrade() (killed int) {
	t, gateways, first := in.t, in.gateways, in.gateways[0]
	defer in.breaks.add(time.Now())
	p := in.startPlanting()
	first.Binary = ""
	for _, text := range in.pendingMigrations() {
		sprung := in.setTrap(first, trap{statement: text, spring: pick(in.random, []func(*link){(*link).mute, (*link).silence})})
		first.Launch()
		l := sprung()
		in.rest(between(in.random, 0, 50*time.Millisecond))
		first.Kill()
		<-l.abandoned
		l.cut()
		killed++
	}
	inHand := p.stop()
	in.wantEveryState()

	first.Restart()
	in.rest(500 * time.Millisecond) // in which the old gateways must confirm nothing that is then lost
	for _, g := range gateways[1:] {
		if code := g.Terminate(); code != 0 {
			t.Errorf("gateway %d of the release exited with code %d on SIGTERM", g.number, code)
		}
		g.Binary = ""
		g.Restart()
	}
	p.ack(first, inHand)
	if latest := inHand[len(inHand)-1]; latest.ack == refused {
		t.Errorf("the release's receipt for %v did not ack it after the upgrade", latest.delivery())
	}
	in.consumers.Go(p.roam)
	return killed
}

// pendingMigrations returns the texts of those that the database has not had.
func (in pairInjector) pendingMigrations() (texts []string) {
	t := in.t
	names, err := fs.Glob(migrations.FS, "*.up.sql")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names[query[int](in.pair, `SELECT version FROM postern_store.schema_migrations`)[0]:] {
		text, err := fs.ReadFile(migrations.FS, name)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(text))
	}
	return texts
}

// wantEveryState looks at what the release has left, before any new gateway has served.
func (in pairInjector) wantEveryState() {
	states := query[string](in.pair, `
		SELECT state::text FROM postern_store.deliveries UNION SELECT outcome::text FROM postern_store.history ORDER BY 1`)
	for _, state := range []string{"ready", "scheduled", "retrying", "leased", "parked", "dead", "acked", "filtered"} {
		if !slices.Contains(states, state) {
			in.t.Errorf("no %s message crossed the upgrade, only %q", state, states)
		}
	}
}

func query[T any](r *pair, sql string) []T {
	conn := pgtest.Connect(r.t, r.databaseURL())
	defer func() { _ = conn.Close(context.Background()) }()
	rows, _ := conn.Query(r.t.Context(), sql) // rows carry the error
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	if err != nil {
		r.t.Fatal(err)
	}
	return values
}

// planter keeps a queue stocked with messages in the states that other clients' pass through too quickly.
type planter struct {
	*consumer
	rounds   atomic.Int64 // that went through
	stopping atomic.Bool
	inHand   chan []held
}

func (w *workload) startPlanting() *planter {
	s := &source{path: crossing, destination: crossing, ackMode: "client", lease: crossingTime, roams: true}
	w.gateways[0].client.Put(w.t, s.path, s.definition())
	w.mu.Lock()
	w.history.sources, w.reached[s] = append(slices.Clip(w.history.sources), s), make([]time.Time, len(w.gateways))
	w.mu.Unlock()

	p := &planter{consumer: w.newConsumer(nil, s), inHand: make(chan []held, 1)}
	w.consumers.Go(func() {
		var inHand []held
		for !p.stopping.Load() && w.rest(300*time.Millisecond) {
			inHand = append(inHand, p.plant(pick(p.random, w.gateways[1:]))...)
		}
		p.inHand <- inHand
	})
	apitest.Eventually(w.t, func() bool { return p.rounds.Load() > 0 }, "messages in every state")
	return p
}

// plant returns the messages that it leaves leased.
func (p *planter) plant(g *gateway) []held {
	d, group := p.newDraft(), fmt.Sprint("group-", p.random.Uint32())
	for _, c := range []content{{group: group}, {group: group}, {delay: crossingTime}, {marked: true}, {marked: true}, {marked: true}} {
		d.add(crossing, c)
	}
	if p.submit(d, crossing+"/send", false, g) != confirmed {
		return nil
	}
	var batch apitest.Batch
	p.gateway = g
	p.post(g, crossing+"/receive", marked.addTo(map[string]any{"max": 3}), &batch, nil)
	got := p.takeAll(batch)
	if len(got) < 3 {
		return got
	}
	if p.nack(g, got[:1], map[string]any{"delay_ms": crossingTime.Milliseconds()}) == confirmed &&
		p.nack(g, got[1:2], map[string]any{"dead_letter": true}) == confirmed {
		p.rounds.Add(1)
	}
	return got[2:]
}

func (p *planter) stop() []held {
	p.stopping.Store(true)
	return receive(p.t, p.inHand, "the planter to stop")
}
