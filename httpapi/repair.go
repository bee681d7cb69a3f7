package httpapi

import (
	"cmp"
	"net/http"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

type redriveRequest struct {
	IDs      []string      `json:"ids,omitempty" maxItems:"1000" example:"[\"ID:000000000000002a\"]" doc:"Only these messages."`
	Selector string        `json:"selector,omitempty" doc:"Only the messages that match."`
	To       string        `json:"to,omitempty" doc:"A destination to move them to, such as queues/retries. The default is to leave them here."`
	DryRun   bool          `json:"dry_run,omitempty" doc:"Count, and change nothing."`
	Counted  *dryRunResult `json:"counted,omitempty" doc:"The response of a dry run, to change only what that counted. If the messages are no longer the same, the response is 409 conflict."`
}

type purgeRequest struct {
	State    unfinishedState `json:"state,omitempty" doc:"Only the messages in this state. The default is all four."`
	IDs      []string        `json:"ids,omitempty" maxItems:"1000" doc:"These messages."`
	Selector string          `json:"selector,omitempty" example:"region = 'eu'" doc:"The messages that match."`
	All      bool            `json:"all,omitempty" doc:"Every message."`
	DryRun   bool            `json:"dry_run,omitempty" doc:"Count, and change nothing."`
	Counted  *dryRunResult   `json:"counted,omitempty" doc:"The response of a dry run, to change only what that counted. If the messages are no longer the same, the response is 409 conflict."`
}

type replayRequest struct {
	Since    time.Time     `json:"since,omitzero" example:"2025-01-31T09:00:00Z" doc:"The earliest send. The default is the start of the history."`
	Until    time.Time     `json:"until,omitzero" doc:"The latest send. The default is now."`
	Selector string        `json:"selector,omitempty" doc:"Only the messages that match."`
	DryRun   bool          `json:"dry_run,omitempty" doc:"Count, and change nothing."`
	Counted  *dryRunResult `json:"counted,omitempty" doc:"The response of a dry run, to change only what that counted. If the messages are no longer the same, the response is 409 conflict."`
}

func (a *api) repairRoutes() {
	register(a, route{
		id: "redrive{Kind}", method: http.MethodPost, under: sources, path: "/redrive", tag: tagRepair, access: toManage,
		summary:     "Make a {kind}'s dead messages ready again",
		description: "Takes all of them, or those that ids or selector names, and gives each a fresh delivery count.",
		problems:    sendProblems,
	}, a.redrive)
	register(a, route{
		id: "purge{Kind}", method: http.MethodPost, under: sources, path: "/purge", tag: tagRepair, access: toManage,
		summary:     "Remove messages from a {kind}",
		description: "Needs exactly one of ids, selector and all.",
		problems:    []core.Code{core.Conflict},
	}, a.purge)
	register(a, route{
		id: "replay{Kind}", method: http.MethodPost, under: sources, path: "/replay", tag: tagRepair, access: toManage,
		summary:     "Deliver history to a {kind} again",
		description: "Obeys a subscription's selector, and skips what has expired or is still unfinished there.",
		problems:    []core.Code{core.Conflict},
	}, a.replay)
	register(a, route{
		id: "deleteMessage", method: http.MethodDelete, path: "/v1/messages/{id}", tag: tagRepair, access: byContent,
		summary: "Remove a message everywhere, history included",
	}, a.deleteMessage)
}

func (a *api) redrive(c *call, in *body[redriveRequest]) (*body[countResult], error) {
	request := in.Body
	selection, err := a.selection(c, request.IDs, request.Selector, request.DryRun)
	if err != nil {
		return nil, err
	}
	var to core.Path
	if request.To != "" {
		if to, err = core.ParseDestination(request.To); err != nil {
			return nil, core.At("to", err)
		}
	}
	if err := a.allowTarget(c, "to", to); err != nil {
		return nil, err
	}
	result, err := asCounted(selection, request.Counted, core.Dead, func(s pgstore.Selection) (int64, error) { return a.Store.Repairs.Redrive(c.ctx(), s, to) })
	if err == nil && result.Body.Count == 0 {
		a.suggestMove(c, to)
	}
	return result, err
}

func (a *api) purge(c *call, in *body[purgeRequest]) (*body[countResult], error) {
	request := in.Body
	selection, err := a.selection(c, request.IDs, request.Selector, request.DryRun)
	if err := cmp.Or(err, checkChosen("purge", selection, request.All)); err != nil {
		return nil, err
	}
	return asCounted(selection, request.Counted, core.State(request.State), func(s pgstore.Selection) (int64, error) {
		return a.Store.Repairs.Purge(c.ctx(), s, core.State(request.State))
	})
}

func (a *api) replay(c *call, in *body[replayRequest]) (*body[countResult], error) {
	request := in.Body
	if !request.Until.IsZero() && request.Since.After(request.Until) {
		return nil, core.Errorf(core.Invalid, "since is after until; swap them")
	}
	selection, err := a.selection(c, nil, request.Selector, request.DryRun)
	if err != nil {
		return nil, err
	}
	return asCounted(selection, request.Counted, "", func(s pgstore.Selection) (int64, error) {
		return a.Store.Repairs.Replay(c.ctx(), s, request.Since, request.Until)
	})
}

func (a *api) deleteMessage(c *call, in *messageInput) (*none, error) {
	id, err := parseMessageID(in.ID)
	if err == nil {
		err = a.allowDelete(c, id)
	}
	if err != nil {
		return nil, err
	}
	return nil, a.Store.Repairs.DeleteMessage(c.ctx(), id, c.caller.Name)
}

// selection keeps an empty list of ids, which selects nothing, apart from none.
func (a *api) selection(c *call, ids []string, selector string, dryRun bool) (s pgstore.Selection, err error) {
	s = pgstore.Selection{Caller: c.caller.Name, Source: c.path, DryRun: dryRun}
	if err := a.allowSelector(c, selector); err != nil {
		return s, err
	}
	if s.Selector, err = parseSelector(selector); err != nil || ids == nil {
		return s, err
	}
	if s.Selector != nil {
		return s, core.Errorf(core.Invalid, "ids and selector are both set; give one of them")
	}
	s.IDs = make([]core.MessageID, len(ids))
	for i, text := range ids {
		var ok bool
		if s.IDs[i], ok = core.ParseMessageID(text); !ok {
			return s, core.Errorf(core.Invalid, "ids[%d] is %.60q; an id looks like %s", i, text, core.MessageID(42))
		}
	}
	return s, nil
}

// checkChosen counts a blank selector as none, so that an unset variable cannot empty a queue.
func checkChosen(verb string, s pgstore.Selection, all bool) error {
	if narrowed := s.IDs != nil || s.Selector != nil; narrowed == all {
		return core.Errorf(core.Invalid, `a %s needs exactly one of "ids", "selector" and "all": true`, verb)
	}
	return nil
}
