package plugins

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/sys"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
	"github.com/postern/postern/plugins/internal/meter"
)

// instanceOverhead is counted for each instance besides its memory and tables. It is mostly for call stacks, which the
// host does not see until they are a slice of fuel deep.
const instanceOverhead = 2 * fuelSlice

// An instance is a running copy of a module, with one config. It serves one call at a time.
type instance struct {
	host     *Host
	module   *module
	pool     *pool
	lastUsed uint64

	self   context.Context // carries the instance to host functions
	guest  api.Module
	memory memory
	// initialSize is the size of the memory before the first message.
	initialSize int
	stack       api.MutableGlobal

	allocate, filterFunc, transformFunc api.Function

	// buffer and capacity are what postern_alloc last gave.
	buffer, capacity uint32
	head             []byte
	arguments        [2]uint64
	// broken says that the guest stopped halfway, or broke the ABI, so that its state cannot be trusted.
	broken bool

	watch
	output
}

type instanceKey struct{}

// begin starts a call.
func (in *instance) begin(ctx context.Context, call *core.PluginCall) {
	in.caller, in.name, in.sink = ctx, call.Name, call.Log
}

// finish ends a call, and says whether the instance can serve another.
func (in *instance) finish() bool {
	in.resetOutput()
	deep := in.deep
	in.watch, in.sink, in.memory.refused = watch{}, nil, false
	// A guest that leaks is replaced before it runs out, so that no message fails for it.
	if in.broken || (in.memory.size > in.initialSize && in.memory.size > len(in.memory.reserved)/4*3) {
		return false
	}
	if deep {
		in.findExports() // each handle keeps the largest stack it has needed
	}
	return true
}

func (in *instance) size() int64 {
	return int64(in.memory.size+cap(in.head)+len(in.pool.key.config)) + in.module.tableBytes + instanceOverhead
}

// start runs the module's start function, _initialize and postern_configure, within one time limit.
func (in *instance) start() (err error) {
	in.broken = true
	in.memory.reserved, err = reserve(int(max(in.host.limits.Memory-in.module.tableBytes, 1)))
	if err != nil {
		return core.Errorf(core.Unavailable, "the gateway has no memory for plugin %q (%v); try again", in.name, err)
	}
	in.self = context.WithValue(context.Background(), instanceKey{}, in)
	allocator := experimental.MemoryAllocatorFunc(func(_, _ uint64) experimental.LinearMemory { return &in.memory })
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions().
		WithSysWalltime().WithSysNanotime().WithNanosleep(in.sleep).WithRandSource(readerFunc(in.random)).
		WithStdout(&stream{in, &in.stdout, levelInfo}).WithStderr(&stream{in, &in.stderr, levelWarn})
	guest, err := in.module.runtime.InstantiateModule(experimental.WithMemoryAllocator(in.self, allocator), in.module.code, config)
	if err != nil {
		return in.trapped("its start", err)
	}
	in.guest, in.broken = guest, false
	in.stack = guest.ExportedGlobal(meter.StackGlobal).(api.MutableGlobal) // the rewrite added it
	in.findExports()

	if f := guest.ExportedFunction(exportInitialize); f != nil {
		if _, err := in.call(exportInitialize, f, 0, 0); err != nil {
			return err
		}
	}
	if f := guest.ExportedFunction(exportConfigure); f != nil {
		result, err := in.pass(exportConfigure, f, nil, []byte(cmp.Or(in.pool.key.config, "{}")))
		if err != nil {
			return err
		}
		if code := api.DecodeI32(result); code != 0 {
			return in.violated("%s refused the config with %d", exportConfigure, code)
		}
	}
	in.initialSize = in.memory.size
	in.deadline = time.Time{}
	in.resetOutput()
	return nil
}

func (in *instance) findExports() {
	in.allocate = in.guest.ExportedFunction(exportAlloc)
	in.filterFunc = in.guest.ExportedFunction(exportFilter)
	in.transformFunc = in.guest.ExportedFunction(exportTransform)
}

func (in *instance) close() {
	if in.guest != nil {
		_ = in.guest.Close(in.self) // only files can fail to close, and guests have none
	}
	if in.memory.reserved != nil {
		unreserve(in.memory.reserved)
	}
}

func (in *instance) filter(head, body []byte) (bool, error) {
	result, err := in.pass(exportFilter, in.filterFunc, head, body)
	switch code := api.DecodeI32(result); {
	case err != nil:
		return false, err
	case code < 0:
		return false, in.failed("%s returned %d", exportFilter, code)
	case code > 1:
		return false, in.violated("%s returned %d, not 1 to keep or 0 to skip", exportFilter, code)
	default:
		return code == 1, nil
	}
}

func (in *instance) transform(m *core.Message) (*core.Message, error) {
	plain := wire.PlainBody(m)
	result, err := in.pass(exportTransform, in.transformFunc, in.frameHead(m), plain)
	if err != nil {
		return nil, err
	}
	if int64(result) < 0 {
		return nil, in.failed("%s returned %d", exportTransform, int64(result))
	}
	pointer, length := uint32(result>>32), uint32(result)
	frame, ok := in.memory.view(pointer, length)
	if !ok {
		return nil, in.violated("%s returned %d bytes at %d, outside its memory", exportTransform, length, pointer)
	}
	if body, ok := bytes.CutPrefix(frame, in.head); ok && bytes.Equal(body, plain) {
		return new(*m), nil // returning the input is how a guest says "no change", and it was checked when it was sent
	}
	changed, err := applyFrame(m, frame)
	if err != nil {
		return nil, in.failed("%s returned an invalid message: %v", exportTransform, err)
	}
	return changed, nil
}

// pass copies head and body into the guest's buffer, and calls f on them.
func (in *instance) pass(name string, f api.Function, head, body []byte) (uint64, error) {
	size := uint32(len(head) + len(body))
	if size > in.capacity {
		result, err := in.call(exportAlloc, in.allocate, size, 0)
		if err != nil {
			return 0, err
		}
		in.buffer, in.capacity = uint32(result), size
		if in.buffer == 0 {
			return 0, in.violated("%s had no room for %d bytes", exportAlloc, size)
		}
	}
	buffer, ok := in.memory.view(in.buffer, size)
	if !ok {
		return 0, in.violated("%s returned %d for %d bytes, outside its memory", exportAlloc, in.buffer, size)
	}
	copy(buffer[copy(buffer, head):], body)
	return in.call(name, f, in.buffer, size)
}

func (in *instance) call(name string, f api.Function, a, b uint32) (uint64, error) {
	in.stack.Set(0)
	in.arguments = [2]uint64{uint64(a), uint64(b)}
	if err := f.CallWithStack(in.self, in.arguments[:]); err != nil {
		return 0, in.trapped(name, err)
	}
	return in.arguments[0], nil
}

// trapped explains why the guest did not return.
func (in *instance) trapped(name string, err error) error {
	in.broken = true
	var exit *sys.ExitError
	switch {
	case in.interrupted != nil:
		return in.interrupted
	case in.offence != "":
		return in.failed("%s %s", name, in.offence)
	case errors.As(err, &exit):
		return in.failed("%s exited with status %d", name, exit.ExitCode())
	}
	cause, trace, _ := strings.Cut(err.Error(), "\n")
	if trace != "" {
		in.emit(levelDebug, trace)
	}
	return in.failed("%s trapped: %s", name, strings.Replace(cause, "wasm error: ", "", 1))
}

func (in *instance) violated(format string, args ...any) error {
	in.broken = true
	return in.failed(format, args...)
}

func (in *instance) failed(format string, args ...any) error {
	reason := fmt.Sprintf(format, args...)
	if in.memory.refused {
		reason += ", after asking for more than its " + mebibytes(in.host.limits.Memory) + " of memory"
	}
	if said := in.lastWords(); said != "" {
		reason += ": " + said
	}
	return core.Errorf(core.PluginFailed, "plugin %q failed: %s", in.name, core.CleanText(reason))
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// random fills a little at a time, with a look at the clock in between.
func (in *instance) random(p []byte) (int, error) {
	in.check()
	return rand.Read(p[:min(len(p), 64<<10)])
}
