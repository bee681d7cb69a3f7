package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern/postern/internal/core"
)

// route is what a handler's types do not say about it. Those give the parameters, the body
// and the response, which huma checks and puts in the OpenAPI document.
type route struct {
	id          string // SDKs name their methods after it, so it never changes
	method      string
	path        string
	tag         string
	summary     string
	description string

	// under makes a route for each kind, whose path follows /v1/{a path of that kind}, and whose
	// calls have that path. The kind takes the place of {Kind} in the id and {kind} in the summary.
	under []core.Kind

	access   *rule       // nil is admin alone
	status   int         // of success; 0 is 200, or 204 if there is no body
	problems []core.Code // besides those that every route can give

	// reads is for a handler that reads the request's body itself: a value of its type, or a rawBody.
	reads any
	// largeBody gives a request as much room as one that sends messages.
	largeBody bool
	// withoutQuery serves a request that has no query and no body for huma, in place of huma and the handler. huma works
	// through every parameter, given or not, which is a sixteenth of the cost of a raw send.
	withoutQuery func(*call) error

	kind       core.Kind     // this route's one of under
	parameters []*huma.Param // those of the query
	streams    bool
}

// rawBody is the media type of a body that is not a JSON request.
type rawBody string

// body is an input or an output that has nothing but a JSON body. A handler that has written
// its response itself returns a nil one, which still describes that response.
type body[T any] struct{ Body T }

// none is an input or an output that has nothing.
type none struct{}

// upserted is the output of a PUT that may create.
type upserted[T any] struct {
	Status int
	Body   T
}

func upsert[T any](value T, created bool) *upserted[T] {
	if created {
		return &upserted[T]{http.StatusCreated, value}
	}
	return &upserted[T]{http.StatusOK, value}
}

func (upserted[T]) mayCreate() {}

var (
	destinations = []core.Kind{core.Queue, core.Topic}
	sources      = []core.Kind{core.Queue, core.Subscription}
)

var kindRoutes = map[core.Kind]string{
	core.Queue:        "/v1/queues/{queue}",
	core.Topic:        "/v1/topics/{topic}",
	core.Subscription: "/v1/topics/{topic}/subscriptions/{subscription}",
}

// register adds a route to the gateway and to its OpenAPI document. If handle returns an
// error, its output is ignored.
func register[I, O any](a *api, r route, handle func(*call, *I) (*O, error)) {
	for _, kind := range r.under {
		one := r
		one.under, one.kind, one.path = nil, kind, kindRoutes[kind]+r.path
		one.id = strings.ReplaceAll(r.id, "{Kind}", capitalize(string(kind)))
		one.summary = strings.ReplaceAll(r.summary, "{kind}", string(kind))
		register(a, one, handle)
	}
	if r.under != nil {
		return
	}
	r.access = cmp.Or(r.access, toAdmin)
	_, r.streams = any(new(O)).(*body[eventStream])
	_, mayCreate := any(new(O)).(interface{ mayCreate() })
	if mayCreate {
		r.description = strings.TrimSpace(r.description + " " + preconditionDoc)
		r.problems = append(slices.Clip(r.problems), core.PreconditionFailed)
	}
	op := r.operation()
	huma.Register(a.huma, op, func(ctx context.Context, input *I) (*O, error) {
		c := callOf(ctx)
		if mayCreate {
			if c.err = c.readPrecondition(); c.err != nil {
				return nil, nil
			}
		}
		output, err := handle(c, input)
		if c.err = err; err != nil {
			return nil, nil
		}
		return output, nil
	})
	if mayCreate {
		op.Responses["201"] = &huma.Response{Description: http.StatusText(http.StatusCreated), Content: op.Responses["200"].Content}
	}
}

// serve adds a route that is not in the document, and that ignores its query.
func (a *api) serve(pattern string, access *rule, serve func(*call) error) {
	a.mux.Handle(pattern, a.handler(&route{access: access}, serve))
}

var noSniff = []string{"nosniff"}

// handler is what surrounds every route: admission, metrics, memory and problem documents.
func (a *api) handler(route *route, serve func(*call) error) http.HandlerFunc {
	timer := a.Telemetry.Requests(route.label())
	return func(w http.ResponseWriter, r *http.Request) {
		if !route.streams {
			defer timer.Since(time.Now())
		}
		c := &call{api: a, w: w, r: r, route: route, memory: a.Responses.NewReservation()}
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

// label is the route's name in metrics.
func (r *route) label() string { return cmp.Or(r.id, "other") }

func capitalize(ascii string) string { return strings.ToUpper(ascii[:1]) + ascii[1:] }
