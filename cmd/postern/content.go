package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/postern/postern/internal/core"
	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

// content is the flags that make a message's body and properties.
type content struct {
	BodyType string   `default:"text" enum:"text,bytes,object,map,stream" help:"text, bytes, or for JSON: object, map or stream."`
	Type     string   `help:"Your name for this kind of message."`
	Property []string `short:"p" sep:"none" placeholder:"NAME=VALUE" help:"A property. Numbers, true and false keep their types; write '\"1\"' for a string."`
}

// message returns a message without its body.
func (c *content) message() (postern.Message, error) {
	m := postern.Message{BodyType: api.BodyType(c.BodyType), Type: c.Type, Properties: map[string]any{}}
	for _, property := range c.Property {
		name, value, ok := strings.Cut(property, "=")
		if !ok {
			return m, fmt.Errorf("%q is not a property; write NAME=VALUE, such as region=eu", property)
		}
		m.Properties[name] = value
		if value != "null" && json.Valid([]byte(value)) {
			m.Properties[name] = json.RawMessage(value)
		}
	}
	return m, nil
}

var errBodyTooLarge = fmt.Errorf("a message's body can be at most %d MiB; split it", core.MaxBodyBytes>>20)

func (c *content) body(data string) (any, error) {
	switch {
	case len(data) > core.MaxBodyBytes:
		return nil, errBodyTooLarge
	case c.BodyType == "bytes":
		return []byte(data), nil
	case core.LooksLikeUTF16(data) && (c.BodyType != "text" || !utf8.ValidString(data)):
		return nil, errors.New("the text looks like UTF-16; save it as UTF-8, or send it as it is with --body-type bytes")
	case !utf8.ValidString(data):
		return nil, errors.New("the text is not UTF-8; save it as UTF-8, or send it as it is with --body-type bytes")
	case c.BodyType == "text":
		return data, nil
	}
	var value json.RawMessage
	if err := json.Unmarshal([]byte(strings.TrimPrefix(data, "\ufeff")), &value); err != nil {
		return nil, fmt.Errorf("the body is not JSON: %w; correct it, or leave out --body-type", err)
	}
	return value, nil
}

// wholeBody takes the argument, or else all of standard input.
func (c *content) wholeBody(ctx context.Context, argument *string) (any, error) {
	if argument != nil {
		return c.body(*argument)
	}
	data, err := io.ReadAll(io.LimitReader(standardInput(ctx), core.MaxBodyBytes+1))
	if err != nil {
		return nil, err
	}
	return c.body(string(data))
}

const inputChunk = 1 << 20

var errInterrupted = errors.New("interrupted")

func standardInput(ctx context.Context) io.Reader {
	if isTerminal(os.Stdin) {
		fmt.Fprintln(os.Stderr, "Reading from the terminal; end with Ctrl-D.")
	}
	return interruptible(ctx)
}

// interruptible is os.Stdin, until ctx ends.
func interruptible(ctx context.Context) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(errInterrupted) })
	go func() {
		_, err := io.CopyBuffer(w, struct{ io.Reader }{os.Stdin}, make([]byte, inputChunk))
		w.CloseWithError(err)
	}()
	return r
}
