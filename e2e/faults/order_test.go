package faults

import (
	"slices"
	"time"
)

// These two rules judge the watched sources, whose messages have no group or delay.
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
func precedes(a, b *message) bool {
	if a.call == b.call {
		return a.priority == b.priority && a.key < b.key
	}
	return a.priority == b.priority && a.call.outcome == confirmed && a.call.ended.Before(b.call.began)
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
			return slices.ContainsFunc(got, func(b *message) bool { return precedes(a, b) })
		}
		if c.canJudge(r, sent, earlier) {
			c.judgedForOrder++
		}
		if passed := c.passedOver(r, waiting, earlier); passed != nil {
			report("%s gave message %d through gateway %d at %s, ahead of %d earlier ones such as %d, confirmed at %s",
				r.source.path, got[len(got)-1].key, r.gateway, clock(r.ended), len(passed), passed[0].key, clock(passed[0].call.ended))
		}
	})
}

func (c *checker) noMessageIsLeftWaiting(report report) {
	c.eachReceive(func(r *receiveCall, sent, waiting []*message) {
		if len(r.leases) > 0 {
			return
		}
		ready := func(m *message) bool { return m.call.ended.Add(readyAfter).Before(r.began) }
		if c.canJudge(r, sent, ready) {
			c.judgedForWaiting++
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
		messages := slices.DeleteFunc(slices.Clone(c.messages), func(m *message) bool { return !s.wants(m) || m.call.outcome != confirmed })
		slices.SortStableFunc(messages, func(a, b *message) int { return a.call.began.Compare(b.call.began) })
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
	e, leases := c.ends[d], c.leasesOf[d]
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
	for _, other := range c.receives {
		if other != r && other.source == r.source && other.overlaps(r.span) {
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
	near := span{m.call.began.Add(-breakMargin), r.ended.Add(breakMargin)}
	if earliest := r.began.Add(-abandonedFor); near.began.Before(earliest) {
		near.began = earliest
	}
	return slices.ContainsFunc(c.breaks, near.overlaps)
}

func (s span) overlaps(other span) bool {
	return !s.began.After(other.ended) && !other.began.After(s.ended)
}
