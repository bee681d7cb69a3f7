// Package filter makes a Go program a Postern filter. Importing it adds the export postern_filter.
package filter

import (
	"cmp"

	guest "github.com/postern/postern/sdk/guest/go"
	"github.com/postern/postern/sdk/guest/go/internal/abi"
)

type configured func(*guest.Message) (bool, error)

// registered returns the plugin's function with a config bound to it.
var registered func(config []byte) (configured, error)

const unregistered = "call filter.Register from init, not from main"

// Register sets the function that says whether to keep a message. Call it from init: main never runs.
func Register[Config any](keep func(Config, *guest.Message) (bool, error)) {
	registered = func(data []byte) (configured, error) {
		config, err := abi.Config[Config](data)
		return func(m *guest.Message) (bool, error) { return keep(config, m) }, err
	}
}

// Run is for tests. It calls the registered function as a gateway would, with a config that is JSON or empty.
func Run(config string, m *guest.Message) (bool, error) {
	if registered == nil {
		panic(unregistered)
	}
	keep, err := registered([]byte(cmp.Or(config, "{}")))
	if err != nil {
		return false, err
	}
	return keep(m)
}
