package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/report"
)

// maxRate sets consumers that wait for a source's max_rate beside the same ones waiting for a message.
func (b *bench) maxRate(ctx context.Context) error {
	const limit, window, consumers = 10, 10 * time.Second, 8
	const limited, empty, received = "A backlog, with a max_rate of 10", "An empty queue", "messages"
	withBacklog := func(row string, backlog int) trial {
		return b.twoGatewayTrial(ctx, row, func(q *gateway.Queue) error {
			_, err := q.In.Call(ctx, http.MethodPut, q.Sources[0], fmt.Sprintf(`{"max_rate":%d}`, limit))
			if err := errors.Join(err, q.Repeat(ctx, `{"body":"limited"}`, backlog), sleep(ctx, b.warmUp)); err != nil {
				return err
			}
			consuming, stop := context.WithTimeout(ctx, window)
			defer stop()
			gateways := []*gateway.Gateway{q.In, q.Out}
			var group errgroup.Group
			var total atomic.Int64
			for n := range consumers {
				group.Go(func() error {
					return gateways[n%len(gateways)].Await(consuming, q.Sources[0], 1, func(count int) { total.Add(int64(count)) })
				})
			}
			// The load leaves out the opening burst, and the consumers' hanging up.
			err = errors.Join(sleep(ctx, time.Second), b.watchLoad(ctx, window-2*time.Second, gateways...), group.Wait())
			b.record(received, float64(total.Load()))
			return err
		})
	}
	b.interleave(ctx, 1, withBacklog(limited, 1000), withBacklog(empty, 0))
	b.table.Check("Messages more or fewer than 100", math.Abs(b.table.Median(limited, received)-limit*window.Seconds()), report.AtMost(limit))
	b.table.Check("PostgreSQL, % of a core more than for the empty queue",
		b.table.Median(limited, databaseLoad)-b.table.Median(empty, databaseLoad), report.Target{})
	return nil
}
