package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/postern/postern/bench/internal/gateway"
	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/peers"
	"github.com/postern/postern/bench/internal/postgres"
)

// Rows that targets refer to.
const (
	postern     = "Postern"
	release     = "Postern, released"
	rabbitMQ    = "RabbitMQ, quorum queue"
	twoGateways = "Postern, across two gateways"
	plainTable  = "Plain SKIP LOCKED table"
)

// system is a row of the comparisons.
type system struct {
	name, row string
	open      func(b *bench, ctx context.Context, shape load.Shape) (target, error)
	// rival marks a broker that flushes before it confirms.
	rival, noTopics bool
}

var systems = []system{
	{name: "postern", row: postern, open: (*bench).openPostern},
	{name: "release", row: release, open: (*bench).openRelease},
	{name: "table", row: plainTable, open: onDatabase(peers.Table), noTopics: true},
	{name: "river", row: "River", open: onDatabase(peers.River), noTopics: true},
	{name: "rabbitmq", row: rabbitMQ, open: onBroker("rabbitmq", peers.RabbitMQ), rival: true},
	{name: "activemq", row: "ActiveMQ, KahaDB", open: onBroker("activemq", peers.ActiveMQ), rival: true},
	{name: "nats-flush", row: "NATS JetStream, flushing", open: onBroker("nats-flush", peers.NATSFlushing), rival: true},
	{name: "nats", row: "NATS JetStream, confirms unflushed", open: onBroker("nats", peers.NATS)},
}

// with returns the system under another row, with a change to the shape of its queues.
func (s system) with(row string, change func(*load.Shape)) system {
	open := s.open
	s.row, s.open = row, func(b *bench, ctx context.Context, shape load.Shape) (target, error) {
		change(&shape)
		return open(b, ctx, shape)
	}
	return s
}

// target is a queue, and the processes that serve it.
type target struct {
	load.Queue
	database *postgres.Database
	gateway  *gateway.Gateway
	broker   peers.Broker
	client   int // the process that makes the load, if it is not this one
}

func (b *bench) chosenSystems() []system {
	return slices.DeleteFunc(slices.Clone(systems), func(s system) bool { return !slices.Contains(b.systems, s.name) })
}

func (b *bench) tracking(atLeast postgres.Tracking) postgres.Tracking {
	if b.profile {
		return postgres.TrackAll
	}
	return atLeast
}

// newQueue starts a gateway on a new database, for a queue that removes both when it is closed.
func (b *bench) newQueue(ctx context.Context, shape load.Shape, tracking postgres.Tracking, flags ...string) (*gateway.Queue, error) {
	return b.newQueueOf(ctx, b.program, shape, tracking, flags...)
}

// newQueueOf is newQueue for any postern program.
func (b *bench) newQueueOf(ctx context.Context, program gateway.Program, shape load.Shape, tracking postgres.Tracking, flags ...string) (*gateway.Queue, error) {
	database, err := b.cluster.NewDatabase(ctx, b.tracking(tracking))
	if err != nil {
		return nil, err
	}
	g, err := program.Start(ctx, database, flags...)
	if err != nil {
		return nil, errors.Join(err, database.Drop())
	}
	q, err := gateway.NewQueue(ctx, g, shape)
	q.Release = func() error {
		q.In.Kill()
		q.Out.Kill()
		return database.Drop()
	}
	if err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

func targetOf(q *gateway.Queue) target {
	return target{Queue: q, database: q.In.Database, gateway: q.In}
}

func (b *bench) openPostern(ctx context.Context, shape load.Shape) (target, error) {
	q, err := b.newQueue(ctx, shape, postgres.TrackNone)
	if err != nil {
		return target{}, err
	}
	return targetOf(q), nil
}

var errNoRelease = errors.New("there is no released program: fix scripts/release, or give its path with -release")

func (b *bench) openRelease(ctx context.Context, shape load.Shape) (target, error) {
	if b.release == "" {
		return target{}, errNoRelease
	}
	program := b.program
	program.Path = b.release
	q, err := b.newQueueOf(ctx, program, shape, postgres.TrackNone)
	if err != nil {
		return target{}, err
	}
	return targetOf(q), nil
}

func (b *bench) openTwoGateways(ctx context.Context, shape load.Shape) (target, error) {
	q, err := b.newQueue(ctx, shape, postgres.TrackNone)
	if err != nil {
		return target{}, err
	}
	second, err := b.program.Start(ctx, q.In.Database)
	if err != nil {
		return target{}, errors.Join(err, q.Close())
	}
	q.Out = second
	return targetOf(q), nil
}

type opener = func(*bench, context.Context, load.Shape) (target, error)

func onDatabase(open func(context.Context, *postgres.Database, load.Shape, int) (load.Queue, error)) opener {
	return func(b *bench, ctx context.Context, shape load.Shape) (target, error) {
		database, err := b.cluster.NewDatabase(ctx, b.tracking(postgres.TrackNone))
		if err != nil {
			return target{}, err
		}
		queue, err := open(ctx, database, shape, b.connections)
		return target{Queue: queue, database: database}, err
	}
}

// onBroker starts a broker on first use, and keeps it for later rounds.
func onBroker(name string, start func(context.Context, peers.Dirs) (peers.Broker, error)) opener {
	return func(b *bench, ctx context.Context, shape load.Shape) (target, error) {
		broker, running := b.brokers[name]
		if !running {
			data, err := os.MkdirTemp(b.scratch, name)
			if err != nil {
				return target{}, err
			}
			if broker, err = start(ctx, peers.Dirs{Tools: b.tools, Data: data, Logs: filepath.Join(b.out, "logs")}); err != nil {
				return target{}, err
			}
			b.brokers[name] = broker
			if err := b.warmBroker(ctx, broker); err != nil {
				return target{}, err
			}
		}
		queue, err := broker.Open(ctx, shape)
		return target{Queue: queue, broker: broker}, err
	}
}

// warmBroker gives a just-in-time compiler longer than a round's warm-up would.
func (b *bench) warmBroker(ctx context.Context, broker peers.Broker) error {
	queue, err := broker.Open(ctx, load.Shape{})
	if err != nil {
		return err
	}
	return errors.Join(withSession(ctx, queue, singles, func(s *load.Session) error {
		_, err := s.Flow(b.duration * time.Duration(broker.WarmUpRounds()))
		return err
	}), queue.Close())
}

func (b *bench) stopBrokers() {
	for _, broker := range b.brokers {
		broker.Kill()
	}
	clear(b.brokers)
}
