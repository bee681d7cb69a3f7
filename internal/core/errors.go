// Package core is Postern's vocabulary: paths, messages, settings, limits and
// errors. It imports the standard library only.
package core

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
)

// Code is the stable name of a kind of failure, as clients see it.
type Code string

// The codes of problem documents.
const (
	Malformed          Code = "malformed"
	Unauthenticated    Code = "unauthenticated"
	Forbidden          Code = "forbidden"
	NotFound           Code = "not_found"
	MethodNotAllowed   Code = "method_not_allowed"
	Conflict           Code = "conflict"
	LeaseLost          Code = "lease_lost"
	InUse              Code = "in_use"
	ConnectionLost     Code = "connection_lost"
	PreconditionFailed Code = "precondition_failed"
	TooLarge           Code = "too_large"
	UnsupportedType    Code = "unsupported_type"
	Invalid            Code = "invalid"
	InvalidSelector    Code = "invalid_selector"
	InvalidPlugin      Code = "invalid_plugin"
	PluginFailed       Code = "plugin_failed"
	QuotaExceeded      Code = "quota_exceeded"
	Internal           Code = "internal"
	Unavailable        Code = "unavailable"
	OutcomeUnknown     Code = "outcome_unknown"
)

// Gone is the code of a receipt that has already finished its message.
const Gone Code = "gone"

// Error is a failure that a client may be told about.
type Error struct {
	Code       Code
	Detail     string        // names the cause and the way out
	RetryAfter time.Duration // zero when waiting is not known to help
	Cause      error         // for the log, never for the client
}

func (e *Error) Error() string {
	if e.Cause != nil {
		return e.Detail + ": " + e.Cause.Error()
	}
	return e.Detail
}

func (e *Error) Unwrap() error { return e.Cause }

// Errorf returns an *Error with a formatted detail.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Detail: fmt.Sprintf(format, args...)}
}

// CodeOf returns err's code: empty for nil, and Internal if it carries none.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return Internal
}

// At puts the place of a fault, such as "messages[2]", before err's detail.
func At(place string, err error) error {
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return err
	}
	placed := *e
	placed.Detail = place + ": " + e.Detail
	return &placed
}

// CleanText makes diagnostic text safe to store and to log: valid UTF-8, with
// no control character but line feed and tab, and at most MaxReasonBytes long.
func CleanText(text string) string {
	text = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text[:min(len(text), MaxReasonBytes)])
	return strings.ToValidUTF8(text[:min(len(text), MaxReasonBytes)], "")
}

// WarningHeader is on a response whose call has succeeded, and is unlikely to have done what was meant.
// Its value is a JSON string, with escapes for all that is not ASCII.
const WarningHeader = "Postern-Warning"
