// Package probe times small calls and timers on queues of its own, to show how
// much other work delays them.
package probe

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
)

const (
	// pause separates a probe's attempts.
	pause = 20 * time.Millisecond
	// grace is how long an attempt may go on after the work has ended, before it counts as failed.
	grace = 5 * time.Second
)

// Probe is something to try again and again on one queue.
type Probe struct {
	// Name is also the name of the queue.
	Name     string
	settings string
	// attempt returns how late the outcome was.
	attempt func(context.Context, queue) (time.Duration, error)
}

func (p Probe) path() string { return "/v1/queues/" + p.Name }

// Create makes the probe's queue.
func (p Probe) Create(ctx context.Context, server gateway.Endpoint) error {
	_, err := server.Call(ctx, http.MethodPut, p.path(), p.settings)
	return err
}

// Result is what one probe saw.
type Result struct {
	// Lateness has at least one sample. A failed attempt is late by all the time that it took.
	Lateness load.Latencies
	Failures []error
}

// Watch repeats every probe for as long as work runs, and returns their results in the same order.
func Watch(ctx context.Context, server gateway.Endpoint, probes []Probe, work func()) []Result {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	results, stop := make([]Result, len(probes)), make(chan struct{})
	var running sync.WaitGroup
	for i, p := range probes {
		running.Go(func() { results[i] = p.repeat(ctx, queue{server, p.path()}, stop) })
	}
	work()
	close(stop)
	defer time.AfterFunc(grace, abandon).Stop()
	running.Wait()
	return results
}

func (p Probe) repeat(ctx context.Context, q queue, stop <-chan struct{}) (r Result) {
	for {
		start := time.Now()
		late, err := p.attempt(ctx, q)
		if err != nil {
			late = time.Since(start)
			if ctx.Err() != nil {
				err = fmt.Errorf("still waiting after %v", late.Round(time.Millisecond))
			}
			r.Failures = append(r.Failures, err)
		}
		r.Lateness = append(r.Lateness, late)
		select {
		case <-stop:
			return r
		case <-time.After(pause):
		}
	}
}
