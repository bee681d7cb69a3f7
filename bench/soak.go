package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/proc"
	"github.com/postern/postern/bench/internal/report"
)

const (
	soakSettings = `{"history_ms":30000,"dedup_window_ms":30000}`
	soakTopic    = "/v1/topics/bench"

	databaseSize, gatewayMemory, databaseMemory = "database MB", "gateways' memory, MB", "PostgreSQL's private memory, MB"
)

// steadyFlow is one part of the soak's load. Its rate is fixed, or the database's size would follow the machine's speed.
type steadyFlow struct {
	queue    *gateway.Queue
	workload load.Workload
	rate     float64
}

// soakTest compares the last third of the run with the one before: steady growth gives 1.5.
func (b *bench) soakTest(ctx context.Context) error {
	return b.twoGatewayTrial(ctx, "", func(q *gateway.Queue) error {
		flows, err := soakFlows(ctx, q)
		if err != nil {
			return err
		}
		running, ctx := errgroup.WithContext(ctx)
		var delivered atomic.Int64
		for _, f := range flows {
			running.Go(func() error {
				return withSession(ctx, f.queue, f.workload, func(s *load.Session) error {
					result, err := s.FlowAt(f.rate, b.soak)
					delivered.Add(result.Count)
					return err
				})
			})
		}
		running.Go(func() error { return comeAndGo(ctx, b.soak, q.In, q.Out) })
		running.Go(func() error { return b.watchGrowth(ctx, q) })
		err = running.Wait()
		b.table.Notes = append(b.table.Notes, fmt.Sprintf("%s deliveries, on destinations with `%s`.", whole(int(delivered.Load())), soakSettings))
		return err
	}).run()
}

// soakFlows makes a queue for keyed batches with properties, one for groups, and a topic with three subscriptions.
func soakFlows(ctx context.Context, plain *gateway.Queue) ([]steadyFlow, error) {
	keyed, err := gateway.NewQueue(ctx, plain.In, load.Shape{Idempotent: true, Properties: true})
	if err != nil {
		return nil, err
	}
	topic, err := gateway.NewQueue(ctx, plain.In, load.Shape{Subscriptions: 3})
	if err != nil {
		return nil, err
	}
	grouped := plain
	grouped.Destinations, grouped.Sources = []string{"/v1/queues/grouped"}, []string{"/v1/queues/grouped"}
	grouped.Connected, topic.Out = true, plain.Out
	// Groups never repeat for long, so whatever was kept for each would pile up.
	grouped.Fields = func(to []byte, sequence int64) []byte { return fmt.Appendf(to, `,"group_id":"%d"`, sequence/4) }
	flows := []steadyFlow{
		{keyed, batches, 4000},
		{grouped, load.Workload{Senders: 2, Batch: 20, Consumers: 2, Bodies: small}, 200},
		{topic, load.Workload{Shape: topic.Shape, Senders: 2, Batch: 20, Consumers: 3, Bodies: small}, 200},
	}
	for _, f := range flows {
		if _, err := plain.In.Call(ctx, http.MethodPut, f.queue.Destinations[0], soakSettings); err != nil {
			return nil, err
		}
	}
	return flows, nil
}

// comeAndGo keeps opening a live stream and making a queue, using each once, and dropping them.
func comeAndGo(ctx context.Context, duration time.Duration, gateways ...*gateway.Gateway) error {
	visit := func(g *gateway.Gateway, queue string) error {
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		for _, call := range [][3]string{
			{http.MethodPut, queue, "{}"},
			{http.MethodPost, queue + "/messages", "1"},
			{http.MethodPost, queue + "/receive", `{"selector":"JMSPriority = 4"}`},
			{http.MethodDelete, queue, ""},
		} {
			if _, err := g.Call(ctx, call[0], call[1], call[2]); err != nil {
				return err
			}
		}
		stream, err := g.Stream(ctx, soakTopic+"/stream")
		if err != nil {
			return err
		}
		defer time.AfterFunc(30*time.Second, hangUp).Stop()
		_, err = stream.Next()
		return err
	}
	// It stops early, while the topic still has messages coming.
	for n, end := 0, time.Now().Add(duration*9/10); time.Now().Before(end); n++ {
		if err := errors.Join(visit(gateways[n%len(gateways)], fmt.Sprint("/v1/queues/passing", n)), sleep(ctx, 250*time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) watchGrowth(ctx context.Context, q *gateway.Queue) error {
	const parts = 15
	series := map[string][]float64{}
	for i := range parts {
		if err := sleep(ctx, b.soak/parts); err != nil {
			return err
		}
		size, sizeErr := q.In.Database.Size(ctx)
		memory, _, memoryErr := usedBy([]server{serverOf(q.In), serverOf(q.Out)})
		private, privateErr := proc.TreePrivateMemory(q.In.Database.PID)
		if err := errors.Join(sizeErr, memoryErr, privateErr); err != nil {
			return err
		}
		b.trial = fmt.Sprint("After ", (b.soak * time.Duration(i+1) / parts).Round(time.Second))
		for _, f := range []report.Figure{{Column: databaseSize, Value: size}, {Column: gatewayMemory, Value: memory}, {Column: databaseMemory, Value: private}} {
			b.record(f.Column, f.Value/1e6)
			series[f.Column] = append(series[f.Column], f.Value)
		}
	}
	for _, column := range []string{databaseSize, gatewayMemory, databaseMemory} {
		s := series[column]
		b.table.Check("Greatest in the last third ÷ in the middle third: "+column,
			slices.Max(s[2*parts/3:])/slices.Max(s[parts/3:2*parts/3]), report.AtMost(1.1))
	}
	return nil
}
