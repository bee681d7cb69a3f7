package pgstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore/internal/db"
)

// Source is what a gateway needs to know to serve a source or a topic's live
// streams. It is safe to cache, since a claim tells when it has become Stale.
type Source struct {
	ID      int64
	Path    core.Path
	Owner   string // who made it, if it is temporary or has auto_delete
	Lease   time.Duration
	Plugins []core.PluginRef
	Terms   core.Terms
	Gated   bool // it has a max_in_flight or a max_rate, or is exclusive
	Idles   bool // it needs Touch while in use

	capped        bool // it has a max_in_flight
	destinationID int64
	version       [16]byte
}

// SameAs reports whether two look-ups found the same source with the same settings.
func (s *Source) SameAs(other *Source) bool { return other != nil && s.version == other.version }

// Source looks up a queue, a subscription or a topic.
func (s *Catalog) Source(ctx context.Context, path core.Path) (*Source, error) {
	return s.source(ctx, path)
}

func (s database) source(ctx context.Context, path core.Path) (*Source, error) {
	source, err := s.findSource(ctx, `s.path = $1`, path)
	if err == nil && source == nil {
		err = path.NotFound()
	}
	return source, err
}

// SourceByID looks up the source of a receipt.
func (s *Catalog) SourceByID(ctx context.Context, id int64) (*Source, error) {
	source, err := s.findSource(ctx, `s.id = $1`, id)
	if err == nil && source == nil {
		err = core.Errorf(core.NotFound, "the receipt's source has been deleted")
	}
	return source, err
}

func (s database) findSource(ctx context.Context, condition string, arg any) (*Source, error) {
	var source Source
	var leaseMillis int64
	err := s.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`
			SELECT s.id, s.path, (SELECT coalesce(owner, s.owner, '') FROM postern_store.destinations WHERE id = s.destination_id),
				s.lease_ms, s.plugins, s.max_in_flight > 0, s.max_rate > 0, s.idle_timeout_ms > 0, s.destination_id, s.version, `+termsColumns+`
			FROM postern_store.sources s WHERE `+condition, arg),
			append([]any{
				&source.ID, &source.Path, &source.Owner, &leaseMillis, &source.Plugins, &source.capped, &source.Gated, &source.Idles, &source.destinationID, &source.version,
			}, termsTargets(&source.Terms)...)...)
	})
	if err != nil || source.ID == 0 {
		return nil, err
	}
	source.Lease = time.Duration(leaseMillis) * time.Millisecond
	source.Idles = source.Idles || source.Path.Temporary()
	source.Gated = source.Gated || source.capped || source.Terms.Exclusive
	return &source, nil
}

// termsColumns are the core.Terms of a source s.
const termsColumns = `s.exclusive, coalesce(s.sole_connection, 0),
	(SELECT coalesce(connection_id, 0) FROM postern_store.destinations WHERE id = s.destination_id)`

func termsTargets(t *core.Terms) []any { return []any{&t.Exclusive, &t.Sole, &t.Owner} }
