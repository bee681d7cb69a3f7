package plugins

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tetratelabs/wazero"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/plugins/internal/meter"
)

const (
	pageSize    = 1 << 16
	loadTimeout = 30 * time.Second
	// moduleOverhead is added to a module's size for its runtime, so that tiny modules are bounded too.
	moduleOverhead = 256 << 10
)

type loader = func(ctx context.Context, sha256 string) ([]byte, error)

// A module is a plugin's compiled code. It has a wazero runtime to itself, so that closing it leaves nothing behind.
type module struct {
	sha256 string
	ready  chan struct{} // closed once the fields down to tableBytes are set

	err                 error
	runtime             wazero.Runtime
	code                wazero.CompiledModule
	filters, transforms bool
	tableBytes          int64

	// Guarded by Host.mu.
	size     int64
	users    int // its compilation, and calls that wait for it or run it
	running  int
	lastUsed uint64
}

// useModule returns a compiled module, which stays until leaveModule.
func (h *Host) useModule(ctx context.Context, sha256 string, load loader) (*module, error) {
	h.mu.Lock()
	if h.closed {
		h.mu.Unlock()
		return nil, errClosed()
	}
	m := h.modules[sha256]
	if m == nil {
		m = &module{sha256: sha256, ready: make(chan struct{}), users: 1}
		h.modules[sha256] = m
		// It has a goroutine of its own because others may wait for it after this caller has gone.
		h.work.Go(func() { h.build(m, load) })
	}
	m.users++
	h.mu.Unlock()

	var err error
	select {
	case <-m.ready:
		err = m.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		h.leaveModule(m)
		return nil, err
	}
	return m, nil
}

func (h *Host) leaveModule(m *module) {
	h.mu.Lock()
	defer h.unlockAndTrim()
	h.uses++
	m.lastUsed = h.uses
	m.users--
}

// build loads and compiles m. A refusal is remembered like a success, but a failure to load is not.
func (h *Host) build(m *module, load loader) {
	defer close(m.ready)
	defer h.leaveModule(m)

	h.compilers <- struct{}{}
	defer func() { <-h.compilers }()
	ctx, cancel := context.WithTimeout(h.life, loadTimeout)
	defer cancel()
	binary, err := load(ctx, m.sha256)
	if h.life.Err() != nil {
		err = errClosed()
	}
	if err != nil {
		m.err = err
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.modules, m.sha256)
		return
	}

	size := int64(moduleOverhead)
	if err := m.compile(h.life, binary, h.limits.Memory); err != nil {
		m.err = core.Errorf(core.InvalidPlugin, "the module is not a valid plugin: %s", core.CleanText(err.Error()))
		m.close()
	} else {
		size += int64(len(binary))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	m.size = size
}

func (m *module) compile(ctx context.Context, binary []byte, memoryLimit int64) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the compiler failed on it: %v", r)
		}
	}()
	if len(binary) == 0 {
		return errors.New("it is empty; send the .wasm file as the request's body")
	}
	metered, err := meter.Rewrite(binary)
	if err != nil {
		return err
	}
	offered, err := hostFunctions()
	if err != nil {
		return err
	}
	if err := checkABI(metered, offered); err != nil {
		return err
	}
	if need := int64(metered.MemoryPages)*pageSize + metered.TableBytes; need > memoryLimit {
		return fmt.Errorf("it needs %s of memory to start, and the limit is %s", mebibytes(need), mebibytes(memoryLimit))
	}
	m.filters, m.transforms = metered.Exports[exportFilter] != "", metered.Exports[exportTransform] != ""
	m.tableBytes = metered.TableBytes

	m.runtime = wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfig().WithDebugInfoEnabled(false))
	if err := provideImports(ctx, m.runtime, metered.Imports, offered); err != nil {
		return err
	}
	m.code, err = m.runtime.CompileModule(ctx, metered.Binary)
	return err
}

func (m *module) close() {
	if m.runtime != nil {
		_ = m.runtime.Close(context.Background()) // only files can fail to close, and guests have none
	}
}

func mebibytes(n int64) string { return fmt.Sprintf("%.4g MiB", float64(n)/(1<<20)) }
