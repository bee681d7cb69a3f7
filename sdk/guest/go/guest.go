// Package guest is the kit for writing Postern plugins in Go. A plugin is a main package whose init function calls
// filter.Register, transform.Register or both, built with
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o plugin.wasm
//
// The registered function's first parameter is the plugin's config, decoded from JSON once per instance. Unknown fields
// are refused, numbers in an interface are [json.Number], and a Validate() error method, if there is one, is called.
//
// A plugin also compiles for the machine that it is written on, so go test can call it through filter.Run or transform.Run.
package guest

import "github.com/postern/postern/sdk/guest/go/internal/abi"

// A Message is what a plugin is given: a Body and a Header method. It is valid until the plugin's function returns.
type Message = abi.Message

// A Header is a message without its body.
type Header = abi.Header

// NewMessage makes a message for a test. It panics if a property cannot be written as JSON.
func NewMessage(header Header, body []byte) *Message { return abi.NewMessage(header, body) }

// A Level is the importance of a log line.
type Level int32

// The levels of [Log].
const (
	Debug Level = iota
	Info
	Warn
	Error
)

// Log writes a line to the gateway's log, or to the response of the plugin's test route. Under go test it uses package log.
func Log(level Level, text string) { abi.Log(int32(level), text) }
