// Package plugins runs WebAssembly filters and transforms, and keeps them from harming the gateway. docs/plugins.md
// describes what a guest sees.
//
// It is part of the gateway and not a library: its functions take internal types, and may change in any release.
package plugins

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"runtime"
	"sync"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

const (
	defaultTime        = time.Second
	defaultMemory      = 64 << 20
	defaultTotalMemory = 1 << 30
	// maxMemory keeps every pointer positive, as postern_transform's result needs.
	maxMemory = 2 << 30
)

// A Host compiles plugins and runs them in pooled instances. It is safe for concurrent use.
//
// A guest's own failure has the code core.PluginFailed. No other error says anything about the message.
type Host struct {
	limits core.PluginLimits
	load   loader

	// slots is how many guests may run at once; each has its full memory set aside. idleRoom is the rest of the total.
	slots    int
	idleRoom int64

	life      context.Context // ends at Close
	end       context.CancelFunc
	work      sync.WaitGroup // the sweeper and compilations
	compilers chan struct{}
	logs      logLimiter

	mu        sync.Mutex
	closed    bool
	modules   map[string]*module
	pools     map[poolKey]*pool
	lastPool  *pool
	waiters   []*waiter
	running   int
	idleBytes int64
	uses      uint64 // counts calls, and so orders instances and modules by their last use
}

// NewHost returns a host that fetches modules with load when it first needs them. A zero limit means its default.
func NewHost(limits core.PluginLimits, load func(ctx context.Context, sha256 string) ([]byte, error)) *Host {
	limits.Time = cmp.Or(limits.Time, defaultTime)
	limits.Memory = min(cmp.Or(limits.Memory, defaultMemory), maxMemory)
	limits.TotalMemory = cmp.Or(limits.TotalMemory, defaultTotalMemory)

	perSlot := limits.Memory + 2*maxStack // wazero grows a stack by doubling it
	slots := max(1, min(int64(max(8, 2*runtime.GOMAXPROCS(0))), limits.TotalMemory*3/4/perSlot))
	h := &Host{
		limits:    limits,
		load:      load,
		slots:     int(slots),
		idleRoom:  max(limits.TotalMemory-slots*perSlot, limits.TotalMemory/4),
		compilers: make(chan struct{}, max(2, runtime.GOMAXPROCS(0)/2)),
		modules:   map[string]*module{},
		pools:     map[poolKey]*pool{},
	}
	h.life, h.end = context.WithCancel(context.Background())
	h.work.Go(h.sweepUntilClosed)
	return h
}

// Check says what an uploaded module can do, or why it is no plugin (core.InvalidPlugin). It runs none of the module's
// code, and keeps what it compiled.
func (h *Host) Check(ctx context.Context, module []byte) (filters, transforms bool, err error) {
	sum := sha256.Sum256(module)
	m, err := h.useModule(ctx, hex.EncodeToString(sum[:]), func(context.Context, string) ([]byte, error) { return module, nil })
	if err != nil {
		return false, false, err
	}
	defer h.leaveModule(m)
	return m.filters, m.transforms, nil
}

// Prepare starts and configures an instance, so that a bad config is found before any message is touched.
func (h *Host) Prepare(ctx context.Context, call core.PluginCall) error {
	in, err := h.acquire(ctx, &call)
	if err != nil {
		return err
	}
	h.release(in)
	return nil
}

// Filter says whether the plugin keeps m. One that has no filter keeps everything.
func (h *Host) Filter(ctx context.Context, call core.PluginCall, m *core.Message) (keep bool, err error) {
	in, err := h.acquire(ctx, &call)
	if err != nil {
		return false, err
	}
	defer h.release(in)
	if !in.module.filters {
		return true, nil
	}
	return in.filter(in.frameHead(m), wire.PlainBody(m))
}

// Transform returns a copy of m as the plugin changed it. One that has no transform changes nothing.
func (h *Host) Transform(ctx context.Context, call core.PluginCall, m *core.Message) (*core.Message, error) {
	in, err := h.acquire(ctx, &call)
	if err != nil {
		return nil, err
	}
	defer h.release(in)
	if !in.module.transforms {
		return new(*m), nil
	}
	return in.transform(m)
}

// Close stops running guests and frees everything. Calls under way and later ones fail with core.Unavailable;
// their instances are freed as they return.
func (h *Host) Close() {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	h.end()
	h.work.Wait()
	h.mu.Lock()
	h.unlockAndTrim()
}

func errClosed() error {
	return core.Errorf(core.Unavailable, "the gateway is shutting down; try again")
}
