package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/postern/postern/internal/core"
	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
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

// nameArgument is the name of a plugin or a schedule.
type nameArgument string

func (n *nameArgument) UnmarshalText(text []byte) error {
	*n = nameArgument(text)
	return core.CheckName(string(text))
}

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
func (c *client) items(ctx context.Context, path string, filters url.Values) iter.Seq2[json.RawMessage, error] {
	return func(yield func(json.RawMessage, error) bool) {
		query := url.Values{}
		for maps.Copy(query, filters); ; {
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

// eachItem prints a list as a table, up to the table's limit.
func eachItem[T any](ctx context.Context, c *client, t *table, path string, filters url.Values, cells func(T) []any) error {
	printed := 0
	for item, err := range c.items(ctx, path, filters) {
		var value T
		if err == nil {
			err = json.Unmarshal(item, &value)
		}
		if err == nil {
			err = t.row(item, cells(value)...)
		}
		if err != nil {
			return err
		} else if printed++; printed == t.limit {
			break
		}
	}
	return t.flush()
}

// open is for a route whose request or response is not JSON. The caller closes the response's body.
func (c *client) open(ctx context.Context, method, path string, query url.Values, body []byte) (io.ReadCloser, error) {
	target := url.URL{Path: "/v1/" + path, RawQuery: query.Encode()}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := c.conn.API().ClientInterface.(*api.Client).Client.Do(request)
	if err != nil {
		return nil, err
	} else if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer response.Body.Close()
	problem := api.Problem{Code: api.CodeInternal, Detail: "the response was " + response.Status}
	_ = json.NewDecoder(response.Body).Decode(&problem) // a proxy's page leaves the above
	return nil, &postern.Error{Problem: problem}
}

// omitZero leaves a flag that was not given out of a request.
func omitZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
