package meter_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"

	"github.com/postern/postern/internal/testkit/plugintest"
	"github.com/postern/postern/plugins/internal/meter"
)

// everyShape has each kind of section, segment and immediate, and both ends of each range of opcodes. Its offsets and
// lanes are bytes such as 0x10 (call) and 0x03 (loop), which would change the module if they were taken for opcodes.
const everyShape = `(module
	(import "host" "double" (func $double (param i32) (result i32)))
	(type $unary (func (param i32) (result i32)))
	(memory (export "memory") 1)
	(table $a 8 funcref) (table $b 4 100 funcref) (table $c 1 externref)
	(global $sum (mut i64) (i64.const -3)) (global $ref funcref (ref.func $inc)) (global $v v128 (v128.const i32x4 16 3 35 11))
	(global f32 (f32.const 1.5)) (global f64 (f64.const 2.5)) (global externref (ref.null extern))
	(export "sum" (global $sum)) (export "table" (table $a)) (export "double" (func $double))
	(elem (i32.const 0) $inc $double)
	(elem $passive func $double $inc)
	(elem (table $b) (i32.const 0) func $inc)
	(elem declare func $add)
	(elem (i32.const 2) funcref (ref.func $inc) (ref.null func))
	(elem $expressions funcref (ref.null func) (ref.func $double))
	(elem (table $b) (i32.const 1) funcref (ref.func $double) (ref.null func))
	(elem declare funcref (ref.null func) (ref.func $start))
	(data (i32.const 16) "0123456789abcdefghijklmnopqrstuvwxyz") (data $later "passive")
	(start $start)
	(func $start (call $add (i32.const 77)))
	(func $inc (type $unary) (i32.add (local.get 0) (i32.const 1)))
	(func $add (param i32) (global.set $sum (i64.add (i64.mul (global.get $sum) (i64.const 31)) (i64.extend_i32_u (local.get 0)))))
	(func $addVector (param $v v128)
		(call $add (i32x4.extract_lane 0 (local.get $v))) (call $add (i32x4.extract_lane 3 (local.get $v))))
	(func $crash (export "crash") unreachable)
	(func (export "run") (result i64) (local $i i32) (local $f f64)
		i32.const 5
		(loop $again (param i32) (result i32)
			(call $double) (local.tee $i) (br_if $again (i32.lt_u (local.get $i) (i32.const 1000))))
		(call $add)
		(block (result i32 i32) (i32.const 1) (i32.const 2)) (call $add) (call $add)
		(block $x (block $y (br_table $y $x $y (i32.const 0))) nop (call $add (i32.const 3)))
		(call $add (if (result i32) (i32.eqz (local.get $i)) (then (i32.const 1)) (else (i32.extend8_s (i32.const 200)))))
		(call $add (select (result i32) (i32.const 16) (i32.const 35) (select (i32.const 0) (i32.const 1) (i32.const 1))))
		(call $add (i32.trunc_sat_f32_s (f32.const 0x1.202006p+9))) (drop (i64.trunc_sat_f64_u (local.tee $f (f64.const 1e30))))
		(i64.store32 offset=35 (i32.const 0) (i64.extend32_s (i64.const -9007199254740993)))
		(call $add (i32.load offset=16 (i32.const 19))) (call $add (memory.grow (memory.size)))

		(memory.init $later (i32.const 100) (i32.const 1) (i32.const 5)) (data.drop $later)
		(memory.copy (i32.const 102) (i32.const 101) (i32.const 4)) (memory.fill (i32.const 103) (i32.const 7) (i32.const 1))
		(call $add (i32.load (i32.const 101)))
		(table.init $a $passive (i32.const 3) (i32.const 0) (i32.const 2)) (elem.drop $passive)
		(table.init $a $expressions (i32.const 5) (i32.const 1) (i32.const 1))
		(table.copy $a $b (i32.const 6) (i32.const 0) (i32.const 2))
		(local.set $i (i32.const 0))
		(loop $each
			(call $add (call_indirect $a (type $unary) (i32.const 10) (local.get $i)))
			(br_if $each (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (table.size $a))))
		(call $add (table.grow $b (ref.func $double) (i32.const 2))) (table.fill $b (i32.const 2) (global.get $ref) (i32.const 2))
		(table.set $b (i32.const 0) (table.get $b (i32.const 5))) (call $add (ref.is_null (ref.null extern)))
		(call $add (call_indirect $b (type $unary) (i32.const 20) (i32.const 0)))
		(call $add (call_indirect $b (type $unary) (i32.const 20) (i32.const 3)))

		(v128.store offset=35 (i32.const 200) (v128.load offset=16 (i32.const 0)))
		(call $addVector (i8x16.shuffle 16 3 11 2 16 3 11 2 16 3 11 2 16 3 11 16 (global.get $v) (v128.load (i32.const 235))))
		(call $addVector (i8x16.swizzle (v128.const i8x16 16 3 35 36 32 11 6 7 8 9 16 3 35 36 32 16) (i8x16.splat (i32.const 2))))
		(call $add (i8x16.extract_lane_s 3 (f64x2.replace_lane 1 (f64x2.splat (f64.const 1.1)) (local.get $f))))
		(call $addVector (i8x16.eq (v128.load8_lane offset=16 3 (i32.const 0) (global.get $v)) (global.get $v)))
		(v128.store64_lane offset=35 1 (i32.const 300) (global.get $v)) (call $add (v128.any_true (v128.load (i32.const 335))))
		(call $addVector (i32x4.add (v128.load32_zero offset=16 (i32.const 0)) (v128.load64_zero offset=35 (i32.const 0))))
		(call $addVector (f32x4.demote_f64x2_zero (f64x2.convert_low_i32x4_u (i16x8.abs (global.get $v)))))
		(return (global.get $sum))))`

// outcome is the result of one call, with the stack that was reported at each tick.
type outcome struct {
	results []uint64
	err     error
	ticks   []uint32
}

func run(t *testing.T, binary []byte, export string, fuel uint64) (o outcome) {
	t.Helper()
	ctx := context.Background()
	runtime := wazero.NewRuntime(ctx)
	defer runtime.Close(ctx)
	provide := func(module, name string, f any) {
		if _, err := runtime.NewHostModuleBuilder(module).NewFunctionBuilder().WithFunc(f).Export(name).Instantiate(ctx); err != nil {
			t.Fatal(err)
		}
	}
	provide("host", "double", func(n uint32) uint32 { return 2 * n })
	provide(meter.TickModule, meter.TickName, func(stack uint32) uint64 {
		o.ticks = append(o.ticks, stack)
		return fuel
	})
	guest, err := runtime.Instantiate(ctx, binary)
	if err != nil {
		t.Fatal(err)
	}
	o.results, o.err = guest.ExportedFunction(export).Call(ctx)
	return o
}

func rewrite(t *testing.T, module []byte) []byte {
	t.Helper()
	m, err := meter.Rewrite(module)
	if err != nil {
		t.Fatal(err)
	}
	return m.Binary
}

func TestRewriteKeepsTheMeaning(t *testing.T) {
	t.Parallel()
	module := plugintest.WAT(t, everyShape)
	want := run(t, module, "run", 0)
	for _, fuel := range []uint64{0, 100, 1 << 20} {
		if got := run(t, rewrite(t, module), "run", fuel); got.err != nil || !slices.Equal(got.results, want.results) {
			t.Errorf("with %d fuel: got %v, %v; want %v, %v", fuel, got.results, got.err, want.results, want.err)
		}
	}
	if got := run(t, rewrite(t, module), "crash", 0); got.err == nil || !strings.Contains(got.err.Error(), ".crash()") {
		t.Errorf("the trap does not name its function: %v", got.err)
	}
}

func TestFuelFollowsTheWork(t *testing.T) {
	t.Parallel()
	const fuel, work = 10_000, 1_000_000
	nops := strings.Repeat("nop ", 1000)
	times := func(n int, code string) string {
		return fmt.Sprintf(`(loop $again %s (br_if $again (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const %d))))`, code, n)
	}
	for name, code := range map[string]string{
		"a long loop body":          times(1000, nops),
		"code after an inner loop":  times(1000, "(loop) "+nops),
		"code after an inner block": times(1000, "(block) "+nops),
		"a long function":           times(1000, "(call $long)"),
		"a short function":          times(25_000, "(call $short)"),
		"bulk memory":               times(1000, "(memory.fill (i32.const 0) (i32.const 0) (i32.const 4000))"),
	} {
		module := plugintest.WAT(t, `(module (memory 1) (func $long `+nops+`) (func $short `+strings.Repeat("nop ", 40)+`)
			(func (export "run") (local $i i32) `+code+`))`)
		if got := run(t, rewrite(t, module), "run", fuel); got.err != nil || len(got.ticks) < work/fuel*3/4 || len(got.ticks) > 3*work/fuel {
			t.Errorf("%s: %d ticks (%v), want about %d", name, len(got.ticks), got.err, work/fuel)
		}
	}
}

// wazero takes the first byte of a padded vector opcode for the whole of it, and so would run other code than was metered.
func TestPaddedOpcodeIsWrittenPlainly(t *testing.T) {
	t.Parallel()
	module := plugintest.WAT(t, `(module (memory 1) (data (i32.const 16) "\2a")
		(func (export "run") (result i32) nop (i32x4.extract_lane 0 (v128.load offset=16 (i32.const 0)))))`)
	padded := bytes.Replace(module, []byte{0x01, 0x41, 0, 0xfd, 0}, []byte{0x41, 0, 0xfd, 0x80, 0}, 1)
	if bytes.Equal(padded, module) {
		t.Fatal("the load was not found")
	}
	if got := run(t, rewrite(t, padded), "run", 0); !slices.Equal(got.results, []uint64{42}) {
		t.Errorf("got %v, %v", got.results, got.err)
	}
}

func TestDamagedModulesNeverPanic(t *testing.T) {
	t.Parallel()
	module, random := plugintest.WAT(t, everyShape), rand.New(rand.NewPCG(1, 2))
	refused := 0
	for range 3000 {
		damaged := bytes.Clone(module)
		for range 1 + random.IntN(3) {
			damaged[random.IntN(len(damaged))] = byte(random.Uint32())
		}
		if _, err := meter.Rewrite(damaged); err != nil {
			refused++
		}
	}
	if refused < 500 {
		t.Errorf("only %d were refused", refused)
	}
}

func FuzzRewrite(f *testing.F) {
	f.Add(plugintest.WAT(f, everyShape))
	f.Fuzz(func(t *testing.T, module []byte) {
		if m, err := meter.Rewrite(module); err == nil && len(m.Binary) > 100+30*len(module) {
			t.Errorf("%d bytes grew to %d", len(module), len(m.Binary))
		}
	})
}
