package faults

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/apitest"
)

// content is what a client chooses about a message.
type content struct {
	group                string
	priority, size       int
	marked, endsInY      bool // what selectors and filters go by
	nonPersistent, dedup bool
	delay                time.Duration
}

// draft is a call that is being put together.
type draft struct {
	workload *workload
	call     *call
	sends    []draftSend
	receipts []string
	refusals []core.Code // that it may get
	keyed    bool        // it has an Idempotency-Key
}

type draftSend struct {
	Destination string         `json:"destination"`
	Messages    []draftMessage `json:"messages"`
}

type draftMessage struct {
	Body         string          `json:"body"`
	Priority     int             `json:"priority"`
	Properties   map[string]bool `json:"properties,omitempty"`
	GroupID      string          `json:"group_id,omitempty"`
	DedupID      string          `json:"dedup_id,omitempty"`
	DeliveryMode string          `json:"delivery_mode,omitempty"`
	DelayMillis  int64           `json:"delay_ms,omitempty"`
	DeliverAt    time.Time       `json:"deliver_at,omitzero"`
}

func (w *workload) newDraft() *draft {
	return &draft{workload: w, call: &call{span: span{began: time.Now()}}}
}

func (d *draft) add(destination string, c content) {
	w := d.workload
	m := &message{
		call: d.call, destination: destination, group: c.group, priority: c.priority,
		marked: c.marked, endsInY: c.endsInY, nonPersistent: c.nonPersistent, delay: c.delay.Truncate(time.Millisecond),
	}
	w.mu.Lock()
	m.key, w.history.messages = len(w.history.messages), append(w.history.messages, m)
	w.mu.Unlock()

	word := strconv.Itoa(m.key) + " "
	sent := draftMessage{Body: strings.Repeat(word, 1+c.size/len(word)), Priority: c.priority, GroupID: c.group}
	if c.endsInY {
		sent.Body += "y"
	}
	if m.delay > 0 && m.key%2 == 0 {
		sent.DeliverAt = d.call.began.Add(m.delay + time.Millisecond).Truncate(time.Millisecond)
	} else {
		sent.DelayMillis = m.delay.Milliseconds()
	}
	properties := ""
	if c.marked {
		sent.Properties, properties = map[string]bool{"marked": true}, `{"marked":true}`
	}
	if c.dedup {
		sent.DedupID = word
	}
	if c.nonPersistent {
		sent.DeliveryMode = "non_persistent"
	}
	m.digest = digestOf(destination, c.group, c.priority, properties, sent.Body)
	if len(d.sends) == 0 || d.sends[len(d.sends)-1].Destination != destination {
		d.sends = append(d.sends, draftSend{Destination: destination})
	}
	last := &d.sends[len(d.sends)-1]
	last.Messages, d.call.messages = append(last.Messages, sent), append(d.call.messages, m)
}

// submit makes the call, as a send or as a transaction, and records it.
func (w *workload) submit(d *draft, path string, repeatable bool, g *gateway) outcome {
	body := map[string]any{"messages": d.sends[0].Messages}
	if path == "transactions" {
		body = map[string]any{"ack": append([]string{}, d.receipts...), "send": d.sends}
	}
	var headers []string
	if d.keyed {
		headers = []string{"Idempotency-Key", strconv.Itoa(d.call.messages[0].key)}
	}
	var answer struct{ Messages []apitest.Sent }
	try := func(g *gateway) (outcome, core.Code) {
		return w.post(g, path, body, &answer, append(d.refusals, core.Conflict), headers...)
	}
	var known outcome
	if repeatable {
		known = w.persist(g, try)
	} else {
		known, _ = try(g)
	}
	return w.record(d, known, answer.Messages)
}

// record adds a call that has ended to the history.
func (w *workload) record(d *draft, known outcome, sent []apitest.Sent) outcome {
	if known == confirmed && len(sent) != len(d.call.messages) {
		w.surprise("a call with %d messages confirmed %d", len(d.call.messages), len(sent))
		known = unknown
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	d.call.ended, d.call.outcome, w.history.calls = time.Now(), known, append(w.history.calls, d.call)
	for i, m := range d.call.messages {
		if known != confirmed {
			break
		}
		if m.id = parseID(sent[i].ID); !m.nonPersistent {
			if w.confirmed.Add(1); !m.seen && m.destination != once {
				w.waiting[m.destination]++
			}
		}
	}
	return known
}

var destinationsByShare = []string{plain, plain, plain, plain, plain, plain, plain, plain, grouped, grouped, events, events, jobs, capped, once}

func (w *workload) keepSending(g *gateway, random *rand.Rand, rate, batch int) {
	for wait := time.Duration(0); w.rest(wait) && !w.finishing.Load(); {
		destination, n := pick(random, destinationsByShare), pick(random, []int{1, 1 + random.IntN(batch), batch})
		d := w.newDraft()
		var common content
		switch random.IntN(10) {
		case 0, 1:
			d.keyed = true
		case 2:
			common.dedup = true
		case 3:
			common.nonPersistent = destination == plain
		}
		varied := random.IntN(3) == 0
		for range n {
			c := common
			c.priority, c.size = 4, random.IntN(200)
			if destination == grouped || (destination == events && varied) {
				c.group = fmt.Sprint("group-", random.IntN(5*batch))
			}
			if varied || destination == events {
				c.priority, c.marked, c.endsInY = random.IntN(9), random.IntN(4) == 0, random.IntN(3) == 0
			}
			if varied && destination != events && random.IntN(10) == 0 {
				c.delay = between(random, 0, time.Second)
			}
			if random.IntN(2000) == 0 {
				c.size = 100_000
			}
			d.add(destination, c)
		}
		if random.IntN(50) == 0 {
			d.add(destination, content{priority: 10})
			d.refusals = []core.Code{core.Invalid}
		}
		w.submit(d, destination+"/send", d.keyed || common.dedup, g)

		// A sender that outran the consumers would never meet one that waits.
		wait = time.Duration(n)*time.Second/time.Duration(rate) - time.Since(d.call.began)
		if w.backlog(destination) > 20*rate {
			wait += time.Second
		}
	}
}

// supply sends up to rate messages a second through any gateway, as long as the consumers keep up.
func (w *workload) supply(destination string, rate int, choose func(*rand.Rand) content) {
	random := w.newRandom()
	w.senders.Go(func() {
		for n := 0; w.rest(time.Duration(w.leisure*n)*time.Second/time.Duration(rate)) && !w.finishing.Load(); {
			if n = 1 + random.IntN(10); w.backlog(destination) > 50+3*rate {
				continue
			}
			d := w.newDraft()
			d.keyed = true
			for range n {
				d.add(destination, choose(random))
			}
			w.submit(d, destination+"/send", true, pick(random, w.gateways))
		}
	})
}

func (w *workload) backlog(destination string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.waiting[destination]
}
