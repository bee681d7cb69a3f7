package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

// The ways in which a turn on an exclusive source ends, one after another.
const (
	byClosing = iota
	bySilence
	byDetaching
	endings
)

// startRivals starts the clients that use connections. They go to any gateway.
func (w *workload) startRivals(rate int) {
	const rivals = 3
	for range rivals {
		random := w.newRandom()
		w.consumers.Go(func() { w.vieForClientID(random) })
	}
	for _, g := range w.gateways {
		// This one is never closed, so it meets every fault.
		apitest.Eventually(w.t, func() bool { return w.connect(g, connectionTimeout, "") != nil }, "a connection")
	}
	for _, s := range sources {
		if !s.connected() {
			continue
		}
		for range rivals {
			w.consumers.Go(w.newConsumer(nil, s).runConnected)
			w.supply(s.destination, rate/rivals, s.inOrder)
		}
	}
}

// inOrder gives messages of one priority and with no delay, so that their order is known.
func (s *source) inOrder(random *rand.Rand) content {
	c := content{priority: 4, size: 20}
	if s.followed {
		c.group = fmt.Sprint("group-", random.IntN(4))
	}
	return c
}

// vieForClientID asks for the one client ID as it opens a connection, or in heartbeats until it has it.
func (w *workload) vieForClientID(random *rand.Rand) {
	const clientID, pause = "contested", 200 * time.Millisecond
	for w.rest(between(random, 0, pause)) {
		asked := pick(random, []string{clientID, clientID, clientID, ""})
		k := w.connect(pick(random, w.gateways), connectionTimeout, asked)
		if k == nil {
			continue
		}
		for asked == "" && w.keeps(k) && w.beat(k, pick(random, w.gateways), clientID) != confirmed {
			w.rest(between(random, 0, pause))
		}
		if w.rest(between(random, 0, time.Second)); random.IntN(8) == 0 {
			w.abandon(k)
		} else {
			w.disconnect(k, pick(random, w.gateways))
		}
	}
}

func (c *consumer) runConnected() {
	for c.rest(50 * time.Millisecond) {
		switch c.connection = c.connect(c.anyGateway(), connectionTimeout, ""); {
		case c.connection == nil:
		case c.source.exclusive:
			c.takeTurn()
		default:
			c.workOnGroups()
		}
	}
}

func (c *consumer) anyGateway() *gateway { return pick(c.random, c.gateways) }

// receiveBehind receives on the connection, and appends the messages to those in hand.
func (c *consumer) receiveBehind(inHand []held, request map[string]any) (_ []held, ok bool) {
	c.gateway, request["connection"] = c.anyGateway(), c.connection.id
	var batch apitest.Batch
	outcome, code := c.post(c.gateway, c.source.path+"/receive", request, &batch, []core.Code{core.ConnectionLost})
	c.heed(c.connection, code)
	for _, m := range batch.Messages {
		h := c.take(m)
		inHand = slices.DeleteFunc(inHand, func(old held) bool { return old.key == h.key }) // that lease has lapsed
		for _, earlier := range inHand {
			if earlier.group == h.group {
				h.leaders = append(h.leaders, earlier.lease)
			}
		}
		inHand = append(inHand, h)
	}
	return inHand, outcome == confirmed
}

// splitGroupAt takes out one message, and the later ones of its group.
func splitGroupAt(all []held, at int) (rest, tail []held) {
	for i, h := range all {
		if i >= at && h.group == all[at].group {
			tail = append(tail, h)
		} else {
			rest = append(rest, h)
		}
	}
	return rest, tail
}

// takeTurn stands by until it gets messages, works for a while, and leaves with some unacked.
// After a failure it closes the connection, since it would next get what comes behind a lost response.
func (c *consumer) takeTurn() {
	k := c.connection
	var inHand []held
	var leaveAt time.Time
	for len(inHand) == 0 || time.Now().Before(leaveAt) || c.finishing.Load() {
		ok := true
		if len(inHand) > 0 && (c.finishing.Load() || c.random.IntN(3) > 0) {
			inHand, ok = nil, c.ack(c.anyGateway(), inHand) == confirmed
		}
		if ok {
			inHand, ok = c.receiveBehind(inHand, map[string]any{"max": pick(c.random, []int{1, 5, 50}), "wait_ms": 500})
		}
		if !ok {
			c.disconnect(k, c.anyGateway())
			return
		}
		if len(inHand) > 0 && leaveAt.IsZero() {
			leaveAt = time.Now().Add(between(c.random, 500*time.Millisecond, 2*time.Second))
		}
	}
	if g := c.anyGateway(); len(inHand) > 1 && c.random.IntN(2) == 0 {
		c.consumers.Go(func() { c.ack(g, inHand[:1]) }) // a race with the takeover
	}
	switch (c.turns.Add(1) - 1) % endings {
	case bySilence:
		c.abandon(k)
	case byDetaching:
		c.detach(k, c.anyGateway(), c.source)
		c.rest(time.Second) // for a standby to take over from a connection that is alive
		fallthrough
	case byClosing:
		c.disconnect(k, c.anyGateway())
	}
}

// workOnGroups gathers several messages of each group before it settles them, until it dies or closes with some in hand.
func (c *consumer) workOnGroups() {
	var inHand []held
	for ok := true; ok && c.keeps(c.connection); {
		request := map[string]any{"max": pick(c.random, []int{1, 5, 50}), "max_per_group": pick(c.random, []int{1, 3, 50}), "wait_ms": 200}
		if len(inHand) > 0 {
			request["follow"] = receiptsOf(inHand)
		}
		var answered bool
		if inHand, answered = c.receiveBehind(inHand, request); !answered {
			c.rest(50 * time.Millisecond) // it asks again, and must not get past what a lost response held
		}
		if !answered || len(inHand) == 0 {
			continue
		}
		switch luck := c.random.IntN(60); {
		case luck < 30 || c.finishing.Load():
			done := pick(c.random, []int{len(inHand), 1 + c.random.IntN(len(inHand))})
			inHand, ok = inHand[done:], c.ack(c.anyGateway(), inHand[:done]) == confirmed
		case luck < 35:
			var failed []held
			inHand, failed = splitGroupAt(inHand, c.random.IntN(len(inHand)))
			how := pick(c.random, []map[string]any{{}, {"delay_ms": 0}, {"release": true}})
			ok = c.nack(c.anyGateway(), failed[:pick(c.random, []int{1, len(failed)})], how) == confirmed
		case luck == 35:
			c.rest(time.Until(inHand[0].until) + between(c.random, -20*time.Millisecond, 50*time.Millisecond)) // a race with the lapse
		case luck == 36:
			c.abandon(c.connection)
			return
		case luck == 37:
			ok = false
		}
	}
	c.disconnect(c.connection, c.anyGateway())
}
