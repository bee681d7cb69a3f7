package upkeep

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/pgstore/internal/db"
	"github.com/postern/postern/pgstore/internal/wake"
)

// Groups gives message groups their heads, after the commits that left them without.
type Groups struct {
	db        *db.DB
	rota      *rota
	searchNow db.Signal
	searches  pacer

	mu      sync.Mutex
	cursors map[int64]groupCursor // by source
	resets  int
}

// groupCursor is the cursor of fn.promote. The zero value starts at the beginning.
type groupCursor struct {
	floor               *int64
	floorSeen, doneSeen *string
	at                  time.Time
}

func newGroups(d *db.DB) *Groups {
	g := &Groups{db: d, searchNow: db.NewSignal(), cursors: map[int64]groupCursor{}}
	g.rota = newRota(d, "promote groups", g.step)
	d.Watch(func(c db.Changes) {
		if c.Reset {
			g.mu.Lock()
			clear(g.cursors)
			g.resets++
			g.mu.Unlock()
			g.searches.hurry()
			g.searchNow.Raise()
		}
		for _, s := range c.Grouped {
			g.rota.add(s.Source)
		}
	})
	return g
}

// Promotions are closed once the groups of their sources have heads.
type Promotions []<-chan struct{}

// Pending returns the work that a commit, whose changes have been published, has started.
func (g *Groups) Pending(sources []db.Grouped) Promotions {
	var promotions Promotions
	for _, s := range sources {
		if done := g.rota.latest(s.Source); done != nil {
			promotions = append(promotions, done)
		}
	}
	return promotions
}

// Wait is what lets a confirmed send be received at once. It gives up on a source that
// others keep flooding, since the commit stands whatever happens here.
func (p Promotions) Wait(ctx context.Context) {
	if len(p) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for _, done := range p {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

func (g *Groups) step(source int64) (more bool, err error) {
	g.mu.Lock()
	old, resets := g.cursors[source], g.resets
	g.mu.Unlock()
	if time.Since(old.at) > wake.CursorLife {
		old = groupCursor{}
	}
	next := groupCursor{at: time.Now()}
	mode := db.Background
	mode.Timeout = stepTimeout(old.floor == nil)
	_, err = g.db.Write(g.db.Closing, mode, func(b *pgx.Batch) {
		db.ScanRow(b.Queue(`SELECT * FROM fn.promote($1, $2, $3, $4)`, source, old.floor, old.floorSeen, old.doneSeen),
			&next.floor, &next.floorSeen, &next.doneSeen, &more)
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil && resets == g.resets {
		g.cursors[source] = next
	}
	return more, err
}

// stepTimeout keeps a dead connection from holding up a source for long. A step without
// a cursor may have a long walk over dead rows.
func stepTimeout(fromBeginning bool) time.Duration {
	if fromBeginning {
		return time.Minute
	}
	return 8 * time.Second
}

// search finds the work that was left while no gateway ran, or that a failover has undone.
func (g *Groups) search(ctx context.Context) error {
	g.mu.Lock()
	maps.DeleteFunc(g.cursors, func(_ int64, c groupCursor) bool { return time.Since(c.at) > wake.CursorLife })
	g.mu.Unlock()
	if !g.searches.due() {
		return nil
	}
	var source int64
	var took time.Duration
	err := g.db.Read(ctx, func(b *pgx.Batch) {
		db.ScanRows(b.Queue(`SELECT DISTINCT source_id FROM postern_store.promotions`), []any{&source}, func() error {
			g.rota.add(source)
			return nil
		})
		queueTook(b, &took)
	})
	if err == nil {
		g.searches.ran(took)
	}
	return err
}
