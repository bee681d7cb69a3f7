package transform

import (
	"unsafe"

	"github.com/postern/postern/sdk/guest/go/internal/abi"
)

var (
	instance configured
	// output stays reachable until the host has read it.
	output []byte
)

func init() {
	abi.OnConfigure(func(config []byte) (err error) {
		if registered != nil {
			instance, err = registered(config)
		}
		return err
	})
}

//go:wasmexport postern_transform
func run(_, size int32) int64 {
	if instance == nil {
		panic(unregistered)
	}
	m := abi.Read(size)
	err := instance(m)
	if err == nil {
		output, err = abi.AppendFrame(output[:0], m)
	}
	if err != nil {
		return int64(abi.Fail(err))
	}
	return int64(uintptr(unsafe.Pointer(&output[0])))<<32 | int64(len(output))
}
