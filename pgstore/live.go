package pgstore

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

const (
	// Finding the next ids reads all that a listener is behind by, so it finds many.
	liveIDs = 50_000
	// Bodies are then loaded in pages of at most this size, or of one message.
	livePageBytes = 1 << 20
)

// Topics reads topics for live listeners.
type Topics struct {
	database
	messages *Messages
}

// Trust is whether a Position can be resumed from.
type Trust int

// The degrees of Trust.
const (
	Sound   Trust = iota
	Trimmed       // some of what follows it has been trimmed
	Foreign       // it is another topic's, or from before a restore, a failover or the loss of its last message
)

// LiveEvent is a message for live listeners, and the position just after it.
type LiveEvent struct {
	Message *core.Message
	ID      string
}

// LiveReader reads a topic's messages in the order in which they became visible,
// and by id among those that did so between two looks.
type LiveReader struct {
	store    *Topics
	topic    *Source
	position Position

	target view // what the ids lead up to
	ids    []int64
	sizes  []int32
	more   bool // the ids stop short of target
	now    time.Time
	readAt time.Time // now, by this machine's clock
}

// ReadLive returns a reader that starts after a position.
func (s *Topics) ReadLive(topic *Source, from Position) *LiveReader {
	return &LiveReader{store: s, topic: topic, position: from}
}

// LiveHead returns the position of a listener that has seen all so far.
func (s *Topics) LiveHead(ctx context.Context, topic *Source) (Position, error) {
	state, err := s.ReadLive(topic, Position{}).query(ctx, nil, 0)
	return Position{lineage: state.lineage, topic: topic.ID, seen: state.head}, err
}

// Position is the position after all that Next has returned.
func (r *LiveReader) Position() Position { return r.position }

// Pending reports whether the last Look found messages that Next has yet to return.
func (r *LiveReader) Pending() bool { return len(r.ids) > 0 }

// Reached reports whether the reader has returned all that goal has seen.
func (r *LiveReader) Reached(goal Position) bool { return !r.Behind() && r.position.Covers(goal) }

type liveState struct {
	lineage  int64
	head     view
	anchored bool // the position's newest transactions are still there, or were trimmed
	trimmed  []uint64
	complete bool
}

// Look finds the messages that come next, up to goal or, if that is nil, up to now.
// verify is for a position that has lain unused, or has lived through a Reset.
// After Trimmed, the reader goes on with what is left.
func (r *LiveReader) Look(ctx context.Context, goal *Position, verify bool) (Trust, error) {
	var target *view
	if r.position.after != 0 {
		target = &r.position.next
	} else if goal != nil {
		target = new(goal.seen.join(r.position.seen))
	}
	state, err := r.query(ctx, target, liveIDs)
	if err != nil {
		return Sound, err
	}
	if !r.position.SameTopic(Position{lineage: state.lineage, topic: r.topic.ID}) || (verify && !state.anchored) {
		r.ids = nil
		return Foreign, nil
	}
	r.position.topic = r.topic.ID
	if r.target, r.more = state.head, len(r.ids) == liveIDs; target != nil {
		r.target = *target
	}
	trust, p := Sound, &r.position
	if n := len(state.trimmed); n > 0 {
		missed := slices.ContainsFunc(state.trimmed, func(tx uint64) bool { return tx > p.excused && !p.seen.sees(tx) })
		// Older ones are no longer listed. A transaction that is still open was not among them.
		unseen := p.seen
		unseen.open = slices.DeleteFunc(slices.Clone(unseen.open), func(tx uint64) bool { return !state.head.sees(tx) })
		forgotten := verify && !state.complete && state.trimmed[n-1] > max(unseen.oldestUnseen(), p.excused)
		if missed || forgotten {
			trust, p.excused = Trimmed, state.trimmed[0]
		}
	}
	if len(r.ids) == 0 {
		r.position = r.arrived()
	}
	return trust, nil
}

func (r *LiveReader) arrived() Position {
	p := Position{lineage: r.position.lineage, topic: r.topic.ID, seen: r.target}
	if r.position.excused >= r.target.oldestUnseen() {
		p.excused = r.position.excused
	}
	return p
}

func (r *LiveReader) query(ctx context.Context, target *view, limit int) (state liveState, err error) {
	p := r.position
	var upTo *string
	if target != nil {
		upTo = new(target.snapshot())
	}
	anchor := p.seen
	if p.after != 0 {
		anchor = p.next
	}
	var snapshot string
	var newest int64
	var newestAt pgtype.Timestamptz
	var trimmed []int64
	err = r.store.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`
			WITH live AS NOT MATERIALIZED (
				SELECT id, size, live_tx, sent_at FROM postern_store.messages
				WHERE destination_id = $1 AND live_cluster = fn.cluster_id() AND live_tx IS NOT NULL)
			SELECT fn.lineage(), pg_current_snapshot()::text, now(),
				coalesce(newest.live_tx::text::bigint, 0), newest.sent_at, t.txs::text[]::bigint[], t.complete IS NOT FALSE,
				EXISTS (SELECT FROM (SELECT sent_at FROM live WHERE live_tx >= $5::bigint::text::xid8 AND live_tx <= $5::bigint::text::xid8
					ORDER BY live_tx OFFSET 0) a WHERE sent_at = $6),
				found.ids, found.sizes
			FROM postern_store.destinations d
			LEFT JOIN LATERAL (SELECT * FROM live ORDER BY live_tx DESC LIMIT 1) newest ON true
			LEFT JOIN postern_store.trimmed t ON t.destination_id = d.id AND t.cluster = fn.cluster_id(),
			LATERAL (
				SELECT array_agg(id) AS ids, array_agg(size) AS sizes FROM (
					SELECT m.* FROM fn.unseen($2::text::pg_snapshot) u, LATERAL (
						SELECT id, size, live_tx FROM live
						WHERE live_tx BETWEEN u.first_tx AND least(u.last_tx, pg_snapshot_xmax($3::text::pg_snapshot))
						ORDER BY live_tx OFFSET 0) m
					WHERE m.id > $4 AND pg_visible_in_snapshot(m.live_tx, $3::text::pg_snapshot) IS NOT FALSE
					ORDER BY m.id LIMIT $7) m
			) found
			WHERE d.id = $1`,
			r.topic.ID, p.seen.snapshot(), upTo, int64(p.after), int64(anchor.newest), time.UnixMicro(anchor.newestAt), limit),
			&state.lineage, &snapshot, &r.now, &newest, &newestAt, &trimmed, &state.complete, &state.anchored, &r.ids, &r.sizes)
	})
	if err == nil && snapshot == "" {
		err = r.topic.Path.NotFound()
	}
	if err != nil {
		r.ids = nil
		return state, err
	}
	r.readAt = time.Now()
	var newestTrimmed uint64
	for _, tx := range trimmed {
		state.trimmed, newestTrimmed = append(state.trimmed, uint64(tx)), max(newestTrimmed, uint64(tx))
	}
	state.anchored = state.anchored || anchor.newest <= newestTrimmed
	if state.head = parseView(snapshot, newestTrimmed, 0); uint64(newest) > newestTrimmed {
		state.head = parseView(snapshot, uint64(newest), newestAt.Time.UnixMicro())
	}
	return state, nil
}

// NextSize returns how many messages Next will load, and the bytes of their bodies and properties.
func (r *LiveReader) NextSize() (messages, bytes int) {
	for messages < min(len(r.ids), core.MaxBatch) && bytes < livePageBytes {
		bytes += int(r.sizes[messages])
		messages++
	}
	return messages, bytes
}

// Next returns a page of what the last Look found, without the expired. It stops
// short at a message that has since been removed: the next Look tells why.
func (r *LiveReader) Next(ctx context.Context) ([]LiveEvent, error) {
	n, bytes := r.NextSize()
	messages, err := r.store.messages.Load(ctx, r.topic, r.ids[:n], bytes)
	if err != nil {
		return nil, err
	}
	now := r.now.Add(time.Since(r.readAt))
	events := make([]LiveEvent, 0, n)
	for _, m := range messages {
		if m == nil {
			r.ids, r.more = nil, true
			break
		}
		r.position.next, r.position.after = r.target, m.ID
		if r.ids, r.sizes = r.ids[1:], r.sizes[1:]; len(r.ids) == 0 && !r.more {
			r.position = r.arrived()
		}
		if m.ExpiresAt.IsZero() || m.ExpiresAt.After(now) {
			events = append(events, LiveEvent{m, r.position.String()})
		}
	}
	return events, nil
}

// Behind reports whether the reader knows of more than it has returned.
func (r *LiveReader) Behind() bool { return r.Pending() || r.more || r.position.after != 0 }
