package faults

import (
	"context"
	"net/http"
	"time"

	"github.com/postern/postern/internal/core"
)

const connectionTimeout = 4 * time.Second

// connect makes one try at opening a connection, and keeps it alive until it is abandoned or lost.
// It returns nil if the try was not confirmed.
func (w *workload) connect(g *gateway, timeout time.Duration, clientID string) *connection {
	began, request := time.Now(), map[string]any{"timeout_ms": timeout.Milliseconds(), "client_id": clientID}
	var opened core.Connection
	if outcome, _ := w.briefly(g, http.MethodPost, "connections", request, &opened, core.InUse); outcome != confirmed {
		return nil
	}
	k := &connection{id: opened.ID, timeout: timeout, beats: []*beat{{began, g.number, confirmed}}}
	if clientID != "" {
		k.clientID, k.named = clientID, time.Now()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.history.connections = append(w.history.connections, k)
	w.consumers.Go(func() { w.keepAlive(k, g) })
	return k
}

// keepAlive gives each heartbeat to the next gateway, and does not wait for one that hangs.
func (w *workload) keepAlive(k *connection, g *gateway) {
	for w.rest(w.retryAfter) && w.keeps(k) {
		w.mu.Lock()
		due := time.Since(k.lastConfirmed().began) >= k.timeout/3
		w.mu.Unlock()
		if due {
			next := w.after(g)
			w.consumers.Go(func() { w.beat(k, next, "") })
			g = next
		}
	}
}

// beat sends one heartbeat, which may ask for a client ID.
func (w *workload) beat(k *connection, g *gateway, clientID string) outcome {
	b := &beat{time.Now(), g.number, unknown}
	w.mu.Lock()
	k.beats = append(k.beats, b)
	w.mu.Unlock()

	outcome, code := w.briefly(g, http.MethodPut, "connections/"+k.id, map[string]any{"client_id": clientID}, nil, core.ConnectionLost, core.InUse)
	w.heed(k, code)
	w.mu.Lock()
	defer w.mu.Unlock()
	if b.outcome = outcome; outcome == confirmed && clientID != "" {
		k.clientID, k.named = clientID, time.Now()
	}
	return outcome
}

// heed notes a response that says the connection has ended, unless the client has let it go.
func (w *workload) heed(k *connection, code core.Code) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if code == core.ConnectionLost && k.lost.IsZero() && k.abandoned.IsZero() {
		k.lost = time.Now()
	}
}

// keeps reports whether the client is to go on using a connection.
func (w *workload) keeps(k *connection) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.ctx.Err() == nil && k.abandoned.IsZero() && k.lost.IsZero()
}

// abandon stops the heartbeats, as the death of a worker does.
func (w *workload) abandon(k *connection) { w.stamp(&k.abandoned) }

func (w *workload) disconnect(k *connection, g *gateway) {
	w.abandon(k)
	w.stamp(&k.closed)
	w.remove(g, "connections/"+k.id)
}

func (w *workload) detach(k *connection, g *gateway, s *source) {
	w.stamp(&k.detached)
	w.remove(g, s.path+"/consumers/"+k.id)
}

func (w *workload) remove(g *gateway, path string) {
	w.persist(g, func(g *gateway) (outcome, core.Code) {
		return w.briefly(g, http.MethodDelete, path, nil, nil, core.ConnectionLost)
	})
}

// briefly hangs up on a gateway that takes long, as a client with a connection to keep must.
func (w *workload) briefly(g *gateway, method, path string, body, answer any, expected ...core.Code) (outcome, core.Code) {
	ctx, cancel := context.WithTimeout(w.ctx, connectionTimeout)
	defer cancel()
	return w.request(ctx, g, method, path, body, answer, expected)
}

// stamp rounds down to the database's precision.
func (w *workload) stamp(at *time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*at = time.Now().Truncate(time.Microsecond)
}
