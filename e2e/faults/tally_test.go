package faults

import (
	"maps"
	"net/http"
	"testing"
)

// tally counts what the rules had to judge, and fails a run that gave one nothing.
func tally(t *testing.T, checked *checker) map[string]int {
	h := checked.history
	counts := maps.Clone(checked.judged)
	count := func(name string, holds bool) {
		n := 0
		if holds {
			n = 1
		}
		counts[name] += n
	}
	for _, c := range h.calls {
		count("calls refused", c.outcome == refused)
		count("calls with an unknown outcome", c.outcome == unknown)
		count("SDK sends", c.messages[0].destination == merged)
		count("bulk sends confirmed", c.outcome == confirmed && len(c.messages) > 1 && c.messages[0].destination == bulk)
		count("transactions confirmed", c.outcome == confirmed && len(c.acks) > 0 && c.application == nil)
		inSQL := c.application != nil
		count("SQL transactions confirmed", inSQL && c.outcome == confirmed && len(c.acks) > 0)
		count("SQL transactions confirmed that only sent", inSQL && c.outcome == confirmed && len(c.acks) == 0)
		count("SQL transactions rolled back", inSQL && c.outcome == refused)
		count("SQL transactions with an unknown outcome", inSQL && c.outcome == unknown)
		count("SQL transactions that outlasted a lease", inSQL && len(c.acks) > 0 && c.application.locked.ended.After(c.acks[0].until))
	}
	for _, p := range h.pushes {
		count("pushes that got a 2xx", p.succeeded())
		count("pushes that got a 429", p.status == http.StatusTooManyRequests)
		count("pushes repeated", p.lease.count > 1)
	}
	for _, l := range h.leases {
		m := h.message(l.key)
		count("deliveries after a delay", m != nil && m.delay > 0)
		count("deliveries by a consumer's selector", l.choice != nil && l.choice.selector != "")
		count("deliveries by a consumer's filter", l.choice != nil && l.choice.filter != "")
		count("deliveries by a subscription's selector", l.source.choice != nil && l.source.choice.selector != "")
		count("deliveries by a subscription's filter", l.source.choice != nil && l.source.choice.filter != "")
		count("deliveries", true)
		count("deliveries repeated", l.count > 1)
		count("acks confirmed", l.ack == confirmed)
		count("followers", l.source.followed && len(l.leaders) > 0)
		count("followers repeated", l.source.followed && len(l.leaders) > 0 && l.count > 1)
	}
	for _, k := range h.connections {
		count("connections", true)
		count("connections that got the client ID", k.clientID != "")
		for _, b := range k.beats {
			count("heartbeats that failed", b.outcome != confirmed)
		}
	}
	counts["takeovers"] = len(checked.takenFrom)
	for _, k := range checked.takenFrom {
		count("takeovers after a close", !k.closed.IsZero() && k.detached.IsZero())
		count("takeovers after a detach", !k.detached.IsZero())
		count("takeovers after a timeout", k.closed.IsZero())
	}
	for d, e := range h.ends {
		m := h.message(d.key)
		count("ended acked", e.state == "acked")
		count("ended acked in a group", e.state == "acked" && m != nil && m.group != "")
		count("ended dead", e.state == "dead")
		count("ended filtered", e.state == "filtered")
		count("ended moved", e.state == "forwarded")
		count("ended moved before they were due", e.state == "forwarded" && m != nil && m.delay > 0 && e.last.Before(m.call.began.Add(m.delay)))
	}
	for _, l := range h.listeners {
		for i, stretch := range l.stretches {
			counts["live messages"] += len(stretch.sightings)
			count("live gaps", i > 0)
		}
	}
	counts["SDK sends that needed no request of their own"] = max(counts["SDK sends"]-h.sdkRequests, 0)
	if len(h.failovers) == 0 {
		delete(counts, "live gaps") // nothing else may cause one
	}
	if counts[judgedForAck] == 0 {
		delete(counts, judgedForAck) // on a busy machine, some call can stall beside every push; TestTotals asks for these
	}
	for name, n := range counts {
		if n == 0 {
			t.Errorf("the run had no %s", name)
		}
	}
	if counts["ended dead"] > counts["ended acked"]/4 {
		t.Error("too many messages died for the run to show much")
	}
	counts["lost connections that were excused"] = checked.excusedEnds
	counts["pushes repeated after a 2xx that were excused"] = checked.excusedPushes
	return counts
}
