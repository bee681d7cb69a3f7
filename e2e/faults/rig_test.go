package faults

import (
	"fmt"
	"testing"
	"time"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
	"github.com/postern/postern/internal/testkit/pgtest"
)

// rig is a primary, its synchronous standby, and gateways whose URLs name both.
type rig struct {
	t                *testing.T
	primary, standby *pgtest.Cluster
	host             int // which of a gateway's hosts is the primary
	gateways         []*gateway
	breaks           breakLog
}

type gateway struct {
	*gatewaytest.Gateway
	number int
	client *apitest.Client
	hosts  [2]*proxy
}

// newRig leaves the database empty and the gateways to be launched.
func newRig(t *testing.T, gateways int) *rig {
	r := &rig{t: t, primary: pgtest.NewCluster(t, map[string]string{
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
	for number := range gateways {
		g := &gateway{number: number, hosts: [2]*proxy{newProxy(t, r.primary.Port(), &r.breaks), newProxy(t, r.standby.Port(), &r.breaks)}}
		g.Gateway = gatewaytest.New(t, fmt.Sprintf("postgres://postgres@%s,%s/postgres?sslmode=disable", g.hosts[0].addr, g.hosts[1].addr))
		g.client = apitest.NewClient(t, g.URL)
		r.gateways = append(r.gateways, g)
	}
	return r
}

// promote makes the standby the primary, once the old one has stopped.
func (r *rig) promote() {
	r.primary.Remove(r.t)
	r.standby.Promote(r.t)
	r.primary, r.standby, r.host = r.standby, nil, 1-r.host
}

func (r *rig) replaceStandby() {
	r.standby = r.primary.Standby(r.t)
	for _, g := range r.gateways {
		g.hosts[1-r.host].target.Store(int64(r.standby.Port()))
	}
}

func (r *rig) awaitStandby() {
	r.await(`SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')`)
}

// await repeats a query on the primary until it is true.
func (r *rig) await(query string, args ...any) {
	r.t.Helper()
	conn := pgtest.Connect(r.t, r.primary.URL())
	pgtest.Await(r.t, conn, query, args...)
	_ = conn.Close(r.t.Context())
}

// terminate ends the gateways' connections that have this application_name, and waits until there is one to end.
func (r *rig) terminate(application string) {
	r.t.Helper()
	r.await(`SELECT count(pg_terminate_backend(pid)) > 0 FROM pg_stat_activity WHERE application_name = $1`, application)
}

// setTrap returns a function that waits for the trap to spring.
func (r *rig) setTrap(g *gateway, trap trap) (sprung func() *link) {
	trap.sprung = make(chan *link, 1)
	g.hosts[r.host].trap.Store(&trap)
	return func() *link {
		r.t.Helper()
		return receive(r.t, trap.sprung, fmt.Sprintf("gateway %d to run %.60q", g.number, trap.statement))
	}
}

func receive[T any](t *testing.T, c <-chan T, what string) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(apitest.Patience):
		t.Fatalf("waited %v for %s", apitest.Patience, what)
	}
	return value
}
