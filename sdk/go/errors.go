package postern

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/postern/postern/sdk/go/api"
)

var (
	// ErrIllegalState is for a call that a session's mode forbids, any after its Close, and consuming after the connection's.
	ErrIllegalState = errors.New("illegal state")
	// ErrRolledBack marks the failure of a Commit that certainly did not happen.
	ErrRolledBack = errors.New("the transaction was rolled back")
	// ErrGap is yielded by Subscribe, which then goes on.
	ErrGap = errors.New("messages may have been missed while the stream was away")
)

// Error is a gateway's problem document. When no gateway responds, Code is
// api.CodeOutcomeUnknown if the call may have taken effect, else api.CodeUnavailable.
type Error struct {
	api.Problem
	cause error
	// afterUnknown marks a refusal that followed a try whose outcome is unknown.
	afterUnknown bool
}

func (e *Error) Error() string { return fmt.Sprintf("%s (%s)", e.Detail, e.Code) }

// Unwrap returns the network's or the context's error, if there was one.
func (e *Error) Unwrap() error { return e.cause }

// CodeOf returns the code of the *Error in err's chain, or "".
func CodeOf(err error) api.ProblemCode {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}

func newError(code api.ProblemCode, cause error, format string, args ...any) *Error {
	return &Error{Problem: api.Problem{Code: code, Detail: fmt.Sprintf(format, args...)}, cause: cause}
}

func invalid(format string, args ...any) error {
	return newError(api.CodeInvalid, nil, format, args...)
}

// passing reports whether err may go away by itself.
func passing(err error) bool {
	code := CodeOf(err)
	return code == api.CodeUnavailable || code == api.CodeOutcomeUnknown
}

// curable reports whether work in the background should try again after err.
func curable(err error) bool {
	code := CodeOf(err)
	return passing(err) || code == api.CodeInternal || code == api.CodeConnectionLost
}

// problemIn also copes with the error pages of proxies.
func problemIn(response *http.Response) *Error {
	e := new(Error)
	if json.NewDecoder(response.Body).Decode(&e.Problem) == nil && e.Code != "" {
		return e
	}
	code := api.CodeInternal
	if response.StatusCode > http.StatusInternalServerError {
		code = api.CodeOutcomeUnknown
	}
	e = newError(code, nil, "%s responded with %s, which is not a gateway's response; check the URL and any proxy", response.Request.URL.Host, response.Status)
	e.Status = int64(response.StatusCode)
	return e
}
