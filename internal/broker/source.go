package broker

import (
	"context"
	"errors"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// errGone says that a line's source has been deleted. Its path may name another by now.
var errGone = errors.New("the source has been deleted")

// Source returns a source or topic, as this gateway last saw it.
func (b *Broker) Source(ctx context.Context, path core.Path) (*pgstore.Source, error) {
	l, err := b.line(ctx, path)
	if err != nil {
		return nil, err
	}
	return l.source.Load(), nil
}

// SourceByID is Source for a receipt's SourceID.
func (b *Broker) SourceByID(ctx context.Context, id int64) (*pgstore.Source, error) {
	b.mu.RLock()
	l := b.lines[id]
	b.mu.RUnlock()
	if l != nil {
		return l.source.Load(), nil
	}
	source, err := b.store.SourceByID(ctx, id)
	if err == nil {
		b.adopt(source)
	}
	return source, err
}

// line returns the line for a path. It may be stale, which its next claim tells.
func (b *Broker) line(ctx context.Context, path core.Path) (*line, error) {
	b.mu.RLock()
	l := b.byPath[path]
	if l != nil {
		l.used.Store(true)
	}
	b.mu.RUnlock()
	if l != nil {
		return l, nil
	}
	return b.lookUp(ctx, path)
}

// lookUp is line without the cache.
func (b *Broker) lookUp(ctx context.Context, path core.Path) (*line, error) {
	source, err := b.store.Source(ctx, path)
	if core.CodeOf(err) == core.NotFound {
		b.forget(path)
	}
	if err != nil {
		return nil, err
	}
	return b.adopt(source), nil
}

func (b *Broker) adopt(source *pgstore.Source) *line {
	b.mu.Lock()
	defer b.mu.Unlock()
	// After a restore or a failover, an id may have been given to another path.
	for _, old := range []*line{b.byPath[source.Path], b.lines[source.ID]} {
		if old != nil && (old.id != source.ID || old.path != source.Path) {
			b.drop(old)
		}
	}
	l := b.lines[source.ID]
	if l == nil {
		l = newLine(b, source)
		b.lines[l.id], b.byPath[l.path] = l, l
	}
	l.source.Store(source)
	l.used.Store(true)
	return l
}

func (b *Broker) forget(path core.Path) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if l := b.byPath[path]; l != nil {
		b.drop(l)
	}
}

// drop needs b.mu. Whoever still uses the line is woken, and gets errGone.
func (b *Broker) drop(l *line) {
	delete(b.lines, l.id)
	delete(b.byPath, l.path)
	l.gone.Store(true)
	l.reset()
}

// refresh reloads the settings of a line whose source is Stale.
func (l *line) refresh() error {
	_, err := l.broker.lookUp(l.broker.closing, l.path)
	if l.gone.Load() {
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
		if l := b.lines[r.SourceID]; l != nil {
			l.used.Store(true)
		} else {
			b.used[r.SourceID] = struct{}{}
		}
		b.mu.Unlock()
	}
}
