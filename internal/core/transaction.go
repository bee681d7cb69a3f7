package core

import (
	"slices"
	"time"
)

// Transaction is acks and sends that commit together or not at all. A plain
// send is a Transaction with one Send and no acks.
type Transaction struct {
	Acks        []Receipt
	Sends       []Send
	Idempotency *Idempotency
}

// Size returns the number of messages, and the bytes of their bodies.
func (t *Transaction) Size() (messages, bytes int) {
	for _, send := range t.Sends {
		messages += len(send.Messages)
		for _, m := range send.Messages {
			bytes += len(m.Body)
		}
	}
	return messages, bytes
}

// Conditional reports whether the transaction has receipts that must be current, dedup_ids
// that must be new, or several destinations that must all exist.
func (t *Transaction) Conditional() bool {
	return len(t.Acks) > 0 || len(t.Sends) != 1 || slices.ContainsFunc(t.Sends[0].Messages, t.Deduplicates)
}

// Deduplicates reports whether m has a dedup_id that must be new to its destination.
func (t *Transaction) Deduplicates(m *Message) bool {
	return m.DedupID != "" && (t.Idempotency == nil || t.Idempotency.DedupWindow == 0)
}

// Durable reports whether the transaction must survive a crash of the database. Only a
// send of non-persistent messages, with no condition and no key, need not.
func (t *Transaction) Durable() bool {
	return t.Conditional() || t.Idempotency != nil || slices.ContainsFunc(t.Sends[0].Messages, func(m *Message) bool { return !m.NonPersistent })
}

// Send is checked messages for one destination.
type Send struct {
	Destination Path
	Messages    []*Message
}

// Idempotency makes a repeated request return its first response.
type Idempotency struct {
	Key         string // the Idempotency-Key header
	Scope       string // whose key it is: the caller and the request's path
	Fingerprint int64  // a hash of the request, the same on every gateway

	// DedupWindow is set where Key is the dedup_id of the only message. That is then new or not within
	// Scope alone, it is remembered for at least this long, and a repeat is marked as a duplicate.
	DedupWindow time.Duration
}

// Sent is what became of one message of a send.
type Sent struct {
	ID           MessageID
	Timestamp    time.Time
	Duplicate    bool // its dedup_id was seen before; ID and Timestamp are the first's
	Dropped      bool // its temporary destination has gone
	ExpiresFirst bool // it will expire before its delay is over
}

// ExpiresFirstWarning is what a sender is told of Sent.ExpiresFirst.
const ExpiresFirstWarning = "a message will expire before it is due, and so never be delivered; " +
	"ttl_ms, or the destination's default_ttl_ms, counts from the send and must be longer than the delay, and expires_at must be later"
