package main

import (
	"runtime"
	"runtime/debug"
)

type versionCommand struct {
	JSON bool `help:"Print a JSON object."`
}

func (c *versionCommand) Run() error {
	version := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		version = info.Main.Version
	}
	output := client{JSON: c.JSON}
	return output.report(map[string]string{"version": version, "go": runtime.Version()}, "postern %s, built with %s", version, runtime.Version())
}
