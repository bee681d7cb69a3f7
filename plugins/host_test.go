package plugins

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/plugintest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patient is for tests that are not about the time limit, and must pass on a busy machine.
var patient = core.PluginLimits{Time: time.Minute}

type testHost struct {
	*Host
	stored sync.Map
	loads  atomic.Int32
}

var errNotStored = errors.New("no such module")

func newHost(tb testing.TB, limits core.PluginLimits) *testHost {
	h := &testHost{}
	h.Host = NewHost(limits, func(_ context.Context, sha256 string) ([]byte, error) {
		h.loads.Add(1)
		if module, ok := h.stored.Load(sha256); ok {
			return module.([]byte), nil
		}
		return nil, errNotStored
	})
	tb.Cleanup(h.Close)
	return h
}

func (h *testHost) store(module []byte) core.PluginCall {
	sum := fmt.Sprintf("%x", sha256.Sum256(module))
	h.stored.Store(sum, module)
	return core.PluginCall{Name: "p", SHA256: sum, Scope: "queues/orders", Log: func(core.PluginLog) {}}
}

// run passes m through both of a plugin's functions.
func (h *testHost) run(ctx context.Context, call core.PluginCall, m *core.Message) (*core.Message, error) {
	if keep, err := h.Filter(ctx, call, m); !keep {
		return nil, err
	}
	return h.Transform(ctx, call, m)
}

func message(bodyType core.BodyType, body string) *core.Message {
	return &core.Message{
		ID: 42, Destination: "queues/orders", Source: "queues/orders", Timestamp: time.Date(2030, 1, 31, 9, 0, 0, 0, time.UTC),
		Priority: 4, DeliveryCount: 1, BodyType: bodyType, Body: []byte(body),
	}
}

func wantError(tb testing.TB, err error, code core.Code, part string) {
	tb.Helper()
	if core.CodeOf(err) != code || !strings.Contains(err.Error(), part) {
		tb.Fatalf("got %s (%v), want %s with %q", core.CodeOf(err), err, code, part)
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func filterDoing(code string) string {
	return `(func (export "postern_filter") (param $ptr i32) (param $len i32) (result i32) ` + code + `)`
}

// returning is a transform that returns one frame.
func returning(header, body string) string {
	frame := append([]byte{byte(len(header)), 0, 0, 0}, header+body...)
	var escaped strings.Builder
	for _, b := range frame {
		fmt.Fprintf(&escaped, `\%02x`, b)
	}
	return fmt.Sprintf(`(data (i32.const 0) "%s") (func (export "postern_transform") (param i32 i32) (result i64) i64.const %d)`, &escaped, len(frame))
}

const (
	importLog   = `(import "postern" "log" (func $log (param i32 i32 i32)))`
	importWrite = `(import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))`
	// logInput logs the bytes that a function was given.
	logInput = `(call $log (i32.const 1) (local.get $ptr) (local.get $len))`
)

func record(call *core.PluginCall) *[]core.PluginLog {
	logs := new([]core.PluginLog)
	call.Log = func(l core.PluginLog) { *logs = append(*logs, l) }
	return logs
}

func TestCheckSaysWhatAModuleCanDo(t *testing.T) {
	t.Parallel()
	h := newHost(t, patient)
	for source, want := range map[string][2]bool{
		plugintest.KeepAll:                       {true, false},
		plugintest.Identity:                      {false, true},
		plugintest.KeepAll + plugintest.Identity: {true, true},
	} {
		module := plugintest.Guest(t, source)
		filters, transforms, err := h.Check(t.Context(), module)
		if err != nil || [2]bool{filters, transforms} != want {
			t.Errorf("%s: got %v, %v, %v", source, filters, transforms, err)
		}
		must(t, h.Prepare(t.Context(), h.store(module)))
	}
	if n := h.loads.Load(); n != 0 {
		t.Errorf("%d modules were loaded again after their check", n)
	}
}

func TestCheckNamesTheFault(t *testing.T) {
	t.Parallel()
	const (
		memory = `(memory (export "memory") 1)`
		marker = `(func (export "postern_abi_1"))`
		alloc  = `(func (export "postern_alloc") (param i32) (result i32) i32.const 8)`
		keep   = plugintest.KeepAll
	)
	module := func(fields string) []byte { return plugintest.WAT(t, "(module "+fields+")") }
	guest := func(fields string) []byte { return plugintest.Guest(t, fields) }
	good := guest(keep)
	h := newHost(t, patient)
	for want, module := range map[string][]byte{
		"empty":                             nil,
		"--data-binary":                     []byte("(module)"),
		"wasip2":                            []byte("\x00asm\x0d\x00\x01\x00"),
		"cut short":                         good[:len(good)/2],
		"cut short or damaged":              []byte("\x00asm\x01\x00\x00\x00\x01\x05\xff\xff\xff\xff\x0f"),
		"not export postern_abi_1":          module(memory + alloc + keep),
		"not export memory":                 module(marker + alloc + keep),
		"not export postern_alloc":          module(memory + marker + keep),
		"neither postern_filter":            guest(""),
		"must have the type (i32, i32) -> ": guest(`(func (export "postern_transform") (param i32 i32) (result i32) i32.const 0)`),
		"postern_configure has the type ()": guest(keep + `(func (export "postern_configure"))`),
		`"env.abort"`:                       guest(`(import "env" "abort" (func))` + keep),
		`"wasi_snapshot_preview1.exec"`:     guest(`(import "wasi_snapshot_preview1" "exec" (func))` + keep),
		"postern.log has the type (i32)":    guest(`(import "postern" "log" (func (param i32)))` + keep),
		`"env.g", which is not a function`:  guest(`(import "env" "g" (global i32))` + keep),
		"needs 125 MiB":                     module(`(memory (export "memory") 2000)` + marker + alloc + keep),
		"tables start with more than":       guest(`(table 100000000 funcref)` + keep),
		"too many locals":                   guest(`(func (local ` + strings.Repeat("i64 ", 50_001) + `))` + keep),
		"tail calls":                        guest(`(func $f (return_call $f))` + keep),
		"threads":                           guest(`(func (atomic.fence))` + keep),
		"shared":                            module(`(memory (export "memory") 1 1 shared)` + marker + alloc + keep),
		"exception handling":                guest(`(tag $e)` + keep),
		"multiple memories":                 guest(`(memory 1)` + keep),
		"cannot use i64":                    guest(filterDoing("i64.const 1")),

		// The meter is out of reach, by name and by index.
		`imports "postern_meter.tick"`:       guest(`(import "postern_meter" "tick" (func (param i32) (result i64)))` + keep),
		"reserves":                           guest(`(global (export "postern_meter_stack") (mut i32) (i32.const 0))` + keep),
		"global 0, which does not exist":     guest(filterDoing("(global.set 0 (i64.const 1000)) i32.const 1")),
		"global 1, which does not exist":     guest(`(export "g" (global 1))` + keep),
		"local 2, which does not exist":      guest(filterDoing("(local.set 2 (i32.const 0)) i32.const 1")),
		"function 3, which does not exist":   guest(filterDoing("(call 3) i32.const 1")),
		"function 4294967295, which does no": guest(filterDoing("(call 4294967295) i32.const 1")),
	} {
		t.Run(want, func(t *testing.T) {
			_, _, err := h.Check(t.Context(), module)
			wantError(t, err, core.InvalidPlugin, want)
		})
	}
}

func TestGuestSeesTheCallsInOrder(t *testing.T) {
	t.Parallel()
	h := newHost(t, patient)
	call := h.store(plugintest.Guest(t, importLog+`(data (i32.const 0) "startinit")
		(func $start (call $log (i32.const 0) (i32.const 0) (i32.const 5))) (start $start)
		(func (export "_start") unreachable)
		(func (export "_initialize") (call $log (i32.const 3) (i32.const 5) (i32.const 4)))
		(func (export "postern_configure") (param $ptr i32) (param $len i32) (result i32) `+logInput+` i32.const 0)`+
		filterDoing(`(call $log (i32.const 2) (i32.add (local.get $ptr) (i32.const 4)) (i32.sub (local.get $len) (i32.const 4))) i32.const 1`)))
	logs := record(&call)
	for range 2 {
		_, err := h.Filter(t.Context(), call, message(core.BodyText, "h\x1bi"))
		must(t, err)
	}
	frame := core.PluginLog{Level: "warn", Text: `{"id":"ID:000000000000002a","destination":"queues/orders","source":"queues/orders",` +
		`"timestamp":"2030-01-31T09:00:00Z","priority":4,"delivery_mode":"persistent","delivery_count":1,"redelivered":false,"body_type":"text"}h` + "\ufffdi"}
	want := []core.PluginLog{{Level: "debug", Text: "start"}, {Level: "error", Text: "init"}, {Level: "info", Text: "{}"}, frame, frame}
	if !reflect.DeepEqual(*logs, want) {
		t.Errorf("got  %v\nwant %v", *logs, want)
	}
}

func TestFilterKeepsAndSkipsAtEverySize(t *testing.T) {
	t.Parallel()
	h := newHost(t, patient)
	call := h.store(plugintest.Guest(t, plugintest.KeepEndingInY))
	for _, size := range []int{0, 100_000, 10, core.MaxBodyBytes - 1, 1} {
		for _, last := range []string{"y", "n"} {
			keep, err := h.Filter(t.Context(), call, message(core.BodyText, strings.Repeat("y", size)+last))
			if err != nil || keep != (last == "y") {
				t.Errorf("%d bytes and %s: got %v, %v", size, last, keep, err)
			}
		}
	}
}

func TestTransformChangesOnlyACopy(t *testing.T) {
	t.Parallel()
	h := newHost(t, patient)
	call := h.store(plugintest.Guest(t, returning(`{"body_type":"object","type":"new","priority":9,"properties":{"n":9007199254740993}}`, `[1]`)))
	m := message(core.BodyText, "old")
	got, err := h.Transform(t.Context(), call, m)
	must(t, err)
	h.Close() // unmaps the guest's memory

	want := message(core.BodyObject, "[1]")
	want.Type, want.Properties = "new", []core.Property{{Name: "n", Value: int64(9007199254740993)}}
	if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(m, message(core.BodyText, "old")) {
		t.Errorf("got %+v from %+v", got, m)
	}
}

func TestConcurrentCallsGetTheirOwnMessages(t *testing.T) {
	t.Parallel()
	h := newHost(t, patient)
	call := h.store(plugintest.Guest(t, plugintest.Identity))
	var callers sync.WaitGroup
	for i := range 32 {
		callers.Go(func() {
			for j := range 50 {
				m := message(core.BodyBytes, strings.Repeat(fmt.Sprint(i, j), j+1))
				if got, err := h.run(t.Context(), call, m); err != nil || !bytes.Equal(got.Body, m.Body) {
					t.Errorf("sent %q, got %v, %v", m.Body, got, err)
				}
			}
		})
	}
	callers.Wait()
	if n := h.loads.Load(); n != 1 {
		t.Errorf("the module was loaded %d times", n)
	}
}

func TestFailedLoadIsNoPluginFailureAndIsTriedAgain(t *testing.T) {
	t.Parallel()
	h := newHost(t, patient)
	module := plugintest.Guest(t, plugintest.KeepAll)
	call := h.store(module)
	h.stored.Clear()
	if err := h.Prepare(t.Context(), call); !errors.Is(err, errNotStored) {
		t.Fatalf("got %v", err)
	}
	must(t, h.Prepare(t.Context(), h.store(module)))
}

func TestWASIHasAClockAndRandomnessButNoFilesOrEnvironment(t *testing.T) {
	t.Parallel()
	h := newHost(t, patient)
	call := h.store(plugintest.Guest(t, `
		(import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
		(import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
		(import "wasi_snapshot_preview1" "environ_sizes_get" (func $environ (param i32 i32) (result i32)))
		(import "wasi_snapshot_preview1" "fd_prestat_get" (func $folder (param i32 i32) (result i32)))
		(func (export "postern_transform") (param i32 i32) (result i64)
			(drop (call $clock (i32.const 0) (i64.const 0) (i32.const 4)))
			(drop (call $random (i32.const 12) (i32.const 16)))
			(drop (call $environ (i32.const 28) (i32.const 32)))
			(i32.store8 (i32.const 36) (call $folder (i32.const 3) (i32.const 64)))
			i64.const 37)`))
	before := time.Now()
	first, err := h.Transform(t.Context(), call, message(core.BodyBytes, ""))
	must(t, err)
	call.Scope = "another"
	second, err := h.Transform(t.Context(), call, message(core.BodyBytes, ""))
	must(t, err)

	if now := time.Unix(0, int64(binary.LittleEndian.Uint64(first.Body))); now.Sub(before).Abs() > time.Minute {
		t.Errorf("the guest's clock says %v", now)
	}
	if bytes.Equal(first.Body[8:24], second.Body[8:24]) {
		t.Errorf("two instances drew the same random bytes, %x", first.Body[8:24])
	}
	const noVariablesAndBadDescriptor = "\x00\x00\x00\x00\x00\x00\x00\x00\x08"
	if rest := string(first.Body[24:]); rest != noVariablesAndBadDescriptor {
		t.Errorf("the environment's sizes and the first folder's errno are %q", rest)
	}
}
