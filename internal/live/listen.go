package live

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/chain"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/memory"
	"github.com/postern/postern/pgstore"
	"github.com/postern/postern/selectors"
)

// Request is who wants to listen, to what, and from where.
type Request struct {
	Topic    core.Path
	Selector *selectors.Selector // nil matches everything
	Plugins  []core.PluginRef
	Caller   string
	Memory   *memory.Reservation // for the events being written; the sink releases it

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
	cursor cursor
	lastID string // the event id that it has got to
	unsent string // the id of the last event, if the client has not been told of it
}

// Position returns lastEventID if that is one of the topic's, and otherwise the event id of a
// listener who has seen all of it so far.
func (h *Hub) Position(ctx context.Context, path core.Path, lastEventID string) (string, error) {
	topic, err := h.config.Catalog.Source(ctx, path)
	if err != nil {
		return "", err
	}
	head, err := h.config.Topics.LiveHead(ctx, topic)
	if err != nil {
		return "", err
	}
	if last, ok := pgstore.ParsePosition(lastEventID); ok && last.SameTopic(head) {
		return lastEventID, nil
	}
	return head.String(), nil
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
	defer l.leave()
	if err := h.config.Plugins.Prepare(ctx, l.topic, r.Plugins, r.Caller); err != nil {
		return err
	}
	if l.lastID = head.position.String(); r.LastEventID == "" {
		sink.Ready(l.lastID)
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
	if head, err = l.feed.synced(ctx, &l.cursor); err != nil {
		l.leave()
	}
	return head, err
}

func (l *listener) leave() {
	l.feed.removeCursor(&l.cursor)
	l.hub.leave(l.feed)
}

// resume reads what the listener has missed on its own, until it can follow the feed.
func (l *listener) resume(ctx context.Context, head *feedSync) (err error) {
	lastEventID := l.LastEventID
	from, usable := pgstore.ParsePosition(lastEventID)
	if !usable {
		lastEventID = ""
	}
	withheld := false
	if limit, limited := pgstore.ParsePosition(l.NotBefore); usable && limited {
		if withheld, err = l.missesBefore(ctx, from, limit); err != nil {
			return err
		}
		from, usable = from.NotBefore(limit)
	}
	reader, trust := l.hub.config.Topics.ReadLive(l.topic, from), pgstore.Foreign
	if usable {
		if trust, err = reader.Look(ctx, &head.position, true); err != nil {
			return err
		}
	}
	// The id moves on only after gap, so that a client cut off in between gets it again.
	l.sink.Ready(lastEventID)
	switch {
	case trust == pgstore.Foreign:
		l.sink.Gap()
		l.sink.Heartbeat(head.position.String())
		return nil
	case trust == pgstore.Trimmed || withheld:
		l.sink.Gap()
		l.sink.Heartbeat(reader.Position().String())
	}
	if err := l.sink.Flush(); err != nil {
		return err
	}
	return l.catchUp(ctx, reader, head)
}

// missesBefore reports whether a listener at from may have missed a message that came before limit.
func (l *listener) missesBefore(ctx context.Context, from, limit pgstore.Position) (bool, error) {
	for reader := l.hub.config.Topics.ReadLive(l.topic, from); !reader.Position().Covers(limit); {
		if trust, err := reader.Look(ctx, &limit, true); err != nil || trust != pgstore.Sound || reader.Pending() {
			return true, err
		}
	}
	return false, nil
}

// catchUp reads from the database up to head, and further until the feed has what comes next.
func (l *listener) catchUp(ctx context.Context, reader *pgstore.LiveReader, head *feedSync) (err error) {
	for err == nil {
		if !reader.Reached(head.position) {
			if err := readLive(ctx, reader, &head.position, false, l.writePage); err != nil {
				return err
			}
		}
		if l.feed.has(head.next) {
			l.lastID = head.position.String()
			return nil
		}
		head, err = l.feed.synced(ctx, &l.cursor)
	}
	return err
}

// rejoin reads from the database what the feed has given up to make room.
func (l *listener) rejoin(ctx context.Context) error {
	from, ok := pgstore.ParsePosition(l.lastID)
	if !ok {
		return errCutOff
	}
	head, err := l.feed.synced(ctx, &l.cursor)
	if err != nil {
		return err
	}
	return l.catchUp(ctx, l.hub.config.Topics.ReadLive(l.topic, from), head)
}

// writePage reserves memory for the reader's next page, loads it and writes it.
func (l *listener) writePage(ctx context.Context, reader *pgstore.LiveReader) error {
	err := l.Memory.Reserve(ctx, memory.Estimate(reader.NextSize()))
	if errors.Is(err, memory.ErrFull) { // the page stays pending, so this is called again
		l.sink.Heartbeat("")
		return l.sink.Flush()
	}
	if err != nil {
		return err
	}
	events, err := reader.Next(ctx)
	if err != nil {
		return err
	}
	return l.write(ctx, events, false)
}

func (l *listener) follow(ctx context.Context) error {
	heartbeat := time.NewTicker(core.HeartbeatEvery)
	defer heartbeat.Stop()
	var buffer [32]pgstore.LiveEvent
	for {
		n, changed, err := l.feed.read(&l.cursor, buffer[:])
		if errors.Is(err, errEvicted) {
			changed, err = alreadyClosed, l.rejoin(ctx)
		} else if err == nil {
			err = l.write(ctx, buffer[:n], true)
		}
		if err != nil {
			return err
		}
		clear(buffer[:n])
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

// write sends the events that the listener wants. shared says that they come from the feed.
func (l *listener) write(ctx context.Context, events []pgstore.LiveEvent, shared bool) error {
	if l.hub.draining.Err() != nil && len(events) > 0 {
		return core.ErrDraining
	}
	plugins, err := l.hub.config.Plugins.Build(ctx, l.topic, l.Plugins, l.Caller)
	if err != nil {
		return err
	}
	if shared {
		if err := l.share(ctx, events, plugins); err != nil {
			return err
		}
	}
	for _, e := range events {
		if l.lastID, l.unsent = e.ID, e.ID; !l.wants(e.Message) {
			continue
		}
		switch result, err := plugins.Run(ctx, e.Message); {
		case err != nil:
			return err
		case result.Problem != nil:
			l.sink.Problem(result.Problem)
		case result.Outcome == chain.Delivered:
			l.hub.config.Telemetry.Heard(result.Message)
			l.Memory.Add(result.Message.Footprint() - e.Message.Footprint())
			l.sink.Message(e.ID, result.Message)
			l.unsent = ""
		}
	}
	return l.sink.Flush()
}

// share notes that the listener keeps the feed's events in memory while it writes
// them. A transform makes copies that are the listener's alone, and those need room.
func (l *listener) share(ctx context.Context, events []pgstore.LiveEvent, plugins chain.Chain) error {
	if plugins.Transforms() {
		bytes := 0
		for _, e := range events {
			if l.wants(e.Message) {
				bytes += e.Message.Footprint()
			}
		}
		if err := l.Memory.Reserve(ctx, bytes); err != nil {
			return err
		}
	}
	for _, e := range events {
		l.Memory.Share(e.Message)
	}
	return nil
}

func (l *listener) wants(m *core.Message) bool {
	return l.Selector == nil || l.Selector.Matches(m.Lookup)
}
