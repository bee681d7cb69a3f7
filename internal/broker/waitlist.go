package broker

import (
	"container/list"
	"slices"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// maxShares bounds the waiters in one look, most of whom would get nothing.
const maxShares = 64

// state is what a waitlist knows of its source. wake leads from any state to due, and so
// does settled from full. begin leads to looking, and the end of the last look under way
// leads on to what that has found, unless the state has become due meanwhile.
type state int

const (
	due     state = iota // there may be messages, so look as soon as somebody waits
	looking              // nothing has changed since the latest look began
	drained              // there are none until a change wakes it
	blocked              // others have locked the ones there are, or max_rate holds them back, so a timer must wake it
	full                 // the source must wait for leases to end
	standby              // the source serves another connection, until a change wakes it
)

// waitlist decides when to look at a source on behalf of waiters who want the same
// messages, and whom to answer, first come first served. It does no I/O, reads no clock
// and takes no lock: group does those.
//
// It asks for one look at a time, but each batch of sends may bring another.
type waitlist struct {
	state      state
	resting    bool      // until retry, it looks only for a waiter whose time is up
	looks      int       // under way
	sawSettled bool      // since the latest look began
	waiters    list.List // of *waiter
	overdue    []*waiter // to be answered as soon as a look has found nothing for them
	joined     uint64    // how many waiters there have been
	looked     uint64    // a look has found nothing for the waiters up to this number
}

// turn is the waiters that one look serves.
type turn struct {
	waiters []*waiter
	joined  uint64 // when it began
}

// waiter is one request for messages. It holds no connection.
type waiter struct {
	pgstore.Share
	unflushed bool
	group     *group
	answer    chan answer // gets exactly one
	leaving   bool        // it wants that as soon as its look is over, and will release it

	number  uint64
	inLook  bool
	element *list.Element // nil once it is answered or has left
}

// answer is what a waiter gets. It is empty if the waiter's time is up.
type answer struct {
	source     *pgstore.Source // with the settings that the claim ran under
	deliveries []delivery
	problems   []*core.Error
	throttled  bool // it is empty because of max_rate
	err        error
}

func (l *waitlist) needsLook() bool {
	return l.state == due && l.looks == 0 && l.waiters.Len() > 0 && (!l.resting || len(l.overdue) > 0)
}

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
	case l.looks > 0:
		l.overdue = append(l.overdue, w)
	case w.number <= l.looked:
		l.reply(w, answer{})
	default:
		l.overdue, l.state = append(l.overdue, w), due
	}
}

// wake is for when the source may have more to hand out.
func (l *waitlist) wake() { l.state = due }

// retry is for the timer that follows a look which was blocked, throttled or made as a standby.
func (l *waitlist) retry() {
	if l.resting = false; l.state == blocked {
		l.state = due
	}
}

// settled is for when one of the source's leases may have ended.
func (l *waitlist) settled() {
	if l.sawSettled = true; l.state == full {
		l.state = due
	}
}

// hasFree reports whether a waiter is in no look.
func (l *waitlist) hasFree() bool {
	for e := l.waiters.Front(); e != nil; e = e.Next() {
		if !e.Value.(*waiter).inLook {
			return true
		}
	}
	return false
}

// begin starts a look for the first free waiters, until they want enough messages. It
// reports false if none is free.
func (l *waitlist) begin(enough int) (t turn, begun bool) {
	wanted := 0
	for e := l.waiters.Front(); e != nil && len(t.waiters) < maxShares && wanted < enough; e = e.Next() {
		if w := e.Value.(*waiter); !w.inLook {
			w.inLook, t.waiters, wanted = true, append(t.waiters, w), wanted+w.Max
		}
	}
	if t.waiters == nil {
		return t, false
	}
	l.state, l.sawSettled, l.looks, t.joined = looking, false, l.looks+1, l.joined
	return t, true
}

// end takes the status that a look found, once its waiters have been given what it took.
func (l *waitlist) end(t turn, status pgstore.Status) {
	l.looks--
	l.resting = status == pgstore.Throttled || status == pgstore.Standby
	for _, w := range t.waiters {
		w.inLook = false
	}
	more := status == pgstore.More || status == pgstore.Stale
	if !more {
		l.looked = max(l.looked, t.joined)
	}
	l.overdue = slices.DeleteFunc(slices.Clone(l.overdue), func(w *waiter) bool {
		if w.number <= l.looked && !w.inLook {
			l.reply(w, answer{})
		}
		return w.element == nil
	})
	switch {
	case l.state == due:
	case more || (status == pgstore.Full && l.sawSettled) || (status != pgstore.Drained && l.looks > 0):
		l.state = due
	case l.looks > 0:
	case len(l.overdue) > 0:
		l.state = due
	case status == pgstore.Full:
		l.state = full
	case status == pgstore.Blocked || status == pgstore.Throttled:
		l.state = blocked
	case status == pgstore.Standby:
		l.state = standby
	default:
		l.state = drained
	}
}

// fail answers every waiter with an error.
func (l *waitlist) fail(err error) {
	for l.waiters.Len() > 0 {
		l.reply(l.waiters.Front().Value.(*waiter), answer{err: err})
	}
	l.state = due
}
