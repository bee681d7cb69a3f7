package faults

import (
	"fmt"
	"slices"
	"time"
)

// serveWithin is how soon the other gateways must serve every source while one is stopped.
const serveWithin = 10 * time.Second

type report func(format string, args ...any)

var rules = map[string]func(*checker, report){
	"nothing is lost":                        (*checker).nothingIsLost,
	"an ack is final":                        (*checker).ackIsFinal,
	"the others serve":                       (*checker).othersServe,
	"nothing is refused or invented":         (*checker).nothingIsInvented,
	"one lease at a time":                    (*checker).oneLeaseAtATime,
	"all or nothing":                         (*checker).allOrNothing,
	"groups keep their order":                (*checker).groupsKeepOrder,
	"messages go out in order":               (*checker).messagesGoOutInOrder,
	"no message is left waiting":             (*checker).noMessageIsLeftWaiting,
	"live streams are whole":                 (*checker).liveStreamsAreWhole,
	"followers keep their order":             (*checker).followersKeepOrder,
	"one holder of an exclusive source":      (*checker).oneHolderOfAnExclusiveSource,
	"a takeover keeps the order":             (*checker).takeoversKeepOrder,
	"one owner of a client ID":               (*checker).oneOwnerOfAClientID,
	"connections last":                       (*checker).connectionsLast,
	"higher priorities go first":             (*checker).higherPrioritiesGoFirst,
	"no message is early":                    (*checker).noMessageIsEarly,
	"selectors and filters hold":             (*checker).selectorsAndFiltersHold,
	"a moved message is in one place":        (*checker).movedMessageIsInOnePlace,
	"a confirmed move is done":               (*checker).confirmedMoveIsDone,
	"a 2xx acks a push":                      (*checker).successAcksAPush,
	"a push has one webhook-id":              (*checker).pushHasOneWebhookID,
	"a push keeps its concurrency":           (*checker).pushKeepsItsConcurrency,
	"SQL commits with the application":       (*checker).sqlCommitsWithTheApplication,
	"an open transaction keeps its messages": (*checker).openTransactionKeepsItsMessages,
	"answers are of the API":                 (*checker).answersAreOfTheAPI,
}

func (c *checker) nothingIsLost(report report) {
	for _, m := range c.messages {
		if m.call.outcome != confirmed || m.nonPersistent {
			continue
		}
		for _, s := range c.sourcesOf[m.destination] {
			if !c.isDue(m, s) {
				continue
			}
			d := delivery{m.key, s.path}
			switch state := c.endOf(d).state; {
			case state == "dead", state == "filtered" && !s.wants(m), state == "forwarded" && s.path == staged:
			case state != "acked":
				report("%v was confirmed as %s at %s, and its state is %q", d, m.id, clock(m.call.ended), state)
			case s.ackMode != "at_most_once" && !slices.ContainsFunc(c.leasesOf(d), func(l *lease) bool { return c.ackOf(l) >= unknown }):
				report("%v is acked, but no client acked it", d)
			}
		}
	}
}

// ackIsFinal goes by the database's counts and times, since a gateway that was
// stopped may write out an earlier lease long after the ack.
func (c *checker) ackIsFinal(report report) {
	for d, leases := range c.eachLeased {
		for _, acked := range leases {
			if c.ackOf(acked) != confirmed {
				continue
			}
			for _, l := range leases {
				if l.count > acked.count || l.from.After(acked.from) {
					report("%v was acked under %v, and then had %v", d, acked, l)
				}
			}
			if e := c.endOf(d); e.state != "acked" || e.count != acked.count {
				report("%v was acked under %v, and ended %q at count %d", d, acked, e.state, e.count)
			}
		}
	}
}

// othersServe asks for a message that was sent after the stop began.
func (c *checker) othersServe(report report) {
	served := make([]map[string]bool, len(c.stops))
	for i := range served {
		served[i] = map[string]bool{}
	}
	c.eachSighting(func(s *source, seen sighting) {
		m := c.message(seen.key)
		// Stops come one after another, so only the first that had not ended can be under way.
		i, _ := slices.BinarySearchFunc(c.stops, seen.at, func(stop stop, at time.Time) int { return stop.ended.Compare(at) })
		if m == nil || i == len(c.stops) {
			return
		}
		if stop := c.stops[i]; seen.gateway != stop.gateway && m.call.began.After(stop.began) && seen.at.Sub(stop.began) <= serveWithin {
			served[i][s.path] = true
		}
	})
	sources := slices.DeleteFunc(slices.Clone(c.sources), (*source).roaming)
	for _, l := range c.listeners {
		sources = append(sources, l.source)
	}
	for i, stop := range c.stops {
		for _, s := range sources {
			if !served[i][s.path] {
				report("%s was not served while gateway %d was stopped, from %s to %s", s.path, stop.gateway, clock(stop.began), clock(stop.ended))
			}
		}
	}
}

func (h *history) eachSighting(f func(*source, sighting)) {
	for _, l := range h.leases {
		f(l.source, l.sighting)
	}
	for _, l := range h.listeners {
		for _, stretch := range l.stretches {
			for _, seen := range stretch.sightings {
				f(l.source, seen)
			}
		}
	}
}

func (c *checker) nothingIsInvented(report report) {
	c.eachSighting(func(s *source, seen sighting) {
		stored := c.stored
		if s.path == moved {
			stored = c.copies
		}
		switch m := c.message(seen.key); {
		case m == nil:
			report("%s gave %s, which nobody sent", s.path, seen.id)
		case m.call.outcome == refused:
			report("%s gave message %d, whose send was refused", s.path, m.key)
		case m.destination != s.destination:
			report("%s gave message %d, which was not for it", s.path, m.key)
		case seen.digest != m.digest:
			report("%s gave message %d with other content than was sent", s.path, m.key)
		// A live listener may see a commit that a failover undoes before it is confirmed. The retry has a new id.
		case (s.ackMode != "" || !c.spansFailover(m.call)) && !slices.Contains(stored[m.key], seen.id):
			report("%s gave message %d as %s, and it is stored as %v", s.path, m.key, seen.id, stored[m.key])
		}
	})
	for key, ids := range c.stored {
		switch m := c.message(key); {
		case m == nil:
			report("%v is stored, and nobody sent it", ids)
		case m.call.outcome == refused:
			report("message %d is stored, and its send was refused at %s", key, clock(m.call.ended))
		case len(ids) > 1 || (m.call.outcome == confirmed && ids[0] != m.id):
			report("message %d was confirmed as %s, and is stored as %v", key, m.id, ids)
		}
	}
}

// spansFailover allows for a commit that comes after its client has lost touch.
func (c *checker) spansFailover(call *call) bool {
	during := call.span
	if call.outcome == unknown {
		during.ended = during.ended.Add(abandonedFor)
	}
	return slices.ContainsFunc(c.failovers, during.overlaps)
}

// noMessageIsEarly also judges moved messages, which keep their due times.
func (c *checker) noMessageIsEarly(report report) {
	judge := func(d delivery, at time.Time) {
		if m := c.message(d.key); m != nil && m.delay > 0 && at.Before(m.call.began.Add(m.delay)) {
			report("%v went out at %s, and was not due until %s", d, clock(at), clock(m.call.began.Add(m.delay)))
		}
	}
	c.eachSighting(func(s *source, seen sighting) { judge(delivery{seen.key, s.path}, seen.at) })
	for d, e := range c.ends {
		if e.count > 0 {
			judge(d, e.first)
		}
	}
}

// selectorsAndFiltersHold judges what they refuse. What they take is covered by nothingIsLost,
// liveStreamsAreWhole and the rules for watched sources.
func (c *checker) selectorsAndFiltersHold(report report) {
	c.eachSighting(func(s *source, seen sighting) {
		if m := c.message(seen.key); m != nil && !s.choice.takes(m) {
			report("%s gave message %d, in spite of its %v", s.path, m.key, s.choice)
		}
	})
	for _, l := range c.leases {
		if m := c.message(l.key); m != nil && !l.choice.takes(m) {
			report("%s gave message %d to a consumer with %v", l.source.path, m.key, l.choice)
		}
	}
	for _, s := range those(c.sources, func(s *source) bool { return s.choice != nil }) {
		for _, m := range those(c.messages, func(m *message) bool { return m.destination == s.destination }) {
			switch state := c.endOf(delivery{m.key, s.path}).state; {
			case state != "" && !s.stores(m):
				report("%s stored message %d, in spite of its %v", s.path, m.key, s.choice)
			case state == "filtered" && s.wants(m):
				report("%s ended message %d as filtered, and its %v takes it", s.path, m.key, s.choice)
			}
		}
	}
}

func (c *checker) oneLeaseAtATime(report report) {
	for d, leases := range c.eachLeased {
		for i, next := range leases[1:] {
			l := leases[i]
			switch released := l.released || slices.ContainsFunc(l.leaders, func(leader *lease) bool { return leader.released }); {
			case l.source.ackMode == "at_most_once":
				report("%v went out twice, though at most once", d)
			case next.from.Before(c.heldUntil(l)):
				report("%v had %v during %v", d, next, l)
			case next.count < l.count || (next.count == l.count && !released):
				report("%v had %v after %v, and the count did not rise", d, next, l)
			}
		}
	}
}

func (c *checker) allOrNothing(report report) {
	committed := map[delivery]int{} // transactions that acked it
	for _, call := range c.calls {
		found, missing := 0, 0
		for _, m := range call.messages {
			for _, s := range c.sourcesOf[m.destination] {
				if c.ends[delivery{m.key, s.path}] != nil {
					found++
				} else if c.isDue(m, s) {
					missing++
				}
			}
		}
		if found == 0 {
			continue
		}
		if missing > 0 {
			report("the call that sent message %d has %d deliveries and lacks %d", call.messages[0].key, found, missing)
		}
		for _, l := range call.acks {
			committed[l.delivery()]++
			if e := c.endOf(l.delivery()); e.state != "acked" || e.count != l.count {
				report("the transaction that sent message %d did not ack %v", call.messages[0].key, l.delivery())
			}
		}
	}
	for d, leases := range c.eachLeased {
		if leases[0].source.transacted && c.endOf(d).state == "acked" && committed[d] != 1 {
			report("%v is acked, and the messages of %d transactions went with it", d, committed[d])
		}
	}
}

func (c *checker) groupsKeepOrder(report report) {
	type turn struct {
		*message
		end
	}
	groups := map[[2]string][]turn{}
	for d, e := range c.ends {
		// A move may leave a locked message behind, so confirmedMoveIsDone judges the order of what it moved.
		if m := c.message(d.key); m != nil && m.group != "" && e.count > 0 && d.source != moved {
			e := *e
			if leases := c.leasesOf(d); len(leases) > 0 && !leases[0].from.IsZero() && leases[0].from.Before(e.first) {
				e.first = leases[0].from // the database forgets a lease that was released
			}
			name := [2]string{d.source, m.group}
			groups[name] = append(groups[name], turn{m, e})
		}
	}
	for name, turns := range groups {
		if slices.ContainsFunc(c.sources, func(s *source) bool { return s.followed && s.path == name[0] }) {
			continue // followersKeepOrder judges it
		}
		slices.SortFunc(turns, func(a, b turn) int { return a.first.Compare(b.first) })
		latest := turns[0] // of those so far, the one whose send began last
		lastOf := map[*call]int{latest.call: latest.key}
		for i, next := range turns[1:] {
			if next.first.Before(turns[i].last) {
				report("in %v, message %d went out before %d was finished", name, next.key, turns[i].key)
			}
			if next.call.outcome == confirmed && next.call.ended.Before(latest.call.began) {
				report("in %v, message %d went out before %d, which was confirmed before it was sent", name, latest.key, next.key)
			}
			if lastOf[next.call] > next.key {
				report("in %v, message %d went out before %d of the same call", name, lastOf[next.call], next.key)
			}
			if lastOf[next.call] = next.key; next.call.began.After(latest.call.began) {
				latest = next
			}
		}
	}
}

func (c *checker) liveStreamsAreWhole(report report) {
	for n, l := range c.listeners {
		var reached time.Time // when the newest message that it has seen was sent
		sent := c.confirmedFor(l.source)
		for i, stretch := range l.stretches {
			if i > 0 && !slices.ContainsFunc(c.failovers, func(f span) bool { return f.began.Before(stretch.began) && reached.Before(f.ended) }) {
				report("listener %d was told of a gap at %s, with no failover to cause it", n, clock(stretch.began))
			}
			seen := map[int]bool{}
			for _, s := range stretch.sightings {
				if seen[s.key] {
					report("listener %d got message %d again at %s", n, s.key, clock(s.at))
				}
				seen[s.key] = true
				if m := c.message(s.key); m != nil && m.call.began.After(reached) {
					reached = m.call.began
				}
			}
			// A gap excuses only what had not been confirmed when the last message before it was sent.
			for len(sent) > 0 && !sent[0].call.began.After(stretch.began) {
				sent = sent[1:]
			}
			last := i == len(l.stretches)-1
			for _, m := range sent {
				if !last && m.call.began.After(reached) {
					break
				}
				if !seen[m.key] && (last || m.call.ended.Before(reached)) {
					report("listener %d missed message %d, confirmed at %s", n, m.key, clock(m.call.ended))
				}
			}
		}
	}
}

func (c *checker) answersAreOfTheAPI(report report) {
	for _, surprise := range c.surprises {
		report("%s", surprise)
	}
}

func (l *lease) String() string {
	return fmt.Sprintf("lease %d from %s through gateway %d", l.count, clock(l.from), l.gateway)
}

func clock(t time.Time) string { return t.Local().Format("15:04:05.000") }
