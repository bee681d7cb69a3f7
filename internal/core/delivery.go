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
}

// Counts is the number of a source's unfinished deliveries in each state.
type Counts struct {
	Ready     int64 `json:"ready" doc:"Waiting for a consumer."`
	Scheduled int64 `json:"scheduled" doc:"Delayed, or waiting for a retry."`
	Leased    int64 `json:"leased" doc:"With a consumer."`
	Dead      int64 `json:"dead" doc:"Failed for good."`
}

// Minute is what happened on a source in one minute.
type Minute struct {
	Start   time.Time `json:"start" doc:"The minute's beginning."`
	Arrived int64     `json:"arrived" doc:"Messages that came."`
	Acked   int64     `json:"acked" doc:"Messages that were acked."`
	Failed  int64     `json:"failed" doc:"Deliveries that were nacked or whose leases lapsed."`
}
