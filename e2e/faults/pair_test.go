package faults

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// pair is a rig with a primary, its synchronous standby, and gateways whose URLs name both.
type pair struct {
	*rig
	primary, standby *pgtest.Cluster
	host             int // which of a gateway's hosts is the primary
	primaryURL       atomic.Value
}

// newPair leaves the database empty and the gateways to be launched.
func newPair(t *testing.T, gateways int) *pair {
	r := &pair{rig: &rig{t: t}, primary: pgtest.NewCluster(t, map[string]string{
		// A crash of the server loses its own buffers and not the kernel's, with or without these.
		"fsync":            "off",
		"full_page_writes": "off",
		// These keep recoveries and copies short.
		"checkpoint_timeout":          "30s",
		"max_wal_size":                "256MB",
		"wal_keep_size":               "1GB",
		"wal_retrieve_retry_interval": "50ms",
	})}
	r.standby = r.primary.Standby(t)
	r.primaryURL.Store(r.primary.URL())
	r.databaseURL = func() string { return r.primaryURL.Load().(string) }
	for range gateways {
		hosts := [2]*proxy{newProxy(t, r.primary.Port(), &r.breaks), newProxy(t, r.standby.Port(), &r.breaks)}
		url := fmt.Sprintf("postgres://postgres@%s,%s/postgres?sslmode=disable", hosts[0].addr, hosts[1].addr)
		r.addGateway(gatewaytest.New(t, url)).hosts = hosts
	}
	return r
}

// promote makes the standby the primary, once the old one has stopped.
func (r *pair) promote() {
	r.primary.Remove(r.t)
	r.standby.Promote(r.t)
	r.primary, r.standby, r.host = r.standby, nil, 1-r.host
	r.primaryURL.Store(r.primary.URL())
}

func (r *pair) replaceStandby() {
	r.standby = r.primary.Standby(r.t)
	for _, g := range r.gateways {
		g.hosts[1-r.host].target.Store(int64(r.standby.Port()))
	}
}

func (r *pair) awaitStandby() {
	r.await(`SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')`)
}

// await repeats a query on the primary until it is true.
func (r *pair) await(query string, args ...any) {
	r.t.Helper()
	conn := pgtest.Connect(r.t, r.primary.URL())
	pgtest.Await(r.t, conn, query, args...)
	_ = conn.Close(r.t.Context())
}

// terminate ends the gateways' connections that have this application_name, and waits until there is one to end.
func (r *pair) terminate(application string) {
	r.t.Helper()
	r.await(`SELECT count(pg_terminate_backend(pid)) > 0 FROM pg_stat_activity WHERE application_name = $1`, application)
}

// setTrap returns a function that waits for the trap to spring.
func (r *pair) setTrap(g *gateway, trap trap) (sprung func() *link) {
	trap.sprung = make(chan *link, 1)
	g.hosts[r.host].trap.Store(&trap)
	return func() *link {
		r.t.Helper()
		return receive(r.t, trap.sprung, fmt.Sprintf("gateway %d to run %.60q", g.number, trap.statement))
	}
}
