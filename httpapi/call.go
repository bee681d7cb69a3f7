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

// call is one request and its response.
type call struct {
	api    *api
	w      http.ResponseWriter
	r      *http.Request
	route  *route
	path   core.Path  // what the URL names, if the route is under one
	query  url.Values // holds only the route's parameters
	caller auth.Caller
	share  share              // of the budget for bodies
	memory memory.Reservation // for the response
	status int                // 0 until the response has begun
	err    error              // what the handler, or huma, has failed with

	precondition core.Precondition // of a PUT that may create
}

func (c *call) ctx() context.Context { return c.r.Context() }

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
	json.Deterministic(true),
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

// respond writes value as JSON.
func (c *call) respond(status int, value any) error {
	return c.respondWith(status, func(b []byte) []byte { return appendJSON(b, value) })
}

// respondWith writes the JSON that build appends.
func (c *call) respondWith(status int, build func([]byte) []byte) error {
	b := newBuffer()
	defer b.free()
	b.bytes = append(build(b.bytes), '\n')
	return c.respondBytes(status, jsonType, b.bytes)
}

// respondInPieces is respondWith for JSON that holds messages, so that a large
// response is never in memory as a whole beside them. Such a response is built
// twice: once to learn its Content-Length, and once to write it.
func (c *call) respondInPieces(status int, build func([]byte, wire.Spill) []byte) (err error) {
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
		return c.respondBytes(status, jsonType, b.bytes)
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

func (c *call) respondBytes(status int, contentType []string, body []byte) error {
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

func (c *call) begin(status int) {
	c.status = status
	c.w.WriteHeader(status)
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
