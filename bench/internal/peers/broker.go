package peers

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/postern/postern/bench/internal/load"
	"github.com/postern/postern/bench/internal/proc"
)

// Dirs says where a broker is installed, and where it may write.
type Dirs struct{ Tools, Data, Logs string }

// Broker is a running message broker.
type Broker interface {
	Open(ctx context.Context, shape load.Shape) (load.Queue, error)
	// WarmUpRounds is how many rounds of work it needs, once, to reach its speed.
	WarmUpRounds() int
	PID() int
	Kill()
}

// server is what the brokers have in common.
type server struct {
	*proc.Server
	address string
	queues  int
}

func (s *server) WarmUpRounds() int { return 0 }

func (s *server) newName() string {
	s.queues++
	return "bench" + strconv.Itoa(s.queues)
}

// consumeCumulatively suits brokers in which one ack stands for all before it.
// It acks half a window at a time, or whatever a pause has left.
func consumeCumulatively[M any](messages <-chan M, stop <-chan struct{}, deliver func(M), ack func(M) error) error {
	pause := time.NewTicker(10 * time.Millisecond)
	defer pause.Stop()
	var last M
	for unacked, stopped := 0, false; !stopped; {
		select {
		case message, open := <-messages:
			if !open {
				return errors.New("the broker ended the subscription")
			}
			deliver(message)
			if last, unacked = message, unacked+1; unacked < load.Window/2 {
				continue
			}
		case <-pause.C:
		case <-stop:
			stopped = true
		}
		if unacked > 0 {
			if err := ack(last); err != nil {
				return err
			}
			unacked = 0
		}
	}
	return nil
}
