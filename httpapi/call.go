package httpapi

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/memory"
	"github.com/postern/postern/internal/wire"
)

// call is one request and its answer.
type call struct {
	api    *api
	w      http.ResponseWriter
	r      *http.Request
	op     *operation
	path   core.Path  // what the URL names, if op has a kind
	query  url.Values // holds only op's parameters
	caller auth.Caller
	share  share              // of the budget for bodies
	memory memory.Reservation // for the response
	status int                // 0 until the answer has begun
}

func (c *call) ctx() context.Context { return c.r.Context() }

func (c *call) parseURL() (err error) {
	// Names are checked one by one, since %2F can hide a slash in any of them.
	switch c.op.kind {
	case core.Queue:
		c.path, err = c.appendName("queues/", "queue")
	case core.Topic, core.Subscription:
		c.path, err = c.appendName("topics/", "topic")
		if err == nil && c.op.kind == core.Subscription {
			c.path, err = c.appendName(c.path+"/subscriptions/", "subscription")
		}
	}
	if err != nil || c.r.URL.RawQuery == "" || c.op.anyQuery {
		return err
	}
	c.query, err = parseQuery(c.r.URL.RawQuery, c.op.query)
	return err
}

func (c *call) appendName(prefix core.Path, wildcard string) (core.Path, error) {
	name := c.r.PathValue(wildcard)
	return prefix + core.Path(name), core.CheckName(name)
}

const maxPooledBytes = 1 << 20

type buffer struct{ bytes []byte }

var buffers = sync.Pool{New: func() any { return &buffer{make([]byte, 0, 4<<10)} }}

func newBuffer() *buffer { return buffers.Get().(*buffer) }

func (b *buffer) free() {
	if cap(b.bytes) <= maxPooledBytes {
		b.bytes = b.bytes[:0]
		buffers.Put(b)
	}
}

var jsonType = []string{"application/json"}

var marshalOptions = json.JoinOptions(
	jsonv1.OmitEmptyWithLegacySemantics(true), // a setting that is "" or [] is shown
	jsontext.AllowInvalidUTF8(true),
	jsontext.AllowDuplicateNames(true), // as a body may have them
	json.WithMarshalers(json.MarshalToFunc(func(e *jsontext.Encoder, t time.Time) error {
		return e.WriteToken(jsontext.String(t.UTC().Format(time.RFC3339Nano)))
	})),
)

// appendJSON is for this package's own types, which always have a JSON form.
func appendJSON(b []byte, value any) []byte {
	text, err := json.Marshal(value, marshalOptions)
	if err != nil {
		panic(err)
	}
	return append(b, text...)
}

// answer writes value as JSON.
func (c *call) answer(status int, value any) error {
	return c.answerWith(status, func(b []byte) []byte { return appendJSON(b, value) })
}

// answerWith writes the JSON that build appends.
func (c *call) answerWith(status int, build func([]byte) []byte) error {
	b := newBuffer()
	defer b.free()
	b.bytes = append(build(b.bytes), '\n')
	return c.answerBytes(status, jsonType, b.bytes)
}

// answerInPieces is answerWith for JSON that holds messages, so that a large
// response is never in memory as a whole beside them. Such a response is built
// twice: once to learn its Content-Length, and once to write it.
func (c *call) answerInPieces(status int, build func([]byte, wire.Spill) []byte) (err error) {
	b := newBuffer()
	defer b.free()
	discarded := 0
	b.bytes = append(build(b.bytes, func(piece []byte) ([]byte, bool) {
		if len(piece) >= maxPooledBytes {
			discarded, piece = discarded+len(piece), piece[:0]
		}
		return piece, true
	}), '\n')
	if discarded == 0 {
		return c.answerBytes(status, jsonType, b.bytes)
	}
	c.beginWithLength(status, jsonType, discarded+len(b.bytes))
	b.bytes = make([]byte, 0, writePieceBytes+spillBytes)
	c.memory.Add(cap(b.bytes))
	b.bytes = append(build(b.bytes, func(piece []byte) ([]byte, bool) {
		if err == nil && len(piece) >= writePieceBytes {
			err, piece = c.write(piece), piece[:0]
		}
		return piece, err == nil
	}), '\n')
	if err != nil {
		return err
	}
	return c.write(b.bytes)
}

func (c *call) answerBytes(status int, contentType []string, body []byte) error {
	c.beginWithLength(status, contentType, len(body))
	c.memory.Add(len(body))
	return c.write(body)
}

func (c *call) beginWithLength(status int, contentType []string, length int) {
	header := c.w.Header()
	header["Content-Type"] = contentType
	header["Content-Length"] = []string{strconv.Itoa(length)}
	c.begin(status)
}

// reserve waits for the memory to load so many messages, whose bodies and properties come to bytes.
func (c *call) reserve(messages, bytes int) error {
	return c.memory.Reserve(c.ctx(), memory.Estimate(messages, bytes))
}

// answerEmpty answers 204 unless err is set.
func (c *call) answerEmpty(err error) error {
	if err == nil {
		c.begin(http.StatusNoContent)
	}
	return err
}

func (c *call) begin(status int) {
	c.status = status
	c.w.WriteHeader(status)
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
