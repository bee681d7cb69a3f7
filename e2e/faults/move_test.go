package faults

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// Messages are sent to the queue staged, and moved from there to the queue moved. A consumer
// of staged competes with the moves for the marked ones. The others can only be moved.

// The kinds of move.
const (
	allThatWait    = "all that wait"
	markedAndDue   = "those that are marked and ready"
	allThatAreDead = "all that are dead"
	// beforeTheyAreDue is one of all that wait, right after a send.
	beforeTheyAreDue = "messages that are not yet due"
)

// moveWaits is how long a move waits for a locked message, before it leaves that behind.
const moveWaits = 2 * time.Second

type move struct {
	span
	kind    string
	outcome outcome
	count   int
}

func (w *workload) startStaging() {
	w.supply(staged, 20, func(random *rand.Rand) content {
		c := content{priority: random.IntN(9), size: 20, marked: random.IntN(2) == 0}
		if !c.marked && random.IntN(2) == 0 {
			c.group = fmt.Sprint("group-", random.IntN(20))
		}
		if random.IntN(4) == 0 {
			c.delay = between(random, 0, time.Second)
		}
		return c
	})
	rival := w.newConsumer(nil, sourceAt(staged))
	rival.choice = marked
	w.consumers.Go(rival.roam)
}

// startMoving makes one move at a time, and does not repeat one that fails.
func (w *workload) startMoving() {
	w.moveKinds.set(map[string]int{allThatWait: 6, markedAndDue: 2, allThatAreDead: 1, beforeTheyAreDue: 1})
	random := w.newRandom()
	w.consumers.Go(w.newConsumer(nil, sourceAt(moved)).roam)
	w.consumers.Go(func() {
		for w.rest(between(random, 0, 800*time.Millisecond)) {
			g, kind := pick(random, w.gateways), w.moveKinds.next(random)
			if w.finishing.Load() {
				kind = allThatWait // a drain does not wait for the dead
			}
			if (kind == beforeTheyAreDue && w.moveEarly(g)) || (kind != beforeTheyAreDue && w.move(g, kind)) {
				w.moveKinds.done(kind)
			}
		}
	})
}

// move reports whether it was confirmed.
func (w *workload) move(g *gateway, kind string) bool {
	request := map[string]map[string]any{
		allThatWait:    {"to": moved, "state": "waiting", "all": true},
		markedAndDue:   {"to": moved, "selector": marked.selector},
		allThatAreDead: {"to": moved, "state": "dead", "all": true},
	}[kind]
	m := &move{span: span{began: time.Now()}, kind: kind}
	var answer struct{ Count int }
	m.outcome, _ = w.post(g, staged+"/move", request, &answer, nil)
	m.ended, m.count = time.Now(), answer.Count
	w.history.moves = append(w.history.moves, m)
	return m.outcome == confirmed
}

// moveEarly sends two delayed messages, and reports whether it has moved them before they were due.
func (w *workload) moveEarly(g *gateway) bool {
	d := w.newDraft()
	for range 2 {
		d.add(staged, content{priority: 4, delay: moveWaits})
	}
	return w.submit(d, staged+"/send", false, g) == confirmed && w.move(g, allThatWait) && time.Since(d.call.began) < moveWaits
}

func (c *checker) movedMessageIsInOnePlace(report report) {
	for _, m := range those(c.messages, func(m *message) bool { return m.destination == staged }) {
		original, copies := c.endOf(delivery{m.key, staged}), c.copies[m.key]
		switch {
		case original.state != "forwarded" && len(copies) > 0:
			report("message %d has the copies %v, and its state in %s is %q", m.key, copies, staged, original.state)
		case original.state != "forwarded":
		case len(copies) != 1 || c.ends[delivery{m.key, moved}] == nil:
			report("message %d has left %s, and has not arrived exactly once: its copies are %v", m.key, staged, copies)
		case original.copy != copies[0]:
			report("message %d was copied as %s, and its history says %s", m.key, copies[0], original.copy)
		}
	}
}

// confirmedMoveIsDone holds a move to its count. One of all that wait must also take, in
// their order, the unmarked messages that were there, unless it had time to give up on one.
func (c *checker) confirmedMoveIsDone(report report) {
	type departure struct {
		*message
		end
	}
	var departures []departure
	var waiting []*message // unmarked, by when they were confirmed
	for _, m := range those(c.messages, func(m *message) bool { return m.destination == staged }) {
		if e := c.endOf(delivery{m.key, staged}); e.state == "forwarded" {
			departures = append(departures, departure{m, e})
		}
		if !m.marked && m.call.outcome == confirmed {
			waiting = append(waiting, m)
		}
	}
	departuresAt := newTimeline(departures, func(d departure) span { return span{d.last, d.last} })
	slices.SortStableFunc(waiting, func(a, b *message) int { return a.call.ended.Compare(b.call.ended) })

	for _, move := range those(c.moves, func(m *move) bool { return m.outcome == confirmed }) {
		left := slices.Collect(departuresAt.overlapping(move.span))
		if len(left) < move.count {
			report("the move at %s counted %d messages, and %d left in that time", clock(move.began), move.count, len(left))
		}
		if move.kind != allThatWait || move.length() >= moveWaits {
			continue
		}
		for ; len(waiting) > 0 && waiting[0].call.ended.Before(move.began); waiting = waiting[1:] {
			if e := c.endOf(delivery{waiting[0].key, staged}); e.state != "forwarded" || e.last.After(move.ended) {
				report("the move at %s left message %d behind, which was confirmed at %s", clock(move.began), waiting[0].key, clock(waiting[0].call.ended))
			}
		}
		left = those(left, func(d departure) bool { return !d.marked })
		slices.SortFunc(left, func(a, b departure) int { return cmp.Compare(a.copy, b.copy) })
		for i := 1; i < len(left); i++ {
			if sentBefore(left[i].message, left[i-1].message) {
				report("the move at %s put message %d ahead of %d", clock(move.began), left[i-1].key, left[i].key)
			}
		}
		if len(left) > 1 {
			c.judged[judgedMoves]++
		}
	}
}
