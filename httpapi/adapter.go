package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
)

// adapter puts huma's handlers on the mux. huma parses and validates. Reading and writing stay
// with the call, since they have deadlines and memory budgets.
type adapter struct{ *api }

func (a *api) newHuma() huma.API {
	format := huma.Format{Unmarshal: unmarshal, Marshal: marshal}
	return huma.NewAPI(huma.Config{
		OpenAPI: newDocument(),
		Formats: map[string]huma.Format{jsonType[0]: format, problemType[0]: format}, DefaultFormat: jsonType[0],
	}, adapter{a})
}

func (a adapter) ServeHTTP(w http.ResponseWriter, r *http.Request) { a.mux.ServeHTTP(w, r) }

// Handle is called once huma has filled op in from the handler's types.
func (a adapter) Handle(op *huma.Operation, serve func(huma.Context)) {
	r, hasBody := op.Metadata[routeKey].(*route), op.RequestBody != nil
	r.complete(op, a.schemas())
	a.mux.Handle(op.Method+" "+op.Path, a.handler(r, func(c *call) error {
		bare := r.withoutQuery != nil && c.query == nil
		if bare && (!hasBody || c.r.ContentLength == 0) {
			return r.withoutQuery(c)
		}
		exchangeWith := func(body []byte) error {
			x := &exchange{humaContext: humago.NewContext(op, c.r, c.w), call: c, body: body}
			if serve(x); c.err == nil && c.status == 0 {
				c.begin(x.status)
			}
			return c.err
		}
		if !hasBody {
			return exchangeWith(nil)
		}
		_, err := readJSON(c, func(body []byte) (any, error) {
			if bare && string(body) == "{}" { // as generated clients write a body with no fields
				return nil, r.withoutQuery(c)
			}
			if err := c.screen(body); err != nil {
				return nil, err
			}
			return nil, exchangeWith(body)
		})
		return err
	}))
}

type humaContext = huma.Context

// exchange is a call as huma sees it.
type exchange struct {
	humaContext
	call   *call
	body   []byte // JSON, whatever the Content-Type said
	status int    // that huma means to respond with
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

func (x *exchange) Context() context.Context {
	return context.WithValue(x.call.ctx(), callKey{}, x.call)
}

func (x *exchange) Query(name string) string { return x.call.query.Get(name) }

func (x *exchange) Header(name string) string {
	if name == "Content-Type" || name == "Accept" {
		return jsonType[0]
	}
	return x.humaContext.Header(name)
}

func (x *exchange) BodyReader() io.Reader { return bytes.NewReader(x.body) }

func (x *exchange) SetReadDeadline(time.Time) error { return nil }

func (x *exchange) SetStatus(status int) { x.status = cmp.Or(x.status, status) }

func (x *exchange) BodyWriter() io.Writer { return x }

func (x *exchange) Write(data []byte) (int, error) { return len(data), x.call.write(data) }

// marshal is given a handler's output, or else huma's reasons for refusing the request.
func marshal(w io.Writer, value any) error {
	x := w.(*exchange)
	if refusal, ok := value.(*huma.ErrorModel); ok {
		x.call.err = x.call.api.schemas().explain(x.Operation(), refusal)
	} else {
		x.call.err = x.call.respond(x.status, value)
	}
	return nil
}

func (a *api) schemas() registry { return a.huma.OpenAPI().Components.Schemas.(registry) }
