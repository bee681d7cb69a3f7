package gateway

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
)

// Stream reads Server-Sent Events whose data is one line.
type Stream struct{ lines *bufio.Scanner }

// Stream opens path, and returns after its ready event. It lasts until ctx ends.
func (e Endpoint) Stream(ctx context.Context, path string) (*Stream, error) {
	response, err := e.get(ctx, path) //nolint:bodyclose // it ends with ctx
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(response.Body)
		return nil, &StatusError{"GET " + path, string(body), response.StatusCode}
	}
	s := &Stream{bufio.NewScanner(response.Body)}
	s.lines.Buffer(nil, 1<<20)
	name, data, err := s.event()
	if err == nil && name != "ready" {
		err = fmt.Errorf("%s began with %q: %s", path, name, data)
	}
	return s, err
}

func (e Endpoint) get(ctx context.Context, path string) (*http.Response, error) {
	if e.HTTPS != nil {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+e.Address+path, nil)
		if err != nil {
			return nil, err
		}
		return e.HTTPS.RoundTrip(request)
	}
	c, err := e.Dial(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.write(http.MethodGet, path, nil, nil); err != nil {
		return nil, err
	}
	return http.ReadResponse(c.reader, nil)
}

// Next returns a message, which lasts until the next call. Any other event is an error.
func (s *Stream) Next() ([]byte, error) {
	name, data, err := s.event()
	if err == nil && name != "" {
		err = fmt.Errorf("the stream sent %q: %s", name, data)
	}
	return data, err
}

func (s *Stream) event() (name string, data []byte, err error) {
	for s.lines.Scan() {
		if rest, ok := bytes.CutPrefix(s.lines.Bytes(), []byte("data: ")); ok {
			return name, rest, nil
		}
		if rest, ok := bytes.CutPrefix(s.lines.Bytes(), []byte("event: ")); ok {
			name = string(rest)
		}
	}
	return "", nil, cmp.Or(s.lines.Err(), io.ErrUnexpectedEOF)
}
