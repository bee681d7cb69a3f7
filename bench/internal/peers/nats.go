package peers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/proc"
)

type natsServer struct{ server }

// NATS starts JetStream as it comes: it confirms a message before it flushes it.
func NATS(ctx context.Context, dirs Dirs) (Broker, error) { return startNATS(ctx, dirs, "") }

// NATSFlushing starts JetStream so that it flushes each message before it confirms.
func NATSFlushing(ctx context.Context, dirs Dirs) (Broker, error) {
	return startNATS(ctx, dirs, "sync_interval: always")
}

func startNATS(ctx context.Context, dirs Dirs, setting string) (Broker, error) {
	n := &natsServer{server{address: proc.Address(proc.FreePort())}}
	config := filepath.Join(dirs.Data, "nats.conf")
	err := os.WriteFile(config, fmt.Appendf(nil, "listen: %q\njetstream {\nstore_dir: %q\n%s\n}\n", n.address, dirs.Data, setting), 0o600)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(filepath.Join(dirs.Tools, "bin", "nats-server"), "--config", config)
	n.Server, err = proc.Start(ctx, cmd, dirs.Logs, proc.Listening(n.address))
	return n, err
}

func (n *natsServer) connect(ctx context.Context) (jetstream.JetStream, error) {
	conn, err := nats.Connect(n.address, nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, conn.Close)
	return jetstream.New(conn)
}

// natsStream keeps a message in a file until its pull consumers have all acked it.
type natsStream struct {
	broker    *natsServer
	admin     jetstream.JetStream
	name      string
	consumers []jetstream.Consumer
}

func (n *natsServer) Open(ctx context.Context, shape load.Shape) (load.Queue, error) {
	admin, err := n.connect(ctx)
	if err != nil {
		return nil, err
	}
	s := &natsStream{broker: n, admin: admin, name: n.newName()}
	config := jetstream.StreamConfig{Name: s.name, Storage: jetstream.FileStorage, Retention: jetstream.WorkQueuePolicy}
	if shape.Subscriptions > 0 {
		config.Retention = jetstream.InterestPolicy
	}
	stream, err := admin.CreateStream(ctx, config)
	if err != nil {
		return nil, err
	}
	for range max(1, shape.Subscriptions) {
		consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
			Durable: n.newName(), AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: -1,
		})
		if err != nil {
			return nil, err
		}
		s.consumers = append(s.consumers, consumer)
	}
	return s, nil
}

func (s *natsStream) Close() error {
	defer s.admin.Conn().Close()
	return s.admin.DeleteStream(context.Background(), s.name)
}

// Sender publishes a whole batch before it waits for the confirms.
func (s *natsStream) Sender(ctx context.Context, _ int) (load.Send, error) {
	js, err := s.broker.connect(ctx)
	var confirms []jetstream.PubAckFuture
	return func(bodies [][]byte) error {
		confirms = confirms[:0]
		for _, body := range bodies {
			confirm, err := js.PublishAsync(s.name, body)
			if err != nil {
				return err
			}
			confirms = append(confirms, confirm)
		}
		for _, confirm := range confirms {
			select {
			case <-confirm.Ok():
			case err := <-confirm.Err():
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	}, err
}

func (s *natsStream) Consumer(ctx context.Context, n int) (load.Consume, error) {
	js, err := s.broker.connect(ctx)
	if err != nil {
		return nil, err
	}
	consumer, err := js.Consumer(ctx, s.name, s.consumers[n%len(s.consumers)].CachedInfo().Name)
	return func(stop <-chan struct{}, deliver func([]byte)) error {
		var ackErr error
		consuming, err := consumer.Consume(func(message jetstream.Msg) {
			deliver(message.Data())
			if err := message.Ack(); err != nil {
				ackErr = err
			}
		}, jetstream.PullMaxMessages(load.Window))
		if err != nil {
			return err
		}
		<-stop
		consuming.Drain()
		select {
		case <-consuming.Closed():
			return errors.Join(ackErr, js.Conn().Flush())
		case <-ctx.Done():
			return ctx.Err()
		}
	}, err
}

func (s *natsStream) Unfinished(ctx context.Context) (total int, err error) {
	for _, consumer := range s.consumers {
		info, err := consumer.Info(ctx)
		if err != nil {
			return 0, err
		}
		total += info.NumAckPending + int(info.NumPending)
	}
	return total, nil
}
