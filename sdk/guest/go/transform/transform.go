//go:build wasip1

// Package transform makes a Go program a Postern transform. Importing it adds the export postern_transform.
package transform

import (
	"unsafe"

	guest "github.com/postern/postern/sdk/guest/go"
	"github.com/postern/postern/sdk/guest/go/internal/abi"
)

var (
	registered func(*guest.Message) error
	// output stays reachable until the host has read it.
	output []byte
)

// Register sets the function that changes a message in place. Call it from init: main never runs.
func Register[Config any](change func(Config, *guest.Message) error) {
	config := abi.Config[Config]()
	registered = func(m *guest.Message) error { return change(*config, m) }
}

//go:wasmexport postern_transform
func run(_, size int32) int64 {
	if registered == nil {
		panic("call transform.Register from init, not from main")
	}
	m := abi.Read(size)
	err := registered(m)
	if err == nil {
		output, err = abi.AppendFrame(output[:0], m)
	}
	if err != nil {
		return int64(abi.Fail(err))
	}
	return int64(uintptr(unsafe.Pointer(&output[0])))<<32 | int64(len(output))
}
