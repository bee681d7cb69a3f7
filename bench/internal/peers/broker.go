package peers

import (
	"context"
	"strconv"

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
