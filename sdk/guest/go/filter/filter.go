//go:build wasip1

// Package filter makes a Go program a Postern filter. Importing it adds the export postern_filter.
package filter

import (
	guest "github.com/postern/postern/sdk/guest/go"
	"github.com/postern/postern/sdk/guest/go/internal/abi"
)

var registered func(*guest.Message) (bool, error)

// Register sets the function that says whether to keep a message. Call it from init: main never runs.
func Register[Config any](keep func(Config, *guest.Message) (bool, error)) {
	config := abi.Config[Config]()
	registered = func(m *guest.Message) (bool, error) { return keep(*config, m) }
}

//go:wasmexport postern_filter
func run(_, size int32) int32 {
	if registered == nil {
		panic("call filter.Register from init, not from main")
	}
	switch keep, err := registered(abi.Read(size)); {
	case err != nil:
		return abi.Fail(err)
	case keep:
		return 1
	default:
		return 0
	}
}
