package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

// consumer takes from one source through one gateway, and settles through any.
type consumer struct {
	*workload
	gateway     *gateway
	source      *source
	random      *rand.Rand
	lastEventID string
	choice      *choice     // of its current receives or stream
	connection  *connection // if its source asks for one
}

// held is a lease that has yet to be settled.
type held struct {
	*lease
	receipt, group string
}

// newConsumer takes no gateway for one that roams.
func (w *workload) newConsumer(g *gateway, s *source) *consumer {
	return &consumer{workload: w, gateway: g, source: s, random: w.newRandom()}
}

func (c *consumer) run() {
	for c.rest(50 * time.Millisecond) {
		lasting := between(c.random, time.Second, 5*time.Second)
		if c.choice = nil; c.source.path == plain && c.random.IntN(3) == 0 {
			c.choice, lasting = pick(c.random, choices), lasting/4
		}
		if c.source.ackMode == "dups_ok" || c.random.IntN(2) == 0 {
			c.stream(lasting)
		} else {
			c.receive(lasting)
		}
	}
}

// roam receives through one gateway after another.
func (c *consumer) roam() {
	for c.rest(50 * time.Millisecond) {
		c.gateway = c.anyGateway()
		c.receive(between(c.random, time.Second, 3*time.Second))
	}
}

func (c *consumer) receive(lasting time.Duration) {
	request := c.choice.addTo(map[string]any{"max": pick(c.random, []int{5, 50, 200}), "wait_ms": 1000, "ack_mode": c.source.ackMode})
	for began := time.Now(); time.Since(began) < lasting; {
		var batch apitest.Batch
		if outcome, _ := c.post(c.gateway, c.source.path+"/receive", request, &batch, nil); outcome != confirmed {
			return
		}
		c.settle(c.takeAll(batch))
	}
}

func (c *consumer) stream(lasting time.Duration) {
	path := fmt.Sprintf("%s/stream?ack_mode=%s&prefetch=%d&%s",
		c.source.path, c.source.ackMode, pick(c.random, []int{20, 200}), c.choice.query())
	taken := make(chan held, 200)
	go func() {
		defer close(taken)
		c.follow(c.gateway, path, lasting, &c.lastEventID, nil, func(m apitest.Message) { taken <- c.take(m) })
	}()
	for first := range taken {
		c.rest(5 * time.Millisecond) // for the rest of a burst
		all := []held{first}
		for range len(taken) {
			all = append(all, <-taken)
		}
		c.settle(all)
	}
}

// follow reads one connection of a stream as EventSource would, and hangs up a while after its first message.
func (w *workload) follow(g *gateway, path string, lasting time.Duration, lastEventID *string, named func(string), message func(apitest.Message)) {
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	served := make(chan struct{})
	noteServed := sync.OnceFunc(func() { close(served) })
	go func() {
		select { // on a busy machine, a client that always hung up so soon would get nothing
		case <-served:
		case <-ctx.Done():
		case <-time.After(serveWithin / 3):
		}
		for w.rest(lasting) && w.gentle.Load() && ctx.Err() == nil {
		}
		cancel()
	}()
	stream, err := g.client.TryOpen(ctx, path, "Last-Event-ID", *lastEventID)
	if errors.Is(err, apitest.ErrNoStream) {
		w.surprise("%v", err)
	}
	if err != nil {
		return
	}
	stream.LastID = *lastEventID
	defer func() { *lastEventID = stream.LastID }()
	for event, err := stream.Read(); err == nil; event, err = stream.Read() {
		var m apitest.Message
		var problem apitest.Problem
		switch {
		case event.Name == "" && json.Unmarshal(event.Data, &m) == nil:
			noteServed()
			message(m)
		case event.Name == "problem" && json.Unmarshal(event.Data, &problem) == nil && (problem.Status == 503 || problem.Code == core.PluginFailed): // a stall can make a filter time out
		case !slices.Contains([]string{"ready", "gap", "closing"}, event.Name):
			w.surprise("%s gave the event %q %.300s", path, event.Name, event.Data)
		case named != nil:
			named(event.Name)
		}
	}
}

func (c *consumer) take(m apitest.Message) held {
	l := &lease{sighting: c.sight(c.gateway, c.source, m), source: c.source, count: m.DeliveryCount, choice: c.choice, connection: c.connection}
	if c.source.ackMode != "at_most_once" {
		l.from, l.until = m.LeaseExpiresAt.Add(-c.source.leaseTime()), m.LeaseExpiresAt
	}
	if c.source.ackMode == "dups_ok" {
		l.ack = unknown // the next connection acks it, if the lease is still this client's
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.history.leases = append(c.history.leases, l)
	return held{l, m.Receipt, m.GroupID}
}

func (c *consumer) takeAll(batch apitest.Batch) (all []held) {
	for _, m := range batch.Messages {
		all = append(all, c.take(m))
	}
	return all
}

// settle does not wait, so a stopped gateway holds up only what was sent through it.
func (c *consumer) settle(all []held) {
	if len(all) == 0 || c.source.ackMode != "client" {
		return
	}
	g, random := pick(c.random, c.gateways), rand.New(rand.NewPCG(c.random.Uint64(), 0))
	c.consumers.Go(func() {
		some := 1 + random.IntN(min(len(all), 5))
		switch odd := all[:some]; random.IntN(60) {
		case 0, 1:
			c.nack(g, odd, map[string]any{})
		case 2:
			c.nack(g, odd, map[string]any{"delay_ms": 0})
		case 3:
			c.nack(g, odd, map[string]any{"release": true})
		case 4:
			c.nack(g, odd, map[string]any{"dead_letter": true})
		case 5: // left to lapse
		case 6: // a race with the lapse
			defer func() {
				c.rest(time.Until(odd[0].until) + between(random, -20*time.Millisecond, 50*time.Millisecond))
				c.finishWork(g, odd, random)
			}()
		case 7:
			c.extend(g, odd)
		default:
			some = 0
		}
		c.finishWork(g, all[some:], random)
	})
}

func (c *consumer) finishWork(g *gateway, all []held, random *rand.Rand) {
	switch {
	case len(all) == 0:
	case !c.source.transacted:
		c.ack(g, all)
	case random.IntN(20) == 0:
		c.transact(g, all, "queues/missing", random)
		fallthrough
	default:
		if c.transact(g, all, events, random) != refused && random.IntN(10) == 0 {
			c.transact(pick(random, c.gateways), all, events, random) // at most one of the two may commit
		}
	}
}

// transact acks, sends a result for each message, and sends one more elsewhere.
func (c *consumer) transact(g *gateway, all []held, elsewhere string, random *rand.Rand) outcome {
	d := c.newDraft()
	d.receipts, d.keyed, d.refusals = receiptsOf(all), random.IntN(2) == 0, []core.Code{core.LeaseLost}
	if elsewhere != events {
		d.refusals = append(d.refusals, core.NotFound)
	}
	for _, h := range all {
		d.call.acks = append(d.call.acks, h.lease)
		d.add(results, content{priority: 4, size: 50})
	}
	d.add(elsewhere, content{priority: 4, marked: true})
	return c.submit(d, "transactions", d.keyed, g)
}

// ack returns the outcome of the call, in which some receipts may have failed.
func (c *consumer) ack(g *gateway, all []held) outcome {
	var answer apitest.Settled
	doubted := false
	known := c.persist(g, func(g *gateway) (outcome, core.Code) {
		outcome, code := c.post(g, "ack", map[string]any{"receipts": receiptsOf(all)}, &answer, nil)
		doubted = doubted || outcome == unknown
		return outcome, code
	})
	noteAcks(all, known, answer.Failed, doubted)
	return known
}

// noteAcks records a call's outcome for each of its receipts. With doubted, an earlier try may have acked them.
func noteAcks(all []held, known outcome, failed []apitest.Failure, doubted bool) {
	lost := map[string]bool{}
	for _, f := range failed {
		lost[f.Receipt] = f.Code == core.LeaseLost
	}
	for _, h := range all {
		if h.ack = known; lost[h.receipt] {
			if h.ack = refused; doubted {
				h.ack = unknown
			}
		}
	}
}

func (c *consumer) nack(g *gateway, all []held, request map[string]any) outcome {
	for _, h := range all {
		h.nackedAt, h.released = time.Now().Truncate(time.Microsecond), request["release"] == true
	}
	request["receipts"] = receiptsOf(all)
	outcome, _ := c.post(g, "nack", request, &apitest.Settled{}, nil)
	return outcome
}

func (c *consumer) extend(g *gateway, all []held) {
	until := time.Now().Add(leaseTime).Truncate(time.Microsecond)
	var answer apitest.Settled
	if outcome, _ := c.post(g, "extend", map[string]any{"receipts": receiptsOf(all)}, &answer, nil); outcome == confirmed && len(answer.Failed) == 0 {
		for _, h := range all {
			h.until = until
		}
	}
}

func receiptsOf(all []held) (receipts []string) {
	for _, h := range all {
		receipts = append(receipts, h.receipt)
	}
	return receipts
}

// listen follows a live topic, and keeps resuming it on the next gateway.
func (w *workload) listen(l *listener, random *rand.Rand) {
	path, lastEventID := l.source.path+"/stream?"+l.source.choice.query(), ""
	for g := pick(random, w.gateways); w.rest(between(random, 0, 200*time.Millisecond)); g = w.after(g) {
		w.follow(g, path, between(random, 200*time.Millisecond, 1500*time.Millisecond), &lastEventID, func(name string) {
			if name == "gap" || (name == "ready" && len(l.stretches) == 0) {
				l.stretches = append(l.stretches, &stretch{began: time.Now()})
			}
		}, func(m apitest.Message) {
			last := l.stretches[len(l.stretches)-1]
			last.sightings = append(last.sightings, w.sight(g, l.source, m))
		})
	}
}
