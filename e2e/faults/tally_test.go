package faults

import "testing"

// tally counts what the rules had to judge, and fails a run that gave one nothing.
func tally(t *testing.T, checked *checker) map[string]int {
	h := checked.history
	counts := map[string]int{
		"receives judged for order": checked.judgedForOrder,
		"empty receives judged":     checked.judgedForWaiting,
	}
	count := func(name string, holds bool) {
		if counts[name] += 0; holds {
			counts[name]++
		}
	}
	for _, c := range h.calls {
		count("calls refused", c.outcome == refused)
		count("calls with an unknown outcome", c.outcome == unknown)
		count("SDK sends", c.messages[0].destination == merged)
		count("transactions confirmed", c.outcome == confirmed && len(c.acks) > 0)
	}
	for _, l := range h.leases {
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
	for name, n := range counts {
		if n == 0 {
			t.Errorf("the run had no %s", name)
		}
	}
	if counts["ended dead"] > counts["ended acked"]/4 {
		t.Error("too many messages died for the run to show much")
	}
	counts["lost connections that were excused"] = checked.excusedEnds
	return counts
}
