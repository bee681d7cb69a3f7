package broker

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/postern/postern/pgstore"
)

// world is a waitlist, and a model of the source and the consumers around it. A look
// begins, reads the source and ends at three different moments, and news of a change may
// come at any time after the change.
type world struct {
	t      *testing.T
	random *rand.Rand
	list   waitlist
	limit  int // max_in_flight, or 0

	ready, locked, leased int // the source's messages
	untoldReady           bool
	untoldSettled         bool
	heldBack              pgstore.Status // Throttled or Standby, while the source gives this group nothing
	timer                 bool           // the group's is set

	consumers []*modelConsumer
	looks     []*modelLook
	events    int // numbers the joins and the reads
	emptyAt   int // the latest read that found nothing left
}

type modelConsumer struct {
	*waiter
	joinedAt      int
	expired, done bool
}

type modelLook struct {
	turn
	status pgstore.Status // empty until it has read
	taken  []int
	readAt int
}

func (w *world) begin(enough int) {
	t, begun := w.list.begin(enough)
	if !begun {
		return
	}
	for _, c := range w.consumers {
		served := slices.Contains(t.waiters, c.waiter)
		if served && slices.ContainsFunc(w.looks, func(l *modelLook) bool { return slices.Contains(l.waiters, c.waiter) }) {
			w.t.Fatal("a waiter is in two looks at once")
		}
		if c.element != nil && !c.inLook && c.number < t.waiters[len(t.waiters)-1].number {
			w.t.Fatal("a look passed over a free waiter for a later one")
		}
	}
	w.looks = append(w.looks, &modelLook{turn: t})
}

func (w *world) read(l *modelLook) {
	w.events++
	l.readAt, l.status = w.events, pgstore.More
	if w.heldBack != "" {
		l.status = w.heldBack
		return
	}
	if w.limit > 0 && w.leased >= w.limit {
		l.status = pgstore.Full
		return
	}
	for _, waiter := range l.waiters {
		n := min(waiter.Max, w.ready)
		if w.limit > 0 {
			n = min(n, w.limit-w.leased)
		}
		l.taken, w.ready, w.leased = append(l.taken, n), w.ready-n, w.leased+n
	}
	if w.ready == 0 && w.locked > 0 {
		l.status = pgstore.Blocked
	} else if w.ready == 0 {
		l.status = pgstore.Drained
	}
}

func (w *world) end(l *modelLook) {
	w.looks = slices.DeleteFunc(w.looks, func(other *modelLook) bool { return other == l })
	if l.status != pgstore.More {
		w.emptyAt = max(w.emptyAt, l.readAt)
	}
	for i, n := range l.taken {
		if n > 0 && !w.list.reply(l.waiters[i], answer{deliveries: make([]delivery, n)}) {
			w.ready, w.leased, w.untoldReady, w.untoldSettled = w.ready+n, w.leased-n, true, true
		}
	}
	w.list.end(l.turn, l.status)
	w.timer = w.timer || w.list.resting || w.list.state == blocked
}

// collect checks each new answer.
func (w *world) collect() {
	for _, c := range w.consumers {
		for len(c.answer) > 0 {
			a := <-c.answer
			switch {
			case c.done:
				w.t.Fatal("a waiter was answered twice, or after it had left")
			case a.deliveries == nil && !c.expired:
				w.t.Fatal("a waiter got nothing before its time was up")
			case a.deliveries == nil && w.emptyAt < c.joinedAt:
				w.t.Fatal("a waiter got nothing, and no look since it joined had found that")
			}
			c.done = true
		}
	}
}

// advance does one thing that the gateway or the database would do by itself, and reports whether there was one.
func (w *world) advance() bool {
	var steps []func()
	for _, l := range w.looks {
		if l.status == "" {
			steps = append(steps, func() { w.read(l) })
		} else {
			steps = append(steps, func() { w.end(l) })
		}
	}
	if w.list.needsLook() {
		steps = append(steps, func() { w.begin(1 + w.random.IntN(6)) })
	}
	if w.untoldReady {
		steps = append(steps, func() { w.untoldReady = false; w.list.wake() })
	}
	if w.untoldSettled {
		steps = append(steps, func() { w.untoldSettled = false; w.list.settled() })
	}
	if w.timer && w.locked == 0 {
		steps = append(steps, func() { w.timer = false; w.list.retry() })
	}
	if steps != nil {
		steps[w.random.IntN(len(steps))]()
		w.collect()
	}
	return steps != nil
}

// disturb does one thing that a client would.
func (w *world) disturb() {
	var c *modelConsumer
	if len(w.consumers) > 0 {
		c = w.consumers[w.random.IntN(len(w.consumers))]
	}
	switch action := w.random.IntN(10); {
	case action < 2:
		w.events++
		c = &modelConsumer{waiter: &waiter{Share: pgstore.Share{Max: 1 + w.random.IntN(3)}}, joinedAt: w.events}
		w.consumers = append(w.consumers, c)
		w.list.join(c.waiter)
	case action == 2 && c != nil:
		c.expired = true
		w.list.expire(c.waiter)
	case action == 3 && c != nil && w.list.leave(c.waiter):
		c.done = true
	case action == 4:
		w.ready, w.untoldReady = w.ready+1+w.random.IntN(4), true
	case action == 5 && w.limit == 0:
		w.begin(1 + w.random.IntN(6)) // with a batch of sends
	case action == 6 && w.leased > 0:
		w.leased, w.untoldSettled = w.leased-1, true
	case action == 7 && w.ready > 0:
		w.ready, w.locked = w.ready-1, w.locked+1
	case action == 8: // a rollback, of which nobody is told
		w.ready, w.locked = w.ready+w.locked, 0
	case action == 9:
		w.holdBack([]pgstore.Status{"", "", pgstore.Throttled, pgstore.Standby}[w.random.IntN(4)])
	}
	w.collect()
	w.consumers = slices.DeleteFunc(w.consumers, func(c *modelConsumer) bool { return c.done && len(w.consumers) > 8 })
}

// holdBack changes what the source's gate says. A standby hears when it may take over, and a throttled group hears nothing.
func (w *world) holdBack(status pgstore.Status) {
	w.untoldReady, w.heldBack = w.untoldReady || w.heldBack == pgstore.Standby, status
}

// settle lets everything run out, and then checks that nobody has been forgotten.
func (w *world) settle() {
	w.holdBack("")
	w.ready, w.locked = w.ready+w.locked, 0
	for steps := 0; w.advance(); steps++ {
		if steps > 10_000 {
			w.t.Fatal("the waitlist never stops looking")
		}
	}
	for _, c := range w.consumers {
		if !c.done && c.expired {
			w.t.Fatal("a waiter whose time is up has no answer")
		}
		if !c.done && w.ready > 0 && (w.limit == 0 || w.leased < w.limit) {
			w.t.Fatalf("a waiter is left beside %d ready messages, in state %d", w.ready, w.list.state)
		}
	}
}

func TestWaitlistForgetsNobody(t *testing.T) {
	for _, limit := range []int{0, 1, 3} {
		t.Run(fmt.Sprint("max_in_flight=", limit), func(t *testing.T) {
			var seed uint64
			t.Cleanup(func() {
				if t.Failed() {
					t.Log("the seed was", seed)
				}
			})
			for seed = range 2000 {
				w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), limit: limit}
				for range 200 {
					switch n := w.random.IntN(20); {
					case n == 0:
						w.settle()
					case n < 10:
						w.disturb()
					default:
						w.advance()
					}
				}
				w.settle()
			}
		})
	}
}
