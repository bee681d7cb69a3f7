package faults

import (
	"fmt"
	"testing"
	"time"
)

// connect opens a connection at a time, and gives it confirmed heartbeats at others.
func (s *sample) connect(at ...float64) *connection {
	k := &connection{id: fmt.Sprint("c", len(s.connections)), timeout: connectionTimeout}
	for _, t := range at {
		k.beats = append(k.beats, &beat{second(t), 0, confirmed})
	}
	s.connections = append(s.connections, k)
	return k
}

// lose has a connection's last heartbeat confirmed at 20 s. It tries some of the gateways from 21 s, and at 25 s has ended.
func (s *sample) lose(gateways int) *connection {
	k := s.connect(19, 20)
	for i := range 20 {
		k.beats = append(k.beats, &beat{second(21 + float64(i)/5), i % gateways, unknown})
	}
	k.lost = second(25)
	return k
}

// handOver gives a client ID to a connection that is good until 24 s, and at a time to another.
func (s *sample) handOver(at float64) (first *connection) {
	first, next := s.connect(20), s.connect(at-0.1)
	first.clientID, first.named, next.clientID, next.named = "x", second(20.1), "x", second(at)
	return first
}

// sendTwo sends two messages at 10 s.
func (s *sample) sendTwo(destination, group string) (a, b *message) {
	c := s.newCall(10, confirmed)
	a, b = s.send(c, destination), s.send(c, destination)
	a.group, b.group = group, group
	return a, b
}

// hold leases a message to a connection, which has leaders in hand and acks it half a second later.
func (s *sample) hold(k *connection, m *message, count int, at float64, leaders ...*lease) *lease {
	l := s.lease(m, count, at)
	l.connection, l.leaders, l.until, l.ack = k, leaders, l.from.Add(l.source.leaseTime()), confirmed
	return l
}

func (s *sample) fail(l *lease, at float64) {
	l.ack, s.failures[attempt{l.delivery(), l.count}] = untried, second(at)
}

// takeover is two messages of the exclusive source. One connection has the first from 20 s until
// it closes at 21 s, and another gets both at 22 s.
type takeover struct{ old, again, next *lease }

func (s *sample) takeOver() (t takeover) {
	a, b := s.sendTwo(ledger, "")
	first, next := s.connect(20), s.connect(20)
	t.old, first.closed = s.hold(first, a, 1, 20), second(21)
	s.fail(t.old, 21.1)
	t.again = s.hold(next, a, 2, 22)
	t.next = s.hold(next, b, 1, 22, t.again)
	return t
}

// swap has the new connection get the second message first.
func (t takeover) swap() { t.next.leaders, t.again.leaders = nil, []*lease{t.next} }

// recall is two messages of a group. A consumer gets both at 20 s and nacks the head at 20.5 s,
// and another gets both at 21 s.
type recall struct{ head, follower, headAgain, followerAgain *lease }

func (s *sample) recall() (r recall) {
	a, b := s.sendTwo(steps, "g")
	first, next := s.connect(20), s.connect(20)
	r.head = s.hold(first, a, 1, 20)
	r.follower = s.hold(first, b, 1, 20, r.head)
	r.head.nackedAt, r.follower.ack = second(20.5), untried
	s.fail(r.head, 20.6)
	r.headAgain = s.hold(next, a, 2, 21)
	r.followerAgain = s.hold(next, b, 2, 21, r.headAgain)
	return r
}

func TestWhatMayHappenToConnections(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*sample){
		"a takeover after a close": func(s *sample) { s.takeOver() },
		"a takeover after a detach": func(s *sample) {
			k := s.takeOver().old.connection
			k.detached, k.closed = k.closed, time.Time{}
		},
		"a takeover after a timeout": func(s *sample) {
			k := s.takeOver().old.connection
			k.beats[0].began, k.closed = second(17), time.Time{}
		},
		"followers that go back with their head": func(s *sample) { s.recall() },
		"followers that are released with their head": func(s *sample) {
			r := s.recall()
			r.head.released = true
			for _, l := range []*lease{r.headAgain, r.followerAgain} {
				l.count = 1
				s.changeEnd(l, func(e *end) { e.count = 1 })
			}
		},
		"a client ID passed on after a timeout": func(s *sample) { s.handOver(24.1) },
		"a client ID passed on after a close":   func(s *sample) { s.handOver(22).closed = second(21) },
		"a heartbeat that a crash may have undone": func(s *sample) {
			s.handOver(23)
			s.crashes = []span{{second(20.5), second(20.6)}}
		},
		"a connection lost with a gateway untried": func(s *sample) { s.lose(s.gateways - 1) },
	} {
		s := newSample()
		change(s)
		if violations := newChecker(&s.history).check(); len(violations) > 0 {
			t.Errorf("%s: a sound history has violations: %q", name, violations)
		}
	}
}
