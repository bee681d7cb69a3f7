package broker

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// scriptedEngine answers each send with its priority as its id, so a test can tell whose
// result a call has got. A batch that sends to queues/bad fails, and one that sends to a
// path in stuck waits until that is closed.
type scriptedEngine struct {
	Engine
	stuck map[core.Path]chan struct{}

	mu      sync.Mutex
	applied []pgstore.Batch
}

func (e *scriptedEngine) Apply(b pgstore.Batch) (r pgstore.Result, err error) {
	e.mu.Lock()
	e.applied = append(e.applied, b)
	e.mu.Unlock()
	for _, t := range b.Sends {
		send := t.Sends[0]
		if wait := e.stuck[send.Destination]; wait != nil {
			<-wait
		}
		if send.Destination == "queues/bad" {
			err = errors.New("spoiled")
		}
		r.Sends = append(r.Sends, pgstore.Committed{Sent: []core.Sent{{ID: core.MessageID(send.Messages[0].Priority)}}})
	}
	r.Claims = make([]pgstore.Claimed, len(b.Claims))
	return r, err
}

func sendTo(c *committers, path core.Path, mark int) *call {
	return c.add(&call{send: &core.Transaction{Sends: []core.Send{{Destination: path, Messages: []*core.Message{{Priority: mark}}}}}})
}

func noLooks(core.Path, int, *ration) *look { return nil }

func TestABadCallFailsAlone(t *testing.T) {
	for seed := range uint64(50) {
		synctest.Test(t, func(t *testing.T) {
			const calls = 150
			random, gate := rand.New(rand.NewPCG(seed, 0)), make(chan struct{})
			engine := &scriptedEngine{stuck: map[core.Path]chan struct{}{"queues/first": gate}}
			c := newCommitters(engine, noLooks)
			sendTo(c, "queues/first", 0)
			synctest.Wait()

			bad := random.Perm(calls)[:1+random.IntN(3)]
			var all []*call
			for i := range calls {
				path := core.Path("queues/good")
				if slices.Contains(bad, i) {
					path = "queues/bad"
				}
				all = append(all, sendTo(c, path, i))
			}
			close(gate)
			for i, call := range all {
				if <-call.done; (call.err != nil) != slices.Contains(bad, i) || (call.err == nil && call.committed.Sent[0].ID != core.MessageID(i)) {
					t.Fatalf("seed %d: call %d got %+v and %v, and the bad ones are %v", seed, i, call.committed, call.err, bad)
				}
			}
			// Halving takes two batches a level for each bad call.
			if n := len(engine.applied); n > 2+16*len(bad) {
				t.Errorf("seed %d: finding %d bad calls took %d batches", seed, len(bad), n)
			}
		})
	}
}

func TestCostlyTopicsLeaveRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		defer close(gate)
		engine := &scriptedEngine{stuck: map[core.Path]chan struct{}{}}
		c := newCommitters(engine, noLooks)
		topics := []core.Path{"topics/a", "topics/b", "topics/c", "topics/d"}
		for _, topic := range topics {
			engine.stuck[topic] = gate
			c.isolate(topic, 2*heavyCost)
		}
		for _, topic := range topics {
			sendTo(c, topic, 0)
		}
		synctest.Wait()
		if n := len(engine.applied); n != maxHeavy {
			t.Errorf("%d heavy batches are running, want %d", n, maxHeavy)
		}
		c.isolate("topics/modest", 20)
		<-sendTo(c, "topics/modest", 0).done
		<-sendTo(c, "queues/q", 0).done
	})
}

func TestAClaimLeavesTheSharedBatchIfItsSourceHasBecomeGated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		engine := &scriptedEngine{stuck: map[core.Path]chan struct{}{"queues/first": gate}}
		c := newCommitters(engine, noLooks)
		sendTo(c, "queues/first", 0)
		synctest.Wait()

		source := &pgstore.Source{Path: "queues/limited"}
		claim, send := c.add(&call{claim: &pgstore.Claim{Source: source}}), sendTo(c, "queues/other", 0)
		source.Gated = true
		close(gate)
		<-claim.done
		<-send.done
		for _, b := range engine.applied {
			if len(b.Claims) > 0 && len(b.Sends) > 0 {
				t.Error("the claim shared a transaction with another queue's send")
			}
		}
	})
}
