package faults

import (
	"fmt"
	"net/http"
	"testing"
	"time"
)

// subscribe gives the topic a subscription with a choice, which takes the second message and not the first.
func (s *sample) subscribe(c *choice) (refused, taken delivery) {
	subscription := &source{path: events + "/subscriptions/s", destination: events, ackMode: "client", roams: true, choice: c}
	s.sources, s.later.marked, s.later.endsInY = append(s.sources, subscription), true, true
	s.lease(s.later, 1, 5).ack = confirmed
	refused, taken = delivery{s.news.key, subscription.path}, delivery{s.later.key, subscription.path}
	if c.filter != "" {
		s.ends[refused] = &end{state: "filtered"}
	}
	return refused, taken
}

// rank has a receive at 22 s take a message of priority 4, while n of priority 5 wait until 23 s.
func (s *sample) rank(n int) (higher []*message, r *receiveCall) {
	lower, higher := s.sendWatched(20, 1), s.sendWatched(21, n)
	lower[0].priority = 4
	for _, m := range higher {
		m.priority = 5
	}
	r = s.receive(22, lower...)
	s.receive(23, higher...)
	return higher, r
}

// push is a call that takes 0.1 s. Its message is a new one if m is nil.
func (s *sample) push(m *message, count int, at float64, status int) *push {
	if m == nil {
		m = s.send(s.newCall(19, confirmed), pushed)
	}
	p := &push{span{second(at), second(at + 0.1)}, s.lease(m, count, at), fmt.Sprint("hook-", m.key), status}
	if p.succeeded() {
		p.lease.ack = unknown
	} else {
		p.lease.nackedAt, p.lease.released = p.ended, status == http.StatusTooManyRequests
	}
	s.pushes = append(s.pushes, p)
	return p
}

// pushTwice has a call at 20 s get a status, and another at 23 s get a 2xx.
func (s *sample) pushTwice(status int) (first, again *push) {
	first = s.push(nil, 1, 20, status)
	return first, s.push(s.message(first.lease.key), 2, 23, http.StatusOK)
}

func (s *sample) pushAtOnce(n int, apart float64) {
	for i := range n {
		s.push(nil, 1, 20+float64(i)*apart, http.StatusOK)
	}
}

// removal is two messages that are sent at 10 s and moved at 20 s. Their copies go out at 21 s.
type removal struct {
	*move
	a, b   *message
	ends   []*end // on the queue that they left
	leases []*lease
}

func (s *sample) move() (r removal) {
	r.move = &move{span{second(20), second(20.2)}, allThatWait, confirmed, 2}
	r.a, r.b = s.sendTwo(staged, "")
	for _, m := range []*message{r.a, r.b} {
		l := s.lease(m, 1, 21)
		s.ends[delivery{m.key, moved}] = s.ends[l.delivery()]
		left := &end{state: "forwarded", last: second(20.1), copy: 100 + m.id}
		s.ends[l.delivery()], s.copies[m.key] = left, []messageID{left.copy}
		l.source, l.id, l.ack = sourceAt(moved), left.copy, confirmed
		r.ends, r.leases = append(r.ends, left), append(r.leases, l)
	}
	s.moves = append(s.moves, r.move)
	return r
}

// work is an application's transaction. It acks an order that it got at 20 s, stays
// open from 20.1 s to 23 s, and sends a result, which goes out at 24 s.
type work struct {
	*call
	order, result *lease
}

func (s *sample) work() (w work) {
	w.order, w.call = s.lease(s.send(s.newCall(19, confirmed), orders), 1, 20), s.newCall(20.05, confirmed)
	w.ended, w.acks = second(23.2), []*lease{w.order}
	w.application = &application{locked: span{second(20.1), second(23)}, committing: second(23.1)}
	w.result = s.lease(s.send(w.call, once), 1, 24)
	s.rows[w.result.key] = true
	return w
}

// rollBack undoes the transaction, and has the order go out again and die.
func (s *sample) rollBack(w work, againAt float64) {
	w.outcome, w.application.committing, s.leases = refused, time.Time{}, s.leases[:len(s.leases)-1]
	delete(s.rows, w.result.key)
	delete(s.stored, w.result.key)
	delete(s.ends, w.result.delivery())
	s.changeEnd(s.lease(s.message(w.order.key), 2, againAt), func(e *end) { e.state = "dead" })
}

var featureBreaches = map[string][]breach{
	"nothing is lost": {
		{`its state is "filtered"`, func(s *sample) { _, taken := s.subscribe(withY); s.ends[taken].state = "filtered" }},
		{`its state is ""`, func(s *sample) { _, taken := s.subscribe(marked); delete(s.ends, taken) }},
		{`its state is ""`, func(s *sample) { refused, _ := s.subscribe(withY); delete(s.ends, refused) }},
		{`its state is "forwarded"`, func(s *sample) { s.changeEnd(s.nextLease, func(e *end) { e.state = "forwarded" }) }},
		{`its state is "ready"`, func(s *sample) { s.changeEnd(s.move().leases[0], func(e *end) { e.state = "ready" }) }},
		{"no client acked it", func(s *sample) { s.push(nil, 1, 20, http.StatusTooManyRequests) }},
	},
	"nothing is refused or invented": {
		{"it is stored as", func(s *sample) { r := s.move(); r.leases[0].id = r.a.id }},
	},
	"all or nothing": {
		{"did not ack", func(s *sample) { s.changeEnd(s.work().order, func(e *end) { e.state = "ready" }) }},
		{"of 0 transactions", func(s *sample) {
			w := s.work()
			s.rollBack(w, 24)
			s.changeEnd(w.order, func(e *end) { e.state = "acked" })
		}},
	},
	"no message is left waiting": {
		{"while 1 messages were ready", func(s *sample) {
			missed, empty := s.strand(1)
			missed[0].marked, empty.choice = true, marked
			s.loseReceive(39.95)
			s.receives[len(s.receives)-1].choice = withY // which cannot have held it
		}},
	},
	"higher priorities go first": {
		{"ahead of 1 of a higher priority", func(s *sample) { s.rank(1) }},
		{"ahead of 2 of a higher priority", func(s *sample) { s.rank(2); s.loseReceive(21.95) }},
		{"in one response", func(s *sample) {
			both := s.sendWatched(20, 2)
			both[1].priority++
			s.receive(22, both...)
		}},
	},
	"no message is early": {
		{"not due until", func(s *sample) { s.first.delay = 2001 * time.Millisecond }},
		{"not due until", func(s *sample) { s.first.delay, s.lapsed.at = 3*time.Second, second(4.5) }},
		{"not due until", func(s *sample) { s.news.delay = 2 * time.Second }},
		{"not due until", func(s *sample) { s.move().a.delay = 12 * time.Second }},
	},
	"selectors and filters hold": {
		{"in spite of its", func(s *sample) { s.listeners[0].source.choice = withY }},
		{"gave message", func(s *sample) { s.subscribe(withY); s.later.endsInY = false }},
		{"to a consumer with", func(s *sample) { s.acked.choice = marked }},
		{"to a consumer with", func(s *sample) { s.acked.choice = unmarkedWithY }},
		{"stored message", func(s *sample) { refused, _ := s.subscribe(marked); s.ends[refused] = &end{state: "ready"} }},
		{"as filtered", func(s *sample) { _, taken := s.subscribe(withY); s.ends[taken].state = "filtered" }},
	},
	"a moved message is in one place": {
		{`is "ready"`, func(s *sample) { s.move().ends[0].state = "ready" }},
		{"not arrived exactly once", func(s *sample) { delete(s.copies, s.move().a.key) }},
		{"not arrived exactly once", func(s *sample) { delete(s.ends, s.move().leases[0].delivery()) }},
		{"not arrived exactly once", func(s *sample) { key := s.move().a.key; s.copies[key] = append(s.copies[key], 999) }},
		{"its history says", func(s *sample) { s.move().ends[0].copy-- }},
	},
	"a confirmed move is done": {
		{"counted 3 messages, and 2 left", func(s *sample) { s.move().count++ }},
		{"behind", func(s *sample) { s.move().ends[1].last = second(20.5) }},
		{"behind", func(s *sample) { s.move().ends[1].state = "ready" }},
		{"ahead of", func(s *sample) { s.move().ends[0].copy += 2 }},
	},
	"a 2xx acks a push": {
		{"with no fault near", func(s *sample) { s.pushTwice(http.StatusOK) }},
		{"with no fault near", func(s *sample) { s.pushTwice(http.StatusOK); s.breakAt(18); s.breakAt(24) }},
		{"got no 2xx", func(s *sample) { s.push(nil, 1, 20, http.StatusInternalServerError) }},
	},
	"a push has one webhook-id": {
		{"and as", func(s *sample) { _, again := s.pushTwice(0); again.webhookID = "other" }},
		{"both pushed as", func(s *sample) { s.pushAtOnce(2, 1); s.pushes[1].webhookID = s.pushes[0].webhookID }},
	},
	"a push keeps its concurrency": {
		{"4 calls were under way", func(s *sample) { s.pushAtOnce(pushConcurrency+1, 0.01) }},
	},
	"SQL commits with the application": {
		{"without its transaction's row", func(s *sample) { s.work().outcome = unknown; clear(s.rows) }},
		{"row is there", func(s *sample) { w := s.work(); w.outcome = unknown; delete(s.stored, w.result.key) }},
		{"says otherwise", func(s *sample) { s.work().outcome = refused }},
		{"says otherwise", func(s *sample) { w := s.work(); s.rollBack(w, 24); w.outcome = confirmed }},
	},
	"an open transaction keeps its messages": {
		{"before its transaction began to commit", func(s *sample) { s.work().result.at = second(23) }},
		{"before its transaction began to commit", func(s *sample) { s.work().application.committing = time.Time{} }},
		{"while a transaction had acked it", func(s *sample) { s.rollBack(s.work(), 22.5) }},
	},
}

func TestWhatTheFeaturesAllow(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*sample){
		"a subscription's selector":                func(s *sample) { s.subscribe(marked) },
		"a subscription's filter":                  func(s *sample) { s.subscribe(withY) },
		"an empty receive that wants none of them": func(s *sample) { _, empty := s.strand(1); empty.choice = marked },
		"a higher priority that it does not want":  func(s *sample) { higher, r := s.rank(1); higher[0].marked, r.choice = true, unmarkedWithoutY },
		"a higher priority not yet confirmed":      func(s *sample) { higher, _ := s.rank(1); higher[0].call.ended = second(22.01) },
		"a higher priority in another claim":       func(s *sample) { s.rank(1); s.loseReceive(21.95) },
		"a message that goes out as it falls due":  func(s *sample) { s.first.delay = 2 * time.Second },
		"a move": func(s *sample) { s.move() },
		"a move that gave up on a locked message": func(s *sample) {
			r := s.move()
			r.count, r.ended, r.ends[0].last = 1, second(22.1), second(23)
		},
		"a push after a failure": func(s *sample) { s.pushTwice(http.StatusInternalServerError) },
		"a push after a 429, at its count": func(s *sample) {
			s.push(s.message(s.push(nil, 1, 20, http.StatusTooManyRequests).lease.key), 1, 21, http.StatusOK)
		},
		"a push after a 2xx and a break":   func(s *sample) { s.pushTwice(http.StatusOK); s.breakAt(20.5) },
		"a push after a 2xx and a stall":   func(s *sample) { s.pushTwice(http.StatusOK); s.newCall(20, refused).ended = second(22) },
		"as many pushes as may be at once": func(s *sample) { s.pushAtOnce(2*pushConcurrency, 0.04) },
		"a transaction that commits":       func(s *sample) { s.work() },
		"one whose outcome is unknown":     func(s *sample) { s.work().outcome = unknown },
		"one that rolls back":              func(s *sample) { s.rollBack(s.work(), 23.5) },
		"one that is open on an old primary": func(s *sample) {
			s.rollBack(s.work(), 22.5)
			s.failovers = []span{{second(21), second(22)}}
		},
	} {
		s := newSample()
		change(s)
		if violations := newChecker(&s.history).check(); len(violations) > 0 {
			t.Errorf("%s: a sound history has violations: %q", name, violations)
		}
	}
}
