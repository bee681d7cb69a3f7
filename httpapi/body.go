package httpapi

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

// formType is what curl -d sends, whatever the data is.
const formType = "application/x-www-form-urlencoded"

// mediaType returns the request's type and charset in lower case.
func (c *call) mediaType() (name, charset string) {
	header := c.r.Header.Get("Content-Type")
	if header == "" || header == jsonType[0] || header == formType {
		return header, ""
	}
	name, parameters, _ := mime.ParseMediaType(header) // gives the name even if a parameter is faulty
	if name == "" {
		return header, ""
	}
	return name, strings.ToLower(parameters["charset"])
}

func isJSON(mediaType string) bool {
	return mediaType == jsonType[0] || mediaType == "text/json" || strings.HasSuffix(mediaType, "+json")
}

// readBody returns the whole body, in a buffer that the caller frees.
func (c *call) readBody(limit int64) (*buffer, error) {
	if encoding := c.r.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return nil, core.Errorf(core.UnsupportedType, "the Content-Encoding %.40q is not read; send the body uncompressed", encoding)
	}
	size := c.r.ContentLength
	if size > limit {
		return nil, errTooLarge(limit)
	}
	b := newBuffer()
	var err error
	if size >= 0 {
		b.bytes = slices.Grow(b.bytes, int(size))[:size]
		_, err = io.ReadFull(c.r.Body, b.bytes)
	} else {
		grown := bytes.NewBuffer(b.bytes)
		_, err = grown.ReadFrom(http.MaxBytesReader(c.w, c.r.Body, limit))
		b.bytes = grown.Bytes()
	}
	if err == nil {
		return b, nil
	}
	b.free()
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, errTooLarge(limit)
	}
	return nil, &core.Error{Code: core.Malformed, Detail: "the body broke off before its end; nothing was done, so send it again", Cause: err}
}

func errTooLarge(limit int64) error {
	return core.Errorf(core.TooLarge, "the body is over this route's limit of %d MiB; split the call, or store the data elsewhere and send a reference", limit>>20)
}

var emptyObject = []byte("{}")

// readJSON has parse read the request's JSON, which it must not keep. An empty
// body stands for {}.
func readJSON[T any](c *call, parse func([]byte) (T, error)) (value T, err error) {
	if name, _ := c.mediaType(); name != "" && name != formType && !isJSON(name) && c.r.ContentLength != 0 {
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
