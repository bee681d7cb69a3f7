package plugins

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/plugintest"
)

// firstOnly keeps the first message that an instance sees. It traps on a body that ends in "t", returns an error on "e",
// and takes 50 MiB on "g".
var firstOnly = `(global $seen (mut i32) (i32.const 0))` + filterDoing(`(local $last i32)
	(local.set $last (i32.load8_u (i32.sub (i32.add (local.get $ptr) (local.get $len)) (i32.const 1))))
	(global.set $seen (i32.add (global.get $seen) (i32.const 1)))
	(if (i32.eq (local.get $last) (i32.const 116)) (then unreachable))
	(if (i32.eq (local.get $last) (i32.const 101)) (then (return (i32.const -1))))
	(if (i32.eq (local.get $last) (i32.const 103)) (then (drop (memory.grow (i32.const 800)))))
	(i32.eq (global.get $seen) (i32.const 1))`)

func (h *testHost) wantFresh(t *testing.T, call core.PluginCall, want bool) {
	t.Helper()
	if fresh, err := h.Filter(t.Context(), call, message(core.BodyText, "-")); err != nil || fresh != want {
		t.Fatalf("a fresh instance: got %v (%v), want %v", fresh, err, want)
	}
}

func TestInstancesAreNotSharedBetweenConfigsOrScopes(t *testing.T) {
	t.Parallel()
	h := newHost(t, patient)
	call := h.store(plugintest.Guest(t, firstOnly))
	otherConfig, otherScope := call, call
	otherConfig.Config, otherScope.Scope = "1", "queues/other"
	for _, fresh := range []bool{true, false} {
		for _, call := range []core.PluginCall{call, otherConfig, otherScope} {
			h.wantFresh(t, call, fresh)
		}
	}
}

func TestInstanceIsReplacedAfterATrapOrNearItsMemoryLimit(t *testing.T) {
	t.Parallel()
	h := newHost(t, patient)
	call := h.store(plugintest.Guest(t, firstOnly))
	for body, replaced := range map[string]bool{"t": true, "g": true, "e": false} {
		_, err := h.Filter(t.Context(), call, message(core.BodyText, body))
		if (err == nil) != (body == "g") {
			t.Fatalf("%s: got %v", body, err)
		}
		h.wantFresh(t, call, replaced)
	}
}

func TestEndlessConfigsEvictTheLeastRecentlyUsed(t *testing.T) {
	t.Parallel()
	const total = 32 << 20
	h := newHost(t, core.PluginLimits{Time: patient.Time, Memory: 1 << 20, TotalMemory: total})
	busy := h.store(plugintest.Guest(t, firstOnly))
	h.wantFresh(t, busy, true)
	passing := busy
	for i := range 200 {
		passing.Config = fmt.Sprint(i)
		h.wantFresh(t, passing, true)
		h.wantFresh(t, busy, false)
	}
	if len(h.pools) > total/instanceOverhead {
		t.Errorf("%d instances are alive", len(h.pools))
	}
	passing.Config = "0"
	h.wantFresh(t, passing, true)
}

func TestSweepClosesWhatWentUnused(t *testing.T) {
	t.Parallel()
	h := newHost(t, patient)
	used, unused := h.store(plugintest.Guest(t, firstOnly)), h.store(plugintest.Guest(t, firstOnly+"(func)"))
	h.wantFresh(t, used, true)
	h.wantFresh(t, unused, true)
	mark := h.sweep(0)
	h.wantFresh(t, used, false)
	h.sweep(mark)
	h.wantFresh(t, used, false)
	h.wantFresh(t, unused, true)
	if n := h.loads.Load(); n != 3 {
		t.Errorf("%d loads, want one of the used module and two of the other", n)
	}
}

func TestEndlessUploadsEvictModules(t *testing.T) {
	t.Parallel()
	h := newHost(t, patient)
	small := plugintest.Guest(t, firstOnly)
	first := h.store(small)
	h.wantFresh(t, first, true)
	const padding = 1 << 24
	// A custom section of 2^24 bytes with an empty name.
	padded := append(append(small[:len(small):len(small)], 0, 0x80, 0x80, 0x80, 0x08), make([]byte, padding)...)
	for i := range moduleRoom/padding + 1 {
		padded[len(padded)-1] = byte(i)
		_, _, err := h.Check(t.Context(), padded)
		must(t, err)
	}
	if len(h.modules) > moduleRoom/padding {
		t.Errorf("%d modules are kept", len(h.modules))
	}
	h.wantFresh(t, first, true)
}

func TestDeepCallsDoNotAddUp(t *testing.T) {
	t.Parallel()
	h := newHost(t, patient)
	call := h.store(plugintest.Guest(t, `(func $down (param $n i32) (if (local.get $n) (then (call $down (i32.sub (local.get $n) (i32.const 1))))))`+
		filterDoing(`(call $down (i32.const 50000)) (call $down (i32.const 50000)) i32.const 1`)))
	for range 4 {
		_, err := h.Filter(t.Context(), call, message(core.BodyNone, ""))
		must(t, err)
	}
}

// It replaces the default logger, so it is not parallel.
func TestGuestLogsReachTheGatewayLogAtALimitedRate(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	h := newHost(t, patient)
	call := h.store(plugintest.Guest(t, importLog+`(data (i32.const 0) "hello")`+filterForever(`(call $log (i32.const 2) (i32.const 0) (i32.const 5))`)))
	call.Log = nil
	_, err := h.Filter(t.Context(), call, message(core.BodyNone, ""))
	wantError(t, err, core.PluginFailed, "logged more than")
	if n := strings.Count(log.String(), `level=WARN msg="plugin log" plugin=p text=hello`); n < logsPerSecond || n >= maxLogLines {
		t.Errorf("%d of %d lines were logged", n, maxLogLines)
	}
}
