package faults

import (
	"slices"
	"time"
)

// These rules judge the watched sources, whose messages have no group or delay.
//
// A claim skips the messages that another claim has locked, and that other claim may
// commit later or roll back. The rules allow for this in three ways:
//
//   - A message counts as handed out from its first lease in the database, even if
//     the response was lost.
//   - Each other receive that was under way may have held as many messages as it asked for.
//   - A claim whose connection broke can outlive its receive, so a message near a
//     break is not judged.

const (
	// readyAfter is how long after its confirmation every receive must find a message.
	readyAfter = 100 * time.Millisecond
	// breakMargin covers a statement that runs on after its connection broke, and a
	// break that the proxy is slow to notice.
	breakMargin = time.Second
	// abandonedFor is the longest that an abandoned transaction keeps its locks.
	abandonedFor = 15 * time.Second
)

// precedes reports whether a must be handed out before b.
func precedes(a, b *message) bool { return a.priority == b.priority && sentBefore(a, b) }

func sentBefore(a, b *message) bool {
	if a.call == b.call {
		return a.key < b.key
	}
	return a.call.outcome == confirmed && a.call.ended.Before(b.call.began)
}

func (c *checker) messagesGoOutInOrder(report report) {
	c.eachReceive(func(r *receiveCall, sent, waiting []*message) {
		var got []*message
		for _, l := range r.leases {
			if m := c.message(l.key); m != nil && l.count == 1 {
				if i := slices.IndexFunc(got, func(before *message) bool { return precedes(m, before) }); i >= 0 {
					report("%s gave message %d before %d in one response", r.source.path, got[i].key, m.key)
				}
				got = append(got, m)
			}
		}
		if len(got) == 0 {
			return
		}
		earlier := func(a *message) bool {
			return r.choice.takes(a) && slices.ContainsFunc(got, func(b *message) bool { return precedes(a, b) })
		}
		if c.canJudge(r, sent, earlier) {
			c.judged[judgedForOrder]++
		}
		if passed := c.passedOver(r, waiting, earlier); passed != nil {
			report("%s gave message %d through gateway %d at %s, ahead of %d earlier ones such as %d, confirmed at %s",
				r.source.path, got[len(got)-1].key, r.gateway, clock(r.ended), len(passed), passed[0].key, clock(passed[0].call.ended))
		}
	})
}

// higherPrioritiesGoFirst counts a receive as judged if the order of sends alone would have given another response.
func (c *checker) higherPrioritiesGoFirst(report report) {
	c.eachReceive(func(r *receiveCall, _, waiting []*message) {
		offered := func(m *message) bool { return r.choice.takes(m) && r.mustSee(m) }
		var lowest *message
		judged := false
		for _, l := range r.leases {
			m := c.message(l.key)
			if m == nil {
				continue
			}
			if lowest == nil || m.priority < lowest.priority {
				lowest = m
			}
			if m.priority > lowest.priority && offered(m) {
				report("%s gave message %d before %d, of a higher priority, in one response", r.source.path, lowest.key, m.key)
			}
			judged = judged || (!c.nearBreak(m, r) && offered(m) &&
				slices.ContainsFunc(waiting, func(other *message) bool { return offered(other) && other.priority < m.priority && other.key < m.key }))
		}
		if judged {
			c.judged[judgedForPriority]++
		}
		if lowest == nil {
			return
		}
		if passed := c.passedOver(r, waiting, func(m *message) bool { return offered(m) && m.priority > lowest.priority }); passed != nil {
			report("%s gave message %d through gateway %d at %s, ahead of %d of a higher priority such as %d, confirmed at %s",
				r.source.path, lowest.key, r.gateway, clock(r.ended), len(passed), passed[0].key, clock(passed[0].call.ended))
		}
	})
}

// mustSee reports whether a message was confirmed before the claim that r's messages came from.
func (r *receiveCall) mustSee(m *message) bool {
	return m.call.outcome == confirmed && m.call.ended.Before(r.began)
}

func (c *checker) noMessageIsLeftWaiting(report report) {
	c.eachReceive(func(r *receiveCall, sent, waiting []*message) {
		if len(r.leases) > 0 {
			return
		}
		ready := func(m *message) bool { return r.choice.takes(m) && m.call.ended.Add(readyAfter).Before(r.began) }
		if c.canJudge(r, sent, ready) {
			c.judged[judgedForWaiting]++
			if r.choice != nil {
				c.judged[judgedForChoice]++
			}
		}
		if passed := c.passedOver(r, waiting, ready); passed != nil {
			report("%s gave nothing through gateway %d from %s to %s, while %d messages were ready, such as %d, confirmed at %s",
				r.source.path, r.gateway, clock(r.began), clock(r.ended), len(passed), passed[0].key, clock(passed[0].call.ended))
		}
	})
}

// eachReceive calls f for each confirmed receive. sent holds the source's confirmed
// messages whose send began before the receive ended, oldest first. waiting holds
// those of them that had never been handed out by then.
func (c *checker) eachReceive(f func(r *receiveCall, sent, waiting []*message)) {
	receives := slices.SortedFunc(slices.Values(c.receives), func(a, b *receiveCall) int { return a.ended.Compare(b.ended) })
	for _, s := range c.sources {
		if !s.watched() {
			continue
		}
		messages := c.confirmedFor(s)
		var waiting []*message
		sent := 0
		for _, r := range receives {
			if r.source != s || r.outcome != confirmed {
				continue
			}
			for ; sent < len(messages) && messages[sent].call.began.Before(r.ended); sent++ {
				waiting = append(waiting, messages[sent])
			}
			waiting = slices.DeleteFunc(waiting, func(m *message) bool { return c.handedOutBy(delivery{m.key, s.path}, r.ended) })
			f(r, messages[:sent], waiting)
		}
	}
}

func (c *checker) handedOutBy(d delivery, t time.Time) bool {
	e, leases := c.endOf(d), c.leasesOf(d)
	return (e.count > 0 && !e.first.After(t)) || (len(leases) > 0 && !leases[0].from.After(t))
}

// passedOver returns the waiting messages that r should have taken, or nil if other
// claims may have held them all.
func (c *checker) passedOver(r *receiveCall, waiting []*message, due func(*message) bool) []*message {
	passed := slices.DeleteFunc(slices.Clone(waiting), func(m *message) bool { return !due(m) || c.nearBreak(m, r) })
	if len(passed) == 0 {
		return nil
	}
	held := 0
	for other := range c.receivesAt.overlapping(r.span) {
		if other != r && other.source == r.source && slices.ContainsFunc(passed, other.choice.takes) {
			held += other.max
		}
	}
	if len(passed) <= held {
		return nil
	}
	return passed
}

// canJudge reports whether the newest message that was due would have counted against
// r, had it still been waiting.
func (c *checker) canJudge(r *receiveCall, sent []*message, due func(*message) bool) bool {
	for _, m := range slices.Backward(sent) {
		if due(m) {
			return !c.nearBreak(m, r)
		}
	}
	return false
}

// nearBreak reports whether a claim that lost its connection may have held m during r.
func (c *checker) nearBreak(m *message, r *receiveCall) bool {
	near := span{m.call.began, r.ended}.widened(breakMargin)
	if earliest := r.began.Add(-abandonedFor); near.began.Before(earliest) {
		near.began = earliest
	}
	return c.breaksAt.touches(near)
}
