package broker

import (
	"sync/atomic"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
	"github.com/postern/postern/selectors"
)

// How many candidates one round may read. Plugins need bodies, and take far longer.
const (
	maxStride       = 4096
	maxPluginStride = 256
)

// choice is how a lane takes only some messages. It reads candidates without
// locking them, judges them in the gateway and claims those it wants, so the ones
// it passes over are untouched and no connection is held while a plugin runs.
type choice struct {
	selector *selectors.Selector
	keys     pgstore.Keys
	plugins  []core.PluginRef // set only if one of them is a filter
	caller   string

	signature atomic.Pointer[string] // of the chain that search has been judging with
	search    *pgstore.Search
	stride    int // grows while rounds find too little
	spare     int // candidates to offer beyond those wanted, since others held some
}

func (c *choice) look(b *Broker, claim pgstore.Claim, forget bool) (round, error) {
	ctx, source := b.closing, claim.Source
	var plugins chain.Chain
	if c.plugins != nil {
		var err error
		if plugins, err = b.plugins.Build(ctx, source, c.plugins, c.caller); err != nil {
			return round{}, err
		}
		// What the old plugins passed over, the new ones may want.
		if signature := plugins.Signature(); !c.judgesWith(signature) {
			forget = true
			c.signature.Store(&signature)
		}
	}
	if forget || c.search == nil {
		c.search = pgstore.NewSearch(c.keys)
	}
	status, err := b.store.CatchUp(ctx, source, c.search)
	r := round{status: status, caughtUp: status == pgstore.Serving}
	if err != nil || !r.caughtUp || c.search.Exhausted() {
		return r, err
	}

	wanted, limit := 0, maxStride
	for _, t := range claim.Takers {
		wanted += t.Max
	}
	if plugins != nil {
		limit = maxPluginStride
	}
	c.stride = min(max(c.stride, 2*wanted), limit)
	candidates, err := b.store.Peek(ctx, source, c.search, c.stride, plugins != nil)
	if err != nil {
		return r, err
	}
	picks, err := c.pick(b, plugins, candidates, wanted+c.spare)
	if err != nil {
		return r, err
	}
	r.problems = picks.problems

	var leases []pgstore.Lease
	if len(picks.places) > 0 {
		claim.Cursor, claim.Places = c.search.Cursor(), picks.places
		claimed, err := b.store.Claim(claim)
		if err != nil {
			return r, err
		}
		r.status, leases = claimed.Status, claimed.Leases
	}
	// A pick that was not leased stays in the search until it is seen to have gone.
	keep := picks.without(leases)
	r.held = len(keep) > 0
	atEnd := c.search.Pass(append(keep, picks.unjudged...)) && len(picks.unjudged) == 0
	r.more = r.status == pgstore.Serving && (!atEnd || (r.held && len(leases) > 0))
	if len(leases) >= wanted {
		c.stride, c.spare = c.stride*3/4, 0
	} else {
		c.stride, c.spare = 2*c.stride, min(2*len(keep), maxStride)
	}
	if r.status != pgstore.Serving {
		r.held = false
	}
	r.taken = deliveriesOf(claim, leases, picks.judged)
	return r, nil
}

func (c *choice) judgesWith(signature string) bool {
	current := c.signature.Load()
	return current != nil && *current == signature
}

// picks are the candidates that a round wants to claim.
type picks struct {
	places   []int64
	ids      []core.MessageID
	judged   map[core.MessageID]chain.Result // nil if no plugins ran
	unjudged []int64                         // places beyond what was needed
	problems []*core.Error
}

func (c *choice) pick(b *Broker, plugins chain.Chain, candidates []pgstore.Candidate, enough int) (p picks, err error) {
	if plugins != nil {
		p.judged = map[core.MessageID]chain.Result{}
	}
	bytes := 0
	for _, candidate := range candidates {
		m := candidate.Message
		if !matches(c.selector, m) {
			continue
		}
		if plugins != nil {
			if len(p.places) >= enough || bytes >= core.MaxAnswerBytes/2 {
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

// without returns the places that leases, which are in the same order, did not take.
func (p *picks) without(leases []pgstore.Lease) (rest []int64) {
	for i, place := range p.places {
		if len(leases) > 0 && leases[0].Receipt.MessageID == p.ids[i] {
			leases = leases[1:]
		} else {
			rest = append(rest, place)
		}
	}
	return rest
}

func matches(selector *selectors.Selector, m *core.Message) bool {
	return selector == nil || selector.Matches(m.Lookup)
}
