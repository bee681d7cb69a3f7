package apitest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Event is a Server-Sent Event.
type Event struct {
	Name string // empty for a message
	ID   string // its own id line, if it has one
	Data []byte
}

// Stream reads events as EventSource does, but never reconnects. It reads only
// when asked, so a test that stops calling it is a slow client.
type Stream struct {
	Header http.Header
	// LastID is what EventSource would send as Last-Event-ID.
	LastID string
	// RetryMillis is the latest retry field.
	RetryMillis int

	lines  *bufio.Reader
	cancel context.CancelFunc
}

var errSilent = errors.New("the stream was silent for " + Patience.String())

// Open starts a stream at a path such as "queues/q/stream?prefetch=5", which
// must respond with 200. It is closed when the test ends.
func (c *Client) Open(t testing.TB, path string, headers ...string) *Stream {
	t.Helper()
	s, err := c.TryOpen(context.Background(), path, headers...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// ErrNoStream is TryOpen's error for any status but 200.
var ErrNoStream = errors.New("no stream")

// TryOpen is Open for other goroutines. The stream ends with ctx or Close.
func (c *Client) TryOpen(ctx context.Context, path string, headers ...string) (*Stream, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(Patience, cancel).Stop()
	response, err := c.send(ctx, http.MethodGet, path, nil, headers) //nolint:bodyclose // cancel closes it
	if err == nil && response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(response.Body)
		err = fmt.Errorf("%w: GET %s responded with %s %s", ErrNoStream, path, response.Status, body)
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return &Stream{Header: response.Header, lines: bufio.NewReader(response.Body), cancel: cancel}, nil
}

// Stream is Open, and then reads the ready event.
func (c *Client) Stream(t testing.TB, path string, headers ...string) *Stream {
	t.Helper()
	s := c.Open(t, path, headers...)
	s.Expect(t, "ready")
	return s
}

// Close hangs up.
func (s *Stream) Close() { s.cancel() }

// Read returns the next event, or io.EOF once the gateway has ended the stream.
// It gives up after Patience.
func (s *Stream) Read() (Event, error) {
	timer := time.AfterFunc(Patience, s.cancel)
	event, err := s.read()
	if !timer.Stop() {
		err = errSilent
	}
	return event, err
}

func (s *Stream) read() (event Event, err error) {
	for {
		line, err := s.lines.ReadString('\n')
		if err != nil {
			return Event{}, err
		}
		if strings.Contains(line, "\r") {
			return Event{}, errors.New("the stream holds a carriage return, which EventSource takes for a line's end")
		}
		field, value, _ := strings.Cut(line[:len(line)-1], ":")
		value = strings.TrimPrefix(value, " ")
		switch {
		case line == "\n":
			if event.ID != "" {
				s.LastID = event.ID
			}
			if event.Data != nil {
				event.Data = event.Data[:len(event.Data)-1]
				return event, nil
			}
			event = Event{}
		case field == "event":
			event.Name = value
		case field == "id":
			event.ID = value
		case field == "data":
			event.Data = append(append(event.Data, value...), '\n')
		case field == "retry":
			s.RetryMillis, _ = strconv.Atoi(value)
		}
	}
}

// Next returns the next event of any name.
func (s *Stream) Next(t testing.TB) Event {
	t.Helper()
	event, err := s.Read()
	if err != nil {
		t.Fatalf("want an event: %v", err)
	}
	return event
}

// Expect returns the next event, which must have this name.
func (s *Stream) Expect(t testing.TB, name string) Event {
	t.Helper()
	event := s.Next(t)
	if event.Name != name {
		t.Fatalf("got the event %q %.2000s, want %q", event.Name, event.Data, name)
	}
	return event
}

// Message returns the next event, which must be a message.
func (s *Stream) Message(t testing.TB) Message {
	t.Helper()
	return Decode[Message](t, s.Expect(t, "").Data)
}

// Messages returns the next n events, which must be messages.
func (s *Stream) Messages(t testing.TB, n int) []Message {
	t.Helper()
	messages := make([]Message, n)
	for i := range messages {
		messages[i] = s.Message(t)
	}
	return messages
}

// End fails the test unless the gateway ends the stream before any other event.
func (s *Stream) End(t testing.TB) {
	t.Helper()
	if event, err := s.Read(); !errors.Is(err, io.EOF) {
		t.Fatalf("got the event %q %.2000s and the error %v, want the stream's end", event.Name, event.Data, err)
	}
}
