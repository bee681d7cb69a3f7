package httpapi

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// movedState is the messages that a move can take.
type movedState core.State

type moveRequest struct {
	To       string        `json:"to" example:"queues/work" doc:"A destination; or origin, which returns each forwarded dead letter to the source that it died on."`
	State    movedState    `json:"state,omitempty" doc:"The default is ready."`
	IDs      []string      `json:"ids,omitempty" maxItems:"1000" doc:"These messages."`
	Selector string        `json:"selector,omitempty" doc:"The messages that match."`
	All      bool          `json:"all,omitempty" example:"true" doc:"Every message in that state."`
	DryRun   bool          `json:"dry_run,omitempty" doc:"Count, and change nothing."`
	Counted  *dryRunResult `json:"counted,omitempty" doc:"The response of a dry run, to change only what that counted. If the messages are no longer the same, the response is 409 conflict."`
}

func (a *api) moveRoutes() {
	register(a, route{
		id: "moveFrom{Kind}", method: http.MethodPost, under: sources, path: "/move", tag: tagRepair, access: toManage,
		summary: "Move messages from a {kind} to a destination, or back to where they died",
		description: "Needs exactly one of ids, selector and all. Each message leaves and arrives, with a new id, in one transaction. " +
			"Order, groups and due times are kept, and leased messages stay.",
		problems: []core.Code{core.Conflict},
	}, a.move)
}

func (a *api) move(c *call, in *body[moveRequest]) (*body[countResult], error) {
	request := in.Body
	selection, err := a.selection(c, request.IDs, request.Selector, request.DryRun)
	if err := cmp.Or(err, checkChosen("move", selection, request.All)); err != nil {
		return nil, err
	}
	move := pgstore.Move{
		Selection: selection, State: cmp.Or(core.State(request.State), core.Ready), To: core.Path(request.To),
		Allow: func(to core.Path) error { return a.allowTarget(c, "to", to) },
	}
	if move.To != pgstore.Origin {
		if _, err := core.ParseDestination(request.To); err != nil {
			return nil, core.At("to is origin, or a destination", err)
		} else if move.To == c.path {
			return nil, core.Errorf(core.Invalid, "to names the queue itself; to make its dead messages ready, redrive them")
		} else if err := move.Allow(move.To); err != nil {
			return nil, err
		}
	}
	var homeless int64
	result, err := asCounted(selection, request.Counted, move.State, func(s pgstore.Selection) (count int64, err error) {
		move.Selection = s
		count, homeless, err = a.Store.Repairs.Move(c.ctx(), move)
		return count, err
	})
	if homeless > 0 {
		c.warn(fmt.Sprintf("%d stay in %s, since they are not forwarded dead letters, or the sources that they died on have gone", homeless, c.path))
	}
	if err == nil && request.All && move.State != core.Dead && homeless == 0 {
		a.warnOfStayers(c, move)
	}
	return result, err
}

// warnOfStayers follows a move that may have been meant to empty its source.
func (a *api) warnOfStayers(c *call, move pgstore.Move) {
	d, _ := a.Store.Catalog.Get(c.ctx(), c.path) // the move stands, whatever fails here
	if d.Counts == nil {
		return
	}
	if d.Counts.Leased > 0 {
		c.warn(fmt.Sprintf("%d leased messages stay in %s, and later ones of their groups go ahead of them", d.Counts.Leased, c.path))
	}
	if d.Counts.Scheduled > 0 && move.State == core.Ready {
		c.warn(fmt.Sprintf("%s has %d scheduled messages too; the state waiting takes them all", c.path, d.Counts.Scheduled))
	}
}

// suggestMove follows a redrive that has found nothing, on what looks like a dead-letter queue or a backlog.
func (a *api) suggestMove(c *call, to core.Path) {
	d, _ := a.Store.Catalog.Get(c.ctx(), c.path) // the redrive stands, whatever fails here
	if d.Counts == nil || d.Counts.Dead > 0 || d.Counts.Ready == 0 {
		return
	}
	if to == "" {
		first, _, _ := a.Store.Messages.Browse(c.ctx(), c.path, core.Ready, nil, "", 1, c.reserve)
		if to = pgstore.Origin; len(first) == 0 || first[0].DeadLetter == nil {
			return
		}
	}
	c.warn(fmt.Sprintf(`redrive takes dead messages, and those in %s are ready, as forwarded dead letters are; to send them on, `+
		`run postern move %[1]s --to %[2]s --all, or POST /v1/%[1]s/move`, c.path, to))
}
