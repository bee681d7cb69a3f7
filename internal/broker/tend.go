package broker

import (
	"maps"
	"slices"
	"time"
)

const (
	tickEvery = time.Second

	// How long an unused lane keeps its cursor. One that the key index serves
	// starts afresh cheaply, and there may be a new one for every request.
	laneLife      = 10 * time.Minute
	keyedLaneLife = 10 * time.Second
	maxLanes      = 1024 // of a line, before unused ones go at once
	lineTicks     = 60   // how long a line with nothing on it stays

	checkCursorsEvery = time.Minute
)

func (b *Broker) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-b.closing.Done():
		return false
	}
}

// tend tells the store which sources are in use, and lets go of what is not.
func (b *Broker) tend() {
	for b.pause(tickEvery) {
		b.mu.Lock()
		used := slices.Collect(maps.Keys(b.used))
		clear(b.used)
		var filtering []*lane
		for _, l := range b.lines {
			inUse, keep := l.tick(&filtering)
			if inUse && l.source.Load().Idles {
				used = append(used, l.id)
			}
			if !keep {
				b.drop(l)
			}
		}
		b.mu.Unlock()

		if len(used) > 0 {
			if err := b.store.Touch(b.closing, used); err != nil {
				b.log.Debug("could not note that sources are in use", "error", err)
			}
		}
		for _, lane := range filtering {
			lane.wakeIfReplaced()
		}
	}
}

// tick adds to filtering the waiting lanes that have plugins.
func (l *line) tick(filtering *[]*lane) (inUse, keep bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for key, lane := range l.lanes {
		// With no hint since, the journal holds nothing that the cursor has missed.
		if lane.readies == l.readies && !lane.freshAt.IsZero() {
			lane.freshAt = now
		}
		filters := lane.choice != nil && lane.choice.plugins != nil
		life := laneLife
		if lane.keys != nil && !filters {
			life = keyedLaneLife
		}
		if waiting := lane.waiters.Len() > 0; waiting && filters {
			*filtering = append(*filtering, lane)
		} else if !waiting && !lane.running && (now.Sub(lane.usedAt) > life || (len(l.lanes) > maxLanes && key != "")) {
			delete(l.lanes, key)
		}
	}
	inUse = l.used.Swap(false) || len(l.waiting)+len(l.windows) > 0
	if l.idleTicks++; inUse {
		l.idleTicks = 0
	}
	return inUse, l.idleTicks < lineTicks || (len(l.lanes) > 0 && !l.path.Temporary())
}

// wakeIfReplaced lets a new version of a plugin see what the old one passed over.
func (l *lane) wakeIfReplaced() {
	b := l.line.broker
	chain, err := b.plugins.Build(b.closing, l.line.source.Load(), l.choice.plugins, l.choice.caller)
	if err != nil || !l.choice.judgesWith(chain.Signature()) {
		l.line.mu.Lock()
		defer l.line.mu.Unlock()
		l.wake()
	}
}

// checkCursors is the slow, full look that stands behind the cursors: if one were
// ever wrong, it would delay a message and not lose it.
func (b *Broker) checkCursors() {
	for rest := checkCursorsEvery; b.pause(rest); {
		b.mu.RLock()
		lines := maps.Clone(b.lines)
		b.mu.RUnlock()
		if len(lines) == 0 {
			continue
		}
		start := time.Now()
		places, err := b.store.FirstPlaces(b.closing, slices.Collect(maps.Keys(lines)))
		if err != nil {
			continue
		}
		rest = max(checkCursorsEvery, 100*time.Since(start))
		for id, place := range places {
			l := lines[id]
			l.mu.Lock()
			if plain := l.lanes[""]; plain != nil {
				plain.lowerTo, plain.empty = []int64{place}, false
				plain.wake()
			}
			l.mu.Unlock()
		}
	}
}
