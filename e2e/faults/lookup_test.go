package faults

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// What some rules count, since they cannot judge everything of its kind.
const (
	judgedForOrder       = "receives judged for order"
	judgedForPriority    = "receives judged for priority"
	judgedForWaiting     = "empty receives judged"
	judgedForChoice      = "empty receives judged with a selector or a filter"
	judgedForAck         = "pushes judged for their ack"
	judgedForConcurrency = "pushes judged for concurrency"
	judgedMoves          = "moves judged"
)

// checker is a history, with what several rules look up.
type checker struct {
	*history
	sourcesOf    map[string][]*source // by destination
	byDelivery   []*lease             // and then in the order in which the database granted them
	transactions map[*lease][]*call
	alive        map[*connection]time.Time // see aliveUntil
	breaksAt     timeline[span]
	receivesAt   timeline[*receiveCall]

	judged                     map[string]int
	takenFrom                  []*connection // those from which another took over an exclusive source
	excusedEnds, excusedPushes int
}

func newChecker(h *history) *checker {
	c := &checker{
		history: h, sourcesOf: map[string][]*source{}, byDelivery: slices.Clone(h.leases),
		transactions: map[*lease][]*call{}, alive: map[*connection]time.Time{}, judged: map[string]int{},
		breaksAt: newTimeline(h.breaks, span.when), receivesAt: newTimeline(h.receives, (*receiveCall).when),
	}
	for _, name := range []string{judgedForOrder, judgedForPriority, judgedForWaiting, judgedForChoice, judgedForAck, judgedForConcurrency, judgedMoves} {
		c.judged[name] = 0
	}
	for _, s := range h.sources {
		c.sourcesOf[s.destination] = append(c.sourcesOf[s.destination], s)
	}
	for _, k := range h.connections {
		c.alive[k] = h.aliveUntil(k)
	}
	slices.SortFunc(c.byDelivery, func(a, b *lease) int {
		if order := a.compareTo(b.delivery()); order != 0 {
			return order
		}
		return a.from.Compare(b.from)
	})
	for _, call := range h.calls {
		for _, l := range call.acks {
			c.transactions[l] = append(c.transactions[l], call)
		}
	}
	return c
}

// check returns the violations of each rule that has any.
func (c *checker) check() map[string][]string {
	violations := map[string][]string{}
	for name, rule := range rules {
		rule(c, func(format string, args ...any) {
			violations[name] = append(violations[name], fmt.Sprintf(format, args...))
		})
	}
	return violations
}

func (l *lease) compareTo(d delivery) int {
	if l.key != d.key {
		return cmp.Compare(l.key, d.key)
	}
	return cmp.Compare(l.source.path, d.source)
}

// leasesOf returns a delivery's leases, in the order in which the database granted them.
func (c *checker) leasesOf(d delivery) []*lease {
	i, _ := slices.BinarySearchFunc(c.byDelivery, d, (*lease).compareTo)
	return leading(c.byDelivery[i:], d)
}

// eachLeased yields each delivery that went out, with its leasesOf.
func (c *checker) eachLeased(yield func(delivery, []*lease) bool) {
	for rest := c.byDelivery; len(rest) > 0; {
		leases := leading(rest, rest[0].delivery())
		if !yield(rest[0].delivery(), leases) {
			return
		}
		rest = rest[len(leases):]
	}
}

// leading returns the leases at the start that are of d.
func leading(leases []*lease, d delivery) []*lease {
	if i := slices.IndexFunc(leases, func(l *lease) bool { return l.delivery() != d }); i >= 0 {
		return leases[:i]
	}
	return leases
}

// message returns nil for a key that nobody sent.
func (h *history) message(key int) *message {
	if key < 0 || key >= len(h.messages) {
		return nil
	}
	return h.messages[key]
}

// confirmedFor returns the confirmed messages that a source wants, by when their calls began.
func (h *history) confirmedFor(s *source) []*message {
	messages := those(h.messages, func(m *message) bool { return s.wants(m) && m.call.outcome == confirmed })
	slices.SortStableFunc(messages, func(a, b *message) int { return a.call.began.Compare(b.call.began) })
	return messages
}

// isDue reports whether a message, if it was stored, must have a delivery on a source.
func (h *history) isDue(m *message, s *source) bool {
	return s.stores(m) && (s.path != moved || h.endOf(delivery{m.key, staged}).state == "forwarded")
}

// ackOf returns the most that the client knows of acking a lease, in any way.
func (c *checker) ackOf(l *lease) outcome {
	most := l.ack
	for _, call := range c.transactions[l] {
		most = max(most, call.outcome)
	}
	return most
}

func those[T any](all []T, keep func(T) bool) (kept []T) {
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
