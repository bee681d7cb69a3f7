package faults

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/e2e/internal/clustertest"
	"github.com/postern/postern/e2e/internal/hosttest"
	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

const (
	// confirmWithin is how soon after a new primary's first commit every gateway must confirm sends.
	confirmWithin = 2 * time.Second
	probeEvery    = 50 * time.Millisecond
)

// promotion is a standby that has become the primary. It commits nothing until a standby follows it.
type promotion struct {
	host                *hosttest.Host
	promoted, committed time.Time
}

// failOver calls depose, and waits until another primary serves every gateway, without their being restarted.
func (in clusterInjector) failOver(depose func()) {
	began := time.Now()
	p := in.awaitPromotion(depose)
	in.awaitConfirmations(p.committed, in.gateways...)
	in.noteFailover(began, p)
}

func (in clusterInjector) noteFailover(began time.Time, p promotion) {
	in.t.Logf("%s took over after %v; gateways had followed %v later", p.host.Name,
		p.committed.Sub(began).Round(time.Millisecond), time.Since(p.committed).Round(time.Millisecond))
	in.history.failovers = append(in.history.failovers, span{began, time.Now()})
	in.breaks.add(began)
	in.awaitLapses(p)
}

// awaitLapses times the last of the leases that ran out before the new primary took over.
// The old one may have ended them too, in commits that no standby got.
func (in clusterInjector) awaitLapses(p promotion) {
	conn := pgtest.Connect(in.t, in.databaseURL())
	defer func() { _ = conn.Close(in.t.Context()) }()
	pgtest.Await(in.t, conn, `
		SELECT NOT EXISTS (SELECT FROM postern_store.deliveries WHERE leased_until < $1)
			AND NOT EXISTS (SELECT FROM postern_store.runs WHERE leased_until < $1)`, p.promoted)
	in.noteDelay("the leases that had run out were seen to have ended", time.Since(p.committed))
}

func (in clusterInjector) awaitPromotion(depose func()) promotion {
	ctx, cancel := context.WithCancel(in.t.Context())
	defer cancel()
	conn := pgtest.Connect(in.t, in.databaseURL())
	var timeline string
	must(in.t, conn.QueryRow(ctx, timelineQuery).Scan(&timeline))
	_ = conn.Close(ctx)
	promotions := make(chan promotion, len(in.Databases))
	for _, h := range in.Databases { // Patroni may start the old primary again, and promote that
		go watchForPromotion(ctx, h, timeline, promotions)
	}
	depose()
	p := receive(in.t, promotions, "a standby to be promoted and to commit")
	if in.primary.Swap(p.host) == p.host {
		in.summary.Tally["failovers that ended with the same primary"]++
	} else {
		in.summary.Tally["failovers to another host"]++
	}
	in.noteDelay("its promotion, which came before", p.promoted.Sub(p.committed))
	return p
}

// awaitConfirmations times the first send that each gateway confirms, and the first through the load balancer.
func (in clusterInjector) awaitConfirmations(since time.Time, gateways ...*gateway) {
	names, confirmations := []string{"a send through the load balancer"}, []<-chan time.Time{in.firstConfirmation(in.balancer)}
	for _, g := range gateways {
		names, confirmations = append(names, "a send through a gateway that uses "+routes[g.number].name), append(confirmations, in.firstConfirmation(g))
	}
	for i, name := range names {
		delay := receive(in.t, confirmations[i], name+" to be confirmed").Sub(since)
		if in.noteDelay(name, delay); *timed && delay > confirmWithin {
			in.t.Errorf("%s was first confirmed %v after the new primary's first commit", name, delay)
		}
	}
}

func (in clusterInjector) noteDelay(name string, delay time.Duration) {
	in.summary.Delays[name] = append(in.summary.Delays[name], delay.Seconds())
}

// timelineQuery gives a text that rises with each promotion, and is empty on a standby.
const timelineQuery = `SELECT CASE WHEN pg_is_in_recovery() THEN '' ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END`

// replicatedWrite writes, without a table, once there is a standby for its commit to wait for.
const replicatedWrite = `SELECT count(pg_logical_emit_message(true, 'probe', '')) > 0 FROM pg_stat_replication WHERE sync_state = 'sync'`

// watchForPromotion stays connected to a host, so that it needs no time to find it.
func watchForPromotion(ctx context.Context, h *hosttest.Host, oldTimeline string, promotions chan<- promotion) {
	for ; ctx.Err() == nil; time.Sleep(4 * probeEvery) {
		conn, err := pgx.Connect(ctx, clustertest.URL(h))
		if err != nil {
			continue
		}
		for timeline := ""; err == nil && timeline <= oldTimeline; {
			if err = conn.QueryRow(ctx, timelineQuery).Scan(&timeline); timeline <= oldTimeline {
				time.Sleep(probeEvery)
			}
		}
		promoted := time.Now()
		for wrote := false; err == nil && !wrote; {
			if err = conn.QueryRow(ctx, replicatedWrite).Scan(&wrote); !wrote {
				time.Sleep(probeEvery / 2)
			}
		}
		committed := time.Now()
		if _ = conn.Close(ctx); err == nil {
			promotions <- promotion{h, promoted, committed}
			return
		}
	}
}

// firstConfirmation keeps making new sends, without waiting for those that hang, until one is confirmed.
func (w *workload) firstConfirmation(g *gateway) <-chan time.Time {
	confirmedAt, done := make(chan time.Time, 1), make(chan struct{})
	confirm := sync.OnceFunc(func() {
		confirmedAt <- time.Now()
		close(done)
	})
	w.senders.Go(func() {
		for giveUp := time.After(apitest.Patience); ; {
			w.senders.Go(func() {
				d := w.newDraft()
				d.add(plain, content{priority: 4, size: 20})
				if w.submit(d, plain+"/send", false, g) == confirmed {
					confirm()
				}
			})
			select {
			case <-time.After(probeEvery):
			case <-done:
				return
			case <-giveUp:
				return
			}
		}
	})
	return confirmedAt
}
