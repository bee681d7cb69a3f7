// Package load drives any messaging system with the same workloads, and checks
// that every message it sends arrives.
package load

import "context"

// Window is the most messages that a consumer takes, or holds unacked, at a time.
const Window = 200

// Shape is what a workload needs of a queue.
type Shape struct {
	// Subscriptions makes it a topic with that many durable subscriptions.
	Subscriptions int
	// JSON says that bodies are JSON objects. Other bodies need no escaping.
	JSON bool
	// Prompt asks for the system's quickest way to hear of a message.
	Prompt bool
	// Idempotent gives each send an Idempotency-Key. Only Postern heeds it.
	Idempotent bool
	// Properties gives each message those of PropertiesOf. Postern and RabbitMQ heed it.
	Properties bool
}

// Queue is a new, empty queue or topic. Connections last until their ctx ends.
type Queue interface {
	// Sender connects the nth sender.
	Sender(ctx context.Context, n int) (Send, error)
	// Consumer connects the nth consumer; on a topic, to the nth subscription.
	Consumer(ctx context.Context, n int) (Consume, error)
	// Close removes the queue, and whatever was started for it.
	Close() error
}

// Counter is a Queue that can tell how many deliveries have not been acked.
type Counter interface {
	Unfinished(ctx context.Context) (int, error)
}

// Addressed is a Queue that another program can use.
type Addressed interface {
	Address() (url, queue string)
}

// Send returns once the system has confirmed every body, and keeps none of them.
type Send func(bodies [][]byte) error

// Consume hands over each message, or any bytes that hold its body, and acks it
// afterwards. Once stop is closed it acks what it has handed over, and returns.
type Consume func(stop <-chan struct{}, deliver func(body []byte)) error

// Stopped reports whether stop is closed.
func Stopped(stop <-chan struct{}) bool {
	select {
	case <-stop:
		return true
	default:
		return false
	}
}
