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
	DelayMillis *int64 // nil takes the source's backoff
	Reason      string
	DeadLetter  bool // dead at once
	Release     bool // unread: ready at once, and no delivery is counted
}

// Delivery is one source's part in a message's trail.
type Delivery struct {
	Source        Path   `json:"source"`
	State         State  `json:"state" enum:"ready,scheduled,leased,dead,acked,expired,filtered,forwarded,purged"`
	DeliveryCount int    `json:"delivery_count"`
	LastError     string `json:"last_error,omitempty"`
}

// Counts is the number of a source's unfinished deliveries in each state.
type Counts struct {
	Ready     int64 `json:"ready"`
	Scheduled int64 `json:"scheduled"`
	Leased    int64 `json:"leased"`
	Dead      int64 `json:"dead"`
}

// Minute is what happened on a source in one minute.
type Minute struct {
	Start   time.Time `json:"start"`
	Arrived int64     `json:"arrived"`
	Acked   int64     `json:"acked"`
	Failed  int64     `json:"failed"`
}
