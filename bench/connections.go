package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/report"
	"github.com/postern/postern/internal/core"
)

const defaultTimeout = core.DefaultConnectionTimeout

func (b *bench) connected(ctx context.Context) error {
	compare := func(calls string, workload load.Workload, most int) {
		without, with := "Without, "+calls, "With connections, "+calls
		variant := func(row string) trial {
			return b.variant(ctx, row, b.flow, workload, func(q *gateway.Queue) error {
				q.Max, q.Connected = most, row == with
				return nil
			})
		}
		b.interleave(ctx, b.rounds, variant(without), variant(with))
		b.table.Ratio(with, without, rate, report.AtLeast(0.9))
	}
	oneByOne := singles
	oneByOne.Consumers = singles.Senders
	compare("batches", batches, load.Window)
	compare("one message a call", oneByOne, 1)
	return nil
}

// heartbeats opens its connections once, for all the rounds.
func (b *bench) heartbeats(ctx context.Context) error {
	count := b.scaled(10_000)
	row := whole(count) + " connections"
	b.interleave(ctx, 1, b.posternTrial(ctx, row, postgres.TrackTop, func(q *gateway.Queue) error {
		if err := q.In.RequireKey(ctx, "consume:queues/*"); err != nil {
			return err
		}
		ctx, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		var opening, beating errgroup.Group
		opening.SetLimit(32)
		stop := make(chan struct{})
		for i := range count {
			opening.Go(func() error {
				c, err := q.In.Connect(ctx)
				if err != nil {
					return err
				}
				beating.Go(func() error {
					if err := c.KeepAlive(stop, float64(i)/float64(count)); err != nil {
						fail(err)
						return err
					}
					return c.Beat() // it must still be alive
				})
				return nil
			})
		}
		if err := errors.Join(opening.Wait(), sleep(ctx, defaultTimeout/3)); err != nil {
			return err
		}
		for b.round = range b.rounds {
			var profiler errgroup.Group
			if b.pprof {
				profiler.Go(func() error { return b.saveProfile(ctx, q.In.PprofAddress) })
			}
			if err := errors.Join(b.watchLoad(ctx, 2*b.duration, q.In), profiler.Wait()); err != nil {
				return err
			}
		}
		close(stop)
		return beating.Wait()
	}))
	b.table.Check("Gateway and PostgreSQL, % of a core", b.serverLoad(row), report.Under(25))
	return nil
}

// redelivery overlaps its rounds, each on a queue of its own, since they mostly wait.
func (b *bench) redelivery(ctx context.Context) error {
	// The stagger makes the rounds end at different points between a gateway's looks for expired connections.
	const column, stagger = "ms until another has them all", 310 * time.Millisecond
	measure := func(row string, limit time.Duration, end func(*gateway.Connection) error) {
		b.interleave(ctx, 1, b.twoGatewayTrial(ctx, row, func(q *gateway.Queue) error {
			times := make([]float64, b.rounds)
			var rounds errgroup.Group
			for i, source := range gateway.Numbered("/v1/queues/held", b.rounds) {
				rounds.Go(func() error {
					own := &gateway.Queue{In: q.In, Out: q.Out, Destinations: []string{source}}
					took, err := takeOver(ctx, own, time.Duration(i+1)*stagger, end)
					times[i] = float64(took) / float64(time.Millisecond)
					return err
				})
			}
			if err := rounds.Wait(); err != nil {
				return err
			}
			for b.round = range times {
				b.record(column, times[b.round])
			}
			b.table.Check(row+": the slowest round, ms", slices.Max(times), report.AtMost(float64(limit.Milliseconds())))
			return nil
		}))
	}
	measure("It dies", defaultTimeout+2*time.Second, (*gateway.Connection).Beat)
	measure("It closes its connection", time.Second, (*gateway.Connection).Close)
	return nil
}

// takeOver has a worker hold messages for a while, make one last call and drop its sockets.
// It returns the time from the start of that call until a consumer on q.Out has the messages.
func takeOver(ctx context.Context, q *gateway.Queue, hold time.Duration, lastCall func(*gateway.Connection) error) (time.Duration, error) {
	const count = 100
	source := q.Destinations[0]
	if err := errors.Join(q.In.Create(ctx, source), q.Repeat(ctx, `{"body":"held"}`, count)); err != nil {
		return 0, err
	}
	alive, die := context.WithCancel(ctx)
	defer die()
	worker, err := q.In.Connect(alive)
	if err != nil {
		return 0, err
	}
	answer, err := q.In.Call(alive, http.MethodPost, source+"/receive",
		fmt.Sprintf(`{"max":%d,"lease_ms":%d,"connection":%q}`, count, time.Hour.Milliseconds(), worker.ID))
	if held := bytes.Count(answer, []byte(gateway.ReceiptField)); held != count {
		return 0, errors.Join(err, fmt.Errorf("the worker got %d of %d messages", held, count))
	}

	waiting, done := context.WithTimeout(ctx, hold+3*defaultTimeout)
	defer done()
	var successor errgroup.Group
	var arrived time.Time
	taken := 0
	successor.Go(func() error {
		return q.Out.Await(waiting, source, count, func(more int) {
			if taken += more; more > 0 && taken >= count {
				arrived = time.Now()
				done()
			}
		})
	})
	holding, release := context.WithTimeout(ctx, hold)
	defer release()
	if err := worker.KeepAlive(holding.Done(), 0); err != nil {
		return 0, err
	}
	ended := time.Now()
	if err := lastCall(worker); err != nil {
		return 0, err
	}
	die()
	switch err := successor.Wait(); {
	case err != nil:
		return 0, err
	case taken != count:
		return 0, fmt.Errorf("%d of the worker's %d messages came again", taken, count)
	case arrived.Before(ended):
		return 0, errors.New("the worker lost its messages while it was alive")
	}
	return arrived.Sub(ended), nil
}
