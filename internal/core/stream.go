package core

import "time"

// HeartbeatEvery is how often a stream shows its client that it is still open.
const HeartbeatEvery = 15 * time.Second

// ErrDraining ends streams when the gateway shuts down.
var ErrDraining = Errorf(Unavailable, "the gateway is shutting down; try again")

// Sink is where a stream's events go. Only Flush need reach the client, and it
// reports any earlier failure too. Flush also releases the stream's memory reservation.
type Sink interface {
	// Ready comes first. Here and below, an empty id leaves the client's as it is.
	Ready(id string)
	Gap()
	// Message must not change m, which other listeners may share.
	Message(id string, m *Message)
	Problem(*Error)
	Heartbeat(id string)
	Flush() error
}
