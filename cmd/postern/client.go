package main

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/postern/postern/internal/core"
	postern "github.com/postern/postern/sdk/go"
)

// client is the flags of every subcommand that calls a gateway.
type client struct {
	URL      []string      `group:"Gateway" default:"http://127.0.0.1:7470" help:"The gateway, or several with commas between them."`
	Key      string        `group:"Gateway" help:"An API key or an OIDC token."`
	RetryFor time.Duration `group:"Gateway" default:"3s" help:"How long to keep trying when no gateway responds."`
	JSON     bool          `help:"Print one JSON object a line."`

	conn *postern.Connection
}

// AfterApply is called by kong.
func (c *client) AfterApply() (err error) {
	c.conn, err = postern.Connect(postern.Config{URLs: c.URL, Key: c.Key, RetryFor: max(c.RetryFor, 1), HTTPClient: &http.Client{Transport: &warningPrinter{}}})
	return err
}

// pathArgument is a queue, a topic or a subscription.
type pathArgument string

func (p *pathArgument) UnmarshalText(text []byte) error {
	// Paths get pasted from URLs.
	path, err := core.ParsePath(strings.TrimPrefix(strings.Trim(string(text), "/"), "v1/"))
	*p = pathArgument(path)
	return err
}

func (p pathArgument) isTopic() bool { return core.Path(p).Kind() == core.Topic }

// sourceArgument is a queue or a subscription.
type sourceArgument string

func (s *sourceArgument) UnmarshalText(text []byte) error {
	var path pathArgument
	if err := path.UnmarshalText(text); err != nil {
		return err
	}
	if path.isTopic() {
		return fmt.Errorf("%s is a topic, which holds no messages of its own; name a subscription, %[1]s/subscriptions/NAME", path)
	}
	*s = sourceArgument(path)
	return nil
}

// items yields a list's items as the gateway wrote them, page after page.
func (c *client) items(ctx context.Context, path string) iter.Seq2[json.RawMessage, error] {
	return func(yield func(json.RawMessage, error) bool) {
		for query := (url.Values{}); ; {
			var page struct {
				Items []json.RawMessage
				Next  string
			}
			if err := c.conn.Call(ctx, http.MethodGet, path, query, nil, &page); err != nil {
				yield(nil, err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if page.Next == "" {
				return
			}
			query.Set("after", page.Next)
		}
	}
}

// omitZero leaves a flag that was not given out of a request.
func omitZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
