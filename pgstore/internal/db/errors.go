package db

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/core"
)

// SQLSTATEs.
const (
	readOnlyTransaction = "25006"
	serializationFailed = "40001"
	deadlockDetected    = "40P01"
	lockTimeout         = "55P03"
	statementCanceled   = "57014"
	tooLarge            = "PT413" // from fn.refuse
	overQuota           = "PT429"
)

// noConnection marks an error for which the pool gave no connection.
type noConnection struct{ error }

func (e noConnection) Unwrap() error { return e.error }

// lostConnection marks an error after which the connection was closed.
type lostConnection struct{ error }

func (e lostConnection) Unwrap() error { return e.error }

type failure int

const (
	faulty       failure = iota // our own mistake, or one call's
	contended                   // worth another attempt at once
	overloaded                  // transient, but not over at once
	disconnected                // the server has gone, or is no longer the primary
)

func classify(err error) failure {
	state := sqlState(err)
	_, none := errors.AsType[noConnection](err)
	_, lost := errors.AsType[lostConnection](err)
	switch {
	case none, errors.Is(err, errUnreplicated):
		return overloaded
	case lost, state == readOnlyTransaction:
		return disconnected
	case state == serializationFailed, state == deadlockDetected:
		return contended
	case Overloaded(err), len(state) == 5 && slices.Contains([]string{"08", "58"}, state[:2]):
		return overloaded
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return overloaded
	}
	return faulty
}

// Overloaded reports whether the server itself has said that it lacks the time or the room.
func Overloaded(err error) bool {
	state := sqlState(err)
	return state == lockTimeout || state == statementCanceled || (len(state) == 5 && state[:2] == "53")
}

// OneCallsFault reports whether a transaction that served several calls has been rolled
// back for a reason that may lie with just one of them.
func OneCallsFault(err error) bool {
	code, state := core.CodeOf(err), sqlState(err)
	return code == core.Internal || code == core.TooLarge || (code == core.Unavailable && (state == lockTimeout || state == statementCanceled))
}

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

func fault(err error) error {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == tooLarge {
		return core.Errorf(core.TooLarge, "%s", pgErr.Message)
	} else if ok && pgErr.Code == overQuota {
		return core.Errorf(core.QuotaExceeded, "%s", pgErr.Message)
	} else if ok && pgErr.Where != "" {
		return fmt.Errorf("database: %w, in %s", err, pgErr.Where)
	}
	return fmt.Errorf("database: %w", err)
}

// Unavailable is the error for work that is known not to have happened.
func Unavailable(cause error) error {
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
