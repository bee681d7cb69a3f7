package broker

import (
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// When consumers are waiting on the gateway that takes a send, their round rides in
// the send's transaction, and new messages are leased as they are stored. That
// saves a commit, and an update of every row.

// rides reports whether the lane's next round could go with a send. One that may
// be slow, or may wait for a lock, must not hold up senders.
func (l *lane) rides() bool {
	return l.choice == nil && !l.cursor.Fresh() && !l.outdated() && !l.line.source.Load().Gated && !l.line.gone.Load()
}

// awaitsSend reports whether a send is about to start, which will call offer.
func (l *lane) awaitsSend() bool { return l.rides() && l.line.broker.store.SendIsNext(l.line.path) }

// offer is called as a send to a queue starts.
func (b *Broker) offer(queue core.Path, messages int) *pgstore.Offer {
	b.mu.RLock()
	line := b.byPath[queue]
	b.mu.RUnlock()
	if line == nil {
		return nil
	}
	line.mu.Lock()
	defer line.mu.Unlock()
	l := line.lanes[""]
	if l == nil {
		return nil
	}
	if messages == 0 || !l.rides() {
		l.start()
		return nil
	}
	// Waiters that these messages will not need stay free for the next send.
	if l.behind {
		messages = core.MaxBatch
	}
	t := l.begin(messages)
	if t == nil {
		return nil
	}
	return &pgstore.Offer{Claim: t.claim, Done: func(claimed pgstore.Claimed, err error) {
		b.running.Go(func() {
			// Whatever went wrong, the lane's own round will meet it again and tell the waiters.
			r := round{more: true}
			if err == nil && claimed.Status != pgstore.Stale {
				r = roundOf(t.claim, claimed)
			}
			line.mu.Lock()
			defer line.mu.Unlock()
			if l.end(t, r, nil); r.status == "" {
				l.cursor = pgstore.Cursor{}
			}
			if l.woken {
				l.wake()
			}
		})
	}}
}
