package broker

import (
	"container/list"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// maxTakers bounds the waiters in one claim, most of whom would get nothing.
const maxTakers = 64

// lane serves, first come first served, the waiters of a line who want the same
// messages. It works in rounds, one at a time, and only while it has reason to.
type lane struct {
	line   *line
	keys   pgstore.Keys
	choice *choice // nil if any message will do

	// Guarded by line.mu.
	waiters  list.List // of *waiter
	joined   uint64    // how many waiters there have been
	looked   uint64    // a round has found nothing for the waiters up to this number
	overdue  []*waiter // to be answered as soon as that is true of them
	running  bool
	woken    bool
	empty    bool   // nothing was left as of readies
	full     bool   // the source was at its max_in_flight
	readies  uint64 // line.readies when the cursor was last brought up to date
	resets   uint64
	freshAt  time.Time // when the cursor was last known to be up to date
	usedAt   time.Time
	lowerTo  []int64
	patience time.Duration // before looking again at rows that others hold

	// Used by the running round alone.
	cursor pgstore.Cursor
}

// waiter is one request for messages. It holds no connection.
type waiter struct {
	pgstore.Taker
	unflushed bool
	lane      *lane
	answer    chan answer // gets exactly one, unless the waiter leaves first

	number  uint64
	element *list.Element // nil once it is answered or has left
}

type answer struct {
	source     *pgstore.Source // with the settings that the claim ran under
	deliveries []delivery
	problems   []*core.Error
	err        error
}

// delivery is a leased message on its way to a consumer.
type delivery struct {
	verdict
	judged bool  // the plugins ran before the claim
	seq    int64 // its number on a dups_ok stream

	claimedAt time.Time
}

// round is what one look at the source came to.
type round struct {
	source   *pgstore.Source
	status   pgstore.Status
	taken    [][]delivery // by taker
	problems []*core.Error
	caughtUp bool // the cursor is up to date
	more     bool // another round at once may find more
	held     bool // ready rows were seen and could not be taken
}

// join needs line.mu, as do the lane's other methods but run and those it calls unlocked.
func (l *lane) join(w *waiter) {
	l.joined++
	w.lane, w.number, w.answer = l, l.joined, make(chan answer, 1)
	w.element = l.waiters.PushBack(w)
	l.line.waiting[l] = struct{}{}
	if !l.empty || l.readies != l.line.readies || l.line.gone.Load() {
		l.wake()
	}
}

func (l *lane) remove(w *waiter) {
	l.waiters.Remove(w.element)
	w.element, l.usedAt = nil, time.Now()
	if l.waiters.Len() == 0 {
		delete(l.line.waiting, l)
		l.overdue = nil
	}
}

func (l *lane) reply(w *waiter, a answer) {
	l.remove(w)
	w.answer <- a
}

// expire has w answered as soon as the source has been looked at on its behalf.
// Hints can be late, so an empty answer never rests on them alone.
func (w *waiter) expire() {
	l := w.lane
	l.line.mu.Lock()
	defer l.line.mu.Unlock()
	switch {
	case w.element == nil:
	case w.number <= l.looked && !l.running:
		l.reply(w, answer{})
	default:
		l.overdue = append(l.overdue, w)
		if !l.running {
			l.wake()
		}
	}
}

// leave withdraws w, and releases whatever has been or is being claimed for it.
func (w *waiter) leave() {
	l := w.lane
	l.line.mu.Lock()
	defer l.line.mu.Unlock()
	if w.element != nil {
		l.remove(w)
		return
	}
	select {
	case a := <-w.answer:
		l.line.broker.releaseLater(a.deliveries)
	default:
	}
}

func (b *Broker) releaseLater(deliveries []delivery) {
	if len(deliveries) > 0 {
		b.running.Go(func() { b.Release(messagesOf(deliveries)) })
	}
}

func messagesOf(deliveries []delivery) []*core.Message {
	messages := make([]*core.Message, len(deliveries))
	for i, d := range deliveries {
		messages[i] = d.message
	}
	return messages
}

func (l *lane) wake() {
	if l.woken = true; !l.running && l.waiters.Len() > 0 {
		l.running = true
		l.line.broker.running.Go(l.run)
	}
}

func (l *lane) run() {
	line := l.line
	line.mu.Lock()
	defer line.mu.Unlock()
	for l.waiters.Len() > 0 && (l.woken || len(l.overdue) > 0) {
		takers := l.takers()
		start, joined, readies, settles := time.Now(), l.joined, line.readies, line.settles
		forget := l.resets != line.resets || start.Sub(l.freshAt) > pgstore.CursorLife
		l.cursor, l.lowerTo = l.cursor.Lower(l.lowerTo...), nil
		l.woken, l.empty, l.resets = false, false, line.resets

		line.mu.Unlock()
		r, err := l.look(takers, forget)
		line.mu.Lock()

		if err != nil {
			for l.waiters.Len() > 0 {
				l.reply(l.waiters.Front().Value.(*waiter), answer{err: err})
			}
			break
		}
		if r.caughtUp {
			l.readies, l.freshAt = readies, start
		}
		l.full = r.status == pgstore.Full
		l.empty = r.caughtUp && !r.more && !r.held && r.status == pgstore.Serving
		l.woken = l.woken || r.more || (l.full && settles != line.settles)
		if !r.more {
			l.looked = joined
		}
		l.hand(takers, r)
		if l.patience = min(2*l.patience+time.Millisecond, 250*time.Millisecond); !r.held || r.more {
			l.patience = 0
		} else {
			time.AfterFunc(l.patience, l.wakeLater)
		}
	}
	l.running = false
}

func (l *lane) wakeLater() {
	l.line.mu.Lock()
	defer l.line.mu.Unlock()
	if !l.empty {
		l.wake()
	}
}

func (l *lane) takers() []*waiter {
	var takers []*waiter
	wanted := 0
	for e := l.waiters.Front(); e != nil && len(takers) < maxTakers && wanted < core.MaxBatch; e = e.Next() {
		w := e.Value.(*waiter)
		takers, wanted = append(takers, w), wanted+w.Max
	}
	return takers
}

// hand answers the takers who got something, and the overdue who will not.
func (l *lane) hand(takers []*waiter, r round) {
	for i, w := range takers {
		var taken []delivery
		if i < len(r.taken) {
			taken = r.taken[i]
		}
		if w.element == nil {
			l.line.broker.releaseLater(taken)
		} else if len(taken)+len(r.problems) > 0 {
			l.reply(w, answer{source: r.source, deliveries: taken, problems: r.problems})
		}
	}
	overdue := l.overdue
	l.overdue = nil
	for _, w := range overdue {
		if w.element != nil && w.number <= l.looked {
			l.reply(w, answer{})
		} else if w.element != nil {
			l.overdue = append(l.overdue, w)
		}
	}
}
