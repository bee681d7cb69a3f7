package faults

import (
	"math/rand/v2"
	"time"

	"github.com/postern/postern/internal/testkit/apitest"
)

// startBulk gives each gateway senders and consumers of large batches, which the database leases
// and acks as runs. The senders share the rate, so the others make up for one that is held up.
func (w *workload) startBulk(rate, batch int) {
	due := time.NewTicker(time.Duration(batch) * time.Second / time.Duration(rate))
	for _, g := range w.gateways {
		for range 1 + rate/8000 {
			random, c := w.newRandom(), w.newConsumer(g, sourceAt(bulk))
			w.senders.Go(func() { w.sendBulk(g, random, due.C, batch) })
			w.consumers.Go(func() { c.receiveBulk(batch) })
		}
	}
}

func (w *workload) sendBulk(g *gateway, random *rand.Rand, due <-chan time.Time, batch int) {
	for w.ctx.Err() == nil && !w.finishing.Load() {
		if <-due; w.gentle.Load() || w.starved.Load() || w.backlog(bulk) > 10*batch {
			continue
		}
		d := w.newDraft()
		d.keyed = random.IntN(4) == 0
		for range batch {
			d.add(bulk, content{priority: 4})
		}
		if w.submit(d, bulk+"/send", d.keyed, g) != confirmed {
			w.rest(500 * time.Millisecond) // the history keeps what was refused too
		}
	}
}

// receiveBulk mostly acks a batch in the receive that asks for the next.
func (c *consumer) receiveBulk(batch int) {
	var inHand []held
	for wait := time.Duration(0); c.rest(wait); {
		request := map[string]any{"max": batch, "wait_ms": 500}
		if len(inHand) > 0 {
			request["ack"] = receiptsOf(inHand)
		}
		var got apitest.Batch
		known, _ := c.post(c.gateway, bulk+"/receive", request, &got, nil)
		if wait = 0; known != confirmed {
			known, wait = unknown, 100*time.Millisecond // a receive can fail after its acks have committed
		}
		noteAcks(inHand, known, got.AckFailed, false)
		if inHand = c.takeAll(got); c.random.IntN(10) == 0 {
			c.settle(inHand)
			inHand = nil
		}
	}
}
