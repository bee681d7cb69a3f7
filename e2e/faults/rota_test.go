package faults

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
)

// rota deals out the ways in which clients do something. It favours those that nobody has yet
// carried through, so that even a short run has them all.
type rota struct {
	mu   sync.Mutex
	deck []string // each way, as often as its share
	owed []string
}

func (r *rota) set(shares map[string]int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.owed = slices.Sorted(maps.Keys(shares))
	for _, way := range r.owed {
		r.deck = append(r.deck, slices.Repeat([]string{way}, shares[way])...)
	}
}

func (r *rota) next(random *rand.Rand) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.owed) > 0 && random.IntN(3) == 0 {
		return pick(random, r.owed)
	}
	return pick(random, r.deck)
}

func (r *rota) done(way string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.owed = slices.DeleteFunc(r.owed, func(owed string) bool { return owed == way })
}

func (r *rota) complete() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.owed) == 0
}

func (r *rota) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return fmt.Sprintf("%q", r.owed)
}
