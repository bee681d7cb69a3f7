package broker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/postern/postern/internal/batch"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

var (
	sharedLimits   = batch.Limits{Rows: 1000, Bytes: 4 << 20, Running: 4, Overlap: 200}
	isolatedLimits = batch.Limits{Rows: 100, Bytes: 4 << 20, Running: 2}
)

const (
	// A batch's limits count rows. A message is one row, a claim is ten, and four receipts are one.
	claimRows      = 10
	receiptsPerRow = 4

	// Only maxHeavy batches that may make more than heavyCost deliveries run at a time,
	// so that they leave connections for the rest.
	heavyCost = 20_000
	maxHeavy  = 2

	// costLife is how long a topic is taken to be as costly as it was found.
	costLife = 10 * time.Second
	// retryFor bounds the search for the one call that has spoiled a batch.
	retryFor = 8 * time.Second
)

// call is one entry of a batch. It has a settlement, a send, a claim or a group.
type call struct {
	settlement *pgstore.Settlement
	send       *core.Transaction
	claim      *pgstore.Claim
	group      *group // its waiters become a look, and a claim, only when the batch starts
	look       *look

	done      chan struct{} // closed once the rest is set; nil for a group
	settled   pgstore.Settled
	committed pgstore.Committed
	claimed   pgstore.Claimed
	err       error
}

type committer = batch.Batcher[*call]

// committers decides which calls share a transaction. Nearly all go to shared. The
// others are kept apart because they would make it wait, or need not wait for it.
type committers struct {
	engine       Engine
	lookWithSend func(queue core.Path, messages int, r *ration) *look
	heavy        *semaphore.Weighted

	shared      *committer
	conditional *committer // they take a second round trip
	unflushed   *committer // non-persistent sends
	failures    *committer // they may forward dead letters

	mu       sync.RWMutex
	isolated map[core.Path]*isolated
}

// isolated commits for one path: the sends to a costly topic, or the claims on a gated
// source, which wait for other gateways' claims.
type isolated struct {
	*committer
	cost    int // a topic's FanOutCost
	foundAt time.Time
}

func newCommitters(engine Engine, lookWithSend func(core.Path, int, *ration) *look) *committers {
	c := &committers{engine: engine, lookWithSend: lookWithSend, heavy: semaphore.NewWeighted(maxHeavy), isolated: map[core.Path]*isolated{}}
	alone := func(calls []*call) { c.run(calls, 0) }
	c.shared, c.conditional = c.newLeasing(), c.newLeasing()
	c.unflushed, c.failures = batch.New(sharedLimits, alone), batch.New(sharedLimits, alone)
	return c
}

// newLeasing returns a committer whose batches lease their new messages to waiting consumers.
func (c *committers) newLeasing() *committer {
	var rations rationer
	var leasing *committer
	leasing = batch.New(sharedLimits, func(calls []*call) {
		r := rations.next(calls)
		calls = slices.DeleteFunc(c.addLooks(beginLooks(calls, r), r), c.passOnIfGated)
		if c.run(calls, 0); leasing == c.shared && slices.ContainsFunc(calls, (*call).keepsUp) {
			leasing.Expect(turnaround, hasSendAndAck)
		}
	})
	return leasing
}

// passOnIfGated gives a claim to its source's own committer, if the source has become
// gated since the claim was queued. Its wait for other gateways would hold up the batch.
func (c *committers) passOnIfGated(next *call) bool {
	gated := next.claim != nil && next.claim.Source.Gated
	if gated {
		c.forClaims(next.claim.Source).Add(next, claimRows, 0)
	}
	return gated
}

// add queues a call. For a group it needs source.mu. For any other, the caller then waits on its done.
func (c *committers) add(next *call) *call {
	if next.group == nil {
		next.done = make(chan struct{})
	}
	switch {
	case next.send != nil:
		messages, bytes := next.send.Size()
		c.forSend(next.send).Add(next, messages+len(next.send.Acks), bytes)
	case next.settlement != nil && next.settlement.MayForward():
		c.failures.Add(next, len(next.settlement.Receipts), 0)
	case next.settlement != nil:
		c.shared.Add(next, 1+len(next.settlement.Receipts)/receiptsPerRow, 0)
	case next.claim != nil && next.claim.Followers.PerGroup > 0 && next.claim.Followers.Selector != nil:
		c.isolate(next.claim.Source.Path, 0).Add(next, claimRows, 0) // the database runs that selector, which may be long
	case next.claim != nil:
		c.forClaims(next.claim.Source).Add(next, claimRows, 0)
	case next.group.trickling(): // it may have to wait its turn, so it is no reason to start a batch early
		c.forClaims(next.group.source.settings.Load()).Add(next, 0, 0)
	default:
		c.forClaims(next.group.source.settings.Load()).Add(next, claimRows, 0)
	}
	return next
}

func (c *committers) forSend(t *core.Transaction) *committer {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var costliest *isolated
	for _, send := range t.Sends {
		if own := c.isolated[send.Destination]; own != nil && own.cost > 0 && (costliest == nil || own.cost > costliest.cost) {
			costliest = own
		}
	}
	switch {
	case costliest != nil:
		return costliest.committer
	case t.Conditional():
		return c.conditional
	case t.Durable():
		return c.shared
	}
	return c.unflushed
}

func (c *committers) forClaims(source *pgstore.Source) *committer {
	if !source.Gated {
		return c.shared
	}
	return c.isolate(source.Path, 0)
}

// isolate returns a path's own committer, and notes its cost.
func (c *committers) isolate(path core.Path, cost int) *committer {
	c.mu.Lock()
	defer c.mu.Unlock()
	own := c.isolated[path]
	if own == nil {
		own = &isolated{}
		own.committer = batch.New(isolatedLimits, func(calls []*call) {
			c.mu.RLock()
			cost := own.cost
			c.mu.RUnlock()
			c.run(beginLooks(calls, nil), cost)
		})
		c.isolated[path] = own
	}
	own.cost, own.foundAt = cost, time.Now()
	return own.committer
}

// checkCosts drops the committers that have been idle, and brings the others' costs up to date.
func (c *committers) checkCosts(ctx context.Context) {
	var outdated []core.Path
	c.mu.Lock()
	maps.DeleteFunc(c.isolated, func(path core.Path, own *isolated) bool {
		old, idle := time.Since(own.foundAt) > costLife, own.Idle()
		if old && !idle && own.cost > 0 {
			outdated = append(outdated, path)
		}
		return old && idle
	})
	c.mu.Unlock()
	for _, topic := range outdated {
		if cost, err := c.engine.FanOutCost(ctx, topic); err == nil {
			c.isolate(topic, cost)
		}
	}
}

// beginLooks turns the calls for groups into claims, and drops those that have no need of one any more.
func beginLooks(calls []*call, r *ration) []*call {
	begun := calls[:0]
	for _, c := range calls {
		if c.group != nil && c.look == nil {
			if c.look = c.group.beginQueued(r); c.look == nil {
				continue
			}
			c.claim = &c.look.claim
		}
		begun = append(begun, c)
	}
	return begun
}

// addLooks adds a claim for the consumers who wait on a queue that the batch sends to.
// They then get the new messages leased as they are stored, which saves a commit.
func (c *committers) addLooks(calls []*call, r *ration) []*call {
	sent := map[core.Path]int{}
	for _, call := range calls {
		if call.send != nil {
			for _, send := range call.send.Sends {
				sent[send.Destination] += len(send.Messages)
			}
		}
	}
	for queue, messages := range sent {
		if l := c.lookWithSend(queue, messages, r); l != nil {
			calls = append(calls, &call{group: l.group, look: l, claim: &l.claim})
		}
	}
	return calls
}

func (c *committers) run(calls []*call, cost int) {
	messages := 0
	for _, call := range calls {
		if call.send != nil {
			n, _ := call.send.Size()
			messages += n
		}
	}
	if messages*cost > heavyCost {
		_ = c.heavy.Acquire(context.Background(), 1) // that context never ends
		defer c.heavy.Release(1)
	}
	if len(calls) > 0 {
		c.apply(calls, cost, time.Now().Add(retryFor))
	}
}

// apply commits calls together. If one of them may have spoiled that for the others, it
// tries each half in turn, until the deadline.
func (c *committers) apply(calls []*call, cost int, deadline time.Time) {
	b := pgstore.Batch{Cost: cost}
	for _, call := range calls {
		switch {
		case call.settlement != nil:
			b.Settlements = append(b.Settlements, *call.settlement)
		case call.send != nil:
			b.Sends = append(b.Sends, call.send)
		default:
			b.Claims = append(b.Claims, *call.claim)
		}
	}
	result, err := c.engine.Apply(b)
	// A wait that has run out says nothing against any one call, so those may share its error.
	if len(calls) > 1 && pgstore.OneCallsFault(err) && (core.CodeOf(err) != core.Unavailable || time.Now().Before(deadline)) {
		c.apply(calls[:len(calls)/2], cost, deadline)
		c.apply(calls[len(calls)/2:], cost, deadline)
		return
	}
	for _, call := range calls {
		switch call.err = err; {
		case err != nil && call.claim != nil && core.CodeOf(err) == core.OutcomeUnknown:
			call.err = pgstore.Unavailable(err) // leases that nobody was given only have to run out
		case err != nil:
		case call.settlement != nil:
			call.settled, result.Settlements = result.Settlements[0], result.Settlements[1:]
		case call.send != nil:
			call.committed, result.Sends = result.Sends[0], result.Sends[1:]
		default:
			call.claimed, result.Claims = result.Claims[0], result.Claims[1:]
		}
		if call.look != nil {
			call.look.claimed(call.claimed, call.err)
		} else {
			close(call.done)
		}
	}
}
