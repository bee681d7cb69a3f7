package faults

import (
	"testing"
	"time"

	"github.com/postern/postern/internal/testkit/apitest"
	"github.com/postern/postern/internal/testkit/gatewaytest"
)

// rig is all that the clients know of the system that they work on.
type rig struct {
	t        *testing.T
	gateways []*gateway
	breaks   breakLog
	// databaseURL leads to the primary, if there is one. Any goroutine may call it.
	// A connection ends with its primary, so ask again for each new one.
	databaseURL func() string
}

type gateway struct {
	*gatewaytest.Gateway
	number int
	client *apitest.Client
	hosts  [2]*proxy // in a pair, its ways to the two servers
}

func (r *rig) addGateway(process *gatewaytest.Gateway) *gateway {
	g := &gateway{Gateway: process, number: len(r.gateways), client: apitest.NewClient(r.t, process.URL)}
	r.gateways = append(r.gateways, g)
	return g
}

// launch starts every gateway, and returns once all are ready.
func (r *rig) launch() {
	for _, g := range r.gateways {
		g.Launch()
	}
	for _, g := range r.gateways {
		g.AwaitReady()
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
