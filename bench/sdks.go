package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/report"
)

const loneSend = "lone send, ms"

func (b *bench) goSDK(ctx context.Context) error {
	const sdk, released, client = "Go SDK", "Go SDK, released", "amqp091-go, one channel"
	program := filepath.Join(b.tools, "bin", "flow")
	compared := map[string][]string{sdk: {program, "postern"}, client: {program, "rabbitmq"}, rabbitMQ: nil}
	if b.release != "" {
		compared[released] = []string{program + "-released", "postern"}
	}
	b.comparePrograms(ctx, compared, true)
	b.table.Ratio(sdk, client, rate, report.AtLeast(1.5))
	b.table.Ratio(sdk, rabbitMQ, rate, report.AtLeast(1.5))
	b.table.Ratio(sdk, released, rate, report.Target{})
	b.table.Ratio(sdk, released, loneSend, report.AtMost(1.1))
	return nil
}

func (b *bench) typeScriptSDK(ctx context.Context) error {
	const sdk, client, program = "TypeScript SDK", "amqplib", "bench/sdks/typescript/flow.mjs"
	b.comparePrograms(ctx, map[string][]string{sdk: {"node", program, "postern"}, client: {"node", program, "rabbitmq"}}, false)
	b.table.Ratio(sdk, client, rate, report.AtLeast(1))
	return nil
}

func (b *bench) pythonSDK(ctx context.Context) error {
	const asyncio, threads = "Python SDK, asyncio", "Python SDK, threads"
	python := filepath.Join(b.tools, "python", "bin", "python")
	b.comparePrograms(ctx, map[string][]string{
		asyncio:    {python, "bench/sdks/python/flow_asyncio.py", "postern"},
		"aio-pika": {python, "bench/sdks/python/flow_asyncio.py", "rabbitmq"},
		threads:    {python, "bench/sdks/python/flow_threads.py", "postern"},
		"pika":     {python, "bench/sdks/python/flow_threads.py", "rabbitmq"},
	}, false)
	b.table.Ratio(asyncio, "aio-pika", rate, report.AtLeast(1))
	b.table.Ratio(threads, "pika", rate, report.AtLeast(1))
	return nil
}

// comparePrograms takes a command for each row, whose last word is a system's name.
// A row with none is RabbitMQ as the single suite drives it.
func (b *bench) comparePrograms(ctx context.Context, commands map[string][]string, lone bool) {
	var compared []system
	for _, row := range slices.Sorted(maps.Keys(commands)) {
		name := "rabbitmq"
		if command := commands[row]; command != nil {
			name = command[len(command)-1]
		}
		if i := slices.IndexFunc(systems, func(s system) bool { return s.name == name }); slices.Contains(b.systems, name) {
			compared = append(compared, system{row: row, open: systems[i].open})
		}
	}
	b.compare(ctx, compared, load.Shape{}, func(t target) error {
		if commands[b.trial] == nil {
			return b.flow(ctx, t, singles)
		}
		return b.runProgram(ctx, t, commands[b.trial], lone)
	})
}

// runProgram measures a program of bench/sdks, and checks that it leaves nothing unacked.
func (b *bench) runProgram(ctx context.Context, t target, command []string, lone bool) error {
	url, queue := t.Queue.(load.Addressed).Address()
	cmd := exec.CommandContext(ctx, command[0], append(slices.Clone(command[1:]), url, queue)...)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	t.client = cmd.Process.Pid
	p := program{in, json.NewDecoder(out)}
	flow := func(d time.Duration) (load.Result, error) { return p.ask("flow", d) }
	// A just-in-time compiler needs longer than a round's warm-up.
	if _, err = flow(b.warmUp); err == nil {
		err = b.timed(ctx, t, flow)
	}
	if err == nil && lone {
		var median load.Result
		median, err = p.ask("lone", b.warmUp)
		b.record(loneSend, median.Elapsed.Seconds()*1000)
	}
	if err := errors.Join(err, in.Close(), cmd.Wait()); err != nil {
		return err
	}
	return load.AwaitAcks(ctx, t.Queue.(load.Counter))
}

type program struct {
	commands io.Writer
	answers  *json.Decoder
}

func (p program) ask(command string, duration time.Duration) (load.Result, error) {
	if _, err := fmt.Fprintln(p.commands, command, duration.Seconds()); err != nil {
		return load.Result{}, err
	}
	var answer struct {
		Count   int64
		Seconds float64
	}
	err := p.answers.Decode(&answer)
	return load.Result{Count: answer.Count, Elapsed: time.Duration(answer.Seconds * float64(time.Second))}, err
}
