// Package wake tells a gateway what other gateways and SQL have changed, and tells the
// other gateways what it has changed itself. NOTIFY is the quick way, and a poll of the
// journal stands behind it.
package wake

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pooler"
	"github.com/postern/postern/pgstore/internal/db"
)

// Wakeups publishes others' changes to the watchers of a DB.
type Wakeups struct {
	Gateway   string // a random name for this gateway
	Listening atomic.Bool

	db      *db.DB
	pollNow db.Signal
}

// Start polls once, so that no change falls between that and the first claim, and goes
// on until d is closed. directURL, if it is not empty, is used in place of url to listen.
func Start(ctx context.Context, d *db.DB, url, directURL string) (*Wakeups, error) {
	direct, err := db.ParseURL(cmp.Or(directURL, url))
	if err != nil {
		return nil, err
	}
	w := &Wakeups{Gateway: rand.Text()[:8], db: d, pollNow: db.NewSignal()}
	p := &poller{db: d, now: w.pollNow, every: pollEvery}
	if err := p.poll(ctx); err != nil {
		p.disconnect()
		return nil, fmt.Errorf("read the database: %w", err)
	}
	if sharesSessions(ctx, d, direct.ConnConfig, directURL != "") {
		p.every = pollEveryWithoutListener
		d.Log.Warn("LISTEN cannot work through a pooler in transaction mode, so this gateway falls back to polling; "+
			"for prompt wake-ups, have --direct-database-url lead past the pooler", "every", p.every)
	} else {
		d.Go(func() { w.listen(direct.ConnConfig) })
	}
	n := &notifier{db: d, gateway: w.Gateway, pending: db.NewSignal(), notices: map[notice]struct{}{}}
	d.Watch(n.add)
	d.Go(n.run)
	d.Go(p.run)
	return w, nil
}

// sharesSessions takes a URL that does not respond for a pooler's, unless it was given as direct.
func sharesSessions(ctx context.Context, d *db.DB, config *pgx.ConnConfig, givenAsDirect bool) bool {
	if !d.Pooler && !givenAsDirect {
		return false
	}
	ctx, cancel := db.WithPatience(ctx, 3*db.ProbeTimeout)
	defer cancel()
	kept, err := pooler.KeepsSessions(ctx, config)
	return !kept && (err == nil || !givenAsDirect)
}
