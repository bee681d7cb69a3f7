package faults

import (
	"slices"
	"time"
)

// These rules judge connections, and the sources whose consumers use them. They compare
// the times of events with each other and with deadlines that the gateways gave, so a slow
// machine can make them judge less, but not fail.

// never is later than anything in a history.
var never = time.Unix(1<<40, 0)

// earliest ignores the times of things that did not happen.
func earliest(times ...time.Time) time.Time {
	first := never
	for _, t := range times {
		if !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}

// aliveUntil is the earliest that a connection may have ended. Heartbeats are not flushed,
// so one that a crash or a failover may have undone shows only that it was alive then.
func (h *history) aliveUntil(k *connection) (until time.Time) {
	outages := slices.Concat(h.crashes, h.failovers)
	for _, b := range k.beats {
		promised := span{b.began, b.began.Add(k.timeout)}
		if slices.ContainsFunc(outages, promised.overlaps) {
			promised.ended = b.began
		}
		if b.outcome == confirmed && promised.ended.After(until) {
			until = promised.ended
		}
	}
	return earliest(until, k.closed)
}

// heldUntil is the earliest that a lease may have ended without an ack.
func (c *checker) heldUntil(l *lease) time.Time {
	until := earliest(l.until, l.nackedAt)
	if k := l.connection; k != nil {
		until = earliest(until, c.alive[k], k.detached)
	}
	if l.source.followed {
		for _, leader := range l.leaders {
			until = earliest(until, leader.until, leader.nackedAt)
		}
	}
	return until
}

// connectionsLast has one excuse for a connection that ended while its client wanted it: the
// client left some gateway untried for two thirds of the timeout, as on a machine that stalls.
// No fault is an excuse. A gateway that can end a connection can also take its heartbeat,
// since nothing here comes between a client and a gateway that runs.
func (c *checker) connectionsLast(report report) {
	for _, k := range c.connections {
		switch {
		case k.lost.IsZero():
		case k.lost.Before(c.alive[k]):
			report("connection %s had ended at %s, and was good until %s", k.id, clock(k.lost), clock(c.alive[k]))
		case c.longestUntried(k) < k.timeout*2/3:
			report("connection %s had ended at %s, though its client had kept trying every gateway since %s",
				k.id, clock(k.lost), clock(k.lastConfirmed().began))
		default:
			c.excusedEnds++
		}
	}
}

// longestUntried is the longest that a gateway got no heartbeat of a lost connection, after its last confirmed one.
func (h *history) longestUntried(k *connection) (longest time.Duration) {
	for gateway := range h.gateways {
		tried := k.lastConfirmed().began
		for _, b := range k.beats {
			if b.gateway == gateway && b.began.After(tried) && b.began.Before(k.lost) {
				longest, tried = max(longest, b.began.Sub(tried)), b.began
			}
		}
		longest = max(longest, k.lost.Sub(tried))
	}
	return longest
}

func (c *checker) oneOwnerOfAClientID(report report) {
	owners := slices.DeleteFunc(slices.Clone(c.connections), func(k *connection) bool { return k.clientID == "" })
	ownersAt := newTimeline(owners, func(k *connection) span { return span{k.named, c.alive[k]} })
	for _, a := range owners {
		for b := range ownersAt.overlapping(span{a.named, a.named}) {
			if a != b && a.clientID == b.clientID && a.named.Before(c.alive[b]) && b.named.Before(c.alive[a]) {
				report("%q was given to connection %s by %s and to %s by %s, and both were alive", a.clientID, b.id, clock(b.named), a.id, clock(a.named))
			}
		}
	}
}

// oneHolderOfAnExclusiveSource takes the end of each lease from the database.
func (c *checker) oneHolderOfAnExclusiveSource(report report) {
	for _, s := range c.sources {
		if !s.exclusive {
			continue
		}
		var holder *connection
		var leasedUntil time.Time // of the holder's leases, the one that ended last
		for _, l := range c.leasesOn(s) {
			if holder != nil && holder != l.connection {
				if l.from.Before(leasedUntil) {
					report("connection %s had %v on %s, while %s held one until %s", l.connection.id, l, s.path, holder.id, clock(leasedUntil))
				}
				if l.from.Before(earliest(c.alive[holder], holder.detached)) {
					report("connection %s had %v on %s, while %s was alive and attached", l.connection.id, l, s.path, holder.id)
				}
				c.takenFrom, leasedUntil = append(c.takenFrom, holder), time.Time{}
			}
			holder = l.connection
			if ended := earliest(l.until, c.failures[attempt{l.delivery(), l.count}], c.finishedAt(l.delivery())); ended.After(leasedUntil) {
				leasedUntil = ended
			}
		}
	}
}

func (c *checker) takeoversKeepOrder(report report) {
	c.eachPassedOver(func(s *source) bool { return s.exclusive }, func(l *lease, passed *message) {
		report("%s gave message %d under %v, ahead of %d, which had %v", l.source.path, l.key, l, passed.key, c.leasesOf(delivery{passed.key, l.source.path}))
	})
}

func (c *checker) followersKeepOrder(report report) {
	c.eachPassedOver(func(s *source) bool { return s.followed }, func(l *lease, passed *message) {
		report("in %s of %s, message %d had %v, while %d was neither finished nor with that consumer", passed.group, l.source.path, l.key, l, passed.key)
	})
}

// eachPassedOver calls f for each lease that went ahead of an earlier message of its group, or of
// its source if it has no group: one that was not finished, and that the consumer did not have in hand.
func (c *checker) eachPassedOver(judged func(*source) bool, f func(l *lease, passed *message)) {
	type entry struct {
		*message
		finished time.Time
	}
	for _, s := range c.sources {
		if !judged(s) {
			continue
		}
		var unsent, unfinished []entry
		for _, m := range c.messages {
			if d := (delivery{m.key, s.path}); s.wants(m) && c.endOf(d).state != "" {
				unsent = append(unsent, entry{m, c.finishedAt(d)})
			}
		}
		slices.SortStableFunc(unsent, func(a, b entry) int { return a.call.began.Compare(b.call.began) })
		for _, l := range c.leasesOn(s) {
			for ; len(unsent) > 0 && unsent[0].call.began.Before(l.from); unsent = unsent[1:] {
				unfinished = append(unfinished, unsent[0])
			}
			unfinished = slices.DeleteFunc(unfinished, func(e entry) bool { return !e.finished.After(l.from) })
			m := c.message(l.key)
			for _, e := range unfinished {
				if m != nil && e.group == m.group && precedes(e.message, m) && !c.leads(e.message, l) {
					f(l, e.message)
				}
			}
		}
	}
}

// leads reports whether the consumer that got l had m in hand, and nobody had been given m since.
func (c *checker) leads(m *message, l *lease) bool {
	i := slices.IndexFunc(l.leaders, func(leader *lease) bool { return leader.key == m.key })
	return i >= 0 && !slices.ContainsFunc(c.leasesOf(l.leaders[i].delivery()), func(other *lease) bool {
		return other.from.After(l.leaders[i].from) && other.from.Before(l.from)
	})
}

// finishedAt is when a delivery died or was acked. A late ack can come after its death.
func (c *checker) finishedAt(d delivery) time.Time {
	e, finished := c.endOf(d), never
	if e.state == "acked" {
		finished = e.last
	}
	if e.state == "dead" || e.count >= maxDeliveries {
		finished = earliest(finished, c.failures[attempt{d, e.count}])
	}
	return finished
}

// leasesOn returns a source's leases, in the order in which the database granted them.
func (h *history) leasesOn(s *source) []*lease {
	leases := those(h.leases, func(l *lease) bool { return l.source == s })
	slices.SortStableFunc(leases, func(a, b *lease) int { return a.from.Compare(b.from) })
	return leases
}
