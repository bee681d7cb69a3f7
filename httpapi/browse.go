package httpapi

import (
	"cmp"
	"net/http"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/webhook"
	"github.com/postern/postern/internal/wire"
)

// unfinishedState is the part of core.State that can be browsed and purged.
type unfinishedState core.State

type stats struct {
	Minutes []core.Minute `json:"minutes" doc:"The last hour, oldest first."`
}

type browseInput struct {
	State    unfinishedState `query:"state" doc:"The default is ready."`
	Selector string          `query:"selector" example:"region = 'eu'" doc:"Only the messages that match this selector."`
	Typed    bool            `query:"typed" doc:"Give every number among the properties with its JMS type."`
	Limit    int             `query:"limit" minimum:"1" maximum:"1000" doc:"The most items on the page. The default is 100."`
	After    string          `query:"after" doc:"The next of the page before."`
}

type findMessagesInput struct {
	CorrelationID string `query:"correlation_id" required:"true" minLength:"1" example:"order-17" doc:"The whole of it."`
	Typed         bool   `query:"typed" doc:"Give every number among the properties with its JMS type."`
	Limit         int    `query:"limit" minimum:"1" maximum:"1000" doc:"The most items on the page. The default is 100."`
	After         string `query:"after" doc:"The next of the page before."`
}

type messageInput struct {
	ID string `path:"id" example:"ID:000000000000002a" doc:"The message's id."`
}

type trailInput struct {
	ID    string `path:"id" example:"ID:000000000000002a" doc:"The message's id."`
	Typed bool   `query:"typed" doc:"Give every number among the properties with its JMS type."`
}

func (a *api) browseRoutes() {
	register(a, route{
		id: "browse{Kind}", method: http.MethodGet, under: sources, path: "/messages", tag: tagBrowsing, access: toBrowse,
		summary:     "Browse a {kind}",
		description: "Consumes nothing, and gives no receipts.",
	}, a.browse)
	register(a, route{
		id: "get{Kind}Stats", method: http.MethodGet, under: sources, path: "/stats", tag: tagBrowsing, access: toBrowse,
		summary: "Count what a {kind} did in each minute of the last hour",
	}, a.stats)
	register(a, route{
		id: "findMessages", method: http.MethodGet, path: "/v1/messages", tag: tagBrowsing, access: byContent,
		summary:     "Find messages by their correlation id, history included",
		description: "It lists, in send order, those that the caller may browse.",
	}, a.findMessages)
	register(a, route{
		id: "getMessage", method: http.MethodGet, path: "/v1/messages/{id}", tag: tagBrowsing, access: byContent,
		summary: "Show a message and what became of it at each source",
	}, a.trail)
	register(a, route{
		id: "getMessageBody", method: http.MethodGet, path: "/v1/messages/{id}/body", tag: tagBrowsing, access: byContent,
		summary: "Download a message's body, byte for byte",
	}, a.exactBody)
}

func (a *api) browse(c *call, in *browseInput) (*body[page[message]], error) {
	after, limit, pageErr := pageInput{in.Limit, in.After}.checked()
	selector, err := parseSelector(in.Selector)
	if err := cmp.Or(err, pageErr); err != nil {
		return nil, err
	}
	items, next, err := a.Store.Messages.Browse(c.ctx(), c.path, cmp.Or(core.State(in.State), core.Ready), selector, after, limit, c.reserve)
	if err != nil {
		return nil, err
	}
	return nil, c.respondPage(items, next, in.Typed)
}

func (a *api) findMessages(c *call, in *findMessagesInput) (*body[page[message]], error) {
	after, limit, err := pageInput{in.Limit, in.After}.checked()
	if err := cmp.Or(err, core.CheckField("correlation_id", in.CorrelationID)); err != nil {
		return nil, err
	}
	items, next, err := a.Store.Messages.Correlated(c.ctx(), in.CorrelationID, c.caller.Visibility(), after, limit, c.reserve)
	if err != nil {
		return nil, err
	}
	return nil, c.respondPage(items, next, in.Typed)
}

func (c *call) respondPage(items []*core.Message, next string, typed bool) error {
	return c.respondInPieces(http.StatusOK, func(b []byte, spill wire.Spill) []byte {
		b = wire.AppendMessages(append(b, `{"items":`...), items, typed, spill)
		if next != "" {
			b = appendJSON(append(b, `,"next":`...), next)
		}
		return append(b, '}')
	})
}

func (a *api) stats(c *call, _ *none) (*body[stats], error) {
	minutes, err := a.Store.Monitor.Stats(c.ctx(), c.path)
	return &body[stats]{stats{minutes}}, err
}

func parseMessageID(text string) (core.MessageID, error) {
	id, ok := core.ParseMessageID(text)
	if !ok {
		return 0, core.Errorf(core.NotFound, "there is no message %.60q; an id looks like %s", text, core.MessageID(42))
	}
	return id, nil
}

func (a *api) trail(c *call, in *trailInput) (*body[messageTrail], error) {
	m, trail, err := a.loadTrail(c, in.ID)
	if err != nil {
		return nil, err
	}
	return nil, c.respondInPieces(http.StatusOK, func(b []byte, spill wire.Spill) []byte {
		b = wire.AppendMessageInPieces(b, m, in.Typed, spill)
		return append(append(b[:len(b)-1], ','), appendJSON(nil, trail)[1:]...)
	})
}

// rawContent stands for a body that is not the API's own JSON.
type rawContent struct{}

func (rawContent) ContentType(string) string { return "*/*" }

// exactBody serves a sender's bytes under a sender's type. Like every GET it is sandboxed, and it is a download too.
func (a *api) exactBody(c *call, in *messageInput) (*body[rawContent], error) {
	m, _, err := a.loadTrail(c, in.ID)
	if err != nil {
		return nil, err
	}
	c.w.Header().Set("Content-Disposition", "attachment")
	c.beginWithLength(http.StatusOK, []string{cmp.Or(webhook.ContentType(m), bytesType)}, len(m.Body))
	return nil, c.write(m.Body)
}

// loadTrail reserves memory for a message, and then reads it and as much of its trail as the caller may see.
func (a *api) loadTrail(c *call, text string) (*core.Message, core.Trail, error) {
	id, err := parseMessageID(text)
	if err != nil {
		return nil, core.Trail{}, err
	}
	size, err := a.Store.Messages.MessageSize(c.ctx(), id)
	if err == nil {
		err = c.reserve(1, size)
	}
	if err != nil {
		return nil, core.Trail{}, err
	}
	m, trail, err := a.Store.Messages.Trail(c.ctx(), id)
	if err == nil {
		trail, err = a.visibleTrail(c, m, trail)
	}
	return m, trail, err
}
