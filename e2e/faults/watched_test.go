package faults

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/postern/postern/internal/testkit/apitest"
)

// watch starts the clients of a watched source. Its senders send a burst whenever a
// consumer has found nothing, so sends keep meeting consumers that wait.
func (w *workload) watch(s *source) {
	const senders = 2
	idleOn := make(chan *gateway)
	for _, choice := range s.watchers {
		c := w.newConsumer(nil, s)
		c.choice = choice
		w.consumers.Go(func() { c.receiveWatched(idleOn) })
	}
	for range senders {
		random := w.newRandom()
		w.senders.Go(func() { w.sendBursts(s, idleOn, random) })
	}
}

// receiveWatched stays with each gateway for a while, and mostly takes one message at a time.
func (c *consumer) receiveWatched(idleOn chan<- *gateway) {
	for c.rest(20 * time.Millisecond) {
		c.gateway = pick(c.random, c.gateways)
		for leaveAt := time.Now().Add(between(c.random, time.Second, 3*time.Second)); time.Now().Before(leaveAt); {
			r := c.receiveOnce(pick(c.random, []int{1, 1, 1, 1, 4}))
			if r.outcome != confirmed {
				break
			}
			if len(r.leases) == 0 {
				select {
				case idleOn <- c.gateway:
				default:
				}
			}
		}
	}
}

func (c *consumer) receiveOnce(limit int) *receiveCall {
	g := c.gateway
	r := &receiveCall{span: span{began: time.Now()}, source: c.source, gateway: g.number, max: limit, choice: c.choice}
	var batch apitest.Batch
	r.outcome, _ = c.post(g, c.source.path+"/receive", c.choice.addTo(map[string]any{"max": limit, "wait_ms": 200}), &batch, nil)
	r.ended = time.Now()
	if len(batch.Problems) > 0 {
		r.outcome = unknown // a filter that timed out says nothing of what was waiting
	}
	all := c.takeAll(batch)
	for _, h := range all {
		r.leases = append(r.leases, h.lease)
	}
	if len(all) > 0 {
		c.consumers.Go(func() { c.ack(g, all) })
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.history.receives = append(c.history.receives, r)
	return r
}

// sendBursts mostly sends with an Idempotency-Key, and through the gateway where a consumer waits.
func (w *workload) sendBursts(s *source, idleOn <-chan *gateway, random *rand.Rand) {
	for w.ctx.Err() == nil && !w.finishing.Load() {
		var g *gateway
		select {
		case g = <-idleOn:
		case <-time.After(100 * time.Millisecond):
			continue
		}
		if random.IntN(4) == 0 {
			g = pick(random, w.gateways)
		}
		pause := between(random, 5*time.Millisecond, 300*time.Millisecond)
		if !w.gentle.Load() {
			pause *= time.Duration(w.leisure * w.leisure) // the idle consumers set the pace as much as this does
		}
		w.rest(pause)
		for range 1 + random.IntN(2) {
			d, priorities := w.newDraft(), pick(random, [][]int{{4}, {0, 4, 4, 6, 9}, {3, 4}})
			d.keyed = random.IntN(4) > 0
			for range 1 + random.IntN(8) {
				d.add(s.destination, content{priority: pick(random, priorities), size: 20, marked: random.IntN(3) == 0, endsInY: random.IntN(2) == 0})
			}
			w.submit(d, pick(random, []string{s.destination + "/send", s.destination + "/send", "transactions"}), d.keyed, g)
		}
	}
}

// awaitUnbrokenWork waits until each watched source and the push have been used for a while with no
// break nearby, so that even a short run gives the rules something to judge.
func (w *workload) awaitUnbrokenWork() {
	w.gentle.Store(true)
	defer w.gentle.Store(false)
	apitest.Eventually(w.t, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		breaks := w.breaks.all()
		return !slices.ContainsFunc(sources, func(s *source) bool { return s.watched() && w.history.bursts(s, breaks) < 4 }) &&
			slices.ContainsFunc(w.history.pushes, func(p *push) bool { return p.succeeded() && unbroken(p.span, breaks) })
	}, "the watched sources to be used with no connection breaking")
}

// bursts counts how often a source gave messages and then nothing, with no break nearby.
func (h *history) bursts(s *source, breaks []span) (n int) {
	gave := false
	for _, r := range h.receives {
		if r.source == s && r.outcome == confirmed && unbroken(r.span, breaks) {
			if gave && len(r.leases) == 0 {
				n++
			}
			gave = len(r.leases) > 0
		}
	}
	return n
}

// unbroken reports whether no break has come near s, and none can any more.
func unbroken(s span, breaks []span) bool {
	near := s.widened(breakMargin)
	return near.ended.Before(time.Now()) && !slices.ContainsFunc(breaks, near.overlaps)
}
