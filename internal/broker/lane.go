package broker

import (
	"container/list"
	"time"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// maxTakers bounds the waiters in one claim, most of whom would get nothing.
const maxTakers = 64

// lane serves, first come first served, the waiters of a line who want the same
// messages. It works in rounds, and only while it has reason to. It runs one at a
// time itself; others may ride in the transactions of sends (see offer.go).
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
	behind   bool   // the last round left messages for the next
	full     bool   // the source was at its max_in_flight
	readies  uint64 // line.readies when the cursor was last brought up to date
	resets   uint64
	freshAt  time.Time // when the cursor was last known to be up to date
	usedAt   time.Time
	cursor   pgstore.Cursor
	lowerTo  []int64
	patience time.Duration // before looking again at rows that others hold
}

// waiter is one request for messages. It holds no connection.
type waiter struct {
	pgstore.Taker
	unflushed bool
	lane      *lane
	answer    chan answer // gets exactly one, unless the waiter leaves first

	number  uint64
	element *list.Element // nil once it is answered or has left
	taking  bool          // it is in a round
}

type answer struct {
	source     *pgstore.Source // with the settings that the claim ran under
	deliveries []delivery
	problems   []*core.Error
	err        error
}

// delivery is a leased message on its way to a consumer.
type delivery struct {
	chain.Result // has no Message until collect loads it, unless judged
	lease        pgstore.Lease
	judged       bool  // the plugins ran before the claim
	seq          int64 // its number on a dups_ok stream
}

// round is what one look at the source came to.
type round struct {
	cursor   pgstore.Cursor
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
	case w.number <= l.looked && !w.taking && !l.running:
		l.reply(w, answer{})
	default:
		l.overdue = append(l.overdue, w)
		if !l.running && !w.taking {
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
		b.running.Go(func() { b.release(leaseReceipts(deliveries)) })
	}
}

func messagesOf(deliveries []delivery) []*core.Message {
	messages := make([]*core.Message, len(deliveries))
	for i, d := range deliveries {
		messages[i] = d.Message
	}
	return messages
}

func (l *lane) wake() {
	if l.woken = true; !l.awaitsSend() {
		l.start()
	}
}

func (l *lane) start() {
	if l.woken && !l.running && l.waiters.Len() > 0 {
		l.running = true
		l.line.broker.running.Go(l.run)
	}
}

func (l *lane) run() {
	line := l.line
	line.mu.Lock()
	defer line.mu.Unlock()
	for again := true; again; again = l.woken && !l.awaitsSend() {
		t := l.begin(core.MaxBatch)
		if t == nil {
			break
		}
		line.mu.Unlock()
		r, err := l.look(t)
		line.mu.Lock()
		l.end(t, r, err)
	}
	l.running = false
}

// turn is how things stood when a round began.
type turn struct {
	takers                           []*waiter
	claim                            pgstore.Claim
	forget                           bool // what the lane remembers of the source cannot be trusted
	start                            time.Time
	joined, readies, settles, resets uint64
}

func (l *lane) outdated() bool {
	return l.resets != l.line.resets || time.Since(l.freshAt) > pgstore.CursorLife
}

// begin takes waiters until they want enough messages. It returns nil if none is free.
func (l *lane) begin(enough int) *turn {
	line := l.line
	t := &turn{forget: l.outdated(), start: time.Now(), joined: l.joined, readies: line.readies, settles: line.settles, resets: line.resets}
	if t.forget {
		l.cursor = pgstore.Cursor{}
	}
	t.claim = pgstore.Claim{Source: line.source.Load(), Cursor: l.cursor.Lower(l.lowerTo...), Unflushed: true}
	wanted := 0
	for e := l.waiters.Front(); e != nil && len(t.takers) < maxTakers && wanted < enough; e = e.Next() {
		if w := e.Value.(*waiter); !w.taking {
			w.taking, wanted = true, wanted+w.Max
			t.takers, t.claim.Takers = append(t.takers, w), append(t.claim.Takers, w.Taker)
			t.claim.Unflushed = t.claim.Unflushed && w.unflushed
		}
	}
	if t.takers == nil {
		return nil
	}
	l.woken, l.empty, l.lowerTo = false, false, nil
	return t
}

func (l *lane) end(t *turn, r round, err error) {
	for _, w := range t.takers {
		w.taking = false
	}
	if err != nil {
		for l.waiters.Len() > 0 {
			l.reply(l.waiters.Front().Value.(*waiter), answer{err: err})
		}
		return
	}
	// Rounds may end in any order: each one's cursor is right as of its own beginning.
	if r.caughtUp {
		l.cursor, l.readies, l.resets, l.freshAt = r.cursor, t.readies, t.resets, t.start
	}
	l.full, l.behind = r.status == pgstore.Full, r.more
	l.empty = r.caughtUp && !r.more && !r.held && r.status == pgstore.Serving
	if !r.more {
		l.looked = max(l.looked, t.joined)
	}
	l.hand(t, r)
	l.woken = l.woken || r.more || len(l.overdue) > 0 || (l.full && t.settles != l.line.settles)
	if l.patience = min(2*l.patience+time.Millisecond, 250*time.Millisecond); !r.held || r.more {
		l.patience = 0
	} else {
		time.AfterFunc(l.patience, l.wakeLater)
	}
}

func (l *lane) wakeLater() {
	l.line.mu.Lock()
	defer l.line.mu.Unlock()
	if !l.empty {
		l.wake()
	}
}

// hand answers the takers who got something, and the overdue who will not.
func (l *lane) hand(t *turn, r round) {
	for i, w := range t.takers {
		var taken []delivery
		if i < len(r.taken) {
			taken = r.taken[i]
		}
		if w.element == nil {
			l.line.broker.releaseLater(taken)
		} else if len(taken)+len(r.problems) > 0 {
			l.reply(w, answer{source: t.claim.Source, deliveries: taken, problems: r.problems})
		}
	}
	overdue := l.overdue
	l.overdue = nil
	for _, w := range overdue {
		if w.element != nil && w.number <= l.looked && !w.taking {
			l.reply(w, answer{})
		} else if w.element != nil {
			l.overdue = append(l.overdue, w)
		}
	}
}
