package httpapi

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

// readBody returns the whole body, in a buffer that the caller frees. limit holds for what was sent, and for what it expands to.
func (c *call) readBody(limit int64) (*buffer, error) {
	if c.r.ContentLength > limit {
		return nil, errTooLarge(limit)
	}
	body, size := io.Reader(c.r.Body), int(c.r.ContentLength)
	switch encoding := strings.ToLower(strings.Join(c.r.Header.Values("Content-Encoding"), ", ")); {
	case encoding == "" || encoding == "identity" || size == 0:
	case encoding == "gzip" || encoding == "x-gzip":
		expanded, err := gzip.NewReader(http.MaxBytesReader(nil, c.r.Body, limit))
		if errors.Is(err, io.ErrUnexpectedEOF) {
			err = gzip.ErrHeader // the body is shorter than a header
		}
		if err != nil {
			return nil, c.explainRead(err, limit)
		}
		body, size = expanded, -1
	default:
		return nil, core.Errorf(core.UnsupportedType, "the Content-Encoding %.40q is not read; send the body with gzip, or uncompressed", encoding)
	}
	b := newBuffer()
	if err := c.fill(b, body, size, limit); err != nil {
		b.free()
		return nil, err
	}
	return b, nil
}

// fill reads the body in pieces, each with a deadline of its own, into room
// that grows only as it is used. size is negative if it is not known.
func (c *call) fill(b *buffer, body io.Reader, size int, limit int64) error {
	room := 0
	if size < 0 {
		size = int(limit) + 1
	}
	for read := 0; read < size; read = len(b.bytes) {
		if read == room {
			room = min(max(4*room, freeBytes), size)
			if err := c.charge(room); err != nil {
				return err
			}
			b.bytes = slices.Grow(b.bytes, room-read)
		}
		if read > 0 && read%freeBytes == 0 {
			_ = http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(c.api.ReadTimeout)) // on a broken connection, the read fails too
		}
		n, err := body.Read(b.bytes[read:min(room, read-read%freeBytes+freeBytes)])
		b.bytes = b.bytes[:read+n]
		switch {
		case int64(read+n) > limit:
			return errTooLarge(limit)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return c.explainRead(err, limit)
		}
	}
	return nil
}

func (c *call) explainRead(err error, limit int64) error {
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	_, corrupt := errors.AsType[flate.CorruptInputError](err)
	switch {
	case tooLarge:
		return errTooLarge(limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return core.Errorf(core.Malformed, "the body came too slowly, under %d KiB in %v; nothing was done, so send it again", freeBytes>>10, c.api.ReadTimeout)
	case corrupt || errors.Is(err, gzip.ErrHeader) || errors.Is(err, gzip.ErrChecksum):
		return core.Errorf(core.Malformed, "the Content-Encoding is gzip, and the body is not, or is damaged; with curl, send it by --data-binary")
	}
	return &core.Error{Code: core.Malformed, Detail: "the body broke off before its end; nothing was done, so send it again", Cause: err}
}

// charge holds room for a body until the call ends, since its messages last as long.
func (c *call) charge(room int) error {
	if room <= freeBytes {
		return nil
	}
	patience := c.api.ReadTimeout
	if c.r.ProtoMajor > 1 {
		patience = 0 // unread, it would fill the window that its connection's other requests need
	}
	return c.api.budget.grow(c.ctx(), &c.share, int64(room-freeBytes), patience)
}

func errTooLarge(limit int64) error {
	return core.Errorf(core.TooLarge, "the body is over this route's limit of %d MiB; split the call, or store the data elsewhere and send a reference", limit>>20)
}

var emptyObject = []byte("{}")

// readJSON has parse read the request's JSON, which it must not keep. An empty
// body stands for {}.
func readJSON[T any](c *call, parse func([]byte) (T, error)) (value T, err error) {
	if name, _ := wire.MediaType(c.r.Header.Get("Content-Type")); name != "" && name != wire.FormType && !wire.IsJSON(name) && c.r.ContentLength != 0 {
		return value, core.Errorf(core.UnsupportedType, "this route reads JSON, not %.100q; send Content-Type: application/json", name)
	}
	b, err := c.readBody(core.MaxRequestBytes)
	if err != nil {
		return value, err
	}
	defer b.free()
	data := wire.TrimBOM(b.bytes)
	if len(bytes.TrimSpace(data)) == 0 {
		data = emptyObject
	}
	return parse(data)
}
