package httpapi

import (
	"fmt"
	"strconv"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

type countResult struct {
	Count  int64  `json:"count" example:"1" doc:"How many messages it changed, or would have."`
	LastID string `json:"last_id,omitempty" doc:"From a dry run: the greatest id among them."`
	Digest string `json:"digest,omitempty" doc:"From a dry run: a hash of their ids."`
}

// dryRunResult is a countResult that comes back in a request.
type dryRunResult struct {
	Count  int64  `json:"count" minimum:"0" doc:"As the dry run gave it."`
	LastID string `json:"last_id,omitempty" pattern:"^ID:[0-7][0-9a-f]{15}$" example:"ID:000000000000002a" doc:"As the dry run gave it."`
	Digest string `json:"digest,omitempty" pattern:"^[0-9a-f]{16}$" example:"9f86d081884c7d65" doc:"As the dry run gave it."`
}

// parse ignores errors, since the schema has checked both texts. One that is absent gives 0.
func (r *dryRunResult) parse() pgstore.Counted {
	last, _ := core.ParseMessageID(r.LastID)
	digest, _ := strconv.ParseUint(r.Digest, 16, 64)
	return pgstore.Counted{Count: r.Count, LastID: last, Digest: digest}
}

// asCounted runs a repair of the messages in a state. If there was an earlier dry run, it counts
// again first, and goes on only with those messages, and only if they are the same.
func asCounted(s pgstore.Selection, earlier *dryRunResult, state core.State, run func(pgstore.Selection) (int64, error)) (*body[countResult], error) {
	if earlier != nil {
		then := earlier.parse()
		s.Counted = then.Recount()
		recount := s
		recount.DryRun = true
		if _, err := run(recount); err != nil {
			return nil, err
		}
		// Consumers take messages all the time, so to refuse fewer would be to refuse every repair of a busy source.
		consumed := state != core.Dead && s.Counted.Count < then.Count
		if s.Counted.Digest != then.Digest && !consumed {
			return nil, core.Errorf(core.Conflict, "the dry run counted %d, and they are no longer the same: there are now %d; nothing has changed, so count again",
				then.Count, s.Counted.Count)
		}
	} else if s.DryRun {
		s.Counted = &pgstore.Counted{}
		if _, err := run(s); err != nil {
			return nil, err
		}
	}
	if !s.DryRun {
		count, err := run(s)
		return &body[countResult]{countResult{Count: count}}, err
	}
	result := countResult{Count: s.Counted.Count}
	if result.Count > 0 {
		result.LastID, result.Digest = s.Counted.LastID.String(), fmt.Sprintf("%016x", s.Counted.Digest)
	}
	return &body[countResult]{result}, nil
}
