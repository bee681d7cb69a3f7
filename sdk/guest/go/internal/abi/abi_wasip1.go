package abi

import "unsafe"

var (
	// input is the buffer that the host fills.
	input []byte
	// configurers receive the config, one for each kind of plugin that the module is.
	configurers []func(config []byte) error
)

//go:wasmexport postern_abi_1
func marker() {}

//go:wasmexport postern_alloc
func alloc(size int32) unsafe.Pointer {
	input = make([]byte, max(size, 1))
	return unsafe.Pointer(&input[0])
}

//go:wasmexport postern_configure
func configure(_, size int32) int32 {
	for _, configurer := range configurers {
		if err := configurer(input[:size]); err != nil {
			return Fail(err)
		}
	}
	return 0
}

// OnConfigure has the host's config passed to configurer, before any message.
func OnConfigure(configurer func(config []byte) error) { configurers = append(configurers, configurer) }

// Read returns the message in the input buffer.
func Read(size int32) *Message { return ParseFrame(input[:size]) }

// Log calls the host's log function.
//
//go:wasmimport postern log
func Log(level int32, text string)

// Fail reports err as the reason of a failure, and returns the result that goes with it.
func Fail(err error) int32 {
	const levelError = 3
	Log(levelError, err.Error())
	return -1
}
