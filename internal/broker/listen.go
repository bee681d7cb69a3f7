package broker

import (
	"context"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// listener is one client's live stream of a topic.
type listener struct {
	Consumer
	broker *Broker
	topic  *pgstore.Source
	feed   *feed
	sink   Sink
	next   uint64 // the number of its next event in the feed
	unsent string // the id of the last event, if the client has not been told of it
}

// Position returns the event id of a listener who has seen all of a topic so far.
func (b *Broker) Position(ctx context.Context, path core.Path) (string, error) {
	topic, err := b.store.Source(ctx, path)
	if err != nil {
		return "", err
	}
	head, err := b.store.LiveHead(ctx, topic)
	return head.String(), err
}

// Listen sends a topic's messages to sink as they are committed, from now on or
// from lastEventID, but never from before the event id notBefore, if that is set.
func (b *Broker) Listen(ctx context.Context, c Consumer, lastEventID, notBefore string, sink Sink) error {
	if err := c.check(); err != nil {
		return err
	}
	if b.draining.Err() != nil {
		return ErrDraining
	}
	l := &listener{Consumer: c, broker: b, sink: sink}
	head, err := l.join(ctx, b.line)
	if core.CodeOf(err) == core.NotFound { // the cached topic has gone, but another may have its name
		head, err = l.join(ctx, b.lookUp)
	}
	if err != nil {
		return err
	}
	defer l.feed.leave()
	if err := b.prepare(ctx, l.topic, c); err != nil {
		return err
	}
	if l.next = head.next; lastEventID == "" {
		sink.Ready(head.position.String())
	} else if err := l.resume(ctx, head, lastEventID, notBefore); err != nil {
		return err
	}
	return l.follow(ctx)
}

func (l *listener) join(ctx context.Context, find func(context.Context, core.Path) (*line, error)) (*feedSync, error) {
	line, err := find(ctx, l.Source)
	if err != nil {
		return nil, err
	}
	l.topic, l.feed = line.source.Load(), line.joinFeed()
	head, err := l.feed.synced(ctx)
	if err != nil {
		l.feed.leave()
	}
	return head, err
}

// resume reads what the listener has missed on its own, until it can follow the feed.
func (l *listener) resume(ctx context.Context, head *feedSync, lastEventID, notBefore string) error {
	from, usable := pgstore.ParsePosition(lastEventID)
	if !usable {
		lastEventID = ""
	}
	if limit, limited := pgstore.ParsePosition(notBefore); usable && limited {
		from, usable = from.NotBefore(limit)
	}
	reader, trust := l.broker.store.ReadLive(l.topic, from), pgstore.Foreign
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
	heartbeat := time.NewTicker(heartbeatEvery)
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
	if l.broker.draining.Err() != nil && len(events) > 0 {
		return ErrDraining
	}
	chain, err := l.broker.chain(ctx, l.topic, l.Plugins, l.Caller)
	if err != nil {
		return err
	}
	for _, e := range events {
		l.sink.Hold(e.Message)
	}
	for _, e := range events {
		if l.unsent = e.ID; !matches(l.Selector, e.Message) {
			continue
		}
		switch v, err := l.broker.judge(ctx, chain, e.Message); {
		case err != nil:
			return err
		case v.problem != nil:
			l.sink.Problem(v.problem)
		case v.fate == delivered:
			l.broker.telemetry.Heard(v.message)
			l.sink.Message(e.ID, v.message)
			l.unsent = ""
		}
	}
	return l.sink.Flush()
}
