package faults

import (
	"slices"
	"time"
)

const (
	leaseTime     = 2 * time.Second
	maxDeliveries = 6

	plain   = "queues/plain"
	grouped = "queues/grouped"
	capped  = "queues/capped"
	once    = "queues/once"
	jobs    = "queues/jobs"
	orders  = "queues/orders"
	results = "queues/results"
	bulk    = "queues/bulk"
	pushed  = "queues/pushed"
	staged  = "queues/staged"
	moved   = "queues/moved"
	lone    = "queues/lone"
	shared  = "queues/shared"
	sorted  = "queues/sorted"
	ledger  = "queues/ledger"
	steps   = "queues/steps"
	merged  = "queues/merged"
	events  = "topics/events"
)

var (
	// A source comes before those that its consumers send to, so that a drain sees all that is left.
	sources = []*source{
		{path: jobs, destination: jobs, ackMode: "client", transacted: true},
		{path: orders, destination: orders, ackMode: "client", transacted: true, roams: true},
		{path: results, destination: results, ackMode: "client"},
		{path: plain, destination: plain, ackMode: "client", rivals: 3},
		{path: grouped, destination: grouped, ackMode: "client"},
		{path: capped, destination: capped, ackMode: "client", maxInFlight: 200},
		{path: once, destination: once, ackMode: "at_most_once"},
		{path: bulk, destination: bulk, ackMode: "client", lease: 3 * leaseTime},
		{path: pushed, destination: pushed, ackMode: "client", roams: true},
		{path: staged, destination: staged, ackMode: "client", roams: true},
		{path: moved, destination: staged, ackMode: "client", roams: true},
		{path: lone, destination: lone, ackMode: "client", watchers: []*choice{nil}},
		{path: shared, destination: shared, ackMode: "client", watchers: []*choice{nil, nil, nil}},
		{path: sorted, destination: sorted, ackMode: "client", watchers: []*choice{marked, unmarkedWithY, unmarkedWithoutY}},
		{path: ledger, destination: ledger, ackMode: "client", exclusive: true},
		{path: steps, destination: steps, ackMode: "client", followed: true},
		{path: merged, destination: merged, ackMode: "client", sdk: true},
		{path: events + "/subscriptions/all", destination: events, ackMode: "client"},
		{path: events + "/subscriptions/marked", destination: events, ackMode: "dups_ok", choice: marked},
		{path: events + "/subscriptions/filtered", destination: events, ackMode: "client", choice: withY},
	}
	liveSources = []*source{
		{path: events, destination: events},
		{path: events, destination: events, choice: marked},
		{path: events, destination: events, choice: withY},
	}
)

// source is a queue, a subscription or, as far as it applies, a live topic.
type source struct {
	path        string
	destination string // that its messages were sent to
	maxInFlight int
	choice      *choice       // its own, with a selector or a filter but not both
	lease       time.Duration // if it is not leaseTime
	ackMode     string        // of its consumers
	transacted  bool          // its consumers ack in transactions
	sdk         bool          // its senders and its listener are the Go SDK's
	roams       bool          // see roaming, which the fields below imply
	rivals      int           // further consumers on each gateway, whose claims share batches

	// A watched source has a consumer for each of these, and the history holds all
	// their receives. They use no streams, and never hang up.
	watchers []*choice

	// The consumers of these use connections. An exclusive source's leases last an hour,
	// and on a followed one a consumer takes several messages of a group.
	exclusive, followed bool
}

func sourceAt(path string) *source {
	return sources[slices.IndexFunc(sources, func(s *source) bool { return s.path == path })]
}

func (s *source) watched() bool { return len(s.watchers) > 0 }

func (s *source) connected() bool { return s.exclusive || s.followed }

// newer says that its clients or its rules need more than the latest release has.
func (s *source) newer() bool { return s.watched() || s.connected() || s.sdk }

// roaming says that its clients move between gateways, so all of them may be waiting on one that is stopped.
func (s *source) roaming() bool { return s.roams || s.watched() || s.connected() || s.sdk }

func (s *source) leaseTime() time.Duration {
	switch {
	case s.exclusive:
		return time.Hour
	case s.lease > 0:
		return s.lease
	}
	return leaseTime
}

// wants reports whether the source may hand a message out.
func (s *source) wants(m *message) bool { return m.destination == s.destination && s.choice.takes(m) }

// stores differs from wants in that a filter runs only when a message is about to go out.
func (s *source) stores(m *message) bool {
	return m.destination == s.destination && (s.choice.takes(m) || s.choice.filter != "")
}

// definition is the body of the PUT that makes the source.
func (s *source) definition() map[string]any {
	fields := map[string]any{"lease_ms": s.leaseTime().Milliseconds(), "max_deliveries": maxDeliveries, "backoff": map[string]int{"min_ms": 20, "max_ms": 200}}
	if s.exclusive {
		fields["exclusive"] = true
	}
	if s.maxInFlight > 0 {
		fields["max_in_flight"] = s.maxInFlight
	}
	return s.choice.addTo(fields)
}
