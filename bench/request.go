package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/report"
)

func (b *bench) request(ctx context.Context) error {
	const oneWay, roundTrip, burst = "Send to receive, idle", "Request to reply, idle", "ms until all have replies"
	requesters := b.scaled(500)
	together := fmt.Sprintf("%d requests at once", requesters)
	answered := func(row string, run func(context.Context, *gateway.Queue) error) trial {
		return b.posternTrial(ctx, row, postgres.TrackNone, func(q *gateway.Queue) error {
			ctx, end := context.WithCancelCause(ctx)
			defer end(nil)
			go func() { end(respond(ctx, q)) }()
			err := run(ctx, q)
			if cause := context.Cause(ctx); cause != nil {
				return fmt.Errorf("the responder: %w", cause)
			}
			return err
		})
	}
	b.interleave(ctx, b.rounds,
		b.posternTrial(ctx, oneWay, postgres.TrackNone, func(q *gateway.Queue) error {
			workload := load.Workload{Senders: 1, Batch: 1, Consumers: 1, Bodies: small}
			return withSession(ctx, q, workload, func(s *load.Session) error { return b.pace(s, idleRate/2) })
		}),
		answered(roundTrip, b.idleRequests),
		answered(together, func(ctx context.Context, q *gateway.Queue) error {
			var all errgroup.Group
			start := time.Now()
			for n := range int64(requesters) {
				all.Go(func() error {
					c, err := q.In.Dial(ctx)
					if err != nil {
						return err
					}
					return ask(c, q, n)
				})
			}
			if err := all.Wait(); err != nil {
				return err
			}
			b.record(burst, float64(time.Since(start).Microseconds())/1000)
			return nil
		}),
	)
	b.table.Ratio(roundTrip, oneWay, p50, report.AtMost(3))
	b.table.Notes = append(b.table.Notes, "A request fails its round unless it gets its own reply, and no other.")
	return nil
}

func (b *bench) idleRequests(ctx context.Context, q *gateway.Queue) error {
	const interval = time.Second / (idleRate / 2)
	c, err := q.In.Dial(ctx)
	if err != nil {
		return err
	}
	var times load.Latencies
	unmeasured := int64(b.warmUp / interval)
	for n := range unmeasured + max(1, int64(b.duration/interval)) {
		start := time.Now()
		if err := ask(c, q, n); err != nil {
			return err
		}
		times = append(times, time.Since(start))
		time.Sleep(interval - time.Since(start))
	}
	b.recordLatencies(times[unmeasured:])
	return nil
}

// ask makes a request, and checks that the one reply is its echo.
func ask(c *gateway.Conn, q *gateway.Queue, n int64) error {
	body := string(small.Append(nil, n))
	text, err := c.Post(q.Destinations[0]+"/request", fmt.Appendf(nil, `{"messages":[{"body":%q}]}`, body))
	if err != nil {
		return err
	}
	var answer struct{ Messages []struct{ Body string } }
	if err := json.Unmarshal(text, &answer); err != nil {
		return err
	}
	if len(answer.Messages) != 1 || answer.Messages[0].Body != body {
		return fmt.Errorf("request %d did not get its own reply: %.600s", n, text)
	}
	return nil
}

// respond echoes requests, replying and acking in one transaction, until ctx ends.
func respond(ctx context.Context, q *gateway.Queue) error {
	type reply struct {
		Body          string `json:"body"`
		CorrelationID string `json:"correlation_id"`
	}
	type send struct {
		Destination string  `json:"destination"`
		Messages    []reply `json:"messages"`
	}
	c, err := q.Out.Dial(ctx)
	if err != nil {
		return err
	}
	for {
		text, err := c.Post(q.Sources[0]+"/receive", []byte(`{"max":100,"wait_ms":30000}`))
		if err != nil {
			return err
		}
		var received struct {
			Messages []struct {
				reply
				Receipt string `json:"receipt"`
				ReplyTo string `json:"reply_to"`
			}
		}
		if err := json.Unmarshal(text, &received); err != nil {
			return err
		}
		if len(received.Messages) == 0 {
			continue
		}
		var transaction struct {
			Ack  []string `json:"ack"`
			Send []send   `json:"send"`
		}
		for _, m := range received.Messages {
			transaction.Ack = append(transaction.Ack, m.Receipt)
			transaction.Send = append(transaction.Send, send{m.ReplyTo, []reply{m.reply}})
		}
		if text, err = json.Marshal(transaction); err != nil {
			return err
		}
		if _, err := c.Post("/v1/transactions", text); err != nil {
			return err
		}
	}
}
