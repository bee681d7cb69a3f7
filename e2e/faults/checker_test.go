package faults

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

func second(n float64) time.Time { return time.Unix(1e9, int64(n*1e9)) }

// sample is a small history that breaks no rule, with names for its parts.
type sample struct {
	history
	first, next, job, result, aside, news, later, rejected *message
	lapsed, acked, nextLease, jobLease, onceLease          *lease
	live                                                   *stretch
}

func newSample() *sample {
	s := &sample{history: history{
		gateways: 3, stored: map[int][]messageID{}, copies: map[int][]messageID{},
		ends: map[delivery]*end{}, failures: map[attempt]time.Time{}, rows: map[int]bool{},
	}}
	s.sources = []*source{
		{path: grouped, destination: grouped, ackMode: "client"},
		{path: jobs, destination: jobs, ackMode: "client", transacted: true},
		{path: once, destination: once, ackMode: "at_most_once"},
		{path: shared, destination: shared, ackMode: "client", watchers: []*choice{nil, nil, nil}},
		{path: ledger, destination: ledger, ackMode: "client", exclusive: true},
		{path: steps, destination: steps, ackMode: "client", followed: true},
		sourceAt(orders), sourceAt(pushed), sourceAt(staged), sourceAt(moved),
	}
	s.first, s.next = s.send(s.newCall(1, confirmed), grouped), s.send(s.newCall(2, confirmed), grouped)
	s.first.group, s.next.group = "g", "g"
	s.lapsed, s.acked, s.nextLease = s.lease(s.first, 1, 3), s.lease(s.first, 2, 5), s.lease(s.next, 1, 6)
	s.acked.ack, s.nextLease.ack = confirmed, confirmed

	s.job = s.send(s.newCall(1, confirmed), jobs)
	s.jobLease = s.lease(s.job, 1, 2)
	transaction := s.newCall(3, confirmed)
	transaction.acks = []*lease{s.jobLease}
	s.result, s.aside = s.send(transaction, once), s.send(transaction, once)
	s.onceLease = s.lease(s.result, 1, 4)
	s.lease(s.aside, 1, 4)

	s.news, s.later = s.send(s.newCall(2, confirmed), events), s.send(s.newCall(4, confirmed), events)
	s.live = &stretch{began: second(0), sightings: []sighting{sightingOf(s.news, 3), sightingOf(s.later, 5)}}
	s.listeners = []*listener{{source: &source{path: events, destination: events}, stretches: []*stretch{s.live}}}

	s.rejected = s.send(s.newCall(1, refused), grouped)
	delete(s.stored, s.rejected.key)
	s.stops = []stop{{span{second(0), second(60)}, 1}}
	return s
}

func (s *sample) newCall(at float64, known outcome) *call {
	c := &call{span: span{second(at), second(at + 0.1)}, outcome: known}
	s.calls = append(s.calls, c)
	return c
}

func (s *sample) send(c *call, destination string) *message {
	key := len(s.messages)
	m := &message{key: key, call: c, destination: destination, digest: uint32(key), id: messageID(1 + key)}
	s.messages, c.messages, s.stored[key] = append(s.messages, m), append(c.messages, m), []messageID{m.id}
	return m
}

func sightingOf(m *message, at float64) sighting {
	return sighting{key: m.key, id: m.id, digest: m.digest, at: second(at)}
}

// lease hands a message out, and makes that the lease under which it ended acked.
func (s *sample) lease(m *message, count int, at float64) *lease {
	l := &lease{sighting: sightingOf(m, at), count: count, from: second(at), until: second(at).Add(leaseTime)}
	l.source = s.sources[slices.IndexFunc(s.sources, func(s *source) bool { return s.wants(m) })]
	s.leases = append(s.leases, l)
	s.changeEnd(l, func(e *end) {
		if e.state, e.count, e.last = "acked", count, second(at+0.5); e.first.IsZero() {
			e.first = l.from
		}
	})
	return l
}

func (s *sample) changeEnd(l *lease, change func(*end)) {
	e := s.endOf(l.delivery())
	change(&e)
	s.ends[l.delivery()] = &e
}

// sendWatched sends n messages to the watched source in one call.
func (s *sample) sendWatched(at float64, n int) []*message {
	c := s.newCall(at, confirmed)
	for range n {
		s.send(c, shared)
	}
	return c.messages
}

// receive is a receive on the watched source that takes 0.1 s, and whose messages are acked.
func (s *sample) receive(at float64, got ...*message) *receiveCall {
	r := &receiveCall{span: span{second(at), second(at + 0.1)}, source: s.sources[3], max: max(1, len(got)), outcome: confirmed}
	for _, m := range got {
		l := s.lease(m, 1, at+0.05)
		l.ack, r.leases = confirmed, append(r.leases, l)
	}
	s.receives = append(s.receives, r)
	return r
}

// overtake has a receive at 22 s pass over n messages, which were sent at 20 s and go out at 23 s.
func (s *sample) overtake(n int) (passed []*message) {
	passed = s.sendWatched(20, n)
	s.receive(22, s.sendWatched(21, 1)...)
	s.receive(23, passed...)
	return passed
}

// strand has a receive at 40 s miss n messages, which were sent at 20 s and go out at 41 s.
func (s *sample) strand(n int) (missed []*message, empty *receiveCall) {
	missed, empty = s.sendWatched(20, n), s.receive(40)
	s.receive(41, missed...)
	return missed, empty
}

// loseReceive is a receive for one message, whose response never came.
func (s *sample) loseReceive(at float64) { s.receive(at).outcome = unknown }

// leaseUnseen gives a message an earlier first lease, of which no client heard.
func (s *sample) leaseUnseen(m *message, at float64) {
	s.ends[delivery{m.key, shared}].first = second(at)
}

func (s *sample) breakAt(at float64) { s.breaks = append(s.breaks, span{second(at), second(at)}) }

func TestWhatAReceiveMayPassOver(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*sample){
		"a message of lower priority":        func(s *sample) { s.overtake(1)[0].priority-- },
		"a send that overlapped the other":   func(s *sample) { s.overtake(1)[0].call.ended = second(21.05) },
		"a send that was never confirmed":    func(s *sample) { s.overtake(1)[0].call.outcome = unknown },
		"a message whose response was lost":  func(s *sample) { s.leaseUnseen(s.overtake(1)[0], 20.5) },
		"what a concurrent claim may hold":   func(s *sample) { s.overtake(1); s.loseReceive(21.95) },
		"what a broken connection may hold":  func(s *sample) { s.overtake(5); s.breakAt(20.5) },
		"empty, beside a concurrent claim":   func(s *sample) { s.strand(1); s.loseReceive(39.95) },
		"empty, after a connection broke":    func(s *sample) { s.strand(5); s.breakAt(35) },
		"empty, with the message leased":     func(s *sample) { missed, _ := s.strand(1); s.leaseUnseen(missed[0], 39) },
		"empty, just after the confirmation": func(s *sample) { missed, _ := s.strand(1); missed[0].call.ended = second(39.99) },
		"a receive that was refused":         func(s *sample) { _, empty := s.strand(1); empty.outcome = refused },
	} {
		s := newSample()
		change(s)
		if violations := newChecker(&s.history).check(); len(violations) > 0 {
			t.Errorf("%s: a sound history has violations: %q", name, violations)
		}
	}
}

func TestOnlyReceivesAwayFromBreaksCountAsJudged(t *testing.T) {
	t.Parallel()
	for breakAt, want := range map[float64]int{10: 1, 21: 0} {
		s := newSample()
		s.receive(21, s.sendWatched(20, 1)...)
		s.receive(22, s.sendWatched(21.5, 1)...)
		s.receive(23)
		s.breakAt(breakAt)
		c := newChecker(&s.history)
		if found := c.check(); len(found) > 0 || c.judged[judgedForOrder] != want || c.judged[judgedForWaiting] != want {
			t.Errorf("with a break at %v s, the rules judged %d and %d receives, want %d each; they found %q",
				breakAt, c.judged[judgedForOrder], c.judged[judgedForWaiting], want, found)
		}
	}
}

type breach struct {
	words string // of the violation
	spoil func(*sample)
}

func TestEachRuleCanFail(t *testing.T) {
	t.Parallel()
	if violations := newChecker(&newSample().history).check(); len(violations) > 0 {
		t.Fatalf("a sound history has violations: %q", violations)
	}
	breaches := map[string][]breach{
		"nothing is lost": {
			{`its state is ""`, func(s *sample) { s.send(s.newCall(9, confirmed), jobs) }},
			{`its state is "ready"`, func(s *sample) { s.changeEnd(s.nextLease, func(e *end) { e.state = "ready" }) }},
			{"no client acked it", func(s *sample) { s.nextLease.ack = refused }},
		},
		"an ack is final": {
			{"and then had lease 2", func(s *sample) { s.lapsed.ack = confirmed }},
			{"and then had lease 2", func(s *sample) { s.lease(s.job, 2, 9) }},
			{`ended "dead"`, func(s *sample) { s.changeEnd(s.acked, func(e *end) { e.state = "dead" }) }},
		},
		"the others serve": {
			{"queues/jobs was not served", func(s *sample) { s.jobLease.at = second(10.5) }},
			{"queues/jobs was not served", func(s *sample) { s.jobLease.gateway = 1 }},
			{"topics/events was not served", func(s *sample) { s.stops[0].began = second(4.5) }},
		},
		"nothing is refused or invented": {
			{"which nobody sent", func(s *sample) { s.jobLease.key = -1 }},
			{"whose send was refused", func(s *sample) { s.lease(s.rejected, 1, 9) }},
			{"its send was refused", func(s *sample) { s.stored[s.rejected.key] = []messageID{0x99} }},
			{"not for it", func(s *sample) { s.news.destination = jobs }},
			{"other content", func(s *sample) { s.acked.digest++ }},
			{"as ID:0000000000000099", func(s *sample) { s.acked.id = 0x99 }},
			{"nobody sent it", func(s *sample) { s.stored[99] = []messageID{0x99} }},
			{"is stored as [ID:0000000000000001 ID:0000000000000099]", func(s *sample) { s.stored[0] = append(s.stored[0], 0x99) }},
		},
		"one lease at a time": {
			{"during lease 1", func(s *sample) { s.lapsed.until = second(5.001) }},
			{"during lease 1", func(s *sample) { s.takeOver().old.connection.closed = second(23) }},
			{"during lease 1", func(s *sample) { s.recall().follower.leaders = nil }},
			{"did not rise", func(s *sample) { s.lapsed.count = 2 }},
			{"went out twice", func(s *sample) { s.lease(s.result, 2, 9) }},
		},
		"all or nothing": {
			{"has 1 deliveries and lacks 1", func(s *sample) { delete(s.ends, s.onceLease.delivery()) }},
			{"did not ack", func(s *sample) { s.changeEnd(s.jobLease, func(e *end) { e.state = "ready" }) }},
			{"of 0 transactions", func(s *sample) {
				delete(s.ends, delivery{s.result.key, once})
				delete(s.ends, delivery{s.aside.key, once})
			}},
			{"of 2 transactions", func(s *sample) {
				again := s.newCall(4, unknown)
				again.acks = []*lease{s.jobLease}
				s.lease(s.send(again, once), 1, 5)
			}},
		},
		"groups keep their order": {
			{"before 0 was finished", func(s *sample) { s.nextLease.from = second(5.2) }},
			{"confirmed before it was sent", func(s *sample) { s.first.call.span = span{second(2.5), second(2.6)} }},
			{"of the same call", func(s *sample) {
				s.next.call = s.first.call
				s.changeEnd(s.nextLease, func(e *end) { e.first, e.last = second(2), second(2.5) })
			}},
		},
		"messages go out in order": {
			{"ahead of 1 earlier", func(s *sample) { s.overtake(1) }},
			{"ahead of 2 earlier", func(s *sample) { s.overtake(2); s.loseReceive(21.95) }},
			{"ahead of 1 earlier", func(s *sample) { s.overtake(1); s.loseReceive(21.5); s.breakAt(18); s.breakAt(24) }},
			{"ahead of 1 earlier", func(s *sample) { s.receive(21, s.sendWatched(20, 2)[1]) }},
			{"in one response", func(s *sample) { s.receive(22, s.sendWatched(21, 1)[0], s.sendWatched(20, 1)[0]) }},
		},
		"no message is left waiting": {
			{"while 1 messages were ready", func(s *sample) { s.strand(1) }},
			{"while 2 messages were ready", func(s *sample) { s.strand(2); s.loseReceive(39.95) }},
			{"while 1 messages were ready", func(s *sample) { s.strand(1); s.breakAt(20.5) }},
			{"while 1 messages were ready", func(s *sample) { s.sendWatched(20, 1); s.receive(21) }},
		},
		"live streams are whole": {
			{"missed message", func(s *sample) { s.live.sightings = s.live.sightings[1:] }},
			{"again", func(s *sample) { s.live.sightings = append(s.live.sightings, s.live.sightings[0]) }},
			{"no failover to cause it", func(s *sample) {
				s.listeners[0].stretches = append(s.listeners[0].stretches, &stretch{began: second(9)})
			}},
		},
		"followers keep their order": {
			{"neither finished nor with that consumer", func(s *sample) { s.recall().followerAgain.leaders = nil }},
			{"neither finished nor with that consumer", func(s *sample) { s.recall().follower.from = second(21.2) }},
			{"neither finished nor with that consumer", func(s *sample) {
				r := s.recall()
				r.followerAgain.leaders, r.headAgain.leaders = nil, []*lease{r.followerAgain}
			}},
		},
		"one holder of an exclusive source": {
			{"c0 held one until", func(s *sample) { s.fail(s.takeOver().old, 22.1) }},
			{"c0 held one until", func(s *sample) { s.takeOver(); clear(s.failures) }},
			{"c0 was alive and attached", func(s *sample) { s.takeOver().old.connection.closed = time.Time{} }},
		},
		"a takeover keeps the order": {
			{"ahead of", func(s *sample) { s.takeOver().swap() }},
			{"ahead of", func(s *sample) {
				t := s.takeOver()
				t.next.from, t.next.leaders = second(21.5), nil
			}},
		},
		"one owner of a client ID": {
			{"both were alive", func(s *sample) { s.handOver(23.9) }},
			{"both were alive", func(s *sample) { s.handOver(22).closed = second(22.1) }},
			{"both were alive", func(s *sample) {
				first := s.handOver(30)
				first.beats = append(first.beats, &beat{second(31), 0, confirmed})
			}},
		},
		"connections last": {
			{"kept trying every gateway", func(s *sample) { s.lose(s.gateways) }},
			{"kept trying every gateway", func(s *sample) { s.lose(s.gateways); s.crashes = []span{{second(20.5), second(24.5)}} }},
			{"was good until", func(s *sample) { s.lose(1).lost = second(23.9) }},
		},
		"answers are of the API": {
			{"500", func(s *sample) { s.surprises = []string{"a 500"} }},
		},
	}
	for rule, more := range featureBreaches {
		breaches[rule] = append(breaches[rule], more...)
	}
	for _, rule := range slices.Sorted(maps.Keys(rules)) {
		if len(breaches[rule]) == 0 {
			t.Errorf("no history breaks %q", rule)
		}
		for _, b := range breaches[rule] {
			s := newSample()
			b.spoil(s)
			if found := newChecker(&s.history).check()[rule]; !strings.Contains(strings.Join(found, "\n"), b.words) {
				t.Errorf("%q found %q, want a violation that says %q", rule, found, b.words)
			}
		}
	}
}
