// Package transform makes a Go program a Postern transform. Importing it adds the export postern_transform.
package transform

import (
	"cmp"

	guest "github.com/postern/postern/sdk/guest/go"
	"github.com/postern/postern/sdk/guest/go/internal/abi"
)

type configured func(*guest.Message) error

// registered returns the plugin's function with a config bound to it.
var registered func(config []byte) (configured, error)

const unregistered = "call transform.Register from init, not from main"

// Register sets the function that changes a message in place. Call it from init: main never runs.
func Register[Config any](change func(Config, *guest.Message) error) {
	registered = func(data []byte) (configured, error) {
		config, err := abi.Config[Config](data)
		return func(m *guest.Message) error { return change(config, m) }, err
	}
}

// Run is for tests. It calls the registered function as a gateway would, with a config that is JSON or empty.
func Run(config string, m *guest.Message) error {
	if registered == nil {
		panic(unregistered)
	}
	change, err := registered([]byte(cmp.Or(config, "{}")))
	if err != nil {
		return err
	}
	return change(m)
}
