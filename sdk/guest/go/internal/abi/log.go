//go:build !wasip1

package abi

import "log"

// Log stands in for the host's log function under go test.
func Log(_ int32, text string) { log.Print(text) }
