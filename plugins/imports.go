package plugins

import (
	"context"
	"fmt"
	"sync"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/postern/postern/plugins/internal/meter"
)

type importName struct{ module, name string }

type hostFunction struct {
	params, results []api.ValueType
	call            api.GoModuleFunc
}

func calling(ctx context.Context) *instance {
	return ctx.Value(instanceKey{}).(*instance) // guests run under no other context
}

// hostFunctions returns all that a guest may import.
var hostFunctions = sync.OnceValues(func() (map[importName]hostFunction, error) {
	const i32 = api.ValueTypeI32
	functions := map[importName]hostFunction{
		{"postern", "log"}: {params: []api.ValueType{i32, i32, i32}, call: func(ctx context.Context, _ api.Module, stack []uint64) {
			calling(ctx).log(api.DecodeI32(stack[0]), api.DecodeU32(stack[1]), api.DecodeU32(stack[2]))
		}},
	}

	// This runtime only hands over wazero's WASI functions, which keep no state of their own.
	ctx := context.Background()
	runtime := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter())
	compiled, err := wasi.NewBuilder(runtime).Compile(ctx)
	if err != nil {
		return nil, err
	}
	for name, definition := range compiled.ExportedFunctions() {
		f, ok := definition.GoFunction().(api.GoModuleFunction)
		if !ok {
			return nil, fmt.Errorf("wazero's %s is a %T", name, definition.GoFunction())
		}
		functions[importName{wasi.ModuleName, name}] = hostFunction{definition.ParamTypes(), definition.ResultTypes(), watched(name, f)}
	}
	return functions, runtime.Close(ctx)
})

// watched makes a WASI function look at the clock, since fuel does not count its work, and keeps that work short.
func watched(name string, f api.GoModuleFunction) api.GoModuleFunc {
	const maxList, errnoInval = 1024, 28
	takesList := name == "fd_read" || name == "fd_pread" || name == "fd_write" || name == "fd_pwrite" || name == "poll_oneoff"
	return func(ctx context.Context, guest api.Module, stack []uint64) {
		calling(ctx).check()
		if takesList && api.DecodeU32(stack[2]) > maxList {
			stack[0] = errnoInval
			return
		}
		f.Call(ctx, guest, stack)
	}
}

// provideImports gives a runtime the meter's function and those that a guest wants.
func provideImports(ctx context.Context, runtime wazero.Runtime, wanted []meter.Import, offered map[importName]hostFunction) error {
	builders := map[string]wazero.HostModuleBuilder{}
	provide := func(name importName, f hostFunction) {
		if builders[name.module] == nil {
			builders[name.module] = runtime.NewHostModuleBuilder(name.module)
		}
		builders[name.module].NewFunctionBuilder().WithGoModuleFunction(f.call, f.params, f.results).Export(name.name)
	}
	provide(importName{meter.TickModule, meter.TickName}, hostFunction{
		[]api.ValueType{api.ValueTypeI32}, []api.ValueType{api.ValueTypeI64},
		func(ctx context.Context, _ api.Module, stack []uint64) {
			calling(ctx).tick(api.DecodeU32(stack[0]))
			stack[0] = fuelSlice
		},
	})
	for _, i := range wanted {
		name := importName{i.Module, i.Name}
		provide(name, offered[name])
	}
	for _, builder := range builders {
		if _, err := builder.Instantiate(ctx); err != nil {
			return err
		}
	}
	return nil
}
