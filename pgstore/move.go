package pgstore

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Origin is the To of a move that returns each dead letter to the source that it died on.
const Origin core.Path = "origin"

// Waiting is the State of a move that takes ready and scheduled messages together.
const Waiting core.State = "waiting"

// Move is a Selection, and where it goes.
type Move struct {
	Selection
	State core.State
	To    core.Path
	// Allow says whether the caller may send to an origin's destination.
	Allow func(core.Path) error
}

// lockedFor is how long a move waits for a message that another transaction holds, before it leaves that behind.
const lockedFor = 2 * time.Second

// Move sends copies of messages elsewhere in send order, and finishes the originals. With Origin,
// homeless counts those that stay, because they are no dead letters or their source has gone.
func (s *Repairs) Move(ctx context.Context, m Move) (count, homeless int64, err error) {
	w := &orderedWalk{states: []core.State{m.State}, headers: m.To == Origin}
	withLeaders := m.State == core.Ready && m.IDs == nil && m.Selector == nil
	if m.State == Waiting || withLeaders {
		w.states = []core.State{core.Ready, core.Scheduled}
	}
	if w.walk, err = s.startWalk(ctx, m.Selection, nil); err != nil {
		return 0, 0, err
	}
	if m.To != Origin {
		if err := s.checkReceives(ctx, m.To); err != nil {
			return 0, 0, core.At("to", err)
		}
	}
	j := s.newJob("move", m.Selection, map[string]string{"to": string(m.To), "state": string(m.State)})
	for err == nil && !w.over {
		var batch []unfinished
		if batch, err = s.next(ctx, w); err == nil && withLeaders {
			batch, err = s.readyAndLeaders(ctx, w, batch)
		}
		targets := map[core.Path][]int64{}
		for _, d := range batch {
			to := m.To
			if to == Origin {
				if to = ""; d.message.DeadLetter != nil {
					to = d.message.DeadLetter.Source
				}
			}
			targets[to] = append(targets[to], d.id)
		}
		for _, to := range slices.Sorted(maps.Keys(targets)) {
			exists := true
			if err == nil && m.To == Origin {
				exists, err = s.checkOrigin(ctx, m, to)
			}
			switch {
			case err != nil:
			case !exists:
				homeless += int64(len(targets[to]))
			default:
				err = j.move(ctx, w.source, j.admit(targets[to]), m.State == core.Dead, to)
			}
		}
	}
	count, err = j.end(ctx, err)
	return count, homeless, err
}

// checkReceives refuses a topic with no subscription, where messages would go straight to the history.
func (s *Repairs) checkReceives(ctx context.Context, path core.Path) error {
	source, err := s.source(ctx, path)
	if err != nil || path.Kind() != core.Topic {
		return err
	}
	subscription, err := s.findSource(ctx, `s.destination_id = $1 AND s.id + 0 <> $1 LIMIT 1`, source.ID)
	if err == nil && subscription == nil {
		return core.Errorf(core.Invalid, "%s has no subscription, so nothing would keep these messages; create one first", path)
	}
	return err
}

// readyAndLeaders drops the scheduled messages from a batch, except those that a ready one of their group would overtake.
func (s *Repairs) readyAndLeaders(ctx context.Context, w *orderedWalk, batch []unfinished) ([]unfinished, error) {
	lastReady := map[int64]int64{}
	for _, d := range batch {
		if d.state == core.Scheduled && d.group != nil {
			lastReady[*d.group] = 0
		}
	}
	var group, id int64
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRows(b.Queue(`
			SELECT g.key, d.message_id FROM unnest($2::bigint[]) g (key), LATERAL (
				SELECT message_id FROM postern_store.deliveries
				WHERE source_id = $1 AND group_key = g.key AND (state, message_id) <= ('parked', $3) AND state >= 'parked' AND available_at <= now()
				ORDER BY state DESC, message_id DESC LIMIT 1) d`, w.source.ID, slices.Collect(maps.Keys(lastReady)), w.newest),
			[]any{&group, &id}, func() error {
				lastReady[group] = id
				return nil
			})
	})
	return slices.DeleteFunc(batch, func(d unfinished) bool {
		return d.state == core.Scheduled && (d.group == nil || lastReady[*d.group] < d.id)
	}), err
}

func (s *Repairs) checkOrigin(ctx context.Context, m Move, origin core.Path) (exists bool, err error) {
	if origin == "" || origin.Kind() == core.Topic {
		return false, nil
	}
	if err := m.Allow(origin.Destination()); err != nil {
		return false, err
	}
	source, err := s.findSource(ctx, `s.path = $1`, origin)
	return source != nil, err
}

// move takes ids step by step. It waits at one that is locked, since the rest would overtake it.
func (j *job) move(ctx context.Context, source *Source, ids []int64, dead bool, to core.Path) error {
	for progress := time.Now(); len(ids) > 0; {
		var rest *int64
		if _, err := j.step(ctx, to, `move($1, $2, $3, $4)`, []any{source.ID, ids, dead, to}, &rest); err != nil || rest == nil {
			return err
		}
		switch done, _ := slices.BinarySearch(ids, *rest); {
		case done > 0:
			ids, progress = ids[done:], time.Now()
		case time.Since(progress) > lockedFor:
			ids = ids[1:]
		default:
			j.db.Pause(20*time.Millisecond, ctx.Done())
		}
	}
	return nil
}
