//go:build !unix

package localpg

import (
	"context"
	"errors"
)

// The private PostgreSQL rests on Unix sockets, signals and file locks. Elsewhere this file
// takes its place, so that the client commands work, and so does whatever has a database URL.

var errUnsupported = errors.New("the private PostgreSQL runs only on Linux and macOS: pass --database-url")

// Config says where a server would run.
type Config struct{ DataDir string }

// Server is what Start never returns.
type Server struct{ running }

type running interface {
	URL() string
	PsqlCommand() string
	Done() <-chan struct{}
	Stop() error
}

// DefaultDataDir is empty.
func DefaultDataDir() string { return "" }

// Absent is always true.
func Absent(string) bool { return true }

// Start always fails.
func Start(context.Context, Config) (*Server, error) { return nil, errUnsupported }

// Open always fails.
func Open(context.Context, string) (string, func() error, error) { return "", nil, errUnsupported }
