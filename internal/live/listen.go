package live

import (
	"context"
	"time"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
	"github.com/postern/postern/selectors"
)

// Request is who wants to listen, to what, and from where.
type Request struct {
	Topic    core.Path
	Selector *selectors.Selector // nil matches everything
	Plugins  []core.PluginRef
	Caller   string

	LastEventID string // where to resume; empty starts at now
	NotBefore   string // if set, an event id before which nothing is sent
}

// listener is one client's live stream of a topic.
type listener struct {
	Request
	hub    *Hub
	topic  *pgstore.Source
	feed   *feed
	sink   core.Sink
	next   uint64 // the number of its next event in the feed
	unsent string // the id of the last event, if the client has not been told of it
}

// Position returns the event id of a listener who has seen all of a topic so far.
func (h *Hub) Position(ctx context.Context, path core.Path) (string, error) {
	topic, err := h.config.Store.Source(ctx, path)
	if err != nil {
		return "", err
	}
	head, err := h.config.Store.LiveHead(ctx, topic)
	return head.String(), err
}

// Check returns the error that r would be refused with.
func (h *Hub) Check(ctx context.Context, r Request) error {
	topic, err := h.lookUp(ctx, r.Topic)
	if err != nil {
		return err
	}
	return h.config.Plugins.Prepare(ctx, topic, r.Plugins, r.Caller)
}

// Listen sends a topic's messages to sink as they are committed.
func (h *Hub) Listen(ctx context.Context, r Request, sink core.Sink) error {
	if h.draining.Err() != nil {
		return core.ErrDraining
	}
	l := &listener{Request: r, hub: h, sink: sink}
	head, err := l.join(ctx, h.cached)
	if core.CodeOf(err) == core.NotFound { // the cached topic has gone, but another may have its name
		head, err = l.join(ctx, h.lookUp)
	}
	if err != nil {
		return err
	}
	defer h.leave(l.feed)
	if err := h.config.Plugins.Prepare(ctx, l.topic, r.Plugins, r.Caller); err != nil {
		return err
	}
	if l.next = head.next; r.LastEventID == "" {
		sink.Ready(head.position.String())
	} else if err := l.resume(ctx, head); err != nil {
		return err
	}
	return l.follow(ctx)
}

func (l *listener) join(ctx context.Context, find func(context.Context, core.Path) (*pgstore.Source, error)) (head *feedSync, err error) {
	if l.topic, err = find(ctx, l.Topic); err != nil {
		return nil, err
	}
	if l.feed, err = l.hub.join(l.topic); err != nil {
		return nil, err
	}
	if head, err = l.feed.synced(ctx); err != nil {
		l.hub.leave(l.feed)
	}
	return head, err
}

// resume reads what the listener has missed on its own, until it can follow the feed.
func (l *listener) resume(ctx context.Context, head *feedSync) error {
	lastEventID := l.LastEventID
	from, usable := pgstore.ParsePosition(lastEventID)
	if !usable {
		lastEventID = ""
	}
	if limit, limited := pgstore.ParsePosition(l.NotBefore); usable && limited {
		from, usable = from.NotBefore(limit)
	}
	reader, trust := l.hub.config.Store.ReadLive(l.topic, from), pgstore.Foreign
	if usable {
		var err error
		if trust, err = reader.Look(ctx, &head.position, true); err != nil {
			return err
		}
	}
	// The id moves on only after gap, so that a client cut off in between gets it again.
	l.sink.Ready(lastEventID)
	switch trust {
	case pgstore.Foreign:
		l.sink.Gap()
		l.sink.Heartbeat(head.position.String())
		return nil
	case pgstore.Trimmed:
		l.sink.Gap()
		l.sink.Heartbeat(reader.Position().String())
	case pgstore.Sound:
	}
	for err := l.sink.Flush(); ; {
		if err == nil && !reader.Reached(head.position) {
			err = readLive(ctx, reader, &head.position, false, func(events []pgstore.LiveEvent) error { return l.write(ctx, events) })
		}
		if err != nil {
			return err
		}
		if l.next = head.next; l.feed.has(l.next) {
			return nil
		}
		head, err = l.feed.synced(ctx)
	}
}

func (l *listener) follow(ctx context.Context) error {
	heartbeat := time.NewTicker(core.HeartbeatEvery)
	defer heartbeat.Stop()
	var buffer [32]pgstore.LiveEvent
	for {
		n, changed, err := l.feed.read(l.next, buffer[:])
		if err == nil {
			err = l.write(ctx, buffer[:n])
		}
		if err != nil {
			return err
		}
		clear(buffer[:n])
		l.next += uint64(n)
		select {
		case <-changed:
		case <-heartbeat.C:
			// A listener whose selector passes over everything must still move on,
			// or what it never wanted would be trimmed and count as a gap.
			l.sink.Heartbeat(l.unsent)
			l.unsent = ""
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *listener) write(ctx context.Context, events []pgstore.LiveEvent) error {
	if l.hub.draining.Err() != nil && len(events) > 0 {
		return core.ErrDraining
	}
	plugins, err := l.hub.config.Plugins.Build(ctx, l.topic, l.Plugins, l.Caller)
	if err != nil {
		return err
	}
	for _, e := range events {
		l.sink.Hold(e.Message)
	}
	for _, e := range events {
		if l.unsent = e.ID; l.Selector != nil && !l.Selector.Matches(e.Message.Lookup) {
			continue
		}
		switch result, err := plugins.Run(ctx, e.Message); {
		case err != nil:
			return err
		case result.Problem != nil:
			l.sink.Problem(result.Problem)
		case result.Outcome == chain.Delivered:
			l.hub.config.Telemetry.Heard(result.Message)
			l.sink.Message(e.ID, result.Message)
			l.unsent = ""
		}
	}
	return l.sink.Flush()
}
