package core

import "time"

// Transaction is acks and sends that commit together or not at all. A plain
// send is a Transaction with one Send and no acks.
type Transaction struct {
	Acks        []Receipt
	Sends       []Send
	Idempotency *Idempotency
}

// Send is checked messages for one destination.
type Send struct {
	Destination Path
	Messages    []*Message
}

// Idempotency makes a repeated request return its first answer.
type Idempotency struct {
	Key         string // the Idempotency-Key header
	Scope       string // whose key it is: the caller and the request's path
	Fingerprint int64  // a hash of the request, the same on every gateway
}

// Sent is what became of one message of a send.
type Sent struct {
	ID        MessageID
	Timestamp time.Time
	Duplicate bool // its dedup_id was seen before; ID and Timestamp are the first's
	Dropped   bool // its temporary destination has gone
}
