package core

import (
	"crypto/rand"
	"encoding/binary"
	"strconv"
	"time"
)

// The defaults for a connection's timeout, and for how many a database may have.
const (
	DefaultConnectionTimeout = 10 * time.Second
	DefaultMaxConnections    = 100_000
)

// ConnectionID identifies a connection. 0 is none.
type ConnectionID int64

// leastConnectionID keeps ids clear of the small numbers that stand for other things in wake-ups.
const leastConnectionID = 1 << 62

// NewConnectionID returns a random id, so that a restored database gives none out again.
func NewConnectionID() ConnectionID {
	var random [8]byte
	_, _ = rand.Read(random[:]) // never fails
	return ConnectionID(binary.BigEndian.Uint64(random[:])>>2 | leastConnectionID)
}

// Valid reports whether NewConnectionID could have returned id.
func (id ConnectionID) Valid() bool { return id >= leastConnectionID }

func (id ConnectionID) String() string {
	if id == 0 {
		return ""
	}
	return strconv.FormatInt(int64(id), 16)
}

// ParseConnectionID reverses String.
func ParseConnectionID(text string) (ConnectionID, error) {
	n, _ := strconv.ParseInt(text, 16, 64)
	if id := ConnectionID(n); text == "" || (id.Valid() && id.String() == text) {
		return id, nil
	}
	return 0, Errorf(ConnectionLost, "there is no connection %.40q; use the id that POST /v1/connections returns", text)
}

// Lost is the error for a connection that has ended.
func (id ConnectionID) Lost() error {
	return Errorf(ConnectionLost, "the connection %s has been closed or has timed out, and its leases are over; open another with POST /v1/connections", id)
}

// CheckCaller refuses anyone but the connection's maker, who is nil if it has ended.
func (id ConnectionID) CheckCaller(maker *string, caller string) error {
	switch {
	case maker == nil:
		return id.Lost()
	case *maker != caller:
		return Errorf(Forbidden, "the connection %s is another caller's; use the key or token that opened it, or open your own", id)
	}
	return nil
}

// Connection is a row that a client keeps alive.
type Connection struct {
	ID            string    `json:"id" example:"5f0c6a52d34e7f8a" doc:"Pass it as connection."`
	ExpiresAt     time.Time `json:"expires_at" doc:"When it ends, unless there is a heartbeat before."`
	TimeoutMillis int64     `json:"timeout_ms" example:"10000" doc:"How long each heartbeat keeps it."`
	ClientID      string    `json:"client_id,omitempty" doc:"A name that no other connection has."`
	Label         string    `json:"label,omitempty" doc:"As it was given."`
	Caller        string    `json:"caller,omitempty" doc:"The name of the caller that opened it."`
	CreatedAt     time.Time `json:"created_at" doc:"When it was opened."`
}

// ConsumerKind is how a consumer gets its messages.
type ConsumerKind string

// The kinds of consumer.
const (
	ByReceive ConsumerKind = "receive"
	ByStream  ConsumerKind = "stream"
	ByPush    ConsumerKind = "push"
)

// Consumer is one entry in the list of a source's consumers.
type Consumer struct {
	Label      string       `json:"consumer" example:"billing" doc:"Its label, which is its caller's name unless it gave another."`
	Caller     string       `json:"caller" example:"billing" doc:"The name of its key or token. Empty on a gateway without keys."`
	Connection string       `json:"connection,omitempty" doc:"The id of its connection, if it has one."`
	Kind       ConsumerKind `json:"kind" doc:"How it gets its messages."`
	Leased     int64        `json:"leased" doc:"How many messages it holds."`
	LastSeenAt time.Time    `json:"last_seen_at" doc:"When it last waited, took a message or sent a heartbeat."`
	Attached   bool         `json:"attached,omitempty" doc:"Its connection is attached to the source."`
	Standby    bool         `json:"standby,omitempty" doc:"The source is exclusive, and does not serve this connection now."`
}

// Attachment is a connection's declared use of a source.
type Attachment struct {
	Connection ConnectionID // 0 for no attachment
	Caller     string
	Label      string
	Sole       bool // it keeps all others out
}

// WithConnection is part of a request that creates or changes a path.
type WithConnection struct {
	Connection string `json:"connection,omitempty" doc:"The id of a connection. A PUT attaches it to the source. A temporary destination that a POST makes belongs to it."`
}

// WithSole is part of a request that attaches.
type WithSole struct {
	Sole bool `json:"sole,omitempty" doc:"Refuse with in_use if the source has another consumer, and keep all others out while the attachment lasts."`
}

// Terms say which connections may consume from a source.
type Terms struct {
	Exclusive bool
	Sole      ConnectionID // that has a sole attachment
	Owner     ConnectionID // of a temporary destination
}

// Admit refuses a consumer of the source at p, whose connection may be 0.
func (t Terms) Admit(p Path, connection ConnectionID) error {
	switch {
	case t.Owner != 0 && t.Owner != connection:
		return Errorf(Forbidden, "%s belongs to a connection, and only calls that name it as connection may consume; others can only send", p.Destination())
	case t.Sole != 0 && t.Sole != connection:
		return Errorf(InUse, "%s has a sole consumer, on another connection; try again once that has detached", p)
	case t.Exclusive && connection == 0:
		return Errorf(Invalid, "%s is exclusive, so its consumers need a connection; open one with POST /v1/connections, and pass its id as connection", p)
	}
	return nil
}
