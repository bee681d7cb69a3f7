package httpapi

import (
	"net/http"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

type redriveRequest struct {
	IDs      []string `json:"ids,omitempty" maxItems:"1000" doc:"Only these messages."`
	Selector string   `json:"selector,omitempty" doc:"Only the messages that match."`
	To       string   `json:"to,omitempty" example:"queues/retries" doc:"A destination to move them to. The default is to leave them here."`
	DryRun   bool     `json:"dry_run,omitempty" doc:"Count, and change nothing."`
}

type purgeRequest struct {
	State    unfinishedState `json:"state,omitempty" doc:"Only the messages in this state. The default is all four."`
	IDs      []string        `json:"ids,omitempty" maxItems:"1000" doc:"These messages."`
	Selector string          `json:"selector,omitempty" doc:"The messages that match."`
	All      bool            `json:"all,omitempty" doc:"Every message."`
	DryRun   bool            `json:"dry_run,omitempty" doc:"Count, and change nothing."`
}

type replayRequest struct {
	Since    time.Time `json:"since,omitzero" doc:"The earliest send. The default is the start of the history."`
	Until    time.Time `json:"until,omitzero" doc:"The latest send. The default is now."`
	Selector string    `json:"selector,omitempty" doc:"Only the messages that match."`
	DryRun   bool      `json:"dry_run,omitempty" doc:"Count, and change nothing."`
}

type countResult struct {
	Count int64 `json:"count" doc:"How many messages it changed, or would have."`
}

func (a *api) mendRoutes() {
	counted := answers{http.StatusOK: countResult{}}
	a.registerEach(sources, operation{
		id: "redrive{Kind}", method: http.MethodPost, path: "/redrive", tag: tagMending,
		summary:     "Make a {kind}'s dead messages ready again",
		description: "Takes all of them, or those that ids or selector names, and gives each a fresh delivery count.",
		request:     redriveRequest{},
		answers:     counted,
		problems:    sendProblems,
	}, a.redrive)
	a.registerEach(sources, operation{
		id: "purge{Kind}", method: http.MethodPost, path: "/purge", tag: tagMending,
		summary:     "Remove messages from a {kind}",
		description: "Needs exactly one of ids, selector and all.",
		request:     purgeRequest{},
		answers:     counted,
	}, a.purge)
	a.registerEach(sources, operation{
		id: "replay{Kind}", method: http.MethodPost, path: "/replay", tag: tagMending,
		summary:     "Deliver history to a {kind} again",
		description: "Obeys a subscription's selector, and skips what has expired or is still unfinished there.",
		request:     replayRequest{},
		answers:     counted,
	}, a.replay)
	a.register(operation{
		id: "deleteMessage", method: http.MethodDelete, path: "/v1/messages/{id}", tag: tagMending,
		summary: "Remove a message everywhere, history included",
		answers: answers{http.StatusNoContent: nil},
	}, a.deleteMessage)
}

func (a *api) redrive(c *call) error {
	request, err := readJSON(c, decode[redriveRequest])
	if err != nil {
		return err
	}
	selection, err := a.selection(c, request.IDs, request.Selector, request.DryRun)
	if err != nil {
		return err
	}
	var to core.Path
	if request.To != "" {
		if to, err = core.ParseDestination(request.To); err != nil {
			return core.At("to", err)
		}
	}
	if err := a.allowTarget(c, "to", to); err != nil {
		return err
	}
	return c.answerCount(a.Store.Repairs.Redrive(c.ctx(), selection, to))
}

func (a *api) purge(c *call) error {
	request, err := readJSON(c, decode[purgeRequest])
	if err != nil {
		return err
	}
	selection, err := a.selection(c, request.IDs, request.Selector, request.DryRun)
	if err != nil {
		return err
	}
	// A blank selector counts as none, so an unset variable cannot empty a queue.
	if narrowed := selection.IDs != nil || selection.Selector != nil; narrowed == request.All {
		return core.Errorf(core.Invalid, `a purge needs exactly one of "ids", "selector" and "all": true`)
	}
	if err := checkOneOf("state", request.State, unfinishedStates); err != nil {
		return err
	}
	return c.answerCount(a.Store.Repairs.Purge(c.ctx(), selection, core.State(request.State)))
}

func (a *api) replay(c *call) error {
	request, err := readJSON(c, decode[replayRequest])
	if err != nil {
		return err
	}
	if !request.Until.IsZero() && request.Since.After(request.Until) {
		return core.Errorf(core.Invalid, "since is after until; swap them")
	}
	selection, err := a.selection(c, nil, request.Selector, request.DryRun)
	if err != nil {
		return err
	}
	return c.answerCount(a.Store.Repairs.Replay(c.ctx(), selection, request.Since, request.Until))
}

func (a *api) deleteMessage(c *call) error {
	id, err := c.messageID()
	if err == nil {
		err = a.allowDelete(c, id)
	}
	if err != nil {
		return err
	}
	return c.answerEmpty(a.Store.Repairs.DeleteMessage(c.ctx(), id))
}

// selection keeps an empty list of ids, which selects nothing, apart from none.
func (a *api) selection(c *call, ids []string, selector string, dryRun bool) (s pgstore.Selection, err error) {
	s = pgstore.Selection{Source: c.path, DryRun: dryRun}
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

func (c *call) answerCount(count int64, err error) error {
	if err != nil {
		return err
	}
	return c.answer(http.StatusOK, countResult{count})
}
