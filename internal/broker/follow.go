package broker

import (
	"context"
	"time"

	"github.com/postern/postern/pgstore"
)

const (
	// Nothing tells when a delayed follower falls due, so a consumer looks at least this often.
	followEvery = time.Second
	// followSoon is for followers that are there, and could not be taken just now.
	followSoon = 20 * time.Millisecond
)

// follow is await for a consumer who holds messages of some groups, and may take their followers too.
// Those are for it alone, so it claims them by itself, and waits for ready messages in between.
func (b *Broker) follow(ctx context.Context, c Consumer, limit int, deadline time.Time) (answer, error) {
	for first := true; ; first = false {
		s, err := b.admit(ctx, c)
		if err != nil {
			return answer{}, err
		}
		regrouped := s.nextGrouped()
		a, claimed := s.claimFollowers(c, limit)
		if a.err != nil || len(a.deliveries) > 0 {
			return a, nil
		}
		rest := followEvery
		switch claimed.Status {
		case pgstore.Stale:
			if a.err = s.refresh(); a.err != nil {
				return a, nil
			}
			continue
		case pgstore.Throttled:
			rest = min(max(claimed.Wait, leastThrottle), rest)
		case pgstore.Blocked, pgstore.More:
			rest = followSoon
		}
		a, err = b.await(ctx, c, limit, min(time.Until(deadline), rest), regrouped)
		// What stood before the followers has most likely gone to another consumer, so they get a second try.
		over := time.Now().After(deadline) && (rest != followSoon || !first)
		if err != nil || a.err != nil || len(a.deliveries)+len(a.problems) > 0 || over || b.draining.Err() != nil {
			return a, err
		}
	}
}

func (s *sourceState) claimFollowers(c Consumer, limit int) (answer, pgstore.Claimed) {
	source := s.settings.Load()
	if err := c.refusedBy(source); err != nil {
		return answer{err: err}, pgstore.Claimed{}
	}
	claim := pgstore.Claim{
		Source: source, Shares: []pgstore.Share{c.share(pgstore.Share{Max: limit}, source)}, Unflushed: c.unflushed,
		Followers: pgstore.Followers{PerGroup: max(c.PerGroup, 1), Selector: c.Selector, Held: c.Follow},
	}
	call := s.broker.committers.add(&call{claim: &claim})
	if <-call.done; call.err != nil {
		return answer{err: call.err}, call.claimed
	}
	return answer{source: source, deliveries: deliveriesOf(claim, call.claimed.Leases, nil)[0]}, call.claimed
}

// nextGrouped returns a channel that is closed when one of the source's message groups next changes.
func (s *sourceState) nextGrouped() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.regrouped == nil {
		s.regrouped = make(chan struct{})
	}
	return s.regrouped
}

func (s *sourceState) grouped() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.regrouped != nil {
		close(s.regrouped)
		s.regrouped = nil
	}
}
