package main

import (
	"context"
	"fmt"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/report"
)

const manyQueues = 64

// overManyQueues spreads senders and consumers over new queues.
func overManyQueues(ctx context.Context) func(*gateway.Queue) error {
	return func(q *gateway.Queue) error {
		q.Destinations = gateway.Numbered("/v1/queues/spread", manyQueues)
		q.Sources = q.Destinations
		return q.In.Create(ctx, q.Sources...)
	}
}

// queues compares the usual flow through one queue with the same senders going
// round many queues, each of which has one consumer.
func (b *bench) queues(ctx context.Context) error {
	compare := func(calls string, workload load.Workload) {
		one, many := "1 queue, "+calls, fmt.Sprintf("%d queues, %s", manyQueues, calls)
		wide := workload
		wide.Consumers = manyQueues
		b.interleave(ctx, b.rounds,
			b.variant(ctx, one, b.flow, workload, nil),
			b.variant(ctx, many, b.flow, wide, func(q *gateway.Queue) error {
				q.InTurn = true
				return overManyQueues(ctx)(q)
			}),
		)
		b.table.Ratio(many, one, rate, report.AtLeast(0.7))
	}
	compare("one message a call", singles)
	compare("batches of 100", batches)
	return nil
}
