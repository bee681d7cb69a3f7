package broker

import (
	"maps"
	"slices"
	"time"
)

const (
	tickEvery = time.Second

	// How long an unused group keeps its cursor. One that the key index serves
	// starts afresh cheaply, and there may be a new one for every request. One that is
	// for a single connection is of no use to others.
	groupLife      = 10 * time.Minute
	keyedGroupLife = 10 * time.Second
	maxGroups      = 1024 // of a source, before unused ones go at once
	sourceTicks    = 60   // how long a source with nothing going on stays
)

// runTicks tells the store which sources are in use, and lets go of what is not.
func (b *Broker) runTicks() {
	for b.pause(tickEvery) {
		b.mu.Lock()
		used := slices.Collect(maps.Keys(b.used))
		clear(b.used)
		var filtering []*group
		for _, s := range b.sources {
			inUse, keep := s.tick(&filtering)
			if inUse && s.settings.Load().Idles {
				used = append(used, s.id)
			}
			if !keep {
				b.drop(s)
			}
		}
		b.mu.Unlock()

		if len(used) > 0 {
			if err := b.config.Catalog.Touch(b.closing, used); err != nil {
				b.config.Log.Debug("could not note that sources are in use", "error", err)
			}
		}
		for _, g := range filtering {
			g.wakeIfReplaced()
		}
		b.connections.forgetUnused()
		b.committers.checkCosts(b.closing)
	}
}

// tick adds to filtering the waiting groups that have plugins.
func (s *sourceState) tick(filtering *[]*group) (inUse, keep bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for key, g := range s.groups {
		// With no change since, the journal holds nothing that the cursor has missed.
		if !g.hasNewer && g.list.looks == 0 && !g.validAt.IsZero() {
			g.validAt = now
		}
		filters := g.selection != nil && g.selection.plugins != nil
		life := groupLife
		if (g.keyed() && !filters) || g.connection != 0 {
			life = keyedGroupLife
		}
		if waiting := g.list.waiters.Len() > 0; waiting && filters {
			*filtering = append(*filtering, g)
		} else if !waiting && g.list.looks == 0 && (now.Sub(g.usedAt) > life || (len(s.groups) > maxGroups && key != anyMessage)) {
			delete(s.groups, key)
		}
	}
	inUse = s.used.Swap(false) || len(s.waiting)+len(s.windows.open) > 0
	if s.idleTicks++; inUse {
		s.idleTicks = 0
	}
	return inUse, s.idleTicks < sourceTicks || (len(s.groups) > 0 && !s.path.Temporary())
}

// wakeIfReplaced lets a new version of a plugin see what the old one passed over.
func (g *group) wakeIfReplaced() {
	b := g.source.broker
	plugins, err := b.config.Plugins.Build(b.closing, g.source.settings.Load(), g.selection.plugins, g.selection.caller)
	if err != nil || !g.selection.judgesWith(plugins.Signature()) {
		g.source.mu.Lock()
		defer g.source.mu.Unlock()
		g.wake()
	}
}
