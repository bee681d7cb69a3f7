package wake

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/postern/postern/pgstore/internal/db"
)

// A notification on the channel is the sending gateway's name and then source ids,
// marked r for readied or s for settled: "K3QF7ZPA r12 s12 r40". An empty one, as
// postern.send makes, asks gateways to poll.
const (
	channel    = "postern"
	maxPayload = 7900 // PostgreSQL allows 8,000 bytes
)

// notifier passes this gateway's changes to the others. NOTIFY holds a cluster-wide
// lock until its commit is flushed, so it is never part of a send: it follows in
// a transaction that has nothing to flush, with all that has gathered meanwhile.
type notifier struct {
	db      *db.DB
	gateway string
	pending db.Signal

	mu      sync.Mutex
	notices map[notice]struct{}
}

type notice struct {
	mark   byte
	source int64
}

func (n *notifier) add(c db.Changes) {
	if c.Unawaited {
		c.Settled = nil
	}
	if !c.Own || len(c.Readied)+len(c.Settled) == 0 {
		return
	}
	n.mu.Lock()
	for _, id := range c.Readied {
		n.notices[notice{'r', id}] = struct{}{}
	}
	for _, id := range c.Settled {
		n.notices[notice{'s', id}] = struct{}{}
	}
	n.mu.Unlock()
	n.pending.Raise()
}

func (n *notifier) take() (payloads []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	payload := []byte(n.gateway)
	for next := range n.notices {
		delete(n.notices, next)
		payload = strconv.AppendInt(append(payload, ' ', next.mark), next.source, 10)
		if len(payload) > maxPayload || len(n.notices) == 0 {
			payloads, payload = append(payloads, string(payload)), payload[:len(n.gateway)]
		}
	}
	return payloads
}

func (n *notifier) run() {
	for open := true; open; {
		open = n.db.Pause(time.Hour, n.pending) // and once more on closing
		for _, payload := range n.take() {
			timeout := db.ProbeTimeout
			if !open {
				timeout = 200 * time.Millisecond
			}
			ctx, cancel := db.WithPatience(context.Background(), timeout)
			err := n.db.Exec(ctx, `SELECT pg_notify($1, $2)`, channel, payload)
			cancel()
			if err != nil {
				n.db.Log.Debug("could not notify the other gateways, which will poll", "error", err)
				break
			}
		}
	}
}
