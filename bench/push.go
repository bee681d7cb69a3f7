package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/report"
)

// pushed is a queue whose consumer is a service that the gateway calls.
type pushed struct{ *gateway.Queue }

func (q pushed) Consumer(ctx context.Context, _ int) (load.Consume, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	return func(stop <-chan struct{}, deliver func([]byte)) error {
		service := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			message, err := io.ReadAll(r.Body)
			if err != nil {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
			deliver(message)
			w.WriteHeader(http.StatusNoContent)
		})}
		go func() { _ = service.Serve(listener) }()
		defer func() { _ = service.Shutdown(ctx) }()
		settings := fmt.Sprintf(`{"url":"http://%s/","concurrency":64}`, listener.Addr())
		if _, err := q.In.Call(ctx, http.MethodPut, q.Sources[0]+"/push", settings); err != nil {
			return err
		}
		<-stop
		return nil
	}, err
}

// push times 64 senders filling a queue, and then push emptying it.
func (b *bench) push(ctx context.Context) error {
	const row, sends = "Concurrency 64", "64 senders filling the queue"
	workload := singles
	workload.Consumers = 1
	b.interleave(ctx, b.rounds, b.posternTrial(ctx, row, postgres.TrackNone, func(q *gateway.Queue) error {
		return withSession(ctx, pushed{q}, workload, func(s *load.Session) error {
			warmUp, err := s.SendFor(b.warmUp)
			if err != nil {
				return err
			}
			err = b.inRow(sends, func() error {
				_, err := b.rated(targetOf(q), func() (load.Result, error) { return s.SendFor(b.duration) })
				return err
			})
			if err != nil {
				return err
			}
			if _, err := s.Take(warmUp.Count); err != nil {
				return err
			}
			return b.measure(ctx, targetOf(q), s.Drain)
		})
	}, "--push-allow", "127.0.0.1/32"))
	b.table.Check("Pushes ÷ sends", b.table.Median(row, rate)/b.table.Median(sends, rate), report.AtLeast(0.7))
	return nil
}
