package plugins

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/testkit/plugintest"
)

// order is a JSON body of about 1 KiB.
var order = `{"order":{"id":9007199254740993,"status":"paid"},"customer":{"name":"Ada","email":"ada@example.com"},"items":[` +
	strings.Repeat(`{"sku":"pizza-margherita","quantity":2,"price":9.5},`, 17) + `{"sku":"cola"}]}`

// compare runs the two in turns, so that noise falls on both alike, and reports the median times and the median ratio.
func compare(b *testing.B, calls int, bare, hosted func()) {
	timed := func(f func()) float64 {
		start := time.Now()
		for range calls {
			f()
		}
		return float64(time.Since(start)) / float64(calls)
	}
	var bares, hosteds, ratios []float64
	for b.Loop() {
		x, y := timed(bare), timed(hosted)
		bares, hosteds, ratios = append(bares, x), append(hosteds, y), append(ratios, y/x)
	}
	for unit, values := range map[string][]float64{"bare-ns": bares, "ns/op": hosteds, "ratio": ratios} {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}

// bareFilter returns a call of a module's filter on plain wazero: the frame is copied in, and nothing is metered.
func bareFilter(b *testing.B, module, frame []byte) func() {
	ctx := context.Background()
	runtime := wazero.NewRuntime(ctx)
	b.Cleanup(func() { must(b, runtime.Close(ctx)) })
	wasi.MustInstantiate(ctx, runtime)
	_, err := runtime.NewHostModuleBuilder("postern").NewFunctionBuilder().WithFunc(func(_, _, _ uint32) {}).Export("log").Instantiate(ctx)
	must(b, err)
	guest, err := runtime.InstantiateWithConfig(ctx, module, wazero.NewModuleConfig().WithStartFunctions(exportInitialize).WithSysNanotime().WithSysWalltime())
	must(b, err)
	buffer, err := guest.ExportedFunction(exportAlloc).Call(ctx, uint64(len(frame)))
	must(b, err)
	memory, filter, stack := guest.Memory(), guest.ExportedFunction(exportFilter), make([]uint64, 2)
	return func() {
		memory.Write(api.DecodeU32(buffer[0]), frame)
		stack[0], stack[1] = buffer[0], uint64(len(frame))
		if err := filter.CallWithStack(ctx, stack); err != nil || api.DecodeI32(stack[0]) != 1 {
			b.Fatal(stack[0], err)
		}
	}
}

// compareFilter compares plain wazero with all that Host.Filter does but encoding the frame's header.
func compareFilter(b *testing.B, calls int, module []byte, m *core.Message) {
	h, ctx := newHost(b, patient), b.Context()
	call, head := h.store(module), new(instance).frameHead(m)
	must(b, h.Prepare(ctx, call))
	compare(b, calls, bareFilter(b, module, slices.Concat(head, m.Body)), func() {
		in, err := h.acquire(ctx, &call)
		if err != nil {
			b.Fatal(err)
		}
		if keep, err := in.filter(head, m.Body); !keep {
			b.Fatal(err)
		}
		h.release(in)
	})
}

// BenchmarkCall is the cost of calling a guest that does nothing, on a ready frame. The target is a ratio of at most 3.
func BenchmarkCall(b *testing.B) {
	for _, size := range []int{256, 1024} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			compareFilter(b, 1000, plugintest.Guest(b, plugintest.KeepAll), message(core.BodyBytes, strings.Repeat("x", size)))
		})
	}
}

// BenchmarkMeter is what the meter costs guests that only compute. The target is a ratio of at most 2.
func BenchmarkMeter(b *testing.B) {
	m := message(core.BodyObject, "["+strings.Repeat(order+",", 63)+order+"]")
	b.Run("hash-loop", func(b *testing.B) {
		compareFilter(b, 10, plugintest.Guest(b, filterDoing(`(local $hash i32) (local $end i32)
			(local.set $end (i32.add (local.get $ptr) (local.get $len)))
			(loop $next
				(local.set $hash (i32.mul (i32.xor (local.get $hash) (i32.load8_u (local.get $ptr))) (i32.const 16777619)))
				(br_if $next (i32.lt_u (local.tee $ptr (i32.add (local.get $ptr) (i32.const 1))) (local.get $end))))
			(i32.store (i32.const 0) (local.get $hash)) i32.const 1`)), m)
	})
	b.Run("sum-loop", func(b *testing.B) {
		compareFilter(b, 10, plugintest.Guest(b, filterDoing(`(local $sum i32) (local $end i32)
			(local.set $end (i32.add (local.get $ptr) (local.get $len)))
			(loop $next
				(local.set $sum (i32.add (local.get $sum) (i32.load8_u (local.get $ptr))))
				(br_if $next (i32.lt_u (local.tee $ptr (i32.add (local.get $ptr) (i32.const 1))) (local.get $end))))
			(i32.store (i32.const 0) (local.get $sum)) i32.const 1`)), m)
	})
	b.Run("recursion", func(b *testing.B) {
		compareFilter(b, 10, plugintest.Guest(b, `(func $fib (param $n i32) (result i32)
			(if (result i32) (i32.lt_u (local.get $n) (i32.const 2)) (then (local.get $n))
				(else (i32.add (call $fib (i32.sub (local.get $n) (i32.const 1))) (call $fib (i32.sub (local.get $n) (i32.const 2)))))))`+
			filterDoing(`(i32.eq (call $fib (i32.const 22)) (i32.const 17711))`)), m)
	})
	b.Run("assemblyscript-json", func(b *testing.B) {
		compareFilter(b, 3, plugintest.AssemblyScript(b, `
			import { Json, Message, onFilter } from "postern-guest/assembly";
			export * from "postern-guest/assembly/filter";
			onFilter((message: Message): bool => Json.parse(message.body) !== null);`), m)
	})
	b.Run("go-json", func(b *testing.B) {
		compareFilter(b, 1, plugintest.Go(b, `package main
			import ("encoding/json"; "github.com/postern/postern/sdk/guest/go"; "github.com/postern/postern/sdk/guest/go/filter")
			func init() { filter.Register(func(_ any, m *guest.Message) (bool, error) { var v any; return true, json.Unmarshal(m.Body, &v) }) }
			func main() {}`), m)
	})
}

// BenchmarkStop is how long each runaway guest lasts, as a ratio to the default time limit. The target is at most 2.
func BenchmarkStop(b *testing.B) {
	h := newHost(b, core.PluginLimits{})
	for _, guest := range slices.Concat(slowGuests, faultyGuests) {
		b.Run(guest.name, func(b *testing.B) {
			module := plugintest.Guest(b, guest.source)
			_, _, err := h.Check(b.Context(), module)
			must(b, err)
			call := h.store(module)
			for b.Loop() {
				_, err := h.run(b.Context(), call, message(core.BodyText, "x"))
				wantError(b, err, core.PluginFailed, guest.reason)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(defaultTime), "ratio")
		})
	}
}

// BenchmarkExample is the whole cost of one message with a 1 KiB JSON body.
func BenchmarkExample(b *testing.B) {
	for _, example := range []struct{ name, config string }{
		{"identity", ""},
		{"json-filter", `{"field":"order.status","in":["paid"]}`},
		{"redact", `{"fields":["email"]}`},
		{"cloudevents", ""},
	} {
		b.Run(example.name, func(b *testing.B) {
			h, m, ctx := newHost(b, patient), message(core.BodyObject, order), b.Context()
			call := h.store(plugintest.Guest(b, plugintest.Identity))
			if example.name != "identity" {
				call = h.store(plugintest.Example(b, example.name))
			}
			call.Config = example.config
			must(b, h.Prepare(ctx, call))
			b.ReportAllocs()
			for b.Loop() {
				if out, err := h.run(ctx, call, m); out == nil {
					b.Fatal(err)
				}
			}
		})
	}
}
