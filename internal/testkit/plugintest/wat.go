// Package plugintest makes WebAssembly guests for tests and benchmarks: from WAT source, and from the examples.
package plugintest

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"
)

// Sources for [Guest].
const (
	// KeepAll is a filter that keeps every message.
	KeepAll = `(func (export "postern_filter") (param i32 i32) (result i32) i32.const 1)`
	// SkipAll is a filter that skips every message.
	SkipAll = `(func (export "postern_filter") (param i32 i32) (result i32) i32.const 0)`
	// KeepEndingInY is a filter that keeps the messages whose body ends in "y".
	KeepEndingInY = `(func (export "postern_filter") (param $ptr i32) (param $len i32) (result i32)
		(i32.eq (i32.load8_u (i32.sub (i32.add (local.get $ptr) (local.get $len)) (i32.const 1))) (i32.const 121)))`
	// TrappingFilter is a filter that fails on every message.
	TrappingFilter = `(func (export "postern_filter") (param i32 i32) (result i32) unreachable)`
	// LoopingFilter is a filter that never returns.
	LoopingFilter = `(func (export "postern_filter") (param i32 i32) (result i32) (loop $again (br $again)) i32.const 1)`
	// Identity is a transform that returns its input.
	Identity = `(func (export "postern_transform") (param $ptr i32) (param $len i32) (result i64)
		(i64.or (i64.shl (i64.extend_i32_u (local.get $ptr)) (i64.const 32)) (i64.extend_i32_u (local.get $len))))`
	// TrappingTransform is a transform that fails on every message.
	TrappingTransform = `(func (export "postern_transform") (param i32 i32) (result i64) unreachable)`
)

// Guest assembles a plugin from WAT fields (imports first), adding the memory, the marker and an allocator.
// The first 64 KiB of memory are left to the fields.
func Guest(tb testing.TB, fields string) []byte {
	tb.Helper()
	return WAT(tb, `(module `+fields+`
		(memory (export "memory") 2)
		(func (export "postern_abi_1"))
		(func (export "postern_alloc") (param $size i32) (result i32) (local $short i32)
			(local.set $short (i32.sub (i32.add (i32.shr_u (local.get $size) (i32.const 16)) (i32.const 2)) (memory.size)))
			(if (i32.gt_s (local.get $short) (i32.const 0))
				(then (if (i32.lt_s (memory.grow (local.get $short)) (i32.const 0)) (then (return (i32.const 0))))))
			(i32.const 65536)))`)
}

// WAT assembles a whole module with wabt's wat2wasm. It does not validate, so that tests can make faulty modules.
func WAT(tb testing.TB, source string) []byte {
	tb.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(tb.Context(), "wat2wasm", "-", "--output=-", "--debug-names", "--no-check",
		"--enable-tail-call", "--enable-threads", "--enable-exceptions", "--enable-multi-memory")
	cmd.Stdin, cmd.Stderr = strings.NewReader(source), &stderr
	module, err := cmd.Output()
	if err != nil {
		tb.Fatalf("wat2wasm, from the package wabt: %v\n%s", err, &stderr)
	}
	return module
}
