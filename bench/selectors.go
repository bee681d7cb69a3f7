package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/report"
)

const (
	noSelector     = "No selector"
	matchesNothing = "KEY = 'absent-#'"
)

// needles are selectors that only the last message meets, with that message's
// value for @. The # changes with each call, so that the gateway has not met the selector before.
var needles = []string{
	"KEY = '@'",
	"KEY IN ('@', 'absent-#', 'missing')",
	"JMSCorrelationID = '@'",
	"JMSType = '@'",
	"half = 0 AND KEY = '@' AND JMSPriority > -# AND JMSType LIKE '%'",
	matchesNothing,
}

// deepQueue is one queue that serves every part of the selectors suite, since it is slow to fill.
type deepQueue struct {
	*bench
	queue   *gateway.Queue
	session *load.Session
	conn    *gateway.Conn
	depth   int
	calls   int
}

func (b *bench) selectors(ctx context.Context) (err error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	d := &deepQueue{bench: b, depth: b.scaled(1_000_000)}
	if d.queue, err = b.newQueue(ctx, load.Shape{}, postgres.TrackNone); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.queue.Close()) }()
	b.table.Title += " of " + whole(d.depth)

	value := "old"
	d.queue.Fields = func(to []byte, sequence int64) []byte {
		return fmt.Appendf(to, `,"correlation_id":%q,"type":%[1]q,"properties":{"KEY":%[1]q,"half":%d}`, value, sequence%2)
	}
	return withSession(ctx, d.queue, bulk, func(s *load.Session) (err error) {
		d.session = s
		if err := d.fill(ctx); err != nil {
			return err
		}
		d.find(ctx, "", "needle-#")
		d.drainHalf(ctx)
		d.queue.Selector, d.queue.Max = "", 1000
		if err := s.Finish(); err != nil {
			return err
		}
		value = "new"
		if err := d.fill(ctx); err != nil {
			return err
		}
		d.find(ctx, ", as many finished that match", "old")
		return nil
	})
}

func (d *deepQueue) fill(ctx context.Context) (err error) {
	if _, err := d.session.Fill(d.depth); err != nil {
		return err
	}
	if err := d.queue.In.Database.Checkpoint(ctx); err != nil {
		return err
	}
	d.conn, err = d.queue.In.Dial(ctx)
	return err
}

// find times each needle beside a receive with no selector.
func (d *deepQueue) find(ctx context.Context, suffix, value string) {
	const callsInRound = 20
	var trials []trial
	for _, selector := range append([]string{""}, needles...) {
		row := noSelector
		if selector != "" {
			row = "`" + strings.NewReplacer("@", "x", "-#'", "'", "#", "1").Replace(selector) + "`"
		}
		trials = append(trials, trial{row + suffix, func() error {
			var times load.Latencies
			for began := time.Now(); len(times) == 0 || len(times) < callsInRound && time.Since(began) < d.duration; {
				took, err := d.receive(ctx, selector, value)
				if err != nil {
					return err
				}
				times = append(times, took)
			}
			d.record(p50, times.Millis(0.5))
			d.record("slowest ms", times.Millis(1))
			return nil
		}})
	}
	d.interleave(ctx, d.rounds, trials...)
	for _, t := range trials[1:] {
		d.table.Ratio(t.row, noSelector+suffix, p50, report.AtMost(3))
	}
}

// receive sends the needle that a selector looks for, then times one receive, and acks.
func (d *deepQueue) receive(ctx context.Context, selector, value string) (time.Duration, error) {
	d.calls++
	number := strconv.Itoa(d.calls)
	value = strings.ReplaceAll(value, "#", number)
	wantsNeedle := strings.Contains(selector, "@")
	if wantsNeedle {
		needle := fmt.Sprintf(`{"body":"the needle","correlation_id":%q,"type":%[1]q,"properties":{"KEY":%[1]q,"half":0}}`, value)
		if err := d.queue.Repeat(ctx, needle, 1); err != nil {
			return 0, err
		}
	}
	request := []byte("{}")
	if selector != "" {
		request = fmt.Appendf(nil, `{"selector":%q}`, strings.NewReplacer("@", value, "#", number).Replace(selector))
	}
	start := time.Now()
	answer, err := d.conn.Post(d.queue.Sources[0]+"/receive", request)
	took := time.Since(start)
	if err != nil {
		return 0, err
	}
	receipt, body, found := gateway.Field(answer, gateway.ReceiptField)
	if found == (selector == matchesNothing) || wantsNeedle != bytes.Contains(body, []byte("the needle")) {
		return 0, fmt.Errorf("wrong answer to %s: %.400s", request, answer)
	}
	if !found {
		return took, nil
	}
	d.session.Arrived(body)
	return took, d.conn.Ack(fmt.Appendf(nil, "%q", receipt))
}

// drainHalf takes a part of the queue in each round, with and without a selector.
func (d *deepQueue) drainHalf(ctx context.Context) {
	const whole, half = "Draining, no selector", "Draining, `half = 0`"
	count := int64(max(1, d.depth/(8*d.rounds)))
	drain := func(row, selector string) trial {
		return trial{row, func() error {
			d.queue.Selector = selector
			err := d.measure(ctx, targetOf(d.queue), func() (load.Result, error) { return d.session.Take(count) })
			return errors.Join(err, d.session.StopConsumers())
		}}
	}
	d.interleave(ctx, d.rounds, drain(whole, ""), drain(half, "half = 0"))
	d.table.Ratio(half, whole, rate, report.AtLeast(0.5))
}
