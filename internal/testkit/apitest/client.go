package apitest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/postern/postern/internal/core"
)

// Client calls one gateway, in this process or not.
//
// A path without a leading slash is under /v1/. A body is nil, a string or
// []byte to send as it is, an io.Reader, or a value to send as JSON. Headers are
// pairs of a name and a value; an empty value removes the header. Methods that
// take a testing.TB fail it, so other goroutines call Try.
type Client struct {
	URL  string
	HTTP *http.Client
	// Header goes with every request.
	Header http.Header
	// Inspect, if set, sees every response that Do gets.
	Inspect func(testing.TB, *Response)
}

// NewClient returns a client of the gateway at url.
func NewClient(t testing.TB, url string) *Client {
	c := &Client{URL: url, HTTP: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}, Header: http.Header{}}
	t.Cleanup(c.HTTP.CloseIdleConnections)
	return c
}

// Response is a whole response.
type Response struct {
	Request *http.Request
	Status  int
	Header  http.Header
	Body    []byte
}

func (c *Client) send(ctx context.Context, method, path string, body any, headers []string) (*http.Response, error) {
	var reader io.Reader
	switch body := body.(type) {
	case nil:
	case string:
		reader = strings.NewReader(body)
	case []byte:
		reader = bytes.NewReader(body)
	case io.Reader:
		reader = body
	default:
		text, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		reader = bytes.NewReader(text)
	}
	if !strings.HasPrefix(path, "/") {
		path = "/v1/" + path
	}
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, reader)
	if err != nil {
		return nil, err
	}
	request.Header = c.Header.Clone()
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	for ; len(headers) > 0; headers = headers[2:] {
		if request.Header.Del(headers[0]); headers[1] != "" {
			request.Header.Set(headers[0], headers[1])
		}
	}
	return c.HTTP.Do(request)
}

// Try makes a request, and fails only if no whole response comes.
func (c *Client) Try(ctx context.Context, method, path string, body any, headers ...string) (*Response, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience+core.MaxWait)
	defer cancel()
	response, err := c.send(ctx, method, path, body, headers)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return &Response{Request: response.Request, Status: response.StatusCode, Header: response.Header, Body: text}, err
}

// Do makes a request, and takes any status.
func (c *Client) Do(t testing.TB, method, path string, body any, headers ...string) *Response {
	t.Helper()
	response, err := c.Try(context.Background(), method, path, body, headers...)
	if err != nil {
		t.Fatal(err)
	}
	if c.Inspect != nil {
		c.Inspect(t, response)
	}
	return response
}

// Get is a GET that must succeed.
func (c *Client) Get(t testing.TB, path string, headers ...string) *Response {
	t.Helper()
	return c.Do(t, http.MethodGet, path, nil, headers...).OK(t)
}

// Post is a POST that must succeed.
func (c *Client) Post(t testing.TB, path string, body any, headers ...string) *Response {
	t.Helper()
	return c.Do(t, http.MethodPost, path, body, headers...).OK(t)
}

// Put is a PUT that must succeed.
func (c *Client) Put(t testing.TB, path string, body any, headers ...string) *Response {
	t.Helper()
	return c.Do(t, http.MethodPut, path, body, headers...).OK(t)
}

// Delete is a DELETE that must succeed.
func (c *Client) Delete(t testing.TB, path string) {
	t.Helper()
	c.Do(t, http.MethodDelete, path, nil).OK(t)
}

// OK fails the test unless the status is 2xx.
func (r *Response) OK(t testing.TB) *Response {
	t.Helper()
	if r.Status/100 != 2 {
		t.Fatalf("%s: want success", r)
	}
	return r
}

// Want fails the test unless the response has this status.
func (r *Response) Want(t testing.TB, status int) *Response {
	t.Helper()
	if r.Status != status {
		t.Fatalf("%s: want %d", r, status)
	}
	return r
}

// Problem fails the test unless the response is a problem document with this
// status and code, whose detail holds each of the words.
func (r *Response) Problem(t testing.TB, status int, code core.Code, words ...string) Problem {
	t.Helper()
	p := Decode[Problem](t, r.Want(t, status).Body)
	if p.Code != code || p.Status != status || r.Header.Get("Content-Type") != "application/problem+json" {
		t.Fatalf("%s: want a problem document with the code %s", r, code)
	}
	for _, word := range words {
		if !strings.Contains(p.Detail, word) {
			t.Fatalf("%s: want %q in the detail", r, word)
		}
	}
	return p
}

func (r *Response) String() string {
	url := r.Request.URL.RequestURI()
	return r.Request.Method + " " + url[:min(len(url), 300)] + " responded with " + http.StatusText(r.Status) + " " + string(r.Body[:min(len(r.Body), 2000)])
}

// Decode reads JSON. Numbers inside an any stay json.Number.
func Decode[T any](t testing.TB, text []byte) (value T) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%v in %.2000s", err, text)
	}
	return value
}
