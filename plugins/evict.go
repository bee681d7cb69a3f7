package plugins

import (
	"slices"
	"time"
)

const (
	// moduleRoom bounds the summed size of the modules kept compiled, apart from those in use at the moment.
	moduleRoom = 128 << 20
	// What goes unused from one sweep to the next is closed.
	sweepEvery = 10 * time.Minute
)

func (h *Host) sweepUntilClosed() {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for mark := uint64(0); ; {
		select {
		case <-h.life.Done():
			return
		case <-ticker.C:
			mark = h.sweep(mark)
		}
	}
}

// sweep closes what has not been used since an earlier sweep returned mark.
func (h *Host) sweep(mark uint64) uint64 {
	h.mu.Lock()
	now := h.uses
	h.unlockAndEvict(mark)
	return now
}

// unlockAndTrim closes the least recently used instances and modules until the rest fit.
func (h *Host) unlockAndTrim() { h.unlockAndEvict(0) }

func (h *Host) unlockAndEvict(stale uint64) {
	if h.closed {
		stale = h.uses
	}
	var instances []*instance
	evict := func(p *pool) {
		in := p.idle[0]
		p.idle = slices.Delete(p.idle, 0, 1)
		h.idleBytes -= in.size()
		h.forget(in)
		instances = append(instances, in)
	}

	modules := h.evictModules(stale)
	if stale > 0 || len(modules) > 0 {
		for _, p := range h.pools {
			for len(p.idle) > 0 && (p.idle[0].lastUsed <= stale || slices.Contains(modules, p.idle[0].module)) {
				evict(p)
			}
		}
	}
	for h.idleBytes > h.idleRoom {
		var oldest *pool
		for _, p := range h.pools {
			if len(p.idle) > 0 && (oldest == nil || p.idle[0].lastUsed < oldest.idle[0].lastUsed) {
				oldest = p
			}
		}
		evict(oldest)
	}
	h.mu.Unlock()

	for _, in := range instances {
		in.close()
	}
	for _, m := range modules {
		m.close()
	}
}

func (h *Host) evictModules(stale uint64) (evicted []*module) {
	for {
		var oldest *module
		var total int64
		for _, m := range h.modules {
			total += m.size
			if m.users == 0 && (oldest == nil || m.lastUsed < oldest.lastUsed) {
				oldest = m
			}
		}
		if oldest == nil || (total <= moduleRoom && oldest.lastUsed > stale) {
			return evicted
		}
		delete(h.modules, oldest.sha256)
		evicted = append(evicted, oldest)
	}
}
