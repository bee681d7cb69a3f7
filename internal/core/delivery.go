package core

import "time"

// State is where a delivery, one message's passage through one source, stands.
type State string

// The states of an unfinished delivery, then the ways in which one finishes.
const (
	Ready     State = "ready"
	Scheduled State = "scheduled"
	Leased    State = "leased"
	Dead      State = "dead"

	Acked     State = "acked"
	Expired   State = "expired"
	Filtered  State = "filtered"
	Forwarded State = "forwarded"
	Purged    State = "purged"
)

// AckMode says when a message that was handed out is finished.
type AckMode string

// The acknowledgement modes.
const (
	AckClient     AckMode = "client"
	AckAtMostOnce AckMode = "at_most_once"
	AckDupsOK     AckMode = "dups_ok"
)

// Nack is how a consumer hands messages back.
type Nack struct {
	DelayMillis *int64        // nil takes the source's backoff
	NoSooner    bool          // the wait is the longer of DelayMillis and the source's backoff
	SetAside    time.Duration `json:"-"` // with Release: it is ready again only after this long
	Reason      string
	DeadLetter  bool // dead at once
	Release     bool // unread: ready at once, and no delivery is counted
}

// Delivery is one source's part in a message's delivery history.
type Delivery struct {
	Source        Path   `json:"source" example:"queues/orders" doc:"The queue or subscription."`
	State         State  `json:"state" doc:"Where it stands there."`
	DeliveryCount int    `json:"delivery_count" doc:"How often it has been handed out there."`
	LastError     string `json:"last_error,omitempty" doc:"Why its last delivery failed."`
	Consumer      string `json:"consumer,omitempty" doc:"The label of the consumer that had it last."`

	AvailableAt      time.Time `json:"available_at,omitzero" doc:"When it is or was last due: the send, or the end of a delay or of the wait for a retry."`
	FirstDeliveredAt time.Time `json:"first_delivered_at,omitzero" doc:"When it was first handed out."`
	LastDeliveredAt  time.Time `json:"last_delivered_at,omitzero" doc:"When it was last handed out."`
	LeaseExpiresAt   time.Time `json:"lease_expires_at,omitzero" doc:"While it is leased, when that ends."`
	FinishedAt       time.Time `json:"finished_at,omitzero" doc:"When it was finished."`
	Copy             *Copy     `json:"copy,omitempty" doc:"If it was forwarded, what it went on as."`
}

// Copy is the message that a forwarded one went on as.
type Copy struct {
	ID          string `json:"id" example:"ID:000000000000002b" doc:"The copy's id."`
	Destination Path   `json:"destination" example:"queues/failed" doc:"Where it was sent."`
}

// Failure is a delivery that was nacked, or whose lease lapsed.
type Failure struct {
	Source        Path      `json:"source" example:"queues/orders" doc:"The queue or subscription."`
	FailedAt      time.Time `json:"failed_at" doc:"When it failed. The last is when a dead message died."`
	DeliveryCount int       `json:"delivery_count" example:"1" doc:"Which delivery it was."`
	Consumer      string    `json:"consumer,omitempty" doc:"The label of the consumer that had it."`
	Reason        string    `json:"reason" example:"the oven is cold" doc:"The nack's reason, or what else went wrong."`
}

// Unmatched is a subscription that has no delivery of its topic's message.
type Unmatched struct {
	Source   Path   `json:"source" example:"topics/prices/subscriptions/audit" doc:"The subscription."`
	Reason   string `json:"reason" enum:"selector,created_later,unknown" doc:"selector: its selector has stood since before the send, and does not match. unknown: neither that nor created_later is certain."`
	Selector string `json:"selector" example:"qty > 1" doc:"Its selector, as it is now."`
}

// Trail is what has become of a message.
type Trail struct {
	Deliveries []Delivery  `json:"deliveries" doc:"What became of it at each source that the caller may browse."`
	Failures   []Failure   `json:"failures" required:"false" doc:"Its last 100 failed deliveries, the oldest first."`
	Unmatched  []Unmatched `json:"unmatched" required:"false" doc:"Its topic's subscriptions that have no delivery of it, of those that the caller may browse."`
	CopyOf     string      `json:"copy_of,omitempty" doc:"If it was made by forwarding, a redrive or a move, the id of the message that it is a copy of."`
}

// Counts is the number of a source's unfinished deliveries in each state.
type Counts struct {
	Ready     int64 `json:"ready" doc:"Waiting for a consumer."`
	Scheduled int64 `json:"scheduled" doc:"Delayed, or waiting for a retry."`
	Leased    int64 `json:"leased" doc:"With a consumer."`
	Dead      int64 `json:"dead" doc:"Failed for good."`
}

// Backlog is the messages that consumers have yet to finish.
func (c Counts) Backlog() int64 { return c.Ready + c.Scheduled + c.Leased }

// Minute is what happened on a source in one minute.
type Minute struct {
	Start   time.Time `json:"start" doc:"The minute's beginning."`
	Arrived int64     `json:"arrived" doc:"Messages that came."`
	Acked   int64     `json:"acked" doc:"Messages that were acked."`
	Failed  int64     `json:"failed" doc:"Deliveries that were nacked or whose leases lapsed."`
	Backlog *int64    `json:"backlog,omitempty" doc:"Messages that were ready, scheduled or leased at the last count before its end. It is left out if the database was not yet keeping these."`
	Dead    *int64    `json:"dead,omitempty" doc:"Messages that were dead at that count."`
}
