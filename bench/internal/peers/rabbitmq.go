package peers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/proc"
)

type rabbitMQ struct {
	server
	epmd *proc.Server
}

// RabbitMQ starts one node. It runs Erlang's port mapper too, which Erlang
// would otherwise leave behind as a daemon on every interface.
func RabbitMQ(ctx context.Context, dirs Dirs) (Broker, error) {
	r := &rabbitMQ{server: server{address: proc.Address(proc.FreePort())}}
	config := filepath.Join(dirs.Data, "rabbitmq.conf")
	settings := "listeners.tcp.1 = " + r.address + "\ndistribution.listener.interface = 127.0.0.1\n"
	if err := os.WriteFile(config, []byte(settings), 0o600); err != nil {
		return nil, err
	}
	prefix, epmdPort := filepath.Join(dirs.Tools, "rabbitmq"), proc.FreePort()
	env := append(os.Environ(),
		"PATH="+filepath.Join(prefix, "bin")+":"+os.Getenv("PATH"),
		"HOME="+dirs.Data,
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT="+strconv.Itoa(epmdPort),
		// The syslog client opens its socket even when it is not used.
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} -syslog protocol {rfc3164,udp,[{ip,{127,0,0,1}}]}",
		"ERL_CRASH_DUMP_SECONDS=0",
		"RABBITMQ_NODENAME=bench@localhost",
		"RABBITMQ_DIST_PORT="+strconv.Itoa(proc.FreePort()),
		"RABBITMQ_CONFIG_FILE="+config,
		"RABBITMQ_ENABLED_PLUGINS_FILE="+filepath.Join(dirs.Data, "plugins"),
		"RABBITMQ_MNESIA_BASE="+dirs.Data,
		"RABBITMQ_LOG_BASE="+dirs.Data,
		// No busy waiting, as its runtime guide advises for shared processors.
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none",
	)
	epmd := exec.Command(filepath.Join(prefix, "bin", "epmd"))
	node := exec.Command(filepath.Join(prefix, "lib", "rabbitmq", "sbin", "rabbitmq-server"))
	epmd.Env, node.Env, node.Dir = env, env, dirs.Data
	var err error
	if r.epmd, err = proc.Start(ctx, epmd, dirs.Logs, proc.Listening(proc.Address(epmdPort))); err != nil {
		return nil, err
	}
	if r.Server, err = proc.Start(ctx, node, dirs.Logs, proc.Listening(r.address)); err != nil {
		r.epmd.Kill()
		return nil, err
	}
	return r, nil
}

func (r *rabbitMQ) Kill() {
	r.Server.Kill()
	r.epmd.Kill()
}

// channel opens one on a connection of its own.
func (r *rabbitMQ) channel(ctx context.Context) (*amqp.Channel, error) {
	socket, err := proc.Dial(ctx, r.address)
	if err != nil {
		return nil, err
	}
	conn, err := amqp.Open(socket, amqp.Config{
		SASL:   []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}},
		Vhost:  "/",
		Locale: "en_US",
	})
	if err != nil {
		return nil, err
	}
	return conn.Channel()
}

// rabbitQueue is a quorum queue, or several behind a fanout exchange.
type rabbitQueue struct {
	broker   *rabbitMQ
	admin    *amqp.Channel
	hangUp   context.CancelFunc
	exchange string
	names    []string
	headers  bool
}

func (r *rabbitMQ) Open(ctx context.Context, shape load.Shape) (load.Queue, error) {
	q := &rabbitQueue{broker: r, headers: shape.Properties}
	ctx, q.hangUp = context.WithCancel(ctx)
	if err := q.declare(ctx, shape); err != nil {
		q.hangUp()
		return nil, err
	}
	return q, nil
}

func (q *rabbitQueue) declare(ctx context.Context, shape load.Shape) (err error) {
	if q.admin, err = q.broker.channel(ctx); err != nil {
		return err
	}
	if shape.Subscriptions > 0 {
		q.exchange = q.broker.newName()
		if err := q.admin.ExchangeDeclare(q.exchange, amqp.ExchangeFanout, true, false, false, false, nil); err != nil {
			return err
		}
	}
	for range max(1, shape.Subscriptions) {
		name := q.broker.newName()
		q.names = append(q.names, name)
		_, err := q.admin.QueueDeclare(name, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
		if err == nil && q.exchange != "" {
			err = q.admin.QueueBind(name, "", q.exchange, false, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (q *rabbitQueue) Address() (url, queue string) {
	return "amqp://guest:guest@" + q.broker.address + "/", q.names[0]
}

func (q *rabbitQueue) Close() error {
	defer q.hangUp()
	for _, name := range q.names {
		if _, err := q.admin.QueueDelete(name, false, false, false); err != nil {
			return err
		}
	}
	return nil
}

// Sender publishes a whole batch before it waits for the confirms.
func (q *rabbitQueue) Sender(ctx context.Context, _ int) (load.Send, error) {
	channel, err := q.broker.channel(ctx)
	if err != nil {
		return nil, err
	}
	var confirms []*amqp.DeferredConfirmation
	return func(bodies [][]byte) error {
		confirms = confirms[:0]
		for _, body := range bodies {
			message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body}
			if q.headers {
				sequence, _ := load.Sequence(body)
				region, order, rush := load.PropertiesOf(sequence)
				message.Headers = amqp.Table{"region": region, "order": order, "rush": rush}
			}
			confirm, err := channel.PublishWithDeferredConfirm(q.exchange, q.names[0], false, false, message)
			if err != nil {
				return err
			}
			confirms = append(confirms, confirm)
		}
		for _, confirm := range confirms {
			if !confirm.Wait() {
				return errors.New("RabbitMQ did not confirm a message")
			}
		}
		return nil
	}, channel.Confirm(false)
}

func (q *rabbitQueue) Consumer(ctx context.Context, n int) (load.Consume, error) {
	channel, err := q.broker.channel(ctx)
	if err != nil {
		return nil, err
	}
	if err := channel.Qos(load.Window, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := channel.Consume(q.names[n%len(q.names)], "", false, false, false, false, nil)
	return func(stop <-chan struct{}, deliver func([]byte)) error {
		return errors.Join(consumeCumulatively(deliveries, stop,
			func(d amqp.Delivery) { deliver(d.Body) },
			func(d amqp.Delivery) error { return d.Ack(true) },
		), channel.Close())
	}, err
}

// Unfinished relies on a closed channel's unacked messages being ready again.
func (q *rabbitQueue) Unfinished(context.Context) (total int, err error) {
	for _, name := range q.names {
		state, err := q.admin.QueueDeclarePassive(name, true, false, false, false, nil)
		if err != nil {
			return 0, fmt.Errorf("count %s: %w", name, err)
		}
		total += state.Messages
	}
	return total, nil
}
