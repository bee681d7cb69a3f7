package broker

import (
	"time"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// groupKey is what the consumers of a waiter group have in common.
type groupKey struct {
	selector, filters string
	perGroup          int               // 0 if they take only the heads of message groups
	connection        core.ConnectionID // set on an exclusive source
}

// anyMessage is the key of the consumers who ask for nothing special.
var anyMessage groupKey

// group is a waiter group: the consumers of one source who want the same messages. It
// runs the looks that its waitlist asks for. source.mu guards it, and its methods need
// that unless they say otherwise.
type group struct {
	groupKey
	source    *sourceState
	selection *selection // nil if any message will do

	list      waitlist
	scheduled bool          // a look is on its way to beginning
	begun     uint64        // how many looks it has had
	behind    bool          // the last one left messages for the next
	retryIn   time.Duration // while it is blocked
	retry     *time.Timer
	throttled bool // by max_rate, at its last look
	usedAt    time.Time
	servedAt  time.Time // when a look last took something
	served    int       // how many messages that was

	cursor   pgstore.Cursor // a selection keeps a search instead
	validAt  time.Time      // when either was last known to be up to date; zero if there is none
	hasNewer bool           // the source has changed since
}

// look is one attempt to get messages for some waiters.
type look struct {
	group *group
	turn
	claim     pgstore.Claim
	fromStart bool // the group has no cursor or search that can be trusted
	optional  bool // it goes with a send, and the group had no need of it
	began     time.Time
	resets    uint64
}

// finding is what a look came to.
type finding struct {
	status   pgstore.Status
	wait     time.Duration // if it is throttled
	caughtUp bool          // the cursor or search is now up to date
	taken    [][]delivery  // for each waiter
	problems []*core.Error
}

func (g *group) valid() bool { return time.Since(g.validAt) < pgstore.CursorLife }

// update follows every change to the waitlist, and starts a look if one is needed.
func (g *group) update() {
	s := g.source
	if g.list.waiters.Len() > 0 {
		s.waiting[g] = struct{}{}
	} else {
		delete(s.waiting, g)
		g.usedAt = time.Now()
	}
	if !g.list.needsLook() || g.scheduled {
		return
	}
	if s.gone {
		g.list.fail(errGone)
		g.update()
		return
	}
	// Close must wait for the look, which may take messages that then need releasing.
	s.broker.running.Add(1)
	switch g.scheduled = true; {
	case g.selection != nil:
		go g.selectMessages()
	case g.valid():
		s.broker.committers.add(&call{group: g})
	default:
		go g.seek(s.resets)
	}
}

// seek finds a cursor, which a claim needs. It takes source.mu itself.
func (g *group) seek(resets uint64) {
	s, b, began := g.source, g.source.broker, time.Now()
	defer b.running.Done()
	cursor, err := b.config.Engine.Seek(b.closing, s.settings.Load())
	s.mu.Lock()
	defer s.mu.Unlock()
	if g.scheduled = false; err != nil {
		g.list.fail(err)
	} else if resets == s.resets {
		g.cursor, g.validAt, g.hasNewer = cursor, began, true
	}
	g.update()
}

// beginQueued returns the look that update asked for, or nil if there is no longer a need
// for it or a way to, or if it must wait for a later batch. It takes source.mu itself.
func (g *group) beginQueued(r *ration) *look {
	s := g.source
	defer s.broker.running.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	if g.scheduled = false; !g.list.needsLook() || s.gone || (g.selection == nil && !g.valid()) || !r.take(g) {
		g.update()
		return nil
	}
	return g.begin(g.enough(fewMessages))
}

// fewMessages is what a group expects to find when it is not behind.
const fewMessages = 200

// enough is how many messages the waiters of a look should want between them. Any further
// waiters stay out of it, and so are free to take the next batch of sends.
func (g *group) enough(expected int) int {
	switch {
	case g.perGroup > 0: // a message group must not be divided between two
		return 1
	case g.behind || g.selection != nil:
		return core.MaxBatch
	}
	return expected
}

// takesNew reports whether the group's claims can go in the batches of its queue's sends.
func (g *group) takesNew() bool {
	return g != nil && g.valid() && !g.source.gone && !g.source.settings.Load().Gated
}

// lookWithSend returns a look for the consumers who wait for any message of a queue, or nil.
func (b *Broker) lookWithSend(queue core.Path, messages int, r *ration) *look {
	s := b.cachedSource(queue)
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[anyMessage]
	if !g.takesNew() || !g.list.hasFree() || !r.take(g) {
		return nil
	}
	optional := g.list.state != due
	if !optional {
		messages += fewMessages
	}
	l := g.begin(g.enough(messages))
	if l != nil {
		l.optional = optional
	}
	return l
}

// begin returns nil if no waiter is free.
func (g *group) begin(enough int) *look {
	s := g.source
	t, begun := g.list.begin(enough)
	if !begun {
		return nil
	}
	s.broker.running.Add(1)
	l := &look{group: g, turn: t, fromStart: !g.valid(), began: time.Now(), resets: s.resets}
	l.claim = pgstore.Claim{Source: s.settings.Load(), Cursor: g.cursor, Unflushed: true}
	if l.claim.Followers.PerGroup = g.perGroup; g.selection != nil {
		l.claim.Followers.Selector = g.selection.selector
	}
	for _, w := range l.waiters {
		l.claim.Shares, l.claim.Unflushed = append(l.claim.Shares, w.Share), l.claim.Unflushed && w.unflushed
	}
	g.begun++
	g.hasNewer = false
	return l
}

// selectMessages runs a look of a group that has a selection. It takes source.mu itself.
func (g *group) selectMessages() {
	if l := g.beginQueued(nil); l != nil {
		l.end(g.selection.look(l))
	}
}

// claimed ends a look that was one claim. It is called by a committer, so it does not block.
func (l *look) claimed(claimed pgstore.Claimed, err error) {
	if err != nil && l.optional {
		// The fault may lie with the send. If not, the group's own look will meet it again.
		claimed.Status, err = pgstore.More, nil
	}
	f := finding{status: claimed.Status, wait: claimed.Wait, caughtUp: !claimed.Cursor.Fresh(), taken: deliveriesOf(l.claim, claimed.Leases, nil)}
	if l.claim.Cursor = claimed.Cursor; f.status == pgstore.Stale {
		go l.end(f, err)
	} else {
		l.end(f, err)
	}
}

// end gives the waiters what a look has found. It takes source.mu itself.
func (l *look) end(f finding, err error) {
	g, s := l.group, l.group.source
	defer s.broker.running.Done()
	if err == nil && f.status == pgstore.Stale {
		err = s.refresh()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	defer g.update()
	if !f.caughtUp || l.resets != s.resets {
		g.hasNewer = true
	} else if l.began.After(g.validAt) {
		g.cursor, g.validAt = l.claim.Cursor, l.began
	}
	if g.behind = f.status == pgstore.More; err != nil {
		g.list.fail(err)
	}
	served := 0
	for i, w := range l.waiters {
		a := answer{source: l.claim.Source, problems: f.problems}
		if i < len(f.taken) {
			a.deliveries = f.taken[i]
		}
		served += len(a.deliveries)
		if (len(a.deliveries)+len(a.problems) > 0 || w.leaving) && !g.list.reply(w, a) {
			s.broker.releaseLater(a.deliveries)
		}
	}
	if served > 0 {
		g.servedAt, g.served = l.began, served
	}
	g.list.end(l.turn, f.status)
	g.setRetry(f)
}

const (
	// A standby looks at most this often, however busy its source is.
	standbyRest = 250 * time.Millisecond
	// A throttled group looks again within these bounds. The upper one is how long a new max_rate may go unnoticed.
	leastThrottle, mostThrottle = 10 * time.Millisecond, time.Second
)

// setRetry sets the timer that ends a rest, or wakes a blocked group, if a look has left the need for one.
func (g *group) setRetry(f finding) {
	g.throttled = f.status == pgstore.Throttled
	switch {
	case g.throttled:
		g.retryIn = min(max(f.wait, leastThrottle), mostThrottle)
	case f.status == pgstore.Standby:
		g.retryIn = standbyRest
	case g.list.state == blocked:
		g.retryIn = min(2*g.retryIn+time.Millisecond, 250*time.Millisecond)
	default:
		g.retryIn = 0
		return
	}
	if g.retry != nil {
		g.retry.Stop()
	}
	g.retry = time.AfterFunc(g.retryIn, func() {
		g.source.mu.Lock()
		defer g.source.mu.Unlock()
		g.list.retry()
		g.update()
	})
}

func (g *group) wake() {
	g.list.wake()
	g.update()
}

// invalidate makes the group start again from the beginning of its source.
func (g *group) invalidate() {
	g.validAt = time.Time{}
	g.wake()
}

// expire has w answered, if only with nothing. It takes source.mu itself.
func (w *waiter) expire() {
	g := w.group
	g.source.mu.Lock()
	defer g.source.mu.Unlock()
	g.list.expire(w)
	g.update()
}

// throttled reports whether max_rate is holding back w's group. It takes source.mu itself.
func (w *waiter) throttled() bool {
	w.group.source.mu.Lock()
	defer w.group.source.mu.Unlock()
	return w.group.throttled
}

// leave withdraws w, and returns once whatever has been or is being claimed for it is released. A client
// that has seen its call end then gets those messages before any later one. It takes source.mu itself.
func (w *waiter) leave() {
	g := w.group
	g.source.mu.Lock()
	if w.leaving = true; !w.inLook {
		g.list.reply(w, answer{})
		g.update()
	}
	g.source.mu.Unlock()
	g.source.broker.release(leaseReceipts((<-w.answer).deliveries))
}

// delivery is a leased message on its way to a consumer. Its Message is nil until it is loaded.
type delivery struct {
	chain.Result
	lease  pgstore.Lease
	judged bool  // the plugins ran before the claim
	seq    int64 // its number on a dups_ok stream
}

// deliveriesOf takes the results of plugins that ran before the claim, if any did.
func deliveriesOf(claim pgstore.Claim, leases [][]pgstore.Lease, judged map[core.MessageID]chain.Result) [][]delivery {
	taken := make([][]delivery, len(leases))
	for share, leases := range leases {
		taken[share] = make([]delivery, len(leases))
		for i, lease := range leases {
			d := &taken[share][i]
			d.lease, d.seq = lease, claim.Shares[share].Seq+int64(i)
			d.Result, d.judged = judged[lease.Receipt.MessageID]
		}
	}
	return taken
}

func messagesOf(deliveries []delivery) []*core.Message {
	messages := make([]*core.Message, len(deliveries))
	for i := range deliveries {
		messages[i] = deliveries[i].Message
	}
	return messages
}
