package plugins

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func forever(code string) string { return `(loop $again ` + code + ` (br $again))` }

func filterForever(code string) string { return filterDoing(forever(code) + ` i32.const 1`) }

func transformDoing(code string) string {
	return `(func (export "postern_transform") (param i32 i32) (result i64) ` + code + `)`
}

func importWASI(name, params string) string {
	return fmt.Sprintf(`(import "wasi_snapshot_preview1" %q (func $wasi (param %s) (result i32)))`, name, params)
}

const (
	overTime   = "past its time limit"
	growTo48MB = `(drop (memory.grow (i32.sub (i32.const 750) (memory.size))))`
)

// A runaway is a guest that must end as a plugin failure.
type runaway struct{ name, reason, source string }

// slowGuests are stopped by the clock.
var slowGuests = []runaway{
	{"endless loop", overTime, plugintest.LoopingFilter},
	{"memory.fill loop", overTime, filterForever(growTo48MB + `(memory.fill (i32.const 0) (i32.const 1) (i32.const 48000000))`)},
	{"memory.copy loop", overTime, filterForever(growTo48MB + `(memory.copy (i32.const 1) (i32.const 0) (i32.const 48000000))`)},
	{"memory.fill without a loop", overTime, filterDoing(growTo48MB +
		strings.Repeat(`(memory.fill (i32.const 0) (i32.const 1) (i32.const 48000000))`, 1000) + `i32.const 1`)},
	{"table.fill loop", overTime, `(table 1000000 funcref)` + filterForever(`(table.fill 0 (i32.const 0) (ref.null func) (i32.const 1000000))`)},
	{"table.copy loop", overTime, `(table 1000000 funcref)` + filterForever(`(table.copy (i32.const 1) (i32.const 0) (i32.const 999999))`)},
	{"ref.func loop", overTime, `(func $f (export "f"))` + filterForever(`(drop (ref.func $f))`)},
	{"memory.grow loop", "64 MiB of memory", filterForever(`(drop (memory.grow (i32.const 100)))`)},
	{"table.grow loop", overTime, `(table 0 funcref)` + filterForever(`(drop (table.grow 0 (ref.null func) (i32.const 10000)))`)},
	{"exponential recursion", overTime, `(func $fork (param $n i32) (if (local.get $n) (then
		(call $fork (i32.sub (local.get $n) (i32.const 1))) (call $fork (i32.sub (local.get $n) (i32.const 1))))))` +
		filterDoing(`(call $fork (i32.const 60)) i32.const 1`)},
	{"sleep", overTime, importWASI("poll_oneoff", "i32 i32 i32 i32") + filterDoing(`(i64.store (i32.const 24) (i64.const 3600000000000))
		(call $wasi (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128))`)},
	{"short sleeps", overTime, importWASI("poll_oneoff", "i32 i32 i32 i32") + filterForever(`(i64.store (i32.const 24) (i64.const 5000000))
		(drop (call $wasi (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128)))`)},
	{"random_get flood", overTime, importWASI("random_get", "i32 i32") + filterForever(growTo48MB+`(drop (call $wasi (i32.const 0) (i32.const 48000000)))`)},
	{"flood of empty writes", overTime, importWrite + filterForever(growTo48MB+
		`(drop (call $write (i32.const 1) (i32.const 131072) (i32.const 5000000) (i32.const 0)))`)},
	{"looping start function", "its start ran " + overTime, `(func $f ` + forever("") + `) (start $f)` + plugintest.KeepAll},
	{"looping _initialize", "_initialize ran " + overTime, `(func (export "_initialize") ` + forever("") + `)` + plugintest.KeepAll},
	{"looping configure", "postern_configure ran " + overTime,
		`(func (export "postern_configure") (param i32 i32) (result i32) ` + forever("") + ` i32.const 0)` + plugintest.KeepAll},
}

// faultyGuests fail whatever the time limit.
var faultyGuests = []runaway{
	{"endless recursion", "8 MiB of call stack", `(func $f (call $f))` + filterDoing(`(call $f) i32.const 1`)},
	{"endless indirect recursion", "8 MiB of call stack", `(table funcref (elem $f)) (func $f (call_indirect (i32.const 0)))` + filterDoing(`(call $f) i32.const 1`)},
	{"memory bomb", "unreachable, after asking for more than its 64 MiB of memory",
		filterForever(`(if (i32.lt_s (memory.grow (i32.const 16)) (i32.const 0)) (then unreachable))`)},
	{"table bomb", "returned -1", `(table 0 funcref)` + filterDoing(`(table.grow 0 (ref.null func) (i32.const 100000000))`)},
	{"log flood", "more than 1000 lines", importLog + filterForever(logInput)},
	{"fd_write flood", "or 1 MiB in one call", importWrite + filterForever(`(i32.store (i32.const 4) (i32.const 60000))
		(drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))`)},
	{"exit", "exited with status 0", `(import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))` + filterDoing(`(call $exit (i32.const 0)) i32.const 1`)},
	{"load out of range", "out of bounds memory access", filterDoing(`(i32.load (i32.const -8))`)},
	{"log out of range", "outside its memory", importLog + filterDoing(`(call $log (i32.const 1) (i32.const -1) (i32.const 2)) i32.const 1`)},
	{"result out of range", "outside its memory", transformDoing(`i64.const 0x7fffffffffffffff`)},
	{"oversized result", "the limit is 8388608", transformDoing(growTo48MB + `i64.const 48000000`)},
	{"empty result", "this one has 0 bytes", transformDoing(`i64.const 0`)},
	{"header longer than the frame", "only 4 follow", `(data (i32.const 0) "\ff\ff\ff\ff")` + transformDoing(`i64.const 8`)},
	{"header that is not JSON", "does not parse", returning(`{"type":`, "")},
	{"body that is not JSON", "does not parse", returning(`{"body_type":"object"}`, "{")},
	{"text that is not UTF-8", "not valid UTF-8", returning(`{}`, "\xff")},
	{"reserved property", "JMSPriority", returning(`{"properties":{"JMSPriority":1}}`, "")},
	{"filter result that is no verdict", "returned 2", filterDoing(`i32.const 2`)},
	{"error with a reason", "returned -7: no\ufffdway", importLog + `(data (i32.const 0) "no\00way")` +
		transformDoing(`(call $log (i32.const 3) (i32.const 0) (i32.const 6)) i64.const -7`)},
	{"refused config", "refused the config with 1", `(func (export "postern_configure") (param i32 i32) (result i32) i32.const 1)` + plugintest.KeepAll},
}

func TestRunawayGuestsFail(t *testing.T) {
	t.Parallel()
	for limits, guests := range map[core.PluginLimits][]runaway{{Time: 100 * time.Millisecond}: slowGuests, patient: faultyGuests} {
		h := newHost(t, limits)
		for _, guest := range guests {
			t.Run(guest.name, func(t *testing.T) {
				module := plugintest.Guest(t, guest.source)
				_, _, err := h.Check(t.Context(), module)
				must(t, err)
				// The deadline is generous. BenchmarkStop measures how late a guest really ends.
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				defer cancel()
				m, err := h.run(ctx, h.store(module), message(core.BodyText, "secret"))
				wantError(t, err, core.PluginFailed, guest.reason)
				if m != nil {
					t.Errorf("a message got out: %+v", m)
				}
			})
		}
	}
}

func TestBadAllocatorsFail(t *testing.T) {
	t.Parallel()
	h := newHost(t, core.PluginLimits{Time: 100 * time.Millisecond})
	for code, reason := range map[string]string{
		"i32.const 0":               "had no room",
		"i32.const 65535":           "outside its memory",
		"i32.const -1":              "outside its memory",
		forever("") + "i32.const 8": "postern_alloc ran " + overTime,
	} {
		call := h.store(plugintest.WAT(t, `(module (memory (export "memory") 1) (func (export "postern_abi_1"))
			(func (export "postern_alloc") (param i32) (result i32) `+code+`)`+plugintest.KeepAll+`)`))
		_, err := h.Filter(t.Context(), call, message(core.BodyNone, ""))
		wantError(t, err, core.PluginFailed, reason)
	}
}

// spin starts n calls of a guest that loops for ever, and returns once running of them are in their loops.
func spin(ctx context.Context, t *testing.T, h *testHost, n, running int) <-chan error {
	call := h.store(plugintest.Guest(t, importLog+filterDoing(logInput+forever("")+"i32.const 1")))
	started, ended := make(chan struct{}, n), make(chan error, n)
	call.Log = func(core.PluginLog) { started <- struct{}{} }
	for range n {
		go func() {
			_, err := h.Filter(ctx, call, message(core.BodyNone, ""))
			ended <- err
		}()
	}
	for range running {
		<-started
	}
	return ended
}

func TestLoopingGuestsHoldUpNeitherTheCollectorNorOtherPlugins(t *testing.T) {
	t.Parallel()
	h := newHost(t, core.PluginLimits{Time: time.Hour})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := spin(ctx, t, h, 3*h.slots, h.slots/2)

	runtime.GC()
	if keep, err := h.Filter(ctx, h.store(plugintest.Guest(t, plugintest.KeepAll)), message(core.BodyNone, "")); !keep {
		t.Errorf("another plugin got %v", err)
	}

	cancel()
	for range 3 * h.slots {
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled call got %v", err)
		}
	}
	if h.running != 0 || len(h.waiters) != 0 {
		t.Errorf("%d slots are still taken and %d calls wait", h.running, len(h.waiters))
	}
}

func TestCloseStopsGuestsAndFreesEverything(t *testing.T) {
	t.Parallel()
	h := newHost(t, core.PluginLimits{Time: time.Hour})
	idle := h.store(plugintest.Guest(t, plugintest.KeepAll))
	must(t, h.Prepare(t.Context(), idle))
	ended := spin(t.Context(), t, h, h.slots, 1)
	h.Close()
	for range h.slots {
		wantError(t, <-ended, core.Unavailable, "shutting down")
	}
	wantError(t, h.Prepare(t.Context(), idle), core.Unavailable, "shutting down")
	if len(h.pools)+len(h.modules) != 0 || h.idleBytes != 0 {
		t.Errorf("%d pools, %d modules and %d bytes are left", len(h.pools), len(h.modules), h.idleBytes)
	}
}
