package plugins

import (
	"fmt"

	"github.com/postern/postern/plugins/internal/meter"
)

const (
	exportMemory     = "memory"
	exportMarker     = "postern_abi_1"
	exportAlloc      = "postern_alloc"
	exportFilter     = "postern_filter"
	exportTransform  = "postern_transform"
	exportConfigure  = "postern_configure"
	exportInitialize = "_initialize"
)

var abiExports = []struct {
	name, signature string
	required        bool
}{
	{exportMarker, "()", true},
	{exportMemory, "memory", true},
	{exportAlloc, "(i32) -> i32", true},
	{exportFilter, "(i32, i32) -> i32", false},
	{exportTransform, "(i32, i32) -> i64", false},
	{exportConfigure, "(i32, i32) -> i32", false},
	{exportInitialize, "()", false},
}

// checkABI says how a module's exports and imports differ from ABI 1.
func checkABI(m *meter.Module, offered map[importName]hostFunction) error {
	for _, want := range abiExports {
		switch got, ok := m.Exports[want.name]; {
		case !ok && want.required:
			return fmt.Errorf("it does not export %s, which every plugin must; see docs/plugins.md", want.name)
		case ok && got != want.signature:
			return fmt.Errorf("its export %s has the type %s and must have the type %s", want.name, got, want.signature)
		}
	}
	if m.Exports[exportFilter] == "" && m.Exports[exportTransform] == "" {
		return fmt.Errorf("it exports neither %s nor %s", exportFilter, exportTransform)
	}
	// Go exports _start in place of _initialize unless told otherwise, and such a module could only crash.
	if m.Exports["_start"] != "" && m.Exports[exportInitialize] == "" && m.Go {
		return fmt.Errorf("it is a Go program with no %s; build it with -buildmode=c-shared", exportInitialize)
	}
	for _, wanted := range m.Imports {
		f, ok := offered[importName{wanted.Module, wanted.Name}]
		if !ok {
			return fmt.Errorf("it imports %.100q, and a plugin may import only postern.log and WASI preview 1", wanted.Module+"."+wanted.Name)
		}
		if signature := meter.Signature(f.params, f.results); wanted.Signature != signature {
			return fmt.Errorf("its import %s.%s has the type %s and must have the type %s", wanted.Module, wanted.Name, wanted.Signature, signature)
		}
	}
	return nil
}
