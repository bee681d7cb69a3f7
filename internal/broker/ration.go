package broker

import (
	"slices"
	"sync/atomic"
	"time"
)

const (
	// A group is trickling for trickleFor after a look that took fewer than plenty messages.
	trickleFor = 100 * time.Millisecond
	plenty     = 32

	tricklingLooks = 2
)

// ration is how many more trickling groups may look in one batch. A claim and its response
// cost about as much for one message as for ten. So while sends keep a committer busy, and
// many sources each get a message or two in every batch, their consumers take turns and get
// several at once. After trickleFor a group no longer has to take turns.
//
// A nil ration sets no limit.
type ration int

// take reports whether g may look in this batch. It needs source.mu.
func (r *ration) take(g *group) bool {
	if r == nil || !g.trickling() {
		return true
	}
	*r--
	return *r >= 0
}

func (g *group) trickling() bool {
	return g.served < plenty && !g.behind && time.Since(g.servedAt) < trickleFor
}

// rationer gives each of a committer's batches its ration.
type rationer struct{ lastHadSends atomic.Bool }

// next returns the ration for a batch. There is none after two batches in a row without sends,
// because the senders may be waiting for these very consumers. A single such batch proves
// nothing: it can start before the senders of the last one have had their responses.
func (r *rationer) next(calls []*call) *ration {
	hasSends := slices.ContainsFunc(calls, func(c *call) bool { return c.send != nil })
	if lastHadSends := r.lastHadSends.Swap(hasSends); !hasSends && !lastHadSends {
		return nil
	}
	return new(ration(tricklingLooks))
}
