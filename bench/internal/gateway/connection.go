package gateway

import (
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// Connection is one of /v1/connections, with a socket of its own for heartbeats.
type Connection struct {
	ID      string
	Timeout time.Duration
	socket  *Conn
}

// Connect opens a connection with the default timeout. Its socket lasts until ctx ends.
func (e Endpoint) Connect(ctx context.Context) (*Connection, error) {
	socket, err := e.Dial(ctx)
	if err != nil {
		return nil, err
	}
	answer, err := socket.Post("/v1/connections", []byte("{}"))
	if err != nil {
		return nil, err
	}
	var opened struct {
		ID            string
		TimeoutMillis int `json:"timeout_ms"`
	}
	if err := json.Unmarshal(answer, &opened); err != nil {
		return nil, err
	}
	return &Connection{opened.ID, time.Duration(opened.TimeoutMillis) * time.Millisecond, socket}, nil
}

// Beat sends one heartbeat, which fails if the connection has ended.
func (c *Connection) Beat() error {
	_, err := c.socket.Do(http.MethodPut, "/v1/connections/"+c.ID, jsonHeader, []byte("{}"))
	return err
}

// KeepAlive sends a heartbeat every third of the timeout, until stop is closed. The phase, from 0 to 1,
// says when in each third. It goes by the clock, so that connections opened together can be spread evenly.
func (c *Connection) KeepAlive(stop <-chan struct{}, phase float64) error {
	interval := c.Timeout / 3
	offset := time.Duration(phase * float64(interval))
	for {
		next := time.Now().Add(-offset).Truncate(interval).Add(interval + offset)
		select {
		case <-stop:
			return nil
		case <-time.After(time.Until(next)):
		}
		if err := c.Beat(); err != nil {
			return err
		}
	}
}

// Close ends the connection cleanly.
func (c *Connection) Close() error {
	_, err := c.socket.Do(http.MethodDelete, "/v1/connections/"+c.ID, nil, nil)
	return err
}
