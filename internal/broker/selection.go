package broker

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
	"github.com/postern/postern/selectors"
)

// How many candidates one look may read. Plugins need bodies, and take far longer.
const (
	maxStride       = 4096
	maxPluginStride = 256
	// Looks that read more than this take turns, so that they leave the database to others.
	longStride = 128
)

// selection is how a group takes only some messages. It reads candidates without
// locking them, judges them in the gateway and claims those it wants, so the ones
// it passes over are untouched and no connection is held while a plugin runs.
type selection struct {
	selector *selectors.Selector
	keys     pgstore.Keys
	plugins  []core.PluginRef // set only if one of them is a filter
	caller   string

	signature atomic.Pointer[string] // of the chain that search has been judging with

	mu     sync.Mutex // held through a look, so that a recheck sees the search between two
	search *pgstore.Search
	stride int // grows while looks find too little
	spare  int // candidates to offer beyond those wanted, since others had locked some
}

func (c *selection) look(l *look) (finding, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b, claim := l.group.source.broker, l.claim
	plugins, replaced, err := c.chain(b, claim.Source)
	if err != nil {
		return finding{}, err
	}
	// What the old plugins passed over, the new ones may want.
	if l.fromStart || replaced {
		c.search = pgstore.NewSearch(c.keys)
	}
	status, err := b.config.Engine.CatchUp(b.closing, claim.Source, c.search)
	f := finding{status: status, caughtUp: err == nil && status == pgstore.Drained}
	if !f.caughtUp || c.search.Exhausted() {
		return f, err
	}

	wanted, limit := 0, maxStride
	for _, share := range claim.Shares {
		wanted += share.Max
	}
	if plugins != nil {
		limit = maxPluginStride
	}
	c.stride = min(max(c.stride, 2*wanted), limit)
	candidates, err := c.peek(l.group.source, claim.Source, c.search, c.stride, plugins != nil)
	if err != nil {
		return f, err
	}
	picks, err := pick(b, plugins, candidates, wanted+c.spare)
	if err != nil {
		return f, err
	}

	claimed := pgstore.Claimed{Status: pgstore.Drained}
	if len(picks.places) > 0 {
		claim.Cursor, claim.Places = c.search.Cursor(), picks.places
		call := b.committers.add(&call{claim: &claim})
		if <-call.done; call.err != nil {
			return f, call.err
		}
		claimed = call.claimed
	}
	// A pick that was not leased stays in the search until it is seen to have gone.
	leases := slices.Concat(claimed.Leases...)
	keep := picks.without(leases)
	atEnd := c.search.Pass(append(keep, picks.unjudged...)) && len(picks.unjudged) == 0
	if len(leases) >= wanted {
		c.stride, c.spare = c.stride*3/4, 0
	} else {
		c.stride, c.spare = 2*c.stride, min(2*len(keep), maxStride)
	}
	switch f.status, f.wait = claimed.Status, claimed.Wait; {
	case f.status != pgstore.Drained && f.status != pgstore.More && f.status != pgstore.Blocked:
	case !atEnd || (len(keep) > 0 && (len(leases) > 0 || f.status == pgstore.More)):
		f.status = pgstore.More
	case len(keep) > 0:
		f.status = pgstore.Blocked
	default:
		f.status = pgstore.Drained
	}
	f.taken, f.problems = deliveriesOf(claim, claimed.Leases, picks.judged), picks.problems
	return f, nil
}

// chain returns the plugins to judge with, if any, and whether they are new since the last look.
func (c *selection) chain(b *Broker, source *pgstore.Source) (plugins chain.Chain, replaced bool, err error) {
	if c.plugins == nil {
		return nil, false, nil
	}
	if plugins, err = b.config.Plugins.Build(b.closing, source, c.plugins, c.caller); err != nil {
		return nil, false, err
	}
	signature := plugins.Signature()
	replaced = !c.judgesWith(signature)
	c.signature.Store(&signature)
	return plugins, replaced, nil
}

func (c *selection) judgesWith(signature string) bool {
	current := c.signature.Load()
	return current != nil && *current == signature
}

// peek returns those of a search's next candidates that the selector matches, or nil.
func (c *selection) peek(s *sourceState, source *pgstore.Source, search *pgstore.Search, stride int, bodies bool) (matching []pgstore.Candidate, err error) {
	b := s.broker
	if stride > longStride {
		s.scanning.Lock()
		defer s.scanning.Unlock()
		if err := b.longScans.Acquire(b.closing, 1); err != nil {
			return nil, err
		}
		defer b.longScans.Release(1)
	}
	candidates, err := b.config.Engine.Peek(b.closing, source, search, stride, bodies)
	for _, candidate := range candidates {
		if err == nil && (c.selector == nil || c.selector.Matches(candidate.Message.Lookup)) {
			matching = append(matching, candidate)
		}
	}
	return matching, err
}

// picks are the candidates that a look wants to claim.
type picks struct {
	places   []int64
	ids      []core.MessageID
	judged   map[core.MessageID]chain.Result // nil if no plugins ran
	unjudged []int64                         // places beyond what was needed
	problems []*core.Error
}

func pick(b *Broker, plugins chain.Chain, candidates []pgstore.Candidate, enough int) (p picks, err error) {
	if plugins != nil {
		p.judged = map[core.MessageID]chain.Result{}
	}
	bytes := 0
	for _, candidate := range candidates {
		m := candidate.Message
		if plugins != nil {
			if len(p.places) >= enough || bytes >= core.MaxResponseBytes/2 {
				p.unjudged = append(p.unjudged, candidate.Place)
				continue
			}
			v, err := plugins.Run(b.closing, m)
			if err != nil {
				return p, err
			}
			if v.Outcome == chain.Skipped {
				p.problems = chain.AddProblem(p.problems, v.Problem)
				continue
			}
			p.judged[m.ID], bytes = v, bytes+v.Message.Footprint()
		}
		p.places, p.ids = append(p.places, candidate.Place), append(p.ids, m.ID)
	}
	return p, nil
}

// without returns the places that leases did not take.
func (p *picks) without(leases []pgstore.Lease) (rest []int64) {
	taken := make(map[core.MessageID]bool, len(leases))
	for _, lease := range leases {
		taken[lease.Receipt.MessageID] = true
	}
	for i, place := range p.places {
		if !taken[p.ids[i]] {
			rest = append(rest, place)
		}
	}
	return rest
}
