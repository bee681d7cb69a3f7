package broker

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// These keep the list of consumers within 5 s of the truth. fn.present allows a gateway 4 s between reports.
const (
	presenceEvery  = time.Second
	presenceRenew  = 1500 * time.Millisecond // a report without news is due at the first tick after this
	presenceLinger = 1500 * time.Millisecond // so that a consumer stays listed between two receives
)

// presence is who waits or streams on this gateway. The database hears only of those who come and go.
type presence struct {
	mu      sync.Mutex
	entries map[pgstore.Presence]*presenceEntry // the keys have no number
	last    int64                               // the highest number given out
}

type presenceEntry struct {
	number int64 // 0 until it has been reported
	calls  int
	leftAt time.Time
}

// enter notes a call of c's on a source, until leave. The database knows of pushes by itself.
func (p *presence) enter(source int64, c Consumer) (leave func()) {
	if c.unlisted || c.Kind == core.ByPush {
		return func() {}
	}
	key := pgstore.Presence{Source: source, Connection: c.Connection, Label: c.Label, Caller: c.Caller, Kind: c.Kind}
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.entries[key]
	if e == nil {
		e = &presenceEntry{}
		p.entries[key] = e
	}
	e.calls++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		e.calls, e.leftAt = e.calls-1, time.Now()
	}
}

// collect adds to news what has changed since its last call, or everyone if the news is whole. It returns how many there are.
func (p *presence) collect(news *pgstore.PresenceNews) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	gone := time.Now().Add(-presenceLinger)
	for key, e := range p.entries {
		switch {
		case e.calls == 0 && e.leftAt.Before(gone):
			delete(p.entries, key)
			news.Removed = append(news.Removed, e.number)
		case e.number == 0 || news.Whole:
			p.last++
			e.number, key.Number = p.last, p.last
			news.Added = append(news.Added, key)
		}
	}
	return len(p.entries)
}

// reportPresence costs the database nothing while the gateway has no consumer.
func (b *Broker) reportPresence() {
	gateway, inStep := rand.Text(), false
	var reportedAt time.Time
	for b.pause(presenceEvery) {
		news := pgstore.PresenceNews{Gateway: gateway, Whole: !inStep}
		present := b.presence.collect(&news)
		if len(news.Added)+len(news.Removed) == 0 && (present == 0 || time.Since(reportedAt) < presenceRenew) {
			continue
		}
		var err error
		reportedAt = time.Now()
		if inStep, err = b.config.Consumers.Report(b.closing, news); err != nil {
			b.config.Log.Debug("could not report who is consuming", "error", err)
		}
		// The database may forget a gateway that has fallen silent.
		inStep = inStep && present > 0
	}
	if inStep {
		ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
		defer cancel()
		_, _ = b.config.Consumers.Report(ctx, pgstore.PresenceNews{Gateway: gateway, Whole: true}) // or they drop out by themselves
	}
}
