package peers

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/proc"
)

//go:embed activemq.xml
var activeMQConfig []byte

type activeMQ struct{ server }

// ActiveMQ starts the broker in ACTIVEMQ_HOME, or Debian's, with KahaDB and a STOMP port alone.
func ActiveMQ(ctx context.Context, dirs Dirs) (Broker, error) {
	a := &activeMQ{server{address: proc.Address(proc.FreePort())}}
	config := filepath.Join(dirs.Data, "activemq.xml")
	err := os.WriteFile(config, activeMQConfig, 0o600)
	if err != nil {
		return nil, err
	}
	home := cmp.Or(os.Getenv("ACTIVEMQ_HOME"), "/usr/share/activemq")
	cmd := exec.Command("java", "-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-XX:-UsePerfData",
		"-Djava.net.preferIPv4Stack=true", "-Dorg.apache.activemq.UseDedicatedTaskRunner=false",
		"-Dactivemq.home="+home, "-Dactivemq.base="+dirs.Data, "-Dbench.address="+a.address,
		"-jar", filepath.Join(home, "bin", "activemq.jar"), "start", "xbean:file:"+config)
	cmd.Dir = dirs.Data
	a.Server, err = proc.Start(ctx, cmd, dirs.Logs, proc.Listening(a.address))
	return a, err
}

func (a *activeMQ) WarmUpRounds() int { return 4 }

// activeMQQueue is a queue, or a topic with durable subscriptions.
type activeMQQueue struct {
	address, name, destination string
	topic                      bool
}

func (a *activeMQ) Open(_ context.Context, shape load.Shape) (load.Queue, error) {
	q := &activeMQQueue{address: a.address, name: a.newName(), topic: shape.Subscriptions > 0}
	if q.destination = "destination:/queue/" + q.name + "\n"; q.topic {
		q.destination = "destination:/topic/" + q.name + "\n"
	}
	return q, nil
}

// Close leaves the empty destination, which STOMP cannot remove.
func (q *activeMQQueue) Close() error { return nil }

// Sender puts a batch in a transaction, so that the journal is flushed once for it.
func (q *activeMQQueue) Sender(ctx context.Context, _ int) (load.Send, error) {
	const transaction = "transaction:t\n"
	c, err := dialSTOMP(ctx, q.address, "")
	alone := q.destination + "persistent:true\n"
	together := alone + transaction
	return func(bodies [][]byte) error {
		if len(bodies) == 1 {
			return c.call("SEND", alone, bodies[0])
		}
		c.write("BEGIN", transaction, nil)
		for _, body := range bodies {
			c.write("SEND", together, body)
		}
		return c.call("COMMIT", transaction, nil)
	}, err
}

// Consumer must connect before the first send, which is also when a topic's subscriptions are made.
func (q *activeMQQueue) Consumer(ctx context.Context, n int) (load.Consume, error) {
	c, err := dialSTOMP(ctx, q.address, fmt.Sprintf("client-id:%s-%d\n", q.name, n))
	if err != nil {
		return nil, err
	}
	headers := fmt.Sprintf("%sid:s\nack:client\nactivemq.prefetchSize:%d\n", q.destination, load.Window)
	if q.topic {
		headers += "activemq.subscriptionName:s\n"
	}
	return func(stop <-chan struct{}, deliver func([]byte)) error {
		messages := make(chan stompFrame, load.Window)
		var readErr error
		go func() {
			defer close(messages)
			for {
				var frame stompFrame
				if frame, readErr = c.read(); readErr != nil || frame.command != "MESSAGE" {
					return
				}
				messages <- frame
			}
		}()
		err := consumeCumulatively(messages, stop, func(f stompFrame) { deliver(f.body) }, func(f stompFrame) error {
			c.write("ACK", "subscription:s\nmessage-id:"+f.messageID+"\n", nil)
			return c.out.Flush()
		})
		// This receipt, which ends the reader, says that the broker has taken every ack.
		c.write("DISCONNECT", "receipt:r\n", nil)
		flushErr := c.out.Flush()
		for range messages {
		}
		return cmp.Or(readErr, err, flushErr)
	}, c.call("SUBSCRIBE", headers, nil)
}
