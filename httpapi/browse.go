package httpapi

import (
	"cmp"
	"net/http"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

// unfinishedState is the part of core.State that can be browsed and purged.
type unfinishedState core.State

var unfinishedStates = []unfinishedState{
	unfinishedState(core.Ready), unfinishedState(core.Scheduled), unfinishedState(core.Leased), unfinishedState(core.Dead),
}

type stats struct {
	Minutes []core.Minute `json:"minutes" doc:"The last hour, oldest first."`
}

type selectorCheckResult struct {
	Matches bool `json:"matches"`
}

func (a *api) browseRoutes() {
	a.registerEach(sources, operation{
		id: "browse{Kind}", method: http.MethodGet, path: "/messages", tag: tagLooking,
		summary:     "Browse a {kind}",
		description: "Consumes nothing, and gives no receipts.",
		query: []parameter{
			{name: "state", value: unfinishedState(""), doc: "The default is ready."},
			selectorParameter, typedParameter, limitParameter, afterParameter,
		},
		answers: answers{http.StatusOK: page[message]{}},
	}, a.browse)
	a.registerEach(sources, operation{
		id: "get{Kind}Stats", method: http.MethodGet, path: "/stats", tag: tagLooking,
		summary: "Count what a {kind} did in each minute of the last hour",
		answers: answers{http.StatusOK: stats{}},
	}, a.stats)
	a.register(operation{
		id: "getMessage", method: http.MethodGet, path: "/v1/messages/{id}", tag: tagLooking,
		summary: "Show a message and what became of it at each source",
		query:   []parameter{typedParameter},
		answers: answers{http.StatusOK: messageTrail{}},
	}, a.trail)
	a.register(operation{
		id: "checkSelector", method: http.MethodPost, path: "/v1/selectors/check", tag: tagLooking,
		summary: "Try a selector on a message, without sending it",
		request: wire.SelectorCheck{},
		answers: answers{http.StatusOK: selectorCheckResult{}},
	}, checkSelector)
}

func (a *api) browse(c *call) error {
	state := unfinishedState(c.query.Get("state"))
	after, limit, pageErr := c.page()
	selector, err := parseSelector(c.query.Get("selector"))
	if err := cmp.Or(err, pageErr, checkOneOf("state", state, unfinishedStates)); err != nil {
		return err
	}
	items, next, err := a.Store.Messages.Browse(c.ctx(), c.path, cmp.Or(core.State(state), core.Ready), selector, after, limit, c.reserve)
	if err != nil {
		return err
	}
	return c.answerInPieces(http.StatusOK, func(b []byte, spill wire.Spill) []byte {
		b = wire.AppendMessages(append(b, `{"items":`...), items, c.typed(), spill)
		if next != "" {
			b = appendJSON(append(b, `,"next":`...), next)
		}
		return append(b, '}')
	})
}

func (a *api) stats(c *call) error {
	minutes, err := a.Store.Monitor.Stats(c.ctx(), c.path)
	if err != nil {
		return err
	}
	return c.answer(http.StatusOK, stats{minutes})
}

func (c *call) messageID() (core.MessageID, error) {
	text := c.r.PathValue("id")
	id, ok := core.ParseMessageID(text)
	if !ok {
		return 0, core.Errorf(core.NotFound, "there is no message %.60q; an id looks like %s", text, core.MessageID(42))
	}
	return id, nil
}

func (a *api) trail(c *call) error {
	id, err := c.messageID()
	if err != nil {
		return err
	}
	m, deliveries, err := a.loadTrail(c, id)
	if err == nil {
		deliveries, err = a.visibleTrail(c, m, deliveries)
	}
	if err != nil {
		return err
	}
	return c.answerInPieces(http.StatusOK, func(b []byte, spill wire.Spill) []byte {
		b = wire.AppendMessageInPieces(b, m, c.typed(), spill)
		return append(appendJSON(append(b[:len(b)-1], `,"deliveries":`...), deliveries), '}')
	})
}

// loadTrail reserves memory for a message, and then reads it and its deliveries.
func (a *api) loadTrail(c *call, id core.MessageID) (*core.Message, []core.Delivery, error) {
	size, err := a.Store.Messages.MessageSize(c.ctx(), id)
	if err == nil {
		err = c.reserve(1, size)
	}
	if err != nil {
		return nil, nil, err
	}
	return a.Store.Messages.Trail(c.ctx(), id)
}

func checkSelector(c *call) error {
	request, err := readJSON(c, wire.ParseSelectorCheck)
	if err != nil {
		return err
	}
	selector, err := parseSelector(request.Selector)
	if err != nil {
		return err
	}
	return c.answer(http.StatusOK, selectorCheckResult{selector.Matches(c.asIfSent(request.Message).Lookup)})
}

// asIfSent fills in what a send would, for a message that is only tried out.
func (c *call) asIfSent(m *core.Message) *core.Message {
	m.Sender, m.Timestamp = c.caller.Name, time.Now()
	return m
}
