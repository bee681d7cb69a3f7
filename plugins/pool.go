package plugins

import (
	"context"
	"slices"
	"time"

	"github.com/postern/postern/internal/core"
)

// maxWait is how many time limits a call waits for a slot, though never less than that many seconds.
const maxWait = 10

type poolKey struct{ sha256, config, scope string }

// A pool holds the instances that may stand in for each other. It is guarded by Host.mu.
type pool struct {
	key  poolKey
	idle []*instance // the last one was used last
	live int         // idle or running
}

type waiter struct {
	module   *module
	admitted chan struct{}
}

// acquire returns a configured instance for one call, which must be given back with release.
func (h *Host) acquire(ctx context.Context, call *core.PluginCall) (*instance, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	key := poolKey{call.SHA256, call.Config, call.Scope}
	h.mu.Lock()
	if p := h.findPool(&key); p != nil && len(p.idle) > 0 && h.hasSlot(p.idle[0].module) {
		in := h.takeIdle(p)
		in.module.users++
		h.takeSlot(in.module)
		h.mu.Unlock()
		in.begin(ctx, call)
		return in, nil
	}
	h.mu.Unlock()

	m, err := h.useModule(ctx, key.sha256, h.load)
	if err != nil {
		return nil, err
	}
	if err := h.awaitSlot(ctx, m); err != nil {
		h.leaveModule(m)
		return nil, err
	}
	in := h.takeOrAdd(key, m)
	in.begin(ctx, call)
	if in.guest == nil {
		if err := in.start(); err != nil {
			h.release(in)
			return nil, err
		}
	}
	return in, nil
}

// findPool tries the last pool first: messages come in batches, and hashing the key costs as much as calling the guest.
func (h *Host) findPool(key *poolKey) *pool {
	if p := h.lastPool; p == nil || p.live == 0 || p.key != *key {
		h.lastPool = h.pools[*key]
	}
	return h.lastPool
}

// takeOrAdd returns an idle instance, or else one that has yet to start.
func (h *Host) takeOrAdd(key poolKey, m *module) *instance {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.pools[key]
	if p == nil {
		p = &pool{key: key}
		h.pools[key] = p
	}
	if len(p.idle) > 0 {
		return h.takeIdle(p)
	}
	p.live++
	return &instance{host: h, module: m, pool: p}
}

func (h *Host) takeIdle(p *pool) *instance {
	last := len(p.idle) - 1
	in := p.idle[last]
	p.idle[last], p.idle = nil, p.idle[:last]
	h.idleBytes -= in.size()
	return in
}

func (h *Host) release(in *instance) {
	reusable := in.finish()
	if !reusable {
		in.close()
	}
	h.mu.Lock()
	h.uses++
	in.lastUsed, in.module.lastUsed = h.uses, h.uses
	in.module.users--
	h.freeSlot(in.module)
	if reusable {
		in.pool.idle = append(in.pool.idle, in)
		h.idleBytes += in.size()
	} else {
		h.forget(in)
	}
	if h.idleBytes > h.idleRoom || h.closed {
		h.unlockAndTrim()
		return
	}
	h.mu.Unlock()
}

func (h *Host) forget(in *instance) {
	if in.pool.live--; in.pool.live == 0 {
		delete(h.pools, in.pool.key)
	}
}

// hasSlot gives one module at most half the slots, so that a stuck plugin leaves room for the others.
func (h *Host) hasSlot(m *module) bool { return h.running < h.slots && m.running < (h.slots+1)/2 }

func (h *Host) takeSlot(m *module) {
	h.running++
	m.running++
}

// freeSlot passes a slot on to the waiter whose module has the fewest, and among those to the earliest.
func (h *Host) freeSlot(m *module) {
	h.running--
	m.running--
	next := -1
	for i, w := range h.waiters {
		if h.hasSlot(w.module) && (next < 0 || w.module.running < h.waiters[next].module.running) {
			next = i
		}
	}
	if next >= 0 {
		h.takeSlot(h.waiters[next].module)
		close(h.waiters[next].admitted)
		h.waiters = slices.Delete(h.waiters, next, next+1)
	}
}

func (h *Host) awaitSlot(ctx context.Context, m *module) error {
	h.mu.Lock()
	if h.hasSlot(m) {
		h.takeSlot(m)
		h.mu.Unlock()
		return nil
	}
	w := &waiter{m, make(chan struct{})}
	h.waiters = append(h.waiters, w)
	h.mu.Unlock()

	patience := maxWait * max(h.limits.Time, time.Second)
	var err error
	select {
	case <-w.admitted:
		return nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-h.life.Done():
		err = errClosed()
	case <-time.After(patience):
		err = core.Errorf(core.Unavailable, "slow plugins kept this gateway busy for %v; try again", patience)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if i := slices.Index(h.waiters, w); i >= 0 {
		h.waiters = slices.Delete(h.waiters, i, i+1)
	} else {
		h.freeSlot(m)
	}
	return err
}
