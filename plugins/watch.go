package plugins

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"
)

const (
	// fuelSlice is how many instructions, roughly, a guest runs between two looks at the clock.
	fuelSlice = 1 << 20
	maxStack  = 8 << 20
	// deepStack is more than an idle instance should keep.
	deepStack = 256 << 10
	// yieldEvery is how long a guest keeps a processor from other goroutines. Go alone would allow 10 ms.
	yieldEvery = time.Millisecond
)

// A watch is what the host knows about the call under way. It needs no timer: the metered guest keeps calling in.
type watch struct {
	caller context.Context
	// deadline is set when the guest first calls in, so that a quick call never reads the clock.
	deadline, yielded time.Time
	deep              bool

	// Once the guest is stopped, one of these says why.
	offence     string
	interrupted error
}

// errStopped is the panic that unwinds a guest from inside a host function. wazero recovers it.
var errStopped = errors.New("stopped by the host")

func (in *instance) stop(format string, args ...any) {
	in.offence = fmt.Sprintf(format, args...)
	panic(errStopped)
}

// tick is what the meter calls when the guest's fuel has run out.
func (in *instance) tick(stack uint32) {
	if stack > maxStack {
		in.stop("used more than its %s of call stack", mebibytes(maxStack))
	}
	in.deep = in.deep || stack > deepStack
	in.check()
}

// check stops the guest if its time is up or nobody wants its result.
func (in *instance) check() {
	if in.interrupted = in.caller.Err(); in.interrupted == nil && in.host.life.Err() != nil {
		in.interrupted = errClosed()
	}
	switch now := time.Now(); {
	case in.interrupted != nil:
		panic(errStopped)
	case in.deadline.IsZero():
		in.deadline, in.yielded = now.Add(in.host.limits.Time), now
	case now.After(in.deadline):
		in.stop("ran past its time limit of %v", in.host.limits.Time)
	case now.Sub(in.yielded) > yieldEvery:
		runtime.Gosched()
		in.yielded = time.Now()
	}
}

func (in *instance) sleep(nanoseconds int64) {
	if time.Duration(nanoseconds) > time.Until(in.deadline) {
		in.stop("tried to sleep past its time limit of %v", in.host.limits.Time)
	}
	select {
	case <-time.After(time.Duration(nanoseconds)):
	case <-in.caller.Done():
	case <-in.host.life.Done():
	}
	in.check()
}
