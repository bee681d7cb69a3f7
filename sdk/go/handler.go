package postern

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

// Handler works on one message, whose lease is extended meanwhile. Its context
// ends if the lease is lost, but not when the listener is stopped.
type Handler func(context.Context, *Received) error

// DeadLetter returns an error by which a handler says that its message can never
// work. The message is dead at once, with the error's text as the reason.
func DeadLetter(err error) error {
	return &verdict{error: cmp.Or(err, errors.New("the handler gave the message up")), deadLetter: true}
}

// RetryAfter returns an error by which a handler has its message delivered again
// after delay, in place of the source's backoff. It counts towards max_deliveries.
func RetryAfter(delay time.Duration, err error) error {
	return &verdict{error: cmp.Or(err, errors.New("the handler asked to try again later")), delay: max(delay, 0)}
}

// verdict is a handler's error that says what becomes of the message.
type verdict struct {
	error
	deadLetter bool
	delay      time.Duration
}

func (v *verdict) Unwrap() error { return v.error }

// nackFor returns the nack for a handler's error, and whether the handler chose it.
func nackFor(err error) (nack settlement, chosen bool) {
	nack = settlement{verb: "nack", reason: reason(err)}
	v, chosen := errors.AsType[*verdict](err)
	if chosen {
		nack.deadLetter, nack.delayed, nack.delay = v.deadLetter, !v.deadLetter, v.delay
	}
	return nack, chosen
}

func reason(err error) string { return fmt.Sprintf("%.4000s", err.Error()) }

// leaseKey is the key under which a handler's context has its lease.
type leaseKey struct{}

func (c *Connection) handle(held *lease, handler Handler) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		if err != nil {
			c.log.Warn("postern: a handler failed", "source", held.leaser.source, "id", held.message.ID, "error", err)
		}
	}()
	defer held.end(nil)
	return handler(context.WithValue(held.ctx, leaseKey{}, held), held.message)
}
