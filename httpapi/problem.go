package httpapi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/selectors"
)

// problem is an RFC 9457 problem document.
type problem struct {
	Type     string            `json:"type" format:"uri" example:"https://github.com/postern/postern/blob/main/docs/errors.md#not_found" doc:"The page that explains the code."`
	Title    string            `json:"title" example:"Not found" doc:"The code, in words."`
	Status   int               `json:"status" example:"404" doc:"The HTTP status."`
	Code     core.Code         `json:"code" example:"not_found" doc:"Stable: the thing for a program to test."`
	Detail   string            `json:"detail" example:"there is no queue queues/ordres; check the name, or create it with PUT /v1/queues/ordres" doc:"The cause and the way out, for people."`
	Position int               `json:"position,omitempty" doc:"With invalid_selector, the place of the fault in characters, from 1."`
	Pointer  string            `json:"pointer,omitempty" doc:"For a fault in a settings file, its place as a JSON Pointer."`
	Logs     *[]core.PluginLog `json:"logs,omitempty" doc:"For the test of a plugin, what it logged before it failed."`
}

const problemTypePrefix = "https://github.com/postern/postern/blob/main/docs/errors.md#"

var problemType = []string{"application/problem+json"}

var problemKinds = map[core.Code]struct {
	status int
	title  string
}{
	core.Malformed:          {http.StatusBadRequest, "Malformed request"},
	core.Unauthenticated:    {http.StatusUnauthorized, "Not authenticated"},
	core.Forbidden:          {http.StatusForbidden, "Forbidden"},
	core.NotFound:           {http.StatusNotFound, "Not found"},
	core.MethodNotAllowed:   {http.StatusMethodNotAllowed, "Method not allowed"},
	core.Conflict:           {http.StatusConflict, "Conflict"},
	core.LeaseLost:          {http.StatusConflict, "Lease lost"},
	core.InUse:              {http.StatusConflict, "In use"},
	core.ConnectionLost:     {http.StatusConflict, "Connection lost"},
	core.PreconditionFailed: {http.StatusPreconditionFailed, "Precondition failed"},
	core.TooLarge:           {http.StatusRequestEntityTooLarge, "Too large"},
	core.UnsupportedType:    {http.StatusUnsupportedMediaType, "Unsupported type"},
	core.Invalid:            {http.StatusUnprocessableEntity, "Invalid request"},
	core.InvalidSelector:    {http.StatusUnprocessableEntity, "Invalid selector"},
	core.InvalidPlugin:      {http.StatusUnprocessableEntity, "Invalid plugin"},
	core.PluginFailed:       {http.StatusUnprocessableEntity, "Plugin failed"},
	core.QuotaExceeded:      {http.StatusTooManyRequests, "Quota exceeded"},
	core.Internal:           {http.StatusInternalServerError, "Internal error"},
	core.Unavailable:        {http.StatusServiceUnavailable, "Unavailable"},
	core.OutcomeUnknown:     {http.StatusServiceUnavailable, "Outcome unknown"},
}

var errHungUp = errors.New("the client hung up")

// problemOf returns what a client may be told about err.
func problemOf(err error) problem {
	p := problem{Code: core.Internal, Detail: "the gateway failed; its log has the cause"}
	if e, ok := errors.AsType[*selectors.Error](err); ok {
		p = problem{Code: core.InvalidSelector, Detail: e.Error(), Position: e.Position}
	} else if e, ok := errors.AsType[*core.Error](err); ok && problemKinds[e.Code].status != 0 {
		p = problem{Code: e.Code, Detail: e.Detail}
	} else if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		p = problem{Code: core.Unavailable, Detail: "the request was cut short; try again"}
	}
	if e, ok := errors.AsType[*core.FileError](err); ok && e.Pointer != "" {
		p.Pointer, p.Detail = e.Pointer, fmt.Sprintf("%.700s: %s", strings.ReplaceAll(e.Pointer[1:], "~1", "/"), p.Detail)
	}
	if e, ok := errors.AsType[loggedError](err); ok && e.logs != nil {
		p.Logs = &e.logs
	}
	kind := problemKinds[p.Code]
	p.Type, p.Title, p.Status = problemTypePrefix+string(p.Code), kind.title, kind.status
	return p
}

// fail responds with err's problem document, or, if a response has begun, breaks
// the connection so that the part cannot be taken for the whole.
func (a *api) fail(c *call, err error) {
	if errors.Is(err, errHungUp) {
		return
	}
	p := a.report(c, err)
	if c.status != 0 {
		panic(http.ErrAbortHandler)
	}
	if p.Status == http.StatusServiceUnavailable && c.opensStream() {
		_ = a.endStream(&eventWriter{call: c}, err)
		return
	}
	if p.Status == http.StatusUnauthorized {
		c.w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if p.Status == http.StatusTooManyRequests || p.Status == http.StatusServiceUnavailable {
		wait := time.Second
		if e, ok := errors.AsType[*core.Error](err); ok {
			wait = max(wait, e.RetryAfter)
		}
		c.w.Header().Set("Retry-After", strconv.Itoa(int((wait+time.Second-1)/time.Second)))
	}
	_ = c.respondBytes(p.Status, problemType, append(appendJSON(nil, p), '\n'))
}

// report logs err and returns its problem document.
func (a *api) report(c *call, err error) problem {
	p := problemOf(err)
	a.Telemetry.Problem(c.route.label(), p.Code)
	level := slog.LevelDebug
	switch {
	case p.Code == core.Internal:
		level = slog.LevelError
	case p.Code == core.OutcomeUnknown && c.ctx().Err() == nil:
		level = slog.LevelWarn
	}
	// The query stays out of the log, since it can hold users' data and credentials. So does an intake's token.
	path, cause := c.r.URL.Path, any(err)
	if strings.HasPrefix(path, core.IntakePrefix) {
		if path = core.IntakePrefix; c.r.PathValue("token") == "" {
			cause = "no such route" // err would quote the path
		}
	}
	a.Log.Log(c.ctx(), level, "request failed", "method", c.r.Method, "path", path, "code", p.Code, "error", cause)
	return p
}
