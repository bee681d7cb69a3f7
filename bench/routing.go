package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/report"
)

// constant gives every message the same fields.
func constant(fields string) func([]byte, int64) []byte {
	return func(to []byte, _ int64) []byte { return append(to, fields...) }
}

func (b *bench) waiters(ctx context.Context) error {
	const none = "No waiters"
	count := b.scaled(500)
	many := fmt.Sprintf("%d waiters", count)
	past := func(row string, count int) trial {
		return b.posternTrial(ctx, row, postgres.TrackNone, func(q *gateway.Queue) error {
			ctx, hangUp := context.WithCancel(ctx)
			defer hangUp()
			var waiting errgroup.Group
			for n := range count {
				waiting.Go(func() error { return awaitOwn(ctx, q, n) })
			}
			q.Fields = constant(`,"properties":{"KEY":"unrelated"}`)
			if err := b.flow(ctx, targetOf(q), singles); err != nil {
				return err
			}
			for n := range count {
				if err := q.Repeat(ctx, fmt.Sprintf(`{"body":"for %d.","properties":{"KEY":"k%[1]d"}}`, n), 1); err != nil {
					return err
				}
			}
			return waiting.Wait()
		})
	}
	b.interleave(ctx, b.rounds, past(none, 0), past(many, count))
	b.table.Ratio(many, none, rate, report.AtLeast(0.5))
	return nil
}

// awaitOwn waits for the nth waiter's message. Rounds may outlast one receive, but not ten.
func awaitOwn(ctx context.Context, q *gateway.Queue, n int) error {
	request := fmt.Sprintf(`{"selector":"KEY = 'k%d'","wait_ms":60000}`, n)
	for range 10 {
		answer, err := q.Out.Call(ctx, http.MethodPost, q.Sources[0]+"/receive", request)
		switch {
		case err != nil:
			return err
		case bytes.Contains(answer, fmt.Appendf(nil, `"for %d."`, n)):
			return nil
		case bytes.Contains(answer, []byte(gateway.ReceiptField)):
			return fmt.Errorf("waiter %d got another's message: %.400s", n, answer)
		}
	}
	return fmt.Errorf("waiter %d never got its message", n)
}

func (b *bench) subscriptions(ctx context.Context) error {
	const one, topic = "1 subscription", "/v1/topics/routed"
	count := b.scaled(1000)
	many := whole(count) + " subscriptions"
	workload := load.Workload{Senders: 1, Batch: 1, Consumers: 1, Bodies: small}
	subscribe := func(count int) func(*gateway.Queue) error {
		return func(q *gateway.Queue) error {
			if err := q.In.Create(ctx, topic); err != nil {
				return err
			}
			paths := gateway.Numbered(topic+"/subscriptions/s", count)
			for n, path := range paths {
				if _, err := q.In.Call(ctx, http.MethodPut, path, fmt.Sprintf(`{"selector":"KEY = 'k%d'"}`, n)); err != nil {
					return err
				}
			}
			q.Destinations, q.Sources = []string{topic}, paths[count/2:][:1]
			q.Fields = constant(fmt.Sprintf(`,"properties":{"KEY":"k%d"}`, count/2))
			return nil
		}
	}
	b.interleave(ctx, b.rounds,
		b.variant(ctx, one, b.sending, workload, subscribe(1)),
		b.variant(ctx, many, b.sending, workload, subscribe(count)),
	)
	b.table.Check("Cost of a send, "+many+" ÷ 1", b.table.Median(one, rate)/b.table.Median(many, rate), report.AtMost(5))
	return nil
}
