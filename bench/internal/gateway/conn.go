package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"

	"github.com/postern/postern/bench/internal/proc"
)

// Endpoint is where a server listens, and the key that it asks for, if any.
type Endpoint struct {
	Address, Key string
	// HTTPS is set for a server with a certificate. Streams then share its HTTP/2 connections.
	HTTPS *http.Transport
}

// Conn is a persistent HTTP/1.1 connection for one goroutine. net/http's client
// would take as much of the shared processors as the gateway does.
type Conn struct {
	conn            net.Conn
	reader          *bufio.Reader
	common          string
	request, answer []byte
}

// Dial opens a connection that lasts until ctx ends.
func (e Endpoint) Dial(ctx context.Context) (*Conn, error) {
	conn, err := proc.Dial(ctx, e.Address)
	if err != nil {
		return nil, err
	}
	if e.HTTPS != nil {
		conn = tls.Client(conn, &tls.Config{RootCAs: e.HTTPS.TLSClientConfig.RootCAs, ServerName: "127.0.0.1"})
	}
	c := &Conn{conn: conn, reader: bufio.NewReader(conn), common: " HTTP/1.1\r\nHost: " + e.Address + "\r\n"}
	if e.Key != "" {
		c.common += "Authorization: Bearer " + e.Key + "\r\n"
	}
	return c, nil
}

// Call makes one JSON request on a connection of its own.
func (e Endpoint) Call(ctx context.Context, method, path, body string) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := e.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return c.Do(method, path, jsonHeader, []byte(body))
}

var (
	jsonHeader = []byte("Content-Type: application/json\r\n")
	textHeader = []byte("Content-Type: text/plain\r\n")
)

// StatusError is a response other than 2xx.
type StatusError struct {
	Request, Body string
	Status        int
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("%s: status %d: %s", e.Request, e.Status, e.Body)
}

// HasStatus reports whether err is a response with that status.
func HasStatus(err error, status int) bool {
	answer, ok := errors.AsType[*StatusError](err)
	return ok && answer.Status == status
}

// Post sends JSON. The response lasts until the next call.
func (c *Conn) Post(path string, body []byte) ([]byte, error) {
	return c.Do(http.MethodPost, path, jsonHeader, body)
}

// Do takes whole header lines, and returns a 2xx response's body, which lasts until the next call.
func (c *Conn) Do(method, path string, headers, body []byte) ([]byte, error) {
	if err := c.write(method, path, headers, body); err != nil {
		return nil, err
	}
	status, length, err := c.readHead()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	c.answer = slices.Grow(c.answer[:0], length)[:length]
	if _, err := io.ReadFull(c.reader, c.answer); err != nil {
		return nil, err
	}
	if status/100 != 2 {
		return nil, &StatusError{method + " " + path, string(bytes.TrimSpace(c.answer)), status}
	}
	return c.answer, nil
}

func (c *Conn) write(method, path string, headers, body []byte) error {
	b := append(append(append(c.request[:0], method...), ' '), path...)
	b = append(append(append(b, c.common...), headers...), "Content-Length: "...)
	b = strconv.AppendInt(b, int64(len(body)), 10)
	c.request = append(append(b, "\r\n\r\n"...), body...)
	_, err := c.conn.Write(c.request)
	return err
}

// readHead relies on the gateway giving a length with every body but a stream's.
func (c *Conn) readHead() (status, length int, err error) {
	for {
		line, err := c.reader.ReadSlice('\n')
		if err != nil {
			return 0, 0, err
		}
		line = bytes.TrimSpace(line)
		if len(line) == 0 {
			return status, length, nil
		}
		if rest, ok := bytes.CutPrefix(line, []byte("HTTP/1.1 ")); ok {
			status, err = strconv.Atoi(string(rest[:min(3, len(rest))]))
		} else if rest, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length, err = strconv.Atoi(string(rest))
		} else if bytes.HasPrefix(line, []byte("Transfer-Encoding:")) {
			err = fmt.Errorf("status %d came without a Content-Length", status)
		}
		if err != nil {
			return 0, 0, err
		}
	}
}

// Field finds the first string field of a name in compact JSON, given as
// `"name":"`, and returns its value and all that follows. It undoes no escapes.
func Field(text []byte, opening string) (value, rest []byte, found bool) {
	_, rest, found = bytes.Cut(text, []byte(opening))
	value, rest, _ = bytes.Cut(rest, []byte{'"'})
	return value, rest, found
}

// SendText sends one text message to a destination's URL path.
func (c *Conn) SendText(destination string, body []byte) error {
	_, err := c.Do(http.MethodPost, destination+"/messages", textHeader, body)
	return err
}
