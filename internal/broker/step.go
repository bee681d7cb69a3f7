package broker

import (
	"slices"
	"time"

	"github.com/postern/postern/pgstore"
)

// A merging sender and a listener that keeps up with it are answered by the same batch, and are both
// back in a moment. If the first to return started a batch alone, they would fall out of step: every
// round would take two commits, and no message would be leased as it is stored. So that batch waits for both.
const (
	turnaround = 3 * time.Millisecond
	// leastInStep is the fewest messages in a response that are worth such a wait.
	leastInStep = 8
)

// keepsUp reports whether the call has given one receive all that its source had, and left nobody waiting for more.
func (c *call) keepsUp() bool {
	if c.look == nil || c.err != nil || c.claimed.Status == pgstore.More || len(c.claimed.Leases) == 0 {
		return false
	}
	if !c.claim.Shares[0].Together || len(c.claimed.Leases[0]) < leastInStep {
		return false
	}
	c.group.source.mu.Lock()
	defer c.group.source.mu.Unlock()
	return !c.group.list.hasFree()
}

func hasSendAndAck(calls []*call) bool {
	return slices.ContainsFunc(calls, func(c *call) bool { return c.send != nil }) &&
		slices.ContainsFunc(calls, func(c *call) bool { return c.settlement != nil })
}
