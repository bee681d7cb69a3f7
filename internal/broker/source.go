package broker

import (
	"context"
	"errors"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// errGone says that a source has been deleted. Its path may name another by now.
var errGone = errors.New("the source has been deleted")

// errNewTerms says that a waiter may now be refused, or belong in another group.
var errNewTerms = errors.New("the source's terms have changed")

// Source returns a source or topic, as this gateway last saw it.
func (b *Broker) Source(ctx context.Context, path core.Path) (*pgstore.Source, error) {
	s, err := b.source(ctx, path)
	if err != nil {
		return nil, err
	}
	return s.settings.Load(), nil
}

// CachedSource is Source without a look at the database. It returns nil if the gateway has nothing going on there.
func (b *Broker) CachedSource(path core.Path) *pgstore.Source {
	if s := b.cachedSource(path); s != nil {
		return s.settings.Load()
	}
	return nil
}

// SourceByID is Source for a receipt's SourceID.
func (b *Broker) SourceByID(ctx context.Context, id int64) (*pgstore.Source, error) {
	b.mu.RLock()
	s := b.sources[id]
	b.mu.RUnlock()
	if s != nil {
		return s.settings.Load(), nil
	}
	source, err := b.config.Catalog.SourceByID(ctx, id)
	if err == nil {
		b.adopt(source)
	}
	return source, err
}

func (b *Broker) cachedSource(path core.Path) *sourceState {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.byPath[path]
}

// source returns the state for a path. Its settings may be stale, which its next claim tells.
func (b *Broker) source(ctx context.Context, path core.Path) (*sourceState, error) {
	b.mu.RLock()
	s := b.byPath[path]
	if s != nil {
		s.used.Store(true)
	}
	b.mu.RUnlock()
	if s != nil {
		return s, nil
	}
	return b.lookUp(ctx, path)
}

// lookUp is source without the cache.
func (b *Broker) lookUp(ctx context.Context, path core.Path) (*sourceState, error) {
	source, err := b.config.Catalog.Source(ctx, path)
	if core.CodeOf(err) == core.NotFound {
		b.forget(path)
	}
	if err != nil {
		return nil, err
	}
	return b.adopt(source), nil
}

func (b *Broker) adopt(source *pgstore.Source) *sourceState {
	b.mu.Lock()
	defer b.mu.Unlock()
	// After a restore or a failover, an id may have been given to another path.
	for _, old := range []*sourceState{b.byPath[source.Path], b.sources[source.ID]} {
		if old != nil && (old.id != source.ID || old.path != source.Path) {
			b.drop(old)
		}
	}
	s := b.sources[source.ID]
	if s == nil {
		s = newSourceState(b, source)
		b.sources[s.id], b.byPath[s.path] = s, s
	}
	s.setSettings(source)
	s.used.Store(true)
	return s
}

func (b *Broker) forget(path core.Path) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.byPath[path]; s != nil {
		b.drop(s)
	}
}

// drop needs b.mu. Whoever still uses the state is woken, and gets errGone.
func (b *Broker) drop(s *sourceState) {
	delete(b.sources, s.id)
	delete(b.byPath, s.path)
	s.mu.Lock()
	s.gone = true
	s.mu.Unlock()
	s.reset()
}

// refresh reloads the settings of a source that is Stale.
func (s *sourceState) refresh() error {
	_, err := s.broker.lookUp(s.broker.closing, s.path)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gone {
		return errGone
	}
	return err
}

// use notes that settling holds off the idle timeouts of the receipts' sources.
func (b *Broker) use(receipts []core.Receipt) {
	var previous int64
	for _, r := range receipts {
		if r.SourceID == previous {
			continue
		}
		previous = r.SourceID
		b.mu.Lock()
		if s := b.sources[r.SourceID]; s != nil {
			s.used.Store(true)
		} else {
			b.used[r.SourceID] = struct{}{}
		}
		b.mu.Unlock()
	}
}
