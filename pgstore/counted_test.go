package pgstore

import (
	"testing"

	"github.com/postern/postern/internal/core"
)

// A repair of many messages takes a while, in which an earlier message can come into their state.
func TestARepairLeavesWhatCameAfterItsRecount(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	source := r.source("queues/q", core.Settings{})
	r.send(source.Path, 3, nil, nil)
	die := func(which string) {
		r.exec(`UPDATE deliveries SET state = 'dead' WHERE message_id ` + which + ` (SELECT min(message_id) FROM deliveries)`)
	}
	die(">")
	sel := Selection{Source: source.Path, DryRun: true, Counted: Counted{Count: 2}.Recount()}
	_, err := r.Repairs.Purge(t.Context(), sel, core.Dead)
	r.ok(err)
	die("=")
	sel.DryRun = false
	_, err = r.Repairs.Purge(t.Context(), sel, core.Dead)
	r.ok(err)
	left := Selection{Source: source.Path, DryRun: true, Counted: &Counted{}}
	_, err = r.Repairs.Purge(t.Context(), left, core.Dead)
	if r.ok(err); left.Counted.Count != 1 || left.Counted.LastID >= core.MessageID(sel.Counted.ids[0]) {
		t.Errorf("after a purge of %v, what is left is %+v", sel.Counted.ids, left.Counted)
	}
}
