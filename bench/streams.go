package main

import (
	"context"
	"errors"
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

// server is a process that streams.
type server struct {
	gateway.Endpoint
	pid int
}

func serverOf(g *gateway.Gateway) server { return server{g.Endpoint, g.PID()} }

// listen opens a stream on each source, going round the servers. They close when ctx ends.
func listen(ctx context.Context, sources []string, servers ...server) (*audience, error) {
	a := &audience{size: int64(len(sources)), allHave: make(chan time.Time, 1)}
	a.ctx, a.fail = context.WithCancelCause(ctx)
	var opening errgroup.Group
	opening.SetLimit(32)
	for i, source := range sources {
		opening.Go(func() error {
			stream, err := servers[i%len(servers)].Stream(a.ctx, source+"/stream")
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
			return b.broadcast(ctx, q.In.Database, listeners, serverOf(q.In))
		})
	}
	b.interleave(ctx, b.rounds, onPostern(many, listeners), trial{bare, func() error {
		address := proc.Address(proc.FreePort())
		process, err := proc.Start(ctx, exec.Command(filepath.Join(b.tools, "bin", "bare"), address), b.program.LogDir, proc.Listening(address))
		if err != nil {
			return err
		}
		defer process.Kill()
		return b.broadcast(ctx, nil, listeners, server{gateway.Endpoint{Address: address}, process.PID()})
	}}, onPostern(few, 10))
	b.table.Ratio(many, bare, toLastListener, report.AtMost(1.5))
	b.table.Check("Memory for each listener, kB", b.table.Median(many, listenerMemory), report.AtMost(50))
	b.table.Ratio(many, few, statementRate, report.AtMost(1.25))
	return nil
}

// crowd uses HTTP/2, since a socket for each listener would pass the usual limit on a process's open files.
func (b *bench) crowd(ctx context.Context) error {
	listeners := b.scaled(50_000)
	program, err := b.program.WithHTTPS(b.scratch)
	if err != nil {
		return err
	}
	b.interleave(ctx, b.rounds, trial{whole(listeners) + " listeners", func() error {
		q, err := b.newQueueOf(ctx, program, load.Shape{}, postgres.TrackTop)
		if err != nil {
			return err
		}
		second, err := program.Start(ctx, q.In.Database)
		if err == nil {
			q.Out = second
			err = q.In.Create(ctx, liveTopic)
		}
		if err == nil {
			err = b.broadcast(ctx, q.In.Database, listeners, serverOf(q.In), serverOf(q.Out))
		}
		return errors.Join(err, q.Close())
	}})
	return nil
}

// usedBy is the memory and processor time of servers together.
func usedBy(servers []server) (bytes float64, cpu time.Duration, err error) {
	for _, s := range servers {
		now, _, memoryErr := proc.Memory(s.pid)
		used, cpuErr := proc.OwnCPU(s.pid)
		bytes, cpu, err = bytes+now, cpu+used, errors.Join(err, memoryErr, cpuErr)
	}
	return bytes, cpu, err
}

// broadcast sends to the first server on a fixed schedule, so that statements can be compared between audiences.
func (b *bench) broadcast(ctx context.Context, database *postgres.Database, listeners int, servers ...server) error {
	const interval = 500 * time.Millisecond
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	before, _, err := usedBy(servers)
	if err != nil {
		return err
	}
	a, err := listen(ctx, slices.Repeat([]string{liveTopic}, listeners), servers...)
	if err != nil {
		return err
	}
	sender, err := servers[0].Dial(ctx)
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
	_, cpuBefore, err := usedBy(servers)
	if err != nil {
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
	after, cpu, err := usedBy(servers)
	if listeners > 10 { // or the server's start-up is all that is measured
		b.record(listenerMemory, (after-before)/1000/float64(listeners))
		b.record("server µs a delivery", microsEach(cpu-cpuBefore, load.Result{Count: int64(listeners * (len(times) - 1))}))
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
		a, err := listen(ctx, queues, serverOf(q.In))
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
