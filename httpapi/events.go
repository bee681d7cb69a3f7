package httpapi

import (
	"net/http"
	"strconv"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

const (
	retryMillis      = 1000 // before reconnecting after a failure
	nextWindowMillis = 50   // before the reconnect that acks a dups_ok window
	spillBytes       = 64 << 10
)

// eventWriter is the core.Sink that frames Server-Sent Events. Every data
// line is JSON on one line, so nothing in a message can forge an event.
type eventWriter struct {
	call    *call
	typed   bool
	pending *buffer // nil between flushes, so that an idle stream holds no memory
	err     error
}

// notice is the data of the events that carry no message or problem.
type notice struct {
	Detail string `json:"detail,omitempty" doc:"What happened, for people."`
}

func (e *eventWriter) Ready(id string) {
	e.retry(retryMillis) // EventSource remembers the last one, which may have been a window's
	e.named("ready", id, notice{})
}

func (e *eventWriter) Gap() {
	e.named("gap", "", notice{"messages since the last event id may have been missed; reload whatever was built from them"})
}

func (e *eventWriter) Problem(err *core.Error) { e.named("problem", "", problemOf(err)) }

// Message writes a large body in pieces, so that its listeners do not each hold a copy.
func (e *eventWriter) Message(id string, m *core.Message) {
	b := e.buffer()
	b.bytes = append(appendEventID(b.bytes, id), "data: "...)
	b.bytes, _ = e.spill(append(wire.AppendMessageInPieces(b.bytes, m, e.typed, e.spill), "\n\n"...))
}

func (e *eventWriter) Heartbeat(id string) {
	b := e.buffer()
	b.bytes = append(appendEventID(append(b.bytes, ": heartbeat\n"...), id), '\n')
}

func (e *eventWriter) Flush() error {
	if e.pending != nil {
		e.write(e.pending.bytes)
		e.pending.free()
		e.pending = nil
	}
	if e.err == nil && e.call.status != 0 {
		e.err = e.call.flush()
	}
	e.call.memory.Release()
	// HTTP/2 would end the stream at the deadline, with no write under way.
	e.call.setWriteDeadline(time.Time{})
	return e.err
}

// named always writes a data line, without which EventSource drops the event.
func (e *eventWriter) named(name, id string, data any) {
	b := e.buffer()
	b.bytes = append(append(append(b.bytes, "event: "...), name...), '\n')
	b.bytes = append(appendEventID(b.bytes, id), "data: "...)
	b.bytes = append(appendJSON(b.bytes, data), "\n\n"...)
}

func (e *eventWriter) retry(millis int64) {
	b := e.buffer()
	b.bytes = append(strconv.AppendInt(append(b.bytes, "retry: "...), millis, 10), "\n\n"...)
}

func appendEventID(b []byte, id string) []byte {
	if id == "" {
		return b
	}
	return append(append(append(b, "id: "...), id...), '\n')
}

func (e *eventWriter) buffer() *buffer {
	if e.pending == nil {
		e.open()
		e.pending = newBuffer()
	}
	return e.pending
}

func (e *eventWriter) open() {
	if e.call.status != 0 {
		return
	}
	header := e.call.w.Header()
	header.Set("Content-Type", "text/event-stream")
	header.Set("Cache-Control", "no-store, no-transform")
	header.Set("X-Accel-Buffering", "no")
	e.call.begin(http.StatusOK)
}

// spill writes b if it has grown large, and returns what is left of it.
func (e *eventWriter) spill(b []byte) (left []byte, ok bool) {
	if len(b) >= spillBytes {
		e.write(b)
		b = b[:0]
	}
	return b, e.err == nil
}

func (e *eventWriter) write(b []byte) {
	if e.err == nil {
		e.err = e.call.write(b)
	}
}
