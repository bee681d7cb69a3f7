package main

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/postgres"
	"github.com/postern/postern/bench/internal/proc"
	"github.com/postern/postern/bench/internal/report"
)

const (
	liveTopic      = "/v1/topics/live"
	toLastListener = "ms until all have it"
	listenerMemory = "kB a listener"
	statementRate  = "statements/s"
)

// audience is a set of streams that each expect the messages 0, 1, 2 and so on.
type audience struct {
	ctx      context.Context
	fail     context.CancelCauseFunc
	size     int64
	arrivals atomic.Int64
	allHave  chan time.Time
}

// listen opens a stream on each source. They close when ctx ends.
func listen(ctx context.Context, server gateway.Endpoint, sources []string) (*audience, error) {
	a := &audience{size: int64(len(sources)), allHave: make(chan time.Time, 1)}
	a.ctx, a.fail = context.WithCancelCause(ctx)
	var opening errgroup.Group
	opening.SetLimit(32)
	for _, source := range sources {
		opening.Go(func() error {
			stream, err := server.Stream(a.ctx, source+"/stream")
			if err != nil {
				a.fail(err)
				return err
			}
			go func() { a.fail(a.read(stream)) }()
			return nil
		})
	}
	return a, opening.Wait()
}

func (a *audience) read(stream *gateway.Stream) error {
	for expected := int64(0); ; expected++ {
		message, err := stream.Next()
		if err != nil {
			return err
		}
		if sequence, ok := load.Sequence(message); !ok || sequence != expected {
			return fmt.Errorf("a listener expected message %d and got %.400s", expected, message)
		}
		if a.arrivals.Add(1)%a.size == 0 {
			a.allHave <- time.Now()
		}
	}
}

// await returns when the last stream got the next message.
func (a *audience) await() (time.Time, error) {
	select {
	case at := <-a.allHave:
		return at, nil
	case <-a.ctx.Done():
		return time.Time{}, context.Cause(a.ctx)
	case <-time.After(30 * time.Second):
		return time.Time{}, fmt.Errorf("only %d of %d listeners got a message", a.arrivals.Load()%a.size, a.size)
	}
}

func (b *bench) live(ctx context.Context) error {
	const few, bare = "Postern, 10 listeners", "Bare net/http server"
	listeners := b.scaled(10_000)
	many := fmt.Sprintf("Postern, %s listeners", whole(listeners))
	onPostern := func(row string, listeners int) trial {
		return b.posternTrial(ctx, row, postgres.TrackTop, func(q *gateway.Queue) error {
			if err := q.In.Create(ctx, liveTopic); err != nil {
				return err
			}
			return b.broadcast(ctx, q.In.Endpoint, q.In.PID(), q.In.Database, listeners)
		})
	}
	b.interleave(ctx, b.rounds, onPostern(many, listeners), trial{bare, func() error {
		address := proc.Address(proc.FreePort())
		server, err := proc.Start(ctx, exec.Command(filepath.Join(b.tools, "bin", "bare"), address), b.program.LogDir, proc.Listening(address))
		if err != nil {
			return err
		}
		defer server.Kill()
		return b.broadcast(ctx, gateway.Endpoint{Address: address}, server.PID(), nil, listeners)
	}}, onPostern(few, 10))
	b.table.Ratio(many, bare, toLastListener, report.AtMost(1.5))
	b.table.Check("Memory for each listener, kB", b.table.Median(many, listenerMemory), report.AtMost(50))
	b.table.Ratio(many, few, statementRate, report.AtMost(1.25))
	return nil
}

// broadcast sends on a fixed schedule, so that statements can be compared between audiences.
func (b *bench) broadcast(ctx context.Context, server gateway.Endpoint, pid int, database *postgres.Database, listeners int) error {
	const interval = 500 * time.Millisecond
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	before, _, err := proc.Memory(pid)
	if err != nil {
		return err
	}
	a, err := listen(ctx, server, slices.Repeat([]string{liveTopic}, listeners))
	if err != nil {
		return err
	}
	sender, err := server.Dial(ctx)
	if err != nil {
		return err
	}
	var times load.Latencies
	send := func() error {
		start := time.Now()
		if err := sender.SendText(liveTopic, small.Append(nil, int64(len(times)))); err != nil {
			return err
		}
		end, err := a.await()
		if err != nil {
			return err
		}
		times = append(times, end.Sub(start))
		return sleep(ctx, interval-time.Since(start))
	}
	if err := send(); err != nil { // a warm-up
		return err
	}
	err = b.countStatements(ctx, database, func() error {
		for range max(2, b.duration/interval) {
			if err := send(); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	b.record(toLastListener, times[1:].Millis(0.5))
	after, _, err := proc.Memory(pid)
	if listeners > 10 { // or the server's start-up is all that is measured
		b.record(listenerMemory, (after-before)/1000/float64(listeners))
	}
	return err
}

// countStatements records the rate of statements during work, if there is a database.
func (b *bench) countStatements(ctx context.Context, database *postgres.Database, work func() error) error {
	if database == nil {
		return work()
	}
	read, err := database.Count(ctx)
	if err != nil {
		return err
	}
	start := time.Now()
	if err := work(); err != nil {
		return err
	}
	done, err := read()
	b.record(statementRate, done.Statements/time.Since(start).Seconds())
	if b.profile && b.round == 0 {
		b.table.Notes = append(b.table.Notes, costliest(b.trial, "second", done.Costliest, time.Since(start).Seconds()))
	}
	return err
}

// idle measures once, for five rounds' time: by default, that takes in each stream's heartbeat.
func (b *bench) idle(ctx context.Context) error {
	queues := gateway.Numbered("/v1/queues/idle", b.scaled(1000))
	row := whole(len(queues)) + " queues"
	b.interleave(ctx, 1, b.posternTrial(ctx, row, postgres.TrackTop, func(q *gateway.Queue) error {
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		if err := q.In.Create(ctx, queues...); err != nil {
			return err
		}
		a, err := listen(ctx, q.In.Endpoint, queues)
		if err != nil {
			return err
		}
		if err := sleep(ctx, b.duration); err != nil {
			return err
		}
		if err := b.watchLoad(ctx, 5*b.duration, q.In); err != nil {
			return err
		}
		for _, queue := range queues { // every stream must still be alive
			if _, err := q.In.Call(ctx, http.MethodPost, queue+"/send", fmt.Sprintf(`{"messages":[{"body":%q}]}`, small[0])); err != nil {
				return err
			}
		}
		_, err = a.await()
		return err
	}))
	b.table.Check("Gateway and PostgreSQL, % of a core", b.serverLoad(row), report.Under(2))
	b.table.Check("Statements a second", b.table.Median(row, statementRate), report.Under(10))
	return nil
}
