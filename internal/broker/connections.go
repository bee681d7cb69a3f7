package broker

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// connectionLife is how long an unused connection stays in the cache.
const connectionLife = time.Minute

// connections is a cache of those that this gateway's consumers have named. It may miss
// the end of one, which the next claim for that connection then tells.
type connections struct {
	mu    sync.Mutex
	known map[core.ConnectionID]*connection
}

type connection struct {
	maker atomic.Pointer[string] // nil until it has been looked up
	lost  chan struct{}

	// Guarded by connections.mu.
	users  int
	usedAt time.Time
}

// connect checks that c's connection, if it has one, is its caller's, and sets c.lost.
func (b *Broker) connect(ctx context.Context, c *Consumer) (disconnect func(), err error) {
	if c.Connection == 0 {
		return func() {}, nil
	}
	// It enters the cache before it is looked up, so that an end in between is not missed.
	known := b.connections.use(c.Connection)
	disconnect = func() { b.connections.leave(c.Connection, known) }
	maker := known.maker.Load()
	if maker == nil {
		maker, err = b.config.Connections.Maker(ctx, c.Connection)
		known.maker.CompareAndSwap(nil, maker)
	}
	if err == nil {
		err = c.Connection.CheckCaller(maker, c.Caller)
	}
	if err != nil {
		disconnect()
		return nil, err
	}
	c.lost = known.lost
	return disconnect, nil
}

func (cs *connections) use(id core.ConnectionID) *connection {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.known[id]
	if c == nil {
		c = &connection{lost: make(chan struct{})}
		cs.known[id] = c
	}
	c.users++
	return c
}

func (cs *connections) leave(id core.ConnectionID, c *connection) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c.users, c.usedAt = c.users-1, time.Now()
	if c.users == 0 && c.maker.Load() == nil && cs.known[id] == c {
		delete(cs.known, id)
	}
}

func (cs *connections) handleChanges(changes pgstore.Changes) {
	for _, readied := range changes.Readied {
		if id, ended := pgstore.EndedConnection(readied); ended {
			cs.end(id)
		}
	}
}

func (cs *connections) end(id core.ConnectionID) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c := cs.known[id]; c != nil {
		close(c.lost)
		delete(cs.known, id)
	}
}

func (cs *connections) forgetUnused() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	old := time.Now().Add(-connectionLife)
	maps.DeleteFunc(cs.known, func(_ core.ConnectionID, c *connection) bool { return c.users == 0 && c.usedAt.Before(old) })
}
