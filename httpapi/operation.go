package httpapi

import (
	"fmt"
	"net/http"
	"runtime/debug"
	"strings"
	"time"

	"github.com/postern/postern/internal/core"
)

// operation is one route. The same value routes requests, refuses unknown query
// parameters and writes the route's part of the OpenAPI document.
type operation struct {
	id          string // SDKs name their methods after it, so it never changes; empty keeps the route out of the document
	method      string
	path        string
	kind        core.Kind // if set, path follows /v1/{a path of this kind}, and the call has that path
	tag         string
	summary     string
	description string

	query    []parameter
	anyQuery bool // ignore the query instead of checking it
	headers  []parameter
	request  any         // a value of the JSON body's type, or a rawBody
	answers  answers     // what success looks like
	problems []core.Code // besides those that every route under /v1 can give

	rule *rule // from rules; nil lets everyone in
}

// answers holds, by status, a value of the JSON body's type, an eventStream, or
// nil for no body.
type answers map[int]any

// rawBody is the media type of a body that is not a JSON request.
type rawBody string

var (
	destinations = []core.Kind{core.Queue, core.Topic}
	sources      = []core.Kind{core.Queue, core.Subscription}
)

var kindRoutes = map[core.Kind]string{
	core.Queue:        "/v1/queues/{queue}",
	core.Topic:        "/v1/topics/{topic}",
	core.Subscription: "/v1/topics/{topic}/subscriptions/{subscription}",
}

// register adds a route. Every operation passes through here.
func (a *api) register(op operation, serve func(*call) error) {
	op.protect()
	if op.kind != "" {
		kind := string(op.kind)
		op.id = strings.ReplaceAll(op.id, "{Kind}", capitalize(kind))
		op.summary = strings.ReplaceAll(op.summary, "{kind}", kind)
		op.path = kindRoutes[op.kind] + op.path
	}
	a.operations = append(a.operations, &op)
	a.mux.Handle(op.method+" "+op.path, a.handler(&op, serve))
}

// registerEach adds a route under each kind of path. The kind takes the place
// of {Kind} in the id and of {kind} in the summary.
func (a *api) registerEach(kinds []core.Kind, op operation, serve func(*call) error) {
	for _, op.kind = range kinds {
		a.register(op, serve)
	}
}

var noSniff = []string{"nosniff"}

func (a *api) handler(op *operation, serve func(*call) error) http.HandlerFunc {
	timer := a.Telemetry.Requests(op.label())
	_, streams := op.answers[http.StatusOK].(eventStream)
	return func(w http.ResponseWriter, r *http.Request) {
		if !streams {
			defer timer.Since(time.Now())
		}
		c := &call{api: a, w: w, r: r, op: op, memory: a.Responses.NewReservation()}
		defer func() {
			a.budget.release(&c.share)
			c.memory.Release()
			if value := recover(); value != nil {
				a.fail(c, fmt.Errorf("panic: %v\n%s", value, debug.Stack()))
			}
		}()
		w.Header()["X-Content-Type-Options"] = noSniff
		err := a.admit(c)
		if err == nil {
			err = serve(c)
		}
		if err != nil {
			a.fail(c, err)
		}
	}
}

func capitalize(ascii string) string { return strings.ToUpper(ascii[:1]) + ascii[1:] }
