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

var (
	pluginParameter      = parameter{name: "plugin", value: []string{}, doc: "NAME or NAME:JSON, a plugin and its config. Repeat it for more."}
	lastEventIDParameter = parameter{name: "last_event_id", value: "", doc: "Stands in for the Last-Event-ID header, which wins."}
	lastEventIDHeader    = parameter{name: "Last-Event-ID", value: "", doc: "The id of the last event that was dealt with. EventSource sends it when it reconnects."}
)

func (a *api) streamRoutes() {
	a.registerEach(sources, operation{
		id: "stream{Kind}", method: http.MethodGet, path: "/stream", tag: tagConsuming,
		summary: "Take messages from a {kind} as Server-Sent Events",
		description: "Leases outlive the stream that took them. A passing failure answers 200 with a problem event, " +
			"since EventSource gives up for good on any other status.",
		query: []parameter{
			selectorParameter,
			{name: "ack_mode", value: core.AckMode(""), doc: "The default is client."},
			{name: "prefetch", value: int64(0), low: 1, high: core.MaxPrefetch, doc: "The most messages that may be unsettled. The default is 1 in client mode, else 32."},
			{name: "lease_ms", value: int64(0), low: core.MinLease.Milliseconds(), high: core.MaxLease.Milliseconds(), doc: "The time to settle. The default is the source's."},
			pluginParameter,
			typedParameter,
			{name: "consumer", value: "", doc: "A label for reports."},
			lastEventIDParameter,
		},
		headers: []parameter{lastEventIDHeader},
		answers: answers{http.StatusOK: eventStream{}},
	}, a.stream)
	a.register(operation{
		id: "streamTopic", method: http.MethodGet, kind: core.Topic, path: "/stream", tag: tagConsuming,
		summary: "Listen to a topic live, as Server-Sent Events",
		description: "Starts at now, with no acks and nothing stored. With Last-Event-ID it resumes on any gateway with nothing missed or repeated, " +
			"or sends gap where it cannot be sure of that.",
		query:   []parameter{selectorParameter, pluginParameter, typedParameter, lastEventIDParameter},
		headers: []parameter{lastEventIDHeader},
		answers: answers{http.StatusOK: eventStream{}},
	}, a.stream)
}

func (a *api) stream(c *call) error {
	terms, err := c.streamTerms()
	if err != nil {
		return err
	}
	consumer, err := a.consumer(c, terms.Selector, broker.Consumer{
		Plugins: terms.Plugins,
		AckMode: terms.AckMode,
		Lease:   millis(c.integer("lease_ms", 0)),
		Label:   c.query.Get("consumer"),
	})
	if err != nil {
		return err
	}
	lastEventID := cmp.Or(c.r.Header.Get(lastEventIDHeader.name), c.query.Get("last_event_id"))
	if strings.ContainsFunc(lastEventID, func(r rune) bool { return r < ' ' || r >= unicode.MaxASCII }) {
		return core.Errorf(core.Invalid, "the last event id is not one that a gateway gave out; leave it out to start afresh")
	}
	defer a.Telemetry.Stream(c.op.id)()
	events := &eventWriter{call: c, typed: c.typed()}
	if c.r.Method == http.MethodHead {
		if err = a.checkStream(c, consumer); err == nil {
			events.open()
		}
		return err
	}
	return a.endStream(events, a.whileAdmitted(c, func(ctx context.Context) error {
		if c.op.kind == core.Topic {
			request := liveRequest(consumer)
			request.LastEventID, request.NotBefore = lastEventID, terms.NotBefore
			return a.Live.Listen(ctx, request, events)
		}
		return a.Broker.Stream(ctx, consumer, int(c.integer("prefetch", 0)), lastEventID, events)
	}))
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
	return c.r.Method == http.MethodGet && c.op.answers[http.StatusOK] == eventStream{}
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
