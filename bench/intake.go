package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/report"
)

const intakeSecret = "a secret for the benchmark"

// calledByGitHub is a queue whose senders sign their calls, and give each a delivery id.
type calledByGitHub struct {
	*gateway.Queue
	url string
}

func (q calledByGitHub) Sender(ctx context.Context, _ int) (load.Send, error) {
	c, err := gateway.Endpoint{Address: q.In.Address}.Dial(ctx)
	mac := hmac.New(sha256.New, []byte(intakeSecret))
	var headers []byte
	return func(bodies [][]byte) error {
		mac.Reset()
		mac.Write(bodies[0])
		sequence, _ := load.Sequence(bodies[0])
		headers = fmt.Appendf(headers[:0], "Content-Type: text/plain\r\nX-Hub-Signature-256: sha256=%x\r\nX-GitHub-Event: push\r\nX-GitHub-Delivery: %016x%020d\r\n",
			mac.Sum(nil), uint64(sequence)*0x9e3779b97f4a7c15, sequence)
		_, err := c.Do(http.MethodPost, q.url, headers, bodies[0])
		return err
	}, err
}

// intake compares senders alone. Raw sends with an Idempotency-Key are what else is safe to repeat.
func (b *bench) intake(ctx context.Context) error {
	const raw, keyed = "Raw sends", "Raw sends with an Idempotency-Key"
	through := func(row, settings string) trial {
		return b.posternTrial(ctx, row, postgres.TrackNone, func(q *gateway.Queue) error {
			var made struct{ URL string }
			response, err := q.In.Call(ctx, http.MethodPut, q.Destinations[0]+"/intakes/bench", settings)
			if err == nil {
				err = json.Unmarshal(response, &made)
			}
			if err != nil {
				return err
			}
			t := targetOf(q)
			t.Queue = calledByGitHub{q, made.URL}
			return b.sending(ctx, t, singles)
		})
	}
	const signed, unsigned = "A GitHub intake", "An intake with no signature or delivery id"
	b.interleave(ctx, b.rounds,
		b.variant(ctx, raw, b.sending, singles, nil),
		b.variant(ctx, keyed, b.sending, singles, func(q *gateway.Queue) error { q.Idempotent = true; return nil }),
		through(signed, fmt.Sprintf(`{"verify": "github", "secret": %q}`, intakeSecret)),
		through(unsigned, `{"verify": "none"}`),
	)
	b.table.Ratio(signed, raw, rate, report.AtLeast(0.9))
	b.table.Ratio(signed, keyed, rate, report.Target{})
	b.table.Ratio(unsigned, raw, rate, report.Target{})
	return nil
}
