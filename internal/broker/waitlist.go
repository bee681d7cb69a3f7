package broker

import (
	"container/list"
	"slices"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// maxShares bounds the waiters in one look, most of whom would get nothing.
const maxShares = 64

// state is what a waitlist knows of its source.
//
//	drained, blocked ──wake──► due ──begin──► looking ──wake──► lookingAgain
//	full ──wake, settled──────► ▲               │ end              │ end
//	                            └───────────────┼──────────────────┘
//	                     drained, blocked, full or due, as the look found
type state int

const (
	due          state = iota // there may be messages, so look as soon as somebody waits
	looking                   // one look is under way
	lookingAgain              // and something has changed since it began
	drained                   // there are none until a change wakes it
	blocked                   // others have locked the ones there are, so a timer must wake it
	full                      // the source is at its max_in_flight
)

// waitlist decides when to look at a source on behalf of waiters who want the same
// messages, and whom to answer, first come first served. It does no I/O, reads no clock
// and takes no lock: group does those.
type waitlist struct {
	state      state
	sawSettled bool      // during this look
	waiters    list.List // of *waiter
	overdue    []*waiter // to be answered as soon as a look has found nothing for them
	joined     uint64    // how many waiters there have been
	lookCovers uint64    // joined, when this look began
	looked     uint64    // a look has found nothing for the waiters up to this number
}

// waiter is one request for messages. It holds no connection.
type waiter struct {
	pgstore.Share
	unflushed bool
	group     *group
	answer    chan answer // gets exactly one, unless the waiter leaves first

	number  uint64
	element *list.Element // nil once it is answered or has left
}

// answer is what a waiter gets. It is empty if the waiter's time is up.
type answer struct {
	source     *pgstore.Source // with the settings that the claim ran under
	deliveries []delivery
	problems   []*core.Error
	err        error
}

func (l *waitlist) isLooking() bool { return l.state == looking || l.state == lookingAgain }

// canLook reports whether begin may be called, and needsLook whether it must be.
func (l *waitlist) canLook() bool   { return l.waiters.Len() > 0 && !l.isLooking() }
func (l *waitlist) needsLook() bool { return l.waiters.Len() > 0 && l.state == due }

func (l *waitlist) join(w *waiter) {
	l.joined++
	w.number, w.answer, w.element = l.joined, make(chan answer, 1), l.waiters.PushBack(w)
}

// leave reports false if w has been answered already.
func (l *waitlist) leave(w *waiter) bool {
	if w.element == nil {
		return false
	}
	l.waiters.Remove(w.element)
	if w.element = nil; l.waiters.Len() == 0 {
		l.overdue = nil
	}
	return true
}

func (l *waitlist) reply(w *waiter, a answer) bool {
	waiting := l.leave(w)
	if waiting {
		w.answer <- a
	}
	return waiting
}

// expire has w answered as soon as the source has been looked at on its behalf. Changes
// can be told late, so an empty answer never rests on their absence alone.
func (l *waitlist) expire(w *waiter) {
	switch {
	case w.element == nil:
	case l.isLooking():
		l.overdue = append(l.overdue, w)
	case w.number <= l.looked:
		l.reply(w, answer{})
	default:
		l.overdue, l.state = append(l.overdue, w), due
	}
}

// wake is for when the source may have more to hand out.
func (l *waitlist) wake() {
	if l.isLooking() {
		l.state = lookingAgain
	} else {
		l.state = due
	}
}

// settled is for when one of the source's leases may have ended.
func (l *waitlist) settled() {
	if l.sawSettled = true; l.state == full {
		l.state = due
	}
}

// begin starts a look for the first waiters, until they want enough messages.
func (l *waitlist) begin(enough int) (shares []*waiter) {
	l.state, l.sawSettled, l.lookCovers = looking, false, l.joined
	wanted := 0
	for e := l.waiters.Front(); e != nil && len(shares) < maxShares && wanted < enough; e = e.Next() {
		w := e.Value.(*waiter)
		shares, wanted = append(shares, w), wanted+w.Max
	}
	return shares
}

// end takes the status that a look found, once its waiters have been given what it took.
func (l *waitlist) end(status pgstore.Status) {
	more := status == pgstore.More || status == pgstore.Stale
	if !more {
		l.looked = l.lookCovers
	}
	l.overdue = slices.DeleteFunc(slices.Clone(l.overdue), func(w *waiter) bool {
		if w.number <= l.looked {
			l.reply(w, answer{})
		}
		return w.element == nil
	})
	switch {
	case more || l.state == lookingAgain || len(l.overdue) > 0 || (status == pgstore.Full && l.sawSettled):
		l.state = due
	case status == pgstore.Full:
		l.state = full
	case status == pgstore.Blocked:
		l.state = blocked
	default:
		l.state = drained
	}
}

// fail answers every waiter with an error, and ends any look.
func (l *waitlist) fail(err error) {
	for l.waiters.Len() > 0 {
		l.reply(l.waiters.Front().Value.(*waiter), answer{err: err})
	}
	l.state = due
}
