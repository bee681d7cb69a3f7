//go:build wasip1

// Package abi holds the exports and the framing that filters and transforms share.
package abi

import (
	"bytes"
	"encoding/json"
	"unsafe"
)

var (
	// input is the buffer that the host fills.
	input []byte
	// configs receive the config, one for each registered function.
	configs []any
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
	for _, config := range configs {
		err := decoder(input[:size], true).Decode(config)
		if v, ok := config.(interface{ Validate() error }); ok && err == nil {
			err = v.Validate()
		}
		if err != nil {
			return Fail(err)
		}
	}
	return 0
}

// Config returns a value that will hold the plugin's config.
func Config[C any]() *C {
	config := new(C)
	configs = append(configs, config)
	return config
}

func decoder(data []byte, strict bool) *json.Decoder {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	if strict {
		d.DisallowUnknownFields()
	}
	return d
}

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
