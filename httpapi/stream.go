package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"unicode"

	"github.com/postern/postern/internal/broker"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/live"
)

type streamInput struct {
	Selector         string       `query:"selector" example:"region = 'eu'" doc:"Only the messages that match this selector."`
	AckMode          core.AckMode `query:"ack_mode" doc:"The default is client."`
	Prefetch         int          `query:"prefetch" minimum:"1" maximum:"10000" doc:"The most messages that may be unsettled. The default is 1 in client mode, else 32."`
	LeaseMillis      int64        `query:"lease_ms" minimum:"100" maximum:"43200000" doc:"The time to settle. The default is the source's."`
	Plugins          []string     `query:"plugin,explode" maxItems:"16" doc:"NAME or NAME:JSON, a plugin and its config. Repeat it for more."`
	Typed            bool         `query:"typed" doc:"Give every number among the properties with its JMS type."`
	Consumer         string       `query:"consumer" doc:"A label for reports and the list of consumers. The default is the caller's name."`
	Connection       string       `query:"connection" doc:"The id of a connection. The stream and its leases end when it does."`
	LastEventIDQuery string       `query:"last_event_id" doc:"Stands in for the Last-Event-ID header, which wins. EventSource polyfills may spell it lastEventId."`
	LastEventID      string       `header:"Last-Event-ID" doc:"The id of the last event that was dealt with. EventSource sends it when it reconnects."`
}

// listenInput is the part of streamInput that a topic's live stream takes.
type listenInput struct {
	Selector         string   `query:"selector" example:"region = 'eu'" doc:"Only the messages that match this selector."`
	Plugins          []string `query:"plugin,explode" maxItems:"16" doc:"NAME or NAME:JSON, a plugin and its config. Repeat it for more."`
	Typed            bool     `query:"typed" doc:"Give every number among the properties with its JMS type."`
	LastEventIDQuery string   `query:"last_event_id" doc:"Stands in for the Last-Event-ID header, which wins. EventSource polyfills may spell it lastEventId."`
	LastEventID      string   `header:"Last-Event-ID" doc:"The id of the last event that was dealt with. EventSource sends it when it reconnects."`
}

func (a *api) streamRoutes() {
	register(a, route{
		id: "stream{Kind}", method: http.MethodGet, under: sources, path: "/stream", tag: tagConsuming, access: toStream,
		summary: "Take messages from a {kind} as Server-Sent Events",
		description: "Leases outlive the stream that took them. A transient failure gives 200 with a problem event, " +
			"since EventSource gives up for good on any other status.",
		problems: connectionProblems,
	}, a.stream)
	register(a, route{
		id: "streamTopic", method: http.MethodGet, under: []core.Kind{core.Topic}, path: "/stream", tag: tagConsuming, access: toStream,
		summary: "Listen to a topic live, as Server-Sent Events",
		description: "Starts at now, with no acks and nothing stored. With Last-Event-ID it resumes on any gateway with nothing missed or repeated, " +
			"or sends gap where it cannot be sure of that.",
	}, func(c *call, in *listenInput) (*body[eventStream], error) {
		return a.stream(c, &streamInput{Selector: in.Selector, Typed: in.Typed, LastEventIDQuery: in.LastEventIDQuery, LastEventID: in.LastEventID})
	})
}

func (a *api) stream(c *call, in *streamInput) (*body[eventStream], error) {
	terms, err := c.streamTerms(in)
	if err != nil {
		return nil, err
	}
	consumer, err := a.consumer(c, terms.Selector, in.Connection, broker.Consumer{
		Plugins: terms.Plugins, AckMode: terms.AckMode, Lease: millis(in.LeaseMillis), Label: in.Consumer,
	})
	if err != nil {
		return nil, err
	}
	lastEventID := cmp.Or(in.LastEventID, in.LastEventIDQuery, terms.LastEventID)
	if err := checkEventID(lastEventID); err != nil {
		return nil, err
	}
	defer a.Telemetry.Stream(c.route.id)()
	events := &eventWriter{call: c, typed: in.Typed}
	if c.r.Method == http.MethodHead {
		if err = a.checkStream(c, consumer); err == nil {
			events.open()
		}
		return nil, err
	}
	return nil, a.endStream(events, a.whileAdmitted(c, func(ctx context.Context) error {
		if c.route.kind == core.Topic {
			request := liveRequest(consumer)
			request.LastEventID, request.NotBefore = lastEventID, terms.NotBefore
			return a.Live.Listen(ctx, request, events)
		}
		return a.Broker.Stream(ctx, consumer, in.Prefetch, lastEventID, events)
	}))
}

func checkEventID(id string) error {
	if strings.ContainsFunc(id, func(r rune) bool { return r < ' ' || r >= unicode.MaxASCII }) {
		return core.Errorf(core.Invalid, "the last event id is not one that a gateway gave out; leave it out to start afresh")
	}
	return nil
}

// checkStream returns the error that the stream would be refused with.
func (a *api) checkStream(c *call, consumer broker.Consumer) error {
	if c.path.Kind() == core.Topic {
		return a.Live.Check(c.ctx(), liveRequest(consumer))
	}
	return a.Broker.Check(c.ctx(), consumer)
}

func liveRequest(c broker.Consumer) live.Request {
	return live.Request{Topic: c.Source, Selector: c.Selector, Plugins: c.Plugins, Caller: c.Caller, Memory: c.Memory}
}

// opensStream reports whether the client is one that gives up on any status but 200.
func (c *call) opensStream() bool {
	return c.r.Method == http.MethodGet && c.route.streams
}

// endStream tells the client why its stream is over, and when to come back.
func (a *api) endStream(events *eventWriter, err error) error {
	c := events.call
	switch {
	case events.err != nil || c.ctx().Err() != nil:
		return errHungUp
	case err == nil:
		events.retry(nextWindowMillis)
	case errors.Is(err, core.ErrDraining) && c.status != 0:
		events.named("closing", "", notice{"the gateway is shutting down; reconnect"})
	case core.CodeOf(err) == core.Unauthenticated && c.status != 0:
		events.named("closing", "", notice{problemOf(err).Detail})
	case c.status != 0 || problemOf(err).Status == http.StatusServiceUnavailable:
		events.retry(retryMillis)
		events.named("problem", "", a.report(c, err))
	default:
		return err
	}
	return events.Flush()
}

func pluginRefs(values []string) (refs []core.PluginRef) {
	for _, value := range values {
		name, config, _ := strings.Cut(value, ":")
		ref := core.PluginRef{Name: name}
		if config != "" {
			ref.Config = []byte(config)
		}
		refs = append(refs, ref)
	}
	return refs
}
