package pgstore

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/core"
)

// health is the poller's verdict on the database. While it is away, work is
// refused at once, and work under way is cut short instead of hanging.
type health struct {
	spell atomic.Pointer[spell]
}

// spell is a stretch of time in which the database answers.
type spell struct {
	context.Context
	end context.CancelCauseFunc
}

func (h *health) current() context.Context { return h.spell.Load().Context }

// recover reports whether the database had been away.
func (h *health) recover(parent context.Context) bool {
	if s := h.spell.Load(); s != nil && s.Err() == nil {
		return false
	}
	ctx, end := context.WithCancelCause(parent)
	h.spell.Store(&spell{ctx, end})
	return true
}

// renew cuts short the work under way, and refuses none.
func (h *health) renew(parent context.Context, cause error) {
	ctx, end := context.WithCancelCause(parent)
	h.spell.Swap(&spell{ctx, end}).end(cause)
}

// fail reports whether the database had been there.
func (h *health) fail(cause error) bool {
	s := h.spell.Load()
	defer s.end(cause)
	return s.Err() == nil
}

var errSlow = errors.New("the database did not answer in time")

func unavailable(cause error) error {
	return &core.Error{
		Code: core.Unavailable, RetryAfter: time.Second, Cause: cause,
		Detail: "the database is not available, and nothing was changed; try again shortly",
	}
}

func outcomeUnknown(cause error) error {
	return &core.Error{
		Code: core.OutcomeUnknown, RetryAfter: time.Second, Cause: cause,
		Detail: "the database did not confirm the commit, so it may or may not have happened; " +
			"an ack is safe to repeat, and so is a send that has an Idempotency-Key or a dedup_id",
	}
}
