package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/report"
)

const plain = "Plain"

// keys measures sending alone, which the targets are about, and the whole flow.
func (b *bench) keys(ctx context.Context) error {
	const keyed, spread, alone, consumed = "With a key", "Over 64 queues", ", sending alone", ", consumed too"
	withKey := func(q *gateway.Queue) error {
		q.Idempotent = true
		return nil
	}
	wide := singles
	wide.Consumers = manyQueues
	b.interleave(ctx, b.rounds,
		b.variant(ctx, plain+alone, b.sending, singles, nil),
		b.variant(ctx, keyed+alone, b.sending, singles, withKey),
		b.variant(ctx, spread+alone, b.sending, wide, overManyQueues(ctx)),
		b.variant(ctx, plain+consumed, b.flow, singles, nil),
		b.variant(ctx, keyed+consumed, b.flow, singles, withKey),
	)
	b.table.Ratio(keyed+alone, plain+alone, rate, report.AtLeast(0.7))
	b.table.Ratio(spread+alone, plain+alone, rate, report.AtLeast(0.7))
	b.table.Ratio(keyed+consumed, plain+consumed, rate, report.Target{})
	return nil
}

// inGroups deals a queue's messages out to 1,000 groups.
func inGroups(q *gateway.Queue) error {
	q.Fields = func(to []byte, sequence int64) []byte { return fmt.Appendf(to, `,"group_id":"g%d"`, sequence%1000) }
	return nil
}

func (b *bench) groups(ctx context.Context) error {
	const ungrouped, grouped = "Ungrouped", "1,000 groups"
	depth := b.scaled(100_000)
	behind := fmt.Sprintf("1,000 groups behind one of %s", whole(depth))
	// The deep group's bodies have no sequence numbers, so only the others count.
	pastDeepGroup := func(ctx context.Context, t target, workload load.Workload) error {
		s, err := load.Connect(ctx, t.Queue, workload)
		if err != nil {
			return err
		}
		defer s.Close()
		return errors.Join(b.timed(ctx, t, s.Flow), s.StopConsumers())
	}
	b.interleave(ctx, b.rounds,
		b.variant(ctx, ungrouped, b.flow, singles, nil),
		b.variant(ctx, grouped, b.flow, singles, inGroups),
		b.variant(ctx, behind, pastDeepGroup, singles, func(q *gateway.Queue) error {
			return errors.Join(q.Repeat(ctx, `{"body":"deep","group_id":"deep"}`, depth), inGroups(q))
		}),
	)
	b.table.Ratio(grouped, ungrouped, rate, report.AtLeast(0.5))
	b.table.Ratio(behind, grouped, rate, report.AtLeast(0.5))
	return nil
}

func (b *bench) groupBatches(ctx context.Context) error {
	const ungrouped, several, one = "Ungrouped", "1,000 groups, with max_per_group", "1,000 groups, one of each at a time"
	b.interleave(ctx, b.rounds,
		b.variant(ctx, ungrouped, b.flow, batches, nil),
		b.variant(ctx, several, b.flow, batches, func(q *gateway.Queue) error {
			q.MaxPerGroup = q.Max
			return inGroups(q)
		}),
		b.variant(ctx, one, b.flow, batches, inGroups),
	)
	b.table.Ratio(several, ungrouped, rate, report.AtLeast(0.7))
	b.table.Ratio(one, ungrouped, rate, report.Target{})
	return nil
}

func (b *bench) transform(ctx context.Context) error {
	const transformed = "Transformed"
	module, err := os.ReadFile(filepath.Join(b.tools, "identity.wasm"))
	if err != nil {
		return err
	}
	b.interleave(ctx, b.rounds,
		b.variant(ctx, plain, b.flow, singles, nil),
		b.variant(ctx, transformed, b.flow, singles, func(q *gateway.Queue) error {
			ctx, hangUp := context.WithCancel(ctx)
			defer hangUp()
			c, err := q.In.Dial(ctx)
			if err != nil {
				return err
			}
			if _, err := c.Do(http.MethodPut, "/v1/plugins/identity", []byte("Content-Type: application/wasm\r\n"), module); err != nil {
				return err
			}
			_, err = q.In.Call(ctx, http.MethodPut, q.Sources[0], `{"plugins":[{"name":"identity"}]}`)
			return err
		}),
	)
	b.table.Ratio(transformed, plain, rate, report.AtLeast(0.8))
	return nil
}

func (b *bench) auth(ctx context.Context) error {
	const open, required = "No keys", "Keys required"
	b.interleave(ctx, b.rounds,
		b.variant(ctx, open, b.flow, singles, func(q *gateway.Queue) error {
			return q.In.Restart(ctx) // as RequireKey does
		}),
		b.variant(ctx, required, b.flow, singles, func(q *gateway.Queue) error {
			if err := q.In.RequireKey(ctx, "send:queues/*", "consume:queues/*", "browse:queues/*"); err != nil {
				return err
			}
			_, err := gateway.Endpoint{Address: q.In.Address}.Call(ctx, http.MethodGet, q.Sources[0], "")
			if !gateway.HasStatus(err, http.StatusUnauthorized) {
				return errors.Join(errors.New("a call without a key did not get 401"), err)
			}
			return nil
		}),
	)
	b.table.Ratio(required, open, rate, report.AtLeast(0.95))
	return nil
}
