package httpapi

import (
	"cmp"
	"net/http"
	"net/url"
	"time"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/core"
)

const ticketParameter = "ticket"

type ticketRequest struct {
	Path        string           `json:"path" example:"topics/prices" doc:"A source, or a topic to listen to live."`
	Selector    string           `json:"selector,omitempty" doc:"Only the messages that match."`
	Plugins     []core.PluginRef `json:"plugins,omitempty" maxItems:"16" doc:"Plugins that the stream's messages go through."`
	AckMode     core.AckMode     `json:"ack_mode,omitempty" doc:"For a source. The default is client."`
	TTLMillis   *int64           `json:"ttl_ms,omitempty" minimum:"1" maximum:"3153600000000" doc:"How long the ticket lasts. The default is an hour."`
	LastEventID string           `json:"last_event_id,omitempty" doc:"The last event that the holder has dealt with. The stream resumes from there, so a new ticket misses nothing. On a topic it can open all the history."`
}

type ticket struct {
	URL       string    `json:"url" example:"/v1/topics/prices/stream?ticket=…" doc:"The stream's URL, relative to any gateway."`
	ExpiresAt time.Time `json:"expires_at" doc:"No later than the key or token that made it expires."`
}

func (a *api) ticketRoutes() {
	register(a, route{
		id: "createTicket", method: http.MethodPost, path: "/v1/tickets", tag: tagConsuming, access: byContent,
		summary: "Make a URL that opens one stream without a header",
		description: "For EventSource. The URL works on any gateway, as often as needed, until it expires or its key is revoked. " +
			"Its ticket parameter also settles that source's receipts.",
		status: http.StatusCreated,
	}, a.createTicket)
}

func (a *api) createTicket(c *call, in *body[ticketRequest]) (_ *body[ticket], err error) {
	request := in.Body
	if c.path, err = core.ParsePath(request.Path); err != nil {
		return nil, core.At("path", err)
	}
	if err := a.allow(c, auth.Consume, c.path); err != nil {
		return nil, err
	}
	life := *cmp.Or(request.TTLMillis, new(time.Hour.Milliseconds()))
	consumer, err := a.consumer(c, request.Selector, "", broker.Consumer{Plugins: request.Plugins, AckMode: request.AckMode})
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkEventID(request.LastEventID), a.checkTicket(c, consumer)); err != nil {
		return nil, err
	}
	t := auth.Ticket{Path: c.path, Selector: request.Selector, Plugins: request.Plugins, AckMode: request.AckMode, LastEventID: request.LastEventID}
	switch {
	case c.path.Kind() != core.Topic:
		t.Browses, err = a.may(c, auth.Browse, c.path)
	case t.AckMode != "":
		err = core.Errorf(core.Invalid, "a topic's live stream has no ack_mode; leave it out, or name a subscription")
	default:
		t.NotBefore, err = a.Live.Position(c.ctx(), c.path, request.LastEventID)
	}
	if err != nil {
		return nil, err
	}
	text, expiresAt, err := a.Guard.Issue(&c.caller, t, millis(life))
	if err != nil {
		return nil, err
	}
	stream := url.URL{Path: "/v1/" + string(c.path) + "/stream", RawQuery: ticketParameter + "=" + text}
	return &body[ticket]{ticket{stream.String(), expiresAt}}, nil
}

// checkTicket leaves the source's terms for when the stream opens, since its holder may bring a connection.
func (a *api) checkTicket(c *call, consumer broker.Consumer) error {
	if c.path.Kind() == core.Topic {
		return a.checkStream(c, consumer)
	}
	source, err := a.Store.Catalog.Source(c.ctx(), c.path)
	if err != nil {
		return err
	}
	return a.Plugins.Prepare(c.ctx(), source, consumer.Plugins, consumer.Caller)
}

// streamTerms returns what a ticket fixes, from the ticket or else from the query.
func (c *call) streamTerms(in *streamInput) (auth.Ticket, error) {
	if c.caller.Ticket == nil {
		return auth.Ticket{Selector: in.Selector, Plugins: pluginRefs(c.query["plugin"]), AckMode: in.AckMode}, nil
	}
	for _, name := range []string{"selector", "plugin", "ack_mode"} {
		if c.query.Has(name) {
			return auth.Ticket{}, core.Errorf(core.Forbidden, "the ticket fixes %s; leave it out of the query, and name it in POST /v1/tickets", name)
		}
	}
	return *c.caller.Ticket, nil
}
